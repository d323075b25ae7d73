//! Compares two ways to locate a site's held-out scans.
//!
//! Held-out scans come from the survey's own phones and days, so they favour whatever fits the survey
//! most closely. Each is therefore also scored as another phone would have sent it.

use itertools::Itertools;

use super::augment::distort_readings;
use super::validation::HeldOutScan;
use crate::model::{Cells, Estimate, Network, run_inference};
use crate::sim::SeededRng;
use crate::site::{Location, Reading};
use crate::stats::mean;

const MAX_SCANS: usize = 3000;
const AUGMENTATION_STRENGTH: f32 = 0.5;
/// A gain counts if it is at least this fraction of the mean error.
const MIN_RELATIVE_GAIN: f32 = 0.01;
/// It is significant if it is also this many standard errors.
const MIN_GAIN_STANDARD_ERRORS: f32 = 2.0;

/// Tuples with their true locations, in order of reference point.
pub struct Benchmark<'a> {
    cases: Vec<(HeldOutScan<'a>, Vec<Reading>)>,
}

/// The mean error at each held-out reference point. The scans of one point are not independent.
pub struct PointErrors(Vec<f32>);

impl<'a> Benchmark<'a> {
    /// The scan as it was recorded, and then distorted.
    pub const CASES_PER_SCAN: usize = 2;

    pub fn new(held_out: &[HeldOutScan<'a>], rng: &mut SeededRng) -> Self {
        let step = held_out.len().div_ceil(MAX_SCANS).max(1);
        let cases = held_out.iter().step_by(step).flat_map(|&held_out| {
            let readings = &held_out.scan.readings;
            let rss = readings.iter().map(|reading| (reading.ap, reading.dbm.into())).collect_vec();
            [readings.clone(), distort_readings(&rss, AUGMENTATION_STRENGTH, rng)]
                .map(|readings| (held_out, readings))
        });
        Self { cases: cases.collect() }
    }

    pub fn iter_tuples(&self) -> impl Iterator<Item = &[Reading]> {
        self.cases.iter().map(|(_, readings)| &readings[..])
    }

    pub fn compute_estimates(&self, network: &Network, cells: &Cells) -> Vec<Estimate> {
        run_inference(network, cells, &self.iter_tuples().collect_vec()).estimates
    }

    /// `locations` has one element for each of [`Self::iter_tuples`].
    pub fn measure_errors(&self, locations: impl Iterator<Item = Location>) -> PointErrors {
        let errors_m = self.cases.iter().zip(locations).map(|((held_out, _), location)| {
            (held_out.point_index, location.horizontal_distance_m(&held_out.scan.location))
        });
        let points = errors_m.chunk_by(|&(point_index, _)| point_index);
        PointErrors(
            points.into_iter().filter_map(|(_, errors)| mean(errors.map(|it| it.1))).collect(),
        )
    }
}

impl PointErrors {
    pub fn compute_mean_m(&self) -> f32 {
        mean(self.0.iter().copied()).unwrap_or_default()
    }

    pub fn is_below(&self, baseline: &Self) -> bool {
        self.compute_mean_m() < (1.0 - MIN_RELATIVE_GAIN) * baseline.compute_mean_m()
    }

    /// A paired test, so that chance does not decide on a small site.
    pub fn is_significantly_below(&self, baseline: &Self) -> bool {
        let mean_gain_m = baseline.compute_mean_m() - self.compute_mean_m();
        let squared_deviations = (baseline.0.iter().zip(&self.0))
            .map(|(baseline_m, error_m)| (baseline_m - error_m - mean_gain_m).powi(2));
        let variance = mean(squared_deviations).unwrap_or_default();
        // With one point this is NaN, and the result is false.
        let standard_error_m = (variance / (self.0.len() as f32 - 1.0)).sqrt();
        self.is_below(baseline) && mean_gain_m > MIN_GAIN_STANDARD_ERRORS * standard_error_m
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_consistent_gain_is_significant() {
        let is_significant = |errors_m: &[f32]| {
            let baseline = PointErrors(vec![4.0; errors_m.len()]);
            PointErrors(errors_m.to_vec()).is_significantly_below(&baseline)
        };
        assert!(is_significant(&[3.6, 3.9, 3.7, 3.8]));
        assert!(!is_significant(&[1.0, 6.0, 2.0, 6.0]));
        assert!(!is_significant(&[3.99; 4]));
        assert!(!is_significant(&[1.0]));
    }
}
