//! A time series with one count per slot, and the cached baseline fitted to it.

use super::baseline::{Baseline, CountSample};
use super::calendar::{Calendar, SLOT_MS, SLOTS_PER_DAY};
use crate::wire::{DAY_MS, HOUR_MS, Millis};

/// Retention is by count and not by age, so that a jump in the feed's time cannot expire them all.
const RETAINED_SAMPLES: usize = 63 * SLOTS_PER_DAY;
const REFIT_INTERVAL_MS: Millis = 6 * HOUR_MS;

#[derive(Default)]
pub struct CountHistory {
    /// Sorted by time.
    samples: Vec<CountSample>,
    /// The time of the last [`Self::record_count`]. Later samples exist if time has jumped back.
    last_recorded_ms: Millis,
    cached_fit: Option<CachedFit>,
}

/// A baseline fitted to the samples before `cutoff_ms`.
struct CachedFit {
    cutoff_ms: Millis,
    baseline: Baseline,
}

impl CountHistory {
    /// `samples` must be sorted by time.
    pub fn from_samples(samples: Vec<CountSample>, last_recorded_ms: Millis) -> Self {
        Self { samples, last_recorded_ms, cached_fit: None }
    }

    pub fn samples(&self) -> &[CountSample] {
        &self.samples
    }

    pub fn last_recorded_ms(&self) -> Millis {
        self.last_recorded_ms
    }

    pub fn record_count(&mut self, ts: Millis, count: u32) {
        self.last_recorded_ms = ts;
        match self.samples.binary_search_by_key(&ts, |sample| sample.ts) {
            Ok(index) => self.samples[index].count = count,
            Err(index) => self.samples.insert(index, CountSample { ts, count }),
        }
        if self.samples.len() > RETAINED_SAMPLES + SLOTS_PER_DAY {
            // Keep the samples nearest to `ts`.
            self.samples.sort_by_key(|sample| sample.ts.abs_diff(ts));
            self.samples.truncate(RETAINED_SAMPLES);
            self.samples.sort_by_key(|sample| sample.ts);
        }
    }

    /// How many whole days the samples add up to.
    pub fn count_days(&self) -> i64 {
        self.samples.len() as Millis * SLOT_MS / DAY_MS
    }

    pub fn invalidate_baseline(&mut self) {
        self.cached_fit = None;
    }

    /// Returns the baseline, refitting it when due. The fit excludes the last 6 to 12 hours, so
    /// that an ongoing outage does not lower it. The cutoff is aligned to [`REFIT_INTERVAL_MS`],
    /// so that a restart gives the same fit.
    pub fn get_baseline(&mut self, calendar: &Calendar) -> &Baseline {
        let cutoff_ms =
            (self.last_recorded_ms.div_euclid(REFIT_INTERVAL_MS) - 1) * REFIT_INTERVAL_MS;
        self.cached_fit.take_if(|fit| fit.cutoff_ms != cutoff_ms);
        let fit = self.cached_fit.get_or_insert_with(|| {
            let sample_count = self.samples.partition_point(|sample| sample.ts < cutoff_ms);
            let baseline = Baseline::fit(&self.samples[..sample_count], calendar, 1);
            CachedFit { cutoff_ms, baseline }
        });
        &fit.baseline
    }
}
