//! No output of `run` contains a phone's MAC address, in any notation.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use itertools::Itertools;
use rdkafka::Message;
use serde_json::Value;

use crate::support::*;

/// The first five octets of every phone's address.
const MAC_PREFIX: [u8; 5] = [0xa4, 0xc3, 0xf0, 0x85, 0xac];

/// Six notations of an address, the last two embedded in an ID. `#` is the phone's index.
const MAC_NOTATIONS: [&str; 6] = [
    "a4:c3:f0:85:ac:0#",
    "A4-C3-F0-85-AC-0#",
    "a4c3.f085.ac0#",
    "A4C3F085AC0#",
    "wifi-a4c3f085ac0#",
    "device-a4-c3-f0-85-ac-0#",
];

/// Returns a workload plus invalid records that contain an address.
fn build_lines() -> Vec<InputLine> {
    let format_phone_id = |index: usize| MAC_NOTATIONS[index].replace('#', &index.to_string());
    let mut lines =
        Workload { phone_count: MAC_NOTATIONS.len(), format_phone_id, ..Workload::default() }
            .generate_lines();
    let mac = format_phone_id(0);
    let edge_cases = [
        r#"{"phone":"@","ts":1700000000000,"rss":{"AP01":-50"#,
        r#"{"phone":"@","ts":1700000000000,"rss":{"AP01":100}}"#,
        r#"{"phone":"@","ts":99999999999999,"rss":{}}"#,
        r#"{"phone":"p","ts":"@","rss":{}}"#,
        r#"{"phone":"p","ts":1,"rss":"@"}"#,
        r#"{"phone":"p","ts":1,"rss":{"AP01":"@"}}"#,
        r#"{"phone":{"mac":"@"},"ts":1,"rss":{}}"#,
        r#"{"phone":181161463688192,"ts":1,"rss":{}}"#,
        "@",
        // A valid record of the first phone, with its `a` written as a JSON escape.
        r#"{"phone":"\u00614C3F085AC00","ts":1700009000000,"rss":{},"client_mac":"@"}"#,
    ];
    lines.extend(edge_cases.map(|json| InputLine::from_json(&mac, json.replace('@', &mac))));
    lines
}

fn contains_address(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes).to_lowercase().replace([':', '-', '.', '_', ' '], "");
    text.contains(&hex::encode(&MAC_PREFIX[1..]))
        || text.contains("1811614636")
        || bytes.windows(MAC_PREFIX.len()).contains(&&MAC_PREFIX[..])
}

#[track_caller]
fn assert_no_address(bytes: impl AsRef<[u8]>) {
    assert!(!contains_address(bytes.as_ref()), "{}", String::from_utf8_lossy(bytes.as_ref()));
}

fn assert_events_cover_all_phones(events: &[Value]) {
    let phones: BTreeSet<_> = events.iter().map(|event| event["phone"].as_str().unwrap()).collect();
    assert_eq!(phones.len(), MAC_NOTATIONS.len(), "{phones:?}");
    assert!(phones.iter().any(|phone| phone.starts_with("wifi-ph-")), "{phones:?}");
    assert!(events.iter().any(|event| event["type"] == "alert"));
}

#[test]
fn address_detector_matches_every_input_line() {
    assert!(build_lines().iter().all(|line| contains_address(line.json.as_bytes())));
}

#[test]
fn kafka_topics_logs_and_metrics_contain_no_address() {
    let deployment = Deployment::new();
    let lines = build_lines();
    deployment.send_readings(&lines);
    let service = Service::spawn(deployment.create_command("run", "a").env("RUST_LOG", "trace"))
        .wait_until_ready();
    wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
    assert_no_address(service.get("/metrics").1);
    assert_no_address(service.stop());
    assert_events_cover_all_phones(&deployment.wait_for_events(0));

    let mut forwarded = deployment.read_topic("readings", "read_uncommitted");
    forwarded.retain(|message| message.headers().is_some());
    let output_topics = ["positions", "alerts", "rejected", "state", "deployment"];
    for messages in output_topics
        .map(|name| deployment.read_topic(name, "read_uncommitted"))
        .into_iter()
        .chain([forwarded])
    {
        assert!(!messages.is_empty());
        for message in messages {
            assert_no_address(message.key().unwrap_or_default());
            assert_no_address(message.payload().unwrap_or_default());
        }
    }
}

#[test]
fn http_responses_logs_and_metrics_contain_no_address() {
    let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
    let events = service.subscribe_events();
    let (_, receipt) = service.post_readings(&InputLine::to_json_lines(&build_lines()));
    assert_eq!(receipt["rejected"], 9);
    assert_no_address(receipt.to_string());
    assert_no_address(service.get("/metrics").1);
    let key_metadata = fs::metadata(service.get_data_file("pseudonym.key")).unwrap();
    assert_eq!(key_metadata.permissions().mode() & 0o777, 0o600);
    assert_no_address(service.stop());
    let events = events.collect_vec();
    assert_events_cover_all_phones(&events);
    assert_no_address(serde_json::to_vec(&events).unwrap());
}
