//! A robust seasonal model of a count, such as the number of online APs.
//!
//! The expected count is a trend, which follows the network's size, plus a seasonal offset, which
//! is what similar days add to the trend in the same slot. Both are medians, so outages in the
//! history do not bias them.

mod trend;

use itertools::Itertools;

use self::trend::{SeriesPoint, compute_trend};
use super::calendar::{Calendar, LocalTime, SLOT_MS, SLOTS_PER_DAY};
use crate::stats::{median, quantile};
use crate::wire::Millis;

/// The trend and the seasonal offsets are fitted alternately this many times.
const FIT_ITERATIONS: usize = 3;
/// A seasonal offset comes from this many nearest similar days, so it adapts over the year.
const SIMILAR_DAY_COUNT: usize = 9;
/// A weekday gets its own offsets once it has occurred this often.
const MIN_WEEKDAY_OCCURRENCES: usize = 3;
/// An anomaly contains a count that is this many standard deviations below the expected one.
const TRIGGER_SIGMAS: f32 = 3.6;
/// It extends over the adjacent counts that are this many standard deviations below.
const SUSTAIN_SIGMAS: f32 = 2.5;
/// Chosen so that one missing AP is an anomaly in a history without noise.
const MIN_SIGMA: f32 = 0.22;
/// An hour of the day gets its own standard deviation once it has this many samples.
const MIN_SAMPLES_PER_HOUR: usize = 168;

/// Offsets are kept per day group: groups 0 to 6 are Monday to Sunday, and these follow.
const WORKDAY_GROUP: usize = 7;
const WEEKEND_GROUP: usize = 8;
const ALL_DAYS_GROUP: usize = 9;
const DAY_GROUP_COUNT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CountSample {
    pub ts: Millis,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AnomalyResult {
    pub expected_count: f32,
    pub is_anomalous: bool,
}

pub struct Baseline {
    calendar: Calendar,
    trend: Vec<SeriesPoint>,
    /// By slot and day group: each day's count minus the trend, in time order.
    offsets: Vec<[Vec<SeriesPoint>; DAY_GROUP_COUNT]>,
    /// How many days a group of several weekdays needs before its offsets are used.
    min_day_count: usize,
    closed_day_offset: f32,
    sigma_by_hour: [f32; 24],
}

/// The median count of one slot of one day.
struct SlotMedian {
    ts: Millis,
    count: f32,
    local_time: LocalTime,
}

fn get_week_part_group(weekday: usize) -> usize {
    if weekday >= 5 { WEEKEND_GROUP } else { WORKDAY_GROUP }
}

/// The day groups that contain `weekday`, most specific first.
fn list_day_groups(weekday: usize) -> [usize; 3] {
    [weekday, get_week_part_group(weekday), ALL_DAYS_GROUP]
}

/// Up to `count` consecutive points, centred on `ts` as far as possible.
fn slice_around(points: &[SeriesPoint], ts: Millis, count: usize) -> &[SeriesPoint] {
    let start = points.partition_point(|point| point.ts < ts).saturating_sub(count / 2);
    let start = start.min(points.len().saturating_sub(count));
    &points[start..points.len().min(start + count)]
}

/// Estimates the standard deviation of `residuals` that are normal except for a few outliers.
fn estimate_sigma(residuals: impl IntoIterator<Item = f32>) -> f32 {
    /// The 80th percentile of the absolute value of a standard normal variable.
    const NORMAL_ABS_P80: f32 = 1.2816;

    let abs_p80 = quantile(residuals.into_iter().map(f32::abs), 0.8).unwrap_or_default();
    (abs_p80 / NORMAL_ABS_P80).max(MIN_SIGMA)
}

/// Reduces `samples` to one count per slot. Closed days are left out unless there are no others.
fn compute_slot_medians(samples: &[CountSample], calendar: &Calendar) -> Vec<SlotMedian> {
    let mut slots = samples
        .chunk_by(|a, b| a.ts.div_euclid(SLOT_MS) == b.ts.div_euclid(SLOT_MS))
        .filter_map(|slot_samples| {
            let ts = slot_samples[0].ts;
            let count = median(slot_samples.iter().map(|sample| sample.count as f32))?;
            Some(SlotMedian { ts, count, local_time: calendar.to_local_time(ts) })
        })
        .collect_vec();
    if slots.iter().any(|slot| !slot.local_time.is_closed_day) {
        slots.retain(|slot| !slot.local_time.is_closed_day);
    }
    slots
}

impl Baseline {
    /// Fits `samples`, which must be in time order. A seasonal offset needs `min_day_count` days.
    pub fn fit(samples: &[CountSample], calendar: &Calendar, min_day_count: usize) -> Self {
        let slots = compute_slot_medians(samples, calendar);
        let mut baseline = Self {
            calendar: calendar.clone(),
            trend: Vec::new(),
            offsets: vec![Default::default(); SLOTS_PER_DAY],
            min_day_count,
            closed_day_offset: 0.0,
            sigma_by_hour: [0.0; 24],
        };
        for _ in 0..FIT_ITERATIONS {
            baseline.fit_trend(&slots);
            baseline.fit_offsets(&slots);
        }
        baseline.closed_day_offset = baseline.find_lowest_hourly_offset();
        baseline.fit_sigmas(samples);
        baseline
    }

    fn fit_trend(&mut self, slots: &[SlotMedian]) {
        let deseasonalized = slots
            .iter()
            .map(|slot| SeriesPoint {
                ts: slot.ts,
                value: slot.count - self.compute_seasonal_offset(slot.ts, slot.local_time),
            })
            .collect_vec();
        let residuals =
            deseasonalized.iter().zip(&self.trend).map(|(point, trend)| point.value - trend.value);
        let sigma = if self.trend.is_empty() { 0.0 } else { estimate_sigma(residuals) };
        self.trend = compute_trend(&deseasonalized, SUSTAIN_SIGMAS * sigma);
    }

    fn fit_offsets(&mut self, slots: &[SlotMedian]) {
        self.offsets.iter_mut().flatten().for_each(Vec::clear);
        for (slot, trend) in slots.iter().zip(&self.trend) {
            let offset = SeriesPoint { ts: slot.ts, value: slot.count - trend.value };
            for group in list_day_groups(slot.local_time.weekday) {
                self.offsets[slot.local_time.slot][group].push(offset);
            }
        }
    }

    /// The lowest median offset of any hour of a workday or a weekend day. It is at most 0.
    fn find_lowest_hourly_offset(&self) -> f32 {
        self.offsets
            .chunks(SLOTS_PER_DAY / 24)
            .cartesian_product([WORKDAY_GROUP, WEEKEND_GROUP])
            .filter_map(|(hour_slots, group)| {
                median(hour_slots.iter().flat_map(|slot| &slot[group]).map(|point| point.value))
            })
            .fold(0.0, f32::min)
    }

    fn fit_sigmas(&mut self, samples: &[CountSample]) {
        let mut residuals_by_hour: [Vec<f32>; 24] = Default::default();
        for &CountSample { ts, count } in samples {
            let local_time = self.calendar.to_local_time(ts);
            if local_time.is_closed_day {
                continue;
            }
            // Leave the sample's own day out, or its residual would be underestimated.
            let other_days = self
                .find_similar_days(ts, local_time)
                .iter()
                .filter(|day| day.ts.abs_diff(ts) >= SLOT_MS as u64);
            let offset = median(other_days.map(|day| day.value))
                .unwrap_or_else(|| self.compute_seasonal_offset(ts, local_time));
            residuals_by_hour[local_time.hour()].push(count as f32 - self.get_trend(ts) - offset);
        }
        let overall_sigma = estimate_sigma(residuals_by_hour.iter().flatten().copied());
        self.sigma_by_hour = residuals_by_hour.map(|residuals| {
            if residuals.len() < MIN_SAMPLES_PER_HOUR {
                overall_sigma
            } else {
                overall_sigma.max(estimate_sigma(residuals))
            }
        });
    }

    /// The offsets of the days nearest to `ts` in the most specific day group with enough days.
    /// If the slot has too few days, an adjacent slot is used.
    fn find_similar_days(&self, ts: Millis, local_time: LocalTime) -> &[SeriesPoint] {
        let min_day_counts = [MIN_WEEKDAY_OCCURRENCES, self.min_day_count, self.min_day_count];
        let find_in_slot = |slot: usize| {
            let groups = list_day_groups(local_time.weekday).into_iter().zip(min_day_counts);
            groups
                .map(|(group, min_count)| (&self.offsets[slot][group], min_count))
                .find_map(|(days, min_count)| (days.len() >= min_count).then_some(days.as_slice()))
        };
        let slots = [0, 1, SLOTS_PER_DAY - 1].map(|step| (local_time.slot + step) % SLOTS_PER_DAY);
        let days = slots.into_iter().find_map(find_in_slot).unwrap_or_default();
        slice_around(days, ts, SIMILAR_DAY_COUNT)
    }

    fn compute_seasonal_offset(&self, ts: Millis, local_time: LocalTime) -> f32 {
        median(self.find_similar_days(ts, local_time).iter().map(|day| day.value))
            .unwrap_or_default()
    }

    fn get_trend(&self, ts: Millis) -> f32 {
        slice_around(&self.trend, ts, 1).first().map_or(0.0, |point| point.value)
    }

    /// The expected count at a time within the history.
    pub fn estimate_count(&self, ts: Millis) -> f32 {
        let local_time = self.calendar.to_local_time(ts);
        let offset = if local_time.is_closed_day {
            self.closed_day_offset
        } else {
            self.compute_seasonal_offset(ts, local_time)
        };
        (self.get_trend(ts) + offset).max(0.0)
    }

    /// The expected count at a time after the history. A new schedule must take effect before it
    /// dominates the median, so a drop on both of the last two workdays, or weekend days, is
    /// expected again.
    pub fn forecast_count(&self, ts: Millis) -> f32 {
        let local_time = self.calendar.to_local_time(ts);
        let days = &self.offsets[local_time.slot][get_week_part_group(local_time.weekday)];
        let recent_count = days.last_chunk().map_or(f32::MAX, |[previous, last]| {
            self.get_trend(ts) + previous.value.max(last.value)
        });
        self.estimate_count(ts).min(recent_count.max(0.0))
    }

    /// How far the count at `ts` may fall below the expected one by chance.
    pub fn get_tolerance(&self, ts: Millis) -> f32 {
        TRIGGER_SIGMAS * self.sigma_by_hour[self.calendar.to_local_time(ts).hour()]
    }
}

/// Classifies each of `samples`, which must be in time order, against a baseline fitted to all.
pub fn detect_anomalies(samples: &[CountSample], calendar: &Calendar) -> Vec<AnomalyResult> {
    struct Deviation {
        expected_count: f32,
        shortfall_sigmas: f32,
    }

    // Offsets from a single day would absorb that day's outages.
    let baseline = Baseline::fit(samples, calendar, 2);
    let deviations = samples
        .iter()
        .map(|&CountSample { ts, count }| {
            let expected_count = baseline.estimate_count(ts);
            let shortfall_sigmas =
                (expected_count - count as f32) * TRIGGER_SIGMAS / baseline.get_tolerance(ts);
            Deviation { expected_count, shortfall_sigmas }
        })
        .collect_vec();
    deviations
        .chunk_by(|a, b| a.shortfall_sigmas.min(b.shortfall_sigmas) > SUSTAIN_SIGMAS)
        .flat_map(|run| {
            let is_anomalous =
                run.iter().any(|deviation| deviation.shortfall_sigmas > TRIGGER_SIGMAS);
            run.iter().map(move |deviation| AnomalyResult {
                expected_count: deviation.expected_count,
                is_anomalous,
            })
        })
        .collect()
}
