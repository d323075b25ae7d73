//! The AP monitor: turns the engines' AP statistics into alerts, a health report and AP exclusions.
//!
//! Like the engine, it does no I/O and reads no clock. A driver adds statistics with
//! [`ApMonitor::add_stats`], and calls [`ApMonitor::advance_to`] once the event-time windows up to
//! a watermark are complete. Statistics that arrive later count towards the next window.
//!
//! Each window updates the per-AP state (`liveness`, `location_evidence`) and then runs the
//! `detectors`, one per alert condition. `ApMonitor::process_window` shows the order.

pub mod baseline;
pub mod calendar;
mod count_history;
mod detectors;
mod health;
mod inventory;
mod liveness;
mod location_evidence;
mod moving_ratio;
mod pending_windows;
mod scheduler;
mod state;
mod stored;
mod wall_clock_driver;
pub(crate) mod watermark;

use std::sync::Arc;

use self::calendar::SLOT_MS;
use self::detectors::{DetectorContext, Detectors};
use self::inventory::ApInventory;
use self::state::MonitorState;
pub use self::stored::{decode_window_stats, encode_window_stats};
pub use self::wall_clock_driver::WallClockDriver;
use crate::engine::ap_stats::{ApExclusions, ApWindowStats};
use crate::engine::state::StateDecodeError;
use crate::model::Model;
use crate::site::Site;
use crate::wire::{Alert, MINUTE_MS, Millis};

const LIVENESS_CHECK_INTERVAL_MS: Millis = 30_000;
/// A longer interval without records counts as a gap in the feed.
const GAP_THRESHOLD_MS: Millis = MINUTE_MS;

pub struct ApMonitor {
    inventory: ApInventory,
    state: MonitorState,
    /// Alerts that the driver has not taken yet.
    alerts: Vec<Alert>,
}

impl ApMonitor {
    pub fn new(model: Arc<Model>, site: &Site) -> Self {
        Self::from_state(MonitorState::default(), model, site)
    }

    /// Restores the output of [`Self::encode_state`]. The downtime does not count as an outage.
    pub fn from_stored_state(
        bytes: &[u8],
        model: Arc<Model>,
        site: &Site,
    ) -> Result<Self, StateDecodeError> {
        let mut monitor = Self::from_state(stored::decode_state(bytes)?, model, site);
        monitor.mark_interrupted();
        Ok(monitor)
    }

    fn from_state(mut state: MonitorState, model: Arc<Model>, site: &Site) -> Self {
        let inventory = ApInventory::new(model, site);
        let mut alerts = Vec::new();
        state.adapt_to_inventory(&inventory, &mut alerts);
        Self { inventory, state, alerts }
    }

    /// Switches to another model or site file.
    pub fn reload(&mut self, model: Arc<Model>, site: &Site) {
        self.inventory = ApInventory::new(model, site);
        self.state.adapt_to_inventory(&self.inventory, &mut self.alerts);
    }

    /// Encodes the state for storage. It excludes pending alerts, so call [`Self::take_alerts`]
    /// first.
    pub fn encode_state(&self) -> Vec<u8> {
        stored::encode_state(&self.state)
    }

    pub fn take_alerts(&mut self) -> Vec<Alert> {
        std::mem::take(&mut self.alerts)
    }

    pub fn count_open_alerts(&self) -> usize {
        self.state.detectors.count_open_alerts()
    }

    /// The APs that engines must exclude from positioning. The result changes only together with
    /// an alert or with the model.
    pub fn get_exclusions(&self) -> ApExclusions {
        ApExclusions {
            model_fingerprint: self.state.model_fingerprint,
            excluded_aps: self.state.detectors.relocation.exclusions.values().cloned().collect(),
        }
    }

    /// Processes the window that ends at `now_ms`, together with any late statistics.
    fn process_window(&mut self, now_ms: Millis) {
        self.state.now_ms = now_ms;
        if let Some(stats) = self.state.pending_windows.take_merged_until(now_ms) {
            self.apply_stats(&stats);
        }
        self.run_detectors(Detectors::update_location_alerts);
        if now_ms <= self.state.incomplete_until_ms {
            self.state.reset_timeouts();
        } else if now_ms % LIVENESS_CHECK_INTERVAL_MS == 0 {
            let MonitorState { liveness, detectors, .. } = &mut self.state;
            liveness
                .retire_idle_aps(now_ms, &self.inventory, |name| detectors.outage.is_down(name));
            liveness.check_timeouts(now_ms);
            self.run_detectors(Detectors::check_liveness);
        }
    }

    fn apply_stats(&mut self, stats: &ApWindowStats) {
        let now_ms = self.state.now_ms;
        // An interruption expires once records have kept arriving for a slot after it.
        let is_feed_active = self.state.feed_idle_ms() <= GAP_THRESHOLD_MS;
        self.state.interrupted_at_ms.take_if(|at_ms| is_feed_active && now_ms - *at_ms > SLOT_MS);

        self.run_detectors(Detectors::record_feed_activity);
        self.state.liveness.add_stats(stats, now_ms, &self.inventory);
        self.state.location_evidence.add_stats(stats, now_ms, &self.inventory);
        self.state.unknown_readings.add_stats(stats);
        self.run_detectors(|detectors, context| {
            detectors.process_location_evidence(stats, context)
        });
    }

    fn run_detectors(&mut self, hook: impl FnOnce(&mut Detectors, &mut DetectorContext<'_>)) {
        let mut context = DetectorContext {
            now_ms: self.state.now_ms,
            inventory: &self.inventory,
            liveness: &mut self.state.liveness,
            location_evidence: &mut self.state.location_evidence,
            alerts: &mut self.alerts,
        };
        hook(&mut self.state.detectors, &mut context);
    }
}
