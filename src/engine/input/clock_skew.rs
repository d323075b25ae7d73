//! Estimates the offset of each AP's clock.
//!
//! The only evidence is one phone's readings that are out of order by more than the grace period.
//! Input that is in time order for each phone therefore is never corrected.

use foldhash::HashMap;

use crate::site::ApIndex;
use crate::wire::Millis;

/// An offset changes after this many consecutive errors of one sign. Fewer may be delivery delays.
const ERRORS_PER_UPDATE: usize = 3;

#[derive(Default)]
pub struct ClockSkewEstimator {
    clocks: HashMap<ApIndex, ApClock>,
    /// Whether `clocks` has changed since it was last reported as a state change.
    pub is_dirty: bool,
}

#[derive(Default)]
pub struct ApClock {
    /// Positive if the clock is ahead.
    pub offset_ms: Millis,
    /// The errors that remain after correcting by `offset_ms`.
    pub residuals_ms: Vec<Millis>,
}

impl FromIterator<(ApIndex, ApClock)> for ClockSkewEstimator {
    fn from_iter<Clocks: IntoIterator<Item = (ApIndex, ApClock)>>(clocks: Clocks) -> Self {
        Self { clocks: clocks.into_iter().collect(), is_dirty: false }
    }
}

impl ClockSkewEstimator {
    /// The clocks that have an offset, or errors that may lead to one.
    pub fn iter(&self) -> impl Iterator<Item = (ApIndex, &ApClock)> {
        let clocks = self.clocks.iter().map(|(&ap, clock)| (ap, clock));
        clocks.filter(|(_, clock)| clock.offset_ms != 0 || !clock.residuals_ms.is_empty())
    }

    pub fn get_offset_ms(&self, ap: ApIndex) -> Millis {
        self.clocks.get(&ap).map_or(0, |clock| clock.offset_ms)
    }

    pub fn count_skewed_aps(&self) -> usize {
        self.clocks.values().filter(|clock| clock.offset_ms != 0).count()
    }

    /// Records that the AP's corrected timestamp matched those of other APs.
    pub fn record_agreement(&mut self, ap: ApIndex) {
        if let Some(clock) = self.clocks.get_mut(&ap) {
            self.is_dirty |= !clock.residuals_ms.is_empty();
            clock.residuals_ms.clear();
        }
    }

    /// Records that the AP's corrected timestamp was `residual_ms` ahead of other APs'. A resulting
    /// offset within `tolerance_ms` becomes 0.
    pub fn record_error(&mut self, ap: ApIndex, residual_ms: Millis, tolerance_ms: Millis) {
        self.is_dirty = true;
        let clock = self.clocks.entry(ap).or_default();
        clock.residuals_ms.retain(|earlier_ms| earlier_ms.signum() == residual_ms.signum());
        clock.residuals_ms.push(residual_ms);
        if clock.residuals_ms.len() == ERRORS_PER_UPDATE {
            clock.residuals_ms.sort_unstable();
            let offset_ms = clock.offset_ms + clock.residuals_ms[ERRORS_PER_UPDATE / 2];
            *clock = ApClock {
                offset_ms: if offset_ms.abs() > tolerance_ms { offset_ms } else { 0 },
                residuals_ms: Vec::new(),
            };
        }
    }
}
