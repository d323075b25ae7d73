//! The entry point of events into the role: passes them to the live state and the SSE subscribers.

use std::convert::Infallible;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use foldhash::HashMap;

use super::erasure::remove_erased_events;
use super::event_log::{LoggedEvent, is_durable};
use super::state::DeliverState;
use crate::runtime::get_wall_time;
use crate::telemetry::StorageFile;
use crate::wire::{Alert, AlertState, Event, Millis};

/// Its owner must pass a batch at least a few times per second, even an empty one, because each
/// call also flushes the SSE channels. Dropping it shuts the role down.
pub struct EventDispatcher {
    state: Arc<DeliverState>,
    /// The latest event of each recent AP alert before this process started, by alert ID. The AP
    /// monitor may emit it again after a restart.
    previous_ap_alerts: HashMap<String, Alert>,
    /// The history writer runs until this sender is dropped.
    _shutdown_sender: mpsc::Sender<Infallible>,
}

impl EventDispatcher {
    pub(super) fn new(
        state: Arc<DeliverState>,
        shutdown_sender: mpsc::Sender<Infallible>,
    ) -> Result<Self> {
        let alerts = state.history.blocking_lock().list_recent_ap_alerts()?;
        let previous_ap_alerts =
            alerts.into_iter().map(|alert| (alert.id.clone(), alert)).collect();
        Ok(Self { state, previous_ap_alerts, _shutdown_sender: shutdown_sender })
    }

    /// Removes the AP alerts that the previous process has already published.
    pub(super) fn remove_duplicate_alerts(&self, events: &mut Vec<Event>) {
        events.retain(|event| !matches!(event, Event::Alert(alert) if self.is_duplicate(alert)));
    }

    /// Dispatches the embedded engine's `events`.
    pub(super) fn dispatch_new_events(&self, events: Vec<Event>, now_ms: Millis) -> Result<()> {
        let state = &self.state;
        state.broadcaster.write_events(&events)?;
        let events = events.into_iter().map(|event| LoggedEvent { published_ms: now_ms, event });
        state.lock_live().apply_events(events, now_ms);
        state.broadcaster.flush_due_channels();
        Ok(())
    }

    /// Whether the previous process published this event of `alert`, or a later one.
    fn is_duplicate(&self, alert: &Alert) -> bool {
        self.previous_ap_alerts.get(&alert.id).is_some_and(|previous| {
            previous.state == AlertState::Closed
                || alert.state != AlertState::Closed
                    && (alert.ts, alert.state as u8) <= (previous.ts, previous.state as u8)
        })
    }

    /// Dispatches `events` that were read from the event log, except those of erased phones.
    /// Returns the zone events and alerts among them, which history must store.
    pub(super) fn dispatch_consumed_events(
        &mut self,
        mut events: Vec<LoggedEvent>,
    ) -> Result<Vec<LoggedEvent>> {
        let state = &self.state;
        let now_ms = get_wall_time().0;
        // Filter under the lock, or a concurrent erasure could be undone by this batch.
        let mut live = state.lock_live();
        remove_erased_events(&state.erased_phones.borrow(), &mut events);
        // An instance that is catching up must not stream old events as if they were new.
        let new_events = events.iter().filter(|logged| logged.published_ms >= state.started_ms);
        state.broadcaster.write_events(new_events.map(|logged| &logged.event))?;
        let durable_events =
            events.iter().filter(|logged| is_durable(&logged.event)).cloned().collect();
        live.apply_events(events, now_ms);
        drop(live);
        state.broadcaster.flush_due_channels();
        Ok(durable_events)
    }

    /// Blocks while the pending events are written to history, as backpressure on the caller. While
    /// history fails, only its writer retries, so that the live state stays current.
    pub(super) fn write_history(&self) {
        if !self.state.is_history_failing() {
            let result = self.state.write_history_batch(&mut self.state.history.blocking_lock());
            self.state.runtime.storage.record_write(StorageFile::History, result);
        }
    }
}

impl Drop for EventDispatcher {
    fn drop(&mut self) {
        self.state.broadcaster.close();
        self.state.lock_live().close_subscriptions();
        self.state.event_log.close();
    }
}
