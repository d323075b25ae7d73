//! One message to a receiver: a zone event or an alert notification, with its idempotency ID.

use super::format::json::serialize_notification;
use super::notification::Notification;
use crate::wire::{Millis, ZoneEvent, derive_event_id};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Unique to the message, and the same in every delivery attempt.
    pub id: String,
    pub payload: Payload,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Payload {
    Zone(ZoneEvent),
    Alert(Box<Notification>),
}

impl From<ZoneEvent> for Message {
    fn from(event: ZoneEvent) -> Self {
        Self { id: event.id.clone(), payload: Payload::Zone(event) }
    }
}

impl From<Notification> for Message {
    /// The ID is a hash of the content, so a notification that is created again gets the same one.
    fn from(notification: Notification) -> Self {
        let json = serialize_notification(&notification);
        let id = derive_event_id(b"notice", notification.alert.ts, &[&json]);
        Self { id, payload: Payload::Alert(notification.into()) }
    }
}

impl Message {
    /// Messages with the same key must be delivered in order.
    pub fn ordering_key(&self) -> &str {
        match &self.payload {
            Payload::Zone(event) => &event.phone,
            Payload::Alert(notification) => &notification.alert.id,
        }
    }

    pub fn notification(&self) -> Option<&Notification> {
        match &self.payload {
            Payload::Zone(_) => None,
            Payload::Alert(notification) => Some(notification),
        }
    }

    pub fn ts(&self) -> Millis {
        match &self.payload {
            Payload::Zone(event) => event.ts,
            Payload::Alert(notification) => notification.alert.ts,
        }
    }
}
