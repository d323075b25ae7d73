//! The state of a sink while this instance holds its lease.
//!
//! The notifier's state is checkpointed together with its notifications, before they are sent. So
//! after a crash, the restored state never contradicts what the receiver got.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use serde_json::value::RawValue;

use crate::config::sinks::EventCategory;
use crate::deliver::ErasedPhones;
use crate::deliver::event_log::EventLogCursor;
use crate::deliver::sinks::checkpoint::{Checkpoint, decode_checkpoint, encode_checkpoint};
use crate::deliver::sinks::message::Payload;
use crate::deliver::sinks::notifier::{Notifier, NotifyContext};
use crate::deliver::sinks::outbox::Outbox;
use crate::wire::{Alert, Event};

// These two limits keep a checkpoint within one Kafka record.
const MAX_CHECKPOINTED_MESSAGES: usize = 200;
const MAX_QUEUED_NOTIFICATIONS: usize = 50;
/// The last checkpoint before a stop is written only once, so it may fill most of a Kafka record.
const MAX_FINAL_CHECKPOINT_BYTES: usize = 800_000;
/// The outbox may grow to this size while none of its messages is due.
const MAX_READ_AHEAD_MESSAGES: usize = 10_000;

pub struct LeaseState {
    pub id: u64,
    pub notifier: Notifier,
    pub outbox: Outbox,
    /// The alerts that are read from the event log but not yet processed.
    pending_alerts: VecDeque<Alert>,
    /// Whether the stored checkpoint lacks a notification, or may name an erased phone.
    pub needs_checkpoint: bool,
    /// The stored checkpoint, if it is known. An identical one is not written again.
    last_checkpoint: Option<Box<RawValue>>,
}

impl LeaseState {
    /// Continues from the checkpoint of the previous lease, if there is one.
    pub fn restore(id: u64, cursor: &dyn EventLogCursor) -> Result<Self> {
        let checkpoint = cursor.read_checkpoint()?.map(decode_checkpoint).transpose()?;
        let Checkpoint { notifier, messages } = checkpoint.unwrap_or_default();
        let mut outbox = Outbox::default();
        messages.into_iter().for_each(|message| outbox.push(message));
        outbox.mark_all_checkpointed();
        Ok(Self {
            id,
            notifier,
            outbox,
            pending_alerts: VecDeque::new(),
            needs_checkpoint: false,
            last_checkpoint: None,
        })
    }

    /// Whether a message is due at `now`, or a pending alert can be processed.
    pub fn has_work(&self, now: Instant) -> bool {
        !self.outbox.select_batch(now).is_empty()
            || (self.outbox.count_notifications() == 0 && !self.pending_alerts.is_empty())
    }

    /// Whether a checkpoint can hold everything of `category` that is read but not yet delivered.
    pub fn can_commit(&self, category: EventCategory) -> bool {
        match category {
            EventCategory::Zones => self.outbox.len() <= MAX_CHECKPOINTED_MESSAGES,
            EventCategory::Alerts => self.pending_alerts.is_empty(),
        }
    }

    /// Whether the last checkpoint before a stop can hold the whole outbox.
    pub fn fits_in_final_checkpoint(&self) -> Result<bool> {
        let checkpoint = encode_checkpoint(&self.notifier, self.outbox.messages())?;
        Ok(checkpoint.get().len() <= MAX_FINAL_CHECKPOINT_BYTES)
    }

    /// Whether there is capacity to read past zone events that the receiver rejects.
    pub fn can_read_ahead(&self, category: EventCategory) -> bool {
        category == EventCategory::Zones && self.outbox.len() < MAX_READ_AHEAD_MESSAGES
    }

    pub fn add_event(&mut self, event: Event) {
        match event {
            Event::Zone(event) => self.outbox.push(event.into()),
            Event::Alert(alert) => self.pending_alerts.push_back(*alert),
            Event::Position(_) | Event::Verdict(_) => {}
        }
    }

    /// Converts pending alerts to messages, until [`MAX_QUEUED_NOTIFICATIONS`] is reached.
    pub fn fill_outbox(&mut self, has_read_all_alerts: bool, mut context: NotifyContext<'_>) {
        let queued_count = self.outbox.count_notifications();
        while queued_count + context.notifications.len() < MAX_QUEUED_NOTIFICATIONS
            && let Some(alert) = self.pending_alerts.pop_front()
        {
            self.notifier.process_alert(alert, &mut context);
        }
        if queued_count < MAX_QUEUED_NOTIFICATIONS {
            let is_caught_up = has_read_all_alerts && self.pending_alerts.is_empty();
            self.notifier.refresh_notifications(is_caught_up, &mut context);
        }
        self.needs_checkpoint |= !context.notifications.is_empty();
        for notification in context.notifications {
            self.outbox.push(notification.into());
        }
    }

    /// Drops the events of `erased_phones`. A notification is only redacted, because an alert that
    /// is open at the receiver must still be closed.
    pub fn remove_erased_phones(&mut self, erased_phones: &ErasedPhones) {
        self.pending_alerts
            .retain(|alert| !erased_phones.is_erased(alert.phone.as_deref(), alert.ts));
        self.outbox.retain_mut(|message| match &mut message.payload {
            Payload::Zone(event) => !erased_phones.is_erased(Some(&event.phone), event.ts),
            Payload::Alert(notification) => {
                notification.redact_erased_phone(erased_phones);
                true
            }
        });
        self.notifier.redact_erased_phones(erased_phones);
        self.needs_checkpoint = true;
    }

    pub fn write_checkpoint(&mut self, cursor: &mut dyn EventLogCursor) -> Result<()> {
        let checkpoint = encode_checkpoint(&self.notifier, self.outbox.checkpointed_messages())?;
        if self.last_checkpoint.as_ref().is_none_or(|last| last.get() != checkpoint.get()) {
            // A write that returns an error may still have taken effect.
            self.last_checkpoint = None;
            cursor.write_checkpoint(&checkpoint)?;
            self.last_checkpoint = Some(checkpoint);
        }
        self.needs_checkpoint = false;
        Ok(())
    }
}
