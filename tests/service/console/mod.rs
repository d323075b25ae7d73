//! Browser tests of the console, the live demo and the example portal, and their shared helpers.

mod alerts;
mod browser;
mod demo;
mod excluded_devices;
mod minimal_sites;
mod portal;
mod security;
mod sign_in;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;

use rssentry::sim::{self, EXHIBITS, Exhibition};
use rssentry::site::Location;
use rssentry::wire::Millis;
use serde_json::Value;
use tempfile::TempDir;

use self::browser::Browser;
use crate::deliver::ApiClient;
use crate::support::{InputLine, Service, create_command, get_model_directory};

/// A child process that listens on an ephemeral port. Dropping it kills the process.
struct ServerProcess {
    process: Child,
    port: u16,
}

impl ServerProcess {
    /// Returns once the process has printed its port, directly after `port_prefix`.
    fn spawn(command: &mut Command, port_prefix: &str) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let parse_port = |line: String| {
            line.split_once(port_prefix)?.1.trim_end_matches(['.', '/']).parse().ok()
        };
        let port =
            lines.find_map(parse_port).unwrap_or_else(|| panic!("{command:?} printed no port"));
        thread::spawn(|| lines.count());
        Self { process, port }
    }

    fn format_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// Starts `rssentry run` with the demo's model and site file, and no feed.
fn start_exhibition_service(data_dir: &TempDir) -> Service {
    let mut command = create_command();
    command.args(["run", "--listen", "127.0.0.1:0", "--model"]).arg(get_model_directory());
    command.arg("--site").arg(get_model_directory().with_file_name("site.toml"));
    Service::spawn(command.arg("--data-dir").arg(data_dir.path())).wait_until_ready()
}

fn get_now_ms() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

fn find_exhibit_location(name: &str) -> Location {
    EXHIBITS.iter().find(|(exhibit, _)| *exhibit == name).unwrap().1
}

/// Simulates a phone's tuples. Each waypoint is a timestamp and an exhibit name.
fn simulate_walk(phone: &str, waypoints: &[(Millis, &str)], interval_ms: Millis) -> Vec<InputLine> {
    let exhibition = Exhibition::default();
    let rng = &mut sim::create_rng(1, phone);
    let waypoints: Vec<_> =
        waypoints.iter().map(|&(ts, name)| (ts, find_exhibit_location(name))).collect();
    let scans = exhibition.simulate_walk(phone, &waypoints, interval_ms, rng);
    scans
        .iter()
        .map(|scan| InputLine::from_record(&sim::build_tuple_record(scan, &exhibition.aps)))
        .collect()
}

/// Simulates a phone at `victim_exhibit`, and an attacker with its ID at `attacker_exhibit`.
fn simulate_attack(
    phone: &str,
    [start_ms, end_ms]: [Millis; 2],
    victim_exhibit: &str,
    attacker_exhibit: &str,
) -> Vec<InputLine> {
    let mut lines =
        simulate_walk(phone, &[(start_ms, victim_exhibit), (end_ms, victim_exhibit)], 3000);
    lines.extend(simulate_walk(
        phone,
        &[(start_ms + 13_500, attacker_exhibit), (end_ms, attacker_exhibit)],
        1300,
    ));
    lines.sort_by_key(|line| line.ts);
    lines
}

/// Fetches the entry `name` of the site's `collection`, which is `zones` or `points`.
fn fetch_site_entry(service: &Service, collection: &str, name: &str) -> Option<Value> {
    let site = service.get_json("/v1/site");
    site[collection].as_array().unwrap().iter().find(|entry| entry["name"] == name).cloned()
}
