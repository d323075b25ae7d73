//! The example visitor portal in `examples/portal`.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::{
    Browser, ServerProcess, get_now_ms, simulate_attack, simulate_walk, start_exhibition_service,
};
use crate::deliver::ApiClient;
use crate::support::{Service, wait_until};

const MAC: &str = "02:00:00:00:00:01";

/// Starts the example's server, which other tests also use as a cross-origin site.
pub fn start_portal(service: &Service) -> ServerProcess {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/portal/portal.py");
    let mut python = Command::new("python3");
    python.args([script, "--port", "0", "--service", &service.format_url("")]);
    python.arg("--token-file").arg(service.get_data_file("portal.token"));
    ServerProcess::spawn(&mut python, "http://127.0.0.1:")
}

#[test]
fn portal_shows_the_current_exhibit_even_under_attack() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    let portal = start_portal(&service);
    let browser = Browser::open(&portal.format_url("/"));
    browser.wait_for_text("The guide follows you");
    browser.wait_for_text("Walk up to a photo");

    let start_ms = get_now_ms() - 150_000;
    let to_timestamp = |seconds: i64| start_ms + seconds * 1000;
    service.send_readings(&simulate_walk(
        MAC,
        &[(to_timestamp(0), "eagle"), (to_timestamp(15), "eagle")],
        3000,
    ));
    browser.wait_for_text("The eagle");
    browser.save_screenshot("eagle");
    let waypoints =
        [(to_timestamp(18), "eagle"), (to_timestamp(78), "falcon"), (to_timestamp(87), "falcon")];
    service.send_readings(&simulate_walk(MAC, &waypoints, 3000));
    browser.wait_for_text("The falcon");

    let observer_script = "window.shown = new Set();
        const recordTitle = () => shown.add(document.querySelector('article:not([hidden]) h1').innerText);
        new MutationObserver(recordTitle).observe(document.body, { subtree: true, attributes: true });";
    browser.execute_script(observer_script, json!([]));
    for line in simulate_attack(MAC, [to_timestamp(90), to_timestamp(120)], "falcon", "eagle") {
        service.send_readings(&[line]);
    }
    wait_until("the alert", || service.get_json("/v1/alerts?kind=mac_spoofing")["total"] == 1);
    let get_shown_titles = || browser.execute_script("return [...shown]", json!([]));
    assert_eq!(get_shown_titles(), json!(["The falcon"]));

    // Events arrive in order, so the page has processed the attack once it shows the next exhibit.
    service.send_readings(&simulate_walk(
        MAC,
        &[
            (to_timestamp(123), "falcon"),
            (to_timestamp(141), "heron"),
            (to_timestamp(150), "heron"),
        ],
        3000,
    ));
    browser.wait_for_text("The heron");
    assert!(!get_shown_titles().to_string().contains("eagle"));
}
