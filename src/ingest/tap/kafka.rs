//! Consumes the input topics from their current end, for a tap.

use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::Consumer;
use rdkafka::message::Headers;
use rdkafka::{Message, Offset};

use crate::kafka::Cluster;
use crate::kafka::client::KafkaConsumer;
use crate::kafka::offsets::{fetch_offset_ranges, fetch_partitions};
use crate::kafka::topics::SOURCE_HEADER;

const POLL_TIMEOUT: Duration = Duration::from_millis(250);

pub struct InputTail {
    consumer: KafkaConsumer,
}

impl InputTail {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let consumer = cluster.clients.create_tail_consumer()?;
        let mut partitions = fetch_partitions(&consumer, &cluster.topics.inputs)?;
        // `Offset::End` is resolved lazily, and would skip the records produced until then.
        partitions.set_all_offsets(Offset::Beginning)?;
        for ((topic, partition), range) in fetch_offset_ranges(&consumer, &partitions)? {
            partitions.set_partition_offset(&topic, partition, Offset::Offset(range.end))?;
        }
        consumer.assign(&partitions)?;
        Ok(Self { consumer })
    }

    /// Calls `process` on the next record's payload. Returns `None` after [`POLL_TIMEOUT`], on an
    /// error, and for a forwarded record, whose original was already consumed.
    pub fn poll_payload<T>(&self, process: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let message = self.consumer.poll(POLL_TIMEOUT)?.ok()?;
        let mut headers = message.headers().into_iter().flat_map(Headers::iter);
        let is_forwarded = headers.any(|header| header.key == SOURCE_HEADER);
        message.payload().filter(|_| !is_forwarded).map(process)
    }
}
