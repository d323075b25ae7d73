//! Converts the current stored format to the working structs.

use super::{convert_items, current};
use crate::ap_monitor::baseline::CountSample;
use crate::ap_monitor::count_history::CountHistory;
use crate::ap_monitor::detectors::Detectors;
use crate::ap_monitor::detectors::clone::{CloneDetector, CloneIncident, CloneReport};
use crate::ap_monitor::detectors::feed_outage::{FeedOutageDetector, FeedOutageIncident};
use crate::ap_monitor::detectors::outage::{OutageDetector, OutageIncident};
use crate::ap_monitor::detectors::relocation::{RelocationDetector, RelocationIncident};
use crate::ap_monitor::health::UnknownReadingRatio;
use crate::ap_monitor::liveness::{ApLiveness, LivenessTable, MissedReadings};
use crate::ap_monitor::location_evidence::{
    LocationEvidence, LocationEvidenceTable, OutlierRegion,
};
use crate::ap_monitor::moving_ratio::MovingRatio;
use crate::ap_monitor::pending_windows::PendingWindows;
use crate::ap_monitor::state::MonitorState;
use crate::engine::ap_stats::{
    ApCounters, ApExclusion, ApWindowStats, KmvSketch, OutlierStats, RegionCounters, UnknownApStats,
};
use crate::site::Location;
use crate::wire::{ApMoved, NamedLocation};

fn convert_entries<Key, Stored, Value: From<Stored>, Map: FromIterator<(Key, Value)>>(
    entries: Vec<(Key, Stored)>,
) -> Map {
    entries.into_iter().map(|(key, stored)| (key, stored.into())).collect()
}

impl From<current::MonitorState> for MonitorState {
    fn from(stored: current::MonitorState) -> Self {
        let mut pending_windows = PendingWindows::default();
        for (end_ms, stats) in stored.pending_windows {
            pending_windows.insert(end_ms, stats.into());
        }
        Self {
            model_fingerprint: stored.model_fingerprint,
            ap_names: stored.ap_names,
            now_ms: stored.now_ms,
            pending_windows,
            interrupted_at_ms: stored.interrupted_at_ms,
            incomplete_until_ms: stored.incomplete_until_ms,
            liveness: stored.liveness.into(),
            location_evidence: LocationEvidenceTable(convert_items(stored.location_evidence)),
            unknown_readings: UnknownReadingRatio(stored.unknown_readings.into()),
            detectors: Detectors {
                outage: stored.outage_detector.into(),
                feed_outage: stored.feed_outage_detector.into(),
                clone: CloneDetector { incidents: convert_items(stored.clone_incidents) },
                relocation: stored.relocation_detector.into(),
            },
        }
    }
}

impl From<current::ApWindowStats> for ApWindowStats {
    fn from(stored: current::ApWindowStats) -> Self {
        Self {
            model_fingerprint: stored.model_fingerprint,
            latest_ms: stored.latest_ms,
            record_count: stored.record_count,
            aps: convert_entries(stored.aps),
            regions: convert_entries(stored.regions),
            outliers: convert_entries(stored.outliers),
            unknown_aps: convert_entries(stored.unknown_aps),
        }
    }
}

impl From<current::ApCounters> for ApCounters {
    fn from(stored: current::ApCounters) -> Self {
        Self {
            has_heartbeat: stored.has_heartbeat,
            has_periodic_report: stored.has_periodic_report,
            reading_count: stored.reading_count,
            primary_reading_count: stored.primary_reading_count,
            rss_offset_sum_db: stored.rss_offset_sum_db,
            weak_reading_count: stored.weak_reading_count,
        }
    }
}

impl From<current::RegionCounters> for RegionCounters {
    fn from(stored: current::RegionCounters) -> Self {
        Self { tuple_count: stored.tuple_count, phones: KmvSketch::from_hashes(stored.phones) }
    }
}

impl From<current::OutlierStats> for OutlierStats {
    fn from(stored: current::OutlierStats) -> Self {
        Self {
            reading_count: stored.reading_count,
            first_seen_ms: stored.first_seen_ms,
            max_dbm: stored.max_dbm,
            phones: KmvSketch::from_hashes(stored.phones),
            strong_signal_phones: KmvSketch::from_hashes(stored.strong_signal_phones),
        }
    }
}

impl From<current::UnknownApStats> for UnknownApStats {
    fn from(stored: current::UnknownApStats) -> Self {
        Self {
            has_heartbeat: stored.has_heartbeat,
            reading_count: stored.reading_count,
            phones: KmvSketch::from_hashes(stored.phones),
        }
    }
}

impl From<current::LivenessTable> for LivenessTable {
    fn from(stored: current::LivenessTable) -> Self {
        Self {
            known_aps: convert_items(stored.known_aps),
            unknown_aps: convert_entries(stored.unknown_aps),
        }
    }
}

impl From<current::ApLiveness> for ApLiveness {
    fn from(stored: current::ApLiveness) -> Self {
        Self {
            last_seen_ms: stored.last_seen_ms,
            idle_since_ms: stored.idle_since_ms,
            last_heartbeat_ms: stored.last_heartbeat_ms,
            heartbeat_count: stored.heartbeat_count,
            heartbeat_period_ms: stored.heartbeat_period_ms,
            was_last_heartbeat_late: stored.was_last_heartbeat_late,
            primary_reading_count: stored.primary_reading_count,
            missed_readings: MissedReadings {
                count: stored.missed_reading_count,
                phones: KmvSketch::from_hashes(stored.missed_reading_phones),
                regions: KmvSketch::from_hashes(stored.missed_reading_regions),
            },
            reporting_phones: KmvSketch::from_hashes(stored.reporting_phones),
            overdue_since_ms: stored.overdue_since_ms,
            powered_since_ms: stored.powered_since_ms,
        }
    }
}

impl From<current::LocationEvidence> for LocationEvidence {
    fn from(stored: current::LocationEvidence) -> Self {
        Self {
            detection_rate: stored.detection_rate.into(),
            last_primary_reading_ms: stored.last_primary_reading_ms,
            consecutive_misses: stored.consecutive_misses,
            rss_offset: stored.rss_offset.into(),
            outlier_regions: convert_entries(stored.outlier_regions),
        }
    }
}

impl From<current::OutlierRegion> for OutlierRegion {
    fn from(stored: current::OutlierRegion) -> Self {
        Self {
            outliers: stored.outliers.into(),
            outlier_rate: stored.outlier_rate.into(),
            last_seen_ms: stored.last_seen_ms,
        }
    }
}

impl From<current::OutageDetector> for OutageDetector {
    fn from(stored: current::OutageDetector) -> Self {
        Self {
            history: stored.history.into(),
            recent_samples: convert_items(stored.recent_samples).into(),
            incidents: convert_items(stored.incidents),
            recovery_times_ms: stored.recovery_times_ms.into_iter().collect(),
            monitored_count: stored.monitored_count,
            online_count: stored.online_count,
        }
    }
}

impl From<current::OutageIncident> for OutageIncident {
    fn from(stored: current::OutageIncident) -> Self {
        Self {
            alert_id: stored.alert_id,
            since_ms: stored.since_ms,
            opened_ms: stored.opened_ms,
            affected_aps: stored.affected_aps.into_iter().collect(),
            down_aps: stored.down_aps.into_iter().collect(),
            last_flap_ms: stored.last_flap_ms,
        }
    }
}

impl From<current::FeedOutageDetector> for FeedOutageDetector {
    fn from(stored: current::FeedOutageDetector) -> Self {
        Self {
            idle_since_ms: stored.idle_since_ms,
            active_minute_mask: stored.active_minute_mask,
            history: stored.history.into(),
            incident: stored.incident.map(Into::into),
        }
    }
}

impl From<current::FeedOutageIncident> for FeedOutageIncident {
    fn from(stored: current::FeedOutageIncident) -> Self {
        Self {
            since_ms: stored.since_ms,
            opened_ms: stored.opened_ms,
            expected_count: stored.expected_count,
        }
    }
}

impl From<current::CloneIncident> for CloneIncident {
    fn from(stored: current::CloneIncident) -> Self {
        Self {
            aps: stored.aps.into_iter().collect(),
            location: stored.location.into(),
            first_seen_ms: stored.first_seen_ms,
            last_seen_ms: stored.last_seen_ms,
            phones: KmvSketch::from_hashes(stored.phones),
            tuples_since_last_seen: stored.tuples_since_last_seen,
            last_report: stored.last_report.map(Into::into),
        }
    }
}

impl From<current::CloneReport> for CloneReport {
    fn from(stored: current::CloneReport) -> Self {
        Self {
            alert_id: stored.alert_id,
            ts: stored.ts,
            ap_names: stored.ap_names,
            expected_locations: convert_items(stored.expected_locations),
            clone_location: stored.clone_location.into(),
            phone_count: stored.phone_count,
        }
    }
}

impl From<current::RelocationDetector> for RelocationDetector {
    fn from(stored: current::RelocationDetector) -> Self {
        Self {
            incidents: convert_entries(stored.incidents),
            exclusions: convert_entries(stored.exclusions),
        }
    }
}

impl From<current::RelocationIncident> for RelocationIncident {
    fn from(stored: current::RelocationIncident) -> Self {
        Self {
            ap_name: stored.ap_name,
            evidence: ApMoved {
                since: stored.since_ms,
                heard_at: stored.new_location.into(),
                belongs_at: stored.expected_location.into(),
                ignored: stored.is_excluded,
            },
        }
    }
}

impl From<current::ApExclusion> for ApExclusion {
    fn from(stored: current::ApExclusion) -> Self {
        Self { ap: stored.ap, from_ms: stored.from_ms, until_ms: stored.until_ms }
    }
}

impl From<current::CountHistory> for CountHistory {
    fn from(stored: current::CountHistory) -> Self {
        Self::from_samples(convert_items(stored.samples), stored.last_recorded_ms)
    }
}

impl From<current::CountSample> for CountSample {
    fn from(stored: current::CountSample) -> Self {
        Self { ts: stored.ts, count: stored.count }
    }
}

impl From<current::MovingRatio> for MovingRatio {
    fn from(stored: current::MovingRatio) -> Self {
        Self { sum: stored.sum, weight: stored.weight }
    }
}

impl From<current::Location> for Location {
    fn from(stored: current::Location) -> Self {
        Self { building: stored.building, floor: stored.floor, x: stored.x, y: stored.y }
    }
}

impl From<current::NamedLocation> for NamedLocation {
    fn from(stored: current::NamedLocation) -> Self {
        Self {
            position_id: stored.position_id,
            building: stored.building,
            floor: stored.floor,
            x: stored.x,
            y: stored.y,
        }
    }
}
