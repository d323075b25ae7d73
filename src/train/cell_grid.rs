//! Covers the surveyed floors with a bounded number of evenly spaced cells.

use compact_str::CompactString;
use itertools::Itertools;

use super::recipe::Recipe;
use crate::model::{Cells, TrainingSource};
use crate::sim::{ReferencePoint, ReferencePoints};
use crate::site::Location;

/// Scoring and decoding cells is a large part of a tuple's cost. A site therefore gets more than
/// the default number only if its cells would be further apart than [`TARGET_SPACING_M`].
const DEFAULT_CELL_LIMIT: usize = 512;
/// For [`Recipe::has_fine_cells`].
const FINE_CELL_LIMIT: usize = 1280;
const MAX_CELLS: usize = 1536;
const TARGET_SPACING_M: f32 = 7.0;
const LLOYD_ITERATIONS: usize = 4;

pub struct Grid {
    /// Sorted by building and floor.
    pub centres: Vec<Location>,
    pub spacing_m: f32,
}

/// Builds the default grid, or a larger one if its cells exceed [`TARGET_SPACING_M`].
fn build_sized_grid(points: &ReferencePoints<'_>, recipe: Recipe) -> Grid {
    let limit = if recipe.has_fine_cells { FINE_CELL_LIMIT } else { DEFAULT_CELL_LIMIT };
    let default_grid = build_grid(points, limit);
    let area_ratio = (default_grid.spacing_m / TARGET_SPACING_M).powi(2);
    let target_count = (limit as f32 * area_ratio) as usize;
    if target_count <= limit {
        return default_grid;
    }
    build_grid(points, target_count.min(MAX_CELLS))
}

/// Builds the network's output cells, and associates the survey's labels with them.
pub fn build_cells(points: &ReferencePoints<'_>, source: TrainingSource, recipe: Recipe) -> Cells {
    // Without coordinates, each label needs its own cell, and each cell needs a label.
    let is_label_survey = source == TrainingSource::Labels;
    let Grid { centres, spacing_m } = if is_label_survey {
        build_grid(points, MAX_CELLS)
    } else {
        build_sized_grid(points, recipe)
    };

    let labels = points
        .iter()
        .filter_map(|point| Some((point.location, find_majority_label(point)?.clone())))
        .collect_vec();
    // For a location within one spacing of a centre, the nearest label is at most this much further
    // from the centre than the centre's own nearest label.
    let margin_m = 2.0 * spacing_m;
    let list_candidate_labels = |centre: &Location| {
        let distances = labels
            .iter()
            .zip(0..)
            .filter(|((location, _), _)| location.level() == centre.level())
            .map(|((location, _), label_index)| {
                (location.horizontal_distance_m(centre), label_index)
            })
            .collect_vec();
        let nearest_m =
            distances.iter().map(|&(distance_m, _)| distance_m).fold(f32::MAX, f32::min);
        let is_labelled = is_label_survey || nearest_m <= margin_m;
        distances
            .into_iter()
            .filter(|&(distance_m, _)| is_labelled && distance_m <= nearest_m + margin_m)
            .map(|(_, label_index)| label_index)
            .collect()
    };
    Cells {
        candidate_labels: centres.iter().map(list_candidate_labels).collect(),
        centres,
        spacing_m,
        has_synthetic_coordinates: is_label_survey,
        labels,
    }
}

fn find_majority_label<'a>(point: &ReferencePoint<'a>) -> Option<&'a CompactString> {
    let counts = point.scans.iter().filter_map(|&scan| scan.label.as_ref()).counts();
    counts.into_iter().max_by_key(|&(label, count)| (count, label)).map(|(label, _)| label)
}

/// Covers `points` with at most `max_count` centres, except that each floor gets at least one.
pub fn build_grid(points: &ReferencePoints<'_>, max_count: usize) -> Grid {
    let floors = points.chunk_by(|a, b| a.location.level() == b.location.level());
    let max_count = max_count.max(floors.clone().count());
    let point_spacing_m = points.median_spacing_m();
    let count_centres = |min_distance_m| -> usize {
        floors.clone().map(|floor| select_centres(floor, min_distance_m, max_count).len()).sum()
    };
    let mut min_distance_m = 0.7 * point_spacing_m.max(0.25);
    while count_centres(min_distance_m) > max_count {
        min_distance_m *= 1.05;
    }
    let centres = floors
        .flat_map(|floor| {
            run_lloyd_iterations(floor, select_centres(floor, min_distance_m, max_count))
        })
        .collect();
    Grid { centres, spacing_m: (1.2 * min_distance_m).max(point_spacing_m) }
}

/// Greedily selects points that are at least `min_distance_m` apart. It stops once it has more than
/// `max_count`.
fn select_centres(
    floor_points: &[ReferencePoint<'_>],
    min_distance_m: f32,
    max_count: usize,
) -> Vec<Location> {
    let mut centres: Vec<Location> = Vec::new();
    for point in floor_points {
        if centres.len() > max_count {
            break;
        }
        if centres
            .iter()
            .all(|centre| centre.horizontal_distance_m(&point.location) >= min_distance_m)
        {
            centres.push(point.location);
        }
    }
    centres
}

/// Repeatedly moves each centre to the mean of the points that are nearest to it (k-means).
fn run_lloyd_iterations(
    floor_points: &[ReferencePoint<'_>],
    mut centres: Vec<Location>,
) -> Vec<Location> {
    for _ in 0..LLOYD_ITERATIONS {
        let mut means = centres.clone();
        let mut point_counts = vec![0.0_f32; centres.len()];
        for point in floor_points {
            let index = find_nearest_centre(&centres, &point.location);
            point_counts[index] += 1.0;
            means[index] = means[index].interpolate(&point.location, point_counts[index].recip());
        }
        centres = means;
    }
    centres
}

fn find_nearest_centre(centres: &[Location], location: &Location) -> usize {
    centres
        .iter()
        .position_min_by_key(|centre| centre.horizontal_distance_m(location).to_bits())
        .unwrap_or_default()
}
