//! What a transmitter in each region should be like, to measure how well a located tuple fits.

use itertools::Itertools;

use super::{Cells, Model, RadioMap, RegionIndex, RegionSignal, SignalMap, normalize_rss};
use crate::site::{ApIndex, Reading};
use crate::stats::median;

/// An AP that is detected less often does not count as a region's strongest.
const MIN_DETECTION_PROBABILITY: f32 = 0.3;
/// The smallest radius of a tuple that lacks all of the expected signal.
const ERROR_PER_MISSING_SIGNAL_M: f32 = 24.0;

/// The signals of one region.
#[derive(Clone, Copy)]
struct Expectation {
    strongest_dbm: f32,
    ap_count: f32,
    /// The sum of [`compute_weight`] over all APs.
    total_weight: f32,
}

/// It is derived from the signal map, and so is not stored.
pub struct Expectations {
    by_region: Vec<Expectation>,
    region_by_cell: Vec<RegionIndex>,
    /// The median over the regions.
    typical_strongest_dbm: f32,
    /// The signal map of model format 3 is too coarse to tell which APs a tuple should have had.
    pub is_coarse: bool,
}

/// How a tuple compares with the survey at its fix.
#[derive(Clone, Copy, Debug)]
pub struct TupleFit {
    /// The expected RSS of the strongest AP, minus the tuple's strongest. The expectation is midway
    /// between the region's and the site's, because the network puts any weak tuple in a weak region.
    pub attenuation_db: f32,
    /// The weighted mean of each reading minus its expected RSS.
    pub gain_db: f32,
    pub ap_count: usize,
    /// `ap_count` divided by the expected number.
    pub ap_count_ratio: f32,
    /// The fraction of the expected signal, from 0 to 1, whose APs the tuple lacks.
    pub missing_fraction: f32,
}

/// How much an AP contributes to the network's input, on average.
fn compute_weight(signal: RegionSignal) -> f32 {
    signal.detection_probability * normalize_rss(signal.mean_dbm as i8)
}

impl Expectations {
    pub fn new(cells: &Cells, radio_map: &RadioMap, map: &SignalMap, ap_count: usize) -> Self {
        let centres = radio_map.region_centres();
        let summarize_region = |region| {
            let signals = (0..ap_count as ApIndex).map(|ap| map.get_signal(ap, region));
            Expectation {
                strongest_dbm: (signals.clone())
                    .filter(|signal| signal.detection_probability > MIN_DETECTION_PROBABILITY)
                    .fold(i8::MIN.into(), |max_dbm, signal| signal.mean_dbm.max(max_dbm)),
                ap_count: signals.clone().map(|signal| signal.detection_probability).sum(),
                total_weight: signals.map(compute_weight).sum(),
            }
        };
        let by_region = (0..centres.len()).map(summarize_region).collect_vec();
        let region_by_cell = cells.centres.iter().map(|cell| {
            let nearest_region = centres.iter().position_min_by_key(|centre| {
                (centre.level() != cell.level(), centre.distance_m(cell).to_bits())
            });
            nearest_region.expect("a radio map has a region")
        });
        let typical_strongest_dbm =
            median(by_region.iter().map(|it| it.strongest_dbm)).unwrap_or_default();
        Self {
            is_coarse: false,
            typical_strongest_dbm,
            by_region,
            region_by_cell: region_by_cell.collect(),
        }
    }

    /// The network's own uncertainty grows too little when APs that it relies on are gone.
    pub fn widen_radius_m(&self, radius_m: f32, fit: &TupleFit) -> f32 {
        if self.is_coarse {
            radius_m
        } else {
            radius_m.max(ERROR_PER_MISSING_SIGNAL_M * fit.missing_fraction)
        }
    }

    pub fn get_region(&self, cell_index: u16) -> RegionIndex {
        self.region_by_cell[usize::from(cell_index)]
    }
}

impl Model {
    pub fn measure_fit(&self, readings: &[Reading], region: RegionIndex) -> TupleFit {
        let expected = &self.expectations.by_region[region];
        let strongest_dbm = readings.iter().map(|reading| reading.dbm).max().unwrap_or(i8::MIN);
        let (mut weight_sum, mut gain_sum_db) = (f32::MIN_POSITIVE, 0.0);
        for reading in readings {
            let signal = self.signal_map.get_signal(reading.ap, region);
            let weight = compute_weight(signal);
            weight_sum += weight;
            gain_sum_db += weight * (f32::from(reading.dbm) - signal.mean_dbm);
        }
        TupleFit {
            attenuation_db: expected
                .strongest_dbm
                .midpoint(self.expectations.typical_strongest_dbm)
                - f32::from(strongest_dbm),
            gain_db: gain_sum_db / weight_sum,
            ap_count: readings.len(),
            ap_count_ratio: readings.len() as f32 / expected.ap_count,
            missing_fraction: (1.0 - weight_sum / expected.total_weight).max(0.0),
        }
    }
}
