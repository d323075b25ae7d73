//! Writes every feed's records to the embedded engine or to Kafka.

mod embedded;
mod kafka;

use std::sync::Arc;

use anyhow::Result;

use self::embedded::EmbeddedWriter;
use self::kafka::KafkaWriter;
use super::IngestError;
use super::blocking::block_if_large;
use super::tap::TapRegistry;
use crate::locate::RequestSender;
use crate::role::RoleContext;
use crate::runtime::Runtime;
use crate::wire::Receipt;

pub struct RecordWriter {
    runtime: Arc<Runtime>,
    destination: Destination,
}

enum Destination {
    Embedded(EmbeddedWriter),
    Kafka(KafkaWriter),
    /// There is no engine, as during the survey of a site that has no model yet.
    TapsOnly(Arc<TapRegistry>),
}

impl RecordWriter {
    pub fn new(
        context: &RoleContext,
        engine_queue: Option<RequestSender>,
        taps: Arc<TapRegistry>,
    ) -> Result<Self> {
        let destination = match (engine_queue, &context.cluster) {
            (Some(queue), _) => Destination::Embedded(EmbeddedWriter::new(queue, taps)),
            (None, Some(cluster)) => Destination::Kafka(KafkaWriter::new(cluster)?),
            (None, None) => Destination::TapsOnly(taps),
        };
        Ok(Self { runtime: Arc::clone(&context.runtime), destination })
    }

    /// Returns once the engine or the broker has accepted the valid records in `json_lines`.
    pub async fn write_lines(&self, json_lines: Vec<u8>) -> Result<Receipt, IngestError> {
        if self.runtime.is_stopping() {
            return Err(IngestError::stopping());
        }
        if json_lines.is_empty() {
            return Ok(Receipt::default());
        }
        let pseudonyms = &self.runtime.pseudonyms;
        match &self.destination {
            Destination::Embedded(writer) => writer.write_lines(json_lines).await,
            Destination::Kafka(writer) => writer.write_lines(&json_lines, &self.runtime).await,
            Destination::TapsOnly(taps) => {
                taps.publish_lines(&json_lines);
                let validate_line = |line: &[u8]| pseudonyms.decode_record(line).map(drop);
                Ok(block_if_large(&json_lines, |lines| {
                    Receipt::process_lines(lines, validate_line)
                }))
            }
        }
    }
}
