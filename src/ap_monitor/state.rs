//! The monitor's working state, and how it is carried over to another model or site file.

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};

use super::detectors::Detectors;
use super::health::UnknownReadingRatio;
use super::inventory::ApInventory;
use super::liveness::LivenessTable;
use super::location_evidence::LocationEvidenceTable;
use super::pending_windows::PendingWindows;
use crate::wire::{Alert, Millis};

/// Everything that survives a restart. [`super::stored`] defines how it is encoded.
#[derive(Default)]
pub struct MonitorState {
    /// Identifies the model that all AP indexes and region indexes refer to.
    pub model_fingerprint: u32,
    /// The inventory's AP names, by AP index.
    pub ap_names: Vec<CompactString>,
    /// The end of the last processed window, or 0 before the first.
    pub now_ms: Millis,
    pub pending_windows: PendingWindows,
    /// The first gap in the feed after this time is the monitor's own downtime, not an outage.
    pub interrupted_at_ms: Option<Millis>,
    /// Some statistics are missing up to this time, so no AP may become overdue until then.
    pub incomplete_until_ms: Millis,
    pub liveness: LivenessTable,
    pub location_evidence: LocationEvidenceTable,
    pub unknown_readings: UnknownReadingRatio,
    pub detectors: Detectors,
}

impl MonitorState {
    /// How long no records have arrived, in event time.
    pub fn feed_idle_ms(&self) -> Millis {
        self.now_ms - self.detectors.feed_outage.idle_since_ms
    }

    /// Restarts the timeouts of all APs and of the feed at `now_ms`.
    pub fn reset_timeouts(&mut self) {
        self.liveness.reset_timeouts(self.now_ms);
        self.detectors.feed_outage.idle_since_ms = self.now_ms;
    }

    /// Remaps the state to `inventory`. If the model has changed, it discards what depends on the
    /// old radio map, and appends the resulting closed alerts to `alerts`.
    pub fn adapt_to_inventory(&mut self, inventory: &ApInventory, alerts: &mut Vec<Alert>) {
        let is_same_model =
            self.model_fingerprint == inventory.model_fingerprint && !self.ap_names.is_empty();
        self.rename_aps(inventory, is_same_model);
        let is_in_inventory = |name: &str| inventory.aps.find_index(name).is_some();
        let retained_count = self.ap_names.iter().filter(|name| is_in_inventory(name)).count();
        let is_same_site = 2 * retained_count >= self.ap_names.len();
        let removed_names: HashSet<&str> = self
            .ap_names
            .iter()
            .map(CompactString::as_str)
            .filter(|name| !is_in_inventory(name))
            .collect();
        // An AP that has just failed is never seen again, so it must keep its timeout. On another
        // site, only an AP that is already part of an outage does.
        self.liveness.remap_aps(&self.ap_names, inventory, |name| {
            is_same_model
                || (is_same_site && !removed_names.contains(name))
                || (self.detectors.outage.is_down(name) && is_in_inventory(name))
        });
        if !is_same_model {
            self.detectors.close_location_alerts(self.now_ms, alerts);
            self.location_evidence = LocationEvidenceTable::new(inventory);
            self.unknown_readings = UnknownReadingRatio::default();
            self.pending_windows = PendingWindows::default();
            if !is_same_site {
                self.detectors.clear_histories();
            }
        }
        // The time zone or the closed days may have changed.
        self.detectors.invalidate_baselines();
        self.model_fingerprint = inventory.model_fingerprint;
        self.ap_names = inventory.iter_names().map(CompactString::from).collect();
    }

    /// Gives each AP its name in `inventory`, wherever the state refers to it by name.
    fn rename_aps(&mut self, inventory: &ApInventory, is_same_model: bool) {
        let stable_index_count = if is_same_model { inventory.model.aps.len() } else { 0 };
        let old_names = self.ap_names.clone();
        let names_by_index: HashMap<&str, &str> = (old_names.iter().map(CompactString::as_str))
            .zip(inventory.iter_names().take(stable_index_count))
            .collect();
        let to_new_name = |name: &str| -> CompactString {
            names_by_index.get(name).map_or(inventory.aps.resolve_name(name), |name| name).into()
        };
        self.ap_names.iter_mut().for_each(|name| *name = to_new_name(name));
        self.detectors.rename_aps(to_new_name);
    }
}
