//! Runs the AP monitor on exactly one instance.
//!
//! The AP statistics topic has one partition, so a separate consumer group on it elects the leader.
//! The monitor's alerts, state and input offset are committed in one transaction, so a new leader
//! repeats only work whose results were never visible.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use compact_str::format_compact;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::ThreadContext;
use super::commit_batch::{CommitBatch, OutputRecord};
use super::offset_backup::{OffsetBackup, fetch_start_offsets};
use crate::ap_monitor::decode_window_stats;
use crate::engine::WallTime;
use crate::kafka::changelog;
use crate::kafka::client::{KafkaConsumer, drain_client_events};
use crate::kafka::consumer::MonitoredConsumer;
use crate::kafka::deadline::BoundedDrop;
use crate::kafka::offsets::{build_partition_list, collect_offsets, fetch_nonempty_ranges};
use crate::kafka::transaction::TransactionalProducer;
use crate::locate::monitor_driver::{MonitorDriver, MonitorGauges};
use crate::wire::{Alert, Event};

const PUNCTUATION_INTERVAL: Duration = Duration::from_millis(500);
/// A checkpoint is split into changelog records of this size, keyed by their index. A tombstone
/// follows the last chunk, so that the leftover chunks of a longer checkpoint are ignored.
const CHECKPOINT_CHUNK_BYTES: usize = 500_000;

/// Runs until the service stops or an error occurs.
pub fn run(
    context: ThreadContext<'_>,
    transactional_id: &str,
    gauges: &MonitorGauges,
) -> Result<()> {
    let ThreadContext { runtime, cluster, heartbeat, .. } = context;
    // Positioning does not depend on the AP monitor, so neither does readiness.
    heartbeat.report_ready();
    let group_id = format!("{}-watch", cluster.config.prefix);
    let client = cluster.clients.create_group_consumer(&group_id)?;
    let consumer = &MonitoredConsumer::new(client, "ap_monitor", cluster, runtime);
    consumer.subscribe(&[&cluster.topics.ap_stats])?;
    let mut worker = MonitorWorker { context, transactional_id, gauges, consumer, task: None };
    worker.run_poll_loop().map_err(|error| context.log_restart(error))
}

struct MonitorWorker<'a> {
    context: ThreadContext<'a>,
    transactional_id: &'a str,
    gauges: &'a MonitorGauges,
    consumer: &'a MonitoredConsumer,
    /// `Some` while this instance is the leader.
    task: Option<MonitorTask<'a>>,
}

impl<'a> MonitorWorker<'a> {
    fn run_poll_loop(&mut self) -> Result<()> {
        while !self.context.runtime.is_stopping() {
            let deadline = Instant::now() + PUNCTUATION_INTERVAL;
            while let remaining_ms @ 1.. =
                deadline.saturating_duration_since(Instant::now()).as_millis()
            {
                self.poll_and_process(Duration::from_millis(remaining_ms as u64))?;
            }
            self.context.heartbeat.report_ready();
            if let Some(task) = &mut self.task {
                task.punctuate()?;
            }
        }
        Ok(())
    }

    fn poll_and_process(&mut self, timeout: Duration) -> Result<()> {
        let topic = &self.context.cluster.topics.ap_stats;
        let polled = self
            .consumer
            .poll_record(timeout)
            .with_context(|| format!("cannot read topic {topic}"))?;
        if let Some(message) = polled {
            let task = self.task.as_mut().with_context(|| {
                format!("received offset {} from unassigned partition {topic}/0", message.offset())
            })?;
            return task.process_record(&message);
        }
        for change in self.consumer.context().take_assignment_changes() {
            if let Some(is_leader) = change.to_leadership(topic) {
                self.task = is_leader.then(|| self.restore_task()).transpose()?;
            }
        }
        Ok(())
    }

    fn restore_task(&self) -> Result<MonitorTask<'a>> {
        let Self { context, consumer, .. } = *self;
        let producer = TransactionalProducer::new(context.cluster, self.transactional_id)?;
        let partitions = build_input_list(context, Offset::Invalid)?;
        // This must come first: the changelog is final only once the offsets are stable.
        let committed_offsets = fetch_start_offsets(context, consumer, &partitions)?;
        let describe_failure =
            || format!("cannot restore from topic {}", context.cluster.topics.monitor_state);
        let checkpoint = read_checkpoint(context).with_context(describe_failure)?;
        let monitor = MonitorDriver::new(context.runtime, self.gauges, checkpoint.as_deref())
            .with_context(describe_failure)?;
        tracing::info!("this instance now runs the AP monitor");
        Ok(MonitorTask {
            context,
            consumer,
            offset_client: BoundedDrop::new(context.cluster.clients.create_offset_client()?),
            producer,
            monitor,
            start_offset: committed_offsets.into_values().next().unwrap_or(0),
            offset_backup: None,
            pending_watermark: None,
        })
    }
}

struct MonitorTask<'a> {
    context: ThreadContext<'a>,
    consumer: &'a KafkaConsumer,
    offset_client: BoundedDrop<KafkaConsumer>,
    producer: TransactionalProducer,
    monitor: MonitorDriver<'a>,
    /// The group's committed offset at the time of the restore.
    start_offset: i64,
    /// The last record, until a commit includes it.
    offset_backup: Option<OffsetBackup>,
    pending_watermark: Option<PendingWatermark>,
}

/// The statistics of every record that was sent before `time` precede `end_offset`. So `time` is
/// valid for the monitor once the consumer has reached that offset.
struct PendingWatermark {
    time: WallTime,
    end_offset: i64,
}

impl MonitorTask<'_> {
    fn process_record(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        self.offset_backup = Some(OffsetBackup::from_message(message));
        let describe_record =
            || format!("offset {} of topic {}", message.offset(), message.topic());
        match decode_window_stats(message.payload().unwrap_or_default()) {
            Ok(windows) => windows.into_iter().for_each(|stats| self.monitor.add_stats(stats)),
            Err(error) if error.is_newer_version() => return Err(error).context(describe_record()),
            Err(error) => tracing::warn!("skipping {}: {error}", describe_record()),
        }
        Ok(())
    }

    /// The periodic work: advances the watermark, commits if that is due, and publishes the status.
    fn punctuate(&mut self) -> Result<()> {
        let positions = collect_offsets(self.consumer.position())?;
        let position = positions.into_values().next().unwrap_or(self.start_offset);
        let alerts = match self.pending_watermark.take_if(|pending| pending.end_offset <= position)
        {
            Some(PendingWatermark { time, .. }) => self.monitor.advance_watermark(time),
            None => Vec::new(),
        };
        if let Some(checkpoint) = self.monitor.take_checkpoint_if_due(&alerts) {
            self.commit(&checkpoint, alerts, position)?;
        }
        self.monitor.publish_status_if_due()?;
        if self.pending_watermark.is_none() {
            self.pending_watermark = self.fetch_pending_watermark()?;
        }
        Ok(())
    }

    /// Returns `None` while the group has no watermark yet.
    fn fetch_pending_watermark(&self) -> Result<Option<PendingWatermark>> {
        // Read the watermark first, so that the end offset covers the statistics that precede it.
        let time @ WallTime(1..) = self.context.watermark.get() else { return Ok(None) };
        let ranges = fetch_nonempty_ranges(
            &self.offset_client,
            &build_input_list(self.context, Offset::Invalid)?,
        )?;
        drain_client_events(&self.offset_client);
        let end_offset = ranges.into_values().next().map_or(0, |range| range.end);
        Ok(Some(PendingWatermark { time, end_offset }))
    }

    fn commit(&mut self, checkpoint: &[u8], alerts: Vec<Alert>, position: i64) -> Result<()> {
        let topics = &self.context.cluster.topics;
        let mut records = split_checkpoint(&topics.monitor_state, checkpoint);
        let backup = self.offset_backup.take();
        records.extend(backup.map(|backup| backup.to_record(topics, &topics.ap_stats, 0)));
        let batch = CommitBatch {
            records,
            events: alerts.into_iter().map(Event::from).collect(),
            offsets: build_input_list(self.context, Offset::Offset(position))?,
            ..CommitBatch::default()
        };
        // No rebalance guard is needed, because nothing polls the consumer during this call.
        batch.commit(self.context, &self.producer, self.consumer)
    }
}

/// Builds a list of the one partition of the AP statistics topic, with `offset`.
fn build_input_list(context: ThreadContext<'_>, offset: Offset) -> Result<TopicPartitionList> {
    Ok(build_partition_list([(context.cluster.topics.ap_stats.as_str(), 0)], offset)?)
}

fn split_checkpoint<'a>(changelog_topic: &'a str, checkpoint: &[u8]) -> Vec<OutputRecord<'a>> {
    let chunks = checkpoint.chunks(CHECKPOINT_CHUNK_BYTES).map(|chunk| Some(chunk.to_vec()));
    let tombstone = None;
    chunks
        .chain([tombstone])
        .enumerate()
        .map(|(index, value)| {
            OutputRecord::from_bytes(changelog_topic, 0, Some(format_compact!("{index:05}")), value)
        })
        .collect()
}

/// Reassembles the latest checkpoint from the changelog. Returns `None` if there is none.
fn read_checkpoint(context: ThreadContext<'_>) -> Result<Option<Vec<u8>>> {
    let cluster = context.cluster;
    let partition =
        build_partition_list([(cluster.topics.monitor_state.as_str(), 0)], Offset::Beginning)?;
    let mut chunk_by_key = BTreeMap::new();
    let check_cancelled = || context.check_cancelled();
    changelog::read_to_end(&cluster.clients, &partition, check_cancelled, |message| {
        chunk_by_key
            .insert(message.key().map(<[u8]>::to_vec), message.payload().map(<[u8]>::to_vec));
    })?;
    let chunks: Vec<Vec<u8>> = chunk_by_key.into_values().map_while(|chunk| chunk).collect();
    Ok((!chunks.is_empty()).then(|| chunks.concat()))
}
