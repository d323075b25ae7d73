//! The contents of one transaction.

use anyhow::Result;
use compact_str::CompactString;
use rdkafka::TopicPartitionList;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde::Serialize;

use super::ThreadContext;
use crate::engine::Source;
use crate::kafka::client::KafkaConsumer;
use crate::kafka::topics::{SOURCE_HEADER, Topics};
use crate::kafka::transaction::{Transaction, TransactionalProducer};
use crate::wire::Event;

/// It is kept until it is committed, so that an aborted transaction can be retried.
#[derive(Default)]
pub struct CommitBatch<'a> {
    /// Forwards, rejections, changelog records, AP statistics and offset backups.
    pub records: Vec<OutputRecord<'a>>,
    /// Serialized only when they are produced, which moves that cost to the committer's thread.
    pub events: Vec<Event>,
    /// The input offsets to commit: for each partition, that of the next record to process.
    pub offsets: TopicPartitionList,
    /// The Kafka timestamps of the input records, for the latency metric.
    pub input_timestamps_ms: Vec<i64>,
}

impl CommitBatch<'_> {
    /// Commits on behalf of `consumer`, whose assignment must not change until this returns.
    pub fn commit(
        &self,
        context: ThreadContext<'_>,
        producer: &TransactionalProducer,
        consumer: &KafkaConsumer,
    ) -> Result<()> {
        let metrics = &context.runtime.metrics;
        producer.commit_transaction(
            consumer,
            &self.offsets,
            |transaction| self.send_records(transaction, &context.cluster.topics),
            || metrics.aborts.inc(),
        )?;
        metrics.commits.inc();
        Ok(())
    }

    fn send_records(&self, transaction: &mut Transaction<'_>, topics: &Topics) -> Result<()> {
        for record in &self.records {
            transaction.send_record(record.to_base_record())?;
        }
        let mut json = Vec::new();
        for event in &self.events {
            json.clear();
            serde_json::to_writer(&mut json, event).expect("events serialize to JSON");
            let record = BaseRecord::to(topics.select_for_event(event));
            transaction.send_record(record.key(event.partition_key()).payload(&json))?;
        }
        Ok(())
    }
}

/// An owned record that has not been produced yet.
pub struct OutputRecord<'a> {
    pub topic: &'a str,
    /// `None` leaves the choice to the producer's partitioner.
    pub partition: Option<i32>,
    pub key: Option<CompactString>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    /// The value of [`SOURCE_HEADER`], for a forwarded record.
    pub source: Option<Source>,
}

impl<'a> OutputRecord<'a> {
    pub fn from_json(topic: &'a str, key: Option<&str>, value: &impl Serialize) -> Self {
        let json = serde_json::to_vec(value).expect("wire types serialize to JSON");
        Self { topic, partition: None, key: key.map(Into::into), value: Some(json), source: None }
    }

    pub fn from_bytes(
        topic: &'a str,
        partition: i32,
        key: Option<CompactString>,
        value: Option<Vec<u8>>,
    ) -> Self {
        Self { topic, partition: Some(partition), key, value, source: None }
    }

    fn to_base_record(&self) -> BaseRecord<'_, str, [u8]> {
        let headers = self.source.map(|Source(number)| {
            OwnedHeaders::new()
                .insert(Header { key: SOURCE_HEADER, value: Some(&number.to_string()) })
        });
        BaseRecord {
            partition: self.partition,
            key: self.key.as_deref(),
            payload: self.value.as_deref(),
            headers,
            ..BaseRecord::to(self.topic)
        }
    }
}
