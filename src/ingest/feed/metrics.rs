//! The feeds' Prometheus counters.

use anyhow::Result;
use itertools::iproduct;
use prometheus::{IntCounterVec, Opts};

use super::JSON_FEED_NAME;
use crate::ingest::{IngestError, vendors};
use crate::telemetry::Metrics;
use crate::wire::Receipt;

// Values of the `outcome` label, in addition to `IngestError::OUTCOME_LABELS`.
const MESSAGE_ACCEPTED: &str = "taken";
const MESSAGE_DUPLICATE: &str = "repeated";
const RECORD_ACCEPTED: &str = "accepted";
const RECORD_REJECTED: &str = "rejected";

#[derive(Clone)]
pub struct FeedMetrics {
    messages: IntCounterVec,
    records: IntCounterVec,
}

impl FeedMetrics {
    /// Creates every series at zero, so that its first increment is visible in a rate.
    pub fn register(registry: &Metrics) -> Result<Self> {
        let register_counters = |name: &str, help: &str, outcomes: &[&str]| {
            let counters = IntCounterVec::new(Opts::new(name, help), &["feed", "outcome"])?;
            let feeds = vendors::VENDOR_NAMES.iter().chain([&JSON_FEED_NAME]);
            for (feed, outcome) in iproduct!(feeds, outcomes) {
                counters.with_label_values(&[feed, outcome]).reset();
            }
            registry.register(counters)
        };
        Ok(Self {
            messages: register_counters(
                "feed_messages_total",
                "Requests and datagrams received, by feed and outcome.",
                &[&[MESSAGE_ACCEPTED, MESSAGE_DUPLICATE][..], &IngestError::OUTCOME_LABELS]
                    .concat(),
            )?,
            records: register_counters(
                "feed_records_total",
                "Records in accepted messages, by feed and outcome.",
                &[RECORD_ACCEPTED, RECORD_REJECTED],
            )?,
        })
    }

    pub fn count_accepted_messages(&self, feed: &str, message_count: usize, receipt: &Receipt) {
        self.messages.with_label_values(&[feed, MESSAGE_ACCEPTED]).inc_by(message_count as u64);
        self.records.with_label_values(&[feed, RECORD_ACCEPTED]).inc_by(receipt.accepted);
        self.records.with_label_values(&[feed, RECORD_REJECTED]).inc_by(receipt.rejected);
    }

    pub fn count_duplicate_message(&self, feed: &str) {
        self.messages.with_label_values(&[feed, MESSAGE_DUPLICATE]).inc();
    }

    pub fn count_rejected_messages(&self, feed: &str, message_count: usize, error: &IngestError) {
        self.messages
            .with_label_values(&[feed, error.outcome_label()])
            .inc_by(message_count as u64);
    }
}
