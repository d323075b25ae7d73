//! Format 1 of the monitor's state and of the AP statistics on Kafka.
//!
//! **These types are frozen.** postcard stores no field names, so the order and the types of the
//! fields are the format. They contain no other type of the crate, so that no change elsewhere can
//! alter it. A map is a `Vec` of pairs, and a set is a `Vec`; postcard encodes those identically.
//! Each field is documented on the working struct of the same name.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::engine::state::StoredForm;

type ApIndex = u16;
type RegionId = u8;
/// The sorted hashes of a KMV sketch.
type Sketch = SmallVec<u32, 4>;

#[derive(Serialize, Deserialize)]
pub struct MonitorState {
    pub model_fingerprint: u32,
    pub ap_names: Vec<CompactString>,
    pub now_ms: i64,
    pub pending_windows: Vec<(i64, ApWindowStats)>,
    pub interrupted_at_ms: Option<i64>,
    pub incomplete_until_ms: i64,
    pub liveness: LivenessTable,
    pub outage_detector: OutageDetector,
    pub feed_outage_detector: FeedOutageDetector,
    pub location_evidence: Vec<LocationEvidence>,
    pub clone_incidents: Vec<CloneIncident>,
    pub relocation_detector: RelocationDetector,
    pub unknown_readings: MovingRatio,
}

impl StoredForm for MonitorState {
    const NAME: &'static str = "AP monitor state";
    const VERSION: u8 = 1;
    const HAS_CHECKSUM: bool = true;
    type Previous = Self;
}

/// The value of one record of the `summaries` topic.
#[derive(Serialize, Deserialize)]
pub struct ApStatsRecord(pub Vec<ApWindowStats>);

impl StoredForm for ApStatsRecord {
    const NAME: &'static str = "AP statistics";
    const VERSION: u8 = 1;
    const HAS_CHECKSUM: bool = true;
    type Previous = Self;
}

#[derive(Serialize, Deserialize)]
pub struct ApWindowStats {
    pub model_fingerprint: u32,
    pub latest_ms: i64,
    pub record_count: u32,
    pub aps: Vec<(ApIndex, ApCounters)>,
    pub regions: Vec<(RegionId, RegionCounters)>,
    pub outliers: Vec<((ApIndex, RegionId), OutlierStats)>,
    pub unknown_aps: Vec<(CompactString, UnknownApStats)>,
}

#[derive(Serialize, Deserialize)]
pub struct ApCounters {
    pub has_heartbeat: bool,
    pub has_periodic_report: bool,
    pub reading_count: u32,
    pub primary_reading_count: u32,
    pub rss_offset_sum_db: i32,
    pub weak_reading_count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct RegionCounters {
    pub tuple_count: u32,
    pub phones: Sketch,
}

#[derive(Serialize, Deserialize)]
pub struct OutlierStats {
    pub reading_count: u32,
    pub first_seen_ms: i64,
    pub max_dbm: i8,
    pub phones: Sketch,
    pub strong_signal_phones: Sketch,
}

#[derive(Serialize, Deserialize)]
pub struct UnknownApStats {
    pub has_heartbeat: bool,
    pub reading_count: u32,
    pub phones: Sketch,
}

#[derive(Serialize, Deserialize)]
pub struct LivenessTable {
    pub known_aps: Vec<ApLiveness>,
    pub unknown_aps: Vec<(CompactString, ApLiveness)>,
}

#[derive(Serialize, Deserialize)]
pub struct ApLiveness {
    pub last_seen_ms: Option<i64>,
    pub idle_since_ms: i64,
    pub last_heartbeat_ms: i64,
    pub heartbeat_count: u8,
    pub heartbeat_period_ms: i64,
    pub was_last_heartbeat_late: bool,
    pub primary_reading_count: u32,
    pub missed_reading_count: u32,
    pub missed_reading_phones: Sketch,
    pub missed_reading_regions: Sketch,
    pub reporting_phones: Sketch,
    pub overdue_since_ms: Option<i64>,
    pub powered_since_ms: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct LocationEvidence {
    pub detection_rate: MovingRatio,
    pub last_primary_reading_ms: Option<i64>,
    pub consecutive_misses: f32,
    pub rss_offset: MovingRatio,
    pub outlier_regions: Vec<(RegionId, OutlierRegion)>,
}

#[derive(Serialize, Deserialize)]
pub struct OutlierRegion {
    pub outliers: OutlierStats,
    pub outlier_rate: MovingRatio,
    pub last_seen_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub struct OutageDetector {
    pub history: CountHistory,
    pub recent_samples: Vec<CountSample>,
    pub incidents: Vec<OutageIncident>,
    pub recovery_times_ms: Vec<(CompactString, i64)>,
    pub monitored_count: u32,
    pub online_count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct OutageIncident {
    pub alert_id: String,
    pub since_ms: i64,
    pub opened_ms: i64,
    pub affected_aps: Vec<CompactString>,
    pub down_aps: Vec<CompactString>,
    pub last_flap_ms: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct FeedOutageDetector {
    pub idle_since_ms: i64,
    pub active_minute_mask: u8,
    pub history: CountHistory,
    pub incident: Option<FeedOutageIncident>,
}

#[derive(Serialize, Deserialize)]
pub struct FeedOutageIncident {
    pub since_ms: i64,
    pub opened_ms: i64,
    pub expected_count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct CloneIncident {
    pub aps: Vec<ApIndex>,
    pub location: Location,
    pub first_seen_ms: i64,
    pub last_seen_ms: i64,
    pub phones: Sketch,
    pub tuples_since_last_seen: u32,
    pub last_report: Option<CloneReport>,
}

#[derive(Serialize, Deserialize)]
pub struct CloneReport {
    pub alert_id: String,
    pub ts: i64,
    pub ap_names: Vec<String>,
    pub expected_locations: Vec<NamedLocation>,
    pub clone_location: NamedLocation,
    pub phone_count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct RelocationDetector {
    pub incidents: Vec<(ApIndex, RelocationIncident)>,
    pub exclusions: Vec<(ApIndex, ApExclusion)>,
}

#[derive(Serialize, Deserialize)]
pub struct RelocationIncident {
    pub ap_name: String,
    pub since_ms: i64,
    pub new_location: NamedLocation,
    pub expected_location: NamedLocation,
    pub is_excluded: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ApExclusion {
    pub ap: CompactString,
    pub from_ms: i64,
    pub until_ms: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct CountHistory {
    pub samples: Vec<CountSample>,
    pub last_recorded_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub struct CountSample {
    pub ts: i64,
    pub count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct MovingRatio {
    pub sum: f32,
    pub weight: f32,
}

#[derive(Serialize, Deserialize)]
pub struct Location {
    pub building: u16,
    pub floor: i16,
    pub x: f64,
    pub y: f64,
}

#[derive(Serialize, Deserialize)]
pub struct NamedLocation {
    pub position_id: CompactString,
    pub building: CompactString,
    pub floor: i16,
    pub x: Option<f64>,
    pub y: Option<f64>,
}
