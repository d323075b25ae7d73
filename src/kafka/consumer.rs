//! A long-running consumer, whose errors are counted and whose lag the lag monitor measures.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use prometheus::IntCounter;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

use super::Cluster;
use super::client::{KafkaConsumer, REQUEST_TIMEOUT};
use super::deadline::{BoundedDrop, call_with_deadline};
use super::lag::ConsumerProgress;
use super::offsets::{Offsets, collect_offsets};
use super::poll::poll_record;
use crate::runtime::Runtime;

const RESTART_DELAY: Duration = Duration::from_secs(1);

pub struct MonitoredConsumer {
    /// The lag monitor holds a weak reference.
    client: Arc<BoundedDrop<KafkaConsumer>>,
    progress: Arc<ConsumerProgress>,
    error_count: IntCounter,
}

impl MonitoredConsumer {
    /// `name` is the value of the `consumer` label in the metrics.
    pub fn new(client: KafkaConsumer, name: &str, cluster: &Cluster, runtime: &Runtime) -> Self {
        let client = Arc::new(BoundedDrop::new(client));
        let progress = cluster.lag_monitor.register_consumer(name, &client);
        let error_count = runtime.metrics.consumer_errors.with_label_values(&[name]);
        // Prometheus sees an increase only in a series that already exists.
        runtime.metrics.expired_offsets.with_label_values(&[name]);
        Self { client, progress, error_count }
    }

    /// Creates a consumer for [`Self::assign_partitions`].
    pub fn new_tail(name: &str, cluster: &Cluster, runtime: &Runtime) -> Result<Self> {
        Ok(Self::new(cluster.clients.create_tail_consumer()?, name, cluster, runtime))
    }

    /// Adds `partitions` to the assignment, each at its offset in the list.
    pub fn assign_partitions(&self, partitions: &TopicPartitionList) -> Result<()> {
        self.set_start_offsets(collect_offsets(Ok(partitions.clone()))?);
        Ok(self.client.incremental_assign(partitions)?)
    }

    /// Sets the position of newly assigned partitions, until their first record is consumed.
    pub fn set_start_offsets(&self, offsets: Offsets) {
        self.progress.set_start_offsets(offsets);
    }

    /// Returns `None` after a timeout, a rebalance or a transient error. After any other error, or
    /// a stall, every call fails and the consumer must be replaced.
    pub fn poll_record(&self, timeout: Duration) -> Result<Option<BorrowedMessage<'_>>> {
        if let Some(cause) = self.progress.get_failure() {
            bail!("{cause}");
        }
        match poll_record(&self.client, timeout) {
            Ok(None) => {
                self.progress.record_empty_poll();
                Ok(None)
            }
            Ok(message) => Ok(message),
            Err(error) => {
                let reason = self.context().last_error().map(|error| error.reason);
                let cause = format!("{error}: {}", reason.unwrap_or_default());
                self.progress.set_failure(cause.clone());
                self.error_count.inc();
                Err(anyhow!(cause))
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.progress.get_failure().is_some()
    }

    /// For a consumer from [`Self::new_tail`]. If it has failed, logs the cause and replaces it with
    /// one that continues at the same positions.
    pub fn restart_if_failed(&mut self, cluster: &Cluster, runtime: &Runtime) -> Result<()> {
        let Some(cause) = self.progress.get_failure() else { return Ok(()) };
        let name = &self.progress.name;
        tracing::warn!("restarting the {name} consumer: {cause}");
        let mut partitions = TopicPartitionList::new();
        for ((topic, partition), position) in self.progress.get_positions(&self.client)? {
            let offset = position.map_or(Offset::Beginning, Offset::Offset);
            partitions.add_partition_offset(&topic, partition, offset)?;
        }
        runtime.sleep_unless_stopping(RESTART_DELAY);
        let consumer = Self::new_tail(name, cluster, runtime)?;
        consumer.assign_partitions(&partitions)?;
        *self = consumer;
        Ok(())
    }

    /// Commits `offsets` for the consumer's group, outside a transaction.
    pub fn commit_offsets(&self, offsets: TopicPartitionList) -> Result<()> {
        let client = Arc::clone(&self.client);
        let commit = move || client.commit(&offsets, CommitMode::Sync);
        let result = call_with_deadline(Instant::now() + REQUEST_TIMEOUT, commit);
        Ok(result.context("deadline exceeded in the offset commit")??)
    }
}

impl Deref for MonitoredConsumer {
    type Target = KafkaConsumer;

    fn deref(&self) -> &KafkaConsumer {
        &self.client
    }
}
