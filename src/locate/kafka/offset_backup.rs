//! Restores the input offsets that Kafka deletes when a group has been inactive for too long.
//!
//! Each transaction also writes, to a compacted topic, the last record that it processed from each
//! input partition.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use compact_str::{CompactString, format_compact};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::ThreadContext;
use super::commit_batch::OutputRecord;
use crate::kafka::consumer::MonitoredConsumer;
use crate::kafka::offsets::{Offsets, build_partition_list, fetch_stable_offsets};
use crate::kafka::{Topics, changelog};

/// Identifies a processed record. Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
pub struct OffsetBackup {
    offset: i64,
    /// Distinguishes the record from one at the same offset of a recreated topic.
    timestamp_ms: Option<i64>,
}

impl OffsetBackup {
    pub fn from_message(message: &BorrowedMessage<'_>) -> Self {
        Self { offset: message.offset(), timestamp_ms: message.timestamp().to_millis() }
    }

    /// `topic` and `partition` are those of the processed record.
    pub fn to_record<'a>(
        &self,
        topics: &'a Topics,
        topic: &str,
        partition: i32,
    ) -> OutputRecord<'a> {
        let key = format_key(topic, partition);
        let record = OutputRecord::from_json(&topics.offset_backup, Some(&key), self);
        OutputRecord { partition: Some(0), ..record }
    }
}

fn format_key(topic: &str, partition: i32) -> CompactString {
    format_compact!("{topic}/{partition}")
}

/// Returns the group's stable offsets for the newly assigned `partitions`.
///
/// If an offset has expired, commits its backup and fails, because `consumer` has already started
/// to fetch from the beginning. The restarted worker then finds that offset.
pub fn fetch_start_offsets(
    context: ThreadContext<'_>,
    consumer: &MonitoredConsumer,
    partitions: &TopicPartitionList,
) -> Result<Offsets> {
    let committed_offsets = fetch_stable_offsets(consumer, partitions)?;
    let mut missing_partitions = partitions.to_topic_map();
    missing_partitions.retain(|partition, _| !committed_offsets.contains_key(partition));
    if !missing_partitions.is_empty() {
        let backups = read_backups(context, missing_partitions.into_keys()).with_context(|| {
            format!("cannot restore from topic {}", context.cluster.topics.offset_backup)
        })?;
        if let partition_count @ 1.. = backups.count() {
            consumer.commit_offsets(backups).context("cannot restore the group's offsets")?;
            bail!("the offsets of {partition_count} partitions had expired, and are now restored");
        }
    }
    consumer.set_start_offsets(committed_offsets.clone());
    Ok(committed_offsets)
}

/// Returns the offset after the last processed record of each partition that still has it.
fn read_backups(
    context: ThreadContext<'_>,
    partitions: impl Iterator<Item = (String, i32)>,
) -> Result<TopicPartitionList> {
    let cluster = context.cluster;
    let backup_partition =
        build_partition_list([(cluster.topics.offset_backup.as_str(), 0)], Offset::Beginning)?;
    let mut json_by_key = BTreeMap::new();
    let check_cancelled = || context.check_cancelled();
    changelog::read_to_end(&cluster.clients, &backup_partition, check_cancelled, |message| {
        let key = message.key().unwrap_or_default();
        json_by_key.insert(key.to_vec(), message.payload().unwrap_or_default().to_vec());
    })?;
    let mut offsets = TopicPartitionList::new();
    for (topic, partition) in partitions {
        let json = json_by_key.get(format_key(&topic, partition).as_bytes());
        if let Some(Ok(OffsetBackup { offset, timestamp_ms })) =
            json.map(|json| serde_json::from_slice(json))
            && changelog::read_timestamp(&cluster.clients, (&topic, partition), offset)?
                .is_some_and(|found_ms| Some(found_ms) == timestamp_ms)
        {
            offsets.add_partition_offset(&topic, partition, Offset::Offset(offset + 1))?;
        }
    }
    Ok(offsets)
}
