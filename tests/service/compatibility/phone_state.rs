//! Phone state, as records of the Kafka state topic.

use std::collections::BTreeMap;

use itertools::Itertools;
use rssentry::engine::Engine;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::support::*;

type StatesByPhone = BTreeMap<String, Vec<u8>>;

fn read_states() -> StatesByPhone {
    let records = read_records("state").into_iter();
    records.map(|record| (record.key.unwrap(), record.value.unwrap())).collect()
}

fn restore_engine(states: &StatesByPhone) -> Engine {
    let mut engine = create_fixture_engine();
    let errors = engine.restore_states(states);
    assert!(errors.is_empty(), "{errors:?}");
    engine
}

fn encode_states(engine: &mut Engine) -> StatesByPhone {
    engine.snapshot_states().map(|(phone, state)| (phone.into(), state)).collect()
}

/// Expires every phone, and returns the resulting events.
fn finish_engine(mut engine: Engine) -> Vec<Value> {
    engine.finish();
    engine.drain().events.map(|event| serde_json::to_value(event).unwrap()).collect()
}

/// Asserts that `events` close the alert, the visits and the tuple that the states have open.
fn assert_closing_events(events: &[Value]) {
    let filter_events = |event_type: &str| {
        let matching = events.iter().filter(|event| event["type"] == event_type);
        matching.sorted_by_key(|event| event["id"].as_str()).collect_vec()
    };
    assert_eq!(
        select_fields(filter_events("alert"), &["/id", "/state", "/ts", "/phone"]),
        json!([
            // The release had not reported the last fakes yet.
            [MAC_SPOOFING_ALERT_ID, "updated", to_event_time(599), "victim-1"],
            [MAC_SPOOFING_ALERT_ID, "closed", to_event_time(779), "victim-1"],
        ])
    );
    let evidence = &filter_events("alert")[1]["evidence"];
    assert_eq!(evidence["since"], to_event_time(561));
    assert_eq!([&evidence["genuine_tuples"], &evidence["fake_tuples"]], [30, 20]);
    assert_eq!(evidence["victim"]["position_id"], "falcon");
    assert_eq!(evidence["attacker_last"]["position_id"], "owl");
    assert_eq!(evidence["attacker_last"]["ts"], to_event_time(599));

    assert_eq!(
        select_fields(
            filter_events("zone"),
            &["/id", "/phone", "/zone", "/change", "/duration_ms"]
        ),
        json!([
            ["0982603c27ce48dcf2c573447bed6681", VISITOR_PSEUDONYM, "shop", "exit", 6_000],
            ["5c0b67db9a14e3acab007fdd12104c90", VISITOR_PSEUDONYM, "raptors", "exit", 56_000],
            ["908023f9036a1953bdac7f3263be703f", "victim-1", "raptors", "exit", 56_000],
        ])
    );

    let positions = filter_events("position");
    assert_eq!(
        select_fields(positions.iter().copied(), &["/phone", "/ts", "/status"]),
        json!([["assembling", to_event_time(599) + 70, "ok"]])
    );
    let x = positions[0]["x"].as_f64().unwrap();
    assert!((x - 40.0).abs() < 2.0, "the readings are from x = 40 m, but the position has x = {x}");
}

#[test]
fn engine_restores_an_open_alert_open_visits_and_pending_readings() {
    let engine = restore_engine(&read_states());
    assert_eq!(engine.phone_count(), 3);
    assert_eq!(engine.open_alert_count(), 1);
    assert_eq!(engine.counts().pending, 8);
    assert_closing_events(&finish_engine(engine));
}

#[test]
fn service_restores_phones_from_the_state_topic() {
    let deployment = restore_deployment();
    restore_compacted_topic(&deployment, "state", 3, &read_records("state"));
    let service = start_instance(&deployment, &[]);
    // An hour of event time without readings expires each phone.
    let last_tuples =
        read_states().into_keys().map(|phone| build_tuple(&phone, to_event_time(600)));
    deployment.send_readings(&build_flush_lines(&last_tuples.collect_vec()));
    wait_until("the group to catch up", || deployment.fetch_lag() == 0);
    assert_eq!(service.fetch_metric("records_inherited"), 8);
    assert_eq!(service.fetch_metric("damaged_states_total"), 0);
    service.stop();

    let mut events = deployment.wait_for_events(0);
    // The empty tuples have `unknown` positions of their own.
    events.retain(|event| event["status"] != "unknown");
    assert_closing_events(&events);
}

#[test]
fn reencoded_phone_state_is_equivalent() {
    let released = read_states();
    let reencoded = encode_states(&mut restore_engine(&released));
    for (phone, state) in &reencoded {
        let has_new_version = state[0] > released[phone][0];
        assert!(
            has_new_version || *state == released[phone],
            "the encoding of {phone} changed, but its format version did not"
        );
    }
    let mut engine = restore_engine(&reencoded);
    assert_eq!(encode_states(&mut engine), reencoded);
    assert_same_events(&finish_engine(engine), &finish_engine(restore_engine(&released)));
}

#[test]
fn newer_phone_state_is_rejected_and_not_reported_as_corrupt() {
    let state = &read_states()["victim-1"];
    let newer = [&[NEWER_VERSION], &state[1..]].concat();
    let truncated = &state[..state.len() / 2];
    let mut engine = create_fixture_engine();
    let errors = engine.restore_states([("newer", &*newer), ("truncated", truncated)]);
    assert_eq!(
        errors.iter().map(|(phone, error)| (*phone, error.is_newer_version())).collect_vec(),
        [("newer", true), ("truncated", false)]
    );
    assert_eq!(engine.phone_count(), 0);
}
