//! Builds the health report: each AP's state, and whether the site needs a new survey.

use itertools::Itertools;

use super::ApMonitor;
use super::liveness::ApLiveness;
use super::moving_ratio::MovingRatio;
use crate::engine::ap_stats::ApWindowStats;
use crate::site::ApIndex;
use crate::stats::median;
use crate::wire::{ApHealth, ApState, MINUTE_MS, Millis, SiteHealth};

/// An AP is online for this long after it was last seen, or for its timeout if that is longer.
const MIN_ONLINE_TIMEOUT_MS: Millis = 5 * MINUTE_MS;
/// The ratio of unknown readings is averaged over about this many windows with readings.
const UNKNOWN_RATIO_WINDOWS: f32 = 360.0;
const MIN_UNKNOWN_RATIO_WINDOWS: f32 = 60.0;
/// The survey is stale once this fraction of the readings or of the APs no longer fits it.
const STALE_FRACTION: f32 = 0.25;
/// A fraction or a median over fewer APs is not significant.
const MIN_SIGNIFICANT_APS: usize = 8;
const DRIFT_THRESHOLD_DB: f32 = 8.0;

/// The fraction of readings that are from APs unknown to the model.
#[derive(Default)]
pub struct UnknownReadingRatio(pub MovingRatio);

impl UnknownReadingRatio {
    pub fn add_stats(&mut self, stats: &ApWindowStats) {
        let known_count: u64 = stats.aps.values().map(|ap| u64::from(ap.reading_count)).sum();
        let unknown_count: u64 =
            stats.unknown_aps.values().map(|ap| u64::from(ap.reading_count)).sum();
        let total_count = known_count + unknown_count;
        if total_count > 0 {
            // Every window has weight 1, so that a flood of readings has no extra influence.
            self.0.add(unknown_count as f32 / total_count as f32, 1.0, UNKNOWN_RATIO_WINDOWS);
        }
    }
}

fn is_stale_fraction(affected_count: usize, ap_count: usize) -> bool {
    ap_count >= MIN_SIGNIFICANT_APS && affected_count as f32 >= STALE_FRACTION * ap_count as f32
}

impl ApMonitor {
    pub fn get_health(&self) -> SiteHealth {
        let common_drift_db = self.compute_common_drift_db();
        let aps = self
            .state
            .liveness
            .iter(&self.inventory)
            .map(|(name, liveness)| self.describe_ap(name, liveness, common_drift_db))
            // A survey file may have columns for APs that have no reading at all.
            .filter(|health| health.last_heard.is_some() || health.belongs_at.is_some())
            .collect();
        SiteHealth { ts: self.state.now_ms, aps, resurvey: self.get_resurvey_reason() }
    }

    fn describe_ap(&self, name: &str, liveness: &ApLiveness, common_drift_db: f32) -> ApHealth {
        let ap = self.inventory.aps.find_index(name);
        let surveyed_ap = ap.filter(|&ap| self.inventory.get_surveyed_location(ap).is_some());
        let drift_db = surveyed_ap.and_then(|ap| self.get_drift_db(ap));
        ApHealth {
            name: name.into(),
            state: self.classify_ap(name, surveyed_ap, liveness),
            last_heard: liveness.last_seen_ms,
            drift_db: drift_db.map(|drift_db| ((drift_db - common_drift_db) * 10.0).round() / 10.0),
            belongs_at: ap.and_then(|ap| self.inventory.get_expected_location(ap)),
        }
    }

    /// `surveyed_ap` is the AP's index if the survey has readings of it.
    fn classify_ap(
        &self,
        name: &str,
        surveyed_ap: Option<ApIndex>,
        liveness: &ApLiveness,
    ) -> ApState {
        let detectors = &self.state.detectors;
        if detectors.outage.is_down(name)
            || (detectors.feed_outage.is_down() && liveness.is_monitored())
        {
            return ApState::Down;
        }
        let timeout_ms = MIN_ONLINE_TIMEOUT_MS.max(liveness.timeout_ms());
        let is_online = !liveness.is_overdue()
            && liveness
                .last_seen_ms
                .is_some_and(|seen_ms| self.state.now_ms - seen_ms <= timeout_ms);
        match surveyed_ap {
            Some(ap) if detectors.relocation.is_relocated(ap) => ApState::Moved,
            Some(ap) if detectors.clone.is_cloned(ap) => ApState::Cloned,
            Some(_) if is_online => ApState::Online,
            None if liveness.last_seen_ms.is_some() => ApState::New,
            _ => ApState::Quiet,
        }
    }

    fn get_drift_db(&self, ap: ApIndex) -> Option<f32> {
        let drift_db = self.state.location_evidence[ap].drift_db();
        drift_db.filter(|_| self.inventory.has_measured_radio_map())
    }

    fn iter_drifts_db(&self) -> impl Iterator<Item = f32> {
        self.state.location_evidence.iter().filter_map(|(ap, _)| self.get_drift_db(ap))
    }

    /// The drift that all APs share, which is caused by the phones and not by the APs.
    fn compute_common_drift_db(&self) -> f32 {
        let is_significant = self.iter_drifts_db().count() >= MIN_SIGNIFICANT_APS;
        median(self.iter_drifts_db()).filter(|_| is_significant).unwrap_or(0.0)
    }

    /// Why the site needs a new survey, or `None` if it does not.
    pub fn get_resurvey_reason(&self) -> Option<String> {
        let checks = [
            self.check_unknown_readings(),
            self.check_undetected_aps(),
            self.check_drifted_aps(),
            self.check_relocated_aps(),
        ];
        let reasons = checks.into_iter().flatten().collect_vec();
        (!reasons.is_empty()).then(|| reasons.join("; "))
    }

    fn check_unknown_readings(&self) -> Option<String> {
        let UnknownReadingRatio(unknown) = self.state.unknown_readings;
        (unknown.weight >= MIN_UNKNOWN_RATIO_WINDOWS && unknown.ratio() >= STALE_FRACTION).then(
            || {
                let percent = 100.0 * unknown.ratio();
                format!("{percent:.0}% of readings are from APs that the model does not know")
            },
        )
    }

    fn check_undetected_aps(&self) -> Option<String> {
        // Only APs that are powered and have conclusive evidence count.
        let conclusive = self
            .state
            .location_evidence
            .iter()
            .filter(|&(ap, _)| {
                !self.state.liveness[ap].is_overdue() && !self.inventory.aps.is_retired(ap)
            })
            .filter(|(_, evidence)| evidence.is_undetected() || evidence.is_present())
            .collect_vec();
        let ap_count = conclusive.len();
        let undetected_count =
            conclusive.iter().filter(|(_, evidence)| evidence.is_undetected()).count();
        let is_stale = is_stale_fraction(undetected_count, ap_count)
            && self.inventory.has_measured_radio_map();
        is_stale.then(|| {
            format!(
                "{undetected_count} of {ap_count} APs are missing from their surveyed locations"
            )
        })
    }

    fn check_drifted_aps(&self) -> Option<String> {
        let common_drift_db = self.compute_common_drift_db();
        let ap_count = self.iter_drifts_db().count();
        let drifted_count = self
            .iter_drifts_db()
            .filter(|drift_db| (drift_db - common_drift_db).abs() >= DRIFT_THRESHOLD_DB)
            .count();
        is_stale_fraction(drifted_count, ap_count).then(|| {
            format!(
                "{drifted_count} of {ap_count} APs have drifted by {DRIFT_THRESHOLD_DB} dB or more"
            )
        })
    }

    fn check_relocated_aps(&self) -> Option<String> {
        let detector = &self.state.detectors.relocation;
        let relocated_count = detector.count_open_alerts();
        let excluded_count = detector.iter_excluded_aps().count();
        (relocated_count > excluded_count).then(|| {
            format!("{relocated_count} APs have moved, and only {excluded_count} may be ignored")
        })
    }
}
