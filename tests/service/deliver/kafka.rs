//! Consistency between several `deliver` instances on Kafka.

use itertools::Itertools;
use serde_json::json;

use super::*;

/// Fetches the zones, alerts and statistics of `service`, in an order independent of partitioning.
fn fetch_snapshot(service: &Service) -> Value {
    let fetch_sorted = |path: &str, field| {
        Value::from_iter(service.get_array(path, field).into_iter().sorted_by_key(Value::to_string))
    };
    json!({
        "zones": service.get_json("/v1/zones"),
        "alerts": fetch_sorted("/v1/alerts?kind=mac_spoofing", "alerts"),
        "visits": service.get_json(&format!("/v1/statistics/zones?{FULL_TIME_RANGE}")),
        "flows": service.get_json(&format!("/v1/statistics/flows?{FULL_TIME_RANGE}")),
        "heat": service.get_json(&format!("/v1/statistics/heat?{FULL_TIME_RANGE}")),
    })
}

pub fn start_deliver_instance(deployment: &Deployment, name: &str) -> Service {
    Service::spawn(deployment.create_command("run", name).args(["--role", "deliver"]))
        .wait_until_ready()
}

#[test]
fn every_instance_has_the_same_state_after_a_late_start_or_a_crash() {
    let deployment = Deployment::new();
    let directory = ServiceDirectory::new("");
    let mut lines = Workload::default().generate_lines();
    lines.retain(|line| line.ts < to_timestamp(600) && line.json.contains("rss"));
    let (first_half, second_half) = lines.split_at(lines.len() / 2);
    let embedded = directory.start_service();
    let first = deployment.start_instance("a");
    let second = start_deliver_instance(&deployment, "b");
    for part in [first_half, second_half] {
        embedded.send_readings(part);
    }
    deployment.send_readings(first_half);
    wait_until("the first visit", || fetch_snapshot(&second)["visits"]["rows"][0].is_object());
    drop(second);
    deployment.send_to_topic(
        "zones",
        Partitioning::Murmur2,
        &[InputLine::from_json("p0", "malformed event")],
    );
    deployment.send_readings(second_half);
    let second = start_deliver_instance(&deployment, "b");
    let third = start_deliver_instance(&deployment, "c");
    let expected = fetch_snapshot(&embedded);
    assert_eq!(expected["alerts"].as_array().unwrap().len(), 4);
    for service in [&first, &third] {
        wait_until("the snapshot to match embedded mode", || fetch_snapshot(service) == expected);
        assert_eq!(service.get_json("/v1/phones")["total"], 12);
    }
    // The heatmap lacks each phone's interval between the positions before and after the crash.
    let remove_heatmap =
        |mut snapshot: Value| snapshot.as_object_mut().unwrap().remove("heat").map(|_| snapshot);
    wait_until("the restarted instance to catch up", || {
        remove_heatmap(fetch_snapshot(&second)) == remove_heatmap(expected.clone())
    });
}

#[test]
fn api_changes_on_one_instance_apply_to_all() {
    let deployment = Deployment::new();
    let [first, second, stopped] = [
        deployment.start_instance("a"),
        start_deliver_instance(&deployment, "b"),
        start_deliver_instance(&deployment, "c"),
    ];
    let mut stream = second
        .open_stream(&format!("/v1/visitor/events?token={}", first.issue_visitor_token("keep-me")));
    deployment.send_readings(&[simulate_attack("forget-me"), simulate_attack("keep-me")].concat());
    assert!(stream.any(|update| update["zones"][0]["zone"] == get_exhibit_name(0)));
    let fetch_alerts =
        |service: &Service| service.get_array("/v1/alerts?kind=mac_spoofing", "alerts");
    wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
    wait_until("both alerts", || {
        [&first, &stopped].into_iter().all(|service| fetch_alerts(service).len() == 2)
    });
    stopped.stop();

    first.apply_change("DELETE /v1/phones/forget-me", "");
    first.apply_change("PUT /v1/silences/keep-me", "");
    first.apply_change(
        &format!(
            "PUT /v1/alerts/{}/acknowledgement",
            fetch_alerts(&first)[0]["id"].as_str().unwrap()
        ),
        "",
    );
    first.apply_change("PUT /v1/zones/hall", super::site::WHOLE_FLOOR_ZONE);
    let restarted = start_deliver_instance(&deployment, "c");
    let added = start_deliver_instance(&deployment, "d");
    for service in [&second, &restarted, &added] {
        wait_until("the changes to replicate", || {
            service.request_json("GET /v1/zones/hall", "").0 == 200
                && !service.get_array("/v1/phones/keep-me/track", "visits").is_empty()
                && fetch_alerts(service) == fetch_alerts(&first)
        });
        let [alert] = &fetch_alerts(service)[..] else {
            panic!("expected only the alert of the phone that was not erased")
        };
        assert!(alert["acknowledged"].is_object() && alert["silenced"].is_object());
        service.expect_error("GET /v1/phones/forget-me", "", 404);
    }
    wait_until("the phone ID to be erased from disk", || {
        !is_on_disk(deployment.directory.path(), "forget-me")
    });
}
