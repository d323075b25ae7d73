//! Decides which alert notifications one receiver gets. It does no I/O and reads no clock.
//!
//! The notifier closes every alert that it opens, and no other. This also holds when the event log
//! replays events after a crash.

mod group;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::mem;

pub use self::group::AlertGroup;
use super::notification::{CloseReason, Notification};
use crate::deliver::ErasedPhones;
use crate::wire::{Alert, AlertState, Millis, Severity};

/// Alerts that open within this much event time of each other can be grouped.
const GROUPING_WINDOW_MS: Millis = 300_000;
/// Beyond this many open alerts of one kind, new ones are grouped regardless of their rate.
const MAX_UNGROUPED_ALERTS: usize = 25;
const MAX_RECENTLY_CLOSED: usize = 256;
/// The minimum event time between two updates of one of the engine's alerts, or the minimum wall
/// time between two routine updates of a group.
const UPDATE_INTERVAL_MS: Millis = 60_000;
/// The engine updates or closes each of its alerts at least every three minutes.
const STALE_TIMEOUT_MS: Millis = 900_000;

/// The acknowledgements and silences that operators have set.
pub trait Suppressions {
    fn is_acknowledged(&self, alert: &Alert) -> bool;
    fn is_silenced(&self, alert: &Alert) -> bool;
}

/// The inputs and the output of one pass over the notifier.
pub struct NotifyContext<'a> {
    pub suppressions: &'a dyn Suppressions,
    /// How many alerts of one kind may open within [`GROUPING_WINDOW_MS`] before grouping starts.
    pub roll_up_after: usize,
    /// The wall time.
    pub now_ms: Millis,
    /// The notifications to send, in order.
    pub notifications: Vec<Notification>,
}

#[derive(Default)]
pub struct Notifier {
    /// The alerts and groups that are open at the receiver.
    pub open_by_id: BTreeMap<String, OpenNotification>,
    pub groups_by_kind: BTreeMap<String, AlertGroup>,
    /// Newest first. It keeps a replayed event from reopening an alert.
    pub recently_closed: VecDeque<ClosedAlert>,
}

pub struct OpenNotification {
    pub notification: Notification,
    /// The event time at which it opened.
    pub opened_ms: Millis,
    /// The wall time of its last event. It is not stored, so a restart resets the stale timeout.
    pub last_seen_ms: Option<Millis>,
}

pub struct ClosedAlert {
    pub id: String,
    /// The event time at which it closed.
    pub closed_ms: Millis,
}

impl Notifier {
    pub fn open_notifications(&self) -> impl Iterator<Item = &Notification> {
        self.open_by_id.values().map(|open| &open.notification)
    }

    pub fn redact_erased_phones(&mut self, erased_phones: &ErasedPhones) {
        for open in self.open_by_id.values_mut() {
            open.notification.redact_erased_phone(erased_phones);
        }
    }

    /// Forwards `alert`, adds it to its kind's group, or drops it.
    pub fn process_alert(&mut self, alert: Alert, context: &mut NotifyContext<'_>) {
        if let Some(open) = self.open_by_id.get_mut(&alert.id) {
            open.last_seen_ms = Some(context.now_ms);
            if !open.is_rate_limited(&alert) {
                self.enqueue_notification(Notification::new(alert), context);
            }
            return;
        }
        let is_active =
            alert.state != AlertState::Closed && !context.suppressions.is_silenced(&alert);
        let is_groupable = alert.severity() != Severity::Critical;
        if let Some(group) = self.groups_by_kind.get_mut(alert.kind())
            && group.contains(&alert)
        {
            if let Some(open) = self.open_by_id.get_mut(&group.id) {
                open.last_seen_ms = Some(context.now_ms);
            }
            if is_active && is_groupable {
                return;
            }
            group.remove_member(&alert);
        }
        if !is_active || self.is_replay_of_closed_alert(&alert) {
            return;
        }
        if is_groupable && self.should_group(&alert, context.roll_up_after) {
            let entry = self.groups_by_kind.entry(alert.kind().into());
            entry.or_insert_with(|| AlertGroup::new(&alert)).add_member(alert);
        } else {
            self.enqueue_notification(Notification::new(alert), context);
        }
    }

    /// Emits the notifications that are due to groups, suppressions and timeouts. Call it after
    /// each batch of [`Self::process_alert`] calls, and periodically. An alert becomes stale only
    /// if `is_caught_up`, that is, if the event log has no unprocessed events.
    pub fn refresh_notifications(&mut self, is_caught_up: bool, context: &mut NotifyContext<'_>) {
        self.refresh_groups(context);
        let changes: Vec<_> = (self.open_by_id.values_mut())
            .filter_map(|open| open.detect_change(is_caught_up, context))
            .collect();
        for notification in changes {
            if notification.is_closed() {
                self.groups_by_kind.retain(|_, group| group.id != notification.alert.id);
            }
            self.enqueue_notification(notification, context);
        }
    }

    fn is_replay_of_closed_alert(&self, alert: &Alert) -> bool {
        (self.recently_closed.iter())
            .any(|closed| closed.id == alert.id && alert.ts <= closed.closed_ms)
    }

    fn should_group(&self, alert: &Alert, roll_up_after: usize) -> bool {
        let is_recent = |ts: Millis| (alert.ts - ts).abs() < GROUPING_WINDOW_MS;
        let ungrouped = self.open_by_id.values().filter(|open| {
            open.notification.group.is_none() && open.notification.alert.kind() == alert.kind()
        });
        self.groups_by_kind.get(alert.kind()).is_some_and(|group| is_recent(group.last_added_ms))
            || ungrouped.clone().count() >= MAX_UNGROUPED_ALERTS
            || ungrouped.filter(|open| is_recent(open.opened_ms)).count() >= roll_up_after
    }

    fn refresh_groups(&mut self, context: &mut NotifyContext<'_>) {
        for (kind, mut group) in mem::take(&mut self.groups_by_kind) {
            let last_summary =
                self.open_by_id.get(&group.id).and_then(|open| open.notification.group.as_ref());
            let is_new = last_summary.is_none();
            while is_new && self.recently_closed.iter().any(|closed| closed.id == group.id) {
                group.regenerate_id();
            }
            // A new group is opened even if it is already empty, so that its closing is valid.
            if group.poll_update(last_summary, context.now_ms) && (is_new || !group.is_empty()) {
                self.enqueue_notification(group.to_notification(AlertState::Updated), context);
            }
            if group.is_empty() {
                self.enqueue_notification(group.to_notification(AlertState::Closed), context);
            } else {
                self.groups_by_kind.insert(kind, group);
            }
        }
    }

    /// Unless `notification` closes its alert, sets its state to `Open` or `Updated` according to
    /// what the receiver has. A redundant update is dropped.
    fn enqueue_notification(
        &mut self,
        mut notification: Notification,
        context: &mut NotifyContext<'_>,
    ) {
        let id = notification.alert.id.clone();
        let ts = notification.alert.ts;
        notification.is_acknowledged = context.suppressions.is_acknowledged(&notification.alert);
        if notification.is_closed() {
            self.open_by_id.remove(&id);
            self.recently_closed.truncate(MAX_RECENTLY_CLOSED - 1);
            self.recently_closed.push_front(ClosedAlert { id, closed_ms: ts });
        } else if let Some(open) = self.open_by_id.get_mut(&id) {
            notification.alert.state = AlertState::Updated;
            if !open.apply_update(&notification, context.now_ms) {
                return;
            }
        } else {
            notification.alert.state = AlertState::Open;
            let open = OpenNotification {
                notification: notification.clone(),
                opened_ms: ts,
                last_seen_ms: Some(context.now_ms),
            };
            self.open_by_id.insert(id, open);
        }
        context.notifications.push(notification);
    }
}

impl OpenNotification {
    /// The engine updates each of its alerts every few seconds, for the API. The AP monitor
    /// updates its alerts only when they change, so none of those updates may be dropped.
    ///
    /// A dropped update is not stored, so `self.notification` has the time of the last accepted one.
    /// The limit therefore holds across restarts, and a replay selects the same updates.
    fn is_rate_limited(&self, update: &Alert) -> bool {
        update.is_from_engine()
            && update.state != AlertState::Closed
            && update.ts - self.notification.alert.ts < UPDATE_INTERVAL_MS
    }

    /// Stores `update` unless it is out of date. Returns whether to send it: it must change
    /// something, and raise the severity if the alert remains acknowledged.
    fn apply_update(&mut self, update: &Notification, now_ms: Millis) -> bool {
        self.last_seen_ms = Some(now_ms);
        if update.alert.ts < self.notification.alert.ts {
            return false;
        }
        let previous = mem::replace(&mut self.notification, update.clone());
        let is_suppressed = previous.is_acknowledged
            && update.is_acknowledged
            && update.severity() <= previous.severity();
        !is_suppressed && previous.with_state(AlertState::Updated) != *update
    }

    /// Returns the notification that a silence, the stale timeout or a changed acknowledgement
    /// requires.
    fn detect_change(
        &mut self,
        is_caught_up: bool,
        context: &NotifyContext<'_>,
    ) -> Option<Notification> {
        let notification = &self.notification;
        let alert = &notification.alert;
        let idle_ms = context.now_ms - *self.last_seen_ms.get_or_insert(context.now_ms);
        let is_stale = idle_ms >= STALE_TIMEOUT_MS && is_caught_up && alert.is_from_engine();
        let close_reason = if context.suppressions.is_silenced(alert) {
            Some(CloseReason::Silenced)
        } else {
            is_stale.then_some(CloseReason::Stale)
        };
        if close_reason.is_some() {
            return Some(Notification {
                close_reason,
                ..notification.with_state(AlertState::Closed)
            });
        }
        (context.suppressions.is_acknowledged(alert) != notification.is_acknowledged)
            .then(|| notification.with_state(AlertState::Updated))
    }
}
