//! The public JSON formats: input records, output events, AP health and rejections.
//!
//! Doc comments on types that derive `JsonSchema` are published in `schemas/*.json` and in the
//! OpenAPI document, so they address API users and name JSON fields. This module imports no other
//! module of the crate.

mod alert;
mod band;
mod bssid;
mod event;
mod health;
pub mod limits;
mod line_reader;
mod mac;
mod record;
mod rejection;

pub use alert::{
    Alert, AlertState, ApMoved, ApOutage, ApSpoofing, Evidence, MacSpoofing, NamedLocation,
    Severity, TimedLocation,
};
pub use band::Band;
pub use bssid::{format_bssid_id, is_bssid_id, parse_bssid_id};
pub use event::{Event, Position, PositionStatus, Verdict, ZoneChange, ZoneEvent, derive_event_id};
pub use health::{ApHealth, ApState, SiteHealth};
pub use line_reader::LineReader;
pub use mac::Mac;
pub use record::{FIND3_PHONE_PREFIX, Name, Record, RecordFields};
pub use rejection::{Receipt, RecordError, RecordOrigin, Rejection};

/// Milliseconds: a duration, or an event time (when a signal was measured) as Unix time.
pub type Millis = i64;

pub const MINUTE_MS: Millis = 60_000;
pub const HOUR_MS: Millis = 60 * MINUTE_MS;
pub const DAY_MS: Millis = 24 * HOUR_MS;
