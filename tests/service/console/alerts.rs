//! The page of a `mac_spoofing` alert during an attack.

use tempfile::TempDir;

use super::{Browser, get_now_ms, simulate_attack, simulate_walk, start_exhibition_service};
use crate::deliver::ApiClient;

#[test]
fn open_page_shows_the_latest_count_of_spoofed_tuples() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    let browser = Browser::open(&service.find_sign_in_link());
    let now_ms = get_now_ms();
    let lines = simulate_attack("p1", [now_ms - 55_000, now_ms], "eagle", "falcon");
    let (early_lines, late_lines) =
        lines.split_at(lines.partition_point(|line| line.ts < now_ms - 25_000));
    let wait_for_fake_count = || {
        let alerts = service.get_array("/v1/alerts", "alerts");
        let fake_count = alerts[0]["evidence"]["fake_tuples"].as_u64().unwrap();
        browser.wait_for_text(&format!("{fake_count} spoofed"));
        fake_count
    };
    service.send_readings(early_lines);
    browser.click("p1 is impersonated near falcon");
    let early_count = wait_for_fake_count();
    service.send_readings(late_lines);
    // The attacker sends 32 tuples, 8 of them in the last 10 s.
    let late_count = wait_for_fake_count();
    assert!(early_count <= 13 && late_count >= 24, "{early_count}, {late_count}");
    browser.assert_no_errors();
}

#[test]
fn alert_with_unknown_roles_shows_both_transmitters_and_names_no_victim() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    let browser = Browser::open(&service.find_sign_in_link());
    // Both transmitters start together, so the phone has no history.
    let now_ms = get_now_ms();
    let simulate_stay =
        |exhibit, start_ms| simulate_walk("p1", &[(start_ms, exhibit), (now_ms, exhibit)], 2000);
    let mut lines =
        [simulate_stay("eagle", now_ms - 40_000), simulate_stay("falcon", now_ms - 39_000)]
            .concat();
    lines.sort_by_key(|line| line.ts);
    service.send_readings(&lines);

    browser.click("roles unknown");
    let alert = service.get_array("/v1/alerts", "alerts").remove(0);
    let [first, second] = ["attacker_last", "victim_last"]
        .map(|field| alert["evidence"][field]["position_id"].as_str().unwrap());
    assert!(matches!((first, second), ("eagle", "falcon") | ("falcon", "eagle")), "{alert}");
    browser.wait_for_text(&format!("Transmitter A: {first}"));
    browser.wait_for_text(&format!("Transmitter B: {second}"));
    browser.wait_for_text(&format!("p1 is impersonated near {first} or {second}: roles unknown"));
    browser.save_screenshot("alert-roles-unknown");
    let text = browser.get_text();
    assert!(!text.contains("Victim") && !text.contains("spoofed"), "{text}");
    browser.assert_no_errors();
}
