//! The shared store's entries, except those of sinks and of AP exclusions.

use serde_json::json;

use super::fixtures::*;
use crate::deliver::ApiClient;
use crate::support::*;

#[test]
fn site_edits_override_the_site_file() {
    let directory = DataDirectory::with_files(&["board.sqlite"]);
    let service = directory.start_service("");
    let zones = service.get_array("/v1/site", "zones");
    // The site file's `closet` was deleted.
    assert_eq!(select_fields(&zones, &["/name"]), json!([["raptors"], ["shop"], ["cafe"]]));
    assert_eq!(zones[2]["polygon"], json!([[80.0, 0.0], [100.0, 0.0], [100.0, 8.0], [80.0, 8.0]]));
    assert_eq!(zones[2]["dwell_seconds"], 45);
    assert_eq!(
        select_fields(&service.get_array("/v1/site", "points"), &["/name", "/x", "/y"]),
        json!([["entrance", 0.5, 4.0], ["exit", 139.5, 4.0]])
    );
}

#[test]
fn acknowledgement_and_silence_still_apply() {
    let directory = DataDirectory::with_files(&["board.sqlite", "history.sqlite"]);
    let service = directory.start_service("");
    assert_eq!(
        service.get_json(&format!("/v1/alerts/{AP_OUTAGE_ALERT_ID}"))["acknowledged"],
        json!({ "at": 3_786_912_006_683_i64, "until": null, "note": "technician called" })
    );
    assert_eq!(
        service.get_json("/v1/silences")["silences"],
        json!([{
            "phone": "test-phone", "at": 3_786_912_006_731_i64, "until": 4_102_444_800_000_i64,
            "note": "site survey",
        }])
    );
}

#[test]
fn erasure_applies_to_a_history_that_has_not_seen_it() {
    let phones = ["erased", "kept"];
    let count_track_points = |service: &Service| {
        phones.map(|phone| {
            service.get_array(&format!("/v1/phones/{phone}/track?{SIMULATED_DAY}"), "track").len()
        })
    };
    let directory = DataDirectory::with_files(&[]);
    let service = directory.start_service("");
    for seconds in [0, 5, 10] {
        service.send_readings(&phones.map(|phone| build_tuple(phone, to_event_time(seconds))));
    }
    wait_until("both tracks", || count_track_points(&service) == [3, 3]);
    service.stop();

    directory.copy_file("board.sqlite");
    assert_eq!(count_track_points(&directory.start_service("")), [0, 3]);
}

#[test]
fn ap_health_is_joined_from_its_pages() {
    let deployment = restore_deployment();
    let mut records = read_records("board");
    records.retain(|record| record.key.as_ref().is_some_and(|key| key.starts_with("health")));
    restore_compacted_topic(&deployment, "board", 1, &records);
    // Without the `locate` role, no AP monitor overwrites the entries.
    let health = start_instance(&deployment, &["--role", "deliver"]).get_json("/v1/aps");
    assert_eq!(health["ts"], to_event_time(530));
    let aps = health["aps"].as_array().unwrap();
    assert_eq!(aps.len(), 17);
    assert_eq!(
        select_fields(
            aps.iter().filter(|ap| ap["state"] != "online"),
            &["/name", "/state", "/last_heard"]
        ),
        json!([
            ["AP01", "down", to_event_time(180)],
            ["AP03", "cloned", to_event_time(530)],
            ["AP07", "moved", to_event_time(530)],
            ["guest-ap", "new", to_event_time(400)],
            ["new-984", "new", to_event_time(650)],
        ])
    );
    assert_eq!(aps[13]["drift_db"], 3.8);
    assert_eq!(aps[13]["belongs_at"]["position_id"], "owl");
}
