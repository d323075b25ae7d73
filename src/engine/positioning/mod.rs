//! The positioning stage: runs the network, first on single tuples for the MAC filter, and then on
//! each phone's window of accepted tuples for its position.

mod embedding_cache;
mod window_batch;

use std::sync::Arc;

use smallvec::SmallVec;

pub use self::embedding_cache::CacheKey;
use self::embedding_cache::EmbeddingCache;
use self::window_batch::WindowBatch;
use super::ap_filter::FilteredTuple;
use super::context::Context;
use super::mac_filter::{
    AssociatedReports, HypothesisTracker, Observation, ObservedCluster, ObservedTuple,
    PositionRequest, PositionTrust, ReportSplit, Row,
};
use super::prefetch::prefetch;
use super::settings::{MAX_WINDOW_TUPLES, Settings};
use super::state::Phone;
use crate::model::{Fix, Model, ReadingCluster, run_inference};
use crate::site::Reading;
use crate::wire::Millis;

/// The network's output for one row on its own.
pub struct LocatedRow {
    fix: Fix,
    cache_key: CacheKey,
}

/// A position that is emitted at the end of its batch.
pub enum PendingPosition {
    Unknown,
    Located { fix: PendingFix, window: WindowSummary, trust: PositionTrust },
}

pub struct WindowSummary {
    pub newest_readings: Arc<[Reading]>,
    pub row_count: usize,
}

pub enum PendingFix {
    Ready(Fix),
    /// An index into the result of [`Positioner::locate_windows`].
    Window(usize),
}

impl PendingFix {
    pub fn resolve<'a>(&'a self, window_fixes: &'a [Fix]) -> &'a Fix {
        match self {
            Self::Ready(fix) => fix,
            Self::Window(index) => &window_fixes[*index],
        }
    }
}

pub struct Positioner {
    window_tuples: usize,
    cache: EmbeddingCache,
    windows: WindowBatch,
}

impl Positioner {
    pub fn new(window_tuples: usize) -> Self {
        Self {
            window_tuples,
            cache: EmbeddingCache::default(),
            windows: WindowBatch::new(window_tuples),
        }
    }

    /// Prefetches the rows of a phone's window, which are scattered in memory, while the batch fills.
    pub fn prefetch_window(&self, tracker: &HypothesisTracker) {
        for row in tracker.get_victim().into_iter().flat_map(|victim| &victim.window) {
            prefetch(&*row.readings);
            if let Some(embedding) = self.cache.get(row.cache_key) {
                prefetch(embedding);
            }
        }
    }

    /// Locates each row on its own, and caches its embedding. `phone_count` sizes the cache.
    pub fn locate_rows(
        &mut self,
        rows: &[&[Reading]],
        phone_count: usize,
        context: &Context,
    ) -> std::vec::IntoIter<LocatedRow> {
        let model = &context.model;
        let inference = run_inference(&model.network, &model.cells, rows);
        self.cache.adjust_capacity(phone_count * self.window_tuples);
        let outputs = inference.embeddings.iter().zip(inference.estimates);
        let located_rows = outputs.map(|(embedding, estimate)| LocatedRow {
            fix: model.calibration.compute_fix(estimate),
            cache_key: self.cache.insert(embedding),
        });
        located_rows.collect::<Vec<_>>().into_iter()
    }

    /// Queues the requested window for the next [`Self::locate_windows`].
    pub fn queue_position(
        &mut self,
        request: PositionRequest,
        settings: &Settings,
    ) -> PendingPosition {
        let PositionRequest::Window { window, newest_fix, trust } = request else {
            return PendingPosition::Unknown;
        };
        let rows: SmallVec<&Row, MAX_WINDOW_TUPLES> = (window.iter())
            .take(self.window_tuples)
            .filter(|row| (0..=settings.window_ms()).contains(&(window[0].ts - row.ts)))
            .collect();
        let fix = match newest_fix {
            // Pooling a single row yields that row.
            Some(fix) if rows.len() == 1 => PendingFix::Ready(fix),
            _ => PendingFix::Window(self.windows.push(&rows, &self.cache)),
        };
        let window = WindowSummary {
            newest_readings: Arc::clone(&window[0].readings),
            row_count: rows.len(),
        };
        PendingPosition::Located { fix, window, trust }
    }

    /// Returns a fix for each queued window, and empties the queue.
    pub fn locate_windows(&mut self, model: &Model) -> Vec<Fix> {
        self.windows.locate_all(model)
    }
}

/// Pairs `readings` with the next of `located_rows`, unless they are empty.
fn take_observation(
    ts: Millis,
    readings: Vec<Reading>,
    located_rows: &mut impl Iterator<Item = LocatedRow>,
) -> Option<Observation> {
    if readings.is_empty() {
        return None;
    }
    let LocatedRow { fix, cache_key } = located_rows.next()?;
    Some(Observation { row: Row { ts, readings: readings.into(), cache_key }, fix })
}

/// Pairs each transmitter's readings in `reports` with the next of `located_rows`.
pub fn locate_reports(
    AssociatedReports { due_alerts, split }: AssociatedReports<Vec<Reading>>,
    ts: Millis,
    located_rows: &mut impl Iterator<Item = LocatedRow>,
) -> AssociatedReports<Option<Observation>> {
    let split = split.map(|ReportSplit { victim, attacker, fake_count }| ReportSplit {
        victim: take_observation(ts, victim, located_rows),
        attacker: take_observation(ts, attacker, located_rows),
        fake_count,
    });
    AssociatedReports { due_alerts, split }
}

/// Pairs each non-empty cluster of `tuple` with the next of `located_rows`.
pub fn locate_clusters(
    tuple: FilteredTuple,
    located_rows: &mut impl Iterator<Item = LocatedRow>,
) -> ObservedTuple {
    let header = tuple.header;
    let mut locate_cluster = |ReadingCluster { readings, suspects }| {
        Some(ObservedCluster {
            observation: take_observation(header.ts, readings, located_rows)?,
            suspects,
        })
    };
    ObservedTuple {
        header,
        primary: locate_cluster(tuple.primary),
        secondary: (tuple.secondary)
            .and_then(|(cluster, confidence)| Some((locate_cluster(cluster)?, confidence))),
    }
}

/// Replaces the fixes of decoded `phones` that another model computed.
pub fn recompute_fixes<'a>(phones: impl Iterator<Item = &'a mut Phone>, model: &Model) {
    let (rows, fixes): (Vec<&[Reading]>, Vec<&mut Fix>) =
        phones.flat_map(|phone| phone.tracker.iter_stale_fixes()).unzip();
    let inference = run_inference(&model.network, &model.cells, &rows);
    for (fix, estimate) in fixes.into_iter().zip(inference.estimates) {
        *fix = model.calibration.compute_fix(estimate);
    }
}
