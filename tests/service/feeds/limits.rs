//! Limits on body size, request rate, request time and connections.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;
use tempfile::TempDir;

use super::harness::*;
use crate::support::*;

/// Sends `request` verbatim, and returns everything received until the service disconnects.
fn send_raw_request(service: &Service, request: &str) -> String {
    let mut connection = TcpStream::connect(("127.0.0.1", service.port)).unwrap();
    connection.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    connection.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn gzip_body_is_decompressed_up_to_the_size_limit() {
    let (service, _directory) = start_ingest("");
    let post_encoded = |encoding, body: &[u8]| {
        post_with_header(&service, "/v1/readings", ["content-encoding", encoding], body).0
    };
    let compress_padded_record = |byte_count| {
        let mut body = br#"{"ap":"a","ts":1700000000000}"#.to_vec();
        body.resize(byte_count, b' ');
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body).and_then(|()| encoder.finish()).unwrap()
    };
    let valid = compress_padded_record(100);
    let oversized = compress_padded_record((16 << 20) + 1);
    assert_eq!(post_encoded("gzip", &valid), 200);
    assert_eq!(post_encoded("gzip", &oversized), 413);
    assert_eq!(post_encoded("gzip", &valid[..20]), 400);
    assert_eq!(post_encoded("br", &valid), 415);
    assert_eq!(fetch_accepted_record_count(&service, "json"), 1);
}

#[test]
fn client_over_the_rate_limit_gets_429_with_retry_after() {
    let (service, _directory) = start_ingest("[feeds]\nmax_requests_per_second = 1");
    let mut responses = (0..1000).map(|_| {
        service.create_client().post(service.format_url("/v1/readings")).send("").unwrap()
    });
    let rejection = responses.find(|response| response.status() != 200).unwrap();
    assert_eq!(rejection.status(), 429);
    assert_eq!(rejection.headers()["retry-after"], "1");
    wait_until("the rate limit to reset", || service.post_readings("").0 == 200);
}

#[test]
fn slow_and_idle_clients_are_disconnected() {
    let (service, _directory) = start_ingest("[http]\ntimeout_seconds = 1");
    let authorization = service.format_authorization_line();
    let partial_head = &format!("POST /v1/readings HTTP/1.1\r\nHost: localhost\r\n{authorization}");
    assert_eq!(send_raw_request(&service, ""), "");
    assert_eq!(send_raw_request(&service, partial_head), "");
    let partial_body = format!("{partial_head}Content-Length: 9\r\n\r\n{{");
    assert_contains(&send_raw_request(&service, &partial_body), " 408 ");
    assert_contains(&send_raw_request(&service, &format!("{partial_head}\r\n")), " 200 ");
}

#[test]
fn connection_over_the_limit_gets_an_error_that_names_the_setting() {
    let (service, _directory) = start_ingest("[http]\nmax_connections = 2");
    let connections = [open_tap(&service, "p"), open_tap(&service, "q")];
    let response = send_raw_request(&service, "GET /healthz HTTP/1.1\r\n\r\n");
    assert_contains(&response, "http.max_connections");
    drop(connections);
    wait_until("a free connection slot", || service.get("/healthz").0 == 200);
}

#[test]
fn soft_open_file_limit_does_not_limit_connections() {
    let directory = TempDir::new().unwrap();
    let command = create_run_command(&directory, "");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -Sn 64 && exec "$@" --role ingest"#, "sh"]);
    let service = Service::spawn(shell.arg(command.get_program()).args(command.get_args()));
    let _connections =
        (0..100).map(|_| TcpStream::connect(("127.0.0.1", service.port)).unwrap()).collect_vec();
    assert_eq!(service.get("/healthz").0, 200);
    assert!(!service.read_log().contains("cannot accept"));
}
