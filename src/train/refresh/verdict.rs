//! Decides whether one AP has changed, by two votes that must agree.
//!
//! In one, each phone has a vote, so a single phone cannot decide it however much it sends. In the
//! other, each time slot has a vote, so a burst of phone IDs cannot.

use itertools::Itertools;

use super::fingerprints::Comparison;
use crate::stats::{mean, median, quantile};

/// A vote needs this many comparisons,
const MIN_COMPARISONS: usize = 20;
/// and this many phones, unless the traffic has fewer in total.
pub const MIN_PHONES: usize = 3;
/// An AP is absent if at most this fraction of the tuples in its own area have it.
const MAX_ABSENT_DETECTION_RATE: f32 = 0.2;
/// An AP has moved if it is this much weaker in its own area, and this much stronger where it is now
/// strongest: in the readings above this quantile.
const MIN_MOVE_DB: f32 = 8.0;
const STRONGEST_QUANTILE: f32 = 0.9;
/// An AP that is this much stronger has more likely moved closer.
const MAX_POWER_INCREASE_DB: f32 = 15.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApChange {
    /// It is not heard where the survey heard it best.
    Absent,
    Moved,
    Power {
        offset_db: i8,
    },
}

/// Votes on the values that `get_value` returns. The result is the one of the two medians that is
/// closer to 0, which means no change. It is 0 if their signs differ, or if there are too few values.
fn vote(
    comparisons: &[Comparison],
    min_phone_count: usize,
    get_value: impl Fn(&Comparison) -> Option<f32>,
) -> f32 {
    let values = comparisons.iter().filter_map(|it| Some((it, get_value(it)?))).collect_vec();
    let phone_count = values.iter().map(|(it, _)| it.phone_index).unique().count();
    if values.len() < MIN_COMPARISONS || phone_count < min_phone_count {
        return 0.0;
    }
    let voter_keys: [fn(&Comparison) -> i64; 2] = [|it| it.phone_index as i64, |it| it.slot];
    let [by_phone, by_slot] = voter_keys.map(|get_key| {
        let groups = values.iter().map(|&(it, value)| (get_key(it), value)).into_group_map();
        median(groups.into_values().filter_map(mean)).unwrap_or(0.0)
    });
    by_phone.clamp(by_slot.min(0.0), by_slot.max(0.0))
}

/// `phone_count` is that of the whole traffic.
pub fn judge_ap(
    comparisons: &[Comparison],
    phone_count: usize,
    min_power_change_db: f32,
) -> Option<ApChange> {
    let min_phone_count = phone_count.min(MIN_PHONES);
    let miss_rate = vote(comparisons, min_phone_count, |it| {
        it.is_in_own_area.then(|| it.reading.is_none().into())
    });
    let vote_on_excess = |is_included: &dyn Fn(&Comparison, i8) -> bool| {
        vote(comparisons, min_phone_count, |it| {
            it.reading.filter(|&(dbm, _)| is_included(it, dbm)).map(|(_, excess_db)| excess_db)
        })
    };
    let readings_dbm = comparisons.iter().filter_map(|it| Some(f32::from(it.reading?.0)));
    let strong_dbm = quantile(readings_dbm, STRONGEST_QUANTILE).unwrap_or(0.0);
    let is_strong_elsewhere =
        vote_on_excess(&|it, dbm| !it.is_in_own_area && f32::from(dbm) >= strong_dbm)
            >= MIN_MOVE_DB;
    let is_absent = miss_rate >= 1.0 - MAX_ABSENT_DETECTION_RATE;
    let is_weaker = vote_on_excess(&|it, _| it.is_in_own_area) <= -MIN_MOVE_DB;
    let offset_db = vote_on_excess(&|it, _| it.is_expected);

    if (is_strong_elsewhere && (is_absent || is_weaker)) || offset_db > MAX_POWER_INCREASE_DB {
        Some(ApChange::Moved)
    } else if is_absent {
        Some(ApChange::Absent)
    } else {
        (offset_db.abs() >= min_power_change_db)
            .then_some(ApChange::Power { offset_db: offset_db.round() as i8 })
    }
}
