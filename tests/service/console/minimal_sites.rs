//! The console on sites without a floor plan or without coordinates.

use std::fmt::Write;
use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::browser::key::END;
use super::{Browser, fetch_site_entry, get_now_ms, simulate_walk};
use crate::deliver::ApiClient;
use crate::support::{
    Service, create_command, get_model_directory, run_expecting_success, wait_for,
};

#[test]
fn without_a_site_file_phones_are_drawn_over_the_survey() {
    let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
    let browser = Browser::open(&service.find_sign_in_link());
    service.send_readings(&simulate_walk(
        "p1",
        &[(get_now_ms() - 9000, "falcon"), (get_now_ms(), "falcon")],
        3000,
    ));
    let relative_x = browser.wait_for_colour("accent");
    assert!(
        relative_x > 0.75,
        "the falcon is in the last quarter of the hall, not at {relative_x}"
    );
    browser.save_screenshot("no-plan");
    browser.type_into("[type=search]", "falcon");
    browser.click("p1");
    browser.wait_for_text("falcon, Floor 0");
    browser.click("Erase history");
    browser.click("Erase");
    browser.wait_for_text("Phone history erased");
    browser.assert_no_errors();
}

#[test]
fn label_only_site_with_two_buildings_shows_phones_and_edits_label_zones() {
    let directory = TempDir::new().unwrap();
    let mut label_only_csv = String::new();
    for line in
        fs::read_to_string(get_model_directory().with_file_name("survey.csv")).unwrap().lines()
    {
        let [_, floor, _, _, other_columns] = line.splitn(5, ',').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let building_and_floor = match floor {
            "0" => "Museum,0",
            "1" => "Annex,0",
            _ => "building,floor",
        };
        writeln!(label_only_csv, "{building_and_floor},{other_columns}").unwrap();
    }
    fs::write(directory.path().join("survey.csv"), label_only_csv).unwrap();
    let train_arguments = ["train", "survey.csv", "--out", "model", "--steps", "200"];
    run_expecting_success(create_command().args(train_arguments).current_dir(&directory));
    let service = Service::start_embedded(&directory.path().join("model"), "127.0.0.1:0");

    let browser = Browser::open(&service.find_sign_in_link());
    service.send_readings(&simulate_walk(
        "p1",
        &[(get_now_ms() - 15_000, "falcon"), (get_now_ms(), "falcon")],
        3000,
    ));
    browser.wait_for_colour("accent");
    browser.save_screenshot("labels");
    browser.type_into("[type=search]", "p1");
    browser.wait_for_text("falcon, Museum · Floor 0");
    browser.click("Zones");
    browser.click("New zone");
    browser.type_into("[name=name]", "hunters");
    for label in ["eagle", "falcon"] {
        browser.type_into(&format!("[value={label}]"), " ");
    }
    browser.click("Save");
    let zone = wait_for("the zone", || fetch_site_entry(&service, "zones", "hunters"));
    assert_eq!(zone["labels"], json!(["eagle", "falcon"]));

    browser.click("Edit hunters");
    browser.type_into("[name=name]", &"!".repeat(200));
    browser.click("Save");
    browser.wait_for_text("Not saved");
    assert_eq!(fetch_site_entry(&service, "zones", "hunters").unwrap(), zone);
    browser.click("Cancel");
    browser.click("Edit hunters");
    browser.type_into("[name=name]", &format!("{END}!"));
    browser.click("Save");
    let renamed = wait_for("the new name", || fetch_site_entry(&service, "zones", "hunters!"));
    assert_eq!(
        (&renamed["labels"], fetch_site_entry(&service, "zones", "hunters")),
        (&zone["labels"], None)
    );
    browser.assert_no_errors();
}
