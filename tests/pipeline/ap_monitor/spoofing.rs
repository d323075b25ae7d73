//! Detection of cloned, moved and new APs, and of changes in transmit power.

use rssentry::site::{Reading, Scan, average_per_ap};
use rssentry::wire::{ApState, Evidence, MINUTE_MS, NamedLocation};

use super::*;
use crate::support::{
    POSITION_TOLERANCE_M, build_reading_records, build_tuple_records, to_location,
};

fn is_near(location: &NamedLocation, floor: i16, x: f64) -> bool {
    location.floor == floor && (location.x.unwrap() - x).abs() < POSITION_TOLERANCE_M
}

/// Returns a day on which `aps` are cloned from 12:00 to 13:00 at the far end of the upper floor.
fn create_clone_scenario(aps: Range<ApIndex>, seed: u64) -> MultiDayScenario {
    let faults =
        aps.map(|ap| (to_time_range(0, 12..13), Fault::ClonedAp(ap, to_location(1, 84.0))));
    create_day_scenario(faults, seed)
}

fn simulate_scans_within(scenario: &MultiDayScenario, time_range: Range<Millis>) -> Vec<Scan> {
    let mut scans = scenario.simulate_scans(&EXHIBITION);
    scans.retain(|scan| time_range.contains(&scan.ts_or_zero()));
    scans
}

/// Returns the verdicts in which AP01 is the only suspect AP.
fn list_ap01_verdicts(output: &MonitorOutput) -> Vec<&Verdict> {
    output.verdicts.iter().filter(|verdict| verdict.suspect_aps == ["AP01"]).collect()
}

#[test]
fn clones_at_one_location_open_one_alert() {
    for (seed, aps) in [(1, 0..1), (2, 1..2), (3, 0..3), (4, 0..4)] {
        let output = run_scenario(&create_clone_scenario(aps.clone(), seed));
        let (opened, closed) = output.expect_single_alert("ap_spoofing");
        assert_eq!(closed.aps, get_ap_names(aps));
        assert!(to_time_range(0, 12..13).contains(&opened.ts));
        assert!(to_time_range(0, 13..14).contains(&closed.ts));
        let Evidence::ApSpoofing(evidence) = &closed.evidence else { unreachable!() };
        assert!(is_near(&evidence.heard_at, 1, 84.0), "{closed:?}");
        assert!(is_near(&evidence.belongs_at[0], 0, 6.0), "{closed:?}");
        assert!((5..=20).contains(&evidence.phones), "{closed:?}");
    }
}

#[test]
fn p90_clone_alert_delay_after_the_third_phone_is_at_most_60_s_in_heavy_traffic() {
    let measure_delay_s = |seed| {
        let scenario =
            MultiDayScenario { visitors_per_day: 1500, ..create_clone_scenario(0..1, seed) };
        let scans = simulate_scans_within(
            &scenario,
            to_scenario_time(0, 11, 50)..to_scenario_time(0, 12, 10),
        );
        let has_clone_reading = |scan: &&Scan| {
            scan.location.distance_m(&EXHIBITION.ap_location(0)) > 50.0
                && scan.ts_or_zero() >= to_scenario_time(0, 12, 0)
                && scan.readings[0].ap == 0
        };
        let third_phone_scan =
            scans.iter().filter(has_clone_reading).unique_by(|scan| &scan.phone).nth(2).unwrap();
        let alert = &run_records(&build_tuple_records(&[&scans])).alerts[0];
        assert_eq!(alert.aps, get_ap_names([0]));
        (alert.ts - third_phone_scan.ts_or_zero()) / 1000
    };
    let delays_s = (0..20).map(measure_delay_s).sorted().collect_vec();
    println!("alert delays in seconds: {delays_s:?}");
    assert!(delays_s[0] >= 0 && delays_s[17] <= 60 && delays_s[19] <= 180, "{delays_s:?}");
}

#[test]
fn instant_move_in_heavy_traffic_is_not_reported_as_a_clone() {
    for seed in 0..10 {
        let move_ms = to_scenario_time(0, 12, 0) + 1000 * seed as Millis;
        let fault = (move_ms..to_scenario_time(1, 0, 0), Fault::MovedAp(0, to_location(1, 84.0)));
        let scenario =
            MultiDayScenario { visitors_per_day: 4000, ..create_day_scenario([fault], seed) };
        let scans = simulate_scans_within(
            &scenario,
            to_scenario_time(0, 11, 55)..to_scenario_time(0, 12, 5),
        );
        let alerts = run_records(&build_tuple_records(&[&scans])).alerts;
        assert_eq!(alerts.iter().map(Alert::kind).collect_vec(), ["ap_moved"], "seed {seed}");
    }
}

#[test]
fn move_within_one_floor_is_detected() {
    let fault = (to_time_range(0, 0..15), Fault::MovedAp(14, to_location(0, 30.0)));
    let output = run_scenario(&create_day_scenario([fault], 1));
    let (opened, _) = output.expect_single_alert("ap_moved");
    assert_eq!(opened.aps, get_ap_names([14]));
}

#[test]
fn clone_is_detected_from_single_readings() {
    let scans = simulate_scans_within(&create_clone_scenario(0..1, 1), to_time_range(0, 11..14));
    let output = run_records(&build_reading_records(&[&scans]));
    let (opened, _) = output.expect_single_alert("ap_spoofing");
    assert_eq!(opened.aps, get_ap_names([0]));
}

#[test]
fn sporadic_outliers_and_one_malicious_phone_raise_no_alert() {
    let scenario = create_day_scenario([], 1);
    let mut scans = scenario.simulate_scans(&EXHIBITION);
    let is_far_from_ap01 = |scan: &Scan| scan.location.distance_m(&to_location(1, 84.0)) < 20.0;
    let malicious_phone =
        scans.iter().filter(|scan| is_far_from_ap01(scan)).nth(200).unwrap().phone.clone();
    for (index, scan) in scans.iter_mut().filter(|scan| is_far_from_ap01(scan)).enumerate() {
        if scan.phone == malicious_phone || index % 50 == 0 {
            let forged_readings = [Reading { ap: 0, dbm: -40 }];
            scan.readings = average_per_ap([&scan.readings[..], &forged_readings].concat());
        }
    }
    let output = run_records(&scenario.build_records(&scans, &EXHIBITION));
    assert!(list_ap01_verdicts(&output).len() > 10);
    assert_eq!(output.alerts, []);
}

#[test]
fn transmit_power_change_is_reported_as_drift_without_an_alert() {
    for (ap, gain_db) in [(0, 10.0), (9, 15.0), (22, -10.0), (31, 20.0)] {
        let fault = (to_time_range(0, 11..24), Fault::PowerIncrease(ap, gain_db));
        let output = run_scenario(&create_day_scenario([fault], 1));
        assert_eq!(output.alerts, [], "gain {gain_db} dB");
        let [drift_db, control_drift_db] =
            [ap, 5].map(|ap| output.get_ap_health(ap).drift_db.unwrap());
        assert!(
            (0.4..1.2).contains(&(drift_db / gain_db)),
            "gain {gain_db} dB, drift {drift_db} dB"
        );
        assert!(control_drift_db.abs() < 3.0, "an unchanged AP has drift {control_drift_db} dB");
    }
}

#[test]
fn moved_ap_is_excluded_until_it_returns() {
    for seed in 1..4 {
        let outage = (to_time_range(0, 11..12), Fault::ApOutage(0..1));
        let relocation = (to_time_range(0, 12..15), Fault::MovedAp(0, to_location(1, 84.0)));
        let mut output = run_scenario(&create_day_scenario([outage, relocation], seed));
        output.alerts.retain(|alert| alert.kind() != "ap_outage");
        let (opened, closed) = output.expect_single_alert("ap_moved");
        let Evidence::ApMoved(evidence) = &opened.evidence else { unreachable!() };
        assert!(evidence.ignored && is_near(&evidence.heard_at, 1, 84.0), "{opened:?}");
        assert!(to_time_range(0, 12..13).contains(&opened.ts));
        assert!(to_time_range(0, 15..16).contains(&closed.ts));
        assert!(list_ap01_verdicts(&output).last().unwrap().ts < opened.ts + MINUTE_MS);
        assert_eq!(output.get_ap_health(0).state, ApState::Online);
    }
}

#[test]
fn number_of_excluded_aps_is_limited() {
    let faults = [0, 2, 5, 14, 16, 19, 29, 31].map(|ap| {
        let origin = EXHIBITION.ap_location(ap);
        let destination = to_location(1 - origin.floor, (origin.x + 48.0) % 96.0);
        (to_time_range(0, 0..24), Fault::MovedAp(ap, destination))
    });
    let output = run_scenario(&create_day_scenario(faults, 1));
    let is_excluded = |alert: &&Alert| match &alert.evidence {
        Evidence::ApMoved(evidence) => evidence.ignored,
        _ => panic!("{alert:?}"),
    };
    assert!(output.alerts.len() >= 6, "{:#?}", output.alerts);
    assert_eq!(output.alerts.iter().filter(is_excluded).count(), 3);
    assert_eq!(output.monitor.get_exclusions().excluded_aps.len(), 3);
    assert!(output.monitor.get_resurvey_reason().unwrap().contains("only 3 may be ignored"));
}

#[test]
fn new_aps_are_listed_and_trigger_a_resurvey_recommendation() {
    let scenario = create_day_scenario([], 1);
    let scans = scenario.simulate_scans(&EXHIBITION);
    let mut records = scenario.build_records(&scans, &EXHIBITION);
    let baseline_health = run_records(&records).monitor.get_health();
    assert!(baseline_health.resurvey.is_none());
    assert!(baseline_health.aps.iter().all(|ap| ap.state == ApState::Online));

    let new_aps = (0..8).map(|index| format!("new-{index}")).collect_vec();
    for record in &mut records {
        if let Record::Tuple { phone, rss, .. } = record {
            // Only one phone reports each hotspot, so hotspots must not be listed.
            let names = new_aps.iter().cloned().chain([format!("hotspot of {}", phone.0)]);
            rss.extend(names.map(|name| (name.into(), -70)));
        }
    }
    records.retain(|record| record.ts() < to_scenario_time(0, 16, 0));
    let health = run_records(&records).monitor.get_health();
    let listed_aps = health.aps.iter().filter(|ap| ap.state == ApState::New).map(|ap| &ap.name);
    assert_eq!(listed_aps.cloned().collect_vec(), new_aps);
    assert!(health.resurvey.unwrap().contains("does not know"));
}
