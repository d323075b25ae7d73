//! The forest's input: features that compare two located tuples.

use std::cmp::Ordering;

use super::Fix;
use super::signal::{compute_energy, normalize_rss};
use crate::site::Reading;
use crate::wire::Millis;

pub const PAIR_FEATURE_COUNT: usize = 12;
pub type PairFeatures = [f32; PAIR_FEATURE_COUNT];

/// The value of the floor difference feature for fixes in different buildings.
const DIFFERENT_BUILDINGS: f32 = -1.0;
const MIN_SHAPE_APS: f32 = 3.0;

/// A tuple, and the fix that the network gives for that tuple alone.
#[derive(Clone, Copy)]
pub struct LocatedTuple<'a> {
    pub ts: Millis,
    /// Sorted by AP.
    pub readings: &'a [Reading],
    pub fix: &'a Fix,
}

/// Every feature is relative, so the forest cannot memorize an ID, a timestamp or a location.
/// The order of the features is part of the model format.
pub fn compute_pair_features(first: LocatedTuple<'_>, second: LocatedTuple<'_>) -> PairFeatures {
    let (first_location, second_location) = (&first.fix.location, &second.fix.location);
    let interval_s = first.ts.abs_diff(second.ts) as f32 / 1000.0;
    let distance_m = first_location.horizontal_distance_m(second_location);
    let radius_sum_m = first.fix.radius_m + second.fix.radius_m;
    let floor_difference = if first_location.building == second_location.building {
        first_location.floor_difference(second_location)
    } else {
        DIFFERENT_BUILDINGS
    };
    let similarity = compare_signals(first.readings, second.readings);
    [
        interval_s,
        distance_m,
        floor_difference,
        radius_sum_m,
        (distance_m - radius_sum_m / 2.0) / (interval_s + 1.0),
        distance_m / (radius_sum_m + interval_s),
        similarity.overlap_coefficient,
        similarity.cosine,
        similarity.mean_difference_db,
        similarity.shape_difference_db,
        similarity.shared_count,
        similarity.unshared_energy_fraction,
    ]
}

struct SignalSimilarity {
    /// The fraction of the shorter tuple's APs that are in both tuples.
    overlap_coefficient: f32,
    /// The cosine similarity of the normalized RSS vectors.
    cosine: f32,
    /// The mean absolute RSS difference over the APs that are in both tuples.
    mean_difference_db: f32,
    /// The standard deviation of those differences, which does not depend on the transmit power.
    shape_difference_db: f32,
    shared_count: f32,
    /// For the tuple in which it is larger: the fraction of its energy at APs that the other lacks.
    unshared_energy_fraction: f32,
}

/// The RMS difference between two tuples at their shared APs, without their common gain. Returns
/// `None` if they share too few APs to measure it.
pub fn compute_shape_difference_db(first: &[Reading], second: &[Reading]) -> Option<f32> {
    let similarity = compare_signals(first, second);
    (similarity.shared_count >= MIN_SHAPE_APS).then_some(similarity.shape_difference_db)
}

fn compare_signals(first: &[Reading], second: &[Reading]) -> SignalSimilarity {
    let mut shared_count = 0.0_f32;
    let mut dot_product = 0.0;
    let mut difference_sum_db = 0.0;
    let (mut signed_sum_db, mut square_sum) = (0.0, 0.0);
    let mut shared_energies = [0.0; 2];
    // A branchless merge join: whether two APs match is unpredictable.
    let (mut first_index, mut second_index) = (0, 0);
    while let (Some(left), Some(right)) = (first.get(first_index), second.get(second_index)) {
        let order = left.cmp_by_ap(right);
        let mask = f32::from(order == Ordering::Equal);
        shared_count += mask;
        let [left_value, right_value] =
            [left, right].map(|reading| mask * normalize_rss(reading.dbm));
        dot_product += left_value * right_value;
        shared_energies[0] += left_value * left_value;
        shared_energies[1] += right_value * right_value;
        let difference_db = mask * (f32::from(left.dbm) - f32::from(right.dbm));
        difference_sum_db += difference_db.abs();
        signed_sum_db += difference_db;
        square_sum += difference_db * difference_db;
        first_index += usize::from(order.is_le());
        second_index += usize::from(order.is_ge());
    }
    let shorter_length = first.len().min(second.len()).max(1) as f32;
    let energies = [first, second].map(|tuple| compute_energy(tuple).max(f32::MIN_POSITIVE));
    let norm_product = (energies[0] * energies[1]).sqrt();
    let centred_square_sum = square_sum - signed_sum_db * signed_sum_db / shared_count.max(1.0);
    SignalSimilarity {
        overlap_coefficient: shared_count / shorter_length,
        cosine: dot_product / norm_product.max(f32::MIN_POSITIVE),
        mean_difference_db: difference_sum_db / shared_count.max(1.0),
        shape_difference_db: (centred_square_sum.max(0.0) / (shared_count - 1.0).max(1.0)).sqrt(),
        shared_count,
        unshared_energy_fraction: 1.0
            - (shared_energies[0] / energies[0]).min(shared_energies[1] / energies[1]),
    }
}
