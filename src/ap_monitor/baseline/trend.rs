//! Extracts the long-term trend of a time series with sliding-window filters.

use std::collections::VecDeque;

use crate::ap_monitor::calendar::SLOT_MS;
use crate::stats::median;
use crate::wire::{DAY_MS, HOUR_MS, Millis};

const MEDIAN_RADIUS_MS: Millis = 12 * HOUR_MS;
/// Dips of up to twice this duration are filled.
const CLOSING_RADIUS_MS: Millis = 2 * DAY_MS;

#[derive(Clone, Copy)]
pub struct SeriesPoint {
    pub ts: Millis,
    pub value: f32,
}

/// Computes a trend that follows growth and lasting steps, but not dips that end within days: a
/// running median, followed by a morphological closing (a running maximum, then a minimum).
///
/// The closing also raises the trend by its own noise, and by growth at the start of the series.
/// It is therefore applied only where it adds more than `min_dip_depth`.
pub fn compute_trend(points: &[SeriesPoint], min_dip_depth: f32) -> Vec<SeriesPoint> {
    let medians = apply_rank_filter(points, MEDIAN_RADIUS_MS, |sorted| sorted[sorted.len() / 2]);
    let maxima = apply_rank_filter(&medians, CLOSING_RADIUS_MS, |sorted| sorted[sorted.len() - 1]);
    let closing = apply_rank_filter(&maxima, CLOSING_RADIUS_MS, |sorted| sorted[0]);
    medians
        .into_iter()
        .zip(closing)
        .map(
            |(median, closed)| {
                if closed.value - median.value > min_dip_depth { closed } else { median }
            },
        )
        .collect()
}

/// Replaces each value with the one that `select` takes from the sorted values around it.
/// `radius_ms` is converted to a number of points, so that a gap does not shorten one side.
fn apply_rank_filter(
    points: &[SeriesPoint],
    radius_ms: Millis,
    select: impl Fn(&VecDeque<f32>) -> f32,
) -> Vec<SeriesPoint> {
    let spacing_ms = median(points.windows(2).map(|pair| (pair[1].ts - pair[0].ts) as f32));
    let radius = (radius_ms as f32 / spacing_ms.unwrap_or_default().max(SLOT_MS as f32)) as usize;
    let mut sorted_window = VecDeque::new();
    let mut window_end = 0;
    let mut filtered = Vec::with_capacity(points.len());
    for (index, point) in points.iter().enumerate() {
        for entering in &points[window_end..points.len().min(index + radius + 1)] {
            let rank = sorted_window.partition_point(|&value| value < entering.value);
            sorted_window.insert(rank, entering.value);
            window_end += 1;
        }
        if let Some(leaving_index) = index.checked_sub(radius + 1) {
            let rank = sorted_window.partition_point(|&value| value < points[leaving_index].value);
            sorted_window.remove(rank);
        }
        filtered.push(SeriesPoint { ts: point.ts, value: select(&sorted_window) });
    }
    filtered
}
