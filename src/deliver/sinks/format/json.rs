//! The `json` format. The types here define the field names that receivers get.

use compact_str::CompactString;
use serde::Serialize;
use serde_json::json;

use super::fields::{format_description, get_technique_id, to_json_value};
use crate::deliver::sinks::notification::{CloseReason, GroupSummary, Notification};
use crate::wire::{Alert, ZoneEvent};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum PayloadJson<'a> {
    Zone(&'a ZoneEvent),
    Alert(NotificationJson<'a>),
}

/// Message IDs are a hash of this JSON, so a change of its names or order changes them.
#[derive(Serialize)]
struct NotificationJson<'a> {
    #[serde(flatten)]
    alert: &'a Alert,
    title: &'a str,
    acknowledged: bool,
    #[serde(rename = "storm", skip_serializing_if = "Option::is_none")]
    group: Option<GroupJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    closed_as: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    test: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    site: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mac: Option<&'a str>,
}

#[derive(Serialize)]
pub(super) struct GroupJson<'a> {
    incidents: usize,
    open: usize,
    #[serde(rename = "places")]
    position_ids: &'a [CompactString],
}

pub(super) fn render_zone_event(event: &ZoneEvent) -> String {
    serde_json::to_string(&PayloadJson::Zone(event)).expect("a zone event serializes to JSON")
}

pub(super) fn render_notification(message_id: &str, notification: &Notification) -> String {
    let mut object = to_json_value(&PayloadJson::Alert(notification.into()));
    object["message_id"] = json!(message_id);
    object["severity"] = json!(notification.severity());
    object["technique"] = json!(get_technique_id(&notification.alert));
    object["look_at"] = json!(notification.alert.source_location());
    object["description"] = json!(format_description(notification));
    object.to_string()
}

/// Serializes the fields of `notification` without the derived ones, as input for its message ID.
pub fn serialize_notification(notification: &Notification) -> String {
    serde_json::to_string(&NotificationJson::from(notification))
        .expect("a notification serializes to JSON")
}

impl<'a> From<&'a Notification> for NotificationJson<'a> {
    fn from(notification: &'a Notification) -> Self {
        Self {
            alert: &notification.alert,
            title: &notification.title,
            acknowledged: notification.is_acknowledged,
            group: notification.group.as_ref().map(GroupJson::from),
            closed_as: notification.close_reason.map(CloseReason::as_str),
            test: notification.is_test,
            site: notification.site_name.as_deref(),
            link: notification.console_link.as_deref(),
            mac: notification.unmasked_phone.as_deref(),
        }
    }
}

impl<'a> From<&'a GroupSummary> for GroupJson<'a> {
    fn from(group: &'a GroupSummary) -> Self {
        Self {
            incidents: group.incident_count,
            open: group.open_count,
            position_ids: &group.top_position_ids,
        }
    }
}
