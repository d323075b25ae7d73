//! AP monitor state, embedded and on Kafka, and the monitor's AP statistics and AP exclusions.

use std::fs;

use itertools::Itertools;
use rssentry::ap_monitor::{ApMonitor, decode_window_stats};
use rssentry::engine::ap_stats::{ApExclusion, ApExclusions, compute_model_fingerprint};
use rssentry::wire::{Alert, Record};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::deliver::ApiClient;
use crate::support::*;

/// The state in the topic's parts, which a tombstone ends.
fn read_state() -> Vec<u8> {
    read_records("watch").into_iter().map_while(|record| record.value).concat()
}

fn restore_monitor(state: &[u8]) -> ApMonitor {
    ApMonitor::from_stored_state(state, load_model(), &load_site()).unwrap()
}

/// Ten more minutes of heartbeats from every AP, which end the outage of `AP01`.
fn build_heartbeats() -> Vec<InputLine> {
    let times = (620..1220).step_by(20).map(to_event_time);
    let build_heartbeat = |(ts, ap_number)| {
        let ap = format!("AP{ap_number:02}");
        InputLine { json: json!({ "ap": ap, "ts": ts }).to_string(), phone: ap, ts }
    };
    times.cartesian_product(1..=15).map(build_heartbeat).collect()
}

fn process_heartbeats(monitor: &mut ApMonitor) -> Vec<Alert> {
    let mut engine = create_fixture_engine();
    for line in build_heartbeats() {
        engine.push(&Record::parse(line.json.as_bytes()).unwrap()).unwrap();
    }
    engine.drain().ap_stats.for_each(|stats| monitor.add_stats(stats));
    monitor.advance_to(to_event_time(1200));
    monitor.take_alerts()
}

fn is_outage_alert(event: &Value) -> bool {
    event["kind"] == "ap_outage"
}

#[track_caller]
fn assert_closes_stored_outage(alert: &Value) {
    assert_eq!(
        select_fields([alert], &["/id", "/state", "/aps", "/evidence/since"]),
        json!([[AP_OUTAGE_ALERT_ID, "closed", ["AP01"], to_event_time(180)]])
    );
}

#[test]
fn embedded_service_resumes_from_the_state_file() {
    let directory = DataDirectory::with_files(&["watch.state"]);
    let service = directory.start_service("");
    wait_until("the open alerts", || service.fetch_metric("open_ap_alerts") == 2);
    let aps = service.get_array("/v1/aps", "aps");
    assert_eq!(
        select_fields(aps.iter().filter(|ap| ap["state"] != "online"), &["/name", "/state"]),
        json!([["AP01", "down"], ["AP07", "moved"], ["guest-ap", "new"]])
    );
    assert_eq!(aps[0]["last_heard"], to_event_time(180));

    let mut events = service.subscribe_events();
    service.send_readings(&build_heartbeats());
    assert_closes_stored_outage(&events.find(is_outage_alert).unwrap());
}

#[test]
fn service_on_kafka_resumes_from_the_state_topic() {
    let deployment = restore_deployment();
    restore_compacted_topic(&deployment, "watch", 1, &read_records("watch"));
    let service = start_instance(&deployment, &[]);
    wait_until("the open alerts", || service.fetch_metric("open_ap_alerts") == 3);

    deployment.send_readings(&build_heartbeats());
    assert_closes_stored_outage(&wait_for("the outage to close", || {
        deployment.read_committed_json("alerts").into_iter().find(is_outage_alert)
    }));
}

#[test]
fn monitor_state_has_the_health_and_exclusions_of_the_shared_store() {
    let entries = read_records("board");
    let get_entry = |key: &str| {
        let entry = entries.iter().find(|entry| entry.key.as_deref() == Some(key));
        str::from_utf8(entry.unwrap().value.as_ref().unwrap()).unwrap()
    };
    let monitor = restore_monitor(&read_state());
    assert_eq!(monitor.count_open_alerts(), 3);
    // The state was stored at 510 s, and the health entry at 530 s. Only those times differ.
    let [state_time, entry_time] = [510, 530].map(|seconds| to_event_time(seconds).to_string());
    let expected_health = get_entry("health").replace(&entry_time, &state_time);
    assert_eq!(monitor.get_health(), serde_json::from_str(&expected_health).unwrap());

    let expected = ApExclusions {
        model_fingerprint: compute_model_fingerprint(&load_model()),
        excluded_aps: vec![ApExclusion {
            ap: "AP07".into(),
            from_ms: to_event_time(180),
            until_ms: None,
        }],
    };
    assert_eq!(monitor.get_exclusions(), expected);
    assert_eq!(serde_json::from_str::<ApExclusions>(get_entry("orders")).unwrap(), expected);
}

/// The encodings are not compared, since they depend on the iteration order of hash maps.
#[test]
fn reencoded_monitor_state_is_equivalent() {
    let mut released = restore_monitor(&read_state());
    let mut reencoded = restore_monitor(&released.encode_state());
    assert_eq!(reencoded.get_health(), released.get_health());
    assert_eq!(reencoded.get_exclusions(), released.get_exclusions());

    let alerts = process_heartbeats(&mut reencoded);
    assert_eq!(alerts, process_heartbeats(&mut released));
    assert_eq!(reencoded.get_health(), released.get_health());
    let mut alerts = alerts.iter().map(|alert| serde_json::to_value(alert).unwrap());
    assert_closes_stored_outage(&alerts.find(is_outage_alert).unwrap());
}

#[test]
fn newer_monitor_state_is_rejected_and_not_reported_as_corrupt() {
    let is_rejected_as_newer = |state: &[u8]| {
        let result = ApMonitor::from_stored_state(state, load_model(), &load_site());
        result.err().expect("the state is invalid").is_newer_version()
    };
    let mut state = read_state();
    assert!(!is_rejected_as_newer(&state[..state.len() / 2]));
    state[0] = NEWER_VERSION;
    assert!(is_rejected_as_newer(&state));
}

#[test]
fn newer_state_file_stops_the_service_and_is_not_overwritten() {
    let directory = DataDirectory::with_files(&["watch.state"]);
    let state_file = directory.path().join("watch.state");
    let mut state = fs::read(&state_file).unwrap();
    state[0] = NEWER_VERSION;
    fs::write(&state_file, &state).unwrap();
    assert_contains(&run_expecting_failure(&mut directory.build_command("")), "upgrade rssentry");
    assert_eq!(fs::read(&state_file).unwrap(), state);
}

#[test]
fn ap_statistics_records_add_up_to_their_window() {
    const AP06: u16 = 5;
    const AP07: u16 = 6;
    /// The radio map's region at x = 130 m.
    const REGION: u8 = 26;

    let records = read_records("summaries").into_iter();
    let mut parts = records.flat_map(|record| decode_window_stats(&record.value.unwrap()).unwrap());
    let mut stats = parts.next().unwrap();
    parts.for_each(|part| stats.merge(part));
    assert_eq!(stats.model_fingerprint, compute_model_fingerprint(&load_model()));
    assert_eq!(stats.latest_ms, to_event_time(9));
    assert_eq!(stats.record_count, 31, "15 heartbeats and 16 tuples");

    let ap = &stats.aps[&AP06];
    assert_eq!([ap.has_heartbeat, ap.has_periodic_report], [true, false]);
    assert_eq!([ap.reading_count, ap.primary_reading_count, ap.weak_reading_count], [8, 5, 1]);
    assert_eq!(ap.rss_offset_sum_db, -6);

    let region = &stats.regions[&REGION];
    assert_eq!([region.tuple_count, region.phones.estimate_count()], [7, 3]);

    let outliers = &stats.outliers[&(AP07, REGION)];
    assert_eq!([outliers.reading_count, outliers.phones.estimate_count()], [7, 3]);
    assert_eq!(outliers.strong_signal_phones.estimate_count(), 3);
    assert_eq!(outliers.first_seen_ms, to_event_time(0));
    assert_eq!(outliers.max_dbm, -46);

    let unknown_ap = &stats.unknown_aps["guest-ap"];
    assert_eq!([unknown_ap.reading_count, unknown_ap.phones.estimate_count()], [8, 3]);
}
