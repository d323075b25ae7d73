//! Buffers one engine's metrics until the work that they count is committed.
//!
//! Uncommitted work is repeated, possibly by another instance, and must be counted only once. So
//! counts accumulate here, are staged when a commit starts, and are published when it succeeds.
//!
//! Every scrape sees `records_read_total + records_inherited = records_total + records_held`.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use crate::engine::{Counts, Engine, StateChange};
use crate::telemetry::{Metrics, Stage};
use crate::wire::{Event, RecordError};

pub struct PendingMetrics<'a> {
    metrics: &'a Metrics,
    /// The increments since the last [`Self::stage_increments`].
    current: Increments,
    /// The increments of the commit in flight, and the engine's totals at its start.
    staged: Option<(Increments, EngineTotals)>,
    published: EngineTotals,
}

/// What the driver counts, because the engine does not.
#[derive(Default)]
struct Increments {
    read_count: u64,
    forwarded_count: u64,
    erased_count: u64,
    rejected_count_by_code: BTreeMap<&'static str, u64>,
    event_count_by_type: BTreeMap<&'static str, u64>,
    state_bytes: u64,
    stage_durations: [Duration; Stage::NAMES.len()],
}

/// A snapshot of the engine's cumulative counters and its gauges.
#[derive(Clone, Copy, Default)]
struct EngineTotals {
    counts: Counts,
    phone_count: usize,
    open_alert_count: usize,
    skewed_ap_count: usize,
}

impl EngineTotals {
    fn from_engine(engine: &Engine) -> Self {
        Self {
            counts: engine.counts(),
            phone_count: engine.phone_count(),
            open_alert_count: engine.open_alert_count(),
            skewed_ap_count: engine.skewed_ap_count(),
        }
    }
}

impl<'a> PendingMetrics<'a> {
    pub fn new(metrics: &'a Metrics) -> Self {
        Self {
            metrics,
            current: Increments::default(),
            staged: None,
            published: EngineTotals::default(),
        }
    }

    pub fn count_read(&mut self) {
        self.current.read_count += 1;
    }

    pub fn count_forwarded(&mut self) {
        self.current.forwarded_count += 1;
    }

    pub fn count_erased(&mut self) {
        self.current.erased_count += 1;
    }

    pub fn count_rejected(&mut self, error: &RecordError) {
        *self.current.rejected_count_by_code.entry(error.code()).or_default() += 1;
    }

    pub fn count_event(&mut self, event: &Event) {
        let event_type = match event {
            Event::Position(_) => "position",
            Event::Zone(_) => "zone",
            Event::Alert(_) => "alert",
            Event::Verdict(_) => "verdict",
        };
        *self.current.event_count_by_type.entry(event_type).or_default() += 1;
    }

    pub fn count_state_change(&mut self, change: &StateChange) {
        self.current.state_bytes += change.state.as_ref().map_or(0, Vec::len) as u64;
    }

    /// Adds the time since `stage_start` to `stage`, and resets `stage_start` for the next stage.
    pub fn end_stage(&mut self, stage: Stage, stage_start: &mut Instant) {
        let now = Instant::now();
        self.current.stage_durations[stage as usize] += now - mem::replace(stage_start, now);
    }

    /// Sets the work so far aside for the next [`Self::publish_staged`].
    pub fn stage_increments(&mut self, engine: &Engine) {
        self.staged = Some((mem::take(&mut self.current), EngineTotals::from_engine(engine)));
    }

    /// Adds the staged work, if there is any, to the registry.
    pub fn publish_staged(&mut self) {
        let Some((increments, totals)) = self.staged.take() else { return };
        let _update_guard = self.metrics.lock_updates();
        self.update_counters(increments, totals.counts);
        self.update_gauges(totals);
    }

    /// Publishes at once what `engine` has restored, which is already committed.
    pub fn publish_restore(&mut self, engine: &Engine) {
        self.publish_handover(EngineTotals::from_engine(engine));
    }

    /// Accounts for state that arrives from or leaves for another engine. Its held records were not
    /// read by this instance, or will not be processed by it, so they count as inherited.
    fn publish_handover(&mut self, totals: EngineTotals) {
        let _update_guard = self.metrics.lock_updates();
        let held_change = totals.counts.pending as i64 - self.published.counts.pending as i64;
        self.metrics.records_inherited.add(held_change);
        self.update_gauges(totals);
    }

    fn update_counters(&self, increments: Increments, new: Counts) {
        let metrics = self.metrics;
        let old = self.published.counts;
        for (outcome, count) in [
            ("used", new.used - old.used),
            ("dropped", new.dropped - old.dropped),
            ("late", new.late - old.late + increments.erased_count),
            ("duplicate", new.duplicate - old.duplicate),
            ("heartbeat", new.heartbeats - old.heartbeats),
            ("unknown_bssid", new.unknown_bssids - old.unknown_bssids),
            ("rejected", increments.rejected_count_by_code.values().sum()),
            ("forwarded", increments.forwarded_count),
        ] {
            metrics.record_outcomes.with_label_values(&[outcome]).inc_by(count);
        }
        for (code, count) in increments.rejected_count_by_code {
            metrics.records_rejected.with_label_values(&[code]).inc_by(count);
        }
        for (event_type, count) in increments.event_count_by_type {
            metrics.events.with_label_values(&[event_type]).inc_by(count);
        }
        for (counter, duration) in metrics.stage_seconds.iter().zip(increments.stage_durations) {
            counter.inc_by(duration.as_secs_f64());
        }
        metrics.records_read.inc_by(increments.read_count);
        metrics.state_bytes.inc_by(increments.state_bytes);
        metrics.tuples.inc_by(new.tuples - old.tuples);
        metrics.fake_tuples.inc_by(new.fake_tuples - old.fake_tuples);
        metrics.unknown_aps.inc_by(new.unknown_aps - old.unknown_aps);
        metrics.suspect_aps.inc_by(new.suspect_aps - old.suspect_aps);
        metrics.evicted_phones.inc_by(new.evicted_phones - old.evicted_phones);
    }

    /// Adds differences rather than setting values, because all engines share each gauge.
    fn update_gauges(&mut self, new: EngineTotals) {
        let old = mem::replace(&mut self.published, new);
        self.metrics.records_held.add(new.counts.pending as i64 - old.counts.pending as i64);
        self.metrics.phones.add(new.phone_count as i64 - old.phone_count as i64);
        self.metrics.skewed_aps.add(new.skewed_ap_count as i64 - old.skewed_ap_count as i64);
        self.metrics.open_alerts.add(new.open_alert_count as i64 - old.open_alert_count as i64);
    }
}

/// Removes this engine's share from the gauges.
impl Drop for PendingMetrics<'_> {
    fn drop(&mut self) {
        self.publish_handover(EngineTotals::default());
    }
}
