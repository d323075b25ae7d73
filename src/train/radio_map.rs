//! Fits the radio map: per region, the smoothed probability of a reading of each AP in each band.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::cell_grid::build_grid;
use crate::model::{BAND_COUNT, BAND_MIN_DBM, RadioMap, TrainingSource, compute_split_gain};
use crate::sim::{ReferencePoint, ReferencePoints};
use crate::site::Location;
use crate::stats::quantile;

/// The smoothing kernel is a Gaussian of at least this width, plus an exponential tail.
const MIN_KERNEL_SIGMA_M: f32 = 4.0;
const TAIL_WEIGHT: f32 = 0.03;
const TAIL_SCALE_M: f32 = 12.0;
/// Reference points with a smaller kernel weight are skipped.
const MIN_KERNEL_WEIGHT: f32 = 1e-7;
/// One floor attenuates a signal as much as this distance.
const FLOOR_EQUIVALENT_M: f32 = 9.0;

/// The cap on a reading's cost (negative log-likelihood, in nats) in the weakest band.
const MAX_COST: f32 = 9.0;
/// The cap rises by this much with each stronger band.
const MAX_COST_PER_BAND: f32 = 1.3;
/// The cap for an AP that occurs at only one reference point, because its range is poorly known.
/// It rises with the logarithm of the number of points.
const MAX_RARE_AP_COST: f32 = 2.0;

/// On some sites a legitimate scan resembles a mix of two locations. The gain required to split a
/// tuple is therefore the minimum plus a multiple of this quantile of the survey's own gains.
const SPLIT_GAIN_QUANTILE: f32 = 0.995;
const SPLIT_GAIN_FACTOR: f32 = 2.0;
const MIN_SPLIT_GAIN: f32 = 0.35;
const MAX_SPLIT_GAIN: f32 = 1.2;

/// By [`to_band_index`]: the fraction of a point's scans with a reading that supports the band.
type BandFrequencies = BTreeMap<usize, f32>;

/// The index into a table that has one entry per AP and band.
fn to_band_index(ap_index: usize, band: usize) -> usize {
    ap_index * BAND_COUNT + band
}

pub fn fit_radio_map(
    points: &ReferencePoints<'_>,
    ap_count: usize,
    source: TrainingSource,
) -> RadioMap {
    let mut grid = build_grid(points, RadioMap::MAX_REGIONS);
    grid.centres.truncate(RadioMap::MAX_REGIONS);
    let sigma_m = MIN_KERNEL_SIGMA_M.max(grid.spacing_m / 3.0);
    let frequencies = points.iter().map(compute_band_frequencies).collect_vec();
    let probabilities_by_region = grid
        .centres
        .iter()
        .map(|centre| estimate_probabilities(centre, points, &frequencies, ap_count, sigma_m))
        .collect_vec();
    let point_counts = count_supporting_points(points, &frequencies, ap_count, source);

    let mut reading_costs = Vec::new();
    let mut miss_costs = Vec::new();
    let mut is_surveyed = Vec::new();
    for ap_index in 0..ap_count {
        let iter_probabilities = |band| {
            probabilities_by_region.iter().map(move |region| region[to_band_index(ap_index, band)])
        };
        // Every reading supports band 0, so it stands for the AP as a whole.
        let ap_point_count = point_counts[to_band_index(ap_index, 0)];
        is_surveyed.push(ap_point_count > 0.0);
        miss_costs.extend(iter_probabilities(0).map(|probability| {
            -RadioMap::MISSED_AP_WEIGHT
                * (1.0 - RadioMap::MAX_DETECTION_PROBABILITY * probability.powi(2)).ln()
        }));
        // Costs are relative to the AP's best region, so that a rare AP is not costly everywhere.
        let best_probability = iter_probabilities(0).fold(0.0, f32::max);
        let ap_max_cost = MAX_COST.min(MAX_RARE_AP_COST + ap_point_count.ln());
        for band in 0..BAND_COUNT {
            // A label survey has gaps. If no label supports the band, the AP is in such a gap, and
            // the reading is possible anywhere.
            let is_in_gap = source == TrainingSource::Labels
                && point_counts[to_band_index(ap_index, band)] == 0.0;
            let max_cost =
                if is_in_gap { 0.0 } else { ap_max_cost + MAX_COST_PER_BAND * band as f32 };
            reading_costs.extend(
                iter_probabilities(band)
                    .map(|probability| (best_probability / probability).ln().min(max_cost)),
            );
        }
    }
    let mut radio_map = RadioMap::new(grid.centres, &reading_costs, &miss_costs, is_surveyed);
    radio_map.min_split_gain = fit_min_split_gain(&radio_map, points);
    radio_map
}

/// A reading supports every band up to its RSS plus the margin for differences between phones.
fn compute_band_frequencies(point: &ReferencePoint<'_>) -> BandFrequencies {
    let mut frequencies = BandFrequencies::new();
    for reading in point.scans.iter().flat_map(|scan| &scan.readings) {
        let max_dbm = f32::from(reading.dbm) + RadioMap::DEVICE_GAIN_MARGIN_DB;
        for band in 0..BAND_MIN_DBM.partition_point(|&min_dbm| f32::from(min_dbm) <= max_dbm) {
            let frequency = frequencies.entry(to_band_index(reading.ap.into(), band)).or_default();
            *frequency += (point.scans.len() as f32).recip();
        }
    }
    frequencies
}

/// By [`to_band_index`]: the kernel estimate of the probability of such a reading at `location`.
/// `frequencies` has one entry per point.
fn estimate_probabilities(
    location: &Location,
    points: &ReferencePoints<'_>,
    frequencies: &[BandFrequencies],
    ap_count: usize,
    sigma_m: f32,
) -> Vec<f32> {
    let mut probabilities = vec![0.0; ap_count * BAND_COUNT];
    let mut total_weight = f32::MIN_POSITIVE;
    for (point, point_frequencies) in points.iter().zip(frequencies) {
        let vertical_m = FLOOR_EQUIVALENT_M * point.location.floor_difference(location);
        let distance_m = point.location.horizontal_distance_m(location).hypot(vertical_m);
        let weight = (-(distance_m / sigma_m).powi(2) / 2.0).exp()
            + TAIL_WEIGHT * (-distance_m / TAIL_SCALE_M).exp();
        if weight > MIN_KERNEL_WEIGHT {
            total_weight += weight;
            for (&band_index, frequency) in point_frequencies {
                probabilities[band_index] += weight * frequency;
            }
        }
    }
    for ap_probabilities in probabilities.as_chunks_mut::<BAND_COUNT>().0 {
        let mut weaker_band_probability = 0.0;
        for probability in ap_probabilities {
            *probability = (*probability / total_weight)
                .max(RadioMap::NEXT_BAND_WEIGHT * weaker_band_probability);
            weaker_band_probability = *probability;
        }
    }
    probabilities
}

/// By [`to_band_index`]: the number of reference points with a reading that supports the band.
fn count_supporting_points(
    points: &ReferencePoints<'_>,
    frequencies: &[BandFrequencies],
    ap_count: usize,
    source: TrainingSource,
) -> Vec<f32> {
    let mut point_counts = vec![0.0; ap_count * BAND_COUNT];
    for (point, point_frequencies) in points.iter().zip(frequencies) {
        // Scans interpolated between labels are no evidence of an AP's range.
        if source != TrainingSource::Labels || point.scans[0].label.is_some() {
            point_frequencies.keys().for_each(|&band_index| point_counts[band_index] += 1.0);
        }
    }
    point_counts
}

fn fit_min_split_gain(radio_map: &RadioMap, points: &ReferencePoints<'_>) -> f32 {
    let scans = points.iter().flat_map(|point| &point.scans);
    let gains = scans.map(|scan| compute_split_gain(radio_map, &scan.readings));
    let legitimate_gain = quantile(gains, SPLIT_GAIN_QUANTILE).unwrap_or_default();
    (MIN_SPLIT_GAIN + SPLIT_GAIN_FACTOR * legitimate_gain).min(MAX_SPLIT_GAIN)
}
