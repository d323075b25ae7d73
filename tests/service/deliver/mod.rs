//! Tests of the history database and the HTTP API, and their shared helpers.

mod alerts;
mod audit;
mod authorization;
mod erasure;
mod excluded_devices;
mod history;
mod kafka;
mod live;
mod openapi;
mod proxy;
mod restarts;
mod sign_in;
mod site;
mod statistics;
mod storage_faults;
mod tokens;
mod visitors;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rssentry::sim::{self, START_MS};
use rssentry::wire::Millis;
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::Body;
use ureq::http::{Request, Response};

use crate::support::*;

const MAC: &str = "a4:c3:f0:85:ac:02";
/// A query range that covers all simulated records.
const FULL_TIME_RANGE: &str = "from=2020-01-01&to=2040-01-01";

/// A data directory with its config and site files. It outlives the services that run on it.
struct ServiceDirectory(TempDir);

impl ServiceDirectory {
    fn new(config: &str) -> Self {
        let directory = Self(TempDir::new().unwrap());
        fs::write(directory.path().join("rssentry.toml"), config).unwrap();
        fs::write(directory.path().join("site.toml"), "").unwrap();
        directory
    }

    fn with_site(site: &str) -> Self {
        let directory = Self::new("");
        fs::write(directory.path().join("site.toml"), site).unwrap();
        directory
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn create_run_command(&self) -> std::process::Command {
        let mut command = create_command();
        command.args([
            "run",
            "--listen",
            "127.0.0.1:0",
            "--config",
            "rssentry.toml",
            "--data-dir",
            ".",
        ]);
        command.arg("--model").arg(get_model_directory()).current_dir(self.path());
        command.env("RSSENTRY_SITE", self.path().join("site.toml")).env("RUST_LOG", "trace");
        command
    }

    fn start_service(&self) -> Service {
        Service::spawn(&mut self.create_run_command()).wait_until_ready()
    }

    fn open_shared_store(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path().join("board.sqlite")).unwrap()
    }

    fn open_journal(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path().join("journal.sqlite")).unwrap()
    }

    fn open_history(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path().join("history.sqlite")).unwrap()
    }
}

/// Whether any file under `directory` contains `text`.
fn is_on_disk(directory: &Path, text: &str) -> bool {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        let contains_text =
            |bytes: Vec<u8>| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
        if path.is_dir() {
            is_on_disk(&path, text)
        } else {
            fs::read(path).is_ok_and(contains_text)
        }
    })
}

fn percent_encode(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// Requests to the HTTP API of a running service.
pub trait ApiClient {
    /// `route` is a method and a path, such as `GET /v1/site`.
    fn send_request(&self, route: &str, headers: &[(&str, &str)], body: &str) -> Response<Body>;

    fn request_json(&self, route: &str, body: &str) -> (u16, Value) {
        let mut response = self.send_request(route, &[], body);
        let text = response.body_mut().read_to_string().unwrap();
        (response.status().as_u16(), serde_json::from_str(&text).unwrap_or(text.into()))
    }

    #[track_caller]
    fn get_json(&self, path: &str) -> Value {
        let (status, json) = self.request_json(&format!("GET {path}"), "");
        assert_eq!(status, 200, "{path}: {json}");
        json
    }

    #[track_caller]
    fn get_array(&self, path: &str, field: &str) -> Vec<Value> {
        self.get_json(path)[field].as_array().unwrap().clone()
    }

    /// Asserts that the request succeeds with status 204.
    #[track_caller]
    fn apply_change(&self, route: &str, body: &str) {
        assert_eq!(self.request_json(route, body), (204, "".into()), "{route}");
    }

    /// Asserts that the request fails with `expected_status`, and returns the error message.
    #[track_caller]
    fn expect_error(&self, route: &str, body: &str, expected_status: u16) -> String {
        let (status, json) = self.request_json(route, body);
        assert_eq!(status, expected_status, "{route}: {json}");
        json["error"].as_str().unwrap().into()
    }

    #[track_caller]
    fn send_readings(&self, lines: &[InputLine]) {
        assert_eq!(
            self.request_json("POST /v1/readings", &InputLine::to_json_lines(lines)).1["accepted"],
            lines.len()
        );
    }

    /// Returns the payload of each SSE `data:` line, parsed if it is JSON.
    #[track_caller]
    fn open_stream(&self, path: &str) -> Box<dyn Iterator<Item = Value>> {
        let response = self.send_request(&format!("GET {path}"), &[], "");
        assert_eq!(response.status(), 200);
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        Box::new(lines.map_while(Result::ok).filter_map(|line| {
            let data = line.strip_prefix("data: ")?;
            Some(serde_json::from_str(data).unwrap_or(data.into()))
        }))
    }

    /// Creates a named API token, and returns its secret.
    #[track_caller]
    fn create_token(&self, name: &str, role: &str) -> String {
        let body = json!({ "name": name, "role": role }).to_string();
        let (status, json) = self.request_json("POST /v1/tokens", &body);
        assert_eq!(status, 200, "{json}");
        json["token"].as_str().unwrap().into()
    }

    fn issue_visitor_token(&self, phone: &str) -> String {
        let (_, json) =
            self.request_json("POST /v1/visitor-tokens", &format!(r#"{{"phone":"{phone}"}}"#));
        json["token"].as_str().unwrap().into()
    }
}

impl ApiClient for Service {
    fn send_request(&self, route: &str, headers: &[(&str, &str)], body: &str) -> Response<Body> {
        let (method, path) = route.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(self.format_url(path));
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        self.create_client().run(request.body(body).unwrap()).unwrap()
    }
}

/// A client that sends a token other than the admin's.
pub struct TokenClient<'a> {
    service: &'a Service,
    credentials: String,
}

impl Service {
    /// An empty `token` gives a client that has none.
    pub fn with_token(&self, token: &str) -> TokenClient<'_> {
        let credentials = if token.is_empty() { String::new() } else { format!("Bearer {token}") };
        TokenClient { service: self, credentials }
    }

    /// Creates a command that calls this service, with the token that it finds in the data directory.
    fn create_cli_command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = create_command();
        command.args(arguments).arg("--data-dir").arg(self.get_data_file(""));
        command.env("RSSENTRY_LISTEN", format!("127.0.0.1:{}", self.port));
        command
    }
}

impl ApiClient for TokenClient<'_> {
    fn send_request(&self, route: &str, headers: &[(&str, &str)], body: &str) -> Response<Body> {
        let headers = [headers, &[("authorization", &self.credentials)]].concat();
        self.service.send_request(route, &headers, body)
    }
}

/// Simulates a phone at `EXHIBITS[exhibit_index]` that reports every 2 s during `seconds`.
fn simulate_stay(
    phone: &str,
    exhibit_index: usize,
    seconds: std::ops::Range<Millis>,
) -> Vec<InputLine> {
    let rng = &mut sim::create_rng(seconds.start as u64, phone);
    let scans =
        seconds.step_by(2).map(|time_s| simulate_scan_at(phone, exhibit_index, time_s * 1000, rng));
    scans
        .map(|scan| InputLine::from_record(&sim::build_tuple_record(&scan, &EXHIBITION.aps)))
        .collect()
}

/// Simulates a phone at exhibit 0 for a minute, and from 21 s on an attacker at exhibit 6.
fn simulate_attack(phone: &str) -> Vec<InputLine> {
    let mut lines = [simulate_stay(phone, 0, 0..60), simulate_stay(phone, 6, 21..60)].concat();
    lines.sort_by_key(|line| line.ts);
    lines
}

fn get_exhibit_name(exhibit_index: usize) -> &'static str {
    sim::EXHIBITS[exhibit_index].0
}

fn to_timestamp(time_s: Millis) -> Millis {
    START_MS + time_s * 1000
}
