//! The limits that an input record must satisfy.

use std::ops::RangeInclusive;

pub const MAX_RECORD_BYTES: usize = 64 * 1024;
/// Equal to serde_json's recursion limit.
pub const MAX_NESTING_DEPTH: usize = 127;
/// Applies to phone IDs and AP names.
pub const MAX_NAME_BYTES: usize = 128;
pub const MAX_APS_PER_TUPLE: usize = 1024;
pub const DBM_RANGE: RangeInclusive<f32> = -127.0..=0.0;
pub const MAX_PERIOD_MS: u32 = 300_000;
/// Valid timestamps, up to the year 5138. Current times in microseconds or nanoseconds exceed it.
pub const TS_RANGE: RangeInclusive<i64> = 0..=100_000_000_000_000;
/// Timestamps that are rejected as seconds: the years 2001 to 2286 in seconds, but early 1970 in
/// milliseconds.
pub const SECONDS_TS_RANGE: RangeInclusive<i64> = 1_000_000_000..=10_000_000_000;
/// An 802.11 sequence number has 12 bits.
pub const MAX_SEQUENCE_NUMBER: u16 = 4095;
