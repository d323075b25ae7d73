//! Collects the windows (T x W images) of one batch, and locates them in one pass of the network.

use std::mem;
use std::sync::Arc;

use super::embedding_cache::EmbeddingCache;
use crate::engine::mac_filter::Row;
use crate::model::{BATCH_SIZE, Fix, Model, PoolingInput, compute_embeddings};
use crate::site::Reading;
use crate::wire::Millis;

/// A row whose embedding has left the cache, and must be recomputed.
struct UncachedRow {
    window_index: usize,
    row_index: usize,
    age_ms: Millis,
    readings: Arc<[Reading]>,
}

pub struct WindowBatch {
    rows_per_window: usize,
    window_count: usize,
    input: PoolingInput,
    uncached_rows: Vec<UncachedRow>,
}

impl WindowBatch {
    pub fn new(rows_per_window: usize) -> Self {
        Self {
            rows_per_window,
            window_count: 0,
            input: PoolingInput::new(BATCH_SIZE, rows_per_window),
            uncached_rows: Vec::new(),
        }
    }

    /// Adds a window of `rows`, newest first, and returns its index.
    pub fn push(&mut self, rows: &[&Row], cache: &EmbeddingCache) -> usize {
        let window_index = self.window_count;
        self.window_count += 1;
        for (row_index, row) in rows.iter().enumerate() {
            let age_ms = rows[0].ts - row.ts;
            match cache.get(row.cache_key) {
                Some(embedding) => self.input.set_row(window_index, row_index, age_ms, embedding),
                None => {
                    let readings = row.readings.clone();
                    self.uncached_rows.push(UncachedRow {
                        window_index,
                        row_index,
                        age_ms,
                        readings,
                    });
                }
            }
        }
        window_index
    }

    /// Returns the fixes by window index, and empties the batch.
    pub fn locate_all(&mut self, model: &Model) -> Vec<Fix> {
        if self.window_count == 0 {
            return Vec::new();
        }
        let mut input =
            mem::replace(&mut self.input, PoolingInput::new(BATCH_SIZE, self.rows_per_window));
        let tuples: Vec<&[Reading]> = self.uncached_rows.iter().map(|row| &*row.readings).collect();
        let embeddings = compute_embeddings(&model.network, &tuples);
        for (row, embedding) in self.uncached_rows.drain(..).zip(&embeddings) {
            input.set_row(row.window_index, row.row_index, row.age_ms, embedding);
        }
        let scores = model.network.score_cells(model.network.pool_windows(input));
        let estimates = model.cells.compute_estimates(scores, mem::take(&mut self.window_count));
        estimates.into_iter().map(|estimate| model.calibration.compute_fix(estimate)).collect()
    }
}
