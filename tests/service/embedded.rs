//! The service in embedded mode, without Kafka.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const TUPLE_JSON: &str = r#"{"phone":"p","ts":1700000000000,"rss":{"AP01":-50}}"#;

fn start_service() -> Service {
    Service::start_embedded(get_model_directory(), "127.0.0.1:0")
}

#[test]
fn events_match_replay() {
    let service = start_service();
    let lines = Workload::default().generate_unflushed_lines();
    let events = service.subscribe_events();
    let receipt = json!({ "accepted": lines.len(), "rejected": 0, "rejections": [] });
    assert_eq!(service.post_readings(&InputLine::to_json_lines(&lines)), (200, receipt));
    assert_eq!(service.fetch_metric("records_read_total"), lines.len());
    assert!(service.fetch_outcome_count("dropped") > 0 && service.fetch_metric("open_alerts") > 0);
    service.assert_records_add_up();
    let flush_lines = build_flush_lines(&lines);
    assert_eq!(service.post_readings(&InputLine::to_json_lines(&flush_lines)).0, 200);
    service.stop();
    let lines = [lines, flush_lines].concat();
    assert_same_events(&events.collect_vec(), &run_replay(get_model_directory(), &lines));
}

#[test]
fn idle_timeout_closes_a_tuple() {
    let service = start_service();
    let mut events = service.subscribe_events();
    service.post_readings(r#"{"phone":"p","ts":1700000000000,"ap":"AP01","dbm":-50}"#);
    assert_eq!(events.next().unwrap()["ts"], 1_700_000_000_000_i64);
}

#[test]
fn invalid_lines_are_rejected_individually_with_line_numbers() {
    let service = start_service();
    let mut events = service.subscribe_events();
    let unknown_ap_tuple = r#"{"phone":"q","ts":1700000000000,"rss":{"new":-50}}"#;
    let (status, receipt) = service
        .post_readings(&format!("{TUPLE_JSON}\n\n{{\n{}\n{unknown_ap_tuple}", "x".repeat(70_000)));
    assert_eq!((status, &receipt["accepted"]), (200, &2.into()));
    let rejections = receipt["rejections"].as_array().unwrap();
    let lines_and_codes = rejections
        .iter()
        .map(|rejection| json!([rejection["line"], rejection["code"]]))
        .collect_vec();
    assert_eq!(lines_and_codes, [json!([3, "broken_json"]), json!([4, "too_large"])]);
    assert_eq!(events.next().unwrap()["phone"], "p");
    assert_eq!(events.next().unwrap()["status"], "unknown");
    assert_eq!(service.post_readings("[]").0, 400);
    service.assert_records_add_up();
}

#[test]
fn oversized_body_is_rejected_entirely() {
    let service = start_service();
    let mut body = TUPLE_JSON.as_bytes().to_vec();
    body.resize((16 << 20) + 1, b'\n');
    let mut connection = TcpStream::connect(("127.0.0.1", service.port)).unwrap();
    let request_head = "POST /v1/readings HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n";
    let authorization = service.format_authorization_line();
    write!(connection, "{request_head}{authorization}Content-Length: {}\r\n\r\n", body.len())
        .unwrap();
    connection.write_all(&body).unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    assert_contains(&response, "413");
    assert_contains(&response, "at most 16 MiB");
    assert_eq!(service.fetch_metric("records_read_total"), 0);
}

#[test]
fn cross_site_requests_are_forbidden_when_loopback_needs_no_token() {
    let data_dir = TempDir::new().unwrap();
    let mut command = create_command();
    command.args(["run", "--listen", "127.0.0.1:0", "--model"]).arg(get_model_directory());
    command
        .arg("--data-dir")
        .arg(data_dir.path())
        .env("RSSENTRY_DELIVER__TOKENS_ON_LOOPBACK", "false");
    let service = Service::spawn(&mut command).wait_until_ready();
    let post_with_header = |name, value: &str| {
        create_http_client()
            .post(service.format_url("/v1/readings"))
            .header(name, value)
            .send("")
            .unwrap()
    };
    let get_with_header = |name, value| {
        create_http_client()
            .get(service.format_url("/v1/events"))
            .header(name, value)
            .call()
            .unwrap()
    };
    for (name, value) in [
        ("origin", "https://elsewhere.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("host", "elsewhere.example"),
        ("host", "127.0.0.1.elsewhere.example"),
        ("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(
            [post_with_header(name, value).status(), get_with_header(name, value).status()],
            [403; 2],
            "{name}: {value}"
        );
    }
    assert_eq!(post_with_header("origin", &service.format_url("")).status(), 200);
    assert_eq!(post_with_header("host", "[::1]:80").status(), 200);
}

#[test]
fn api_requires_a_token_on_loopback() {
    let service = start_service();
    let token = fs::read_to_string(service.get_data_file("api.token")).unwrap();
    let post_with_token = |token: &str| {
        let request = create_http_client()
            .post(service.format_url("/v1/readings"))
            .header("authorization", format!("Bearer {token}"));
        request.send(TUPLE_JSON).unwrap().status()
    };
    let anonymous_responses = [
        create_http_client().post(service.format_url("/v1/readings")).send(TUPLE_JSON),
        create_http_client().get(service.format_url("/v1/events")).call(),
    ];
    assert_eq!(anonymous_responses.map(|response| response.unwrap().status()), [401; 2]);
    assert_eq!([post_with_token(&token[..20]), post_with_token(token.trim())], [401, 200]);
    assert_eq!(service.fetch_metric("records_read_total"), 1);
    assert!(!service.stop().contains(&token[3..20]));
}

#[test]
fn missing_model_error_is_one_line_that_suggests_training() {
    let directory = TempDir::new().unwrap();
    let output =
        run_expecting_failure(create_command().arg("run").arg("--model").arg(directory.path()));
    assert_eq!(output.lines().count(), 1);
    assert_contains(&output, "rssentry train");
}
