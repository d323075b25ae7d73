//! The derived field values that several formats and transports share.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::deliver::sinks::message::{Message, Payload};
use crate::deliver::sinks::notification::{CloseReason, GroupSummary, Notification};
use crate::wire::{Alert, Evidence, Millis, NamedLocation};

/// A MITRE ATT&CK technique or sub-technique.
#[derive(Clone, Copy, Serialize)]
pub struct Technique {
    pub uid: &'static str,
    pub name: &'static str,
}

/// Returns the matching technique, followed by its sub-technique if there is one.
pub fn get_techniques(alert: &Alert) -> &'static [Technique] {
    match alert.evidence {
        Evidence::MacSpoofing(_) => &[Technique { uid: "T1036", name: "Masquerading" }],
        Evidence::ApSpoofing(_) => &[
            Technique { uid: "T1557", name: "Adversary-in-the-Middle" },
            Technique { uid: "T1557.004", name: "Evil Twin" },
        ],
        Evidence::ApMoved(_) | Evidence::ApOutage(_) => &[],
    }
}

/// Returns the ID of the most specific technique.
pub fn get_technique_id(alert: &Alert) -> Option<&'static str> {
    get_techniques(alert).last().map(|technique| technique.uid)
}

/// Formats the location that a responder should go to.
pub fn format_source_location(alert: &Alert) -> Option<String> {
    alert.source_location().map(format_location)
}

fn format_location(NamedLocation { position_id, building, floor, x, y }: &NamedLocation) -> String {
    let coordinates =
        x.zip(*y).map(|(x, y)| format!(", x {x:.1} m, y {y:.1} m")).unwrap_or_default();
    format!("{position_id} (building {building}, floor {floor}{coordinates})")
}

/// Formats a few sentences for the on-call responder.
pub fn format_description(notification: &Notification) -> String {
    let mut sentences = vec![get_summary(notification).to_owned()];
    if let Some(phone) = &notification.unmasked_phone {
        sentences.push(format!("The phone is {phone}."));
    }
    if let Some(GroupSummary { incident_count, open_count, .. }) = &notification.group {
        sentences.push(format!(
            "This alert groups {incident_count} incidents, of which {open_count} are open."
        ));
    }
    if let Some(location) = format_source_location(&notification.alert) {
        sentences.push(format!("Look near {location}."));
    }
    if let Evidence::MacSpoofing(evidence) = &notification.alert.evidence
        && !evidence.victim_known
    {
        let location = format_location(evidence.get_victim_location());
        sentences.push(format!("The other transmitter is near {location}."));
    }
    sentences.extend(notification.close_reason.map(|reason| match reason {
        CloseReason::Silenced => "It is closed because the phone was silenced.".into(),
        CloseReason::Stale => "It is closed because it is no longer being updated.".into(),
    }));
    sentences.join(" ")
}

fn get_summary(notification: &Notification) -> &'static str {
    match &notification.alert.evidence {
        _ if notification.is_test => "This is a test, and its evidence is synthetic.",
        Evidence::MacSpoofing(evidence) if evidence.victim_known => {
            "A second transmitter uses a phone's ID."
        }
        Evidence::MacSpoofing(_) => {
            "Two transmitters use one phone's ID, and either may be the attacker."
        }
        Evidence::ApSpoofing(_) => {
            "APs are heard far from their locations, and also still at them: they may be cloned."
        }
        Evidence::ApMoved(_) => {
            "An AP is no longer heard at its location, and is consistently heard at another."
        }
        Evidence::ApOutage(outage) if outage.whole_feed => "No readings arrive: check the feed.",
        Evidence::ApOutage(_) => {
            "APs that should be online are silent: check their power and uplink."
        }
    }
}

/// Returns the `evidence` object of `alert`, without its `kind` tag.
pub fn extract_evidence(alert: &Alert) -> Value {
    to_json_value(&alert.evidence)["evidence"].take()
}

/// Returns a type such as `zone.enter` or `alert.closed`.
pub fn format_event_type(message: &Message) -> String {
    match &message.payload {
        Payload::Zone(event) => format!("zone.{}", to_variant_name(event.change)),
        Payload::Alert(notification) => {
            format!("alert.{}", to_variant_name(notification.alert.state))
        }
    }
}

pub fn format_rfc3339(ts: Millis) -> String {
    format!("{:.3}", Timestamp::from_millisecond(ts).unwrap_or(Timestamp::UNIX_EPOCH))
}

/// Converts through text, so that an `f32` stays 46.62. `json!` would give 46.619998931884766.
pub fn to_json_value(value: &impl Serialize) -> Value {
    let text = serde_json::to_string(value);
    text.and_then(|text| serde_json::from_str(&text)).expect("an event serializes to JSON")
}

/// Returns the serde name of a unit variant.
pub fn to_variant_name(variant: impl Serialize) -> String {
    let Value::String(name) = json!(variant) else { unreachable!("expected a unit variant") };
    name
}
