//! Reads changelog partitions from their start to their current end, to restore state.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{ClientFactory, REQUEST_TIMEOUT, close_in_background, retry_until_timeout};
use super::offsets::{build_partition_list, collect_offsets, fetch_nonempty_ranges};
use super::poll::poll_record;

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// Longer than the broker takes to abort the open transaction of a crashed producer.
const STALL_TIMEOUT: Duration = Duration::from_secs(90);

/// Calls `apply` for each committed record, in offset order within each partition. Calls
/// `check_cancelled` before each poll, and returns its error.
///
/// A `read_committed` consumer reports EOF at the first open transaction, although committed
/// records may follow it. So the end offsets come from a `read_uncommitted` client.
pub fn read_to_end(
    clients: &ClientFactory,
    partitions: &TopicPartitionList,
    check_cancelled: impl Fn() -> Result<()>,
    mut apply: impl FnMut(&BorrowedMessage<'_>),
) -> Result<()> {
    if partitions.count() == 0 {
        return Ok(());
    }
    let offset_client = clients.create_offset_client()?;
    let mut unread_ranges = fetch_nonempty_ranges(&offset_client, partitions)?;
    close_in_background(offset_client);
    if unread_ranges.is_empty() {
        return Ok(());
    }

    let consumer = clients.create_restore_consumer()?;
    // A new client waits 500 ms before it resolves `Offset::Beginning`, so use absolute offsets.
    let mut assignment = TopicPartitionList::new();
    for ((topic, partition), range) in &unread_ranges {
        assignment.add_partition_offset(topic, *partition, Offset::Offset(range.start))?;
    }
    consumer.assign(&assignment)?;
    let mut advanced_at = Instant::now();
    while let Some(((topic, partition), _)) = unread_ranges.first_key_value() {
        check_cancelled()?;
        ensure!(
            advanced_at.elapsed() < STALL_TIMEOUT,
            "received no record of {topic}/{partition} for {STALL_TIMEOUT:?}"
        );
        match poll_record(&consumer, POLL_TIMEOUT)? {
            Some(message) => {
                apply(&message);
                advanced_at = Instant::now();
            }
            None => {
                // Transaction markers occupy offsets, so only the position shows the end.
                let positions = collect_offsets(consumer.position())?;
                unread_ranges.retain(|partition, range| {
                    positions.get(partition).is_none_or(|&position| position < range.end)
                });
            }
        }
    }
    close_in_background(consumer);
    Ok(())
}

/// Returns the timestamp of the committed record at `offset`, or `None` if there is no such record.
pub fn read_timestamp(
    clients: &ClientFactory,
    (topic, partition): (&str, i32),
    offset: i64,
) -> Result<Option<i64>> {
    let consumer = clients.create_restore_consumer()?;
    consumer.assign(&build_partition_list([(topic, partition)], Offset::Offset(offset))?)?;
    let polled = consumer.poll(REQUEST_TIMEOUT);
    let timestamp =
        match polled.with_context(|| format!("timed out reading {topic}/{partition}"))? {
            Ok(message) => message.timestamp().to_millis().filter(|_| message.offset() == offset),
            Err(KafkaError::PartitionEOF(_)) => None,
            Err(error) => return Err(error.into()),
        };
    close_in_background(consumer);
    Ok(timestamp)
}

/// Like [`read_to_end`], for a single-partition topic that may have just been created. A failed
/// read is retried from the start, so `apply` may receive a record more than once.
pub(super) fn read_topic_with_retries(
    clients: &ClientFactory,
    topic: &str,
    timeout: Duration,
    mut apply: impl FnMut(&BorrowedMessage<'_>),
) -> Result<()> {
    let partition = build_partition_list([(topic, 0)], Offset::Beginning)?;
    let deadline = Instant::now() + timeout;
    let check_deadline = || {
        ensure!(Instant::now() < deadline, "timed out after {timeout:?}");
        Ok(())
    };
    retry_until_timeout(|| read_to_end(clients, &partition, check_deadline, &mut apply))
        .with_context(|| format!("cannot read topic {topic}"))
}
