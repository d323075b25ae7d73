//! Buffers AP statistics until their event-time window is complete.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::engine::ap_stats::ApWindowStats;
use crate::wire::Millis;

/// The maximum number of entries for unknown APs, over all windows. Their names come from the input.
const MAX_UNKNOWN_AP_ENTRIES: usize = 50_000;
/// The higher limit for a monitored AP, so that a flood of new names does not resemble its outage.
const MAX_MONITORED_UNKNOWN_AP_ENTRIES: usize = 250_000;

#[derive(Default)]
pub struct PendingWindows {
    stats_by_end_ms: BTreeMap<Millis, ApWindowStats>,
    /// The sum of [`ApWindowStats::count_entries`] over all windows.
    entry_count: usize,
    /// The part of `entry_count` that is for unknown APs.
    unknown_ap_count: usize,
}

impl PendingWindows {
    pub fn entry_count(&self) -> usize {
        self.entry_count
    }

    pub fn first_end_ms(&self) -> Option<Millis> {
        self.stats_by_end_ms.keys().next().copied()
    }

    /// The windows by their end times, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&Millis, &ApWindowStats)> {
        self.stats_by_end_ms.iter()
    }

    /// Removes from `stats` the unknown APs for which the window that ends at `end_ms` has no
    /// entry, and no capacity to add one.
    pub fn remove_excess_unknown_aps(
        &self,
        end_ms: Millis,
        stats: &mut ApWindowStats,
        is_monitored: impl Fn(&str) -> bool,
    ) {
        let window = self.stats_by_end_ms.get(&end_ms);
        let mut total_count = self.unknown_ap_count;
        stats.unknown_aps.retain(|name, _| {
            if window.is_some_and(|window| window.unknown_aps.contains_key(name)) {
                return true;
            }
            let is_admitted = total_count < MAX_UNKNOWN_AP_ENTRIES
                || (total_count < MAX_MONITORED_UNKNOWN_AP_ENTRIES && is_monitored(name));
            total_count += usize::from(is_admitted);
            is_admitted
        });
        stats.unknown_aps.shrink_to_fit();
    }

    /// Merges `stats` into the window that ends at `end_ms`.
    pub fn insert(&mut self, end_ms: Millis, stats: ApWindowStats) {
        let window = match self.stats_by_end_ms.entry(end_ms) {
            Entry::Vacant(entry) => entry.insert(stats),
            Entry::Occupied(entry) => {
                let window = entry.into_mut();
                self.entry_count -= window.count_entries();
                self.unknown_ap_count -= window.unknown_aps.len();
                window.merge(stats);
                window
            }
        };
        self.entry_count += window.count_entries();
        self.unknown_ap_count += window.unknown_aps.len();
    }

    /// Removes the windows that end at or before `until_ms`, and returns their merged statistics.
    pub fn take_merged_until(&mut self, until_ms: Millis) -> Option<ApWindowStats> {
        self.stats_by_end_ms
            .extract_if(..=until_ms, |_, _| true)
            .map(|(_, stats)| stats)
            .inspect(|stats| {
                self.entry_count -= stats.count_entries();
                self.unknown_ap_count -= stats.unknown_aps.len();
            })
            .reduce(|mut merged, stats| {
                merged.merge(stats);
                merged
            })
    }
}
