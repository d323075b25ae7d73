//! The event log: the durable, ordered record of events that history and the sinks read.
//!
//! An embedded service keeps it in [`sqlite`]. In a cluster it is the [`kafka`] output topics. The
//! rest of the role uses only [`EventLog`] and [`EventLogCursor`].

mod checkpoints;
mod kafka;
mod sqlite;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus::IntCounter;
use serde_json::Value;
use serde_json::value::RawValue;

use self::kafka::KafkaEventLog;
pub use self::sqlite::EngineCommitter;
use self::sqlite::{EventStore, SqliteEventLog};
use super::dispatcher::EventDispatcher;
use super::history::{HistoryBatch, PositionSamples};
use super::state::DeliverState;
use crate::config::sinks::EventCategory;
use crate::kafka::offsets::Offsets;
use crate::role::RoleContext;
use crate::telemetry::StorageFile;
use crate::wire::{Event, Millis};

#[derive(Clone)]
pub struct LoggedEvent {
    /// The wall time at which the event was published.
    pub published_ms: Millis,
    pub event: Event,
}

/// Whether history and the sinks must receive `event`. Positions are only sampled.
pub(super) fn is_durable(event: &Event) -> bool {
    matches!(event, Event::Zone(_) | Event::Alert(_))
}

/// The result of [`EventLog::read_history_batch`].
pub struct HistoryRead {
    pub batch: HistoryBatch,
    /// Whether `batch` reaches the end of the log.
    pub is_caught_up: bool,
}

pub trait EventLog: Send + Sync {
    /// Opens one cursor for each of `sink_names`, in the same order. A sink that has no committed
    /// position starts at the current end of the log.
    fn open_cursors(&self, sink_names: &[String]) -> Result<Vec<Box<dyn EventLogCursor>>>;

    /// Reads the next zone events and alerts for history, which has committed `offsets`.
    ///
    /// The log calls `take_samples` once, at a point where the samples are consistent with the
    /// batch's offsets, so that no position is counted twice after a restart.
    fn read_history_batch(
        &self,
        offsets: &Offsets,
        take_samples: &dyn Fn() -> PositionSamples,
    ) -> Result<HistoryRead>;

    /// Returns the offsets at which history has every event that this instance has dispatched.
    fn get_end_offsets(&self) -> Offsets;

    /// Makes new events follow `history_offsets`, which may be ahead of a log that has lost data.
    fn resume_after(&self, _history_offsets: &Offsets) {}

    /// Connects `dispatcher` to the source of new events. History has committed `offsets`.
    ///
    /// Returns a committer if that source is the embedded engine, which the caller starts.
    fn connect_dispatcher(
        &self,
        context: &mut RoleContext,
        state: &Arc<DeliverState>,
        dispatcher: EventDispatcher,
        offsets: Offsets,
    ) -> Option<EngineCommitter>;

    /// Signals the cursors that no more events will be appended.
    fn close(&self) {}

    /// Deletes the locally stored events that every sink has committed and that precede
    /// `history_offsets`, and enforces the size limit.
    fn trim_log(&self, _history_offsets: &Offsets) -> Result<()> {
        Ok(())
    }

    /// Blocks until an engine in this process has applied the erasure requests up to `time_ms`. It
    /// then publishes nothing more from the erased phones' state.
    fn wait_for_engine_erasure(&self, _time_ms: Millis) -> Result<()> {
        Ok(())
    }

    /// Deletes the locally stored events of `phone` that were published by `until_ms`.
    fn erase_phone(&self, _phone: &str, _until_ms: Millis) -> Result<()> {
        Ok(())
    }

    /// Removes the remaining copies of deleted events from the local disk.
    fn purge_deleted_events(&self) -> Result<()> {
        Ok(())
    }
}

/// One sink's two positions: among the zone events, and among the alerts. They are independent, so
/// that no alert waits for a backlog of zone events. Delivery is at least once: the events after a
/// committed position are returned again after a restart.
pub trait EventLogCursor: Send {
    /// Returns the number of this instance's lease on the sink, or `None` while another instance
    /// holds the lease. Each new lease starts at the committed position.
    fn poll_lease(&mut self) -> Result<Option<u64>>;

    /// Returns the events of `categories` that follow those already returned, in order for each key.
    /// Waits up to `timeout` for the first. Returns `None` once the service has stopped and no events
    /// of any category remain.
    fn poll_events(
        &mut self,
        categories: &[EventCategory],
        timeout: Duration,
    ) -> Result<Option<Vec<LoggedEvent>>>;

    /// Commits the position after all events of `categories` that were returned so far.
    fn commit_positions(&mut self, categories: &[EventCategory]) -> Result<()>;

    /// Reads the sink's latest checkpoint, whichever instance wrote it.
    fn read_checkpoint(&self) -> Result<Option<Value>>;

    /// Replaces the sink's checkpoint, and blocks until it is durable.
    fn write_checkpoint(&mut self, checkpoint: &RawValue) -> Result<()>;
}

/// Opens the implementation that suits the deployment.
pub(super) fn open_event_log(context: &RoleContext) -> Result<Box<dyn EventLog>> {
    let RoleContext { config, runtime, state_dir, .. } = context;
    // Registered on Kafka too, so that every deployment exports the same metrics.
    let dropped_event_count = runtime.metrics.register(IntCounter::new(
        "journal_dropped_total",
        "Zone events and alerts that a sink missed because the event log was full.",
    )?)?;
    Ok(match &context.cluster {
        Some(cluster) => Box::new(KafkaEventLog::new(Arc::clone(cluster), Arc::clone(runtime))),
        None => {
            let path = state_dir.join(StorageFile::Journal.name());
            let max_bytes = i64::from(config.deliver.journal_mib) << 20;
            let store = EventStore::open(&path, max_bytes, dropped_event_count)?;
            Box::new(SqliteEventLog::new(store, Arc::clone(runtime)))
        }
    })
}
