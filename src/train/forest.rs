//! Trains the forest on pairs of tuples: from one moving phone, or from two unrelated transmitters.

use anyhow::Result;
use itertools::Itertools;
use rand::RngExt;

use super::augment::distort_readings;
use super::validation::{HeldOutScan, ValidationModel};
use crate::model::{Forest, LocatedTuple, TrainingSource, compute_pair_features, run_inference};
use crate::sim::{ReferencePoints, SeededRng, sample_log_uniform};
use crate::site::Reading;
use crate::wire::Millis;

const PAIR_COUNT: usize = 60_000;
const MAX_AUGMENTATION_STRENGTH: f32 = 1.5;
/// An attacker can bridge two locations with a tuple that contains APs of both. This fraction of
/// the two-transmitter pairs does so, so that shared APs alone do not indicate one transmitter.
const BRIDGE_PROBABILITY: f32 = 0.05;
/// The probability that a bridging tuple contains each reading of the other tuple.
const BRIDGED_READING_PROBABILITY: f64 = 0.7;
/// A label embedding may put true neighbours far apart. For such surveys, this fraction of the
/// pairs gets one random location, so that the forest learns to rely on the signals.
const RANDOM_LOCATION_PROBABILITY: f64 = 0.5;
/// The range of intervals within a pair, from a burst to a long pause.
const MIN_INTERVAL_S: f32 = 0.2;
const MAX_INTERVAL_S: f32 = 400.0;

struct TimedTuple {
    ts: Millis,
    readings: Vec<Reading>,
}

/// The first scan of each pair is from `held_out`, so that location errors are as large as in
/// production.
pub fn fit_forest(
    model: &ValidationModel<'_>,
    points: &ReferencePoints<'_>,
    held_out: &[HeldOutScan<'_>],
    rng: &mut SeededRng,
) -> Result<Forest> {
    let is_same_transmitter = (0..PAIR_COUNT).map(|pair_index| pair_index % 2 == 0).collect_vec();
    let tuples = is_same_transmitter
        .iter()
        .flat_map(|&is_same| sample_pair(points, held_out, is_same, rng))
        .collect_vec();
    let readings = tuples.iter().map(|tuple| tuple.readings.as_slice()).collect_vec();
    let mut estimates = run_inference(&model.network, model.cells, &readings).estimates;
    if model.source == TrainingSource::Labels {
        for estimate in estimates.iter_mut().step_by(2) {
            if rng.random_bool(RANDOM_LOCATION_PROBABILITY) {
                estimate.location = points[points.sample_point(rng)].location;
            }
        }
    }
    let fixes =
        estimates.into_iter().map(|estimate| model.calibration.compute_fix(estimate)).collect_vec();
    let features = tuples
        .iter()
        .zip(&fixes)
        .map(|(tuple, fix)| LocatedTuple { ts: tuple.ts, readings: &tuple.readings, fix })
        .tuples()
        .map(|(first, second)| compute_pair_features(second, first))
        .collect();
    Forest::fit(features, &is_same_transmitter, rng.random())
}

fn sample_pair(
    points: &ReferencePoints<'_>,
    held_out: &[HeldOutScan<'_>],
    is_same_transmitter: bool,
    rng: &mut SeededRng,
) -> [TimedTuple; 2] {
    let first = held_out[rng.random_range(0..held_out.len())];
    let interval_s = sample_log_uniform(MIN_INTERVAL_S, MAX_INTERVAL_S, rng);
    // Squared, because most phones have little noise and a few have much.
    let strength = MAX_AUGMENTATION_STRENGTH * rng.random::<f32>().powi(2);
    let second_point_index = if is_same_transmitter {
        points.sample_next_point(first.point_index, interval_s, rng)
    } else {
        points.sample_point(rng)
    };
    let second_readings = &points.sample_scan(second_point_index, rng).readings;
    let mut first_readings = first.scan.readings.clone();
    if !is_same_transmitter && rng.random::<f32>() < BRIDGE_PROBABILITY {
        first_readings.extend(
            second_readings.iter().filter(|_| rng.random_bool(BRIDGED_READING_PROBABILITY)),
        );
    }
    [(0, &first_readings), ((interval_s * 1000.0) as Millis, second_readings)].map(
        |(ts, readings)| {
            let rss = readings.iter().map(|reading| (reading.ap, reading.dbm.into())).collect_vec();
            TimedTuple { ts, readings: distort_readings(&rss, strength, rng) }
        },
    )
}
