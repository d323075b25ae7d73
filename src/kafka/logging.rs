//! Handles the log lines and global errors of a librdkafka client.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};

use crate::sync::lock;

/// librdkafka logs every failed connection attempt under this facility, many times per second.
const CONNECTION_FAILURE_FACILITY: &str = "FAIL";
const CONNECTION_FAILURE_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// A client context that rate-limits the log lines about an unreachable broker. A client that needs
/// a context of its own embeds this one and delegates to it.
#[derive(Default)]
pub struct LoggingContext {
    failure_logged_at: Mutex<Option<Instant>>,
}

impl LoggingContext {
    fn should_log(&self, facility: &str, now: Instant) -> bool {
        if facility != CONNECTION_FAILURE_FACILITY {
            return true;
        }
        let mut logged_at = lock(&self.failure_logged_at);
        let is_due = logged_at.is_none_or(|at| now - at >= CONNECTION_FAILURE_LOG_INTERVAL);
        if is_due {
            *logged_at = Some(now);
        }
        is_due
    }
}

impl ClientContext for LoggingContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if self.should_log(facility, Instant::now()) {
            DefaultClientContext.log(level, facility, message);
        }
    }

    /// Logs nothing, because librdkafka also passes each of these errors to [`Self::log`].
    fn error(&self, _: KafkaError, _: &str) {}
}

/// For producers that detect failed deliveries by other means, such as a failed transaction.
impl ProducerContext for LoggingContext {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_connection_failures_are_rate_limited() {
        let context = LoggingContext::default();
        let start = Instant::now();
        assert!(context.should_log("FAIL", start));
        assert!(!context.should_log("FAIL", start + CONNECTION_FAILURE_LOG_INTERVAL / 2));
        assert!(context.should_log("FATAL", start + CONNECTION_FAILURE_LOG_INTERVAL / 2));
        assert!(context.should_log("FAIL", start + CONNECTION_FAILURE_LOG_INTERVAL));
    }
}
