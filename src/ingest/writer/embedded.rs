//! Writes records to the queue of the engine in this process.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::ingest::IngestError;
use crate::ingest::tap::TapRegistry;
use crate::locate::{LocateRequest, RequestSender};
use crate::runtime::get_wall_time;
use crate::wire::Receipt;

const ENQUEUE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct EmbeddedWriter {
    queue: RequestSender,
    taps: Arc<TapRegistry>,
}

impl EmbeddedWriter {
    pub fn new(queue: RequestSender, taps: Arc<TapRegistry>) -> Self {
        Self { queue, taps }
    }

    /// Returns the engine's receipt. The taps get `json_lines` only if the queue has capacity.
    pub async fn write_lines(&self, json_lines: Vec<u8>) -> Result<Receipt, IngestError> {
        let received_at = get_wall_time();
        let permit = timeout(ENQUEUE_TIMEOUT, self.queue.reserve())
            .await
            .map_err(|_| IngestError::overloaded())?
            .map_err(|_| IngestError::stopping())?;
        self.taps.publish_lines(&json_lines);
        let (receipt_sender, receipt) = oneshot::channel();
        permit.send(LocateRequest { body: json_lines.into(), received_at, receipt_sender });
        let receipt = receipt.await.map_err(|_| IngestError::stopping())?;
        receipt.ok_or_else(|| {
            IngestError::Unavailable("the service cannot write to its data directory".into())
        })
    }
}
