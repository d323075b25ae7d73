//! Measures the lag of each long-running consumer, and fails one that has stalled.
//!
//! It has its own thread and connection, so it also measures a consumer whose thread is blocked.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use anyhow::Result;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use super::Cluster;
use super::client::{KafkaConsumer, drain_client_events};
use super::deadline::BoundedDrop;
use super::offsets::{Offsets, build_partition_list, fetch_offset_ranges};
use crate::runtime::Runtime;
use crate::sync::lock;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// The stall timeout, as a multiple of `kafka.session_timeout_ms`.
const SESSION_TIMEOUTS_PER_STALL: u32 = 6;

#[derive(Default)]
pub struct LagMonitor {
    consumers: Mutex<Vec<Arc<ConsumerProgress>>>,
}

/// The state that one consumer shares with the monitor.
pub(super) struct ConsumerProgress {
    pub name: String,
    client: Weak<BoundedDrop<KafkaConsumer>>,
    start_offsets: Mutex<Offsets>,
    /// The positions at the previous sample, or else the start offsets.
    sampled_offsets: Mutex<Offsets>,
    /// Whether a poll has returned no record since the last sample.
    has_empty_poll: AtomicBool,
    stall_detector: Mutex<StallDetector>,
    failure: OnceLock<String>,
}

impl LagMonitor {
    pub(super) fn register_consumer(
        &self,
        name: &str,
        client: &Arc<BoundedDrop<KafkaConsumer>>,
    ) -> Arc<ConsumerProgress> {
        let progress = Arc::new(ConsumerProgress {
            name: name.into(),
            client: Arc::downgrade(client),
            start_offsets: Mutex::default(),
            sampled_offsets: Mutex::default(),
            has_empty_poll: AtomicBool::new(false),
            stall_detector: Mutex::default(),
            failure: OnceLock::new(),
        });
        lock(&self.consumers).push(Arc::clone(&progress));
        progress
    }

    fn list_open_consumers(&self) -> Vec<Arc<ConsumerProgress>> {
        let mut consumers = lock(&self.consumers);
        consumers.retain(|consumer| consumer.client.strong_count() > 0);
        consumers.clone()
    }
}

/// Samples every consumer until the service stops.
pub fn run_lag_monitor(cluster: &Cluster, runtime: &Runtime) -> Result<()> {
    // Its end offsets exclude open transactions, whose records no consumer can read yet.
    let client = BoundedDrop::new(cluster.clients.create_tail_consumer()?);
    let stall_timeout = cluster.config.session_timeout() * SESSION_TIMEOUTS_PER_STALL;
    // `None` if a measurement failed, so that the gauge keeps its value.
    let mut lag_by_name = BTreeMap::<String, Option<i64>>::new();
    while !runtime.is_stopping() {
        lag_by_name.values_mut().for_each(|lag| *lag = Some(0));
        let consumers = cluster.lag_monitor.list_open_consumers();
        for consumer in consumers.iter().take_while(|_| !runtime.is_stopping()) {
            let lag = consumer.sample_lag(&client, stall_timeout, runtime).inspect_err(|error| {
                tracing::debug!("cannot measure the lag of {}: {error:#}", consumer.name);
            });
            let total = lag_by_name.entry(consumer.name.clone()).or_insert(Some(0));
            *total = total.zip(lag.ok()).map(|(total, lag)| total + lag);
        }
        for (name, lag) in &lag_by_name {
            if let Some(lag) = lag {
                runtime.metrics.consumer_lag.with_label_values(&[name]).set(*lag);
            }
        }
        drain_client_events(&client);
        runtime.sleep_unless_stopping(SAMPLE_INTERVAL);
    }
    Ok(())
}

impl ConsumerProgress {
    pub fn set_start_offsets(&self, offsets: Offsets) {
        lock(&self.sampled_offsets).extend(offsets.clone());
        lock(&self.start_offsets).extend(offsets);
    }

    pub fn record_empty_poll(&self) {
        self.has_empty_poll.store(true, Ordering::Relaxed);
    }

    pub fn get_failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Keeps the first cause.
    pub fn set_failure(&self, cause: String) {
        self.failure.get_or_init(|| cause);
    }

    /// Returns the next offset of each assigned partition. `None` is the partition's beginning.
    pub fn get_positions(&self, client: &KafkaConsumer) -> Result<Offsets<Option<i64>>> {
        let positions = client.position()?.to_topic_map();
        let start_offsets = lock(&self.start_offsets);
        let resolve_position = |(partition, offset)| match offset {
            Offset::Offset(position) => (partition, Some(position)),
            _ => {
                let start_offset = start_offsets.get(&partition).copied();
                (partition, start_offset)
            }
        };
        Ok(positions.into_iter().map(resolve_position).collect())
    }

    /// Reports the offsets that retention has deleted before the consumer reached them.
    fn record_position(
        &self,
        key: &(String, i32),
        position: i64,
        log_start_offset: i64,
        runtime: &Runtime,
    ) {
        let previous_position = lock(&self.sampled_offsets).insert(key.clone(), position);
        // A single offset is the transaction marker that follows the last record that was read.
        if let Some(count @ 2..) = previous_position.map(|previous| log_start_offset - previous) {
            let (name, (topic, partition)) = (&self.name, key);
            tracing::error!(
                "the {name} consumer has missed up to {count} records of {topic}/{partition}, \
                 which the topic's retention has deleted"
            );
            runtime.metrics.expired_offsets.with_label_values(&[name]).inc_by(count as u64);
        }
    }

    /// Returns the number of unread offsets, and sets the failure if a partition has stalled.
    fn sample_lag(
        &self,
        offset_client: &KafkaConsumer,
        stall_timeout: Duration,
        runtime: &Runtime,
    ) -> Result<i64> {
        let positions = self.client.upgrade().map(|client| self.get_positions(&client));
        let positions = positions.transpose()?.unwrap_or_default();
        if positions.is_empty() {
            return Ok(0);
        }
        let partitions = positions.keys().map(|(topic, partition)| (topic.as_str(), *partition));
        let partitions = build_partition_list(partitions, Offset::Invalid)?;
        let mut lag = 0;
        let mut lagging_positions = Offsets::new();
        for (partition, range) in fetch_offset_ranges(offset_client, &partitions)? {
            let position = positions[&partition].unwrap_or(0).max(range.start);
            self.record_position(&partition, position, range.start, runtime);
            if position < range.end {
                lag += range.end - position;
                lagging_positions.insert(partition, position);
            }
        }
        let has_empty_poll = self.has_empty_poll.swap(false, Ordering::Relaxed);
        let mut detector = lock(&self.stall_detector);
        detector.add_sample(lagging_positions, has_empty_poll);
        if let Some(((topic, partition), position)) = detector.find_stall(stall_timeout)
            && self.get_failure().is_none()
        {
            self.set_failure(format!(
                "stalled for {stall_timeout:?} at offset {position} of {topic}/{partition}, \
                 with a lag of {lag}"
            ));
            runtime.metrics.consumer_errors.with_label_values(&[&self.name]).inc();
        }
        Ok(lag)
    }
}

/// Finds a partition that has unread records but does not advance. Time counts only while the
/// brokers respond and polls return nothing, so neither an outage nor backpressure is a stall.
#[derive(Default)]
struct StallDetector {
    /// The position of each lagging partition, and for how long it has not advanced.
    partitions: Offsets<(i64, Duration)>,
}

impl StallDetector {
    fn add_sample(&mut self, lagging_positions: Offsets, has_empty_poll: bool) {
        let elapsed = SAMPLE_INTERVAL * u32::from(has_empty_poll);
        let update_entry = |(partition, position)| {
            let duration = match self.partitions.get(&partition) {
                Some(&(previous, duration)) if previous == position => duration + elapsed,
                _ => Duration::ZERO,
            };
            (partition, (position, duration))
        };
        self.partitions = lagging_positions.into_iter().map(update_entry).collect();
    }

    fn find_stall(&self, timeout: Duration) -> Option<(&(String, i32), i64)> {
        self.partitions.iter().find_map(|(partition, &(position, duration))| {
            (duration >= timeout).then_some((partition, position))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is the position of a lagging partition, if any, and whether a poll was empty.
    fn is_stalled_after(samples: [(Option<i64>, bool); 3]) -> bool {
        let mut detector = StallDetector::default();
        for (position, has_empty_poll) in samples {
            let entry = position.map(|position| (("readings".to_owned(), 0), position));
            detector.add_sample(entry.into_iter().collect(), has_empty_poll);
        }
        detector.find_stall(2 * SAMPLE_INTERVAL).is_some()
    }

    #[test]
    fn only_a_polling_consumer_that_lags_and_does_not_advance_is_stalled() {
        assert!(is_stalled_after([(Some(5), true); 3]));
        assert!(!is_stalled_after([(Some(5), false); 3]));
        assert!(!is_stalled_after([(Some(5), true), (Some(5), true), (Some(6), true)]));
        assert!(!is_stalled_after([(Some(5), true), (None, true), (Some(5), true)]));
    }
}
