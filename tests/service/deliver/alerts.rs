//! Queries, acknowledgements and silences of alerts.

use serde_json::json;

use super::*;

const MAX_EVIDENCE_AGE_MS: Millis = 10_000;

#[test]
fn alert_has_a_location_and_can_be_acknowledged_and_silenced() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack(MAC));
    let alert = service.get_json("/v1/alerts?state=open&kind=mac_spoofing")["alerts"][0].clone();
    let id = alert["id"].as_str().unwrap();
    let phone = alert["phone"].as_str().unwrap();
    assert_eq!(alert["title"], format!("{phone} is impersonated near {}", get_exhibit_name(6)));
    assert_eq!(
        [&alert["severity"], &alert["look_at"]["position_id"]],
        ["medium", get_exhibit_name(6)]
    );
    assert_eq!(
        json!([alert["acknowledged"], alert["silenced"], alert["mac"]]),
        json!([null, null, null])
    );
    for (query, expected_total) in [
        (&*format!("phone={MAC}"), 1),
        ("phone=q", 0),
        ("state=closed", 0),
        ("kind=ap_moved", 0),
        ("to=2020-01-01", 0),
    ] {
        assert_eq!(
            service.get_json(&format!("/v1/alerts?{query}"))["total"],
            expected_total,
            "{query}"
        );
    }

    let alert_path = format!("/v1/alerts/{id}");
    let silence_path = format!("/v1/silences/{MAC}");
    service
        .apply_change(&format!("PUT {alert_path}/acknowledgement"), r#"{"note":"investigating"}"#);
    service.apply_change(&format!("PUT {silence_path}"), "");
    drop(service);
    fs::write(directory.path().join("rssentry.toml"), "deliver.show_macs = true").unwrap();
    let service = directory.start_service();
    let alert = service.get_json(&alert_path);
    assert_eq!([&alert["acknowledged"]["note"], &alert["mac"]], ["investigating", MAC]);
    assert!(alert["silenced"].is_object());
    assert_eq!(service.get_json("/v1/silences")["silences"][0]["phone"], phone);

    service.apply_change(&format!("DELETE {alert_path}/acknowledgement"), "");
    service.apply_change(&format!("DELETE {silence_path}"), "");
    let alert = service.get_json(&alert_path);
    assert!(alert["acknowledged"].is_null() && alert["silenced"].is_null());
    service.expect_error("PUT /v1/alerts/unknown/acknowledgement", "", 404);
    assert_contains(&service.expect_error("GET /v1/alerts?kind=fire", "", 400), "ap_outage");
}

#[test]
fn open_alert_follows_a_moving_attacker_in_the_api_and_the_event_stream() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let mut streamed_alerts = service.open_stream("/v1/events?types=alert");
    let route = [(21, 6), (30, 6), (60, 7), (90, 7)]
        .map(|(time_s, exhibit_index)| (to_timestamp(time_s), sim::EXHIBITS[exhibit_index].1));
    let fakes = EXHIBITION.simulate_walk(MAC, &route, 1000, &mut sim::create_rng(1, "attacker"));
    let fake_lines = (fakes.iter())
        .map(|scan| InputLine::from_record(&sim::build_tuple_record(scan, &EXHIBITION.aps)));
    let mut lines: Vec<_> = simulate_stay(MAC, 0, 0..90).into_iter().chain(fake_lines).collect();
    lines.sort_by_key(|line| line.ts);

    let mut position_ids = Vec::new();
    for end_ms in [33, 47, 58, 75].map(to_timestamp) {
        let due_count = lines.partition_point(|line| line.ts <= end_ms);
        service.send_readings(&lines.drain(..due_count).collect::<Vec<_>>());
        let alert = service.get_json("/v1/alerts?state=open")["alerts"][0].clone();
        let evidence = &alert["evidence"];
        let min_ts = end_ms - MAX_EVIDENCE_AGE_MS;
        for field in ["attacker_last", "victim_last"] {
            assert!(evidence[field]["ts"].as_i64().unwrap() >= min_ts, "{field} in {alert}");
        }
        let min_fake_count = fakes.iter().filter(|scan| scan.ts_or_zero() <= min_ts).count();
        assert!(evidence["fake_tuples"].as_u64().unwrap() >= min_fake_count as u64, "{alert}");
        let streamed = streamed_alerts.find(|event| event["ts"] == alert["ts"]).unwrap();
        assert_eq!(&streamed["evidence"], evidence);
        position_ids.push(alert["look_at"]["position_id"].clone());
    }
    assert_eq!([&position_ids[0], &position_ids[3]], [6, 7].map(get_exhibit_name));

    // The updates accumulate neither in history nor in the event log.
    let count_rows = |file: &str, table: &str| -> i64 {
        let database = rusqlite::Connection::open(directory.path().join(file)).unwrap();
        database.query_one(&format!("SELECT count(*) FROM {table}"), (), |row| row.get(0)).unwrap()
    };
    assert_eq!(count_rows("history.sqlite", "alert"), 1);
    wait_until("the event log to be trimmed", || count_rows("journal.sqlite", "batch") == 0);
}

#[test]
fn silence_is_validated_and_expires() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    assert_contains(
        &service.expect_error("PUT /v1/silences/p", r#"{"until":1900000000}"#, 400),
        "milliseconds",
    );
    let oversized_body = json!({ "note": "n".repeat(1001) }).to_string();
    assert_contains(
        &service.expect_error("PUT /v1/silences/p", &oversized_body, 400),
        "1000 bytes",
    );
    service.apply_change("PUT /v1/silences/permanent", "");
    wait_until("a short silence to be accepted", || {
        let body = json!({ "until": jiff::Timestamp::now().as_millisecond() + 300 });
        service.request_json("PUT /v1/silences/temporary", &body.to_string()).0 == 204
    });
    wait_until("the silence to expire", || {
        service.get_array("/v1/silences", "silences").len() == 1
    });
    service.stop();
    let _service = directory.start_service();
    wait_until("its store entry to be deleted", || !is_on_disk(directory.path(), "temporary"));
    assert!(is_on_disk(directory.path(), "permanent"));
}
