//! The engine's handling of cloned, unknown and missing APs in a tuple.

use std::slice;

use rssentry::engine::{FilterMode, Settings};
use rssentry::sim::SeededRng;
use rssentry::site::{Location, Scan, average_per_ap};
use rssentry::wire::{PositionStatus, Record};

use crate::support::*;

/// Simulates a scan at `location`, and adds the `max_clone_count` strongest other APs of a scan at
/// `clone_source`. Returns the scan and the names of the cloned APs.
fn simulate_scan_with_clones(
    location: Location,
    clone_source: Location,
    max_clone_count: usize,
    time_s: f64,
    rng: &mut SeededRng,
) -> (Scan, Vec<String>) {
    let mut scan = EXHIBITION.simulate_scan(PHONE_ID, to_timestamp(time_s), location, rng);
    let mut clones = EXHIBITION.simulate_scan(PHONE_ID, 0, clone_source, rng).readings;
    clones.retain(|clone| scan.readings.iter().all(|reading| reading.ap != clone.ap));
    clones.sort_by_key(|clone| -clone.dbm);
    clones.truncate(max_clone_count);
    clones.sort();
    let names = clones.iter().map(|clone| EXHIBITION.aps.get_name(clone.ap).to_owned()).collect();
    scan.readings = average_per_ap([scan.readings, clones].concat());
    (scan, names)
}

fn simulate_scan_with_three_clones(rng: &mut SeededRng) -> (Scan, Vec<String>) {
    simulate_scan_with_clones(to_location(0, 12.0), to_location(1, 84.0), 3, 0.0, rng)
}

/// Simulates a scan that merges all readings from opposite ends of the two floors.
fn simulate_ambiguous_scan(time_s: f64, rng: &mut SeededRng) -> Scan {
    simulate_scan_with_clones(to_location(0, 4.0), to_location(1, 92.0), usize::MAX, time_s, rng).0
}

/// Asserts that `trial` returns true for at least `min_percent` of 100 seeds. APs have a long range
/// in the open hall, so the filter cannot be correct on every seed.
#[track_caller]
fn assert_success_rate(min_percent: usize, trial: impl Fn(&mut SeededRng) -> bool) {
    let success_count = (0..100).filter(|&seed| trial(&mut create_test_rng(seed))).count();
    assert!(success_count >= min_percent, "{success_count} of 100 trials succeeded");
}

#[test]
fn cloned_aps_are_flagged_and_the_position_is_correct() {
    assert_success_rate(80, |rng| {
        let (scan, cloned_aps) = simulate_scan_with_three_clones(rng);
        let output = replay_scans(&[slice::from_ref(&scan)]);
        let suspect_aps = &output.iter_verdicts().next().unwrap().suspect_aps;
        let detected_count = suspect_aps.iter().filter(|name| cloned_aps.contains(name)).count();
        detected_count >= 2
            && suspect_aps.len() <= detected_count + 1
            && is_near(output.find_position_at(scan.ts_or_zero()), scan.location)
    });
}

#[test]
fn legitimate_scans_flag_no_ap() {
    let waypoints = [(0.0, to_location(0, 2.0)), (300.0, to_location(0, 94.0))];
    let output = replay_scans(&[&simulate_walk(&waypoints, 1000, &mut create_test_rng(1))]);
    assert_eq!(
        output.iter_verdicts().filter(|verdict| verdict.suspect_aps.is_empty()).count(),
        301
    );
}

#[test]
fn scan_that_matches_two_locations_is_not_ok() {
    assert_success_rate(90, |rng| {
        let output = replay_scans(&[&[simulate_ambiguous_scan(0.0, rng)]]);
        output.find_position_at(to_timestamp(0.0)).status != PositionStatus::Ok
    });
}

#[test]
fn existing_track_resolves_ambiguous_scans() {
    assert_success_rate(75, |rng| {
        let clean_scans = simulate_stay(to_location(0, 4.0), 0.0, 10.0, 5000, rng);
        let ambiguous_scans: Vec<Scan> =
            (3..10).map(|step| simulate_ambiguous_scan(5.0 * f64::from(step), rng)).collect();
        let output = replay_scans(&[&clean_scans, &ambiguous_scans]);
        output.compute_accuracy(&ambiguous_scans) > 0.7
            && !output.has_ok_position_near(to_location(1, 92.0))
            && output.count_opened_alerts() == 0
    });
}

#[test]
fn flag_only_mode_flags_cloned_aps_and_keeps_their_readings() {
    let (scan, cloned_aps) = simulate_scan_with_three_clones(&mut create_test_rng(1));
    let settings = Settings { ap_filter: FilterMode::FlagOnly, ..Settings::default() };
    let flagged = replay_records(settings, &build_tuple_records(&[slice::from_ref(&scan)]));
    assert_eq!(flagged.iter_verdicts().next().unwrap().suspect_aps, cloned_aps);
    let filtered = replay_scans(&[&[scan]]);
    let ts = to_timestamp(0.0);
    assert_ne!(flagged.find_position_at(ts).x, filtered.find_position_at(ts).x);
}

#[test]
fn unknown_ap_is_counted_and_skipped() {
    let scans = simulate_stay(to_location(0, 12.0), 0.0, 0.0, 1, &mut create_test_rng(1));
    let mut records = build_tuple_records(&[&scans]);
    let Record::Tuple { rss, .. } = &mut records[0] else { unreachable!() };
    rss.push(("unknown".into(), -30));
    let mut engine = create_engine(Settings::default());
    engine.push(&records[0]).unwrap();
    let output = finish_replay(&mut engine);
    assert_eq!(engine.counts().unknown_aps, 1);
    assert_eq!(output.events, replay_scans(&[&scans]).events);
}

#[test]
fn tuple_without_a_known_ap_has_status_unknown() {
    for fields in [r#""rss":{"unknown":-50}"#, r#""rss":{}"#, r#""ap":"unknown","dbm":-50"#] {
        let json = format!(r#"{{"phone":"p","ts":1700000000000,{fields}}}"#);
        let output =
            replay_records(Settings::default(), &[Record::parse(json.as_bytes()).unwrap()]);
        let position = output.find_position_at(1_700_000_000_000);
        assert_eq!(
            (position.status, position.x, position.floor),
            (PositionStatus::Unknown, None, None)
        );
    }
}
