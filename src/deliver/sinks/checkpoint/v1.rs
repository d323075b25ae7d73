//! Checkpoint format 1, and its conversions from and to the working types.
//!
//! The JSON names and types here must not change. `Alert` and `ZoneEvent` are stored in their
//! public JSON form.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Checkpoint;
use crate::deliver::sinks::message::{Message, Payload};
use crate::deliver::sinks::notification::{CloseReason, GroupSummary, Notification};
use crate::deliver::sinks::notifier::{AlertGroup, ClosedAlert, Notifier, OpenNotification};
use crate::wire::{Alert, Millis, ZoneEvent};

pub const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct StoredCheckpoint {
    format: u64,
    #[serde(rename = "triage")]
    notifier: StoredNotifier,
    #[serde(rename = "letters")]
    messages: Vec<StoredMessage>,
}

#[derive(Serialize, Deserialize)]
struct StoredNotifier {
    open: BTreeMap<String, StoredOpenNotification>,
    #[serde(rename = "storms")]
    groups: BTreeMap<String, StoredGroup>,
    /// Each alert's ID and closing time.
    closed: Vec<(String, Millis)>,
}

#[derive(Serialize, Deserialize)]
struct StoredOpenNotification {
    #[serde(rename = "notice")]
    notification: StoredNotification,
    #[serde(rename = "opened")]
    opened_ms: Millis,
}

#[derive(Serialize, Deserialize)]
struct StoredGroup {
    id: String,
    #[serde(rename = "joined")]
    last_added_ms: Millis,
    #[serde(rename = "ts")]
    last_changed_ms: Millis,
    #[serde(rename = "latest")]
    latest_alert: Alert,
    #[serde(rename = "members")]
    member_hashes: BTreeSet<u64>,
    #[serde(rename = "incidents")]
    incident_count: usize,
    #[serde(rename = "places")]
    counts_by_position: BTreeMap<CompactString, usize>,
}

#[derive(Serialize, Deserialize)]
struct StoredMessage {
    id: String,
    #[serde(rename = "content")]
    payload: StoredPayload,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum StoredPayload {
    Zone(ZoneEvent),
    Alert(Box<StoredNotification>),
}

/// It has none of the fields that the `Enricher` sets, so it cannot hold a real MAC address.
#[derive(Serialize, Deserialize)]
struct StoredNotification {
    #[serde(flatten)]
    alert: Alert,
    title: String,
    #[serde(rename = "acknowledged")]
    is_acknowledged: bool,
    #[serde(rename = "storm", skip_serializing_if = "Option::is_none")]
    group: Option<StoredGroupSummary>,
    #[serde(rename = "closed_as", skip_serializing_if = "Option::is_none")]
    close_reason: Option<StoredCloseReason>,
}

#[derive(Serialize, Deserialize)]
struct StoredGroupSummary {
    #[serde(rename = "incidents")]
    incident_count: usize,
    #[serde(rename = "open")]
    open_count: usize,
    #[serde(rename = "places")]
    top_position_ids: Vec<CompactString>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredCloseReason {
    Silenced,
    Stale,
}

impl StoredCheckpoint {
    pub fn new<'a>(notifier: &Notifier, messages: impl IntoIterator<Item = &'a Message>) -> Self {
        let messages = messages.into_iter().map(Into::into).collect();
        Self { format: FORMAT, notifier: notifier.into(), messages }
    }
}

impl From<StoredCheckpoint> for Checkpoint {
    fn from(stored: StoredCheckpoint) -> Self {
        let messages = stored.messages.into_iter().map(Into::into).collect();
        Self { notifier: stored.notifier.into(), messages }
    }
}

impl From<&Notifier> for StoredNotifier {
    fn from(notifier: &Notifier) -> Self {
        let open = notifier.open_by_id.iter().map(|(id, open)| (id.clone(), open.into()));
        let groups =
            notifier.groups_by_kind.iter().map(|(kind, group)| (kind.clone(), group.into()));
        let closed =
            notifier.recently_closed.iter().map(|closed| (closed.id.clone(), closed.closed_ms));
        Self { open: open.collect(), groups: groups.collect(), closed: closed.collect() }
    }
}

impl From<StoredNotifier> for Notifier {
    fn from(stored: StoredNotifier) -> Self {
        let open = stored.open.into_iter().map(|(id, open)| (id, open.into()));
        let groups = stored.groups.into_iter().map(|(kind, group)| (kind, group.into()));
        let closed = stored.closed.into_iter().map(|(id, closed_ms)| ClosedAlert { id, closed_ms });
        Self {
            open_by_id: open.collect(),
            groups_by_kind: groups.collect(),
            recently_closed: closed.collect(),
        }
    }
}

impl From<&OpenNotification> for StoredOpenNotification {
    fn from(open: &OpenNotification) -> Self {
        Self { notification: (&open.notification).into(), opened_ms: open.opened_ms }
    }
}

impl From<StoredOpenNotification> for OpenNotification {
    fn from(StoredOpenNotification { notification, opened_ms }: StoredOpenNotification) -> Self {
        Self { notification: notification.into(), opened_ms, last_seen_ms: None }
    }
}

impl From<&AlertGroup> for StoredGroup {
    fn from(group: &AlertGroup) -> Self {
        Self {
            id: group.id.clone(),
            last_added_ms: group.last_added_ms,
            last_changed_ms: group.last_changed_ms,
            latest_alert: group.latest_alert.clone(),
            member_hashes: group.member_hashes.clone(),
            incident_count: group.incident_count,
            counts_by_position: group.counts_by_position.clone(),
        }
    }
}

impl From<StoredGroup> for AlertGroup {
    fn from(stored: StoredGroup) -> Self {
        Self {
            id: stored.id,
            last_added_ms: stored.last_added_ms,
            last_changed_ms: stored.last_changed_ms,
            latest_alert: stored.latest_alert,
            member_hashes: stored.member_hashes,
            incident_count: stored.incident_count,
            counts_by_position: stored.counts_by_position,
            last_notified_ms: None,
        }
    }
}

impl From<&Message> for StoredMessage {
    fn from(message: &Message) -> Self {
        let payload = match &message.payload {
            Payload::Zone(event) => StoredPayload::Zone(event.clone()),
            Payload::Alert(notification) => {
                StoredPayload::Alert(Box::new(notification.as_ref().into()))
            }
        };
        Self { id: message.id.clone(), payload }
    }
}

impl From<StoredMessage> for Message {
    fn from(stored: StoredMessage) -> Self {
        let payload = match stored.payload {
            StoredPayload::Zone(event) => Payload::Zone(event),
            StoredPayload::Alert(notification) => Payload::Alert(Box::new((*notification).into())),
        };
        Self { id: stored.id, payload }
    }
}

impl From<&Notification> for StoredNotification {
    fn from(notification: &Notification) -> Self {
        Self {
            alert: notification.alert.clone(),
            title: notification.title.clone(),
            is_acknowledged: notification.is_acknowledged,
            group: notification.group.as_ref().map(|group| StoredGroupSummary {
                incident_count: group.incident_count,
                open_count: group.open_count,
                top_position_ids: group.top_position_ids.clone(),
            }),
            close_reason: notification.close_reason.map(|reason| match reason {
                CloseReason::Silenced => StoredCloseReason::Silenced,
                CloseReason::Stale => StoredCloseReason::Stale,
            }),
        }
    }
}

impl From<StoredNotification> for Notification {
    fn from(stored: StoredNotification) -> Self {
        Self {
            title: stored.title,
            is_acknowledged: stored.is_acknowledged,
            group: stored.group.map(|group| GroupSummary {
                incident_count: group.incident_count,
                open_count: group.open_count,
                top_position_ids: group.top_position_ids,
            }),
            close_reason: stored.close_reason.map(|reason| match reason {
                StoredCloseReason::Silenced => CloseReason::Silenced,
                StoredCloseReason::Stale => CloseReason::Stale,
            }),
            ..Self::new(stored.alert)
        }
    }
}
