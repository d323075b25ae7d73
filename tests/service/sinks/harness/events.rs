//! Synthetic zone events and alerts, in the JSON form that the `locate` role publishes.

use serde_json::{Value, json};

/// The timestamp of the earliest synthetic event.
pub const BASE_TS: i64 = 1_700_000_000_000;

/// `index` determines the event's ID and its offset in milliseconds from [`BASE_TS`].
pub fn build_zone_entry(index: usize, phone: &str, zone: &str) -> Value {
    let ts = BASE_TS + index as i64;
    json!({
        "type": "zone", "id": format!("{index:032x}"), "phone": phone, "ts": ts, "zone": zone,
        "change": "enter", "since": ts, "duration_ms": 0,
    })
}

fn build_location(label: &str) -> Value {
    json!({ "position_id": label, "building": "hall", "floor": 0, "x": 1.5, "y": 2.0, "ts": BASE_TS })
}

/// The states `open`, `updated` and `closed` have timestamps one minute apart.
fn build_alert(id: String, state: &str, kind: &str, phone: Option<&str>, evidence: Value) -> Value {
    let state_index = ["open", "updated", "closed"].iter().position(|name| *name == state).unwrap();
    let ts = BASE_TS + 60_000 * state_index as i64;
    json!({
        "type": "alert", "id": id, "state": state, "ts": ts, "phone": phone,
        "aps": ["AP01"], "kind": kind, "evidence": evidence,
    })
}

/// `index` determines the alert's ID.
pub fn build_mac_spoofing_alert(index: usize, phone: &str, state: &str) -> Value {
    let evidence = json!({
        "victim": build_location("heron"), "attacker": build_location("eagle"),
        "attacker_last": build_location("eagle"), "distance_m": 40.0, "implied_speed_mps": 20.0,
        "since": BASE_TS, "genuine_tuples": 9, "fake_tuples": 3, "victim_known": true,
    });
    build_alert(format!("{index:032x}"), state, "mac_spoofing", Some(phone), evidence)
}

pub fn build_ap_spoofing_alert(state: &str) -> Value {
    let evidence = json!({
        "since": BASE_TS, "heard_at": build_location("owl"),
        "belongs_at": [build_location("heron")], "phones": 7,
    });
    build_alert("c".repeat(32), state, "ap_spoofing", None, evidence)
}

pub fn build_outage_alert(state: &str, is_whole_feed: bool) -> Value {
    let evidence = json!({
        "since": BASE_TS, "floors": ["hall/0"], "online": 3, "expected": 9,
        "whole_feed": is_whole_feed,
    });
    build_alert("d".repeat(32), state, "ap_outage", None, evidence)
}
