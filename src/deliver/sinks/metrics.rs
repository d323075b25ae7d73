//! The sinks' Prometheus metrics.

use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, Opts, Result};

use crate::telemetry::Metrics;

/// The metrics of all sinks, labelled by sink name.
pub struct SinkMetricFamilies {
    delivered_messages: IntCounterVec,
    failed_attempts: IntCounterVec,
    dropped_messages: IntCounterVec,
    is_failing: GaugeVec,
    lag_seconds: GaugeVec,
}

/// The series of one sink.
pub struct SinkMetrics {
    pub delivered_messages: IntCounter,
    pub failed_attempts: IntCounter,
    pub dropped_messages: IntCounter,
    pub is_failing: Gauge,
    pub lag_seconds: Gauge,
}

impl SinkMetricFamilies {
    pub fn register(registry: &Metrics) -> Result<Self> {
        let register_counter =
            |name, help| registry.register(IntCounterVec::new(Opts::new(name, help), &["sink"])?);
        let register_gauge =
            |name, help| registry.register(GaugeVec::new(Opts::new(name, help), &["sink"])?);
        Ok(Self {
            delivered_messages: register_counter(
                "sink_delivered_total",
                "Messages that the receiver accepted.",
            )?,
            failed_attempts: register_counter("sink_failures_total", "Failed delivery attempts.")?,
            dropped_messages: register_counter(
                "sink_rejected_total",
                "Messages dropped after repeated rejection.",
            )?,
            is_failing: register_gauge("sink_failing", "1 while every delivery fails.")?,
            lag_seconds: register_gauge(
                "sink_behind_seconds",
                "The age of the oldest undelivered message.",
            )?,
        })
    }

    pub fn for_sink(&self, name: &str) -> SinkMetrics {
        SinkMetrics {
            delivered_messages: self.delivered_messages.with_label_values(&[name]),
            failed_attempts: self.failed_attempts.with_label_values(&[name]),
            dropped_messages: self.dropped_messages.with_label_values(&[name]),
            is_failing: self.is_failing.with_label_values(&[name]),
            lag_seconds: self.lag_seconds.with_label_values(&[name]),
        }
    }
}
