//! The grid cells that the network scores, and the conversion of scores to a location estimate.

use burn::tensor::Tensor;
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Fix;
use super::score_filter::ScoreFilter;
use crate::site::{BuildingNames, Location, format_floor};

/// A cell that scores this far below the maximum has negligible probability, and is skipped.
const SCORE_MARGIN: f32 = 4.0;
/// Weiszfeld iterations for the geometric median.
const MEDIAN_ITERATIONS: usize = 2;
/// Within this many cell spacings the estimate acts as a mean, which can fall between cells.
/// Beyond, it acts as a median, which is robust to distant cells.
const SMOOTHING_SPACINGS: f32 = 1.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cells {
    /// Sorted by building and floor.
    pub centres: Vec<Location>,
    pub spacing_m: f32,
    /// Whether the coordinates are an embedding of labels. A point between two likely cells may
    /// then belong to an unrelated label, so estimates snap to the likeliest cell.
    pub has_synthetic_coordinates: bool,
    /// The survey's labelled locations.
    pub labels: Vec<(Location, CompactString)>,
    /// For each cell, the indices of the labels that can be nearest to a point in it.
    pub candidate_labels: Vec<Vec<u32>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub location: Location,
    /// The expected distance to the true location, under the network's own distribution.
    pub spread_m: f32,
    /// The probability of the building and floor of `location`.
    pub level_probability: f32,
    /// The cell that contains `location`.
    pub cell_index: u16,
}

/// A cell that scores within [`SCORE_MARGIN`] of the maximum.
struct Candidate {
    cell_index: u16,
    level: (u16, i16),
    weight: f32,
    /// Relative to the first cell, so that `f32` is precise enough.
    offset_m: [f32; 2],
}

impl Candidate {
    fn building(&self) -> u16 {
        self.level.0
    }

    fn compute_squared_distance(&self, [x, y]: [f32; 2]) -> f32 {
        (self.offset_m[0] - x).powi(2) + (self.offset_m[1] - y).powi(2)
    }
}

fn sum_weights(candidates: &[Candidate]) -> f32 {
    candidates.iter().map(|candidate| candidate.weight).sum()
}

/// The mean offset of `candidates`, with each one's weight multiplied by `weight_factor`.
fn compute_weighted_mean(
    candidates: &[Candidate],
    weight_factor: impl Fn(&Candidate) -> f32,
) -> [f32; 2] {
    let (mut x_sum, mut y_sum, mut weight_sum) = (0.0, 0.0, 0.0);
    for candidate in candidates {
        let weight = candidate.weight * weight_factor(candidate);
        x_sum += weight * candidate.offset_m[0];
        y_sum += weight * candidate.offset_m[1];
        weight_sum += weight;
    }
    [x_sum / weight_sum, y_sum / weight_sum]
}

impl Cells {
    /// One estimate for each of the first `row_count` rows of `scores`.
    pub fn compute_estimates(&self, scores: Tensor<2>, row_count: usize) -> Vec<Estimate> {
        let scores = scores.into_data();
        let rows =
            scores.as_slice().expect("the CPU backend stores f32").chunks(self.centres.len());
        let mut filter = ScoreFilter::new(self.centres.len());
        let mut candidates = Vec::with_capacity(64);
        let estimates = rows.take(row_count).map(|row| {
            self.find_candidates(row, &mut filter, &mut candidates);
            self.estimate_location(&candidates)
        });
        estimates.collect()
    }

    fn find_candidates(
        &self,
        scores: &[f32],
        filter: &mut ScoreFilter,
        candidates: &mut Vec<Candidate>,
    ) {
        let origin = &self.centres[0];
        candidates.clear();
        filter.for_each_near_max(scores, SCORE_MARGIN, |cell_index, excess_score| {
            let centre = &self.centres[cell_index];
            candidates.push(Candidate {
                cell_index: cell_index as u16,
                level: centre.level(),
                // Almost zero at the threshold, so that the estimate is continuous in the scores.
                weight: excess_score.exp() - 0.999,
                offset_m: [(centre.x - origin.x) as f32, (centre.y - origin.y) as f32],
            });
        });
    }

    /// Picks the likeliest floor, and the smoothed geometric median over that floor's building.
    fn estimate_location(&self, candidates: &[Candidate]) -> Estimate {
        let (level_weight, level_cells) = candidates
            .chunk_by(|left, right| left.level == right.level)
            .map(|cells| (sum_weights(cells), cells))
            .max_by(|(left, _), (right, _)| left.total_cmp(right))
            .expect("the cell with the maximum score is a candidate");
        let building_cells = candidates
            .chunk_by(|left, right| left.building() == right.building())
            .find(|cells| cells[0].building() == level_cells[0].building())
            .unwrap_or(level_cells);

        let smoothing = (SMOOTHING_SPACINGS * self.spacing_m).powi(2);
        let mut offset_m = compute_weighted_mean(level_cells, |_| 1.0);
        for _ in 0..MEDIAN_ITERATIONS {
            offset_m = compute_weighted_mean(building_cells, |cell| {
                (cell.compute_squared_distance(offset_m) + smoothing).sqrt().recip()
            });
        }
        if self.has_synthetic_coordinates {
            let likeliest_cell = level_cells.iter().max_by_key(|cell| cell.weight.to_bits());
            offset_m = likeliest_cell.map_or(offset_m, |cell| cell.offset_m);
        }

        let total_weight = sum_weights(candidates);
        let weighted_distance_sum: f32 = (candidates.iter())
            .map(|cell| cell.weight * cell.compute_squared_distance(offset_m).sqrt())
            .sum();
        let nearest_cell = (level_cells.iter())
            .min_by_key(|cell| cell.compute_squared_distance(offset_m).to_bits())
            .unwrap_or(&level_cells[0]);
        let origin = &self.centres[0];
        Estimate {
            location: Location {
                x: origin.x + f64::from(offset_m[0]),
                y: origin.y + f64::from(offset_m[1]),
                ..self.centres[usize::from(nearest_cell.cell_index)]
            },
            spread_m: weighted_distance_sum / total_weight,
            level_probability: level_weight / total_weight,
            cell_index: nearest_cell.cell_index,
        }
    }

    /// The surveyed area of all floors.
    pub fn compute_area_m2(&self) -> f32 {
        self.centres.len() as f32 * self.spacing_m.powi(2)
    }

    /// Returns an index into `labels`.
    pub fn find_nearest_label(&self, fix: &Fix) -> Option<usize> {
        let candidates = &self.candidate_labels[usize::from(fix.cell_index)];
        candidates.iter().map(|&label_index| label_index as usize).min_by_key(|&label_index| {
            let (location, _) = &self.labels[label_index];
            location.horizontal_distance_m(&fix.location).to_bits()
        })
    }

    /// The nearest surveyed label, or `building/floor` if there is none.
    pub fn find_position_id(&self, fix: &Fix, buildings: &BuildingNames) -> CompactString {
        let Location { building, floor, .. } = fix.location;
        match self.find_nearest_label(fix) {
            Some(label_index) => self.labels[label_index].1.clone(),
            None => format_floor(&buildings[usize::from(building)], floor),
        }
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::model::build_matrix;

    /// Each cell is (floor, x, probability).
    fn compute_estimate(cells: &[(i16, f64, f32)]) -> Estimate {
        let centres =
            cells.iter().map(|&(floor, x, _)| Location { building: 0, floor, x, y: 4.8e6 });
        let grid = Cells {
            centres: centres.collect(),
            spacing_m: 4.0,
            has_synthetic_coordinates: false,
            labels: vec![],
            candidate_labels: vec![],
        };
        let scores: Vec<f32> = cells.iter().map(|&(.., probability)| probability.ln()).collect();
        grid.compute_estimates(build_matrix(scores, cells.len(), &Device::flex()), 1)[0]
    }

    #[test]
    fn estimate_interpolates_between_cells() {
        let estimate = compute_estimate(&[(0, 0.0, 0.5), (0, 4.0, 0.5), (0, 90.0, 1e-6)]);
        assert!((estimate.location.x - 2.0).abs() < 0.01);
        assert!((estimate.location.y - 4.8e6).abs() < 0.01);
        assert!((estimate.spread_m - 2.0).abs() < 0.01);
    }

    #[test]
    fn estimate_is_robust_to_a_distant_cell() {
        assert!(compute_estimate(&[(0, 0.0, 0.9), (0, 100.0, 0.1)]).location.x < 1.0);
    }

    #[test]
    fn floor_with_the_highest_total_probability_is_chosen() {
        let estimate = compute_estimate(&[(0, 0.0, 0.4), (1, 0.0, 0.3), (1, 4.0, 0.3)]);
        assert_eq!(estimate.location.floor, 1);
        assert!((estimate.level_probability - 0.6).abs() < 0.01);
    }
}
