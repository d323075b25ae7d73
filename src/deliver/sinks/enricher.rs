//! Adds the site name, the console link and the real MAC address to an outgoing notification.
//!
//! They are added at send time, so that no real MAC address is ever stored.

use std::borrow::Cow;

use super::message::{Message, Payload};
use super::notification::Notification;
use crate::config::sinks::SinkConfig;
use crate::runtime::Runtime;

pub struct Enricher<'a> {
    pub sink: &'a SinkConfig,
    pub runtime: &'a Runtime,
    pub show_macs: bool,
}

impl Enricher<'_> {
    /// A zone event is returned unchanged.
    pub fn enrich_message<'m>(&self, message: &'m Message) -> Cow<'m, Message> {
        let Some(notification) = message.notification() else { return Cow::Borrowed(message) };
        let payload = Payload::Alert(self.enrich_notification(notification).into());
        Cow::Owned(Message { id: message.id.clone(), payload })
    }

    pub fn enrich_notification(&self, notification: &Notification) -> Notification {
        let site_name = self.runtime.assets.get_site().name.clone();
        let phone = notification.alert.phone.as_deref().filter(|_| self.show_macs);
        Notification {
            site_name: Some(site_name).filter(|name| !name.is_empty()),
            console_link: self.build_console_link(notification),
            unmasked_phone: phone.and_then(|phone| self.runtime.pseudonyms.unmask_text(phone)),
            ..notification.clone()
        }
    }

    fn build_console_link(&self, notification: &Notification) -> Option<String> {
        let console_url = self.sink.console_url.as_ref()?.trim_end_matches('/');
        Some(match notification.group {
            // The console has a page for each member of a group, but none for the group.
            Some(_) => format!("{console_url}/#/alerts"),
            None => format!("{console_url}/#/alerts/{}", notification.alert.id),
        })
    }
}
