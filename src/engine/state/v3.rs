//! Phone state, format 3: adds a checksum, each reading's sequence number and band, the profile of
//! the phone's feed, held records, and each visit's anchor and sleep interval.
//!
//! The field order and field types are the format, so they use no type from the rest of the crate
//! except those of format 2. Times are Unix milliseconds.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tinyvec::ArrayVec;

use super::codec::StoredForm;
use super::v2;
pub use super::v2::{ApKey, Incident, LocationSample, PublishedPosition, RateLimiter, Reading};
use super::v3_tracker::Tracker;

#[derive(Serialize, Deserialize)]
pub struct PhoneState {
    pub phone: Phone,
    /// The key of each AP index in `phone`, sorted by AP index.
    pub ap_keys: Vec<(u16, ApKey)>,
}

impl StoredForm for PhoneState {
    const NAME: &'static str = "phone state";
    const VERSION: u8 = 3;
    const HAS_CHECKSUM: bool = true;
    type Previous = v2::PhoneState;
}

#[derive(Serialize, Deserialize)]
pub struct Phone {
    pub assembler: Assembler,
    pub held_records: Option<HeldRecords>,
    pub rate_limiter: RateLimiter,
    pub tracker: Tracker,
    pub incident: Option<Incident>,
    pub visits: SmallVec<Visit, 2>,
    pub published_position: Option<PublishedPosition>,
    pub last_seen_ms: i64,
    pub source: u8,
    pub is_established: bool,
    pub first_seen_ms: i64,
    pub erasure_epoch_ms: i64,
    pub indoor_evidence_db: i8,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Visit {
    pub zone: CompactString,
    pub is_inside: bool,
    pub crossed_ms: i64,
    pub last_seen_ms: i64,
    pub average_radii: f32,
    pub exit_count: u8,
    pub has_emitted_dwell: bool,
    pub anchor: Anchor,
    pub has_timed_out: bool,
    pub sleep_ms: u32,
    pub awake_ms: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Anchor {
    pub centre_m: [f64; 2],
    pub displacement_m: [f32; 2],
    pub age_ms: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Band {
    Ghz2_4,
    Ghz5,
    Ghz6,
}

#[derive(Serialize, Deserialize)]
pub struct Assembler {
    pub pending: Vec<PendingReading>,
    pub profile: Option<FeedProfile>,
    pub recent_times_ms: [i64; 3],
    pub recent_digests: [u32; 3],
    pub evicted_until_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub struct PendingReading {
    pub ts: i64,
    pub reading: Reading,
    pub seq: Option<u16>,
    pub band: Option<Band>,
    pub period_ms: u32,
    pub source: u8,
}

#[derive(Serialize, Deserialize)]
pub struct HeldRecords {
    pub ts: i64,
    pub source: u8,
    /// Input records in their public JSON format.
    pub json_lines: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct FeedProfile {
    pub aps: Vec<ApProfile>,
    pub jitter_ms: u16,
    pub period: PeriodEstimator,
    pub early_reports: Vec<PendingReading>,
}

#[derive(Serialize, Deserialize)]
pub struct ApProfile {
    pub ap: u16,
    pub offset_ms: i16,
    pub support: u8,
    pub age: u8,
    pub last_second: u16,
    pub last_frame_tag: u16,
}

#[derive(Serialize, Deserialize)]
pub struct PeriodEstimator {
    pub period_ms: u32,
    pub is_measured: bool,
    pub has_late_reports: bool,
    pub has_subsecond_timestamps: bool,
    pub overlapping_span_count: u8,
    pub contrary_span_count: u8,
    /// These AP indices are only compared with later ones, so they need no key.
    pub late_aps: ArrayVec<[u16; 3]>,
}

impl From<v2::PhoneState> for PhoneState {
    fn from(v2::PhoneState { phone, ap_keys }: v2::PhoneState) -> Self {
        let phone = Phone {
            assembler: phone.assembler.into(),
            held_records: None,
            rate_limiter: phone.rate_limiter,
            tracker: Tracker::from_v2(phone.tracker, phone.incident.is_some()),
            incident: phone.incident,
            visits: phone.visits.into_iter().map(Into::into).collect(),
            published_position: phone.published_position,
            last_seen_ms: phone.last_seen_ms,
            source: phone.source,
            is_established: phone.is_established,
            first_seen_ms: phone.first_seen_ms,
            erasure_epoch_ms: 0,
            indoor_evidence_db: 0,
        };
        Self { phone, ap_keys }
    }
}

impl From<v2::Visit> for Visit {
    fn from(visit: v2::Visit) -> Self {
        Self {
            zone: visit.zone,
            is_inside: visit.is_inside,
            crossed_ms: visit.crossed_ms,
            last_seen_ms: visit.last_seen_ms,
            average_radii: visit.average_radii,
            exit_count: visit.exit_count,
            has_emitted_dwell: visit.has_emitted_dwell,
            ..Self::default()
        }
    }
}

impl From<v2::Assembler> for Assembler {
    fn from(assembler: v2::Assembler) -> Self {
        Self {
            pending: assembler.pending.into_iter().map(Into::into).collect(),
            profile: None,
            recent_times_ms: assembler.recent_times_ms,
            recent_digests: assembler.recent_digests,
            evicted_until_ms: assembler.evicted_until_ms,
        }
    }
}

impl From<v2::PendingReading> for PendingReading {
    fn from(v2::PendingReading { ts, reading, period_ms, source }: v2::PendingReading) -> Self {
        Self { ts, reading, seq: None, band: None, period_ms, source }
    }
}
