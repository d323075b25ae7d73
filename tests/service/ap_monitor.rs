//! The AP monitor in the running service.

use std::thread;

use itertools::Itertools;
use rssentry::sim::{Exhibition, Fault, MultiDayScenario};
use rssentry::site::Reading;
use rssentry::wire::{DAY_MS, MINUTE_MS, Millis, Record};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

fn to_scenario_time(day_index: Millis, hour: Millis, minute: Millis) -> Millis {
    MultiDayScenario::to_timestamp(day_index, hour, minute)
}

/// Simulates `scenario`. The partition key of a heartbeat is its AP.
fn simulate_lines(scenario: &MultiDayScenario) -> Vec<InputLine> {
    let scans = scenario.simulate_scans(&EXHIBITION);
    let to_line = |record: &Record<'_>| match record {
        Record::Heartbeat { ap, .. } => {
            InputLine { phone: ap.0.to_string(), ..InputLine::from_record(record) }
        }
        _ => InputLine::from_record(record),
    };
    scenario.build_records(&scans, &EXHIBITION).iter().map(to_line).collect()
}

fn filter_ap_alerts(events: impl IntoIterator<Item = Value>) -> impl Iterator<Item = Value> {
    events.into_iter().filter(|event| event["type"] == "alert" && event["phone"].is_null())
}

fn wait_for_ap_alerts(deployment: &Deployment, min_count: usize) -> Vec<Value> {
    wait_for("the alerts", || {
        let alerts = filter_ap_alerts(deployment.read_committed_json("alerts"));
        let alerts = alerts.sorted_by_key(|alert| alert["ts"].as_i64()).collect_vec();
        (alerts.len() >= min_count).then_some(alerts)
    })
}

fn format_ap_names(numbers: std::ops::RangeInclusive<u8>) -> Value {
    numbers.map(|number| format!("AP{number:02}")).collect()
}

/// Returns when the third phone reports the clone at -75 dBm or more. With so few visitors, others
/// may report it minutes earlier, but too weakly to distinguish it from the legitimate AP.
fn find_third_clone_report_ms(scenario: &MultiDayScenario) -> Millis {
    let scans = scenario.simulate_scans(&EXHIBITION);
    let clone_scans = scans.iter().filter(|scan| {
        let is_far = scan.location.distance_m(&EXHIBITION.ap_location(0)) > 50.0;
        is_far
            && scan.ts_or_zero() >= to_scenario_time(8, 12, 0)
            && matches!(scan.readings[0], Reading { ap: 0, dbm: -75.. })
    });
    clone_scans.unique_by(|scan| &scan.phone).nth(2).unwrap().ts_or_zero()
}

#[test]
fn replay_embedded_and_kafka_modes_give_the_same_ap_alerts() {
    let scenario = MultiDayScenario::with_two_weeks_of_faults(1);
    let lines = simulate_lines(&scenario);
    let expected = filter_ap_alerts(run_replay(get_model_directory(), &lines)).collect_vec();
    let opened = expected.iter().filter(|alert| alert["state"] == "open");
    let expected_alerts = [
        ("ap_outage", format_ap_names(17..=32), to_scenario_time(0, 14, 0), 10 * MINUTE_MS),
        ("ap_spoofing", format_ap_names(1..=1), find_third_clone_report_ms(&scenario), MINUTE_MS),
        ("ap_outage", format_ap_names(1..=16), to_scenario_time(9, 3, 0), 10 * MINUTE_MS),
        ("ap_outage", format_ap_names(18..=18), to_scenario_time(10, 6, 0), 10 * MINUTE_MS),
        ("ap_moved", format_ap_names(18..=18), to_scenario_time(10, 10, 0), 60 * MINUTE_MS),
        ("ap_outage", format_ap_names(1..=32), to_scenario_time(12, 13, 0), 10 * MINUTE_MS),
    ];
    for (alert, (kind, aps, start_ms, max_delay_ms)) in opened.zip_eq(expected_alerts) {
        let delay_ms = alert["ts"].as_i64().unwrap() - start_ms;
        println!("{kind} after {} s", delay_ms / 1000);
        assert!(
            alert["kind"] == kind
                && alert["aps"] == aps
                && delay_ms <= max_delay_ms
                && alert["evidence"]["since"].as_i64() >= Some(start_ms - 10 * MINUTE_MS),
            "{alert}"
        );
    }

    let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
    let alerts = filter_ap_alerts(service.subscribe_events()).take(expected.len());
    thread::scope(|scope| {
        scope.spawn(|| {
            for day in lines.chunk_by(|a, b| a.ts / DAY_MS == b.ts / DAY_MS) {
                assert_eq!(
                    service.post_readings(&InputLine::to_json_lines(day)).1["accepted"],
                    day.len()
                );
            }
        });
        assert_eq!(alerts.collect_vec(), expected);
    });
    service.stop();

    let deployment = Deployment::new();
    deployment.send_readings(&lines);
    let services = ["a", "b"].map(|instance| deployment.start_instance(instance));
    assert_eq!(wait_for_ap_alerts(&deployment, expected.len()), expected);
    let count_moved_aps = || {
        services.iter().map(|service| service.fetch_metric("aps{state=\"moved\"}")).sum::<usize>()
    };
    wait_until("the AP state metric", || count_moved_aps() == 1);
}

/// Simulates an upper-floor outage from 2:00 to 5:00, and splits the records at 3:00 and 4:00.
fn simulate_floor_outage() -> [Vec<InputLine>; 3] {
    let faults = vec![(
        to_scenario_time(0, 2, 0)..to_scenario_time(0, 5, 0),
        Fault::ApOutage(Exhibition::UPPER_FLOOR_APS),
    )];
    let lines = simulate_lines(&MultiDayScenario {
        visitors_per_day: 0,
        faults,
        ..MultiDayScenario::without_faults(1, 1)
    });
    [0..3, 3..4, 4..7].map(|hours| {
        let time_range = to_scenario_time(0, hours.start, 0)..to_scenario_time(0, hours.end, 0);
        lines.iter().filter(|line| time_range.contains(&line.ts)).cloned().collect()
    })
}

#[track_caller]
fn assert_single_outage_alert(alerts: &[Value]) {
    let actual = alerts.iter().map(|alert| json!([alert["id"], alert["state"], alert["aps"]]));
    let expected_alerts =
        ["open", "closed"].map(|state| json!([alerts[0]["id"], state, format_ap_names(17..=32)]));
    assert_eq!(actual.filter(|alert| alert[1] != "updated").collect_vec(), expected_alerts);
}

#[test]
fn embedded_crash_neither_duplicates_nor_orphans_an_alert() {
    let [before, _lost, after] = simulate_floor_outage();
    let directory = TempDir::new().unwrap();
    let start_service = || {
        let mut command = create_command();
        command.args(["run", "--listen", "127.0.0.1:0", "--model"]).arg(get_model_directory());
        Service::spawn(command.arg("--data-dir").arg(directory.path())).wait_until_ready()
    };
    let first = start_service();
    let mut events = filter_ap_alerts(first.subscribe_events());
    first.post_readings(&InputLine::to_json_lines(&before));
    let opened = events.next().unwrap();
    wait_until("the AP state metric", || first.fetch_metric("aps{state=\"down\"}") == 16);
    drop(first);
    let second = start_service();
    let events = filter_ap_alerts(second.subscribe_events());
    second.post_readings(&InputLine::to_json_lines(&after));
    let later_alerts = events.take_while_inclusive(|alert| alert["state"] != "closed");
    assert_single_outage_alert(&[opened].into_iter().chain(later_alerts).collect_vec());
}

#[test]
fn another_instance_closes_an_alert_after_failover() {
    let [before, during, after] = simulate_floor_outage();
    let deployment = Deployment::new();
    deployment.send_readings(&before);
    let first = deployment.start_instance("a");
    wait_for_ap_alerts(&deployment, 1);
    drop(first);
    deployment.send_readings(&[during, after].concat());
    let _second = deployment.start_instance("b");
    let is_closed = |alerts: &Vec<Value>| alerts.iter().any(|alert| alert["state"] == "closed");
    assert_single_outage_alert(&wait_for("the alert to close", || {
        Some(wait_for_ap_alerts(&deployment, 2)).filter(is_closed)
    }));
}

#[test]
fn exclusion_of_a_moved_ap_reaches_every_instance() {
    let destination = rssentry::sim::EXHIBITS[7].1;
    let faults = vec![(
        MultiDayScenario::START_MS..to_scenario_time(1, 0, 0),
        Fault::MovedAp(0, destination),
    )];
    let lines = simulate_lines(&MultiDayScenario {
        heartbeat_period_ms: None,
        faults,
        ..MultiDayScenario::without_faults(1, 1)
    });
    let (before, after) = lines.split_at(lines.len() / 2);
    let deployment = Deployment::new();
    deployment.send_readings(before);
    let services = ["a", "b"].map(|instance| deployment.start_instance(instance));
    assert_eq!(wait_for_ap_alerts(&deployment, 1)[0]["kind"], "ap_moved");
    let sum_metric =
        |name: &str| services.iter().map(|service| service.fetch_metric(name)).sum::<usize>();
    // The monitor publishes the site health after the AP exclusions.
    wait_until("the AP exclusions", || sum_metric("aps{state=\"moved\"}") == 1);
    let suspect_count_before = sum_metric("suspect_readings_total");
    deployment.send_readings(after);
    wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
    let suspect_count_after = sum_metric("suspect_readings_total") - suspect_count_before;
    assert!(
        suspect_count_before > 100 && suspect_count_after < suspect_count_before / 4,
        "{suspect_count_before} suspect readings before the exclusion, {suspect_count_after} after"
    );
}
