//! Partition lists, and offset queries that cover many partitions in one request.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{KafkaConsumer, REQUEST_TIMEOUT};

/// Long enough for the broker to abort the open transaction of a member that has crashed.
const STABLE_OFFSETS_TIMEOUT: Duration = Duration::from_secs(90);

/// Values by topic and partition.
pub type Offsets<T = i64> = BTreeMap<(String, i32), T>;

/// Builds a list in which every partition has `offset`.
pub fn build_partition_list<'a>(
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
    offset: Offset,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

/// Fails if `response` has an error for any partition. Omits the partitions without an offset.
pub fn collect_offsets(response: KafkaResult<TopicPartitionList>) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in response?.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert((element.topic().to_owned(), element.partition()), offset);
        }
    }
    Ok(offsets)
}

/// Lists every partition of `topics`, without offsets.
pub fn fetch_partitions(client: &KafkaConsumer, topics: &[String]) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for topic in topics {
        let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
            list.add_partition_offset(topic, partition.id(), Offset::Invalid)?;
        }
    }
    Ok(list)
}

/// Returns each partition's range from its log start offset to its end offset.
pub fn fetch_offset_ranges(
    client: &KafkaConsumer,
    partitions: &TopicPartitionList,
) -> Result<Offsets<Range<i64>>> {
    // The ListOffsets request encodes "earliest" and "latest" as special timestamps.
    let list_offsets = |bound| {
        let mut query = partitions.clone();
        query.set_all_offsets(bound)?;
        collect_offsets(client.offsets_for_times(query, REQUEST_TIMEOUT))
    };
    let start_offsets = list_offsets(Offset::Beginning)?;
    let end_offsets = list_offsets(Offset::End)?;
    let ranges = end_offsets.into_iter().map(|(partition, end)| {
        let start = start_offsets.get(&partition).copied().unwrap_or(0);
        (partition, start..end)
    });
    Ok(ranges.collect())
}

/// Like [`fetch_offset_ranges`], but omits the partitions that have no record.
pub fn fetch_nonempty_ranges(
    client: &KafkaConsumer,
    partitions: &TopicPartitionList,
) -> Result<Offsets<Range<i64>>> {
    let mut ranges = fetch_offset_ranges(client, partitions)?;
    ranges.retain(|_, range| !range.is_empty());
    Ok(ranges)
}

/// Returns the committed offsets of the group of `consumer`, which must be `read_committed`.
///
/// This blocks while a transaction has pending offsets for `partitions`. So on return, the previous
/// owner's last transaction has ended, and its changelog is safe to restore.
pub fn fetch_stable_offsets(
    consumer: &KafkaConsumer,
    partitions: &TopicPartitionList,
) -> Result<Offsets> {
    collect_offsets(consumer.committed_offsets(partitions.clone(), STABLE_OFFSETS_TIMEOUT))
        .context("cannot fetch the group's committed offsets")
}
