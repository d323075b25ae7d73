//! The messages that `rssentry alert test` sends.

use anyhow::{Result, bail};

use super::message::Message;
use super::notification::Notification;
use super::transport::{SendOutcome, create_transport};
use crate::config::sinks::{EventCategory, SinkConfig};
use crate::wire::{
    Alert, AlertState, Evidence, MacSpoofing, Millis, NamedLocation, TimedLocation, ZoneChange,
    ZoneEvent, derive_event_id,
};

/// The ID of the test phone and of the test zone.
const TEST_ID: &str = "rssentry-test";

/// Opens and closes a test alert, or a test visit if `sink` does not subscribe to alerts, so that
/// nothing stays open at the receiver. Returns the result as a phrase that follows the sink's name.
pub fn send_test_messages(sink: &SinkConfig, ts: Millis) -> Result<String> {
    let mut transport = create_transport(sink)?;
    let (kind, messages) = if sink.subscribes_to(EventCategory::Alerts) {
        ("alert", build_alert_messages(ts))
    } else {
        ("visit", build_visit_messages(ts))
    };
    let mut undelivered = Vec::from_iter(&messages);
    while !undelivered.is_empty() {
        let outcomes = transport.send_messages(&undelivered);
        if let Some(cause) = outcomes.iter().find_map(SendOutcome::failure_cause) {
            bail!("{cause}");
        }
        undelivered.drain(..outcomes.iter().filter(|outcome| outcome.is_delivered()).count());
    }
    Ok(if sink.url.starts_with("udp:") {
        format!("was sent a test {kind}, but UDP does not confirm delivery")
    } else {
        format!("accepted a test {kind}")
    })
}

fn build_alert_messages(ts: Millis) -> [Message; 2] {
    let notification = Notification {
        title: "Test of rssentry's alerts".into(),
        is_test: true,
        ..Notification::new(build_test_alert(TEST_ID, ts))
    };
    [AlertState::Open, AlertState::Closed].map(|state| notification.with_state(state).into())
}

fn build_visit_messages(ts: Millis) -> [Message; 2] {
    [ZoneChange::Enter, ZoneChange::Exit]
        .map(|change| ZoneEvent::new(TEST_ID.into(), TEST_ID.into(), change, ts, ts..ts).into())
}

/// Builds an open `mac_spoofing` alert with synthetic evidence.
pub fn build_test_alert(phone: &str, ts: Millis) -> Alert {
    let build_location = |position_id: &str, x| TimedLocation {
        ts,
        location: NamedLocation {
            position_id: position_id.into(),
            building: "test".into(),
            floor: 0,
            x: Some(x),
            y: Some(0.0),
        },
    };
    Alert {
        id: derive_event_id(b"test", ts, &[phone]),
        state: AlertState::Open,
        ts,
        phone: Some(phone.into()),
        aps: vec!["test-ap".into()],
        evidence: Evidence::MacSpoofing(MacSpoofing {
            victim: build_location("here", 0.0),
            attacker: build_location("nowhere", 50.0),
            distance_m: Some(50.0),
            implied_speed_mps: Some(50.0),
            attacker_last: build_location("nowhere", 50.0),
            victim_last: Some(build_location("here", 0.0).into()),
            since: ts,
            genuine_tuples: 1,
            fake_tuples: 1,
            victim_known: true,
        }),
    }
}
