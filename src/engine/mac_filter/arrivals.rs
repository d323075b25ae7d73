//! When a transmitter sends: a renewal process whose typical interval is learned.

use super::observation::compute_interval_s;
use crate::engine::context::Context;
use crate::wire::Millis;

/// Added to every interval, so that a burst of frames has a bounded density.
const TIME_RESOLUTION_S: f32 = 0.1;
/// Bursts and pauses: intervals that bear no relation to the typical one.
const IRREGULAR_INTERVALS: LogLogistic = LogLogistic { median_s: 10.0, shape: 0.5 };
/// The smoothing factor of the typical interval's geometric average.
const INTERVAL_SMOOTHING: f32 = 0.15;
const LONGEST_INTERVAL_MEMORY_S: f32 = 300.0;

#[derive(Clone, Copy)]
struct LogLogistic {
    median_s: f32,
    shape: f32,
}

impl LogLogistic {
    fn compute_survival(self, interval_s: f32) -> f32 {
        (1.0 + (interval_s / self.median_s).powf(self.shape)).recip()
    }

    fn compute_density(self, interval_s: f32) -> f32 {
        let survival = self.compute_survival(interval_s);
        self.shape * survival * (1.0 - survival) / interval_s
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Arrivals {
    pub last_ms: Millis,
    /// It is meaningful from the second arrival.
    pub typical_interval_s: f32,
    /// On a periodic feed, it counts tuples rather than readings.
    pub count: u32,
}

impl Arrivals {
    pub fn new(ts: Millis) -> Self {
        Self { last_ms: ts, typical_interval_s: IRREGULAR_INTERVALS.median_s, count: 0 }
    }

    fn compute_elapsed_s(&self, ts: Millis) -> f32 {
        compute_interval_s(self.last_ms, ts) + TIME_RESOLUTION_S
    }

    /// The logarithm of `function` of the time until `ts`, mixed over both kinds of interval.
    fn evaluate_mixture(
        &self,
        function: fn(LogLogistic, f32) -> f32,
        ts: Millis,
        context: &Context,
    ) -> f32 {
        let parameters = &context.parameters;
        let elapsed_s = self.compute_elapsed_s(ts);
        let regular =
            LogLogistic { median_s: self.typical_interval_s, shape: parameters.interval_shape };
        // The typical interval of a new track is not reliable yet.
        let irregular_probability =
            parameters.irregular_probability.max((self.count.max(1) as f32).powi(-2));
        (irregular_probability * function(IRREGULAR_INTERVALS, elapsed_s)
            + (1.0 - irregular_probability) * function(regular, elapsed_s))
        .ln()
    }

    /// The log-density of the next arrival at `ts`.
    pub fn score_arrival(&self, ts: Millis, context: &Context) -> f32 {
        self.evaluate_mixture(LogLogistic::compute_density, ts, context)
    }

    /// The log-probability of no arrival until `ts`.
    pub fn score_silence(&self, ts: Millis, context: &Context) -> f32 {
        self.evaluate_mixture(LogLogistic::compute_survival, ts, context)
    }

    /// On a periodic feed, most intervals come from the APs' schedule. Only the longest recent one,
    /// if it exceeds the period, is the transmitter's own.
    pub fn record_report(&mut self, ts: Millis, period_s: f32) {
        let elapsed_s = compute_interval_s(self.last_ms, ts);
        let previous_s = self.typical_interval_s * (-elapsed_s / LONGEST_INTERVAL_MEMORY_S).exp();
        self.typical_interval_s = period_s.max(elapsed_s).max(previous_s);
        self.last_ms = ts;
    }

    pub fn record_arrival(&mut self, ts: Millis) {
        let ratio = self.compute_elapsed_s(ts) / self.typical_interval_s;
        self.typical_interval_s *=
            ratio.powf(INTERVAL_SMOOTHING.max(1.0 / self.count.max(1) as f32));
        self.last_ms = ts;
        self.count = self.count.saturating_add(1);
    }
}
