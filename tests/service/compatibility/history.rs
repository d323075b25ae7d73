//! `history.sqlite`.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::deliver::ApiClient;

/// The responses to `GET` for each of `paths`, from a service that has only the stored history.
fn query_history<const N: usize>(paths: [&str; N]) -> [Value; N] {
    let directory = DataDirectory::with_files(&["history.sqlite"]);
    let service = directory.start_service("");
    paths.map(|path| service.get_json(&format!("{path}?{SIMULATED_DAY}")))
}

#[test]
fn history_keeps_tracks_and_visits() {
    let [response] = query_history([&format!("/v1/phones/{VISITOR_MAC}/track")]);
    assert_eq!(response["phone"], VISITOR_PSEUDONYM);
    let track = response["track"].as_array().unwrap();
    assert_eq!(track.len(), 30);
    assert_eq!(
        track[29],
        json!({
            "ts": to_event_time(598), "status": "ok", "position_id": "shop", "building": "0",
            "floor": 0, "x": 42.33, "y": 4.0, "radius_m": 2.41,
        })
    );
    assert_eq!(
        response["visits"],
        json!([
            { "zone": "raptors", "since": to_event_time(542), "until": to_event_time(598) },
            { "zone": "shop", "since": to_event_time(592), "until": to_event_time(598) },
        ])
    );
}

#[test]
fn history_keeps_alerts_of_every_kind() {
    let [response] = query_history(["/v1/alerts"]);
    let alerts = response["alerts"].as_array().unwrap();
    assert_eq!(
        select_fields(alerts, &["/kind", "/state", "/phone", "/since"]),
        json!([
            ["ap_outage", "open", null, to_event_time(180)],
            ["ap_moved", "open", null, to_event_time(0)],
            ["mac_spoofing", "closed", "victim-2", to_event_time(571)],
            ["mac_spoofing", "closed", "victim-1", to_event_time(561)],
            ["ap_spoofing", "closed", null, to_event_time(300)],
        ])
    );
    let expected_evidence = [
        (0, AP_OUTAGE_ALERT_ID, "/online", json!(14)),
        (1, AP_MOVED_ALERT_ID, "/heard_at/x", json!(129.14)),
        (3, MAC_SPOOFING_ALERT_ID, "/fake_tuples", json!(20)),
        (4, AP_SPOOFING_ALERT_ID, "/phones", json!(3)),
    ];
    for (index, id, pointer, expected) in expected_evidence {
        assert_eq!(alerts[index]["id"], id);
        assert_eq!(alerts[index]["evidence"].pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn history_keeps_hourly_statistics() {
    let [zones, flows, heatmap] =
        query_history(["/v1/statistics/zones", "/v1/statistics/flows", "/v1/statistics/heat"]);
    let columns = [
        "/zone",
        "/visits",
        "/dwells",
        "/mean_dwell_seconds",
        "/mean_occupancy",
        "/peak_occupancy",
    ];
    assert_eq!(zones["rows"][0]["local_time"], "2025-09-01 12:00");
    assert_eq!(
        select_fields(zones["rows"].as_array().unwrap(), &columns),
        json!([
            ["heron", 1, 1, 38.0, 0.011, 0.533],
            ["owl", 5, 3, 238.8, 0.332, 3.0],
            ["raptors", 8, 7, 191.25, 0.425, 4.0],
            ["shop", 5, 3, 105.2, 0.146, 1.967],
        ])
    );
    assert_eq!(
        flows["rows"],
        json!([
            { "from": "heron", "to": "owl", "count": 1 },
            { "from": "raptors", "to": "heron", "count": 1 },
        ])
    );
    let mut seconds_per_50_m = [0.0; 3];
    for cell in heatmap["rows"].as_array().unwrap() {
        let index = (cell["x"].as_f64().unwrap() / 50.0) as usize;
        seconds_per_50_m[index] += cell["seconds"].as_f64().unwrap();
    }
    assert_eq!(seconds_per_50_m, [364.0, 1232.0, 1210.0]);
}
