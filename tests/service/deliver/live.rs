//! The live state of phones and zones, and the event stream.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;

use itertools::Itertools;
use serde_json::json;

use super::*;

#[test]
fn live_state_matches_the_event_stream() {
    let directory = ServiceDirectory::new("");
    let mut lines = Workload::default().generate_lines();
    lines.retain(|line| line.ts < to_timestamp(600) && line.json.contains("rss"));
    let service = directory.start_service();
    let events = service.subscribe_events();
    service.send_readings(&lines);
    let phones = service.get_array("/v1/phones", "phones");
    let zones = service.get_array("/v1/zones", "zones");
    let list_visits = |zone: &Value| {
        let occupants =
            service.get_array(&format!("/v1/zones/{}", zone["zone"].as_str()?), "phones");
        assert_eq!(zone["phones"], occupants.len());
        Some(
            occupants
                .iter()
                .map(|row| json!([row["phone"], zone["zone"], row["since"]]))
                .collect_vec(),
        )
    };
    let visits =
        zones.iter().filter_map(list_visits).flatten().map(|visit| visit.to_string()).sorted();
    let visits = visits.collect_vec();
    service.stop();

    let mut last_positions = BTreeMap::new();
    let mut open_visits = Vec::new();
    for event in events {
        if event["type"] == "position" {
            let fields = "phone ts status position_id building floor x y radius_m".split(' ');
            last_positions.insert(
                event["phone"].to_string(),
                Value::from_iter(fields.map(|field| event[field].clone())),
            );
        } else if event["type"] == "zone" {
            let visit = json!([event["phone"], event["zone"], event["since"]]).to_string();
            open_visits.retain(|open_visit| *open_visit != visit);
            open_visits.extend((event["change"] != "exit").then_some(visit));
        }
    }
    assert!(last_positions.len() == 12 && open_visits.len() >= 10);
    let phones = phones.into_iter().sorted_by_key(|row| row[0].to_string());
    assert_eq!(phones.collect_vec(), last_positions.into_values().collect_vec());
    assert_eq!(visits, open_visits.into_iter().sorted().collect_vec());
}

#[test]
fn phone_lookup_by_mac_does_not_expose_or_store_the_mac() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_stay(MAC, 2, 0..30));
    let phone = service.get_json("/v1/phones/A4C3.F085.AC02");
    assert_eq!(phone["position"]["ts"], to_timestamp(28));
    assert_eq!(
        phone["zones"],
        json!([{ "zone": get_exhibit_name(2), "since": to_timestamp(2), "has_dwelt": true }])
    );
    assert_eq!(
        service.get_json(&format!("/v1/phones/{}", phone["phone"].as_str().unwrap())),
        phone
    );
    let track = service.get_array(&format!("/v1/phones/{MAC}/track"), "track");
    assert_eq!(
        track.iter().map(|point| point["ts"].clone()).collect_vec(),
        (0..15).map(|index| to_timestamp(2 * index)).collect_vec()
    );
    let range_path =
        format!("/v1/phones/{MAC}/track?from={}&to={}&limit=2", to_timestamp(4), to_timestamp(12));
    assert_eq!(service.get_array(&range_path, "track"), track[4..6]);

    service.apply_change(
        &format!("PUT /v1/silences/{MAC}"),
        &format!(r#"{{"note":"{MAC} is a staff phone"}}"#),
    );
    let error_messages = [
        service.expect_error(&format!("GET /v1/phones?{MAC}=1"), "", 400),
        service.expect_error("POST /v1/visitor-tokens", &format!(r#"{{"seconds":"{MAC}"}}"#), 400),
    ];
    let exposed_text = format!("{phone}{error_messages:?}{}", service.stop());
    for mac_notation in [MAC, "A4C3.F085.AC02", "a4c3f085ac02"] {
        assert!(
            !exposed_text.contains(mac_notation) && !is_on_disk(directory.path(), mac_notation),
            "{mac_notation}"
        );
    }
}

#[test]
fn lists_are_bounded_and_tentative_phones_evict_no_established_phone() {
    let directory = ServiceDirectory::new("engine.max_phones = 50");
    let service = directory.start_service();
    service.send_readings(&simulate_stay("regular", 0, 0..10));
    service.send_readings(
        &(0..500)
            .flat_map(|index| simulate_stay(&format!("once-{index}"), 1, 10..11))
            .collect_vec(),
    );
    let page = service.get_json("/v1/phones?limit=7&building=hall&floor=0");
    assert_eq!((&page["total"], page["phones"].as_array().unwrap().len()), (&50.into(), 7));
    assert_eq!(service.get_json("/v1/phones?floor=9")["total"], 0);
    assert_eq!(service.get_json("/v1/phones/regular")["zones"][0]["zone"], get_exhibit_name(0));
    assert_contains(&service.expect_error("GET /v1/phones?limit=50001", "", 400), "at most 50000");
    assert_contains(&service.expect_error("GET /v1/phones?flor=1", "", 400), "flor");
    service.expect_error("GET /v1/phones/nobody", "", 404);
    service.expect_error("GET /v1/zones/nowhere", "", 404);
}

#[test]
fn streams_filter_by_type_and_are_limited_in_number() {
    let directory = ServiceDirectory::new("deliver.max_streams = 2");
    let service = directory.start_service();
    let all_events = service.subscribe_events();
    let filtered_events = service.open_stream("/v1/events?types=zone,alert");
    assert_contains(&service.expect_error("GET /v1/events", "", 503), "deliver.max_streams");
    assert_contains(
        &service.expect_error("GET /v1/events?types=zones", "", 400),
        "position,zone,alert",
    );
    assert_eq!(service.fetch_metric("subscribers"), 2);
    service.send_readings(&simulate_attack("p"));
    service.stop();
    let expected = all_events.filter(|event| event["type"] != "position").collect_vec();
    assert!(expected.len() >= 5);
    assert_eq!(filtered_events.collect_vec(), expected);
}

#[test]
fn stalled_subscriber_blocks_no_other_and_receives_a_gap_event() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let mut stalled_subscriber = TcpStream::connect(("127.0.0.1", service.port)).unwrap();
    let authorization = service.format_authorization_line();
    write!(stalled_subscriber, "GET /v1/events HTTP/1.0\r\n{authorization}\r\n").unwrap();
    wait_until("the subscription", || service.fetch_metric("subscribers") == 1);
    // Each request is one chunk. Together they exceed the ring buffer and the socket buffer.
    let client = service.create_client();
    let request_count = 6000;
    let id_prefix = "x".repeat(100);
    let active_subscriber = service.open_stream("/v1/events");
    let send_requests = || {
        for request_index in 0..request_count {
            let format_record = |phone| {
                format!(
                    r#"{{"phone":"{id_prefix}{phone}","ts":{},"rss":{{}}}}"#,
                    to_timestamp(request_index)
                )
            };
            let body = (0..16).map(format_record).join("\n");
            client
                .post(service.format_url("/v1/readings"))
                .send(body)
                .unwrap()
                .body_mut()
                .read_to_vec()
                .unwrap();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(send_requests);
        assert!(
            active_subscriber
                .take(16 * request_count as usize)
                .all(|event| event["type"] == "position")
        );
    });
    assert!(BufReader::new(stalled_subscriber).lines().any(|line| line.unwrap() == "event: gap"));
    assert!(service.fetch_metric("subscriber_gaps_total") >= 1);
}
