//! Starts the `ingest` role, sends it feed messages and reads its feed metrics.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::payloads::{SECRET, compute_mist_signature};
use crate::support::*;

/// Config tables that enable every vendor feed.
pub const ALL_FEEDS: &str = "[feeds.meraki]\nvalidator = 'abc123'\n[feeds.mist]\n[feeds.find3]\n\
    [feeds.aruba]\nlisten = '127.0.0.1:0'\n";

pub fn write_secrets(data_dir: &Path, secret: &str) {
    for vendor in ["meraki", "mist", "aruba", "find3"] {
        fs::write(data_dir.join(format!("{vendor}.secret")), secret).unwrap();
    }
}

/// Returns `rssentry run` on a free port, with `config_tables` appended to its config. `directory`
/// is its data directory and its working directory.
pub fn create_run_command(directory: &TempDir, config_tables: &str) -> Command {
    let config_file = directory.path().join("rssentry.toml");
    let config =
        format!("listen = '127.0.0.1:0'\ndata_dir = {:?}\n{config_tables}", directory.path());
    fs::write(&config_file, config).unwrap();
    let mut command = create_command();
    command.arg("run").arg("--config").arg(config_file).current_dir(directory.path());
    command
}

/// Starts only the `ingest` role, without Kafka or a model, as during a survey.
pub fn start_ingest(config_tables: &str) -> (Service, TempDir) {
    start_ingest_with_secret(config_tables, SECRET)
}

pub fn start_ingest_with_secret(config_tables: &str, secret: &str) -> (Service, TempDir) {
    let directory = TempDir::new().unwrap();
    write_secrets(directory.path(), secret);
    let mut command = create_run_command(&directory, config_tables);
    (Service::spawn(command.args(["--role", "ingest"])), directory)
}

/// Returns the response's status code and JSON body.
pub fn post_with_header(
    service: &Service,
    path: &str,
    [name, value]: [&str; 2],
    body: &[u8],
) -> (u16, Value) {
    let request = service.create_client().post(service.format_url(path)).header(name, value);
    let mut response = request.send(body).unwrap();
    (response.status().as_u16(), serde_json::from_reader(response.body_mut().as_reader()).unwrap())
}

/// Posts `body` with a Mist signature header, which the other feeds ignore.
pub fn post_signed(service: &Service, path: &str, body: &[u8]) -> (u16, Value) {
    post_with_header(service, path, ["X-Mist-Signature-v2", &compute_mist_signature(body)], body)
}

/// Connects to the UDP address that the service logged for the Aruba feed.
pub fn connect_aruba_socket(service: &Service) -> UdpSocket {
    let log = service.read_log();
    let address = log.split_once("udp://").unwrap().1.lines().next().unwrap();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(address).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    socket
}

/// Subscribes to the input records of `phone`. The iterator ends when the service stops.
pub fn open_tap(service: &Service, phone: &str) -> impl Iterator<Item = Value> + use<> {
    let url = service.format_url(&format!("/v1/phones/{phone}/readings"));
    let response = service.create_client().get(url).call().unwrap();
    assert_eq!(response.status(), 200);
    let lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
    lines.filter(|line| !line.is_empty()).map(|line| serde_json::from_str(&line).unwrap())
}

pub fn fetch_message_count(service: &Service, feed: &str, outcome: &str) -> usize {
    service.fetch_metric(&format!("feed_messages_total{{feed=\"{feed}\",outcome=\"{outcome}\"}}"))
}

pub fn fetch_accepted_record_count(service: &Service, feed: &str) -> usize {
    service.fetch_metric(&format!("feed_records_total{{feed=\"{feed}\",outcome=\"accepted\"}}"))
}
