//! Erasure of a phone's state in the engine.

use itertools::Itertools;
use rdkafka::Message;

use super::*;

/// Erases a phone under attack that then stays in its zone. `send_readings` must return once the
/// records are on their way, and `restart_service` once the next process is ready.
fn assert_phone_starts_a_new_history(
    service: Service,
    send_readings: impl Fn(&Service, &[InputLine]),
    restart_service: impl Fn() -> Service,
) {
    let list_visit_starts = |service: &Service| {
        let visits = service.get_array("/v1/phones/p/track", "visits");
        visits.iter().map(|visit| visit["since"].as_i64().unwrap()).collect_vec()
    };
    let wait_for_position = |service: &Service, time_s| {
        wait_until("the last position", || {
            service.request_json("GET /v1/phones/p", "").1["position"]["ts"] == to_timestamp(time_s)
        });
    };
    send_readings(&service, &simulate_attack("p"));
    wait_for_position(&service, 58);
    wait_until("the alert", || service.fetch_metric("open_alerts") == 1);
    service.apply_change("DELETE /v1/phones/p", "");
    wait_until("the engine to remove the phone", || service.fetch_metric("phones") == 0);
    assert_eq!(service.fetch_metric("open_alerts"), 0);

    send_readings(&service, &simulate_stay("p", 0, 60..70));
    wait_until("a new visit", || !list_visit_starts(&service).is_empty());
    let visit_starts = list_visit_starts(&service);
    assert!(matches!(visit_starts[..], [since] if since >= to_timestamp(60)), "{visit_starts:?}");
    service.assert_records_add_up();
    service.stop();

    // The request still exists, but does not apply to the new state.
    let service = restart_service();
    send_readings(&service, &simulate_stay("p", 0, 70..300));
    wait_for_position(&service, 298);
    assert_eq!(list_visit_starts(&service), visit_starts);
    assert_eq!(service.get_json("/v1/alerts?kind=mac_spoofing")["total"], 0);
}

#[test]
fn erased_phone_starts_a_new_history_in_embedded_mode() {
    let directory = ServiceDirectory::new("");
    let start_service = || directory.start_service();
    assert_phone_starts_a_new_history(start_service(), Service::send_readings, start_service);
}

#[test]
fn erased_phone_starts_a_new_history_on_kafka_and_its_state_gets_a_tombstone() {
    let deployment = Deployment::new();
    let start_service = || deployment.start_instance("a");
    assert_phone_starts_a_new_history(
        start_service(),
        |_, lines| deployment.send_readings(lines),
        start_service,
    );
    let states = deployment.read_topic("state", "read_committed");
    assert_eq!(states.iter().filter(|state| state.payload().is_none()).count(), 1);
}

#[test]
fn backlog_from_before_an_erasure_is_not_located() {
    let deployment = Deployment::new();
    let deliver = kafka::start_deliver_instance(&deployment, "b");
    deployment.send_readings(&[simulate_attack("forget-me"), simulate_attack("keep-me")].concat());
    deliver.apply_change("DELETE /v1/phones/forget-me", "");

    let service = deployment.start_instance("a");
    wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
    service.assert_records_add_up();
    let events = deployment.wait_for_events(1);
    assert_eq!(events.iter().map(|event| &event["phone"]).dedup().collect_vec(), ["keep-me"]);
}

#[test]
fn delayed_erasure_keeps_what_the_phone_has_done_since() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack("p"));
    assert_eq!(service.get_json("/v1/alerts")["total"], 1);
    let history = directory.open_history();
    history.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_contains(&service.expect_error("DELETE /v1/phones/p", "", 503), "will complete later");
    service.expect_error("GET /v1/phones/p", "", 404);
    // Events of the next second may still come from the old state, so they are erased too.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    service.send_readings(&simulate_stay("p", 1, 60..70));

    drop(history);
    wait_until("the erasure", || service.get_json("/v1/alerts")["total"] == 0);
    let visits = service.get_array("/v1/phones/p/track", "visits");
    assert_eq!(visits.iter().map(|visit| &visit["zone"]).collect_vec(), [get_exhibit_name(1)]);
    assert_eq!(service.get_json("/v1/phones/p")["zones"][0]["zone"], get_exhibit_name(1));
}

#[test]
fn erasure_completes_only_after_another_reader_has_closed() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack("forget-me"));
    assert_eq!(service.get_json("/v1/alerts")["total"], 1);
    let history = directory.open_history();
    history.execute_batch("BEGIN; SELECT count(*) FROM alert").unwrap();
    assert_contains(
        &service.expect_error("DELETE /v1/phones/forget-me", "", 503),
        "another process",
    );
    drop(history);
    wait_until("the erasure", || !is_on_disk(directory.path(), "forget-me"));
}
