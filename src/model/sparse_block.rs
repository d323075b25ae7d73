//! Splits a sparse image into blocks of consecutive rows, each without its all-zero columns.
//!
//! A tuple contains a few dozen of a site's APs, so the first convolution then costs about as much
//! for 4,000 APs as for 400.

use std::iter;

use fixedbitset::FixedBitSet;

use super::signal::compute_pixels;
use crate::site::Reading;

/// burn multiplies narrower matrices with another kernel, which rounds differently.
const MIN_COLUMNS: usize = 3;

pub struct SparseBlock {
    /// The indices of the image columns (APs) that the block keeps, ascending.
    pub columns: Vec<i64>,
    /// Row-major, with `columns.len()` values per row.
    pub pixels: Vec<f32>,
}

/// Each block has as many rows as fit in `max_columns`, and at least one.
pub fn split_into_blocks<'a>(
    mut rows: &'a [&'a [Reading]],
    image_width: usize,
    max_columns: usize,
) -> impl Iterator<Item = SparseBlock> {
    let mut used_aps = FixedBitSet::with_capacity(image_width);
    let mut block_column_by_ap = vec![0; image_width];
    iter::from_fn(move || {
        used_aps.clear();
        let mut column_count = 0;
        let fitting_rows = rows.iter().enumerate().take_while(|&(row_index, row)| {
            let iter_aps = || row.iter().map(|reading| usize::from(reading.ap));
            column_count += iter_aps().filter(|&ap| !used_aps.contains(ap)).count();
            let fits = row_index == 0 || column_count <= max_columns;
            if fits {
                used_aps.extend(iter_aps());
            }
            fits
        });
        let block_rows = rows.split_off(..fitting_rows.count()).filter(|rows| !rows.is_empty())?;
        if used_aps.count_ones(..) < MIN_COLUMNS {
            used_aps.insert_range(..MIN_COLUMNS.min(image_width));
        }
        let mut columns = Vec::with_capacity(column_count);
        for ap in used_aps.ones() {
            block_column_by_ap[ap] = columns.len() as u16;
            columns.push(ap as i64);
        }
        let mut pixels = vec![0.0; block_rows.len() * columns.len()];
        for (row, readings) in pixels.chunks_exact_mut(columns.len()).zip(block_rows) {
            compute_pixels(readings)
                .for_each(|(ap, pixel)| row[usize::from(block_column_by_ap[ap])] = pixel);
        }
        Some(SparseBlock { columns, pixels })
    })
}
