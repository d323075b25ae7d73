//! Consumes every partition of the output topics, so that each instance serves the whole site.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::record::{decode_event, record_next_offset};
use super::{MAX_POLL_RECORDS, PendingEvents};
use crate::deliver::dispatcher::EventDispatcher;
use crate::deliver::event_log::LoggedEvent;
use crate::kafka::Cluster;
use crate::kafka::consumer::MonitoredConsumer;
use crate::kafka::offsets::Offsets;
use crate::kafka::topics::Topics;
use crate::runtime::Runtime;
use crate::sync::lock;

const POLL_TIMEOUT: Duration = Duration::from_millis(250);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);
const DISCOVERY_RETRY_INTERVAL: Duration = Duration::from_millis(250);
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
/// With more pending events than this, the follower blocks until history has written them.
const MAX_PENDING_EVENTS: usize = 20_000;

pub struct TopicFollower<'a> {
    cluster: &'a Cluster,
    consumer: MonitoredConsumer,
    /// A partition that has no entry starts at its beginning.
    start_offsets: Offsets,
    assigned_partitions: BTreeSet<(String, i32)>,
    has_logged_invalid_record: bool,
}

impl<'a> TopicFollower<'a> {
    pub fn new(cluster: &'a Cluster, runtime: &Runtime, start_offsets: Offsets) -> Result<Self> {
        Ok(Self {
            cluster,
            consumer: MonitoredConsumer::new_tail("history", cluster, runtime)?,
            start_offsets,
            assigned_partitions: BTreeSet::new(),
            has_logged_invalid_record: false,
        })
    }

    /// Passes each event to `dispatcher`, and history's to `pending`, until the service stops.
    pub fn run(
        mut self,
        runtime: &Runtime,
        mut dispatcher: EventDispatcher,
        pending: &Mutex<PendingEvents>,
    ) -> Result<()> {
        let heartbeat = runtime.health.register_heartbeat();
        let mut next_discovery = Instant::now();
        while !runtime.is_stopping() {
            heartbeat.report_ready();
            self.consumer.restart_if_failed(self.cluster, runtime)?;
            if next_discovery <= Instant::now() {
                let has_all_topics = self.assign_new_partitions()?;
                next_discovery = Instant::now()
                    + if has_all_topics { DISCOVERY_INTERVAL } else { DISCOVERY_RETRY_INTERVAL };
            }
            let (events, offsets) = self.poll_events();
            let pending_count = {
                let mut pending = lock(pending);
                pending.add_events(dispatcher.dispatch_consumed_events(events)?);
                pending.offsets.extend(offsets);
                pending.events.len()
            };
            if pending_count > MAX_PENDING_EVENTS {
                dispatcher.write_history();
            }
        }
        Ok(())
    }

    /// Returns the available events, and the next offset of each partition that had a record.
    fn poll_events(&mut self) -> (Vec<LoggedEvent>, Offsets) {
        let mut events = Vec::new();
        let mut offsets = Offsets::new();
        let mut previous: Option<BorrowedMessage<'_>> = None;
        let mut timeout = POLL_TIMEOUT;
        for _ in 0..MAX_POLL_RECORDS {
            let Ok(Some(message)) = self.consumer.poll_record(timeout) else { break };
            timeout = Duration::ZERO;
            match decode_event(&message, &self.cluster.topics) {
                Some(event) => events.push(event),
                None if self.has_logged_invalid_record => {}
                None => {
                    self.has_logged_invalid_record = true;
                    tracing::warn!("skipping records in {} that are not events", message.topic());
                }
            }
            // An offset's key allocates, so record one only when the partition changes.
            if let Some(previous) = &previous
                && (previous.partition() != message.partition()
                    || previous.topic() != message.topic())
            {
                record_next_offset(&mut offsets, previous);
            }
            previous = Some(message);
        }
        if let Some(last) = &previous {
            record_next_offset(&mut offsets, last);
        }
        (events, offsets)
    }

    /// Returns whether the brokers provided metadata for every topic.
    fn assign_new_partitions(&mut self) -> Result<bool> {
        let Topics { positions, zones, alerts, .. } = &self.cluster.topics;
        for topic in [alerts, zones, positions] {
            let Ok(metadata) = self.consumer.fetch_metadata(Some(topic), METADATA_TIMEOUT) else {
                return Ok(false);
            };
            let partitions = metadata.topics().first().map_or(&[][..], |topic| topic.partitions());
            if partitions.is_empty() {
                return Ok(false);
            }
            let mut new_partitions = TopicPartitionList::new();
            for partition in partitions {
                let key = (topic.clone(), partition.id());
                let start_offset =
                    self.start_offsets.get(&key).copied().map_or(Offset::Beginning, Offset::Offset);
                if self.assigned_partitions.insert(key) {
                    new_partitions.add_partition_offset(topic, partition.id(), start_offset)?;
                }
            }
            self.consumer.assign_partitions(&new_partitions)?;
        }
        Ok(true)
    }
}
