//! The `ocsf` format: an alert as a Detection Finding of the Open Cybersecurity Schema Framework.

use serde_json::{Value, json};

use super::fields::{extract_evidence, format_description, get_techniques};
use super::json::GroupJson;
use super::{PRODUCT_NAME, PRODUCT_VERSION};
use crate::deliver::sinks::notification::{CloseReason, Notification};
use crate::wire::{AlertState, Severity};

const SCHEMA_VERSION: &str = "1.8.0";
const DETECTION_FINDING_CLASS_UID: u32 = 2004;

pub fn render_notification(message_id: &str, notification: &Notification) -> String {
    let alert = &notification.alert;
    let (activity_id, activity) = match alert.state {
        AlertState::Open => (1, "Create"),
        AlertState::Updated => (2, "Update"),
        AlertState::Closed => (3, "Close"),
    };
    let (severity_id, severity) = match notification.severity() {
        Severity::Low => (2, "Low"),
        Severity::Medium => (3, "Medium"),
        Severity::High => (4, "High"),
        Severity::Critical => (5, "Critical"),
    };
    let (status_id, status) = match notification.close_reason {
        Some(CloseReason::Silenced) => (3, "Suppressed"),
        _ if notification.is_closed() => (4, "Resolved"),
        _ if notification.is_acknowledged => (2, "In Progress"),
        _ => (1, "New"),
    };
    let techniques = get_techniques(alert);
    let attacks = (techniques.first())
        .map(|technique| json!([{ "technique": technique, "sub_technique": techniques.get(1) }]));
    let mut finding = json!({
        "category_uid": 2,
        "category_name": "Findings",
        "class_uid": DETECTION_FINDING_CLASS_UID,
        "class_name": "Detection Finding",
        "activity_id": activity_id,
        "activity_name": activity,
        "type_uid": DETECTION_FINDING_CLASS_UID * 100 + activity_id,
        "type_name": format!("Detection Finding: {activity}"),
        "severity_id": severity_id,
        "severity": severity,
        "status_id": status_id,
        "status": status,
        "is_alert": !notification.is_closed() && !notification.is_acknowledged,
        "time": alert.ts,
        "count": notification.group.as_ref().map(|group| group.incident_count),
        "message": notification.title,
        "metadata": {
            "version": SCHEMA_VERSION,
            "uid": message_id,
            "product": {
                "name": PRODUCT_NAME,
                "vendor_name": PRODUCT_NAME,
                "version": PRODUCT_VERSION,
            },
            "labels": notification.is_test.then_some(["test"]),
        },
        "finding_info": {
            "uid": alert.id,
            "title": notification.title,
            "desc": format_description(notification),
            "types": [alert.kind()],
            "first_seen_time": alert.since(),
            "attacks": attacks,
            "src_url": notification.console_link,
        },
        "resources": build_resources(notification),
        "evidences": [{ "name": alert.kind(), "data": extract_evidence(alert) }],
        "unmapped": {
            "look_at": alert.source_location(),
            "site": notification.site_name,
            "storm": notification.group.as_ref().map(GroupJson::from),
        },
    });
    remove_null_fields(&mut finding);
    finding.to_string()
}

fn build_resources(notification: &Notification) -> Vec<Value> {
    let Notification { alert, unmasked_phone, .. } = notification;
    let phones = (alert.phone.iter())
        .map(|phone| json!({ "type": "Phone", "uid": phone, "name": unmasked_phone }));
    let aps = alert.aps.iter().map(|ap| json!({ "type": "Access Point", "name": ap }));
    phones.chain(aps).collect()
}

/// The schema allows an attribute to be absent, but not null.
fn remove_null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            remove_null_fields(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_null_fields),
        _ => {}
    }
}
