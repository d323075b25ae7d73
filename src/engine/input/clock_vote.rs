//! Detects wrong AP clocks by a vote among one phone's pending readings.

use itertools::Itertools;

use super::clock_skew::ClockSkewEstimator;
use super::pending_reading::PendingReading;
use super::{DropReason, UNKNOWN_AP};
use crate::site::TUPLE_SPAN_MS;
use crate::wire::Millis;

/// This many APs that agree on the time cannot be outvoted.
pub const CLOCK_QUORUM: usize = 3;

/// If pending readings are further ahead of `new` than `tolerance_ms`, one side's clocks
/// are wrong, and the side with more APs wins. Readings from a fast clock move back to
/// `new.ts`. A reading from a slow clock may really be old, so it is late until its AP's offset
/// has been estimated.
pub fn check_clock_skew(
    pending: &mut [PendingReading],
    new: &PendingReading,
    tolerance_ms: Millis,
    clock_skews: &mut ClockSkewEstimator,
) -> Result<(), DropReason> {
    // Arrival order carries no information across sources.
    let is_comparable =
        |other: &PendingReading| other.source == new.source && other.reading.ap != new.reading.ap;
    let is_ahead = |other: &PendingReading| {
        is_comparable(other) && other.ts - new.ts > tolerance_ms + Millis::from(other.period_ms)
    };
    let is_simultaneous =
        |other: &PendingReading| is_comparable(other) && (other.ts - new.ts).abs() < TUPLE_SPAN_MS;

    let Some(last) = pending.last() else { return Ok(()) };
    if last.ts - new.ts <= tolerance_ms {
        if is_simultaneous(last) {
            clock_skews.record_agreement(new.reading.ap);
            clock_skews.record_agreement(last.reading.ap);
        }
        return Ok(());
    }

    let mut record_error = |ap, residual_ms| {
        if ap != UNKNOWN_AP {
            clock_skews.record_error(ap, residual_ms, tolerance_ms);
        }
    };
    let ahead_count = count_aps_up_to_quorum(pending, is_ahead);
    let agreeing_count = 1 + count_aps_up_to_quorum(pending, is_simultaneous);
    if ahead_count == CLOCK_QUORUM {
        let mut readings_ahead = pending.iter().rev().filter(|other| is_ahead(other));
        let reference = readings_ahead.nth(CLOCK_QUORUM - 1).expect("a quorum of APs is ahead");
        record_error(new.reading.ap, new.ts - reference.ts);
        return Err(DropReason::Late);
    }
    if ahead_count < agreeing_count {
        let mut corrected_aps = Vec::new();
        for other in pending.iter_mut().filter(|other| is_ahead(other)) {
            // Several readings of one AP count as one error.
            let ap = other.reading.ap;
            if !corrected_aps.contains(&ap) {
                corrected_aps.push(ap);
                record_error(ap, other.ts - new.ts);
            }
            other.ts = new.ts;
        }
        pending.sort_by_key(PendingReading::sort_key);
    }
    Ok(())
}

fn count_aps_up_to_quorum(
    pending: &[PendingReading],
    predicate: impl Fn(&PendingReading) -> bool,
) -> usize {
    let matching = pending.iter().filter(|other| predicate(other));
    matching.unique_by(|other| other.reading.ap).take(CLOCK_QUORUM).count()
}
