//! Converts the working structs to the current stored format.

use super::{convert_items, current};
use crate::ap_monitor::baseline::CountSample;
use crate::ap_monitor::count_history::CountHistory;
use crate::ap_monitor::detectors::clone::{CloneIncident, CloneReport};
use crate::ap_monitor::detectors::feed_outage::{FeedOutageDetector, FeedOutageIncident};
use crate::ap_monitor::detectors::outage::{OutageDetector, OutageIncident};
use crate::ap_monitor::detectors::relocation::{RelocationDetector, RelocationIncident};
use crate::ap_monitor::liveness::{ApLiveness, LivenessTable};
use crate::ap_monitor::location_evidence::{LocationEvidence, OutlierRegion};
use crate::ap_monitor::moving_ratio::MovingRatio;
use crate::ap_monitor::state::MonitorState;
use crate::engine::ap_stats::{
    ApCounters, ApExclusion, ApWindowStats, OutlierStats, RegionCounters, UnknownApStats,
};
use crate::site::Location;
use crate::wire::NamedLocation;

fn convert_entries<'a, Key: Clone + 'a, Value: 'a, Stored: From<&'a Value>>(
    entries: impl IntoIterator<Item = (&'a Key, &'a Value)>,
) -> Vec<(Key, Stored)> {
    entries.into_iter().map(|(key, value)| (key.clone(), value.into())).collect()
}

impl From<&MonitorState> for current::MonitorState {
    fn from(state: &MonitorState) -> Self {
        Self {
            model_fingerprint: state.model_fingerprint,
            ap_names: state.ap_names.clone(),
            now_ms: state.now_ms,
            pending_windows: convert_entries(state.pending_windows.iter()),
            interrupted_at_ms: state.interrupted_at_ms,
            incomplete_until_ms: state.incomplete_until_ms,
            liveness: (&state.liveness).into(),
            outage_detector: (&state.detectors.outage).into(),
            feed_outage_detector: (&state.detectors.feed_outage).into(),
            location_evidence: convert_items(&state.location_evidence.0),
            clone_incidents: convert_items(&state.detectors.clone.incidents),
            relocation_detector: (&state.detectors.relocation).into(),
            unknown_readings: (&state.unknown_readings.0).into(),
        }
    }
}

impl From<&ApWindowStats> for current::ApWindowStats {
    fn from(stats: &ApWindowStats) -> Self {
        Self {
            model_fingerprint: stats.model_fingerprint,
            latest_ms: stats.latest_ms,
            record_count: stats.record_count,
            aps: convert_entries(&stats.aps),
            regions: convert_entries(&stats.regions),
            outliers: convert_entries(&stats.outliers),
            unknown_aps: convert_entries(&stats.unknown_aps),
        }
    }
}

impl From<&ApCounters> for current::ApCounters {
    fn from(counters: &ApCounters) -> Self {
        Self {
            has_heartbeat: counters.has_heartbeat,
            has_periodic_report: counters.has_periodic_report,
            reading_count: counters.reading_count,
            primary_reading_count: counters.primary_reading_count,
            rss_offset_sum_db: counters.rss_offset_sum_db,
            weak_reading_count: counters.weak_reading_count,
        }
    }
}

impl From<&RegionCounters> for current::RegionCounters {
    fn from(counters: &RegionCounters) -> Self {
        Self { tuple_count: counters.tuple_count, phones: counters.phones.hashes().into() }
    }
}

impl From<&OutlierStats> for current::OutlierStats {
    fn from(stats: &OutlierStats) -> Self {
        Self {
            reading_count: stats.reading_count,
            first_seen_ms: stats.first_seen_ms,
            max_dbm: stats.max_dbm,
            phones: stats.phones.hashes().into(),
            strong_signal_phones: stats.strong_signal_phones.hashes().into(),
        }
    }
}

impl From<&UnknownApStats> for current::UnknownApStats {
    fn from(stats: &UnknownApStats) -> Self {
        Self {
            has_heartbeat: stats.has_heartbeat,
            reading_count: stats.reading_count,
            phones: stats.phones.hashes().into(),
        }
    }
}

impl From<&LivenessTable> for current::LivenessTable {
    fn from(table: &LivenessTable) -> Self {
        Self {
            known_aps: convert_items(&table.known_aps),
            unknown_aps: convert_entries(&table.unknown_aps),
        }
    }
}

impl From<&ApLiveness> for current::ApLiveness {
    fn from(liveness: &ApLiveness) -> Self {
        Self {
            last_seen_ms: liveness.last_seen_ms,
            idle_since_ms: liveness.idle_since_ms,
            last_heartbeat_ms: liveness.last_heartbeat_ms,
            heartbeat_count: liveness.heartbeat_count,
            heartbeat_period_ms: liveness.heartbeat_period_ms,
            was_last_heartbeat_late: liveness.was_last_heartbeat_late,
            primary_reading_count: liveness.primary_reading_count,
            missed_reading_count: liveness.missed_readings.count,
            missed_reading_phones: liveness.missed_readings.phones.hashes().into(),
            missed_reading_regions: liveness.missed_readings.regions.hashes().into(),
            reporting_phones: liveness.reporting_phones.hashes().into(),
            overdue_since_ms: liveness.overdue_since_ms,
            powered_since_ms: liveness.powered_since_ms,
        }
    }
}

impl From<&LocationEvidence> for current::LocationEvidence {
    fn from(evidence: &LocationEvidence) -> Self {
        Self {
            detection_rate: (&evidence.detection_rate).into(),
            last_primary_reading_ms: evidence.last_primary_reading_ms,
            consecutive_misses: evidence.consecutive_misses,
            rss_offset: (&evidence.rss_offset).into(),
            outlier_regions: convert_entries(&evidence.outlier_regions),
        }
    }
}

impl From<&OutlierRegion> for current::OutlierRegion {
    fn from(region: &OutlierRegion) -> Self {
        Self {
            outliers: (&region.outliers).into(),
            outlier_rate: (&region.outlier_rate).into(),
            last_seen_ms: region.last_seen_ms,
        }
    }
}

impl From<&OutageDetector> for current::OutageDetector {
    fn from(detector: &OutageDetector) -> Self {
        Self {
            history: (&detector.history).into(),
            recent_samples: convert_items(&detector.recent_samples),
            incidents: convert_items(&detector.incidents),
            recovery_times_ms: detector.recovery_times_ms.clone().into_iter().collect(),
            monitored_count: detector.monitored_count,
            online_count: detector.online_count,
        }
    }
}

impl From<&OutageIncident> for current::OutageIncident {
    fn from(incident: &OutageIncident) -> Self {
        Self {
            alert_id: incident.alert_id.clone(),
            since_ms: incident.since_ms,
            opened_ms: incident.opened_ms,
            affected_aps: incident.affected_aps.clone().into_iter().collect(),
            down_aps: incident.down_aps.clone().into_iter().collect(),
            last_flap_ms: incident.last_flap_ms,
        }
    }
}

impl From<&FeedOutageDetector> for current::FeedOutageDetector {
    fn from(detector: &FeedOutageDetector) -> Self {
        Self {
            idle_since_ms: detector.idle_since_ms,
            active_minute_mask: detector.active_minute_mask,
            history: (&detector.history).into(),
            incident: detector.incident.as_ref().map(Into::into),
        }
    }
}

impl From<&FeedOutageIncident> for current::FeedOutageIncident {
    fn from(incident: &FeedOutageIncident) -> Self {
        Self {
            since_ms: incident.since_ms,
            opened_ms: incident.opened_ms,
            expected_count: incident.expected_count,
        }
    }
}

impl From<&CloneIncident> for current::CloneIncident {
    fn from(incident: &CloneIncident) -> Self {
        Self {
            aps: incident.aps.clone().into_iter().collect(),
            location: (&incident.location).into(),
            first_seen_ms: incident.first_seen_ms,
            last_seen_ms: incident.last_seen_ms,
            phones: incident.phones.hashes().into(),
            tuples_since_last_seen: incident.tuples_since_last_seen,
            last_report: incident.last_report.as_ref().map(Into::into),
        }
    }
}

impl From<&CloneReport> for current::CloneReport {
    fn from(report: &CloneReport) -> Self {
        Self {
            alert_id: report.alert_id.clone(),
            ts: report.ts,
            ap_names: report.ap_names.clone(),
            expected_locations: convert_items(&report.expected_locations),
            clone_location: (&report.clone_location).into(),
            phone_count: report.phone_count,
        }
    }
}

impl From<&RelocationDetector> for current::RelocationDetector {
    fn from(detector: &RelocationDetector) -> Self {
        Self {
            incidents: convert_entries(&detector.incidents),
            exclusions: convert_entries(&detector.exclusions),
        }
    }
}

impl From<&RelocationIncident> for current::RelocationIncident {
    fn from(incident: &RelocationIncident) -> Self {
        Self {
            ap_name: incident.ap_name.clone(),
            since_ms: incident.evidence.since,
            new_location: (&incident.evidence.heard_at).into(),
            expected_location: (&incident.evidence.belongs_at).into(),
            is_excluded: incident.evidence.ignored,
        }
    }
}

impl From<&ApExclusion> for current::ApExclusion {
    fn from(exclusion: &ApExclusion) -> Self {
        Self { ap: exclusion.ap.clone(), from_ms: exclusion.from_ms, until_ms: exclusion.until_ms }
    }
}

impl From<&CountHistory> for current::CountHistory {
    fn from(history: &CountHistory) -> Self {
        Self {
            samples: convert_items(history.samples()),
            last_recorded_ms: history.last_recorded_ms(),
        }
    }
}

impl From<&CountSample> for current::CountSample {
    fn from(sample: &CountSample) -> Self {
        Self { ts: sample.ts, count: sample.count }
    }
}

impl From<&MovingRatio> for current::MovingRatio {
    fn from(ratio: &MovingRatio) -> Self {
        Self { sum: ratio.sum, weight: ratio.weight }
    }
}

impl From<&Location> for current::Location {
    fn from(location: &Location) -> Self {
        Self { building: location.building, floor: location.floor, x: location.x, y: location.y }
    }
}

impl From<&NamedLocation> for current::NamedLocation {
    fn from(location: &NamedLocation) -> Self {
        Self {
            position_id: location.position_id.clone(),
            building: location.building.clone(),
            floor: location.floor,
            x: location.x,
            y: location.y,
        }
    }
}
