//! Signing in to the console, and what it offers to each role.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::browser::key::ENTER;
use super::{Browser, get_now_ms, simulate_attack, start_exhibition_service};
use crate::deliver::ApiClient;
use crate::support::assert_contains;

const MAC: &str = "a4:c3:f0:85:ac:02";

fn enter_token(browser: &Browser, token: &str) {
    browser.type_into("[name=token]", &format!("{}{ENTER}", token.trim()));
}

fn list_panel_buttons(browser: &Browser) -> Value {
    let script =
        "return [...document.querySelectorAll('.panel button')].map((button) => button.innerText)";
    browser.execute_script(script, json!([]))
}

#[test]
fn link_signs_in_once_and_leaves_no_code_in_the_url() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    let browser = Browser::open(&service.format_url("/"));
    browser.wait_for_text("Sign in");
    browser.navigate_to(&service.find_sign_in_link());
    browser.wait_for_text("Live overview");
    assert_eq!(
        browser.execute_script("return location.href", json!([])),
        service.format_url("/#/")
    );

    // A new tab has an empty `sessionStorage`. It is signed in, even through the used link.
    browser.execute_script("sessionStorage.clear()", json!([]));
    browser.navigate_to("about:blank");
    browser.navigate_to(&service.find_sign_in_link());
    browser.wait_for_text("Live overview");

    browser.click("Sign out api.token (admin)");
    browser.wait_for_text("Sign in");
    browser.navigate_to(&service.find_sign_in_link());
    browser.wait_for_text("Cannot sign in with this link");
    browser.save_screenshot("sign-in");
    browser.assert_no_errors();
}

#[test]
fn form_accepts_token_files_and_a_viewer_gets_no_edit_buttons() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    let browser = Browser::open(&service.format_url("/#/zones"));
    let read_token = |name: &str| fs::read_to_string(data_dir.path().join(name)).unwrap();
    enter_token(&browser, "invalid-token");
    browser.wait_for_text("Invalid token");
    enter_token(&browser, &read_token("feed.token"));
    browser.wait_for_text("feed.token has the role feed");

    enter_token(&browser, &read_token("read.token"));
    browser.wait_for_text("Read only");
    browser.wait_for_text("kestrel");
    assert_eq!(list_panel_buttons(&browser), json!(["Site file"]));
    browser.click("Sign out");

    enter_token(&browser, &read_token("api.token"));
    browser.click("Delete kestrel");
    browser.click("Delete");
    browser.wait_for_text("Deleted kestrel");
    browser.assert_no_errors();
}

#[test]
fn only_an_analyst_can_respond_and_unmask_and_revocation_signs_it_out() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    service.send_readings(&simulate_attack(
        MAC,
        [get_now_ms() - 40_000, get_now_ms()],
        "eagle",
        "falcon",
    ));
    let alert = &service.get_json("/v1/alerts?kind=mac_spoofing")["alerts"][0];
    let [alert_id, phone] = ["id", "phone"].map(|field| alert[field].as_str().unwrap());
    let browser = Browser::open(&service.format_url("/"));
    let open_page = |route: &str, expected_text: &str| {
        browser.navigate_to(&service.format_url(&format!("/#/{route}")));
        browser.wait_for_text(expected_text);
        list_panel_buttons(&browser)
    };
    let [alert_route, phone_route] = [format!("alerts/{alert_id}"), format!("phones/{phone}")];

    enter_token(&browser, &service.create_token("lobby", "viewer"));
    browser.type_into("[type=search]", MAC);
    browser.wait_for_text("needs the analyst role");
    assert_eq!(open_page(&alert_route, "Evidence"), json!([]));
    assert_eq!(open_page(&phone_route, "Last seen"), json!([]));
    browser.click("Sign out lobby (viewer)");

    enter_token(&browser, &service.create_token("triage", "analyst"));
    browser.wait_for_text("Last seen");
    assert_eq!(list_panel_buttons(&browser), json!(["Show MAC address"]));
    assert!(!browser.get_text().contains(MAC));
    browser.click("Show MAC address");
    browser.wait_for_text(MAC);
    browser.save_screenshot("unmasked-phone");
    assert_eq!(open_page("zones", "kestrel"), json!(["Site file"]));
    assert_eq!(open_page(&alert_route, "Evidence"), json!(["Acknowledge", "Silence phone"]));
    browser.click("Acknowledge");
    browser.type_into("dialog input", &format!("investigating{ENTER}"));
    browser.wait_for_text("investigating");
    let entries = service.get_array("/v1/audit?actor=triage", "entries");
    assert_eq!(
        Value::from_iter(entries.iter().map(|entry| entry["action"].clone())),
        json!(["acknowledge", "unmask"])
    );

    service.apply_change("DELETE /v1/tokens/triage", "");
    browser.wait_for_text("Invalid token");
    assert_contains(&browser.get_text(), "revoked");
    browser.assert_no_errors();
}
