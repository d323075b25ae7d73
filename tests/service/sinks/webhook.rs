//! The webhook sink, with events read from Kafka.

use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;
use rand::RngExt;
use rssentry::sim;
use serde_json::Value;

use super::harness::*;
use crate::support::*;

/// Builds one zone entry for each index, spread over 50 phones.
fn build_zone_entries(indices: Range<usize>) -> Vec<Value> {
    indices.map(|index| build_zone_entry(index, &format!("p{}", index % 50), "owl")).collect()
}

#[test]
fn failing_sink_blocks_no_other_sink_and_loses_no_event_across_a_crash() {
    let [healthy, faulty] = [Duration::ZERO; 2].map(WebhookReceiver::start);
    // Many receivers return 400 while their secret is misconfigured.
    faulty.set_responder(|_| 400);
    let deployment = DeliverDeployment::new(
        &(healthy.format_config("healthy") + &faulty.format_config("faulty")),
    );
    let first_instance = deployment.start_instance("a");
    let published = build_zone_entries(0..3000);
    deployment.publish_events(&published);
    wait_until("the healthy sink to deliver every event", || {
        fetch_sink_metric(&first_instance, "delivered_total", "healthy") == 3000
    });
    wait_until("the faulty sink to fail", || {
        fetch_sink_metric(&first_instance, "failing", "faulty") == 1
    });
    assert_contains(&first_instance.read_log(), "400 Bad Request");
    assert!(!first_instance.read_log().contains("hunter2"));
    drop(first_instance);

    let mut rng = sim::create_rng(1, "failures");
    faulty.set_responder(move |_| if rng.random_bool(0.02) { 500 } else { 200 });
    let second_instance = deployment.start_instance("b");
    wait_until("the faulty sink to deliver every event", || {
        faulty.get_unique_events().len() >= published.len()
    });
    assert_same_events(&faulty.get_unique_events(), &published);
    assert_same_events(&healthy.get_unique_events(), &published);
    assert_eq!(fetch_sink_metric(&second_instance, "rejected_total", "faulty"), 0);
    let request = &faulty.get_accepted_requests()[0];
    assert_eq!([&request.body["type"], &request.body["data"]["id"]], ["zone.enter", &request.id]);
}

#[test]
fn instances_deliver_each_event_once_and_a_new_sink_starts_at_the_log_end() {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let mut deployment = DeliverDeployment::new("");
    deployment.start_instance("a").stop();
    deployment.publish_events(&build_zone_entries(0..100));
    deployment.set_sink_config(&receiver.format_config("hook"));
    let mut services = vec![deployment.start_instance("a"), deployment.start_instance("b")];
    for indices in [100..600, 600..900] {
        deployment.publish_events(&build_zone_entries(indices.clone()));
        wait_until("the events", || receiver.get_accepted_requests().len() >= indices.end - 100);
        let has_delivered =
            |service: &Service| fetch_sink_metric(service, "delivered_total", "hook") > 0;
        let active_index =
            wait_for("the delivering instance", || services.iter().position(has_delivered));
        services.remove(active_index).stop();
    }
    assert_eq!(receiver.get_accepted_requests().len(), 800);
    assert_same_events(&receiver.get_unique_events(), &build_zone_entries(100..900));
}

#[test]
fn recovered_sink_skips_the_backlog_of_an_erased_phone() {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    receiver.set_responder(|_| 503);
    let deployment = DeliverDeployment::new(&receiver.format_config("hook"));
    let service = deployment.start_instance("a");
    let mut published = build_zone_entries(0..3000);
    deployment.publish_events(&published);
    service.create_client().delete(service.format_url("/v1/phones/p7")).call().unwrap();
    let fetch_failure_count = || fetch_sink_metric(&service, "failures_total", "hook");
    let initial_failure_count = fetch_failure_count();
    wait_until("the in-flight attempt to fail", || fetch_failure_count() > initial_failure_count);
    receiver.set_responder(|_| 200);
    published.retain(|event| event["phone"] != "p7");
    wait_until("the events of the other phones", || {
        receiver.get_unique_events().len() >= published.len()
    });
    assert_same_events(&receiver.get_unique_events(), &published);
}

#[test]
fn permanently_rejected_event_is_dropped_counted_and_logged() {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let published: Vec<_> = (0..10).map(|index| build_zone_entry(index, "p", "owl")).collect();
    let rejected_id = published[3]["id"].as_str().unwrap().to_owned();
    receiver
        .set_responder(|request| if request.body["data"]["ts"] == BASE_TS + 3 { 422 } else { 200 });
    let deployment = DeliverDeployment::new(&receiver.format_config("hook"));
    let service = deployment.start_instance("a");
    deployment.publish_events(&published);
    wait_until("the event to be dropped", || {
        fetch_sink_metric(&service, "rejected_total", "hook") == 1
    });
    assert_eq!(receiver.get_unique_events(), [&published[..3], &published[4..]].concat());
    assert_contains(&service.stop(), &format!("{rejected_id}: HTTP status 422"));
}

/// Asserts the attributes that OCSF 1.8.0 requires of a Detection Finding and its nested objects.
#[track_caller]
pub fn assert_is_ocsf_finding(finding: &Value) {
    let get_integer = |name: &str| finding[name].as_i64().unwrap();
    assert_eq!([get_integer("class_uid"), get_integer("category_uid")], [2004, 2]);
    assert_eq!(get_integer("type_uid"), 200_400 + get_integer("activity_id"));
    assert!(
        (1..=3).contains(&get_integer("activity_id"))
            && (1..=5).contains(&get_integer("severity_id"))
    );
    assert!(get_integer("time") >= BASE_TS);
    assert_eq!(finding["metadata"]["version"], "1.8.0");
    for pointer in ["/finding_info/uid", "/metadata/product/name"] {
        assert!(
            finding.pointer(pointer).is_some_and(Value::is_string),
            "{pointer} is not a string"
        );
    }
    assert!(finding["evidences"][0]["data"].is_object());
    assert!(!finding.to_string().contains(":null"));
}

#[test]
fn alert_burst_is_grouped_into_few_findings_that_another_instance_closes() {
    // OCSF activity IDs.
    const CREATE: u8 = 1;
    const CLOSE: u8 = 3;
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let deployment = DeliverDeployment::new(
        &(receiver.format_config("siem")
            + "format = 'ocsf'\nconsole_url = 'https://wifi.example/'"),
    );
    let publish_burst = |state| {
        let mut alerts: Vec<_> = (0..10_000)
            .map(|index| build_mac_spoofing_alert(index, &format!("p{index}"), state))
            .collect();
        alerts.insert(5000, build_ap_spoofing_alert(state));
        deployment.publish_events(&alerts);
    };
    let select_findings = |activity_id: u8| {
        Vec::from_iter(
            receiver
                .get_unique_bodies()
                .into_iter()
                .filter(|body| body["activity_id"] == activity_id),
        )
    };
    let first_instance = deployment.start_instance("a");
    publish_burst("open");
    wait_until("five MAC alerts, one group and the AP alert", || {
        select_findings(CREATE).len() >= 7
    });
    drop(first_instance);
    publish_burst("closed");
    let _second_instance = deployment.start_instance("b");
    let list_ids = |activity_id| {
        let get_id = |finding: &Value| finding["finding_info"]["uid"].to_string();
        select_findings(activity_id).iter().map(get_id).sorted().collect_vec()
    };
    let count_closed_alerts = || {
        select_findings(CLOSE)
            .iter()
            .map(|finding| finding["count"].as_u64().unwrap_or(1))
            .sum::<u64>()
    };
    wait_until("every alert to close", || {
        count_closed_alerts() >= 10_001 && list_ids(CREATE) == list_ids(CLOSE)
    });
    assert!(
        receiver.get_accepted_requests().len() < 50,
        "{}",
        receiver.get_accepted_requests().len()
    );
    receiver
        .get_accepted_requests()
        .iter()
        .for_each(|request| assert_is_ocsf_finding(&request.body));
    let ap_finding = select_findings(CREATE)
        .into_iter()
        .find(|finding| finding["finding_info"]["types"][0] == "ap_spoofing");
    let finding_info = &ap_finding.unwrap()["finding_info"];
    assert_eq!(finding_info["attacks"][0]["sub_technique"]["uid"], "T1557.004");
    assert_eq!(
        finding_info["src_url"],
        format!("https://wifi.example/#/alerts/{}", "c".repeat(32))
    );
    assert_contains(finding_info["desc"].as_str().unwrap(), "owl (building hall, floor 0, x 1.5 m");
}

#[test]
fn alert_overtakes_a_backlog_of_zone_events_and_a_stop_repeats_nothing() {
    // The backlog exceeds every buffer, and would take this receiver over half an hour.
    let receiver = WebhookReceiver::start(Duration::from_millis(100));
    let mut deployment =
        DeliverDeployment::new(&(receiver.format_config("hook") + "connections = 1"));
    let service = deployment.start_instance("a");
    let mut published = build_zone_entries(0..20_000);
    deployment.publish_events(&published);
    wait_until("the first delivery", || !receiver.get_accepted_requests().is_empty());
    let alerts = ["open", "closed"].map(|state| build_mac_spoofing_alert(0, "p", state));
    deployment.publish_events(&alerts);
    wait_until("the alert to close", || {
        receiver.get_unique_events().iter().any(|event| event["state"] == "closed")
    });
    service.stop();

    let fast_receiver = WebhookReceiver::start(Duration::ZERO);
    deployment.set_sink_config(&fast_receiver.format_config("hook"));
    let _service = deployment.start_instance("a");
    let delivered_ids = receiver.get_accepted_requests().into_iter().map(|it| it.id).collect_vec();
    published.retain(|event| !delivered_ids.iter().any(|id| event["id"] == *id));
    wait_until("the other zone events", || {
        fast_receiver.get_unique_events().len() >= published.len()
    });
    assert_same_events(&fast_receiver.get_unique_events(), &published);
}
