//! Splits a tuple into two clusters of readings that the radio map assigns to different regions.
//!
//! A cost is a negative log-likelihood from the radio map, in nats.

use super::radio_map::{RadioMap, RegionIndex};
use crate::site::Reading;

/// A reading with at least this cost in a region is an outlier there.
pub const OUTLIER_NATS: f32 = 4.9;
/// A reading prefers one of two regions if its cost in the other is at least this much higher.
pub const MIN_PREFERENCE_NATS: f32 = 3.0;
/// Each region must be preferred by this many readings. If neither is, equal counts suffice.
pub const MIN_CLUSTER_READINGS: usize = 3;
/// Rounds of assigning the readings to two regions and then refitting the regions.
const REFINEMENT_ROUNDS: usize = 2;
/// Regions that are closer than this count as one location.
const MIN_SEPARATION_M: f32 = 15.0;

/// The readings of a tuple that are consistent with one region.
pub struct ReadingCluster {
    pub readings: Vec<Reading>,
    /// The tuple's other readings, if the evidence suffices to report them.
    pub suspects: Vec<Reading>,
}

pub struct TupleSplit {
    pub clusters: [ReadingCluster; 2],
    /// The mean cost per reading that two regions save over the best single region.
    pub gain: f32,
}

/// The tuple's [`TupleSplit::gain`], or 0 if it has no valid split.
pub fn compute_split_gain(map: &RadioMap, tuple: &[Reading]) -> f32 {
    split_tuple(map, tuple, map.find_likeliest_region(tuple)).map_or(0.0, |split| split.gain)
}

/// Fits two regions to `tuple`. `single_region` is the best fit of the whole tuple. It may be a
/// compromise between the two true regions, so it is used only to pick the seed reading.
pub fn split_tuple(
    map: &RadioMap,
    tuple: &[Reading],
    single_region: RegionIndex,
) -> Option<TupleSplit> {
    let get_cost = |reading, region| get_clamped_cost(map, reading, region);
    let prefers = |reading, region, other_region| {
        get_cost(reading, other_region) - get_cost(reading, region) >= MIN_PREFERENCE_NATS
    };
    let [first, second] = fit_two_regions(map, tuple, single_region)?;
    let region_pairs = [(first, second), (second, first)];

    let [first_count, second_count] = region_pairs.map(|(region, other_region)| {
        tuple.iter().filter(|&&reading| prefers(reading, region, other_region)).count()
    });
    let required_count = MIN_CLUSTER_READINGS.min(first_count.max(second_count)).max(1);
    if first_count.min(second_count) < required_count
        || map.get_region_centre(first).distance_m(map.get_region_centre(second)) < MIN_SEPARATION_M
    {
        return None;
    }

    let clusters = region_pairs.map(|(region, other_region)| {
        let (readings, suspects) = tuple.iter().partition(|&&reading| {
            get_cost(reading, region) < OUTLIER_NATS && !prefers(reading, other_region, region)
        });
        ReadingCluster { readings, suspects }
    });
    let gains = tuple.iter().map(|&reading| {
        get_cost(reading, single_region) - get_cost(reading, first).min(get_cost(reading, second))
    });
    Some(TupleSplit { clusters, gain: gains.sum::<f32>() / tuple.len() as f32 })
}

/// Two-means clustering over regions, seeded with the reading that fits `single_region` worst.
/// Returns `None` for an empty tuple.
fn fit_two_regions(
    map: &RadioMap,
    tuple: &[Reading],
    single_region: RegionIndex,
) -> Option<[RegionIndex; 2]> {
    let get_cost = |reading, region| get_clamped_cost(map, reading, region);
    let seed_reading = tuple.iter().max_by_key(|&&reading| {
        (map.get_negative_log_likelihood(reading, single_region).to_bits(), reading.dbm)
    })?;
    let seed_region = map.find_likeliest_region(&[*seed_reading]);
    let unexplained: Vec<Reading> = (tuple.iter().copied())
        .filter(|&reading| get_cost(reading, seed_region) >= MIN_PREFERENCE_NATS)
        .collect();
    let mut regions = [map.find_likeliest_region(&unexplained), seed_region];
    for _ in 0..REFINEMENT_ROUNDS {
        let (first, second): (Vec<_>, Vec<_>) = tuple
            .iter()
            .partition(|&&reading| get_cost(reading, regions[0]) <= get_cost(reading, regions[1]));
        regions = [first, second].map(|readings| map.find_likeliest_region(&readings));
    }
    Some(regions)
}

fn get_clamped_cost(map: &RadioMap, reading: Reading, region: RegionIndex) -> f32 {
    map.get_negative_log_likelihood(reading, region).min(OUTLIER_NATS)
}
