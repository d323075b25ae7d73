//! The `ingest` role writing to Kafka.

use itertools::Itertools;
use rdkafka::Message;
use rssentry::sim::START_MS;

use super::harness::*;
use super::payloads::*;
use crate::support::*;

fn start_ingest_instance(deployment: &Deployment) -> Service {
    write_secrets(deployment.directory.path(), SECRET);
    Service::spawn(deployment.create_command("run", "ingest").args(["--role", "ingest"]))
}

#[test]
fn acknowledged_records_are_stored_pseudonymized_on_their_key_partition() {
    let deployment = Deployment { kafka_settings: ALL_FEEDS.into(), ..Deployment::new() };
    let ingest_service = start_ingest_instance(&deployment);
    let format_phone_id = |index| make_phone_mac(index).to_string();
    let lines =
        Workload { phone_count: 6, format_phone_id, ..Workload::default() }.generate_lines();
    let truncated_line = format!("{{\"phone\":\"{}", format_phone_id(0));
    let (status, receipt) =
        ingest_service.post_readings(&(InputLine::to_json_lines(&lines) + &truncated_line));
    assert_eq!((status, &receipt["rejected"]), (200, &1.into()));
    let heartbeat = encode_meraki_v2(make_ap_mac(1), &[]);
    assert_eq!(post_signed(&ingest_service, "/v1/feeds/meraki", &heartbeat).0, 200);
    drop(ingest_service);

    let messages = deployment.read_topic("readings", "read_committed");
    assert_eq!(messages.len(), lines.len() + 1);
    for message in &messages {
        for bytes in [message.key().unwrap(), message.payload().unwrap()] {
            assert!(!String::from_utf8_lossy(bytes).contains("c3:f0"));
        }
    }
    let mut command = deployment.create_command("run", "a");
    let locate_service = Service::spawn(command.args(["--role", "locate"])).wait_until_ready();
    wait_until("every record", || {
        locate_service.fetch_metric("records_read_total") >= messages.len()
    });
    assert_eq!(locate_service.fetch_outcome_count("forwarded"), 0);
    assert_eq!(locate_service.fetch_outcome_count("heartbeat"), 1);
}

#[test]
fn tap_streams_only_new_records_once_from_every_producer() {
    let deployment = Deployment::new();
    let phone = make_phone_mac(1);
    let build_line = |dbm| {
        let json = format!(r#"{{"phone":"{phone}","ts":{START_MS},"ap":"AP01","dbm":{dbm}}}"#);
        InputLine::from_json("", json)
    };
    deployment.send_readings(&[build_line(-40)]);
    let service = deployment.start_instance("a");
    let records = open_tap(&service, &phone.to_string());
    deployment.send_to_topic("readings", Partitioning::RoundRobin, &[build_line(-41)]);
    wait_until("both records to be forwarded", || service.fetch_outcome_count("forwarded") == 2);
    service.post_readings(&build_line(-42).json);
    let dbm_values = records.map(|record| record["dbm"].as_i64().unwrap());
    assert_eq!(dbm_values.take(2).sorted().collect_vec(), [-42, -41]);
}

#[test]
fn broker_rejection_returns_503_and_the_retry_is_not_deduplicated() {
    let deployment = Deployment::new();
    let prefix = format!("{}-tiny", deployment.prefix);
    let deployment = Deployment { prefix, kafka_settings: ALL_FEEDS.into(), ..deployment };
    deployment.create_topic_with_config("readings", 3, &[("max.message.bytes", "100")]);
    let service = start_ingest_instance(&deployment);
    let request_body = encode_mist(&[make_reading(-50)]);
    for _ in 0..2 {
        let (status, response_body) = post_signed(&service, "/v1/feeds/mist", &request_body);
        assert_eq!(status, 503);
        assert_contains(&response_body.to_string(), "cannot produce to Kafka");
    }
    assert_eq!(fetch_accepted_record_count(&service, "mist"), 0);
}
