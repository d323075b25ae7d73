//! The liveness table: when each AP was last seen, and which APs are overdue.

mod ap_liveness;

use std::collections::BTreeMap;

use compact_str::CompactString;

use self::ap_liveness::MAX_HEARTBEAT_PERIOD_MS;
pub use self::ap_liveness::{ApLiveness, MissedReadings};
use super::inventory::ApInventory;
use crate::engine::ap_stats::ApWindowStats;
use crate::site::ApIndex;
use crate::wire::{DAY_MS, Millis};

/// Evidence from fewer phones is not trusted: they may all be faulty, or belong to one person.
pub const MIN_REPORTING_PHONES: u32 = 3;
/// A region counts missed readings only for APs with at least this surveyed detection rate.
const MIN_DETECTION_PERCENT: u8 = 60;
/// An AP that is idle for this long is no longer monitored.
const RETIREMENT_TIMEOUT_MS: Millis = 7 * DAY_MS;
const MAX_UNKNOWN_APS: usize = 5000;

#[derive(Default)]
pub struct LivenessTable {
    /// By the AP index of the [`ApInventory`].
    pub known_aps: Vec<ApLiveness>,
    /// By name: APs that are in neither the model nor the site file.
    pub unknown_aps: BTreeMap<CompactString, ApLiveness>,
}

impl std::ops::Index<ApIndex> for LivenessTable {
    type Output = ApLiveness;

    fn index(&self, ap: ApIndex) -> &ApLiveness {
        &self.known_aps[usize::from(ap)]
    }
}

impl LivenessTable {
    pub fn find_by_name(&self, name: &str, inventory: &ApInventory) -> Option<&ApLiveness> {
        match inventory.aps.find_index(name) {
            Some(ap) => (!inventory.aps.is_retired(ap)).then(|| &self[ap]),
            None => self.unknown_aps.get(name),
        }
    }

    /// The APs whose names may be published: the known ones that are not retired, and the
    /// confirmed unknown ones.
    pub fn iter<'a>(
        &'a self,
        inventory: &'a ApInventory,
    ) -> impl Iterator<Item = (&'a str, &'a ApLiveness)> {
        let confirmed = self
            .unknown_aps
            .iter()
            .filter(|(_, liveness)| liveness.is_confirmed())
            .map(|(name, liveness)| (name.as_str(), liveness));
        let known = inventory.iter_names().zip(&self.known_aps).zip(0..);
        known
            .filter_map(|(entry, ap)| (!inventory.aps.is_retired(ap)).then_some(entry))
            .chain(confirmed)
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut ApLiveness> {
        self.known_aps.iter_mut().chain(self.unknown_aps.values_mut())
    }

    /// Moves the entries from the indexes of `old_names` to those of `inventory`. Entries whose
    /// name fails `should_keep` are discarded.
    pub fn remap_aps(
        &mut self,
        old_names: &[CompactString],
        inventory: &ApInventory,
        should_keep: impl Fn(&str) -> bool,
    ) {
        let Self { known_aps, unknown_aps } = std::mem::take(self);
        self.known_aps.resize_with(inventory.aps.len(), ApLiveness::default);
        let kept = unknown_aps
            .into_iter()
            .chain(old_names.iter().cloned().zip(known_aps))
            .filter(|(name, liveness)| liveness.last_seen_ms.is_some() && should_keep(name));
        for (name, liveness) in kept {
            if let Some(ap) = inventory.aps.find_index(&name) {
                self.known_aps[usize::from(ap)] = liveness;
            } else {
                self.unknown_aps.insert(name, liveness);
            }
        }
    }

    pub fn add_stats(&mut self, stats: &ApWindowStats, now_ms: Millis, inventory: &ApInventory) {
        // Every expected reading first counts as missed. Activity then clears the count.
        if inventory.has_measured_radio_map() {
            self.add_missed_readings(stats, inventory);
        }
        for (&ap, counters) in &stats.aps {
            let liveness = &mut self.known_aps[usize::from(ap)];
            liveness.primary_reading_count =
                liveness.primary_reading_count.saturating_add(counters.primary_reading_count);
            let is_heartbeat = counters.has_heartbeat
                || (counters.has_periodic_report && liveness.heartbeat_count > 0);
            liveness.record_activity(now_ms, is_heartbeat);
        }
        for (name, ap_stats) in &stats.unknown_aps {
            let Some(liveness) = self.find_or_insert(name, inventory) else { continue };
            liveness.reporting_phones.merge(&ap_stats.phones);
            // One AP may send heartbeats under several aliases in the same window.
            let is_heartbeat = ap_stats.has_heartbeat && liveness.last_heartbeat_ms != now_ms;
            liveness.record_activity(now_ms, is_heartbeat);
        }
    }

    fn add_missed_readings(&mut self, stats: &ApWindowStats, inventory: &ApInventory) {
        for (&region, counters) in &stats.regions {
            let expected_aps = inventory
                .get_expected_signals(region)
                .iter()
                .zip(&mut self.known_aps)
                .filter(|(signal, _)| signal.detection_percent >= MIN_DETECTION_PERCENT);
            for (signal, liveness) in expected_aps {
                let expected_count = (u64::from(counters.tuple_count)
                    * u64::from(signal.detection_percent))
                .div_ceil(100);
                let missed = &mut liveness.missed_readings;
                missed.count = missed.count.saturating_add(expected_count as u32);
                missed.phones.merge(&counters.phones);
                missed.regions.insert(region.into());
            }
        }
    }

    /// Returns `None` for a new name once the table has [`MAX_UNKNOWN_APS`] unknown APs.
    fn find_or_insert(
        &mut self,
        name: &CompactString,
        inventory: &ApInventory,
    ) -> Option<&mut ApLiveness> {
        if let Some(ap) = inventory.aps.find_index(name) {
            return Some(&mut self.known_aps[usize::from(ap)]);
        }
        let is_admitted =
            self.unknown_aps.len() < MAX_UNKNOWN_APS || self.unknown_aps.contains_key(name);
        is_admitted.then(|| self.unknown_aps.entry(name.clone()).or_default())
    }

    /// Marks the APs that have timed out by `now_ms` as overdue.
    pub fn check_timeouts(&mut self, now_ms: Millis) {
        let has_recent_failure = self.values_mut().any(|liveness| {
            liveness
                .overdue_duration_ms(now_ms)
                .is_some_and(|duration_ms| duration_ms <= liveness.grouping_delay_ms())
        });
        for liveness in self.values_mut() {
            if liveness.has_timed_out(now_ms, has_recent_failure) {
                liveness.overdue_since_ms.get_or_insert(now_ms);
            }
        }
    }

    /// A known AP for which `is_in_outage` holds stays, or its alert would close as if it had recovered.
    pub fn retire_idle_aps(
        &mut self,
        now_ms: Millis,
        inventory: &ApInventory,
        is_in_outage: impl Fn(&str) -> bool,
    ) {
        for (name, liveness) in inventory.iter_names().zip(&mut self.known_aps) {
            if now_ms - liveness.idle_since_ms >= RETIREMENT_TIMEOUT_MS
                && liveness.is_monitored()
                && !is_in_outage(name)
            {
                *liveness =
                    ApLiveness { last_seen_ms: liveness.last_seen_ms, ..ApLiveness::default() };
            }
        }
        self.unknown_aps.retain(|_, liveness| {
            let retention_ms = if liveness.is_confirmed() {
                RETIREMENT_TIMEOUT_MS
            } else {
                MAX_HEARTBEAT_PERIOD_MS
            };
            now_ms - liveness.idle_since_ms < retention_ms
        });
    }

    /// Restarts every AP's timeout at `now_ms`, after a period in which no record could arrive.
    /// APs that are already overdue stay overdue.
    pub fn reset_timeouts(&mut self, now_ms: Millis) {
        for liveness in self.values_mut() {
            liveness.reset_timeout(now_ms);
        }
    }

    /// Clears the overdue mark of each AP that became overdue at or after `since_ms`.
    pub fn clear_overdue_since(&mut self, since_ms: Millis) {
        for liveness in self.values_mut() {
            liveness.overdue_since_ms.take_if(|overdue_ms| *overdue_ms >= since_ms);
        }
    }
}
