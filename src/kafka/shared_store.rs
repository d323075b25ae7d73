//! The shared store's Kafka backend: a compacted, single-partition topic that every instance reads.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Message, Offset};

use super::consumer::MonitoredConsumer;
use super::offsets::build_partition_list;
use super::{Cluster, LoggingContext, changelog};
use crate::runtime::shared_store::{Entries, StoreBackend};
use crate::runtime::{Runtime, SharedStore};
use crate::sync::lock;

const RESTORE_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_TIMEOUT: Duration = Duration::from_millis(500);

/// Restores the store from its topic. The replicator continues from the last restored offset.
pub fn open_shared_store(cluster: &Cluster) -> Result<(SharedStore, StoreReplicator)> {
    let Cluster { clients, topics, .. } = cluster;
    let topic = topics.shared_store.as_str();
    let mut entries = Entries::new();
    let mut next_offset = 0;
    changelog::read_topic_with_retries(clients, topic, RESTORE_TIMEOUT, |message| {
        match parse_entry(message) {
            (key, Some(json)) => entries.insert(key.into(), json.into()),
            (key, None) => entries.remove(key),
        };
        next_offset = message.offset() + 1;
    })?;

    let producer = clients
        .build_producer_config(&[("message.timeout.ms", "10000")])
        .create_with_context(LoggingContext::default())?;
    let order = Arc::new(Mutex::new(ChangeOrder { next_offset, ..ChangeOrder::default() }));
    let backend = KafkaBackend { topic: topic.into(), producer, order: Arc::clone(&order) };
    Ok((SharedStore::new(entries, backend), StoreReplicator { order }))
}

/// Merges two sources of changes by offset: the replicator, and this instance's own writes, which
/// apply as soon as the broker acknowledges them. Hold its lock while applying a change.
#[derive(Default)]
struct ChangeOrder {
    /// The offset after the last replicated change.
    next_offset: i64,
    /// By key: the offset of a local change that is applied, but not yet replicated.
    local_offsets: HashMap<String, i64>,
}

impl ChangeOrder {
    /// Returns whether the change is the latest known one of `key`.
    fn accept_local_change(&mut self, key: &str, offset: i64) -> bool {
        let is_latest = offset >= self.next_offset && !self.has_later_local_change(key, offset);
        if is_latest {
            self.local_offsets.insert(key.into(), offset);
        }
        is_latest
    }

    /// Returns whether the change is the latest known one of `key`.
    fn accept_replicated_change(&mut self, key: &str, offset: i64) -> bool {
        self.next_offset = offset + 1;
        let is_latest = !self.has_later_local_change(key, offset);
        if is_latest {
            self.local_offsets.remove(key);
        }
        is_latest
    }

    fn has_later_local_change(&self, key: &str, offset: i64) -> bool {
        self.local_offsets.get(key).is_some_and(|&local_offset| local_offset > offset)
    }
}

/// Applies the changes of all instances to this instance's copy of the store.
pub struct StoreReplicator {
    order: Arc<Mutex<ChangeOrder>>,
}

impl StoreReplicator {
    /// Blocks until the service stops.
    pub fn run(self, cluster: &Cluster, runtime: &Runtime) -> Result<()> {
        let heartbeat = runtime.health.register_heartbeat();
        let start_offset = match lock(&self.order).next_offset {
            0 => Offset::Beginning,
            offset => Offset::Offset(offset),
        };
        let mut consumer = MonitoredConsumer::new_tail("shared_store", cluster, runtime)?;
        let partition = (cluster.topics.shared_store.as_str(), 0);
        consumer.assign_partitions(&build_partition_list([partition], start_offset)?)?;
        while !runtime.is_stopping() {
            heartbeat.report_ready();
            consumer.restart_if_failed(cluster, runtime)?;
            if let Ok(Some(message)) = consumer.poll_record(POLL_TIMEOUT) {
                let (key, json) = parse_entry(&message);
                let mut order = lock(&self.order);
                if order.accept_replicated_change(key, message.offset()) {
                    runtime.shared_store.apply_change(key, json);
                }
            }
        }
        Ok(())
    }
}

struct KafkaBackend {
    topic: String,
    producer: FutureProducer<LoggingContext>,
    order: Arc<Mutex<ChangeOrder>>,
}

impl StoreBackend for KafkaBackend {
    fn write_entry(&self, key: &str, json: Option<&str>, apply: &dyn Fn()) -> Result<()> {
        let record = FutureRecord { payload: json, ..FutureRecord::to(&self.topic).key(key) };
        let delivery =
            self.producer.send_result(record.partition(0)).map_err(|(error, _)| error)?;
        let delivery = pollster::block_on(delivery)?
            .map_err(|(error, _)| error)
            .with_context(|| format!("cannot write to topic {}", self.topic))?;
        let mut order = lock(&self.order);
        if order.accept_local_change(key, delivery.offset) {
            apply();
        }
        Ok(())
    }
}

/// Returns the key and the JSON value, which is `None` for a tombstone.
fn parse_entry<'a>(message: &'a BorrowedMessage<'_>) -> (&'a str, Option<&'a str>) {
    let key = message.key_view().and_then(Result::ok).unwrap_or_default();
    (key, message.payload_view().and_then(Result::ok))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Offsets 0 and 2 are local writes, whose acknowledgements can be handled at any time.
    #[test]
    fn no_interleaving_of_local_and_replicated_changes_restores_an_older_value() {
        let changes = [(true, 0), (true, 2), (false, 0), (false, 1), (false, 2), (false, 3)];
        let is_replicated_in_order = |changes: &Vec<(bool, i64)>| {
            changes.iter().filter(|(is_local, _)| !is_local).is_sorted()
        };
        for changes in changes.into_iter().permutations(6).filter(is_replicated_in_order) {
            let mut order = ChangeOrder::default();
            let (mut applied_offset, mut max_offset) = (0, 0);
            for &(is_local, offset) in &changes {
                let is_accepted = match is_local {
                    true => order.accept_local_change("key", offset),
                    false => order.accept_replicated_change("key", offset),
                };
                applied_offset = if is_accepted { offset } else { applied_offset };
                max_offset = max_offset.max(offset);
                assert_eq!(applied_offset, max_offset, "{changes:?}");
            }
            assert!(order.local_offsets.is_empty(), "{changes:?}");
        }
    }
}
