//! A reading (one AP's RSS), and the averaging of readings into a tuple.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::ApIndex;
use crate::wire::Millis;

/// On a feed without a reporting period, a phone's readings within this span of the first form one
/// tuple.
pub const TUPLE_SPAN_MS: Millis = 1000;

/// Packed into 3 bytes, because each phone stores dozens of readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(C, packed)]
pub struct Reading {
    pub ap: ApIndex,
    pub dbm: i8,
}

impl Reading {
    /// Compares by AP index, which is the order within a tuple.
    pub fn cmp_by_ap(&self, other: &Self) -> Ordering {
        // A packed field must be copied, since it cannot be borrowed.
        let (own_ap, other_ap) = (self.ap, other.ap);
        own_ap.cmp(&other_ap)
    }
}

/// Builds a tuple: one reading per AP with the mean RSS, sorted by AP index.
pub fn average_per_ap(mut readings: Vec<Reading>) -> Vec<Reading> {
    if readings.is_sorted_by(|a, b| a.ap < b.ap) {
        return readings;
    }
    readings.sort_unstable_by_key(|reading| reading.ap);
    let average = |group: &[Reading]| {
        let sum_dbm: f32 = group.iter().map(|reading| f32::from(reading.dbm)).sum();
        // The mean is negative and the cast truncates towards zero, so this rounds to nearest.
        Reading { ap: group[0].ap, dbm: (sum_dbm / group.len() as f32 - 0.5) as i8 }
    };
    readings.chunk_by(|a, b| a.ap == b.ap).map(average).collect()
}
