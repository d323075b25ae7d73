//! A task: the engine of one input partition, and its output since the last commit.

use std::mem;

use anyhow::Result;
use itertools::Itertools;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset};

use super::ThreadContext;
use super::commit_batch::{CommitBatch, OutputRecord};
use super::offset_backup::OffsetBackup;
use crate::ap_monitor::encode_window_stats;
use crate::engine::ap_stats::{ApWindowStats, group_into_records};
use crate::engine::{Source, StateChange, WallTime};
use crate::kafka::Cluster;
use crate::kafka::offsets::Offsets;
use crate::kafka::topics::{InputPartition, SOURCE_HEADER};
use crate::locate::engine_driver::{DrainedOutput, EngineDriver, Routing};
use crate::runtime::get_wall_time;
use crate::telemetry::Metrics;
use crate::wire::{Millis, Record, RecordError, RecordOrigin, Rejection};

pub struct Task<'a> {
    cluster: &'a Cluster,
    metrics: &'a Metrics,
    input: InputPartition,
    pub engine: EngineDriver<'a>,
    /// The group's offset, if it has one, assuming that the commit in flight succeeds.
    committed_offset: Option<i64>,
    /// The last record, until a commit includes it.
    offset_backup: Option<OffsetBackup>,
    rejections: Vec<OutputRecord<'a>>,
    forwards: Vec<Forward<'a>>,
    /// The Kafka timestamps of the uncommitted input records.
    input_timestamps_ms: Vec<i64>,
}

/// An input record that is repartitioned: sent to its phone's key partition of the readings topic.
pub struct Forward<'a> {
    /// The record's event time.
    pub ts: Millis,
    pub record: OutputRecord<'a>,
}

impl<'a> Task<'a> {
    pub fn new(
        context: ThreadContext<'a>,
        input: InputPartition,
        committed_offsets: &Offsets,
    ) -> Self {
        let ThreadContext { runtime, cluster, .. } = context;
        runtime.metrics.partitions.inc();
        Self {
            cluster,
            metrics: &runtime.metrics,
            input,
            engine: EngineDriver::new(runtime),
            committed_offset: committed_offsets.get(&cluster.topics.to_offset_key(input)).copied(),
            offset_backup: None,
            rejections: Vec::new(),
            forwards: Vec::new(),
            input_timestamps_ms: Vec::new(),
        }
    }

    pub fn process_record(&mut self, message: &BorrowedMessage<'_>) {
        self.input_timestamps_ms.extend(message.timestamp().to_millis());
        self.offset_backup = Some(OffsetBackup::from_message(message));
        // A record whose key is not its phone ID is forwarded even if it is already on the right
        // partition. Otherwise it could overtake that phone's other forwarded records.
        let is_local = |record: &Record<'_>| {
            record.phone().is_none_or(|phone_id| {
                message.key() == Some(phone_id.as_bytes())
                    && InputPartition::for_key(phone_id, self.cluster.key_partition_count)
                        == self.input
            })
        };
        let json = message.payload().unwrap_or_default();
        let sent_at = message.timestamp().to_millis().map_or_else(get_wall_time, WallTime);
        match self.engine.process_record(json, parse_source_header(message), sent_at, is_local) {
            Ok(Routing::Processed) => {}
            Ok(Routing::Forward(record)) => self.forward_record(&record),
            Err(error) => self.reject_record(message, &error),
        }
    }

    pub fn take_forwards(&mut self) -> Vec<Forward<'a>> {
        mem::take(&mut self.forwards)
    }

    /// Advances the engine to `watermark`, and moves all output except the forwards into `batch`.
    /// Adds this partition's offset from `positions`, unless there is nothing to commit.
    pub fn prepare_commit(
        &mut self,
        watermark: WallTime,
        positions: &Offsets,
        batch: &mut CommitBatch<'a>,
    ) -> Result<()> {
        let topics = &self.cluster.topics;
        self.engine.advance_watermark(watermark);
        let DrainedOutput { mut events, state_changes, ap_stats, .. } = self.engine.drain()?;
        let ap_stats = ap_stats.flat_map(ApWindowStats::split_to_record_size).collect_vec();
        let has_output = !(self.rejections.is_empty()
            && state_changes.is_empty()
            && ap_stats.is_empty()
            && events.is_empty());

        batch.records.append(&mut self.rejections);
        batch.records.extend(state_changes.into_iter().map(|StateChange { key, state }| {
            OutputRecord::from_bytes(&topics.phone_state, self.input.partition, Some(key), state)
        }));
        batch.records.extend(group_into_records(&ap_stats).map(|group| {
            OutputRecord::from_bytes(&topics.ap_stats, 0, None, Some(encode_window_stats(group)))
        }));
        batch.events.append(&mut events);

        let offset_key = topics.to_offset_key(self.input);
        let position = positions.get(&offset_key).copied().or(self.committed_offset);
        // Output from a timer alone needs an offset too. The broker checks that this worker still
        // owns the partition only when the transaction commits an offset.
        if has_output || position != self.committed_offset {
            let (topic, partition) = offset_key;
            let offset = Offset::Offset(position.unwrap_or(0));
            batch.offsets.add_partition_offset(&topic, partition, offset)?;
            let backup = self.offset_backup.take();
            batch.records.extend(backup.map(|backup| backup.to_record(topics, &topic, partition)));
            self.committed_offset = position;
        }
        Ok(())
    }

    /// Assigns the metrics of the work so far to the commit of `batch`.
    pub fn stage_metrics(&mut self, batch: &mut CommitBatch<'a>) {
        self.engine.stage_metrics();
        batch.input_timestamps_ms.append(&mut self.input_timestamps_ms);
    }

    fn forward_record(&mut self, record: &Record<'_>) {
        let Cluster { topics, key_partition_count, .. } = self.cluster;
        let phone_id = record.phone();
        let output = OutputRecord {
            partition: phone_id
                .map(|id| InputPartition::for_key(id, *key_partition_count).partition),
            source: Some(hash_to_source(self.input)),
            ..OutputRecord::from_json(topics.readings(), phone_id, record)
        };
        self.forwards.push(Forward { ts: record.ts(), record: output });
    }

    fn reject_record(&mut self, message: &BorrowedMessage<'_>, error: &RecordError) {
        let origin = RecordOrigin::Kafka {
            topic: message.topic(),
            partition: message.partition(),
            offset: message.offset(),
        };
        let rejection = Rejection::new(error, origin);
        self.rejections.push(OutputRecord::from_json(
            &self.cluster.topics.rejected,
            None,
            &rejection,
        ));
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        self.metrics.partitions.dec();
    }
}

/// Maps a partition to a source from 1 to 255, so that the receiving engine tracks the event time
/// of its forwards separately. Source 0 is for records that were not forwarded.
fn hash_to_source(InputPartition { topic_index, partition }: InputPartition) -> Source {
    Source(1 + ((topic_index * 97 + partition as usize) % 255) as u8)
}

/// Returns source 0 if the header is absent or invalid.
fn parse_source_header(message: &BorrowedMessage<'_>) -> Source {
    message
        .headers()
        .and_then(|headers| headers.iter().find(|header| header.key == SOURCE_HEADER))
        .and_then(|header| str::from_utf8(header.value?).ok()?.parse().ok())
        .map(Source)
        .unwrap_or_default()
}
