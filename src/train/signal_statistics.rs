//! Measures how much the site's signals vary, for the MAC filter's signal profiles.

use itertools::Itertools;
use rand::seq::IndexedRandom;

use crate::model::{SignalStatistics, compute_shape_difference_db};
use crate::sim::{ReferencePoints, SeededRng};
use crate::site::{Reading, Scan};
use crate::stats::median;

const PAIR_COUNT: usize = 5_000;
/// A statistic needs this many pairs of scans with shared APs. Otherwise it keeps its default.
const MIN_PAIR_COUNT: usize = 50;
/// The resolution of RSS.
const MIN_DIFFERENCE_DB: f32 = 1.0;
/// Fading is measured between a point and one of this many nearest ones.
const NEIGHBOUR_COUNT: usize = 4;

pub fn fit_signal_statistics(
    points: &ReferencePoints<'_>,
    rng: &mut SeededRng,
) -> SignalStatistics {
    let consecutive_differences_db = points.iter().flat_map(|point| {
        let scans = point.scans.iter().sorted_by_key(|scan| (&scan.phone, scan.ts));
        let frames = scans.map(|scan| extract_frame(scan));
        frames.tuple_windows().filter_map(|(first, second)| {
            // Equal scans come from the phone's cache.
            compute_shape_difference_db(&first, &second).filter(|_| first != second)
        })
    });
    let noise_db = compute_median(consecutive_differences_db.collect());

    let mut sample_differences = |is_neighbour: bool| {
        let differences_db = (0..PAIR_COUNT).filter_map(|_| {
            let first_index = points.sample_point(rng);
            let second_index = match is_neighbour {
                true => *points[first_index]
                    .neighbours
                    .iter()
                    .take(NEIGHBOUR_COUNT)
                    .collect_vec()
                    .choose(rng)
                    .copied()?,
                false => points.sample_point(rng),
            };
            let [first, second] = [first_index, second_index]
                .map(|index| extract_frame(points.sample_scan(index, rng)));
            compute_shape_difference_db(&first, &second)
        });
        compute_median(differences_db.collect())
    };
    let defaults = SignalStatistics::default();
    let fading_db = sample_differences(true).unwrap_or(defaults.fading_db);
    let site_db = sample_differences(false).unwrap_or(defaults.site_db);
    SignalStatistics { noise_db: noise_db.unwrap_or(defaults.noise_db), fading_db, site_db }
}

fn compute_median(differences_db: Vec<f32>) -> Option<f32> {
    (differences_db.len() >= MIN_PAIR_COUNT)
        .then(|| median(differences_db))?
        .map(|db| db.max(MIN_DIFFERENCE_DB))
}

/// Each AP's first reading in `scan`. Averaging would hide channel hopping.
fn extract_frame(scan: &Scan) -> Vec<Reading> {
    if scan.timed_readings.is_empty() {
        return scan.readings.clone();
    }
    let readings = scan.timed_readings.iter().map(|timed| timed.reading);
    readings.unique_by(|reading| reading.ap).sorted().collect()
}
