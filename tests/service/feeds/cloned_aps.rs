//! A cloned AP, from the sniffers' pcap files to the alert, on each path that records can take.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rdkafka::Message;
use rssentry::sim::{self, EXHIBITS, START_MS};
use rssentry::site::Location;
use rssentry::wire::{Mac, Millis};
use serde_json::Value;
use tempfile::TempDir;

use super::payloads::*;
use crate::support::*;

/// The default name of a Cisco AP contains a MAC address, which must not be pseudonymized.
const AP_NAME: &str = "AP0000.5e00.53ff";
const NEIGHBOUR_BSSID: Mac = Mac([0x02, 0xc3, 0xf0, 0, 0, 1]);
const DURATION_MS: Millis = 50_000;
const CLONE_START_MS: Millis = 20_450;

fn write_site_file(directory: &Path) -> PathBuf {
    let Location { floor, x, y, .. } = EXHIBITS[0].1;
    let site = format!(
        "[[ap]]\nname = {AP_NAME:?}\nmacs = ['00:00:5e:00:53:1*']\nbuilding = 'hall'\n\
         floor = {floor}\nx = {x:?}\ny = {y:?}\n"
    );
    let path = directory.join("site.toml");
    fs::write(&path, site).unwrap();
    path
}

/// Returns the output of `capture` for an AP with two BSSIDs, a clone of both, and a neighbour's AP.
/// Each AP of the exhibition is a sniffer.
fn capture_beacons(directory: &Path) -> String {
    let rng = &mut sim::create_rng(1, "beacons");
    let [real_location, clone_location] = [0, 3].map(|index| EXHIBITS[index].1);
    let mut packets_by_ap = vec![Vec::new(); EXHIBITION.aps.len()];
    for (bssid, location, start_ms, first_seq) in [
        (make_ap_mac(0x10), real_location, 0, 0),
        (make_ap_mac(0x11), real_location, 250, 1000),
        (make_ap_mac(0x10), clone_location, CLONE_START_MS, 2000),
        (make_ap_mac(0x11), clone_location, CLONE_START_MS + 250, 3000),
        (NEIGHBOUR_BSSID, real_location, 0, 0),
    ] {
        let beacons =
            iter_beacon_times(start_ms).take_while(|&(ts, _)| ts < START_MS + DURATION_MS);
        for ((ts, timer_us), seq) in beacons.zip(first_seq..) {
            for reading in EXHIBITION.simulate_scan("", ts, location, rng).readings {
                let frame = encode_beacon(bssid, reading.dbm, seq, timer_us);
                packets_by_ap[usize::from(reading.ap)].push((ts, frame));
            }
        }
    }
    let mut command = create_command();
    command.arg("capture");
    for (ap, mut packets) in EXHIBITION.ap_indices().zip(packets_by_ap) {
        packets.sort_by_key(|(ts, _)| *ts);
        let path = directory.join(format!("{}.pcap", EXHIBITION.aps.get_name(ap)));
        fs::write(&path, encode_pcap(packets)).unwrap();
        command.arg(path);
    }
    run_expecting_success(&mut command)
}

/// Asserts that all `events` belong to one `ap_spoofing` incident, which locates the clone.
#[track_caller]
fn assert_only_clone_alert(events: &[Value]) {
    assert_eq!(events[0]["state"], "open");
    assert!(events[0]["ts"].as_i64() > Some(START_MS + CLONE_START_MS), "{}", events[0]);
    for event in events {
        assert_eq!((&event["kind"], &event["id"]), (&"ap_spoofing".into(), &events[0]["id"]));
        assert_eq!((&event["aps"], &event["phone"]), (&[AP_NAME].into(), &Value::Null));
        assert_eq!(event["evidence"]["heard_at"]["position_id"], EXHIBITS[3].0);
    }
}

#[test]
fn replay_of_a_capture_alerts_once_and_has_no_visitor() {
    let directory = TempDir::new().unwrap();
    let records_file = directory.path().join("records.jsonl");
    fs::write(&records_file, capture_beacons(directory.path())).unwrap();
    let mut command = create_command();
    command.args(["replay", "--threads", "3", "--site"]).arg(write_site_file(directory.path()));
    let output =
        run_expecting_success(command.arg("--model").arg(get_model_directory()).arg(records_file));
    let events = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect_vec();
    assert_only_clone_alert(&events);
    assert_eq!(events.last().unwrap()["state"], "closed");
}

/// Starts the `locate` role, and checks its output once it has processed the readings topic.
fn assert_locate_role_alerts(deployment: &Deployment) {
    let mut command = deployment.create_command("run", "locate");
    command.args(["--role", "locate", "--site"]).arg(write_site_file(deployment.directory.path()));
    let service = Service::spawn(&mut command).wait_until_ready();
    deployment.wait_for_events(1);
    wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
    wait_until("the neighbour's records", || service.fetch_outcome_count("unknown_bssid") > 0);
    service.assert_records_add_up();
    service.stop();
    assert_only_clone_alert(&deployment.wait_for_events(1));
}

#[test]
fn pseudonymized_beacons_alert_whether_or_not_ingest_has_the_inventory() {
    for has_inventory in [false, true] {
        let deployment = Deployment::new();
        let directory = deployment.directory.path();
        let mut command = deployment.create_command("run", "ingest");
        command.args(["--role", "ingest"]);
        if has_inventory {
            command.arg("--site").arg(write_site_file(directory));
        }
        let (status, receipt) =
            Service::spawn(&mut command).post_readings(&capture_beacons(directory));
        assert_eq!((status, &receipt["rejected"]), (200, &0.into()));
        let messages = deployment.read_topic("readings", "read_committed");
        let payloads = messages.iter().map(|message| message.payload_view().unwrap().unwrap());
        let payloads: String = payloads.collect::<Vec<&str>>().concat();
        assert!(!payloads.contains("c3:f0"));
        assert_eq!(payloads.contains(AP_NAME), has_inventory);
        assert_contains(&payloads, r#""wlan_seq":2000,"band_ghz":2.4"#);
        assert_locate_role_alerts(&deployment);
    }
}

#[test]
fn beacons_from_a_raw_producer_alert() {
    let deployment = Deployment::new();
    let records = capture_beacons(deployment.directory.path());
    // This producer cannot tell the AP from a phone.
    let records = records.replace(r#""bssid":"00:"#, r#""phone":"00:"#);
    let lines = records.lines().map(|json| InputLine::from_json("sniffers", json)).collect_vec();
    deployment.send_readings(&lines);
    assert_locate_role_alerts(&deployment);
}
