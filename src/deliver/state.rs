//! The state that the dispatcher, the history writer and the API handlers share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use jiff::tz::TimeZone;
use prometheus::IntCounter;
use tokio::sync::watch;

use super::audit::AuditLog;
use super::calendar::SiteCalendar;
use super::erasure::LiveErasures;
use super::event_log::{EventLog, HistoryRead, open_event_log};
use super::history::History;
use super::live::LiveState;
use super::sse::SseBroadcaster;
use crate::config::deliver::DeliverConfig;
use crate::http::Authorizer;
use crate::model::Model;
use crate::role::RoleContext;
use crate::runtime::erasures::ErasedPhones;
use crate::runtime::{Runtime, get_wall_time};
use crate::site::{ExcludedDevices, Site};
use crate::sync::lock;
use crate::telemetry::StorageFile;
use crate::wire::Millis;

pub struct DeliverState {
    pub runtime: Arc<Runtime>,
    pub config: DeliverConfig,
    pub site_file: Option<PathBuf>,
    /// The wall time at which this instance started.
    pub started_ms: Millis,
    pub authorizer: Authorizer,
    pub audit_log: AuditLog,
    pub erased_phones: watch::Sender<ErasedPhones>,
    /// Held while requests are applied. Lock it before `history`.
    pub live_erasures: Mutex<LiveErasures>,
    pub broadcaster: SseBroadcaster,
    /// The zone events, alerts and track points that did not fit in memory while history failed.
    history_dropped_count: IntCounter,
    pub event_log: Box<dyn EventLog>,
    /// Tokio's mutex is fair, so a write backlog does not starve queries. Lock it before `live`.
    pub history: Arc<tokio::sync::Mutex<History>>,
    /// Held from the validation of a site edit until the site includes it.
    pub site_edit_lock: Mutex<()>,
    live: Mutex<LiveState>,
}

impl DeliverState {
    pub fn open(context: &RoleContext) -> Result<Self> {
        let RoleContext { config, runtime, state_dir, .. } = context;
        let event_log = open_event_log(context)?;
        let time_zone = runtime.assets.get_site().resolve_time_zone()?;
        let history_dropped_count = runtime.metrics.register(IntCounter::new(
            "history_dropped_total",
            "Events and track points that history lacks because it could not be written.",
        )?)?;
        let mut live = LiveState::new(&runtime.engine_settings, SiteCalendar::new(time_zone));
        live.set_excluded_devices(ExcludedDevices::new(&runtime.assets.get_site()));
        let history = History::open(&state_dir.join(StorageFile::History.name()))?;
        let erasure_requests = runtime.load_erasure_requests();
        Ok(Self {
            runtime: Arc::clone(runtime),
            config: config.deliver,
            site_file: config.site.clone(),
            started_ms: get_wall_time().0,
            authorizer: context.authorizer.clone(),
            audit_log: AuditLog::new(context),
            erased_phones: watch::Sender::new(ErasedPhones::from_requests(&erasure_requests)),
            // The live state starts without these phones' erased data.
            live_erasures: Mutex::new(
                erasure_requests.into_iter().map(|it| (it.token, None)).collect(),
            ),
            broadcaster: SseBroadcaster::new(config.deliver.max_streams, &runtime.metrics)?,
            history_dropped_count,
            event_log,
            history: Arc::new(history.into()),
            site_edit_lock: Mutex::default(),
            live: Mutex::new(live),
        })
    }

    pub fn lock_live(&self) -> MutexGuard<'_, LiveState> {
        lock(&self.live)
    }

    pub fn get_site(&self) -> Arc<Site> {
        self.runtime.assets.get_site()
    }

    /// An instance without the `locate` role may have no model.
    pub fn get_model(&self) -> Option<Arc<Model>> {
        self.runtime.assets.subscribe_model().map(|model| Arc::clone(&model.borrow()))
    }

    pub fn get_time_zone(&self) -> TimeZone {
        self.get_site().resolve_time_zone().unwrap_or(TimeZone::UTC)
    }

    pub fn create_calendar(&self) -> SiteCalendar {
        SiteCalendar::new(self.get_time_zone())
    }

    /// Writes the next batch of the event log, and the live state's position samples, to `history`.
    /// Returns whether `history` has caught up.
    pub fn write_history_batch(&self, history: &mut History) -> Result<bool> {
        let mut calendar = self.create_calendar();
        history.retry_failed_batch(&mut calendar)?;
        let take_samples = || self.lock_live().take_samples();
        let HistoryRead { batch, is_caught_up } =
            self.event_log.read_history_batch(history.offsets(), &take_samples)?;
        self.record_history_gap(batch.dropped_event_count, "zone events and alerts");
        self.record_history_gap(batch.samples.dropped_point_count, "track points");
        history.write_batch(batch, &mut calendar)?;
        Ok(is_caught_up)
    }

    /// Counts `item_count` items of `description` that history will never have.
    fn record_history_gap(&self, item_count: usize, description: &str) {
        if item_count > 0 {
            self.history_dropped_count.inc_by(item_count as u64);
            tracing::error!(
                "history has a gap: {item_count} {description} were dropped while it could not be written"
            );
        }
    }

    pub fn is_history_failing(&self) -> bool {
        self.runtime.storage.is_failing(StorageFile::History)
    }

    /// Writes every event that was dispatched before this call to `history`.
    pub fn flush_history(&self, history: &mut History) -> Result<()> {
        let end_offsets = self.event_log.get_end_offsets();
        while !self.write_history_batch(history)? && !history.has_reached(&end_offsets) {}
        Ok(())
    }
}
