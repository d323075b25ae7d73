//! Tracks one sink's failures: its backoff, its metrics and its log messages.

use std::mem;
use std::time::{Duration, Instant};

use crate::deliver::sinks::backoff::Backoff;
use crate::deliver::sinks::metrics::SinkMetrics;
use crate::deliver::sinks::outbox::{BatchReport, DroppedMessage, Outbox};
use crate::deliver::sinks::transport::SendOutcome;
use crate::wire::Millis;

const SINK_BACKOFF: Backoff =
    Backoff { initial_delay: Duration::from_millis(100), max_delay: Duration::from_secs(15) };

pub struct SinkHealth<'a> {
    name: &'a str,
    metrics: SinkMetrics,
    consecutive_failure_count: u32,
    retry_at: Instant,
}

impl<'a> SinkHealth<'a> {
    pub fn new(name: &'a str, metrics: SinkMetrics) -> Self {
        Self { name, metrics, consecutive_failure_count: 0, retry_at: Instant::now() }
    }

    pub fn is_failing(&self) -> bool {
        self.consecutive_failure_count > 0
    }

    pub fn is_in_backoff(&self) -> bool {
        Instant::now() < self.retry_at
    }

    pub fn remaining_backoff(&self) -> Duration {
        self.retry_at.saturating_duration_since(Instant::now())
    }

    /// Clears the failure count and the gauges, for an instance that does not hold the lease.
    pub fn reset(&mut self) {
        self.consecutive_failure_count = 0;
        self.metrics.is_failing.set(0.0);
        self.metrics.lag_seconds.set(0.0);
    }

    /// Publishes the age of the oldest message in `outbox`.
    pub fn record_lag(&self, outbox: &Outbox, now_ms: Millis) {
        let lag_ms = outbox.messages().map(|message| now_ms - message.ts()).fold(0, Millis::max);
        self.metrics.lag_seconds.set(lag_ms as f64 / 1000.0);
    }

    pub fn record_success(&mut self) {
        let failure_count = mem::take(&mut self.consecutive_failure_count);
        if failure_count > 0 {
            tracing::info!("sink {}: recovered after {failure_count} failed attempts", self.name);
        }
        self.metrics.is_failing.set(0.0);
    }

    /// Starts a backoff of at least `min_delay`. It logs only the 1st, 2nd, 4th, 8th... failure.
    pub fn record_failure(&mut self, cause: &str, min_delay: Duration) {
        self.consecutive_failure_count += 1;
        let failure_count = self.consecutive_failure_count;
        self.retry_at = Instant::now() + SINK_BACKOFF.compute_delay(failure_count).max(min_delay);
        self.metrics.failed_attempts.inc();
        self.metrics.is_failing.set(1.0);
        if failure_count.is_power_of_two() {
            tracing::warn!("sink {}: attempt {failure_count} failed, retrying: {cause}", self.name);
        }
    }

    /// Counts a batch's results, and starts a backoff if the receiver appears to be failing.
    pub fn record_batch<'o>(
        &mut self,
        report: &BatchReport,
        mut outcomes: impl Iterator<Item = &'o SendOutcome> + Clone,
    ) {
        self.metrics.delivered_messages.inc_by(report.delivered_count);
        if report.delivered_count > 0 {
            self.record_success();
        }
        for dropped in &report.dropped {
            self.record_dropped_message(dropped);
        }
        let Some(cause) = outcomes.clone().find_map(SendOutcome::failure_cause) else { return };
        if let Some(retry_after) = outcomes.clone().filter_map(SendOutcome::retry_after).max() {
            self.record_failure(cause, retry_after);
        } else if report.delivered_count == 0
            && (report.has_new_rejection || !outcomes.all(SendOutcome::is_attempted))
        {
            self.record_failure(cause, Duration::ZERO);
        } else {
            // Each rejected message has its own backoff, which need not delay new messages.
            self.metrics.failed_attempts.inc();
            tracing::debug!("sink {}: the receiver rejected a message: {cause}", self.name);
        }
    }

    fn record_dropped_message(&self, dropped: &DroppedMessage) {
        let DroppedMessage { message, attempt_count, cause } = dropped;
        let (kind, id) = match message.notification() {
            Some(notification) => ("alert", &notification.alert.id),
            None => ("zone event", &message.id),
        };
        tracing::error!(
            "sink {}: after {attempt_count} rejected attempts, dropping {kind} {id}: {cause}",
            self.name
        );
        self.metrics.dropped_messages.inc();
    }
}
