//! Excluding a device from the statistics, and counting it again.

use tempfile::TempDir;

use super::{Browser, get_now_ms, simulate_walk, start_exhibition_service};
use crate::deliver::ApiClient;
use crate::support::wait_until;

#[test]
fn admin_excludes_a_suggested_device_and_counts_it_again() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    let waypoints = [(get_now_ms() - 13 * 3_600_000, "eagle"), (get_now_ms(), "eagle")];
    service.send_readings(&simulate_walk("printer-1", &waypoints, 60_000));
    let browser = Browser::open(&service.find_sign_in_link());
    browser.click("Visitors");
    browser.wait_for_text("Still counted, in eagle");
    browser.click("Exclude from statistics");
    browser.type_into("dialog input", "Front desk");
    browser.press_keys("\u{e007}");
    browser.wait_for_text("Excluded: Front desk");
    browser.save_screenshot("excluded-devices");

    browser.click("printer-1");
    browser.wait_for_text("Last seen");
    browser.click("Count again");
    wait_until("the change", || service.get_array("/v1/excluded-devices", "excluded").is_empty());
    browser.assert_no_errors();
}
