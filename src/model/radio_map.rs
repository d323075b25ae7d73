//! The radio map: how likely each AP's RSS is in each region of the site.
//!
//! A cost is a negative log-likelihood. The tables store costs as bytes, in steps of 1/16 nat.

use std::sync::OnceLock;

use itertools::Itertools;
use multiversion::multiversion;
use serde::{Deserialize, Serialize};

use crate::site::{ApIndex, Location, Reading};

/// The lower bound of each RSS band.
pub const BAND_MIN_DBM: [i8; 6] = [i8::MIN, -85, -75, -65, -55, -45];
pub const BAND_COUNT: usize = BAND_MIN_DBM.len();
const BAND_WIDTH_DB: i8 = BAND_MIN_DBM[2] - BAND_MIN_DBM[1];
const STEPS_PER_NAT: f32 = 16.0;
/// Caps each reading's cost in a sum, so that a few cloned APs cannot outweigh the other readings.
const MAX_READING_COST_NATS: f32 = 5.5;

/// A primary region of an AP detects it with at least this probability,
const PRIMARY_MIN_PROBABILITY: f32 = 0.4;
/// and with a mean RSS within this margin of the strongest such region.
const PRIMARY_MARGIN_DB: i8 = 12;

pub type RegionIndex = usize;

/// Costs by region. Rows are padded to a fixed length, so that their sum stays in SIMD registers.
type CostRow = [u8; RadioMap::MAX_REGIONS];
type CostSums = [i16; RadioMap::MAX_REGIONS];

/// The survey's statistics of one AP in one region.
#[derive(Clone, Copy, Default)]
pub struct ExpectedSignal {
    /// The percentage of scans that contain the AP. Values below about 20 are quantized to 0.
    pub detection_percent: u8,
    /// On the scale of [`RadioMap::quantize_rss`].
    pub mean_dbm: i8,
    /// Whether the AP is both reliably detected here and close to its maximum RSS.
    pub is_primary_region: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RadioMap {
    region_centres: Vec<Location>,
    /// By AP, band and region: the cost of such a reading.
    reading_costs: Vec<u8>,
    /// By AP and region: the cost of the AP's absence from a tuple.
    miss_costs: Vec<u8>,
    /// By region: the sum of `miss_costs` over all APs.
    total_miss_costs: Vec<i16>,
    /// By AP: whether the survey has any reading of it.
    surveyed_aps: Vec<bool>,
    /// The lowest [`TupleSplit::gain`](super::TupleSplit::gain) at which a split is accepted.
    pub min_split_gain: f32,
    /// By region and AP. Derived from the cost tables on first use.
    #[serde(skip)]
    expected_signals: OnceLock<Vec<ExpectedSignal>>,
}

fn quantize_cost(nats: f32) -> u8 {
    (nats * STEPS_PER_NAT).round() as u8
}

fn get_row(table: &[u8], row_index: usize) -> &CostRow {
    &table.as_chunks().0[row_index]
}

fn find_band(dbm: i8) -> usize {
    BAND_MIN_DBM[1..].iter().filter(|&&min_dbm| dbm >= min_dbm).count()
}

/// The centre of the RSS range that training assigns to `band`, which may be fractional.
fn compute_band_centre_dbm(band: f32) -> i8 {
    let first_band_min_dbm = f32::from(BAND_MIN_DBM[1]) - RadioMap::DEVICE_GAIN_MARGIN_DB;
    (first_band_min_dbm + (band - 0.5) * f32::from(BAND_WIDTH_DB)).round() as i8
}

#[multiversion(targets("x86_64+avx512bw", "x86_64+avx2"))]
fn sum_capped_rows<'a>(rows: impl Iterator<Item = &'a CostRow>, max_cost: u8) -> CostSums {
    let mut sums: CostSums = [0; _];
    for row in rows {
        for (sum, &cost) in sums.iter_mut().zip(row) {
            *sum = sum.saturating_add(cost.min(max_cost).into());
        }
    }
    sums
}

/// The index of the first minimum.
#[multiversion(targets("x86_64+avx512bw", "x86_64+avx2"))]
fn find_min_index(sums: &[i16]) -> RegionIndex {
    // With the index in the low 16 bits, one vectorized pass finds both the minimum and its index.
    let packed_min = sums.iter().zip(0..).map(|(&sum, index)| i32::from(sum) << 16 | index).min();
    (packed_min.unwrap_or_default() & 0xffff) as RegionIndex
}

impl RadioMap {
    pub const MAX_REGIONS: usize = 256;
    /// Device gains differ by about this much, so a surveyed reading also supports readings that
    /// are this much stronger.
    pub const DEVICE_GAIN_MARGIN_DB: f32 = 8.0;
    /// The fraction of a band's probability that is also given to the next stronger band.
    pub const NEXT_BAND_WEIGHT: f32 = 0.15;
    /// Even the most reliable AP is missing from some scans.
    pub const MAX_DETECTION_PROBABILITY: f32 = 0.9;
    /// The weight of a missing AP's cost, relative to a reading's.
    pub const MISSED_AP_WEIGHT: f32 = 1.25;

    /// Costs are in nats: `reading_costs` by AP, band and region, and `miss_costs` by AP and region.
    pub fn new(
        region_centres: Vec<Location>,
        reading_costs: &[f32],
        miss_costs: &[f32],
        surveyed_aps: Vec<bool>,
    ) -> Self {
        let region_count = region_centres.len();
        assert!(region_count <= Self::MAX_REGIONS);
        assert_eq!(miss_costs.len(), surveyed_aps.len() * region_count);
        assert_eq!(reading_costs.len(), miss_costs.len() * BAND_COUNT);
        let [reading_costs, miss_costs]: [Vec<u8>; 2] = [reading_costs, miss_costs].map(|table| {
            let rows = table.chunks(region_count).map(|row| row.iter().copied().map(quantize_cost));
            rows.flat_map(|row| row.pad_using(Self::MAX_REGIONS, |_| 0)).collect()
        });
        let total_miss_costs = (0..region_count)
            .map(|region| miss_costs[region..].iter().step_by(Self::MAX_REGIONS))
            .map(|costs| costs.fold(0_i16, |sum, &cost| sum.saturating_add(cost.into())))
            .collect();
        Self {
            region_centres,
            reading_costs,
            miss_costs,
            total_miss_costs,
            surveyed_aps,
            min_split_gain: f32::INFINITY,
            expected_signals: OnceLock::new(),
        }
    }

    /// A hash that distinguishes this map from that of another survey.
    pub fn compute_fingerprint(&self) -> u32 {
        murmur2::murmur2(&self.miss_costs, self.region_centres.len() as u32)
    }

    /// A reading of an AP that is not surveyed carries no information about the location.
    pub fn is_surveyed(&self, ap: ApIndex) -> bool {
        self.surveyed_aps[usize::from(ap)]
    }

    pub fn region_centres(&self) -> &[Location] {
        &self.region_centres
    }

    pub fn get_region_centre(&self, region: RegionIndex) -> &Location {
        &self.region_centres[region]
    }

    fn get_reading_costs(&self, reading: Reading) -> &CostRow {
        get_row(&self.reading_costs, usize::from(reading.ap) * BAND_COUNT + find_band(reading.dbm))
    }

    /// Rounds `dbm` to the centre of the band that training would assign it to.
    pub fn quantize_rss(dbm: i8) -> i8 {
        let band = find_band(dbm.saturating_add(Self::DEVICE_GAIN_MARGIN_DB as i8));
        compute_band_centre_dbm(0.0) + BAND_WIDTH_DB * band as i8
    }

    /// The result is indexed by AP.
    pub fn get_expected_signals(&self, region: RegionIndex) -> &[ExpectedSignal] {
        let ap_count = self.surveyed_aps.len();
        let table = self.expected_signals.get_or_init(|| self.compute_expected_signals());
        &table[region * ap_count..][..ap_count]
    }

    /// Inverts the formulas by which training turned the survey's probabilities into costs.
    fn compute_expected_signals(&self) -> Vec<ExpectedSignal> {
        let to_likelihood = |cost: u8| (-f32::from(cost) / STEPS_PER_NAT).exp();
        let ap_count = self.surveyed_aps.len();
        let mut table = vec![ExpectedSignal::default(); ap_count * self.region_centres.len()];
        for ap in 0..ap_count {
            let miss_costs = get_row(&self.miss_costs, ap).iter().enumerate();
            for (region, &miss_cost) in miss_costs.filter(|&(_, &cost)| cost > 0) {
                let miss_probability =
                    to_likelihood(miss_cost).powf(Self::MISSED_AP_WEIGHT.recip());
                let detection_probability =
                    ((1.0 - miss_probability) / Self::MAX_DETECTION_PROBABILITY).sqrt().min(1.0);
                let band_likelihoods: [f32; BAND_COUNT] = std::array::from_fn(|band| {
                    to_likelihood(get_row(&self.reading_costs, ap * BAND_COUNT + band)[region])
                });
                // Stop at the first band that has only the share of the band below it.
                let measured_likelihoods = band_likelihoods
                    .array_windows()
                    .take_while(|&&[weaker, stronger]| {
                        stronger > 1.1 * Self::NEXT_BAND_WEIGHT * weaker
                    })
                    .map(|&[_, stronger]| stronger);
                let mean_band = measured_likelihoods.sum::<f32>() / band_likelihoods[0];
                table[region * ap_count + ap] = ExpectedSignal {
                    detection_percent: (100.0 * detection_probability) as u8,
                    mean_dbm: compute_band_centre_dbm(mean_band),
                    is_primary_region: detection_probability >= PRIMARY_MIN_PROBABILITY,
                };
            }
            let reliable_signals =
                table[ap..].iter().step_by(ap_count).filter(|signal| signal.is_primary_region);
            let max_dbm = reliable_signals.map(|signal| signal.mean_dbm).max().unwrap_or_default();
            for signal in table[ap..].iter_mut().step_by(ap_count) {
                signal.is_primary_region &= signal.mean_dbm >= max_dbm - PRIMARY_MARGIN_DB;
            }
        }
        table
    }

    /// The region with the lowest cost for `ap`, summed over all bands.
    pub fn find_strongest_region(&self, ap: ApIndex) -> RegionIndex {
        let readings = BAND_MIN_DBM.map(|dbm| Reading { ap, dbm });
        let sum_costs = |region| -> f32 {
            readings.iter().map(|&reading| self.get_negative_log_likelihood(reading, region)).sum()
        };
        let regions = 0..self.region_centres.len();
        regions.min_by_key(|&region| sum_costs(region).to_bits()).unwrap_or_default()
    }

    /// In nats, relative to the region that detects the AP best.
    pub fn get_negative_log_likelihood(&self, reading: Reading, region: RegionIndex) -> f32 {
        f32::from(self.get_reading_costs(reading)[region]) / STEPS_PER_NAT
    }

    fn sum_reading_costs(&self, readings: &[Reading]) -> CostSums {
        let rows = readings.iter().map(|&reading| self.get_reading_costs(reading));
        sum_capped_rows(rows, quantize_cost(MAX_READING_COST_NATS))
    }

    pub fn find_likeliest_region(&self, readings: &[Reading]) -> RegionIndex {
        find_min_index(&self.sum_reading_costs(readings)[..self.region_centres.len()])
    }

    /// The cost in nats of `cluster`, a subset of `tuple`, in its best region. It includes the miss
    /// cost of each AP that is absent from the whole tuple.
    pub fn compute_cluster_cost(&self, cluster: &[Reading], tuple: &[Reading]) -> f32 {
        let region_count = self.region_centres.len();
        let mut miss_sums: CostSums = [0; _];
        miss_sums[..region_count].copy_from_slice(&self.total_miss_costs);
        for reading in tuple {
            let miss_costs = get_row(&self.miss_costs, reading.ap.into());
            for (sum, &cost) in miss_sums.iter_mut().zip(miss_costs) {
                *sum = sum.saturating_sub(cost.into());
            }
        }
        let min_cost = (self.sum_reading_costs(cluster).into_iter().zip(miss_sums))
            .take(region_count)
            .map(|(reading_sum, miss_sum)| reading_sum.saturating_add(miss_sum))
            .min();
        f32::from(min_cost.unwrap_or_default()) / STEPS_PER_NAT
    }
}
