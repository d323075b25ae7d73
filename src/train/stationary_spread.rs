//! Measures how far the fix of a phone shifts while the phone stays at one point.

use itertools::Itertools;

use crate::model::{Cells, Network, run_inference};
use crate::sim::ReferencePoints;
use crate::stats::quantile;

const MAX_PAIRS_PER_POINT: usize = 20;
const QUANTILE: f32 = 0.9;

/// Pairs scans from the first and the second half of each point's, which often differ in the phone or
/// its orientation. Returns `None` if no point has two scans.
pub fn measure_stationary_spread_m(
    points: &ReferencePoints<'_>,
    network: &Network,
    cells: &Cells,
) -> Option<f32> {
    let pairs = points.iter().flat_map(|point| {
        let (first_half, second_half) = point.scans.split_at(point.scans.len() / 2);
        let step = first_half.len().div_ceil(MAX_PAIRS_PER_POINT).max(1);
        first_half.iter().zip(second_half).step_by(step)
    });
    let tuples = pairs.flat_map(|(a, b)| [&a.readings[..], &b.readings]).collect_vec();
    let estimates = run_inference(network, cells, &tuples).estimates;
    let distances_m =
        estimates.iter().tuples().map(|(a, b)| a.location.horizontal_distance_m(&b.location));
    quantile(distances_m, QUANTILE)
}
