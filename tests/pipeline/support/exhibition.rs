//! Simulates scans in the exhibition, and trains its model once for all tests.

use std::sync::{Arc, LazyLock};

use indicatif::ProgressBar;
use rssentry::model::Model;
use rssentry::sim::{self, Exhibition, START_MS, SeededRng};
use rssentry::site::{Location, Scan};
use rssentry::train::{TrainingOptions, train_model};
use rssentry::wire::{Millis, Record};

pub static EXHIBITION: LazyLock<Exhibition> = LazyLock::new(Exhibition::default);

pub static MODEL: LazyLock<Arc<Model>> = LazyLock::new(|| {
    let survey = EXHIBITION.simulate_survey(&mut sim::create_rng(1, "survey"));
    let options = TrainingOptions { seed: 1, step_count: Some(2000) };
    let (model, _metrics) = train_model(&survey, options, &ProgressBar::hidden()).unwrap();
    Arc::new(model)
});

/// The phone ID that the victim and the attackers share.
pub const PHONE_ID: &str = "phone";

/// Returns the location at `x` metres on the long axis of `floor`.
pub fn to_location(floor: i16, x: f64) -> Location {
    Location { building: 0, floor, x, y: 12.0 }
}

/// Converts seconds since the start of the simulation to a timestamp.
pub fn to_timestamp(time_s: f64) -> Millis {
    START_MS + (time_s * 1000.0) as Millis
}

/// Simulates one transmitter that uses [`PHONE_ID`]. Each waypoint is `(time_s, location)`.
pub fn simulate_walk(
    waypoints: &[(f64, Location)],
    interval_ms: Millis,
    rng: &mut SeededRng,
) -> Vec<Scan> {
    let waypoints: Vec<_> =
        waypoints.iter().map(|&(time_s, location)| (to_timestamp(time_s), location)).collect();
    EXHIBITION.simulate_walk(PHONE_ID, &waypoints, interval_ms, rng)
}

/// Simulates a stationary transmitter that uses [`PHONE_ID`].
pub fn simulate_stay(
    location: Location,
    start_s: f64,
    end_s: f64,
    interval_ms: Millis,
    rng: &mut SeededRng,
) -> Vec<Scan> {
    simulate_walk(&[(start_s, location), (end_s, location)], interval_ms, rng)
}

/// Merges the scans of `transmitters` in time order, as one record per scan.
pub fn build_tuple_records<'a>(transmitters: &[&'a [Scan]]) -> Vec<Record<'a>> {
    let scans = transmitters.iter().copied().flatten();
    let mut records: Vec<_> =
        scans.map(|scan| sim::build_tuple_record(scan, &EXHIBITION.aps)).collect();
    records.sort_by_key(Record::ts);
    records
}

/// Merges the scans of `transmitters` in time order, as one record per reading.
pub fn build_reading_records<'a>(transmitters: &[&'a [Scan]]) -> Vec<Record<'a>> {
    let split_scan = |scan: &'a Scan| {
        scan.readings.iter().map(|&reading| {
            sim::build_reading_record(&scan.phone, scan.ts_or_zero(), reading, &EXHIBITION.aps)
        })
    };
    let mut records: Vec<_> = transmitters.iter().copied().flatten().flat_map(split_scan).collect();
    records.sort_by_key(Record::ts);
    records
}
