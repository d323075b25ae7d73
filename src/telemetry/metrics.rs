//! The Prometheus registry and the `locate` role's metrics. No label value comes from input.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Counter, CounterVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, Result, TextEncoder,
};

use crate::sync::lock;
use crate::wire::RecordError;

const OUTCOMES: [&str; 8] =
    ["used", "dropped", "late", "duplicate", "rejected", "heartbeat", "unknown_bssid", "forwarded"];
const EVENT_TYPES: [&str; 3] = ["position", "zone", "alert"];
/// Each sink adds the consumer `sink.NAME`.
const CONSUMERS: [&str; 4] = ["locate", "ap_monitor", "history", "shared_store"];
const LATENCY_BUCKETS_SECONDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.175, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];

#[derive(Clone, Copy)]
pub enum Stage {
    Decode,
    /// The whole engine. It reads no clock, so its stages are not timed separately.
    Locate,
    Publish,
    Store,
    Commit,
    Restore,
}

impl Stage {
    pub const NAMES: [&str; 6] = ["decode", "locate", "publish", "store", "commit", "restore"];
}

pub struct Metrics {
    registry: Registry,
    /// Prevents a scrape from seeing a partial update, in which the record counts would not add up.
    update_lock: Mutex<()>,

    pub records_read: IntCounter,
    pub record_outcomes: IntCounterVec,
    pub records_held: IntGauge,
    pub records_inherited: IntGauge,
    pub records_rejected: IntCounterVec,
    pub tuples: IntCounter,
    pub fake_tuples: IntCounter,
    pub unknown_aps: IntCounter,
    pub suspect_aps: IntCounter,
    pub skewed_aps: IntGauge,
    pub events: IntCounterVec,
    pub phones: IntGauge,
    pub evicted_phones: IntCounter,
    pub open_alerts: IntGauge,
    pub state_bytes: IntCounter,
    pub stage_seconds: [Counter; Stage::NAMES.len()],

    pub phone_limit: IntGauge,
    pub latency: Histogram,
    pub lag: IntGauge,
    pub consumer_lag: IntGaugeVec,
    pub consumer_errors: IntCounterVec,
    pub expired_offsets: IntCounterVec,
    pub partitions: IntGauge,
    pub commits: IntCounter,
    pub aborts: IntCounter,
    pub reconnects: IntCounter,
    pub panics: IntCounter,
    pub corrupt_states: IntCounter,
    pub models_loaded: IntCounter,
    pub models_rejected: IntCounter,
}

fn register_metric<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> Result<M> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("rssentry".into()), None)?;
        let counter =
            |name: &str, help: &str| register_metric(&registry, IntCounter::new(name, help)?);
        let gauge = |name: &str, help: &str| register_metric(&registry, IntGauge::new(name, help)?);
        // A series that starts at zero lets `rate` see its first increment.
        let counters = |name: &str, help: &str, label: &str, values: &[&str]| {
            let counters = IntCounterVec::new(Opts::new(name, help), &[label])?;
            values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
            register_metric(&registry, counters)
        };
        let stages = Opts::new("stage_seconds_total", "Time spent in each stage.");
        let stages = register_metric(&registry, CounterVec::new(stages, &["stage"])?)?;
        let latency = HistogramOpts::new(
            "latency_seconds",
            "From a record's Kafka timestamp to its commit, or from a request's arrival to its events.",
        );
        let consumer_lag =
            Opts::new("consumer_lag_offsets", "Offsets that a consumer has yet to read.");
        let consumer_lag = IntGaugeVec::new(consumer_lag, &["consumer"])?;
        CONSUMERS.iter().for_each(|name| consumer_lag.with_label_values(&[name]).set(0));
        Ok(Self {
            update_lock: Mutex::new(()),
            records_read: counter("records_read_total", "Records that were read.")?,
            record_outcomes: counters(
                "records_total",
                "Records by outcome.",
                "outcome",
                &OUTCOMES,
            )?,
            records_held: gauge("records_held", "Records buffered until their tuple is complete.")?,
            records_inherited: gauge(
                "records_inherited",
                "Buffered records restored with assigned partitions, minus those of revoked partitions.",
            )?,
            records_rejected: counters(
                "rejected_total",
                "Rejected records, by cause.",
                "code",
                &RecordError::CODES,
            )?,
            tuples: counter("tuples_total", "Tuples that were assembled and classified.")?,
            fake_tuples: counter("fake_tuples_total", "Tuples that the MAC filter flagged.")?,
            unknown_aps: counter(
                "unknown_ap_readings_total",
                "Readings of APs that the model does not know.",
            )?,
            suspect_aps: counter(
                "suspect_readings_total",
                "Readings that the AP filter flagged as inconsistent with their tuple.",
            )?,
            skewed_aps: gauge(
                "skewed_aps",
                "APs whose clock is corrected, summed over partitions.",
            )?,
            events: counters("events_total", "Events that were published.", "type", &EVENT_TYPES)?,
            phones: gauge("phones", "Phones in memory.")?,
            evicted_phones: counter(
                "evicted_phones_total",
                "Tentative phones evicted to make room for newer ones.",
            )?,
            open_alerts: gauge("open_alerts", "Alerts that are open.")?,
            state_bytes: counter(
                "state_written_bytes_total",
                "Phone state written to the state topic or to journal.sqlite.",
            )?,
            stage_seconds: Stage::NAMES.map(|stage| stages.with_label_values(&[stage])),
            phone_limit: gauge("phone_limit", "The maximum number of phones in this instance.")?,
            latency: register_metric(
                &registry,
                Histogram::with_opts(latency.buckets(LATENCY_BUCKETS_SECONDS.into()))?,
            )?,
            lag: gauge("lag_offsets", "Input offsets that the whole group has yet to commit.")?,
            consumer_lag: register_metric(&registry, consumer_lag)?,
            consumer_errors: counters(
                "consumer_errors_total",
                "Poll errors and stalls, each of which restarts the consumer.",
                "consumer",
                &CONSUMERS,
            )?,
            expired_offsets: counters(
                "consumer_expired_offsets_total",
                "Offsets that a topic's retention deleted before the consumer had read them.",
                "consumer",
                &CONSUMERS,
            )?,
            partitions: gauge("partitions", "Input partitions that this instance owns.")?,
            commits: counter("commits_total", "Transactions that were committed.")?,
            aborts: counter("aborts_total", "Transactions that were aborted.")?,
            reconnects: counter("reconnects_total", "Worker restarts after a Kafka error.")?,
            panics: counter(
                "engine_panics_total",
                "Internal errors, each of which restarts an engine.",
            )?,
            corrupt_states: counter(
                "damaged_states_total",
                "Stored phone states that could not be decoded.",
            )?,
            models_loaded: counter("models_loaded_total", "Successful model reloads on SIGHUP.")?,
            models_rejected: counter("models_refused_total", "Failed model reloads on SIGHUP.")?,
            registry,
        })
    }

    /// Registers another module's metric. Its name gets the prefix `rssentry_`.
    pub fn register<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        register_metric(&self.registry, metric)
    }

    pub fn add_stage_time(&self, stage: Stage, time: Duration) {
        self.stage_seconds[stage as usize].inc_by(time.as_secs_f64());
    }

    pub fn render_text(&self) -> Result<String> {
        let families = {
            let _guard = self.lock_updates();
            self.registry.gather()
        };
        TextEncoder::new().encode_to_string(&families)
    }

    pub fn lock_updates(&self) -> MutexGuard<'_, ()> {
        lock(&self.update_lock)
    }
}
