//! Produces records to the readings topic.

use std::sync::Arc;

use anyhow::Result;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use tokio::sync::mpsc;

use crate::ingest::IngestError;
use crate::ingest::blocking::block_if_large;
use crate::kafka::client::REQUEST_TIMEOUT;
use crate::kafka::topics::InputPartition;
use crate::kafka::{Cluster, LoggingContext};
use crate::runtime::Runtime;
use crate::wire::{Receipt, Record};

/// No new batch starts while this many records are unacknowledged.
const MAX_IN_FLIGHT_RECORDS: i32 = 500_000;

pub struct KafkaWriter {
    cluster: Arc<Cluster>,
    producer: ThreadedProducer<DeliveryContext>,
}

/// Each in-flight record holds a clone, so the channel closes when the last is acknowledged. The
/// channel has a capacity of 1, and so keeps only the first error.
type ErrorSender = Arc<mpsc::Sender<KafkaError>>;

/// Records whose acknowledgements are awaited together.
struct ProduceBatch<'a> {
    writer: &'a KafkaWriter,
    error_sender: ErrorSender,
    error_receiver: mpsc::Receiver<KafkaError>,
    json_buffer: Vec<u8>,
}

#[derive(Default)]
struct DeliveryContext {
    logging: LoggingContext,
}

impl KafkaWriter {
    pub fn new(cluster: &Arc<Cluster>) -> Result<Self> {
        let config = cluster.clients.build_producer_config(&[
            // A full queue would fail part of a batch, so only `MAX_IN_FLIGHT_RECORDS` applies.
            ("queue.buffering.max.messages", "0"),
            ("message.timeout.ms", &REQUEST_TIMEOUT.as_millis().to_string()),
        ]);
        let producer = config.create_with_context(DeliveryContext::default())?;
        Ok(Self { cluster: Arc::clone(cluster), producer })
    }

    /// Pseudonymizes and produces each valid record, and waits for the acknowledgements.
    pub async fn write_lines(
        &self,
        json_lines: &[u8],
        runtime: &Runtime,
    ) -> Result<Receipt, IngestError> {
        if self.producer.in_flight_count() >= MAX_IN_FLIGHT_RECORDS {
            return Err(IngestError::overloaded());
        }
        let mut batch = ProduceBatch::new(self);
        let bssids = Arc::clone(&runtime.subscribe_bssids().borrow());
        let produce_line = |line: &[u8]| {
            let mut record = runtime.pseudonyms.decode_record(line)?;
            bssids.resolve_record(&mut record);
            batch.produce_record(&record);
            Ok(())
        };
        let receipt =
            block_if_large(json_lines, |lines| Receipt::process_lines(lines, produce_line));
        batch.wait_for_delivery().await.map_err(|error| {
            IngestError::Unavailable(format!("cannot produce to Kafka ({error})"))
        })?;
        Ok(receipt)
    }
}

impl<'a> ProduceBatch<'a> {
    fn new(writer: &'a KafkaWriter) -> Self {
        let (error_sender, error_receiver) = mpsc::channel(1);
        Self { writer, error_sender: error_sender.into(), error_receiver, json_buffer: Vec::new() }
    }

    /// Sends `record` to its key partition, so that no worker has to forward it.
    fn produce_record(&mut self, record: &Record<'_>) {
        let KafkaWriter { cluster, producer } = self.writer;
        let (Record::Tuple { phone: key, .. }
        | Record::Reading { phone: key, .. }
        | Record::Heartbeat { ap: key, .. }) = record;
        self.json_buffer.clear();
        serde_json::to_writer(&mut self.json_buffer, record).expect("a record serializes to JSON");
        let kafka_record =
            BaseRecord::with_opaque_to(cluster.topics.readings(), Arc::clone(&self.error_sender))
                .partition(InputPartition::for_key(&key.0, cluster.key_partition_count).partition)
                .key(&*key.0)
                .payload(&self.json_buffer);
        if let Err((error, _)) = producer.send(kafka_record) {
            self.error_sender.try_send(error).ok();
        }
    }

    /// Returns when the broker has acknowledged every record, or when the first one fails.
    async fn wait_for_delivery(mut self) -> KafkaResult<()> {
        drop(self.error_sender);
        self.error_receiver.recv().await.map_or(Ok(()), Err)
    }
}

impl ClientContext for DeliveryContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logging.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logging.error(error, reason);
    }
}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = ErrorSender;

    fn delivery(&self, result: &DeliveryResult<'_>, error_sender: ErrorSender) {
        if let Err((error, _)) = result {
            error_sender.try_send(error.clone()).ok();
        }
    }
}
