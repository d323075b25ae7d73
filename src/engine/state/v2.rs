//! Phone state, format 2: the first released format.
//!
//! These types are frozen. Their field order and field types are the format, so they use no type
//! from the rest of the crate. Times are Unix milliseconds, and an `*_index` refers to
//! [`Tracker::observations`].

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tinyvec::ArrayVec;

use super::codec::StoredForm;

/// The first 6 bytes of the SHA-256 of an AP's canonical name, which identify it in every model.
pub type ApKey = [u8; 6];

#[derive(Serialize, Deserialize)]
pub struct PhoneState {
    pub phone: Phone,
    /// The key of each [`Reading::ap`] in `phone`, sorted by AP index.
    pub ap_keys: Vec<(u16, ApKey)>,
}

impl StoredForm for PhoneState {
    const NAME: &'static str = "phone state";
    const VERSION: u8 = 2;
    const HAS_CHECKSUM: bool = false;
    type Previous = Self;
}

// The inline capacities of `SmallVec` are not part of the format. They avoid allocations for a
// typical phone.
#[derive(Serialize, Deserialize)]
pub struct Phone {
    pub assembler: Assembler,
    pub rate_limiter: RateLimiter,
    pub tracker: Tracker,
    pub incident: Option<Incident>,
    pub visits: SmallVec<Visit, 2>,
    pub published_position: Option<PublishedPosition>,
    pub last_seen_ms: i64,
    pub source: u8,
    pub is_established: bool,
    pub first_seen_ms: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    /// An AP index of the model that wrote the state, or `u16::MAX` for an unknown AP.
    pub ap: u16,
    pub dbm: i8,
}

#[derive(Serialize, Deserialize)]
pub struct Assembler {
    pub pending: Vec<PendingReading>,
    pub recent_times_ms: [i64; 3],
    pub recent_digests: [u32; 3],
    pub evicted_until_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub struct PendingReading {
    pub ts: i64,
    pub reading: Reading,
    pub period_ms: u32,
    pub source: u8,
}

#[derive(Serialize, Deserialize)]
pub struct RateLimiter {
    pub newest_second: u16,
    pub lagging_second: u8,
    pub record_count: u16,
    pub max_similarity_level: u8,
}

#[derive(Serialize, Deserialize)]
pub struct Tracker {
    pub observations: SmallVec<Observation, 2>,
    pub hypotheses: SmallVec<Hypothesis, 1>,
    pub last_sample_ms: i64,
    pub location_samples: [Option<LocationSample>; 2],
    pub last_seen_ms: i64,
    pub last_index: u8,
    pub anomaly_score: f32,
}

#[derive(Serialize, Deserialize)]
pub struct Observation {
    pub ts: i64,
    pub readings: Vec<Reading>,
}

#[derive(Serialize, Deserialize)]
pub struct LocationSample {
    pub floor: i16,
    pub x: f32,
    pub y: f32,
}

#[derive(Serialize, Deserialize)]
pub struct Hypothesis {
    pub score: f32,
    /// Observation indices.
    pub window: ArrayVec<[u8; 8]>,
    pub genuine_count: u32,
    pub first_genuine_ms: i64,
    pub interval_ms: Option<f32>,
    pub has_jumped: bool,
    pub attacker: Option<Attacker>,
}

#[derive(Serialize, Deserialize)]
pub struct Attacker {
    pub tracks: SmallVec<AttackerTrack, 3>,
    pub fake_count: u32,
    pub impossible_fake_count: u32,
    pub first_fake_ms: i64,
    pub conflict_victim_index: u8,
    pub conflict_fake_index: u8,
    pub is_victim_known: bool,
    pub clutter_count: u16,
    pub genuine_count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct AttackerTrack {
    pub last_index: u8,
    pub fake_count: u8,
    pub is_confirmed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Incident {
    pub opened_ms: i64,
    pub last_notified_ms: i64,
    pub last_fake_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Visit {
    pub zone: CompactString,
    pub is_inside: bool,
    pub crossed_ms: i64,
    pub last_seen_ms: i64,
    pub average_radii: f32,
    pub exit_count: u8,
    pub has_emitted_dwell: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PublishedPosition {
    pub tuple_ts: i64,
    pub is_contested: bool,
}
