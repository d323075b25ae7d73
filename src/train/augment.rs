//! Data augmentation: simulates other phones, other days and locations between reference points.

use itertools::{EitherOrBoth, Itertools};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

use crate::sim::{ReferencePoints, SeededRng};
use crate::site::{ApIndex, Location, Reading, average_per_ap};

const MIXUP_PROBABILITY: f32 = 0.9;
/// Mixup pairs a point with one of this many nearest neighbours.
const MIXUP_NEIGHBOUR_COUNT: usize = 10;
const MAX_MIXUP_DISTANCE_M: f32 = 12.0;
/// The nominal noise floor. Mixup fades an AP that the neighbour's scan lacks towards it.
const NOISE_FLOOR_DBM: f32 = -100.0;
/// It fades such an AP towards at most this far below its own RSS.
const MAX_FADE_DB: f32 = 20.0;

const MAX_DROPOUT_PROBABILITY: f32 = 0.55;
const GAIN_SIGMA_DB: f32 = 7.0;
const MAX_NOISE_SIGMA_DB: f32 = 6.0;
/// The fraction of phones with a raised noise floor.
const RAISED_FLOOR_PROBABILITY: f32 = 0.5;
const MAX_FLOOR_OFFSET_DB: f32 = 30.0;
/// The noise floor offset of the other phones.
const SENSITIVE_FLOOR_OFFSET_DB: f32 = -10.0;

/// The fraction of examples with outliers, as from relocated or cloned APs. The AP filter removes
/// outliers of distant APs, so the network is trained on those of nearby ones.
const OUTLIER_PROBABILITY: f32 = 0.2;
const MAX_OUTLIERS: usize = 3;
const MAX_OUTLIER_FLOOR_DIFFERENCE: i16 = 2;
const MAX_OUTLIER_DISTANCE_M: f32 = 40.0;
const OUTLIER_DBM_RANGE: std::ops::Range<f32> = -90.0..-35.0;

/// Draws a training tuple at or near the point at `point_index`, and returns it with its true
/// location. `strength` is passed to [`distort_readings`].
pub fn sample_example(
    points: &ReferencePoints<'_>,
    point_index: usize,
    strength: f32,
    rng: &mut SeededRng,
) -> (Vec<Reading>, Location) {
    let (rss, location) = sample_mixup(points, point_index, rng);
    let readings = distort_readings(&rss, strength, rng);
    (add_outliers(readings, points, point_index, rng), location)
}

/// Interpolates a scan of the point with one of a neighbour, in both RSS (dBm) and location.
fn sample_mixup(
    points: &ReferencePoints<'_>,
    point_index: usize,
    rng: &mut SeededRng,
) -> (Vec<(ApIndex, f32)>, Location) {
    let scan = points.sample_scan(point_index, rng);
    let neighbours = &points[point_index].neighbours;
    let neighbour_index = neighbours[..neighbours.len().min(MIXUP_NEIGHBOUR_COUNT)]
        .choose(rng)
        .copied()
        .filter(|&index| {
            points[index].location.horizontal_distance_m(&scan.location) < MAX_MIXUP_DISTANCE_M
        });
    let other_scan = points.sample_scan(neighbour_index.unwrap_or(point_index), rng);
    let other_weight =
        if rng.random::<f32>() < MIXUP_PROBABILITY { rng.random_range(0.0..0.5) } else { 0.0 };
    let interpolate = |dbm: f32, other_dbm: f32| dbm + (other_dbm - dbm) * other_weight;
    let pairs = scan.readings.iter().merge_join_by(&other_scan.readings, |a, b| a.cmp_by_ap(b));
    let rss = pairs.filter_map(|pair| match pair {
        EitherOrBoth::Both(own, other) => {
            Some((own.ap, interpolate(own.dbm.into(), other.dbm.into())))
        }
        EitherOrBoth::Left(own) => {
            let faded_dbm = NOISE_FLOOR_DBM.max(f32::from(own.dbm) - MAX_FADE_DB);
            Some((own.ap, interpolate(own.dbm.into(), faded_dbm)))
        }
        EitherOrBoth::Right(other) => {
            (rng.random::<f32>() < other_weight).then(|| (other.ap, f32::from(other.dbm)))
        }
    });
    (rss.collect(), scan.location.interpolate(&other_scan.location, other_weight))
}

/// Applies a random phone's dropout, gain, noise and noise floor to `rss` (dBm by AP). `strength`
/// scales all four, and is at most 1 when the convolutions are trained.
pub fn distort_readings(
    rss: &[(ApIndex, f32)],
    strength: f32,
    rng: &mut SeededRng,
) -> Vec<Reading> {
    let dropout_probability = strength * MAX_DROPOUT_PROBABILITY * rng.random::<f32>();
    let gain_db = strength * GAIN_SIGMA_DB * rng.sample::<f32, _>(StandardNormal);
    let noise_sigma_db = strength * MAX_NOISE_SIGMA_DB * rng.random_range(0.25..1.0);
    let floor_offset_db = if rng.random::<f32>() < RAISED_FLOOR_PROBABILITY {
        strength * MAX_FLOOR_OFFSET_DB * rng.random::<f32>()
    } else {
        SENSITIVE_FLOOR_OFFSET_DB
    };
    let to_reading = |ap, dbm: f32| Reading { ap, dbm: dbm.clamp(-104.0, -1.0).round() as i8 };
    let mut readings: Vec<Reading> = rss
        .iter()
        .filter_map(|&(ap, dbm)| {
            let dbm = dbm + gain_db + noise_sigma_db * rng.sample::<f32, _>(StandardNormal);
            (rng.random::<f32>() >= dropout_probability && dbm > NOISE_FLOOR_DBM + floor_offset_db)
                .then(|| to_reading(ap, dbm))
        })
        .collect();
    if readings.is_empty() {
        readings.extend(rss.iter().map(|&(ap, dbm)| to_reading(ap, dbm)));
    }
    average_per_ap(readings)
}

/// Sometimes adds APs that do not occur at the point, or not with that RSS.
fn add_outliers(
    mut readings: Vec<Reading>,
    points: &ReferencePoints<'_>,
    point_index: usize,
    rng: &mut SeededRng,
) -> Vec<Reading> {
    if rng.random::<f32>() >= OUTLIER_PROBABILITY {
        return readings;
    }
    for _ in 0..rng.random_range(1..=MAX_OUTLIERS) {
        let floor = points[point_index].location.floor
            + rng.random_range(-MAX_OUTLIER_FLOOR_DIFFERENCE..=MAX_OUTLIER_FLOOR_DIFFERENCE);
        let origin_index = points.find_nearest_on_floor(point_index, floor).unwrap_or(point_index);
        let distance_m = rng.random_range(0.0..MAX_OUTLIER_DISTANCE_M);
        let source_index = points.sample_point_at_distance(origin_index, distance_m, rng);
        let source_scan = points.sample_scan(source_index, rng);
        let ap = source_scan.readings.choose(rng).expect("every scan has a reading").ap;
        readings.retain(|reading| reading.ap != ap);
        readings.push(Reading { ap, dbm: rng.random_range(OUTLIER_DBM_RANGE) as i8 });
    }
    average_per_ap(readings)
}
