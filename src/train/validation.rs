//! Holds scans out of training, and calibrates and measures the validation network on them.

use std::collections::{BTreeSet, HashSet};

use compact_str::CompactString;
use itertools::Itertools;
use rand::seq::SliceRandom;

use super::confusion::{Confusion, find_confusions};
use super::recipe::Recipe;
use super::{label_embedding, synthetic_survey};
use crate::model::{
    Calibration, Cells, Estimate, Network, Refinement, TrainingSource, run_inference,
};
use crate::sim::{ReferencePoints, SeededRng};
use crate::site::{BuildingNames, Scan};
use crate::stats::{mean, median, percent_true, quantile};

/// A generated survey defines its own split, through these two values of [`Scan::phone`].
pub const TRAINING_PHONE: &str = "training";
pub const HELD_OUT_PHONE: &str = "held out";
/// One in this many scans is held out.
const HELD_OUT_DIVISOR: usize = 6;
/// With at least this many distinct phones or walks, whole ones are held out.
const MIN_WALKS_TO_SPLIT_BY_WALK: usize = 30;
/// The fraction of true locations that the confidence radius must contain.
const RADIUS_COVERAGE: f32 = 0.9;
/// Even a confident estimate has an error, so this fraction of the median spread is added to each.
const SPREAD_OFFSET_FRACTION: f32 = 0.5;

/// The validation network's accuracy on single held-out scans.
#[derive(Clone, Debug)]
pub struct ValidationMetrics {
    pub scan_count: usize,
    pub mean_error_m: f32,
    pub median_error_m: f32,
    pub floor_accuracy_percent: f32,
    /// Over the scans whose label also occurs in the training set. `None` if there are none.
    pub label_accuracy_percent: Option<f32>,
    pub confusions: Vec<Confusion>,
    /// What was chosen on the held-out scans.
    pub recipe: Recipe,
    pub is_refined: bool,
}

#[derive(Clone, Copy)]
pub struct HeldOutScan<'a> {
    pub point_index: usize,
    pub scan: &'a Scan,
}

#[derive(Default)]
pub struct ScanSplit<'a> {
    pub training: Vec<&'a Scan>,
    pub held_out: Vec<HeldOutScan<'a>>,
}

impl<'a> ScanSplit<'a> {
    pub fn new(points: &ReferencePoints<'a>, source: TrainingSource, rng: &mut SeededRng) -> Self {
        match source {
            TrainingSource::Coordinates => Self::from_random_groups(points, rng),
            TrainingSource::Labels | TrainingSource::ApPositions => {
                Self::from_predicate(points, |_, scan| scan.phone == HELD_OUT_PHONE)
            }
        }
    }

    /// Scans of one point or one walk are near duplicates, so they are held out as a group.
    fn from_random_groups(points: &ReferencePoints<'a>, rng: &mut SeededRng) -> Self {
        let walk_count = iter_scans(points).map(|(_, scan)| &scan.phone).unique().count();
        let to_group_key = |point_index: usize, scan: &'a Scan| {
            let is_walk = walk_count >= MIN_WALKS_TO_SPLIT_BY_WALK && !scan.phone.is_empty();
            if is_walk { (0, scan.phone.as_str()) } else { (point_index, "") }
        };
        let group_sizes =
            iter_scans(points).counts_by(|(point_index, scan)| to_group_key(point_index, scan));
        let mut groups = group_sizes.into_iter().sorted().collect_vec();
        groups.shuffle(rng);
        // One group always remains for training.
        groups.pop();
        let target_count = iter_scans(points).count().div_ceil(HELD_OUT_DIVISOR);
        let mut held_out_keys = BTreeSet::new();
        let mut held_out_count = 0;
        while held_out_count < target_count
            && let Some((key, scan_count)) = groups.pop()
        {
            held_out_keys.insert(key);
            held_out_count += scan_count;
        }
        Self::from_predicate(points, |point_index, scan| {
            held_out_keys.contains(&to_group_key(point_index, scan))
        })
    }

    fn from_predicate(
        points: &ReferencePoints<'a>,
        is_held_out: impl Fn(usize, &'a Scan) -> bool,
    ) -> Self {
        let mut split = Self::default();
        for (point_index, scan) in iter_scans(points) {
            if is_held_out(point_index, scan) {
                split.held_out.push(HeldOutScan { point_index, scan });
            } else {
                split.training.push(scan);
            }
        }
        split
    }
}

/// Each scan, with the index of its reference point.
fn iter_scans<'a>(points: &ReferencePoints<'a>) -> impl Iterator<Item = (usize, &'a Scan)> {
    points
        .iter()
        .enumerate()
        .flat_map(|(point_index, point)| point.scans.iter().map(move |&scan| (point_index, scan)))
}

/// The validation network's output for one held-out scan.
pub struct Prediction<'a> {
    scan: &'a Scan,
    estimate: Estimate,
}

impl Prediction<'_> {
    fn error_m(&self) -> f32 {
        self.estimate.location.horizontal_distance_m(&self.scan.location)
    }
}

pub fn predict_scans<'a>(
    network: &Network,
    cells: &Cells,
    held_out: &[HeldOutScan<'a>],
) -> Vec<Prediction<'a>> {
    let scans = held_out.iter().map(|held_out| held_out.scan);
    let tuples = scans.clone().map(|scan| scan.readings.as_slice()).collect_vec();
    let estimates = run_inference(network, cells, &tuples).estimates;
    scans.zip(estimates).map(|(scan, estimate)| Prediction { scan, estimate }).collect()
}

/// Fits the mapping from an estimate's spread to its confidence radius.
pub fn fit_calibration(predictions: &[Prediction<'_>], source: TrainingSource) -> Calibration {
    let spreads_m = predictions.iter().map(|prediction| prediction.estimate.spread_m);
    let median_spread_m = median(spreads_m).unwrap_or_default().max(0.1);
    let offset_m = SPREAD_OFFSET_FRACTION * median_spread_m;
    let error_ratios = predictions
        .iter()
        .map(|prediction| prediction.error_m() / (prediction.estimate.spread_m + offset_m));
    let measured_factor = quantile(error_ratios, RADIUS_COVERAGE).unwrap_or_default().max(0.1);
    let spread_factor = match source {
        TrainingSource::Coordinates => measured_factor,
        // The MAC filter measures distances in radii, and phones deviate further from a label's
        // location than the survey's scans do. So the typical radius spans the labels' separation.
        TrainingSource::Labels => {
            measured_factor.max(label_embedding::MIN_SEPARATION_M / (median_spread_m + offset_m))
        }
        TrainingSource::ApPositions => measured_factor * synthetic_survey::RADIUS_CORRECTION_FACTOR,
    };
    Calibration {
        base_m: spread_factor * offset_m,
        spread_factor,
        typical_radius_m: spread_factor * (median_spread_m + offset_m),
    }
}

/// The validation network, with what is needed to turn its output into fixes.
pub struct ValidationModel<'a> {
    pub source: TrainingSource,
    pub network: Network,
    pub cells: &'a Cells,
    pub calibration: Calibration,
}

impl ValidationModel<'_> {
    pub fn compute_metrics(
        &self,
        mut predictions: Vec<Prediction<'_>>,
        training_scans: &[&Scan],
        buildings: &BuildingNames,
        recipe: Recipe,
        refinement: Option<&Refinement>,
    ) -> ValidationMetrics {
        if self.source == TrainingSource::Labels {
            // Scans interpolated between labels are not measurements.
            predictions.retain(|prediction| prediction.scan.label.is_some());
        }
        // The network cannot predict a label that it was not trained on.
        let trained_labels: HashSet<&CompactString> =
            training_scans.iter().filter_map(|scan| scan.label.as_ref()).collect();
        let fixes = predictions.iter().map(|&Prediction { scan, estimate }| {
            let fix = self.calibration.compute_fix(estimate);
            (scan, refinement.map_or(fix, |it| it.refine_fix(&fix, &scan.readings, 1)))
        });
        let label_matches = fixes.clone().filter_map(|(scan, fix)| {
            let label = scan.label.as_ref().filter(|label| trained_labels.contains(label))?;
            Some(label == self.cells.find_position_id(&fix, buildings))
        });
        let floor_matches =
            fixes.clone().map(|(scan, fix)| fix.location.level() == scan.location.level());
        let errors_m =
            fixes.clone().map(|(scan, fix)| fix.location.horizontal_distance_m(&scan.location));
        ValidationMetrics {
            scan_count: predictions.len(),
            mean_error_m: mean(errors_m.clone()).unwrap_or_default(),
            median_error_m: median(errors_m).unwrap_or_default(),
            floor_accuracy_percent: percent_true(floor_matches).unwrap_or_default(),
            label_accuracy_percent: percent_true(label_matches),
            confusions: find_confusions(fixes, &trained_labels, self.cells, buildings),
            recipe,
            is_refined: refinement.is_some(),
        }
    }
}
