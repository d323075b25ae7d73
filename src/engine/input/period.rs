//! Infers the reporting period of a feed whose readings lack `period_ms`.
//!
//! On a feed of frames, consecutive transmissions of a phone are reported by mostly the same APs.
//! On a periodic feed they are reported by different APs, because each AP reports once per period
//! at its own phase. The period is the interval at which an AP repeats.

use itertools::Itertools;

use super::clock_vote::CLOCK_QUORUM;
use super::feed_profile::ApProfiles;
use super::pending_reading::{PendingReading, slice_before};
use crate::site::{ApIndex, TUPLE_SPAN_MS};
use crate::wire::Millis;

/// The first estimate. It doubles until enough APs have repeated to measure the period.
const INITIAL_PERIOD_MS: u32 = 10_000;
const MAX_INFERRED_PERIOD_MS: u32 = 80_000;
/// APs that repeat faster than this report frames.
const MIN_INFERRED_PERIOD_MS: u32 = 2_000;
/// This many spans establish the kind of a feed. Periodic feeds tend to have timestamps in whole
/// seconds, so one span suffices to suspect such a feed.
const DECISIVE_SPAN_COUNT: u8 = 3;

#[derive(Clone, Debug, Default)]
pub struct PeriodEstimator {
    /// 0 unless the feed is considered periodic.
    pub period_ms: u32,
    /// Whether `period_ms` was measured, and is not just a lower bound.
    pub is_measured: bool,
    /// Whether several APs have reported a transmission after its span had closed. This is the
    /// only evidence that a phone gives if it transmits at most once per period.
    pub has_late_reports: bool,
    pub has_subsecond_timestamps: bool,
    /// The spans whose APs were mostly those of the previous transmission.
    pub overlapping_span_count: u8,
    /// The consecutive spans that contradict the current kind of feed.
    pub contrary_span_count: u8,
    /// The APs with a late reading since the last span closed.
    pub late_aps: tinyvec::ArrayVec<[ApIndex; CLOCK_QUORUM]>,
}

/// How the APs of each transmission in a window relate to those of earlier ones.
#[derive(Default)]
struct RepeatStats {
    /// The APs that also reported the previous transmission, and the most that could have.
    shared_ap_count: usize,
    max_shared_ap_count: usize,
    /// The largest number of APs that reported one transmission.
    max_ap_count: usize,
    max_gap_ms: u32,
    report_count: usize,
    /// For each report of an AP that has reported before, the time since then.
    intervals_ms: Vec<u32>,
}

impl RepeatStats {
    /// `None` if there are no two transmissions to compare.
    fn has_overlap(&self) -> Option<bool> {
        (self.max_shared_ap_count > 0)
            .then_some(2 * self.shared_ap_count >= self.max_shared_ap_count)
    }

    /// The median interval, if enough of the reports are repeats.
    fn compute_period_ms(&mut self) -> Option<u32> {
        let count = self.intervals_ms.len();
        (count > 0 && 3 * count >= self.report_count)
            .then(|| *self.intervals_ms.select_nth_unstable(count / 2).1)
    }
}

impl PeriodEstimator {
    /// Whether the feed is known to report frames. That is final.
    pub fn is_frame_feed(&self) -> bool {
        self.overlapping_span_count >= DECISIVE_SPAN_COUNT
    }

    /// Whether `new` may be from a periodic feed with timestamps in whole seconds.
    pub fn may_be_periodic(&self, new: &PendingReading) -> bool {
        !(self.is_frame_feed() || self.has_subsecond_timestamps || is_subsecond(new))
    }

    /// The longest that `new` may have waited at its AP. Only more indicates a wrong clock.
    pub fn get_max_report_delay_ms(&self, new: &PendingReading) -> u32 {
        if self.is_measured {
            self.period_ms
        } else if self.period_ms > 0 || self.may_be_periodic(new) {
            MAX_INFERRED_PERIOD_MS
        } else {
            0
        }
    }

    pub fn record_late_reading(&mut self, late: &PendingReading) {
        let ap = late.reading.ap;
        if late.has_known_ap()
            && !self.is_measured
            && self.may_be_periodic(late)
            && !self.late_aps.contains(&ap)
            && self.late_aps.try_push(ap).is_none()
            && self.late_aps.len() == CLOCK_QUORUM
        {
            self.has_late_reports = true;
            self.increase_period();
        }
    }

    fn increase_period(&mut self) {
        self.period_ms = (2 * self.period_ms).clamp(INITIAL_PERIOD_MS, MAX_INFERRED_PERIOD_MS);
    }

    /// Examines the readings that have arrived by the deadline of the oldest span. Returns whether
    /// the estimate changed, so that the span has another deadline and must not close yet.
    pub fn revise_before_close(&mut self, window: &[PendingReading], aps: &ApProfiles) -> bool {
        if self.period_ms == 0 && window.iter().any(|pending| pending.seq.is_some()) {
            self.overlapping_span_count = DECISIVE_SPAN_COUNT;
        }
        if self.is_frame_feed() {
            return false;
        }
        self.has_subsecond_timestamps |= window.iter().any(is_subsecond);
        let mut stats = self.record_reports(window, &mut aps.clone());
        if self.period_ms == 0 {
            self.classify_span(&stats);
            return self.period_ms > 0;
        }
        match (stats.has_overlap(), stats.compute_period_ms()) {
            // The intervals are those of the phone, and say nothing about the period.
            (Some(true), interval_ms) => {
                self.contrary_span_count = self.contrary_span_count.saturating_add(1);
                let is_fast = interval_ms.is_some_and(|ms| ms < MIN_INFERRED_PERIOD_MS);
                let is_refuted =
                    !self.is_measured || self.contrary_span_count >= DECISIVE_SPAN_COUNT;
                if is_fast || (is_refuted && !self.has_late_reports) {
                    let has_subsecond_timestamps = self.has_subsecond_timestamps;
                    *self = Self { has_subsecond_timestamps, ..Self::default() };
                }
                false
            }
            (_, Some(interval_ms)) => {
                let was_measured = std::mem::replace(&mut self.is_measured, true);
                let interval_ms = interval_ms.clamp(MIN_INFERRED_PERIOD_MS, MAX_INFERRED_PERIOD_MS);
                self.contrary_span_count = 0;
                // A measured period grows so slowly that the span stays within `window`.
                self.period_ms = if was_measured {
                    (3 * self.period_ms + interval_ms.min(2 * self.period_ms)) / 4
                } else {
                    interval_ms
                };
                !was_measured
            }
            (has_overlap, None) => {
                let is_single_transmission = has_overlap.is_none() && self.has_late_reports;
                let previous_ms = self.period_ms;
                if !self.is_measured && !is_single_transmission {
                    self.increase_period();
                }
                self.period_ms != previous_ms
            }
        }
    }

    fn classify_span(&mut self, stats: &RepeatStats) {
        match stats.has_overlap() {
            None => {}
            Some(true) => {
                self.contrary_span_count = 0;
                self.overlapping_span_count += u8::from(stats.shared_ap_count >= CLOCK_QUORUM);
            }
            Some(false) if !self.has_subsecond_timestamps => {
                if stats.max_gap_ms <= MAX_INFERRED_PERIOD_MS {
                    self.increase_period();
                }
            }
            // Distant transmitters and moving phones also change APs, but with larger frames or
            // longer gaps.
            Some(false) => {
                let is_evidence =
                    stats.max_ap_count < 2 * CLOCK_QUORUM && stats.max_gap_ms <= INITIAL_PERIOD_MS;
                self.contrary_span_count =
                    if is_evidence { self.contrary_span_count + 1 } else { 0 };
                if self.contrary_span_count >= DECISIVE_SPAN_COUNT {
                    self.contrary_span_count = 0;
                    self.increase_period();
                }
            }
        }
    }

    /// Records the readings of a span that has closed.
    pub fn record_span(&mut self, readings: &[PendingReading], aps: &mut ApProfiles) {
        self.late_aps.clear();
        if self.is_frame_feed() {
            advance_ages(readings, aps);
        } else {
            self.record_reports(readings, aps);
        }
        aps.remove_stale_aps();
    }

    /// Compares each transmission in `readings` with the earlier ones, and records it in `aps`.
    fn record_reports(&self, mut readings: &[PendingReading], aps: &mut ApProfiles) -> RepeatStats {
        let may_alternate = self.has_subsecond_timestamps && self.period_ms == 0;
        let mut stats = RepeatStats::default();
        while let Some(first) = readings.first() {
            let transmission = slice_before(readings, first.ts + TUPLE_SPAN_MS);
            readings = &readings[transmission.len()..];
            let known = transmission.iter().filter(|pending| pending.has_known_ap());
            let own_aps = known.map(|pending| pending.reading.ap).sorted().dedup().collect_vec();
            // Two transmitters that alternate are disjoint from the previous transmission, but not
            // from the last two. So are two small groups of APs that report at different phases.
            let latest_count = aps.0.iter().filter(|profile| profile.age == 0).count();
            let are_small = own_aps.len().max(latest_count) <= CLOCK_QUORUM
                && own_aps.len().min(latest_count) < CLOCK_QUORUM;
            let max_age = u8::from(may_alternate && !are_small);
            let previous = aps.0.iter().filter(|profile| profile.age <= max_age);
            let previous_count = previous.clone().count();
            // A few APs beside a much larger transmission may have wrong clocks.
            if own_aps.len() < CLOCK_QUORUM && 4 * own_aps.len() <= previous_count {
                // A run of them is more likely the rest of a period, so it ends the overlap.
                if may_alternate {
                    advance_ages(transmission, aps);
                }
                continue;
            }
            let compute_elapsed_ms =
                |second: u16| u32::from(to_second(first.ts).wrapping_sub(second)) * 1000;
            let gap_ms = previous.map(|profile| compute_elapsed_ms(profile.last_second)).min();
            stats.max_gap_ms = stats.max_gap_ms.max(gap_ms.unwrap_or(0));
            stats.max_shared_ap_count += own_aps.len().min(previous_count);
            stats.max_ap_count = stats.max_ap_count.max(own_aps.len());
            stats.report_count += own_aps.len();
            for profile in own_aps.into_iter().map(|ap| aps.get_or_default(ap)) {
                stats.shared_ap_count += usize::from(profile.age <= max_age);
                let interval_ms = compute_elapsed_ms(profile.last_second);
                if profile.age != u8::MAX && interval_ms <= 2 * MAX_INFERRED_PERIOD_MS {
                    stats.intervals_ms.push(interval_ms);
                }
            }
            advance_ages(transmission, aps);
        }
        stats
    }
}

fn is_subsecond(pending: &PendingReading) -> bool {
    pending.ts % 1000 != 0
}

fn to_second(ts: Millis) -> u16 {
    (ts / 1000) as u16
}

/// Records one transmission in `aps`.
fn advance_ages(transmission: &[PendingReading], aps: &mut ApProfiles) {
    for profile in &mut aps.0 {
        profile.age = profile.age.saturating_add(1);
    }
    for pending in transmission.iter().filter(|pending| pending.has_known_ap()) {
        let profile = aps.get_or_insert(pending.reading.ap);
        profile.age = 0;
        profile.last_second = to_second(pending.ts);
    }
}
