//! The alert detectors, and the hooks through which the monitor calls them.
//!
//! | Detector | Alert kind | Input |
//! |---|---|---|
//! | [`outage`] | `ap_outage` | liveness table |
//! | [`feed_outage`] | `ap_outage` with `whole_feed` | liveness table |
//! | [`clone`] | `ap_spoofing` | location evidence |
//! | [`relocation`] | `ap_moved` | location evidence |
//!
//! To add an AP alert kind:
//!
//! 1. Add its evidence to [`crate::wire::Evidence`] and its name to [`Alert::KINDS`].
//! 2. Write its detector in a new file here, and add it as a field of [`Detectors`].
//! 3. Call it from the hooks below that supply its input, and from
//!    [`Detectors::count_open_alerts`].
//! 4. Store its state in a new format, as [`super::stored`] describes.

pub mod clone;
pub mod feed_outage;
pub mod outage;
pub mod relocation;

use compact_str::CompactString;
use itertools::Itertools;

use self::clone::CloneDetector;
use self::feed_outage::FeedOutageDetector;
use self::outage::OutageDetector;
use self::relocation::RelocationDetector;
use super::calendar::SLOT_MS;
use super::count_history::CountHistory;
use super::inventory::ApInventory;
use super::liveness::LivenessTable;
use super::location_evidence::LocationEvidenceTable;
use crate::engine::ap_stats::ApWindowStats;
use crate::site::ApIndex;
use crate::wire::{Alert, Millis};

/// The per-AP state that detectors work on, and the list to which they append alerts.
pub struct DetectorContext<'a> {
    /// The end of the window being processed.
    pub now_ms: Millis,
    pub inventory: &'a ApInventory,
    pub liveness: &'a mut LivenessTable,
    pub location_evidence: &'a mut LocationEvidenceTable,
    pub alerts: &'a mut Vec<Alert>,
}

#[derive(Default)]
pub struct Detectors {
    pub outage: OutageDetector,
    pub feed_outage: FeedOutageDetector,
    pub clone: CloneDetector,
    pub relocation: RelocationDetector,
}

impl Detectors {
    /// Called for each window with statistics, before they are applied to the per-AP state.
    pub fn record_feed_activity(&mut self, context: &mut DetectorContext<'_>) {
        self.feed_outage.record_activity(self.outage.monitored_count, context);
    }

    /// Called for each window with statistics, after they are applied to the per-AP state.
    pub fn process_location_evidence(
        &mut self,
        stats: &ApWindowStats,
        context: &mut DetectorContext<'_>,
    ) {
        for (&region, counters) in &stats.regions {
            let centre = context.inventory.get_region_centre(region);
            self.clone.count_nearby_tuples(centre, counters.tuple_count);
        }
        for ap in list_aps_with_new_evidence(stats) {
            let evidence = &context.location_evidence[ap];
            for transmitter in evidence.find_remote_transmitters(context.inventory) {
                self.relocation.process_transmitter(ap, &transmitter, context);
                if !self.relocation.is_relocated(ap) {
                    self.clone.process_transmitter(ap, &transmitter, context);
                }
            }
        }
    }

    /// Called for each processed window, with or without statistics.
    pub fn update_location_alerts(&mut self, context: &mut DetectorContext<'_>) {
        self.relocation.update_alerts(context);
        self.clone.update_alerts(|ap| self.relocation.is_relocated(ap), context);
    }

    /// Called after each liveness check. There is none while statistics are incomplete.
    pub fn check_liveness(&mut self, context: &mut DetectorContext<'_>) {
        self.outage.update_counts(context);
        self.feed_outage.update_alert(&mut self.outage, context);
        self.outage.update_alerts(self.feed_outage.idle_since_ms, context);
        if context.now_ms % SLOT_MS == 0 {
            self.outage.record_sample(context.now_ms);
            self.feed_outage.record_sample(context.now_ms);
        }
    }

    /// Called when the model changes. Closes the alerts that depend on the old radio map.
    pub fn close_location_alerts(&mut self, now_ms: Millis, alerts: &mut Vec<Alert>) {
        self.clone.close_all_alerts(now_ms, alerts);
        self.relocation.close_all_alerts(now_ms, alerts);
    }

    /// Called when the model or the site file is loaded. The IDs of open alerts do not change.
    pub fn rename_aps(&mut self, to_new_name: impl Fn(&str) -> CompactString) {
        for incident in &mut self.outage.incidents {
            for names in [&mut incident.affected_aps, &mut incident.down_aps] {
                *names = names.iter().map(|name| to_new_name(name)).collect();
            }
        }
        let recovery_times_ms = self.outage.recovery_times_ms.iter();
        self.outage.recovery_times_ms =
            recovery_times_ms.map(|(name, &time_ms)| (to_new_name(name), time_ms)).collect();
        let reports = self.clone.incidents.iter_mut().filter_map(|it| it.last_report.as_mut());
        for name in reports.flat_map(|report| &mut report.ap_names) {
            *name = to_new_name(name).into();
        }
        for exclusion in self.relocation.exclusions.values_mut() {
            exclusion.ap = to_new_name(&exclusion.ap);
        }
    }

    /// Called when a new model lacks most of the previous APs.
    pub fn clear_histories(&mut self) {
        self.outage.history = CountHistory::default();
        self.feed_outage.history = CountHistory::default();
    }

    /// Called when the model or the site file is loaded.
    pub fn invalidate_baselines(&mut self) {
        self.outage.history.invalidate_baseline();
        self.feed_outage.history.invalidate_baseline();
    }

    pub fn count_open_alerts(&self) -> usize {
        self.outage.count_open_alerts()
            + usize::from(self.feed_outage.is_down())
            + self.clone.count_open_alerts()
            + self.relocation.count_open_alerts()
    }
}

/// The APs with outliers or primary readings in `stats`, in index order.
fn list_aps_with_new_evidence(stats: &ApWindowStats) -> impl Iterator<Item = ApIndex> {
    let with_primary_readings = stats
        .aps
        .iter()
        .filter(|(_, counters)| counters.primary_reading_count > 0)
        .map(|(&ap, _)| ap);
    let with_outliers = stats.outliers.keys().map(|&(ap, _)| ap);
    with_outliers.chain(with_primary_readings).sorted_unstable().dedup()
}
