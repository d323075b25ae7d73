//! The event log of an embedded service, which has a single instance and a single writer.

mod committer;
mod phone_states;
mod reader;
mod store;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use serde_json::value::RawValue;

pub use self::committer::EngineCommitter;
use self::reader::SinkReader;
pub use self::store::EventStore;
use super::{EventLog, EventLogCursor, HistoryRead, LoggedEvent, checkpoints};
use crate::config::sinks::EventCategory;
use crate::deliver::dispatcher::EventDispatcher;
use crate::deliver::history::{HistoryBatch, PositionSamples};
use crate::deliver::state::DeliverState;
use crate::kafka::offsets::Offsets;
use crate::role::RoleContext;
use crate::runtime::Runtime;
use crate::wire::Millis;

/// History stores the number of its last batch as the offset of partition 0 of this topic.
const OFFSET_TOPIC: &str = "journal";
const HISTORY_READ_EVENTS: usize = 20_000;

pub struct SqliteEventLog {
    store: Arc<EventStore>,
    runtime: Arc<Runtime>,
}

impl SqliteEventLog {
    pub fn new(store: EventStore, runtime: Arc<Runtime>) -> Self {
        Self { store: Arc::new(store), runtime }
    }
}

fn to_batch_number(offsets: &Offsets) -> i64 {
    offsets.get(&(OFFSET_TOPIC.into(), 0)).copied().unwrap_or(0)
}

fn to_offsets(batch_number: i64) -> Offsets {
    Offsets::from([((OFFSET_TOPIC.into(), 0), batch_number)])
}

impl EventLog for SqliteEventLog {
    /// Also deletes the position and checkpoint of every sink that is not in `sink_names`.
    fn open_cursors(&self, sink_names: &[String]) -> Result<Vec<Box<dyn EventLogCursor>>> {
        checkpoints::retain_checkpoints(&self.runtime.shared_store, sink_names)?;
        self.store.retain_sinks(sink_names)?;
        let open_cursor = |sink_name: &String| -> Result<Box<dyn EventLogCursor>> {
            let reader = SinkReader::open(Arc::clone(&self.store), sink_name)?;
            Ok(Box::new(SqliteCursor { reader, runtime: Arc::clone(&self.runtime) }))
        };
        sink_names.iter().map(open_cursor).collect()
    }

    fn read_history_batch(
        &self,
        offsets: &Offsets,
        take_samples: &dyn Fn() -> PositionSamples,
    ) -> Result<HistoryRead> {
        // This log holds no positions, so the samples are consistent with any offset.
        let mut batch = HistoryBatch { samples: take_samples(), ..HistoryBatch::default() };
        let mut batch_number = to_batch_number(offsets);
        let end_number = self.store.get_last_batch_number();
        if batch_number < end_number {
            batch.events = self.store.read_events(&mut batch_number, None, HISTORY_READ_EVENTS)?;
            batch.offsets = to_offsets(batch_number);
        }
        Ok(HistoryRead { batch, is_caught_up: batch_number >= end_number })
    }

    fn get_end_offsets(&self) -> Offsets {
        to_offsets(self.store.get_last_batch_number())
    }

    /// History is ahead if the log was deleted, or lost its last second to a power failure.
    fn resume_after(&self, history_offsets: &Offsets) {
        self.store.advance_end(to_batch_number(history_offsets));
    }

    fn connect_dispatcher(
        &self,
        _context: &mut RoleContext,
        state: &Arc<DeliverState>,
        dispatcher: EventDispatcher,
        _offsets: Offsets,
    ) -> Option<EngineCommitter> {
        Some(EngineCommitter::new(Arc::clone(state), Arc::clone(&self.store), dispatcher))
    }

    fn close(&self) {
        self.store.close();
    }

    fn trim_log(&self, history_offsets: &Offsets) -> Result<()> {
        self.store.trim_batches(to_batch_number(history_offsets))
    }

    fn wait_for_engine_erasure(&self, time_ms: Millis) -> Result<()> {
        self.store.wait_for_engine_erasure(time_ms)
    }

    fn erase_phone(&self, phone: &str, until_ms: Millis) -> Result<()> {
        self.store.erase_phone(phone, until_ms)
    }

    fn purge_deleted_events(&self) -> Result<()> {
        self.store.truncate_wal()
    }
}

struct SqliteCursor {
    reader: SinkReader,
    runtime: Arc<Runtime>,
}

impl EventLogCursor for SqliteCursor {
    /// The only instance holds one lease for as long as it runs.
    fn poll_lease(&mut self) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    fn poll_events(
        &mut self,
        categories: &[EventCategory],
        timeout: Duration,
    ) -> Result<Option<Vec<LoggedEvent>>> {
        self.reader.poll_events(categories, timeout)
    }

    fn commit_positions(&mut self, categories: &[EventCategory]) -> Result<()> {
        self.reader.commit_positions(categories)
    }

    fn read_checkpoint(&self) -> Result<Option<Value>> {
        checkpoints::read_checkpoint(&self.runtime.shared_store, self.reader.sink_name())
    }

    fn write_checkpoint(&mut self, checkpoint: &RawValue) -> Result<()> {
        let sink_name = self.reader.sink_name();
        checkpoints::write_checkpoint(&self.runtime.shared_store, sink_name, checkpoint)
    }
}
