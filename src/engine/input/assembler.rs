//! Buffers one phone's readings until their span closes, and detects late and duplicate records.

use itertools::Itertools;
use thin_vec::ThinVec;

use super::clock_skew::ClockSkewEstimator;
use super::clock_vote::check_clock_skew;
use super::feed_profile::FeedProfile;
use super::frames::MAX_FRAME_SPREAD_MS;
use super::pending_reading::{PendingReading, slice_before};
use super::span::Span;
use super::time::WallTime;
use super::tuple::Tuple;
use super::{DropReason, UNKNOWN_AP};
use crate::engine::mac_filter::PHONE_TIMEOUT_MS;
use crate::site::{ApIndex, TUPLE_SPAN_MS};
use crate::wire::{Millis, Name};

/// With this many pending readings, a phone's oldest span is closed early.
const MAX_PENDING_READINGS: usize = 2048;
/// Beyond the rate limit, this many readings per AP and second are still accepted.
const READING_QUOTA_PER_AP: usize = 8;
/// Earlier than any record, with room for arithmetic without overflow.
const DISTANT_PAST_MS: Millis = Millis::MIN / 2;

#[derive(Clone, Debug)]
pub struct Assembler {
    /// Sorted by [`PendingReading::sort_key`].
    pub pending: ThinVec<PendingReading>,
    /// `None` unless the phone has readings without `period_ms`.
    pub profile: Option<Box<FeedProfile>>,
    /// The timestamps of the last tuple records and spans, latest arrival first.
    pub recent_times_ms: [Millis; 3],
    /// The digest of each of those tuples. An array of pairs would need padding.
    pub recent_digests: [u32; 3],
    /// The newest timestamp that has left `recent_times_ms`. Up to it, a duplicate cannot be
    /// distinguished from a new tuple.
    pub evicted_until_ms: Millis,
}

impl Default for Assembler {
    fn default() -> Self {
        Self {
            pending: ThinVec::new(),
            profile: None,
            recent_times_ms: [DISTANT_PAST_MS; 3],
            recent_digests: [0; 3],
            evicted_until_ms: DISTANT_PAST_MS,
        }
    }
}

/// Distinguishes two tuples with the same timestamp. It is stored, so it is model-independent.
fn compute_digest(rss: &[(Name<'_>, i8)]) -> u32 {
    rss.iter().fold(1, |digest: u32, (ap_name, dbm)| {
        let last_byte = ap_name.0.bytes().last().unwrap_or_default();
        digest.wrapping_mul(0x0100_0193) ^ u32::from_le_bytes([*dbm as u8, last_byte, 0, 0])
    })
}

/// Returns `cutoff_ms` if it may make a record at `ts` late, and [`DISTANT_PAST_MS`] otherwise.
/// A cutoff in the future applies only to records from the same fast clock: those that are closer
/// to the cutoff than to the wall time.
fn get_effective_cutoff(
    cutoff_ms: Millis,
    ts: Millis,
    grace_ms: Millis,
    now: Option<WallTime>,
) -> Millis {
    let is_from_other_clock = now.is_some_and(|WallTime(now_ms)| {
        cutoff_ms > now_ms + grace_ms && cutoff_ms - ts > grace_ms.max(ts - now_ms)
    });
    if is_from_other_clock { DISTANT_PAST_MS } else { cutoff_ms }
}

impl Assembler {
    /// The event time that the phone has certainly reached. It takes two tuples to advance it, so
    /// that a single future timestamp makes nothing late.
    fn compute_watermark(&self) -> Millis {
        self.recent_times_ms[0].min(self.recent_times_ms[1])
    }

    fn record_tuple(&mut self, ts: Millis, digest: u32, grace_ms: Millis) {
        let [latest_ms, previous_ms, evicted_ms] = self.recent_times_ms;
        let [latest_digest, previous_digest, _] = self.recent_digests;
        self.recent_times_ms = [ts, latest_ms, previous_ms];
        self.recent_digests = [digest, latest_digest, previous_digest];
        // A future timestamp must not become the cutoff.
        let max_plausible_ms = self.compute_watermark() + grace_ms;
        self.evicted_until_ms = [self.evicted_until_ms, evicted_ms]
            .into_iter()
            .filter(|&time_ms| time_ms <= max_plausible_ms)
            .max()
            .unwrap_or(DISTANT_PAST_MS);
    }

    /// Checks that a tuple record is neither a duplicate nor late, and records it.
    pub fn admit_tuple(
        &mut self,
        ts: Millis,
        rss: &[(Name<'_>, i8)],
        grace_ms: Millis,
        now: Option<WallTime>,
    ) -> Result<(), DropReason> {
        let digest = compute_digest(rss);
        if self.recent_times_ms.into_iter().zip(self.recent_digests).contains(&(ts, digest)) {
            return Err(DropReason::Duplicate);
        }
        let get_cutoff = |cutoff_ms| get_effective_cutoff(cutoff_ms, ts, grace_ms, now);
        if ts < get_cutoff(self.compute_watermark()) - grace_ms
            || ts <= get_cutoff(self.evicted_until_ms)
        {
            return Err(DropReason::Late);
        }
        self.record_tuple(ts, digest, grace_ms);
        Ok(())
    }

    pub fn add_reading(
        &mut self,
        new: PendingReading,
        grace_ms: Millis,
        now: Option<WallTime>,
        clock_skews: &mut ClockSkewEstimator,
    ) -> Result<(), DropReason> {
        self.check_clock_skew(&new, grace_ms, clock_skews)?;
        let span_ms = new.ts..self.start_span(&new).end_ms();
        if new.ts <= get_effective_cutoff(self.compute_watermark(), new.ts, grace_ms, now)
            || self.recent_times_ms.iter().any(|closed_ms| span_ms.contains(closed_ms))
        {
            if new.period_ms == 0 {
                self.profile.get_or_insert_default().period.record_late_reading(&new);
            }
            return Err(DropReason::Late);
        }
        if self.pending.last().is_none_or(|last| last.sort_key() < new.sort_key()) {
            self.pending.push(new);
            return Ok(());
        }
        match self.pending.binary_search_by_key(&new.sort_key(), PendingReading::sort_key) {
            Ok(_) if new.reading.ap != UNKNOWN_AP => return Err(DropReason::Duplicate),
            Ok(index) | Err(index) => self.pending.insert(index, new),
        }
        Ok(())
    }

    /// Runs the clock vote, with a tolerance for what the feed's profile explains.
    fn check_clock_skew(
        &mut self,
        new: &PendingReading,
        grace_ms: Millis,
        clock_skews: &mut ClockSkewEstimator,
    ) -> Result<(), DropReason> {
        let mut tolerance_ms = grace_ms.max(TUPLE_SPAN_MS) + Millis::from(new.period_ms);
        if new.period_ms == 0
            && self.pending.last().is_some_and(|last| last.ts - new.ts > tolerance_ms)
        {
            let profile = self.profile.get_or_insert_default();
            let offset_range_ms = profile.aps.compute_offset_range_ms();
            tolerance_ms += offset_range_ms.map_or(MAX_FRAME_SPREAD_MS, Millis::from)
                + 2 * Millis::from(profile.period.get_max_report_delay_ms(new));
        }
        check_clock_skew(&mut self.pending, new, tolerance_ms, clock_skews)
    }

    /// Whether the AP of `new` has used its quota for that second. All unknown APs share one index,
    /// so their quota is larger.
    pub fn has_reached_ap_quota(&self, new: &PendingReading) -> bool {
        let ap = new.reading.ap;
        let quota = if ap == UNKNOWN_AP { MAX_PENDING_READINGS / 4 } else { READING_QUOTA_PER_AP };
        let recent = self.pending.iter().rev().take_while(|other| other.ts / 1000 >= new.ts / 1000);
        recent.filter(|other| other.reading.ap == ap).nth(quota - 1).is_some()
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= MAX_PENDING_READINGS
    }

    pub fn get_oldest_reading(&self) -> Option<&PendingReading> {
        self.pending.first()
    }

    /// 0 unless readings without `period_ms` are considered periodic.
    pub fn get_inferred_period_ms(&self) -> u32 {
        self.profile.as_ref().map_or(0, |profile| profile.period.period_ms)
    }

    /// The latest timestamp among the pending readings and the last tuples.
    pub fn compute_newest_ts(&self) -> Millis {
        let pending_ms = self.pending.last().map_or(DISTANT_PAST_MS, |last| last.ts);
        self.recent_times_ms.into_iter().fold(pending_ms, Millis::max)
    }

    /// The span that `first` would start.
    fn start_span(&self, first: &PendingReading) -> Span {
        let period_ms =
            if first.period_ms > 0 { first.period_ms } else { self.get_inferred_period_ms() };
        Span { start_ms: first.ts, period_ms }
    }

    /// It starts with the oldest pending reading, or with early reports of the same period.
    fn find_oldest_span(&self) -> Option<Span> {
        let oldest = self.pending.first()?;
        let span = self.start_span(oldest);
        let profile = self.profile.as_ref().filter(|_| oldest.period_ms == 0 && span.period_ms > 0);
        let early = profile.and_then(|profile| profile.early_reports.first());
        let early_span = early.map(|early| Span { start_ms: early.ts, ..span });
        Some(
            early_span.filter(|it| (it.start_ms..it.end_ms()).contains(&oldest.ts)).unwrap_or(span),
        )
    }

    /// When the oldest span closes.
    pub fn compute_deadline(&self, grace_ms: Millis) -> Option<Millis> {
        Some(self.find_oldest_span()?.compute_window_end_ms(&self.pending) + grace_ms)
    }

    /// Returns the tuples of the oldest span, in time order. There are none if the inferred
    /// period changes. The span then stays open, with another deadline.
    pub fn close_oldest_span(&mut self, grace_ms: Millis) -> Option<Vec<Tuple>> {
        let oldest = *self.pending.first()?;
        // Whether a timer has removed a phone that was silent this long must make no difference.
        let silence_ms = oldest.ts - self.recent_times_ms[0];
        if silence_ms >= PHONE_TIMEOUT_MS - TUPLE_SPAN_MS
            && self.recent_times_ms[0] != DISTANT_PAST_MS
            && self.profile.take().is_some()
        {
            return Some(Vec::new());
        }
        let due_span = self.find_oldest_span()?;
        if oldest.period_ms == 0 {
            let window = slice_before(&self.pending, due_span.compute_window_end_ms(&self.pending));
            let FeedProfile { period, aps, .. } = &mut **self.profile.get_or_insert_default();
            if period.revise_before_close(window, aps) {
                return Some(Vec::new());
            }
        }
        let span = self.find_oldest_span()?;
        if span.start_ms != due_span.start_ms {
            self.profile.get_or_insert_default().early_reports.clear();
            return Some(Vec::new());
        }
        // A tuple from a fast clock must not shift the timestamps of current ones.
        let previous_ts = Some(self.recent_times_ms[0]).filter(|&ts| ts < span.end_ms());
        let tuples = match self.profile.as_deref_mut().filter(|_| oldest.period_ms == 0) {
            Some(profile) if span.period_ms == 0 => span.close_frames(
                &mut self.pending,
                profile,
                previous_ts.unwrap_or(DISTANT_PAST_MS),
            ),
            profile => vec![span.close_periodic(&mut self.pending, profile)],
        };
        if self.pending.is_empty() {
            // Frees the allocation.
            self.pending = ThinVec::new();
        }
        self.record_tuple(tuples[tuples.len() - 1].header.ts, u32::MAX, grace_ms);
        Some(tuples)
    }

    /// The AP index of each stored reading and profile. It may be [`UNKNOWN_AP`].
    pub fn iter_aps(&self) -> impl Iterator<Item = ApIndex> {
        let profiles = self.profile.iter().flat_map(|profile| &profile.aps.0);
        let early_reports = self.profile.iter().flat_map(|profile| &profile.early_reports);
        let readings = self.pending.iter().chain(early_reports);
        readings.map(|pending| pending.reading.ap).chain(profiles.map(|it| it.ap))
    }

    /// Translates the AP indices to those of another model.
    pub fn remap_aps(&mut self, find_ap: impl Fn(ApIndex) -> Option<ApIndex>) {
        let early_reports = self.profile.iter_mut().flat_map(|profile| &mut profile.early_reports);
        for pending in self.pending.iter_mut().chain(early_reports) {
            pending.reading.ap = find_ap(pending.reading.ap).unwrap_or(UNKNOWN_AP);
        }
        self.pending.sort_by_key(PendingReading::sort_key);
        if let Some(profile) = &mut self.profile {
            profile.aps.remap_aps(find_ap);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE_MS: Millis = 2000;
    const NOW: Option<WallTime> = Some(WallTime(10_000));
    const FUTURE_MS: Millis = 59 * 60_000;

    /// Offers an empty tuple at each time, and returns the times that were admitted.
    fn admit_tuples(
        assembler: &mut Assembler,
        times: &[Millis],
        now: Option<WallTime>,
    ) -> Vec<Millis> {
        let is_admitted = |&ts: &Millis| assembler.admit_tuple(ts, &[], GRACE_MS, now).is_ok();
        times.iter().copied().filter(is_admitted).collect()
    }

    #[test]
    fn future_tuples_do_not_make_current_records_late() {
        for future_count in 1..8 {
            let mut assembler = Assembler::default();
            admit_tuples(&mut assembler, &(FUTURE_MS..FUTURE_MS + future_count).collect_vec(), NOW);
            let reading = PendingReading::new(9900, 0, -50);
            let mut clock_skews = ClockSkewEstimator::default();
            assert_eq!(assembler.add_reading(reading, GRACE_MS, NOW, &mut clock_skews), Ok(()));
            let current_times = [4000, 5000, 6000, 7000, 8000, 9000];
            assert_eq!(admit_tuples(&mut assembler, &current_times, NOW), current_times);
        }
    }

    #[test]
    fn isolated_future_tuples_make_nothing_late_without_wall_time() {
        let times = [0, FUTURE_MS, 100, 200, FUTURE_MS + 1, 300, 400, 500, 600];
        assert_eq!(admit_tuples(&mut Assembler::default(), &times, None), times);
    }

    #[test]
    fn duplicates_are_dropped_even_from_a_fast_clock() {
        for (start_ms, now) in [(0, None), (0, NOW), (11_500, NOW), (FUTURE_MS, NOW)] {
            let times = [0, 300, 600, 900, 1200].map(|offset_ms| start_ms + offset_ms);
            assert_eq!(admit_tuples(&mut Assembler::default(), &times.repeat(2), now), times);
        }
    }

    #[test]
    fn reordered_tuple_is_admitted_while_distinguishable_from_a_duplicate() {
        let mut assembler = Assembler::default();
        admit_tuples(&mut assembler, &[0, 300, 600, 900, 1200], NOW);
        assert_eq!(admit_tuples(&mut assembler, &[150, 450, 450], NOW), [450]);
    }
}
