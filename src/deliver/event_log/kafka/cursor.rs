//! A sink's cursor on Kafka: a consumer group of its own, whose offsets are the sink's position.
//!
//! Alerts are grouped across the whole site, so one instance must see all of a sink's alerts. The
//! group therefore subscribes to a single-partition topic, and that partition acts as a lease. The
//! member that is assigned it reads every zone and alert partition, while the others stand by.
//! Checkpoints and offsets are written in transactions, which Kafka rejects from a member that has
//! lost the lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::producer::BaseRecord;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;
use serde_json::value::RawValue;

use super::MAX_POLL_RECORDS;
use super::record::{decode_event, record_next_offset};
use crate::config::sinks::EventCategory;
use crate::deliver::event_log::{EventLogCursor, LoggedEvent, checkpoints};
use crate::kafka::Cluster;
use crate::kafka::client::{KafkaConsumer, REQUEST_TIMEOUT, retry_until_timeout};
use crate::kafka::consumer::MonitoredConsumer;
use crate::kafka::deadline::BoundedDrop;
use crate::kafka::offsets::{
    Offsets, build_partition_list, collect_offsets, fetch_offset_ranges, fetch_partitions,
};
use crate::kafka::poll::is_transient_error;
use crate::kafka::shared_store::open_shared_store;
use crate::kafka::transaction::{Transaction, TransactionalProducer};
use crate::runtime::shared_store::KeyPrefix;
use crate::runtime::{Runtime, SharedStore};

/// Where each sink starts if its group has no offsets, by sink name. At first these are the topics'
/// end offsets. Each commit updates them, because Kafka deletes the offsets of an inactive group.
const START_OFFSET_KEYS: KeyPrefix<StartOffsets> = KeyPrefix::new("sink-start/");
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long one consumer may block while the other could have a record.
const POLL_SLICE: Duration = Duration::from_millis(20);
const LEASE_REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// [`Offsets`] as a list, because a JSON object cannot have tuple keys.
type StartOffsets = Vec<((String, i32), i64)>;

pub struct KafkaCursor {
    cluster: Arc<Cluster>,
    runtime: Arc<Runtime>,
    sink_name: String,
    /// Fetches no records, so it is cheap to keep polling while the sink's receiver is down.
    group_member: BoundedDrop<KafkaConsumer>,
    /// `None` after an error, and without the lease.
    producer: Option<TransactionalProducer>,
    group_polled_at: Option<Instant>,
    /// Whether the group has assigned the lease partition to this instance.
    is_assigned: bool,
    lease_number: u64,
    lease: Option<Lease>,
}

struct Lease {
    /// One for each `EventCategory as usize`, so that either topic can wait for the other.
    consumers: [MonitoredConsumer; 2],
    partition_count: usize,
    refreshed_at: Instant,
    /// The offsets after the events that `poll_events` has returned.
    read_offsets: Offsets,
    committed_offsets: Offsets,
}

impl Lease {
    /// Waits up to `timeout` for the first event.
    fn poll_category(
        &mut self,
        category: EventCategory,
        mut timeout: Duration,
        cluster: &Cluster,
    ) -> Vec<LoggedEvent> {
        let mut events = Vec::new();
        while events.len() < MAX_POLL_RECORDS
            && let Ok(Some(message)) = self.consumers[category as usize].poll_record(timeout)
        {
            timeout = Duration::ZERO;
            record_next_offset(&mut self.read_offsets, &message);
            match decode_event(&message, &cluster.topics) {
                Some(event) => events.push(event),
                None => tracing::warn!(
                    "skipping offset {} of {}/{}: the record is not an event",
                    message.offset(),
                    message.topic(),
                    message.partition()
                ),
            }
        }
        events
    }
}

/// Stores the current end offsets as the start of each sink that has none yet. A group takes
/// seconds to form, so this must run before the service accepts a record.
pub fn record_start_offsets(
    cluster: &Cluster,
    shared_store: &SharedStore,
    sink_names: &[String],
) -> Result<()> {
    let missing_keys: Vec<_> = (sink_names.iter())
        .map(|sink_name| START_OFFSET_KEYS.to_key(sink_name))
        .filter(|key| shared_store.get_value(key).is_none())
        .collect();
    if missing_keys.is_empty() {
        return Ok(());
    }
    let client = cluster.clients.create_offset_client()?;
    let ranges = retry_until_timeout(|| {
        fetch_offset_ranges(&client, &fetch_sink_partitions(cluster, &client)?)
    })?;
    let end_offsets: StartOffsets =
        ranges.into_iter().map(|(partition, range)| (partition, range.end)).collect();
    missing_keys.iter().try_for_each(|key| shared_store.set_value(key, &end_offsets))
}

/// Lists the partitions of the zone and alert topics, each at its beginning.
fn fetch_sink_partitions(cluster: &Cluster, client: &KafkaConsumer) -> Result<TopicPartitionList> {
    let topics = [cluster.topics.zones.clone(), cluster.topics.alerts.clone()];
    let mut partitions = fetch_partitions(client, &topics)?;
    for topic in &topics {
        let is_visible = !partitions.elements_for_topic(topic).is_empty();
        ensure!(is_visible, "topic {topic} is not visible; check this user's ACLs");
    }
    partitions.set_all_offsets(Offset::Beginning)?;
    Ok(partitions)
}

fn get_topic(cluster: &Cluster, category: EventCategory) -> &str {
    match category {
        EventCategory::Zones => &cluster.topics.zones,
        EventCategory::Alerts => &cluster.topics.alerts,
    }
}

/// Names the sink's group. It is also the transactional ID, so each lease holder fences the last.
fn format_group_id(cluster: &Cluster, sink_name: &str) -> String {
    format!("{}.sink.{sink_name}", cluster.config.prefix)
}

impl KafkaCursor {
    pub fn open(cluster: &Arc<Cluster>, runtime: &Arc<Runtime>, sink_name: &str) -> Result<Self> {
        let group_id = format_group_id(cluster, sink_name);
        let group_member = cluster.clients.create_group_consumer(&group_id)?;
        group_member.subscribe(&[&cluster.topics.deployment])?;
        Ok(Self {
            cluster: Arc::clone(cluster),
            runtime: Arc::clone(runtime),
            sink_name: sink_name.into(),
            group_member: BoundedDrop::new(group_member),
            producer: None,
            group_polled_at: None,
            is_assigned: false,
            lease_number: 0,
            lease: None,
        })
    }

    /// Serves the group protocol, and applies changes to the lease partition's assignment.
    fn poll_group(&mut self) -> Result<()> {
        let mut last_error = None;
        while let Some(result) = self.group_member.poll(Duration::from_millis(1)) {
            if let Err(error) = result
                && !is_transient_error(&error)
            {
                last_error = Some(error);
            }
        }
        for change in self.group_member.context().take_assignment_changes() {
            let topic = self.cluster.topics.deployment.as_str();
            if let Some(is_assigned) = change.to_leadership(topic) {
                self.is_assigned = is_assigned;
                self.lease = None;
                self.producer = None;
                if is_assigned {
                    self.group_member
                        .pause(&build_partition_list([(topic, 0)], Offset::Invalid)?)
                        .ok();
                }
            }
        }
        last_error.map_or(Ok(()), Err).context("cannot join the sink's consumer group")
    }

    /// Starts each partition at its committed offset, or else at the sink's start offset.
    fn start_lease(&mut self) -> Result<Lease> {
        let mut partitions = fetch_sink_partitions(&self.cluster, &self.group_member)?;
        // This must come first: it ends the last transaction of the previous lease holder.
        self.producer = Some(self.take_or_create_producer()?);
        let start_key = START_OFFSET_KEYS.to_key(&self.sink_name);
        let start_offsets = self.runtime.shared_store.get_value(&start_key);
        let mut offsets = Offsets::from_iter(start_offsets.unwrap_or_default());
        let response = self.group_member.committed_offsets(partitions.clone(), REQUEST_TIMEOUT);
        offsets.extend(collect_offsets(response)?);
        for ((topic, partition), &offset) in &offsets {
            partitions.set_partition_offset(topic, *partition, Offset::Offset(offset))?;
        }
        let consumer_name = format!("sink.{}", self.sink_name);
        let create_consumer = |category| {
            let consumer =
                MonitoredConsumer::new_tail(&consumer_name, &self.cluster, &self.runtime)?;
            let mut offsets = partitions.to_topic_map();
            offsets.retain(|(topic, _), _| topic == get_topic(&self.cluster, category));
            consumer.assign_partitions(&TopicPartitionList::from_topic_map(&offsets)?)?;
            anyhow::Ok(consumer)
        };
        let consumers =
            [create_consumer(EventCategory::Zones)?, create_consumer(EventCategory::Alerts)?];
        tracing::info!("this instance serves the sink {}", self.sink_name);
        Ok(Lease {
            consumers,
            partition_count: partitions.count(),
            refreshed_at: Instant::now(),
            read_offsets: offsets.clone(),
            committed_offsets: offsets,
        })
    }

    /// Periodically commits the offsets again, so that those of an idle site do not expire. Ends
    /// the lease if partitions were added, so that the next lease reads them too.
    fn refresh_lease(&mut self) -> Result<()> {
        if let Some(lease) = &mut self.lease
            && lease.refreshed_at.elapsed() > LEASE_REFRESH_INTERVAL
        {
            lease.refreshed_at = Instant::now();
            let (offsets, partition_count) =
                (lease.committed_offsets.clone(), lease.partition_count);
            self.commit_offsets(offsets)?;
            let partitions = fetch_sink_partitions(&self.cluster, &self.group_member)?;
            if partitions.count() != partition_count {
                self.lease = None;
            }
        }
        Ok(())
    }

    fn take_or_create_producer(&mut self) -> Result<TransactionalProducer> {
        let transactional_id = format_group_id(&self.cluster, &self.sink_name);
        let create_producer = || TransactionalProducer::new(&self.cluster, &transactional_id);
        self.producer.take().map_or_else(create_producer, Ok)
    }

    fn commit_offsets(&mut self, offsets: Offsets) -> Result<()> {
        let key = START_OFFSET_KEYS.to_key(&self.sink_name);
        let json = serde_json::to_string(&StartOffsets::from_iter(offsets.clone()))?;
        self.commit_entry(key.as_str(), &json, offsets).context("cannot commit the sink's offsets")
    }

    /// Writes one entry of the shared store, and `offsets`, if this instance still has the lease.
    fn commit_entry(&mut self, key: &str, json: &str, mut offsets: Offsets) -> Result<()> {
        ensure!(self.is_assigned, "this instance has lost the sink's lease");
        // An offset makes the broker verify the group membership. This one is never read.
        offsets.insert((self.cluster.topics.deployment.clone(), 0), 1);
        let offsets = offsets.into_iter().map(|(key, offset)| (key, Offset::Offset(offset)));
        let offsets = TopicPartitionList::from_topic_map(&offsets.collect())?;
        let producer = self.take_or_create_producer()?;
        let send_entry = |transaction: &mut Transaction<'_>| {
            let record = BaseRecord::to(&self.cluster.topics.shared_store).partition(0);
            transaction.send_record(record.key(key).payload(json.as_bytes()))
        };
        producer.commit_transaction(&self.group_member, &offsets, send_entry, || ())?;
        self.producer = Some(producer);
        Ok(())
    }
}

impl EventLogCursor for KafkaCursor {
    fn poll_lease(&mut self) -> Result<Option<u64>> {
        if self.group_polled_at.is_none_or(|polled_at| polled_at.elapsed() > GROUP_POLL_INTERVAL) {
            self.group_polled_at = Some(Instant::now());
            self.poll_group()?;
            self.refresh_lease()?;
        }
        if self.is_assigned && self.lease.is_none() {
            self.lease = Some(self.start_lease()?);
            self.lease_number += 1;
        }
        Ok(self.is_assigned.then_some(self.lease_number))
    }

    fn poll_events(
        &mut self,
        categories: &[EventCategory],
        timeout: Duration,
    ) -> Result<Option<Vec<LoggedEvent>>> {
        let Some(lease) = self.lease.as_mut().filter(|_| !self.runtime.is_stopping()) else {
            return Ok(None);
        };
        for consumer in &mut lease.consumers {
            consumer.restart_if_failed(&self.cluster, &self.runtime)?;
        }
        let deadline = Instant::now() + timeout;
        let mut events = Vec::new();
        loop {
            for &category in categories {
                let may_block = events.is_empty() && categories.last() == Some(&category);
                let timeout = if may_block { timeout.min(POLL_SLICE) } else { Duration::ZERO };
                events.extend(lease.poll_category(category, timeout, &self.cluster));
            }
            let has_failed = lease.consumers.iter().any(MonitoredConsumer::has_failed);
            if !events.is_empty() || has_failed || Instant::now() >= deadline {
                return Ok(Some(events));
            }
        }
    }

    fn commit_positions(&mut self, categories: &[EventCategory]) -> Result<()> {
        let Some(lease) = &self.lease else { return Ok(()) };
        let is_included =
            |topic: &str| categories.iter().any(|&it| get_topic(&self.cluster, it) == topic);
        let mut offsets = lease.committed_offsets.clone();
        offsets.extend(
            lease.read_offsets.clone().into_iter().filter(|((topic, _), _)| is_included(topic)),
        );
        if offsets != lease.committed_offsets {
            self.commit_offsets(offsets.clone())?;
        }
        if let Some(lease) = &mut self.lease {
            lease.committed_offsets = offsets;
        }
        Ok(())
    }

    /// Reads the topic, because the local replica of the shared store may lack the last write of
    /// the previous lease holder.
    fn read_checkpoint(&self) -> Result<Option<Value>> {
        let (shared_store, _replicator) = open_shared_store(&self.cluster)?;
        checkpoints::read_checkpoint(&shared_store, &self.sink_name)
    }

    fn write_checkpoint(&mut self, checkpoint: &RawValue) -> Result<()> {
        let key = checkpoints::CHECKPOINT_KEYS.to_key(&self.sink_name);
        self.commit_entry(key.as_str(), checkpoint.get(), Offsets::new())
            .context("cannot write the sink's checkpoint")
    }
}
