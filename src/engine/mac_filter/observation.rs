//! A located tuple: the unit that the tracker associates, unless the feed is periodic.

use std::sync::Arc;

use itertools::Itertools;

use crate::engine::positioning::CacheKey;
use crate::model::{Fix, LocatedTuple};
use crate::site::Reading;
use crate::wire::Millis;

/// One row of a phone's T x W image.
#[derive(Clone, Debug)]
pub struct Row {
    pub ts: Millis,
    /// Sorted by AP. Hypotheses share them.
    pub readings: Arc<[Reading]>,
    /// The key of the row's embedding. It is not stored.
    pub cache_key: CacheKey,
}

impl Row {
    /// The weighted mean with a `newer` row. An AP that only one of them has keeps its RSS.
    pub fn average_with(&self, newer: &Self, newer_weight: f32) -> Self {
        let pairs = self
            .readings
            .iter()
            .merge_join_by(&*newer.readings, |left, right| left.cmp_by_ap(right));
        let readings = pairs.map(|pair| {
            pair.map_any(Reading::clone, Reading::clone).reduce(|older, newer| {
                let difference_db = f32::from(newer.dbm) - f32::from(older.dbm);
                Reading {
                    dbm: (f32::from(older.dbm) + newer_weight * difference_db).round() as i8,
                    ..older
                }
            })
        });
        Self { ts: newer.ts, readings: readings.collect(), cache_key: CacheKey::default() }
    }
}

/// A tuple, and the network's fix for that tuple alone.
#[derive(Clone, Debug)]
pub struct Observation {
    pub row: Row,
    pub fix: Fix,
}

impl Observation {
    pub fn as_located_tuple(&self) -> LocatedTuple<'_> {
        LocatedTuple { ts: self.row.ts, readings: &self.row.readings, fix: &self.fix }
    }
}

/// The absolute difference, because two transmitters' records may arrive out of order.
pub fn compute_interval_s(first_ms: Millis, second_ms: Millis) -> f32 {
    first_ms.abs_diff(second_ms) as f32 / 1000.0
}
