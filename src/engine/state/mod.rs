//! Per-phone state: its working form, the store that holds it, and its versioned stored form.

mod clock_skews_v1;
mod codec;
mod convert;
mod convert_input;
mod convert_tracker;
mod entry;
mod phone;
mod state_codec;
mod store;
mod timers;
mod v2;
mod v3;
mod v3_tracker;

pub use self::codec::{Corruption, DecodeErrorKind, StateDecodeError, StoredForm, decode, encode};
pub(super) use self::entry::{PhoneEntry, PhoneKey};
pub(super) use self::phone::{Phone, PublishedPosition};
pub(super) use self::state_codec::{CLOCK_SKEWS_KEY, StateCodec};
pub(super) use self::store::PhoneStore;
pub(super) use self::timers::Timer;
// The version of phone state that is written. For a new one, follow the steps in `codec`, point
// this alias at it, and adapt `convert`.
use self::{v3 as stored, v3_tracker as stored_tracker};
