//! Builds tuning sets of moving phones.

use std::ops::{Range, RangeInclusive};

use compact_str::format_compact;
use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rssentry::sim::{
    Exhibition, ReferencePoints, START_MS, SeededRng, make_location, sample_log_uniform,
};
use rssentry::site::Scan;
use rssentry::wire::Millis;

const PASSES_PER_ROUTE: usize = 4;
const SCANS_PER_WALK: RangeInclusive<usize> = 3..=14;
/// Each walk draws one of these as the maximum number of survey points that a step advances by.
const MAX_STRIDES: [usize; 4] = [1, 2, 4, 6];
/// A longer step ends a walk, as does a change of floor.
const MAX_STEP_M: f32 = 60.0;
/// A walk's start is delayed by this for each scan of the earlier walks.
const START_DELAY_PER_SCAN_MS: Millis = 7000;

const VISIT_COUNT: Millis = 200;
const VISIT_START_INTERVAL_MS: Millis = 100_000;
/// A visitor moves for this fraction of the time between two scans.
const MOVING_FRACTION: f32 = 0.6;

const SIMULATED_WALK_COUNT: i16 = 40;
/// A simulated walk stays in this area of one floor, optionally shifted by `WING_OFFSET_M` in x.
const WING_X_M: Range<f64> = 2.0..42.0;
const WING_Y_M: Range<f64> = 2.0..22.0;
const WING_OFFSET_M: f64 = 52.0;

/// A surveyor takes many scans at each point, and a visitor does not. This follows each surveyor's
/// route in short walks, with one random scan per visited point and new timestamps.
pub fn resample_walks(mut survey_scans: Vec<Scan>, rng: &mut SeededRng) -> Vec<Scan> {
    survey_scans.sort_by(|a, b| (&a.phone, a.ts).cmp(&(&b.phone, b.ts)));
    let mut scans = Vec::new();
    for user_scans in survey_scans.chunk_by(|a, b| a.phone == b.phone) {
        let route = user_scans.chunk_by(|a, b| a.location == b.location).collect_vec();
        for _ in 0..PASSES_PER_ROUTE {
            let mut point_index = rng.random_range(0..3);
            while point_index < route.len() {
                let walk = sample_walk(&route, &mut point_index, rng);
                let phone = format_compact!("walk-{}", scans.len());
                let start_ms = START_MS + scans.len() as Millis * START_DELAY_PER_SCAN_MS;
                scans.extend(walk.into_iter().map(|(elapsed_ms, scan)| Scan {
                    phone: phone.clone(),
                    ts: Some(start_ms + elapsed_ms),
                    ..scan.clone()
                }));
            }
        }
    }
    scans
}

/// Samples a walk from `route[*point_index]` on, and advances `point_index` past it. Returns each
/// scan with the time since the walk's start.
fn sample_walk<'a>(
    route: &[&'a [Scan]],
    point_index: &mut usize,
    rng: &mut SeededRng,
) -> Vec<(Millis, &'a Scan)> {
    let max_scan_count = rng.random_range(SCANS_PER_WALK);
    let max_stride = *MAX_STRIDES.choose(rng).expect("MAX_STRIDES is not empty");
    let mut walk: Vec<(Millis, &Scan)> = Vec::new();
    while walk.len() < max_scan_count
        && let Some(scan) = route.get(*point_index).and_then(|&scans| scans.choose(rng))
    {
        let mut elapsed_ms = 0;
        if let Some(&(previous_ms, previous)) = walk.last() {
            let step_m = previous.location.distance_m(&scan.location);
            if step_m > MAX_STEP_M || previous.location.level() != scan.location.level() {
                break;
            }
            elapsed_ms = previous_ms + sample_scan_interval_ms(step_m, rng);
        }
        walk.push((elapsed_ms, scan));
        *point_index += rng.random_range(1..=max_stride);
    }
    walk
}

fn sample_scan_interval_ms(step_m: f32, rng: &mut SeededRng) -> Millis {
    let min_interval_s: f32 = rng.random_range(7.0..30.0);
    let speed_mps: f32 = rng.random_range(0.6..1.6);
    let pause_s: f32 = rng.random_range(0.0..10.0);
    (min_interval_s.max(step_m / speed_mps + pause_s) * 1000.0) as Millis
}

/// Unlike a surveyor's route, these random walks over the scans' locations have floor changes, long
/// intervals and long steps.
pub fn sample_visits(survey_scans: &[Scan], rng: &mut SeededRng) -> Vec<Scan> {
    let points = ReferencePoints::new(survey_scans);
    let mut scans = Vec::new();
    for visit_index in 0..VISIT_COUNT {
        let phone = format_compact!("visit-{visit_index}");
        let mut point_index = points.sample_point(rng);
        let mut ts = START_MS + visit_index * VISIT_START_INTERVAL_MS;
        for _ in 0..rng.random_range(SCANS_PER_WALK) {
            let scan = points.sample_scan(point_index, rng).clone();
            scans.push(Scan { phone: phone.clone(), ts: Some(ts), ..scan });
            let interval_s = sample_log_uniform(8.0, 35.0, rng) * sample_log_uniform(1.0, 3.0, rng);
            ts += (interval_s * 1000.0) as Millis;
            point_index = points.sample_next_point(point_index, MOVING_FRACTION * interval_s, rng);
        }
    }
    scans
}

/// Simulates phones that transmit every `period_ms`, and that stay at each of several random
/// waypoints for about `dwell_ms`.
pub fn simulate_walks(
    exhibition: &Exhibition,
    period_ms: Millis,
    dwell_ms: Millis,
    rng: &mut SeededRng,
) -> Vec<Vec<Scan>> {
    let end_ms = START_MS + 3 * dwell_ms + 100_000;
    let simulate_walk = |walk_index: i16| {
        let (floor, x_offset_m) = (walk_index % 2, f64::from(walk_index / 2 % 2) * WING_OFFSET_M);
        let sample_location = |rng: &mut SeededRng| {
            let x = x_offset_m + rng.random_range(WING_X_M);
            make_location(floor, x, rng.random_range(WING_Y_M))
        };
        let mut waypoints = Vec::new();
        let (mut ts, mut location) = (START_MS, sample_location(rng));
        while ts < end_ms {
            let departure_ms = ts + rng.random_range(dwell_ms / 4..dwell_ms * 3 / 2);
            waypoints.extend([(ts, location), (departure_ms, location)]);
            let destination = sample_location(rng);
            let speed_mps: f32 = rng.random_range(0.7..1.5);
            let travel_ms = (location.distance_m(&destination) / speed_mps * 1000.0) as Millis;
            (ts, location) = (departure_ms + travel_ms + 1, destination);
        }
        exhibition.simulate_walk("", &waypoints, period_ms, rng)
    };
    (0..SIMULATED_WALK_COUNT).map(simulate_walk).collect()
}
