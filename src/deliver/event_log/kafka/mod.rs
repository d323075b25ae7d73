//! The event log of a cluster: the output topics that the `locate` workers write.
//!
//! Each sink has a [`cursor`]. History shares one consumer with the live state, the [`follower`],
//! which buffers history's events here. The brokers enforce retention.

mod cursor;
mod follower;
mod record;

use std::sync::{Arc, Mutex};

use anyhow::Result;

use self::cursor::KafkaCursor;
use self::follower::TopicFollower;
use super::{EngineCommitter, EventLog, EventLogCursor, HistoryRead, LoggedEvent};
use crate::deliver::dispatcher::EventDispatcher;
use crate::deliver::history::{HistoryBatch, PositionSamples};
use crate::deliver::state::DeliverState;
use crate::kafka::Cluster;
use crate::kafka::offsets::Offsets;
use crate::role::RoleContext;
use crate::runtime::Runtime;
use crate::sync::lock;
use crate::wire::Event;

/// The most records that one poll of a cursor or of the follower returns.
const MAX_POLL_RECORDS: usize = 2000;
/// Events accumulate while history cannot be written. Beyond this many, new ones are dropped.
const MAX_BUFFERED_EVENTS: usize = 200_000;
/// The additional capacity that only alerts may use.
const ALERT_RESERVE: usize = 50_000;

pub struct KafkaEventLog {
    cluster: Arc<Cluster>,
    runtime: Arc<Runtime>,
    /// Lock it before the live state. The follower holds it while it dispatches a batch, so the
    /// live state's samples always match its offsets.
    pending: Arc<Mutex<PendingEvents>>,
}

/// What the follower has dispatched and history has not read yet.
#[derive(Default)]
struct PendingEvents {
    /// Zone events and alerts.
    events: Vec<LoggedEvent>,
    dropped_event_count: usize,
    /// The next offset of each partition that has advanced, including the position topic's.
    offsets: Offsets,
}

impl PendingEvents {
    fn add_events(&mut self, events: Vec<LoggedEvent>) {
        for logged in events {
            let is_alert = matches!(logged.event, Event::Alert(_));
            if self.events.len() < MAX_BUFFERED_EVENTS + usize::from(is_alert) * ALERT_RESERVE {
                self.events.push(logged);
            } else {
                self.dropped_event_count += 1;
            }
        }
    }
}

impl KafkaEventLog {
    pub fn new(cluster: Arc<Cluster>, runtime: Arc<Runtime>) -> Self {
        Self { cluster, runtime, pending: Arc::default() }
    }
}

impl EventLog for KafkaEventLog {
    fn open_cursors(&self, sink_names: &[String]) -> Result<Vec<Box<dyn EventLogCursor>>> {
        cursor::record_start_offsets(&self.cluster, &self.runtime.shared_store, sink_names)?;
        let open_cursor = |sink_name: &String| -> Result<Box<dyn EventLogCursor>> {
            Ok(Box::new(KafkaCursor::open(&self.cluster, &self.runtime, sink_name)?))
        };
        sink_names.iter().map(open_cursor).collect()
    }

    /// The follower started at history's offsets, so the pending events always follow them.
    fn read_history_batch(
        &self,
        _offsets: &Offsets,
        take_samples: &dyn Fn() -> PositionSamples,
    ) -> Result<HistoryRead> {
        let mut pending = lock(&self.pending);
        let PendingEvents { events, dropped_event_count, offsets } = std::mem::take(&mut *pending);
        let batch = HistoryBatch { events, dropped_event_count, samples: take_samples(), offsets };
        Ok(HistoryRead { batch, is_caught_up: true })
    }

    fn get_end_offsets(&self) -> Offsets {
        lock(&self.pending).offsets.clone()
    }

    fn connect_dispatcher(
        &self,
        context: &mut RoleContext,
        _state: &Arc<DeliverState>,
        dispatcher: EventDispatcher,
        offsets: Offsets,
    ) -> Option<EngineCommitter> {
        let cluster = Arc::clone(&self.cluster);
        let pending = Arc::clone(&self.pending);
        context.spawn(move |runtime| {
            TopicFollower::new(&cluster, runtime, offsets)?.run(runtime, dispatcher, &pending)
        });
        None
    }
}
