//! The live demo that `make demo` starts, and zone editing in the console.

use std::fs;
use std::path::Path;
use std::process::Command;

use rssentry::model::Model;
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};

use super::browser::key::{BACKSPACE, ENTER, LEFT, RIGHT, UP};
use super::{Browser, fetch_site_entry, start_exhibition_service};
use crate::deliver::ApiClient;
use crate::support::{
    Service, assert_contains, create_command, get_model_directory, run_expecting_failure,
    run_expecting_success, wait_for, wait_until,
};

fn create_demo_command(temp_directory: &TempDir, visitor_count: &str) -> Command {
    let mut demo = create_command();
    demo.args(["demo", "--listen", "127.0.0.1:0", "--visitors", visitor_count, "--model"])
        .arg(get_model_directory());
    demo.env("TMPDIR", temp_directory.path());
    demo
}

/// Starts the demo, and opens the link that it prints.
fn open_demo(temp_directory: &TempDir, visitor_count: &str) -> (Service, Browser) {
    let stdout_file = NamedTempFile::new().unwrap();
    let mut command = create_demo_command(temp_directory, visitor_count);
    let demo = Service::spawn(command.stdout(stdout_file.reopen().unwrap()));
    let link = wait_for("the demo's link", || {
        let stdout = fs::read_to_string(&stdout_file).unwrap();
        Some(stdout.split_once("Open the console: ")?.1.split_once('\n')?.0.to_owned())
    });
    (demo, Browser::open(&link))
}

#[test]
fn attack_alert_acknowledgement_and_zone_editing_work_in_the_live_demo() {
    let temp_directory = TempDir::new().unwrap();
    let (demo, browser) = open_demo(&temp_directory, "12");
    browser.wait_for_text("Birds in Flight");
    browser.wait_for_text("Phones by zone");
    browser.wait_for_colour("accent");

    // An attack on a phone without history has unknown roles, and so another alert page.
    let fetch_latest_ts = || {
        let phones = demo.get_array("/v1/phones", "phones");
        phones.iter().filter_map(|row| row[1].as_i64()).max()
    };
    let start_ms = wait_for("a position", fetch_latest_ts);
    wait_until("15 s of history", || fetch_latest_ts() >= Some(start_ms + 15_000));
    browser.click("Parked spoofer");
    browser.click("is impersonated near");
    browser.wait_for_text("Estimated location");
    let alert = &demo.get_json("/v1/alerts?kind=mac_spoofing")["alerts"][0];
    assert_contains(&browser.get_text(), alert["id"].as_str().unwrap());
    // The victim and the attacker are drawn in the same left-to-right order as their locations.
    let [victim_x, attacker_x] =
        ["victim", "attacker"].map(|role| alert["evidence"][role]["x"].as_f64().unwrap());
    assert_eq!(
        browser.wait_for_colour("accent") < browser.wait_for_colour("danger"),
        victim_x < attacker_x
    );
    browser.save_screenshot("alert");
    browser.click("Acknowledge");
    browser.type_into("dialog input", &format!("investigating{ENTER}"));
    browser.wait_for_text("investigating");

    browser.click("Zones");
    browser.click("Draw a zone");
    for vertex in [[-200, -60], [-100, -60], [-100, -160], [-200, -160]] {
        browser.click_map(vertex);
    }
    browser.type_into("[name=name]", "cafe");
    browser.save_screenshot("polygon-editor");
    browser.click("Save");
    let cafe = wait_for("the zone", || fetch_site_entry(&demo, "zones", "cafe"));
    let [[left, bottom], [right, _], [_, top], _]: [[f64; 2]; 4] =
        serde_json::from_value(cafe["polygon"].clone()).unwrap();
    assert_eq!((&cafe["building"], &cafe["floor"]), (&json!("hall"), &json!(0)));
    assert!(
        24.0 < left && left < right && right < 48.0,
        "expected x within the room of `owl`: {cafe}"
    );
    assert!(
        (top - bottom - (right - left)).abs() < 0.21,
        "expected a square with y pointing up: {cafe}"
    );

    for (page, expected_text) in
        [("Access points", "AP32"), ("Visitors", "Top zone transitions"), ("Live", "cafe")]
    {
        browser.resize(1440, 900);
        browser.click(page);
        browser.wait_for_text(expected_text);
        browser.save_screenshot(page);
        browser.resize(360, 740);
        let overflow_script = "const main = document.querySelector('main');
            return main.scrollWidth - main.clientWidth + document.body.scrollWidth - innerWidth";
        assert_eq!(
            browser.execute_script(overflow_script, json!([])),
            0,
            "{page} overflows a 360 px viewport"
        );
    }
    browser.assert_no_errors();
}

#[test]
#[ignore = "a measurement, for `make bench`"]
fn frame_time_with_5000_phones() {
    let temp_directory = TempDir::new().unwrap();
    let (demo, browser) = open_demo(&temp_directory, "5000");
    wait_until("5000 phones", || {
        demo.get_json("/v1/phones?limit=1")["total"].as_u64() >= Some(5000)
    });
    browser.wait_for_text("Phones by zone");
    let script = "return (async () => {
        const frames = [await new Promise(requestAnimationFrame)];
        while (frames.at(-1) - frames[0] < 10000) frames.push(await new Promise(requestAnimationFrame));
        const frameTimes = frames.slice(1).map((time, index) => time - frames[index]).sort((a, b) => a - b);
        return [0.5, 0.99].map((quantile) => frameTimes[Math.floor(quantile * frameTimes.length)].toFixed(1)).join(' and ');
    })()";
    let frame_times = browser.execute_script(script, json!([]));
    println!(
        "console, 5000 phones: median and p99 frame time {} ms",
        frame_times.as_str().unwrap()
    );
    browser.assert_no_errors();
}

#[test]
fn zones_and_points_can_be_created_with_the_keyboard() {
    let data_dir = TempDir::new().unwrap();
    let service = start_exhibition_service(&data_dir);
    assert_eq!(service.get("/demo/troubles").0, 404, "the route must exist only in the demo");
    let browser = Browser::open(&service.find_sign_in_link());
    browser.wait_for_text("No phones detected");
    browser.tab_to("Zones");
    browser.press_keys(ENTER);
    browser.wait_for_text("Draw a zone");
    browser.tab_to("Draw a zone");
    browser.press_keys(ENTER);
    let [right, up, left] = [RIGHT, UP, LEFT].map(|arrow| arrow.repeat(5) + ENTER);
    browser.press_keys(&[ENTER, &right, &up, &left, BACKSPACE].concat());
    browser.wait_for_text("3 vertices");
    browser.tab_to("Name");
    browser.press_keys(&format!("eagle{ENTER}"));
    browser.wait_for_text("A zone named eagle already exists");
    browser.press_keys(&format!(" shop{ENTER}"));
    browser.wait_for_text("Add a survey point");
    let shop = fetch_site_entry(&service, "zones", "eagle shop").unwrap();
    let [a, b, c]: [[f64; 2]; 3] = serde_json::from_value(shop["polygon"].clone()).unwrap();
    assert!(a[0] < b[0] && a[1] == b[1] && b[0] == c[0] && b[1] < c[1], "{shop}");

    browser.tab_to("Add a survey point");
    browser.press_keys(&ENTER.repeat(2));
    browser.tab_to("Name");
    browser.press_keys(&format!("door{ENTER}"));
    let door = wait_for("the point", || fetch_site_entry(&service, "points", "door"));
    assert_eq!([&door["x"], &door["y"]], a.map(|metres| json!(metres)).each_ref());

    drop(service);
    browser.wait_for_text("Reconnecting");
    browser.assert_no_errors();
}

#[test]
fn demo_prints_its_url_last_exits_on_time_and_removes_its_files() {
    let temp_directory = TempDir::new().unwrap();
    let stdout =
        run_expecting_success(create_demo_command(&temp_directory, "3").args(["--seconds", "1"]));
    assert_contains(&stdout, "ALERT mac_spoofing open");
    assert_contains(stdout.lines().last().unwrap(), "Open the console: http://127.0.0.1:");
    assert_eq!(fs::read_dir(&temp_directory).unwrap().count(), 0);
}

#[test]
fn demo_does_not_overwrite_user_files() {
    for name in ["site.toml", "survey.csv", "walks.csv", "readings.jsonl", "floor-1.png"] {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join(name), "user data").unwrap();
        assert_contains(
            &run_expecting_failure(create_command().args(["demo", "--out"]).arg(directory.path())),
            name,
        );
        assert_eq!(fs::read_to_string(directory.path().join(name)).unwrap(), "user data");
    }
    let directory = TempDir::new().unwrap();
    Model::load(get_model_directory()).unwrap().save(&directory.path().join("model")).unwrap();
    assert_contains(
        &run_expecting_failure(create_command().args(["demo", "--out"]).arg(directory.path())),
        "model is not",
    );
}

#[test]
fn demo_overwrites_its_own_output_and_rejects_a_model_of_another_site() {
    let directory = TempDir::new().unwrap();
    let create_demo_command = |model: &Path| {
        let mut demo = create_command();
        demo.args(["demo", "--out"]).arg(directory.path()).arg("--model").arg(model);
        demo
    };
    for _ in 0..2 {
        run_expecting_success(&mut create_demo_command(get_model_directory()));
    }
    let other_model = directory.path().join("other");
    Model { buildings: vec!["annex".into()], ..Model::load(get_model_directory()).unwrap() }
        .save(&other_model)
        .unwrap();
    assert_contains(&run_expecting_failure(&mut create_demo_command(&other_model)), "another site");
}
