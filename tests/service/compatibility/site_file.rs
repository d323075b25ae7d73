//! The site file, and the config file that names it.

use serde_json::json;

use super::fixtures::*;
use crate::deliver::ApiClient;
use crate::support::*;

#[test]
fn site_file_keeps_its_floors_zones_aps_and_points() {
    let directory = DataDirectory::with_files(&[]);
    let service = directory.start_service("");
    let site = service.get_json("/v1/site");
    assert_eq!([&site["name"], &site["time_zone"]], ["Corridor", "Europe/Paris"]);
    assert_eq!(site["floors"][0]["name"], "Ground floor");
    assert_eq!(
        site["floors"][0]["plan"],
        json!({
            "url": "/v1/plans/0/0", "width_px": 70, "height_px": 4, "metres_per_pixel": 2.0,
            "origin": [0.0, 0.0],
        })
    );
    let zones = site["zones"].as_array().unwrap();
    assert_eq!(
        select_fields(zones, &["/name", "/labels", "/polygon", "/dwell_seconds"]),
        json!([
            ["raptors", ["eagle", "falcon"], [], 30],
            ["shop", [], [[40.0, 0.0], [60.0, 0.0], [60.0, 8.0], [40.0, 8.0]], null],
            ["closet", [], [[70.0, 20.0], [72.0, 20.0], [72.0, 22.0]], null],
        ])
    );
    assert_eq!(site["label_zones"], json!(["heron", "owl"]));
    assert_eq!(site["aps"].as_array().unwrap().len(), 15);
    assert_eq!(
        site["aps"][1],
        json!({
            "name": "AP02", "macs": ["00:00:5e:00:53:02"], "building": "0", "floor": 0,
            "x": 10.0, "y": 6.0,
        })
    );
    assert_eq!(
        site["points"],
        json!([{ "name": "entrance", "building": "0", "floor": 0, "x": 0.5, "y": 4.0 }])
    );
    assert_contains(&service.get("/v1/site.toml").1, "2025-12-25");
}

#[test]
fn config_file_resolves_its_paths_and_enables_its_feeds() {
    // `check` writes nothing, so it can run on the fixtures themselves.
    let config_file = get_fixture_path("rssentry.toml");
    let report =
        run_expecting_success(create_command().args(["check", "--config"]).arg(config_file));
    for expected in ["15 APs", "3 zones", "json, meraki, mist, find3", KEY_FINGERPRINT] {
        assert_contains(&report, expected);
    }
}
