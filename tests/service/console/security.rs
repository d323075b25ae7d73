//! Output escaping and cross-origin isolation in the console.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use tempfile::TempDir;

use super::browser::key::ENTER;
use super::portal::start_portal;
use super::{Browser, fetch_site_entry, get_now_ms, simulate_attack, start_exhibition_service};
use crate::deliver::ApiClient;
use crate::support::{assert_contains, wait_until};

const HOSTILE_PHONE_ID: &str = "<img src=x onerror=alert(1)>/?#%\"'&amp;";
const HOSTILE_ZONE_NAME: &str = "</li><script>alert(2)</script>\u{202e}";

#[test]
fn markup_in_a_phone_id_or_zone_name_is_rendered_as_text() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    let path = format!("/v1/zones/{}", utf8_percent_encode(HOSTILE_ZONE_NAME, NON_ALPHANUMERIC));
    let zone = json!({"building": "hall", "polygon": [[0, 0], [30, 0], [30, 24], [0, 24]]});
    let request =
        service.create_client().put(service.format_url(&path)).content_type("application/json");
    assert!(request.send(zone.to_string()).unwrap().status().is_success());
    let browser = Browser::open(&service.find_sign_in_link());
    service.send_readings(&simulate_attack(
        HOSTILE_PHONE_ID,
        [get_now_ms() - 40_000, get_now_ms()],
        "eagle",
        "falcon",
    ));
    browser.wait_for_text(HOSTILE_ZONE_NAME);

    let assert_rendered_as_text = |text: &str| {
        browser.wait_for_text(text);
        let count_injected_script =
            "return document.body.querySelectorAll('script, img:not(.brand img)').length";
        assert_eq!(browser.execute_script(count_injected_script, json!([])), 0);
    };
    browser.click(&format!("{HOSTILE_PHONE_ID} is impersonated"));
    assert_rendered_as_text("Evidence");
    browser.click("Silence phone");
    assert_rendered_as_text(&format!("Silence {HOSTILE_PHONE_ID}?"));
    browser.type_into("dialog input", ENTER);
    assert_rendered_as_text("This phone is silenced");
    assert_eq!(service.get_json("/v1/silences")["silences"][0]["phone"], HOSTILE_PHONE_ID);
    browser.click(HOSTILE_PHONE_ID);
    assert_rendered_as_text("Latest visits");
    assert_contains(&browser.get_text(), HOSTILE_ZONE_NAME);
    browser.click("Zones");
    browser.click(&format!("Delete {HOSTILE_ZONE_NAME}"));
    assert_rendered_as_text(&format!("Delete {HOSTILE_ZONE_NAME}?"));
    browser.click("Delete");
    wait_until("the zone to be deleted", || {
        fetch_site_entry(&service, "zones", HOSTILE_ZONE_NAME).is_none()
    });
    browser.assert_no_errors();
}

#[test]
fn cross_origin_page_can_neither_read_nor_write() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    let other_site = start_portal(&service);
    let browser = Browser::open(&service.find_sign_in_link());
    browser.wait_for_text("Live overview");
    browser.navigate_to(&other_site.format_url("/"));
    let requests_script = "const [service, tuple] = arguments;
        const token = localStorage.getItem('token');
        const headers = token ? { authorization: `Bearer ${token}` } : {};
        const requests = [
          ['v1/phones'], ['v1/site'], ['v1/alerts'], ['v1/events'], ['metrics'],
          ['v1/zones/eagle', { method: 'DELETE' }],
          ['v1/visitor-tokens', { method: 'POST', body: '{\"phone\":\"p1\"}' }],
          ['v1/readings', { method: 'POST', body: tuple, mode: token ? 'cors' : 'no-cors' }],
          ['v1/plans/hall/0'],
        ].map(([path, options]) => fetch(service + path, { headers, ...options })
          .then((response) => response.ok, () => false));
        const plan = Object.assign(new Image(), { src: service + 'v1/plans/hall/0' });
        return Promise.all([...requests, plan.decode().then(() => true, () => false)]);";
    let tuple = json!({"phone": "p1", "ts": get_now_ms(), "rss": {"AP01": -50}}).to_string();
    let outcomes = browser.execute_script(requests_script, json!([service.format_url("/"), tuple]));
    assert_eq!(outcomes, json!(vec![false; 10]));
    assert!(fetch_site_entry(&service, "zones", "eagle").is_some());
    assert_eq!(service.fetch_metric("records_read_total"), 0);

    let iframe_script = "document.body.append(Object.assign(document.createElement('iframe'), { src: arguments[0] }));
        return new Promise((done) => document.querySelector('iframe').onload = done).then(() => null)";
    browser.execute_script(iframe_script, json!([service.format_url("/")]));
    assert!(!browser.get_frame_text().contains("rssentry"));

    // Control: a link to the console works, and the same requests succeed from its origin,
    // except the image, which cannot send the token.
    browser.execute_script("location = arguments[0]", json!([service.format_url("/#/alerts")]));
    browser.wait_for_text("No alerts");
    let outcomes = browser.execute_script(requests_script, json!([service.format_url("/"), tuple]));
    assert_eq!(outcomes, json!([vec![true; 9], vec![false]].concat()));
}
