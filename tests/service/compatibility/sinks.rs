//! A sink's checkpoint, the embedded event log, and a sink's start offsets on Kafka.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::sinks::harness::{WebhookReceiver, build_mac_spoofing_alert, build_zone_entry};
use crate::support::*;

const ALERT_GROUP_ID: &str = "77ecc89e55f471c1a05a96e6b124985c";

/// Runs the sink `hook` on copies of `file_names`. Returns the `data` of each webhook request, once
/// there are `expected_count`, with the `webhook-id` header added as `webhook_id`.
fn collect_messages(file_names: &[&str], expected_count: usize) -> Vec<Value> {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let directory = DataDirectory::with_files(file_names);
    let service = directory.start_service(&(receiver.format_config("hook") + "roll_up_after = 1"));
    let get_messages = || {
        let messages = receiver.get_accepted_requests().into_iter().map(|mut request| {
            request.body["data"]["webhook_id"] = request.id.into();
            request.body["data"].take()
        });
        // The event log has one exit of this phone. Whether the erasure covers it is not a
        // property of the stored formats.
        messages.filter(|message| message["phone"] != "erased").collect_vec()
    };
    wait_until("the pending messages", || get_messages().len() >= expected_count);
    service.stop();
    let messages = get_messages();
    assert_eq!(messages.len(), expected_count);
    messages
}

fn select_messages(messages: &[Value], key: &str, value: &str, pointers: &[&str]) -> Value {
    select_fields(messages.iter().filter(|message| message[key] == value), pointers)
}

#[test]
fn checkpoint_delivers_its_pending_messages_in_order_with_their_ids() {
    let messages = collect_messages(&["board.sqlite"], 43);
    assert_eq!(
        select_messages(
            &messages,
            "phone",
            VISITOR_PSEUDONYM,
            &["/webhook_id", "/zone", "/change", "/ts"]
        ),
        json!([
            ["7055b62c77bcaac1f390551869a836c3", "raptors", "enter", to_event_time(542)],
            ["7939a5f8a3a0e0594a4aa0990bfec64c", "raptors", "dwell", to_event_time(572)],
            ["3e26c8f4d6306dc906ab80b6ac989abe", "shop", "enter", to_event_time(592)],
        ])
    );
    assert_eq!(
        select_messages(
            &messages,
            "id",
            AP_OUTAGE_ALERT_ID,
            &["/webhook_id", "/state", "/acknowledged", "/aps"]
        ),
        json!([
            ["187b7376f658a588b1614d429a72d9c9", "open", false, ["AP01"]],
            ["f03ec5b7c6309149383a8e9eadcf3c92", "updated", true, ["AP01"]],
        ])
    );
    assert_eq!(
        select_messages(&messages, "id", ALERT_GROUP_ID, &["/webhook_id", "/state", "/storm"]),
        json!([[
            "17162fc9fa5851ae8c9a5c6ed7aeb69d",
            "open",
            { "incidents": 1, "open": 1, "places": ["owl"] },
        ]])
    );
}

#[test]
fn event_log_closes_the_alerts_that_the_checkpoint_has_open() {
    let messages = collect_messages(&["board.sqlite", "journal.sqlite"], 43 + 16);
    assert_eq!(
        select_messages(&messages, "id", MAC_SPOOFING_ALERT_ID, &["/state", "/ts"]),
        json!([["open", to_event_time(565)], ["closed", to_event_time(779)]])
    );
    // The group closes only if the checkpoint restored its member, the alert of `victim-2`.
    assert_eq!(
        select_messages(&messages, "id", ALERT_GROUP_ID, &["/state", "/storm/open"]),
        json!([["open", 1], ["closed", 0]])
    );
    assert_eq!(
        select_messages(&messages, "phone", VISITOR_PSEUDONYM, &["/zone", "/change"]),
        json!([
            ["raptors", "enter"],
            ["raptors", "dwell"],
            ["shop", "enter"],
            ["raptors", "exit"],
            ["shop", "exit"],
        ])
    );
}

#[test]
fn sink_on_kafka_starts_at_its_stored_offsets() {
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let deployment =
        Deployment { kafka_settings: receiver.format_config("hook"), ..restore_deployment() };
    // The start offsets name their topics, and each test has its own topic prefix.
    let mut entries = read_records("board");
    for value in entries.iter_mut().filter_map(|record| record.value.as_mut()) {
        *value =
            str::from_utf8(value).unwrap().replace("fixture.", &deployment.format_topic("")).into();
    }
    restore_compacted_topic(&deployment, "board", 1, &entries);

    // Fill each partition up to and including its start offset. The phone ID names the record.
    let mut event_number = 0;
    let mut expected_phones = Vec::new();
    for (topic_name, start_offsets) in [("alerts", [4, 4, 2]), ("zones", [9, 20, 15])] {
        let mut records = Vec::new();
        for (partition, start_offset) in (0..).zip(start_offsets) {
            let format_phone = |offset| format!("{topic_name}/{partition}/{offset}");
            for phone in (0..=start_offset).map(format_phone) {
                event_number += 1;
                let event = match topic_name {
                    "alerts" => build_mac_spoofing_alert(event_number, &phone, "open"),
                    _ => build_zone_entry(event_number, &phone, "shop"),
                };
                let value = Some(event.to_string().into());
                records.push(KafkaRecord { partition, key: Some(phone), value });
            }
            expected_phones.push(format_phone(start_offset));
        }
        deployment.create_topic(topic_name, 3);
        produce_records(&deployment, topic_name, &records);
    }

    let service = start_instance(&deployment, &["--role", "deliver"]);
    wait_until("a message from each partition", || {
        receiver.get_accepted_requests().len() >= expected_phones.len()
    });
    service.stop();
    let phones = receiver
        .get_accepted_requests()
        .into_iter()
        .map(|request| request.body["data"]["phone"].clone());
    assert_eq!(phones.sorted_by_key(Value::to_string).collect_vec(), expected_phones);
}
