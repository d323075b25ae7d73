//! Commits the embedded engine's events together with its state changes, and dispatches the events.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use compact_str::CompactString;
use foldhash::HashSet;

use super::phone_states::StoredPhones;
use super::store::{EngineCommit, EventStore};
use crate::deliver::dispatcher::EventDispatcher;
use crate::deliver::event_log::is_durable;
use crate::deliver::state::DeliverState;
use crate::engine::StateChange;
use crate::runtime::get_wall_time;
use crate::telemetry::StorageFile;
use crate::wire::{AlertState, Event, Millis, ZoneChange, ZoneEvent};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// While commits fail, the engine accepts no more records once this many events wait in memory.
const MAX_UNCOMMITTED_EVENTS: usize = 200_000;

/// If a commit fails, the live state and the streams still get the events, and a later commit
/// includes everything since the last one that succeeded.
pub struct EngineCommitter {
    state: Arc<DeliverState>,
    store: Arc<EventStore>,
    dispatcher: EventDispatcher,
    uncommitted: EngineCommit,
    /// The time of the last commit, if it failed.
    failed_at: Option<Instant>,
    /// The engine has applied all erasure requests up to this wall time.
    erased_until_ms: Millis,
    state_byte_count: usize,
}

impl EngineCommitter {
    pub(super) fn new(
        state: Arc<DeliverState>,
        store: Arc<EventStore>,
        dispatcher: EventDispatcher,
    ) -> Self {
        store.set_engine_erased_until(Some(0));
        Self {
            state,
            store,
            dispatcher,
            uncommitted: EngineCommit::default(),
            failed_at: None,
            erased_until_ms: 0,
            state_byte_count: 0,
        }
    }

    /// Includes the changes whose commit has failed so far.
    pub fn read_phone_states(&self) -> Result<StoredPhones> {
        let mut phones = self.store.read_phone_states()?;
        phones.apply_changes(self.uncommitted.changes.clone());
        Ok(phones)
    }

    /// Makes history agree with the engine, after either has lost data. `open_events` has the entry of
    /// each visit and the opening of each alert that the engine will end.
    pub fn reconcile_history(&mut self, mut open_events: Vec<Event>) -> Result<()> {
        let silence_ms = self.state.runtime.engine_settings.silence_ms();
        let mut events = self.state.history.blocking_lock().build_closing_events(silence_ms)?;
        let [engine_ids, history_ids]: [HashSet<_>; 2] =
            [&open_events, &events].map(|events| events.iter().map(derive_opening_id).collect());
        events.retain(|event| !engine_ids.contains(&derive_opening_id(event)));
        open_events.retain(|event| !history_ids.contains(&derive_opening_id(event)));
        clamp_end_times(&mut events, get_wall_time().0);
        events.append(&mut open_events);
        self.commit_output(events, Vec::new())
    }

    /// Removes the stored state of `phone_ids` in the next commit. `until_ms` is the time of the latest
    /// request that the engine has applied.
    pub fn erase_phones(&mut self, phone_ids: BTreeSet<CompactString>, until_ms: Millis) {
        let EngineCommit { events, changes, erased_phone_ids } = &mut self.uncommitted;
        if !phone_ids.is_empty() {
            events.retain(|event| event.phone().is_none_or(|id| !phone_ids.contains(id)));
            changes.retain(|id, _| !phone_ids.contains(id));
        }
        erased_phone_ids.extend(phone_ids);
        self.erased_until_ms = until_ms;
    }

    /// Call it at least a few times per second, even without output. See [`Self::is_committed`].
    pub fn commit_output(
        &mut self,
        mut events: Vec<Event>,
        changes: Vec<StateChange>,
    ) -> Result<()> {
        self.dispatcher.remove_duplicate_alerts(&mut events);
        let uncommitted = &mut self.uncommitted;
        uncommitted.events.extend(events.iter().filter(|event| is_durable(event)).cloned());
        for StateChange { key, state } in changes {
            // A record of the removal would store an erased phone's ID again.
            if state.is_some() || !uncommitted.erased_phone_ids.contains(&key) {
                uncommitted.changes.insert(key, state);
            }
        }
        let now_ms = get_wall_time().0;
        let is_stopping = self.state.runtime.is_stopping();
        if is_stopping || self.failed_at.is_none_or(|at| at.elapsed() >= RETRY_INTERVAL) {
            self.try_commit(now_ms);
        }
        self.dispatcher.dispatch_new_events(events, now_ms)?;
        self.store.set_engine_erased_until(Some(self.erased_until_ms));
        Ok(())
    }

    fn try_commit(&mut self, now_ms: Millis) {
        let result = self.store.commit_engine_output(&self.uncommitted, now_ms);
        let byte_count = self.state.runtime.storage.record_write(StorageFile::Journal, result);
        self.failed_at = byte_count.is_none().then(Instant::now);
        if let Some(byte_count) = byte_count {
            self.uncommitted = EngineCommit::default();
            self.state_byte_count += byte_count;
        }
    }

    /// Whether all output so far survives a crash of the process.
    pub fn is_committed(&self) -> bool {
        self.failed_at.is_none()
    }

    pub fn has_capacity(&self) -> bool {
        self.uncommitted.events.len() < MAX_UNCOMMITTED_EVENTS
    }

    /// The bytes of state changes that this process has committed.
    pub fn state_byte_count(&self) -> usize {
        self.state_byte_count
    }

    /// Returns the position of the changelog's end, for [`Self::discard_changes_until`].
    pub fn find_changelog_end(&self) -> Result<i64> {
        self.store.find_changelog_end()
    }

    /// Lets the changes up to `position` be deleted. Every phone must have been committed since.
    pub fn discard_changes_until(&self, position: i64) {
        self.store.discard_changes_until(position);
    }
}

impl Drop for EngineCommitter {
    fn drop(&mut self) {
        self.store.set_engine_erased_until(None);
    }
}

/// The ID of the event that opens the visit or the alert of `event`.
fn derive_opening_id(event: &Event) -> Option<String> {
    match event {
        Event::Zone(ZoneEvent { phone, zone, since, .. }) => {
            Some(ZoneEvent::new_entry(phone.clone(), zone.clone(), *since).id)
        }
        Event::Alert(alert) => Some(alert.id.clone()),
        Event::Position(_) | Event::Verdict(_) => None,
    }
}

/// Limits the `ts` of each zone exit and alert closure to `now_ms`. The silence timeout would date an
/// exit minutes ahead, and so after the entry that follows the restart.
fn clamp_end_times(events: &mut [Event], now_ms: Millis) {
    for event in events {
        match event {
            Event::Zone(exit) if exit.change == ZoneChange::Exit => {
                exit.ts = exit.ts.min(now_ms.max(exit.since + exit.duration_ms));
            }
            Event::Alert(alert) if alert.state == AlertState::Closed => {
                alert.ts = alert.ts.min(now_ms.max(alert.since()));
            }
            _ => {}
        }
    }
}
