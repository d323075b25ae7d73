//! Bounds the work that one phone ID can cause, without starving the legitimate transmitter.

use itertools::Itertools;

use crate::model::normalize_rss;
use crate::site::Reading;
use crate::wire::Millis;

/// Similarity is quantized to this many levels, which bounds the excess tuples admitted per second.
const SIMILARITY_LEVELS: f32 = 64.0;
/// A step back by more than this many seconds is attributed to another clock, not to reordering.
const MAX_REORDERING_S: i8 = 4;

/// A fixed-window counter over seconds of event time.
#[derive(Clone, Debug, Default)]
pub struct PhoneRateLimiter {
    /// The newest second. Only differences matter, so it may wrap.
    pub newest_second: u16,
    /// The newest second among the records behind `newest_second`, so that a record from the future
    /// does not freeze the window.
    pub lagging_second: u8,
    pub record_count: u16,
    /// The highest similarity level among this window's excess tuples.
    pub max_similarity_level: u8,
}

impl PhoneRateLimiter {
    /// Counts a record, and returns whether its window now has more than `limit` records.
    pub fn count_record(&mut self, ts: Millis, limit: u16) -> bool {
        if self.advance_window((ts / 1000) as u16) {
            self.record_count = 0;
            self.max_similarity_level = 0;
        }
        self.record_count = self.record_count.saturating_add(1);
        self.record_count > limit
    }

    /// Returns whether `second` starts a new window.
    fn advance_window(&mut self, second: u16) -> bool {
        if self.record_count == 0 {
            self.newest_second = second;
            self.lagging_second = second as u8;
        }
        let step_s = second.wrapping_sub(self.newest_second) as i16;
        if step_s > 0 {
            self.lagging_second = self.newest_second as u8;
            self.newest_second = second;
        }
        if step_s >= 0 {
            return step_s > 0;
        }
        let lagging_step_s = (second as u8).wrapping_sub(self.lagging_second) as i8;
        if !(-MAX_REORDERING_S..=0).contains(&lagging_step_s) {
            self.lagging_second = second as u8;
        }
        lagging_step_s > 0
    }

    /// Admits a tuple beyond the limit if it is more similar to `victim_readings` than any earlier
    /// one in this window. So only a fake from the victim's own location can displace its tuple.
    pub fn admit_excess_tuple(
        &mut self,
        readings: &[Reading],
        victim_readings: &[Reading],
    ) -> bool {
        let level = (compute_similarity(readings, victim_readings) * SIMILARITY_LEVELS) as u8;
        let is_most_similar = level > self.max_similarity_level;
        self.max_similarity_level = self.max_similarity_level.max(level);
        is_most_similar
    }
}

/// The weighted Jaccard similarity of the normalized RSS of two tuples that are sorted by AP.
fn compute_similarity(first: &[Reading], second: &[Reading]) -> f32 {
    let get_weight = |reading: &Reading| normalize_rss(reading.dbm);
    let mut intersection = 0.0;
    let mut union = f32::MIN_POSITIVE;
    for pair in first.iter().merge_join_by(second, |left, right| left.cmp_by_ap(right)) {
        let (first_weight, second_weight) = pair.map_any(get_weight, get_weight).or_default();
        intersection += first_weight.min(second_weight);
        union += first_weight.max(second_weight);
    }
    intersection / union
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_S: Millis = 1_700_000_000;
    const LIMIT: u16 = 10;

    fn count_admitted(seconds: impl Iterator<Item = Millis>) -> usize {
        let mut limiter = PhoneRateLimiter::default();
        seconds.filter(|second| !limiter.count_record((START_S + second) * 1000, LIMIT)).count()
    }

    #[test]
    fn alternating_timestamps_do_not_reset_the_limit() {
        for seconds in [&[0, 1][..], &[1, 0], &[0, 1, 2], &[0, 30], &[0, 3540]] {
            let admitted_count = count_admitted(seconds.iter().copied().cycle().take(1000));
            let expected = usize::from(LIMIT)..=usize::from(LIMIT) + seconds.len();
            assert!(expected.contains(&admitted_count), "{admitted_count} admitted of {seconds:?}");
        }
    }

    #[test]
    fn future_timestamps_do_not_freeze_the_window() {
        for future in [[20, 20], [100, 101], [3540, 3541], [3541, 3540], [31_536_000, 60]] {
            let current = (0..200).flat_map(|second| [second; 4]);
            assert_eq!(count_admitted(future.into_iter().chain(current)), 802, "{future:?}");
        }
    }
}
