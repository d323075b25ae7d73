//! Messages from a feed that is misconfigured, at the vendor or in the service.

use rssentry::sim::START_MS;
use serde_json::{Value, json};

use super::harness::*;
use super::payloads::*;
use crate::support::*;

#[test]
fn wrong_topic_wrong_radio_type_and_disabled_feed_are_logged_once() {
    let bluetooth_body = json!({ "version": "3.0", "secret": SECRET, "type": "BLE", "data": {} });
    for (config_tables, feed, body, expected_status, hint) in [
        (ALL_FEEDS, "mist", json!({ "topic": "location" }), 200, "choose the topic wifi-conn-raw"),
        (ALL_FEEDS, "meraki", bluetooth_body, 200, "choose the radio type WiFi"),
        ("", "mist", json!({}), 404, "add [feeds.mist]"),
    ] {
        let (service, _directory) = start_ingest(config_tables);
        let path = format!("/v1/feeds/{feed}");
        for _ in 0..2 {
            assert_eq!(
                post_signed(&service, &path, body.to_string().as_bytes()).0,
                expected_status
            );
        }
        wait_until(&format!("{hint:?} in the log"), || service.read_log().contains(hint));
        assert_eq!(service.read_log().matches(hint).count(), 1);
    }
}

#[test]
fn meraki_observation_needs_only_one_valid_time_field() {
    let (service, _directory) = start_ingest(ALL_FEEDS);
    let mut readings = open_tap(&service, &make_phone_mac(1).to_string());
    let valid_body = encode_meraki_v2(make_ap_mac(1), &[make_reading(-60)]);
    for (field, invalid_value) in [("seenEpoch", json!(START_MS)), ("seenTime", json!("noon"))] {
        let mut body: Value = serde_json::from_slice(&valid_body).unwrap();
        body["data"]["observations"][0][field] = invalid_value;
        let (_, receipt) = post_signed(&service, "/v1/feeds/meraki", body.to_string().as_bytes());
        assert_eq!(receipt["accepted"], 1);
        assert_eq!(readings.next().unwrap()["ts"], START_MS);
    }
}
