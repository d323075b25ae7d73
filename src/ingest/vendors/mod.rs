//! One parser for each vendor's format.
//!
//! A parser authenticates one message and converts it to a [`RecordBatch`](super::RecordBatch). It
//! does no I/O and reads no clock: `received_ms` is a parameter. An invalid observation is counted
//! in the batch, and only an invalid or unauthenticated message is an error.

pub mod aruba;
pub mod find3;
mod json;
pub mod meraki;
pub mod mist;

/// Each name is the vendor's config table, its `feed` metric label and its secret file's stem.
pub(super) const VENDOR_NAMES: [&str; 4] = [meraki::NAME, mist::NAME, aruba::NAME, find3::NAME];
