//! The steps that all feeds share after parsing: deduplicate, write, count and log.

mod deduplicator;
mod metrics;

use std::net::IpAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::Result;

use self::deduplicator::{Deduplicator, Reservation};
use self::metrics::FeedMetrics;
use super::writer::RecordWriter;
use super::{IngestError, RecordBatch};
use crate::runtime::get_wall_time;
use crate::telemetry::Metrics;
use crate::wire::Receipt;

/// The name of the feed that receives rssentry's own JSON Lines.
pub const JSON_FEED_NAME: &str = "json";
const MIN_WARNING_INTERVAL_MS: u64 = 60_000;

/// Creates feeds that share one writer and one set of metrics.
pub struct FeedFactory {
    writer: Arc<RecordWriter>,
    metrics: FeedMetrics,
}

pub struct Feed {
    name: &'static str,
    writer: Arc<RecordWriter>,
    metrics: FeedMetrics,
    deduplicator: Option<Arc<Deduplicator>>,
    last_warning_ms: AtomicI64,
    skip_warning: Once,
}

/// A parsed message that has not been written yet.
pub struct PendingBatch {
    batch: RecordBatch,
    reservation: Option<Reservation>,
}

impl FeedFactory {
    pub fn new(writer: RecordWriter, registry: &Metrics) -> Result<Self> {
        Ok(Self { writer: Arc::new(writer), metrics: FeedMetrics::register(registry)? })
    }

    pub fn create_feed(&self, name: &'static str) -> Feed {
        Feed {
            name,
            writer: Arc::clone(&self.writer),
            metrics: self.metrics.clone(),
            deduplicator: None,
            last_warning_ms: AtomicI64::new(0),
            skip_warning: Once::new(),
        }
    }
}

impl Feed {
    /// Drops any message that is identical to one written within `ttl`.
    pub fn with_deduplication(self, ttl: Duration) -> Self {
        Self { deduplicator: Some(Arc::new(Deduplicator::new(ttl))), ..self }
    }

    /// Prepares `batch` for [`Self::write_batches`], or returns `None` if `message`, from which it
    /// was parsed, is a duplicate.
    pub fn admit_batch(
        &self,
        message: &[u8],
        batch: RecordBatch,
    ) -> Result<Option<PendingBatch>, IngestError> {
        if let Some(reason) = batch.skip_reason {
            self.skip_warning
                .call_once(|| tracing::warn!("feed {}: skipping messages: {reason}", self.name));
        }
        // Messages without phone records, such as heartbeats, may be identical each time.
        let Some(deduplicator) = self.deduplicator.as_ref().filter(|_| batch.has_phone_records)
        else {
            return Ok(Some(PendingBatch { batch, reservation: None }));
        };
        let Some(reservation) = deduplicator.reserve_message(message, Instant::now())? else {
            self.metrics.count_duplicate_message(self.name);
            return Ok(None);
        };
        Ok(Some(PendingBatch { batch, reservation: Some(reservation) }))
    }

    /// Writes `batches` together. After an error, their messages can be sent again.
    pub async fn write_batches(&self, batches: Vec<PendingBatch>) -> Result<Receipt, IngestError> {
        let message_count = batches.len();
        let mut json_lines = Vec::new();
        let mut parser_rejected_count = 0;
        let mut reservations = Vec::new();
        for PendingBatch { batch, reservation } in batches {
            if json_lines.is_empty() {
                json_lines = batch.json_lines;
            } else {
                json_lines.extend(batch.json_lines);
            }
            parser_rejected_count += batch.rejected_count;
            reservations.extend(reservation);
        }
        let mut receipt = self.writer.write_lines(json_lines).await?;
        receipt.rejected += parser_rejected_count;
        reservations.into_iter().for_each(Reservation::commit);
        self.metrics.count_accepted_messages(self.name, message_count, &receipt);
        if receipt.rejected > 0 && self.try_acquire_warning() {
            let reason = match receipt.rejections.first() {
                Some(rejection) => &rejection.reason,
                None => "missing or invalid MAC address, timestamp or RSS",
            };
            tracing::warn!("feed {}: rejected {} records: {reason}", self.name, receipt.rejected);
        }
        Ok(receipt)
    }

    /// Counts `message_count` rejected messages. It also logs `error`, because a controller does
    /// not show its operator the responses that it receives.
    pub fn report_error(&self, error: &IngestError, message_count: usize, client: Option<IpAddr>) {
        self.metrics.count_rejected_messages(self.name, message_count, error);
        if self.try_acquire_warning() {
            let origin = client.map(|client| format!(" from {client}")).unwrap_or_default();
            tracing::warn!("feed {}: rejected a message{origin}: {error}", self.name);
        }
    }

    /// Returns `true` at most once in [`MIN_WARNING_INTERVAL_MS`].
    fn try_acquire_warning(&self) -> bool {
        let now_ms = get_wall_time().0;
        let update_if_due =
            |last_ms: i64| (now_ms.abs_diff(last_ms) >= MIN_WARNING_INTERVAL_MS).then_some(now_ms);
        self.last_warning_ms.try_update(Ordering::Relaxed, Ordering::Relaxed, update_if_due).is_ok()
    }
}

impl PendingBatch {
    pub fn byte_count(&self) -> usize {
        self.batch.json_lines.len()
    }
}
