//! Runs the AP monitor in a live service: with the wall clock, reloads and the shared store.

mod gauges;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

pub use self::gauges::MonitorGauges;
use super::corrupt_state::discard_if_corrupt;
use crate::ap_monitor::{ApMonitor, WallClockDriver};
use crate::engine::WallTime;
use crate::engine::ap_stats::{ApExclusions, ApWindowStats};
use crate::engine::state::StateDecodeError;
use crate::model::Model;
use crate::runtime::shared_store::Key;
use crate::runtime::{Runtime, get_wall_time};
use crate::site::Site;
use crate::wire::{Alert, SiteHealth};

/// The AP monitor writes this entry, and every engine applies it.
pub const AP_EXCLUSIONS_KEY: Key<ApExclusions> = Key::new("orders");
/// The longest time that a state change goes without a checkpoint. An alert forces one earlier.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
/// The time between two publications of the status. An alert or a reload forces one earlier.
const STATUS_INTERVAL: Duration = Duration::from_secs(10);

pub struct MonitorDriver<'a> {
    runtime: &'a Runtime,
    gauges: &'a MonitorGauges,
    monitor: ApMonitor,
    clock: WallClockDriver,
    model_updates: watch::Receiver<Arc<Model>>,
    site_updates: watch::Receiver<Arc<Site>>,
    /// The time of the first state change since the last checkpoint.
    dirty_since: Option<Instant>,
    /// `None` if the status is due immediately.
    status_published_at: Option<Instant>,
    published_health: SiteHealth,
}

impl<'a> MonitorDriver<'a> {
    /// Restores `checkpoint`, or starts with an empty state if it is absent or corrupt. Fails only
    /// on a checkpoint from a newer version of rssentry.
    pub fn new(
        runtime: &'a Runtime,
        gauges: &'a MonitorGauges,
        checkpoint: Option<&[u8]>,
    ) -> Result<Self, StateDecodeError> {
        let mut model_updates =
            runtime.assets.subscribe_model().expect("the locate role has a model");
        let mut site_updates = runtime.assets.subscribe_site();
        let model = Arc::clone(&model_updates.borrow_and_update());
        let site = Arc::clone(&site_updates.borrow_and_update());
        let restored =
            checkpoint.map(|bytes| ApMonitor::from_stored_state(bytes, Arc::clone(&model), &site));
        let monitor = match restored {
            Some(Ok(monitor)) => monitor,
            Some(Err(error)) => {
                discard_if_corrupt(error, "the AP monitor", &runtime.metrics)?;
                ApMonitor::new(model, &site)
            }
            None => ApMonitor::new(model, &site),
        };
        Ok(Self {
            runtime,
            gauges,
            clock: WallClockDriver::new(&monitor, get_wall_time()),
            monitor,
            model_updates,
            site_updates,
            dirty_since: None,
            status_published_at: None,
            published_health: SiteHealth::default(),
        })
    }

    pub fn add_stats(&mut self, stats: ApWindowStats) {
        self.apply_updates();
        self.clock.add_stats(&mut self.monitor, stats, get_wall_time());
        self.dirty_since.get_or_insert_with(Instant::now);
    }

    /// Returns the new alerts. The statistics of every record that was sent before `watermark` must
    /// have been added.
    pub fn advance_watermark(&mut self, watermark: WallTime) -> Vec<Alert> {
        self.apply_updates();
        self.clock.advance_monitor(&mut self.monitor, watermark);
        let alerts = self.monitor.take_alerts();
        if !alerts.is_empty() {
            self.status_published_at = None;
        }
        alerts
    }

    /// Returns the encoded state if the caller must store it now: either together with the new
    /// `alerts`, or because [`CHECKPOINT_INTERVAL`] has elapsed.
    pub fn take_checkpoint_if_due(&mut self, alerts: &[Alert]) -> Option<Vec<u8>> {
        let is_stale = self.dirty_since.is_some_and(|since| since.elapsed() >= CHECKPOINT_INTERVAL);
        (!alerts.is_empty() || is_stale).then(|| self.take_checkpoint())
    }

    /// Returns the encoded state, which the caller must store.
    pub fn take_checkpoint(&mut self) -> Vec<u8> {
        self.dirty_since = None;
        self.monitor.encode_state()
    }

    /// Writes the AP exclusions and the site health to the shared store if they have changed, and
    /// updates the gauges. Call it only after the alerts so far are durable.
    pub fn publish_status_if_due(&mut self) -> Result<()> {
        if !self.is_status_due() {
            return Ok(());
        }
        self.status_published_at = Some(Instant::now());
        self.publish_exclusions()?;
        self.publish_health()
    }

    pub fn is_status_due(&self) -> bool {
        self.status_published_at.is_none_or(|at| at.elapsed() >= STATUS_INTERVAL)
    }

    /// Makes [`Self::take_checkpoint_if_due`] return another checkpoint, because the last was not stored.
    pub fn schedule_checkpoint(&mut self) {
        self.dirty_since.get_or_insert_with(Instant::now);
    }

    fn publish_exclusions(&self) -> Result<()> {
        let store = &self.runtime.shared_store;
        let exclusions = self.monitor.get_exclusions();
        let published = store.get_value(&AP_EXCLUSIONS_KEY).unwrap_or_default();
        if exclusions.excluded_aps != published.excluded_aps {
            store.set_value(&AP_EXCLUSIONS_KEY, &exclusions)?;
        }
        Ok(())
    }

    fn publish_health(&mut self) -> Result<()> {
        let health = self.monitor.get_health();
        let published = &self.published_health;
        if let (Some(reason), None) = (&health.resurvey, &published.resurvey) {
            tracing::warn!("survey the site again: {reason}");
        }
        if health.aps != published.aps || health.resurvey != published.resurvey {
            self.runtime.shared_store.put_site_health(&health)?;
        }
        self.gauges.update(&health, self.monitor.count_open_alerts());
        self.published_health = health;
        Ok(())
    }

    /// Passes a changed model or site to the monitor.
    fn apply_updates(&mut self) {
        if self.model_updates.has_changed().unwrap_or(false)
            || self.site_updates.has_changed().unwrap_or(false)
        {
            let model = Arc::clone(&self.model_updates.borrow_and_update());
            let site = Arc::clone(&self.site_updates.borrow_and_update());
            self.monitor.reload(model, &site);
            self.status_published_at = None;
        }
    }
}

impl Drop for MonitorDriver<'_> {
    fn drop(&mut self) {
        self.gauges.reset();
    }
}
