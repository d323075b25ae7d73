//! The signal map: each AP's mean RSS and detection probability in each region of the site.
//!
//! It predicts one reading from a transmitter's other readings. The radio map cannot: it is made to
//! flag only readings that are far too strong.

use std::sync::LazyLock;

use multiversion::multiversion;
use serde::{Deserialize, Serialize};

use super::radio_map::{RadioMap, RegionIndex};
use crate::site::{ApIndex, Reading};

/// Costs are negative log-likelihoods, in steps of this fraction of a nat.
const STEPS_PER_NAT: f32 = 16.0;
/// Every AP is detected at least this often in every region,
const MIN_DETECTION_PROBABILITY: f32 = 0.02;
/// and then with about this RSS.
const UNDETECTED_DBM: f32 = -92.0;
/// Caps the cost of a reading's deviation from the mean, which makes the errors heavy-tailed.
const MAX_DEVIATION_NATS: f32 = 4.0;

/// By cost in steps: the likelihood. Regions with a higher cost than it covers are negligible.
static LIKELIHOODS: LazyLock<[f32; 160]> =
    LazyLock::new(|| std::array::from_fn(|cost| (-(cost as f32) / STEPS_PER_NAT).exp()));

/// One AP in one region.
#[derive(Clone, Copy)]
pub struct RegionSignal {
    pub detection_probability: f32,
    /// Over the scans that contain the AP.
    pub mean_dbm: f32,
}

#[derive(Serialize, Deserialize)]
pub struct SignalMap {
    region_count: usize,
    /// By AP and region.
    means_dbm: Vec<i8>,
    detection_costs: Vec<u8>,
}

/// Adds `weight` times each region's cost of `dbm` to `sums`.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn add_costs(
    sums: &mut [f32],
    (means_dbm, costs): (&[i8], &[u8]),
    dbm: i8,
    sigma_db: f32,
    weight: f32,
) {
    let scale = STEPS_PER_NAT / (2.0 * sigma_db * sigma_db);
    for ((sum, &mean_dbm), &cost) in sums.iter_mut().zip(means_dbm).zip(costs) {
        let deviation_cost = scale * (f32::from(dbm) - f32::from(mean_dbm)).powi(2);
        *sum += weight * (f32::from(cost) + deviation_cost.min(MAX_DEVIATION_NATS * STEPS_PER_NAT));
    }
}

impl SignalMap {
    pub fn new(
        ap_count: usize,
        region_count: usize,
        get_signal: impl Fn(ApIndex, RegionIndex) -> RegionSignal,
    ) -> Self {
        let signals = itertools::iproduct!(0..ap_count as ApIndex, 0..region_count);
        let (means_dbm, detection_costs) = signals
            .map(|(ap, region)| {
                let RegionSignal { detection_probability, mean_dbm } = get_signal(ap, region);
                let total = detection_probability + MIN_DETECTION_PROBABILITY;
                let mean_dbm =
                    UNDETECTED_DBM + (mean_dbm - UNDETECTED_DBM) * detection_probability / total;
                (mean_dbm.round() as i8, (-total.ln() * STEPS_PER_NAT).round() as u8)
            })
            .unzip();
        Self { region_count, means_dbm, detection_costs }
    }

    /// A coarser map for model format 3, which stores none.
    pub fn from_radio_map(radio_map: &RadioMap, ap_count: usize) -> Self {
        Self::new(ap_count, radio_map.region_centres().len(), |ap, region| {
            let signal = radio_map.get_expected_signals(region)[usize::from(ap)];
            let detection_probability = f32::from(signal.detection_percent) / 100.0;
            RegionSignal { detection_probability, mean_dbm: signal.mean_dbm.into() }
        })
    }

    pub fn get_signal(&self, ap: ApIndex, region: RegionIndex) -> RegionSignal {
        let index = usize::from(ap) * self.region_count + region;
        let total = LIKELIHOODS[usize::from(self.detection_costs[index])];
        RegionSignal {
            detection_probability: (total - MIN_DETECTION_PROBABILITY).max(0.0),
            mean_dbm: self.means_dbm[index].into(),
        }
    }

    /// The log-likelihood of `reading`, relative to a perfect fit, for a transmitter that also sent
    /// `earlier`. Each of those counts with a weight. `sigma_db` is a reading's typical deviation.
    pub fn score_reading(
        &self,
        reading: Reading,
        earlier: impl Iterator<Item = (Reading, f32)>,
        sigma_db: f32,
    ) -> f32 {
        let sum_costs = |readings: &mut dyn Iterator<Item = (Reading, f32)>| {
            let mut sums = [0.0; RadioMap::MAX_REGIONS];
            for (Reading { ap, dbm }, weight) in readings {
                let range =
                    usize::from(ap) * self.region_count..(usize::from(ap) + 1) * self.region_count;
                let row = (&self.means_dbm[range.clone()], &self.detection_costs[range]);
                add_costs(&mut sums, row, dbm, sigma_db, weight);
            }
            sums
        };
        let prior_costs = &sum_costs(&mut { earlier })[..self.region_count];
        let reading_costs = sum_costs(&mut [(reading, 1.0)].into_iter());
        // The costs are not negative, so their bit patterns order them, and that vectorizes.
        let min_cost =
            f32::from_bits(prior_costs.iter().map(|cost| cost.to_bits()).min().unwrap_or_default());
        let likelihoods = &*LIKELIHOODS;
        let (mut weighted_sum, mut weight_sum) = (0.0, 0.0);
        for (prior_cost, reading_cost) in prior_costs.iter().zip(reading_costs) {
            if let Some(weight) = likelihoods.get((prior_cost - min_cost) as usize) {
                weighted_sum += weight * likelihoods[reading_cost as usize];
                weight_sum += weight;
            }
        }
        (weighted_sum / weight_sum).ln()
    }
}
