//! The background thread that writes history, applies erasures and enforces retention.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::state::DeliverState;
use super::{erasure, suppression};
use crate::kafka::offsets::Offsets;
use crate::runtime::get_wall_time;
use crate::runtime::shared_store::Subscription;
use crate::site::ExcludedDevices;
use crate::telemetry::StorageFile;

const WRITE_INTERVAL: Duration = Duration::from_secs(1);
const LIVE_SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const RETENTION_INTERVAL: Duration = Duration::from_secs(600);
/// Events that are still unwritten this long after shutdown are read again at the next start.
const FINAL_WRITE_TIMEOUT: Duration = Duration::from_secs(8);

/// Resumes from the previous process, whether it stopped or crashed. Returns history's offsets.
///
/// It needs no write to succeed, because [`run_history_writer`] retries them.
pub fn recover_state(state: &DeliverState) -> Result<Offsets> {
    let result = state.flush_history(&mut state.history.blocking_lock());
    state.runtime.storage.record_write(StorageFile::History, result);
    erasure::apply_requests(state).ok();
    let history = state.history.blocking_lock();
    state.event_log.resume_after(history.offsets());
    let now_ms = get_wall_time().0;
    let mut positions = history.list_live_positions()?;
    let erased_phones = state.erased_phones.borrow();
    positions.retain(|point| !erased_phones.is_erased(Some(&point.phone), point.published_ms));
    let mut live = state.lock_live();
    live.restore_positions(positions, now_ms);
    live.restore_visits(history.list_open_visits()?, now_ms);
    Ok(history.offsets().clone())
}

/// Runs until the sender of `shutdown_receiver` is dropped. A failed write is reported and retried,
/// so that it stops nothing else.
pub fn run_history_writer(state: &DeliverState, shutdown_receiver: &Receiver<Infallible>) {
    let mut writer = HistoryWriter {
        state,
        erasure_changes: state.runtime.subscribe_erasure_requests(),
        is_erasure_delayed: false,
        next_retention: Instant::now(),
    };
    let record_write = |result| state.runtime.storage.record_write(StorageFile::History, result);
    let mut next_sweep = Instant::now();
    let mut delay = Duration::ZERO;
    while shutdown_receiver.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
        writer.apply_erasures();
        let has_backlog = record_write(writer.write_due_changes()) == Some(false);
        delay = if has_backlog { Duration::ZERO } else { WRITE_INTERVAL };
        trim_event_log(state);
        if next_sweep <= Instant::now() {
            sweep_live_state(state);
            next_sweep = Instant::now() + LIVE_SWEEP_INTERVAL;
        }
    }
    record_write(write_final_changes(state).map(|()| true));
    trim_event_log(state);
    purge_event_log(state);
}

struct HistoryWriter<'a> {
    state: &'a DeliverState,
    erasure_changes: Subscription,
    is_erasure_delayed: bool,
    next_retention: Instant,
}

impl HistoryWriter<'_> {
    fn apply_erasures(&mut self) {
        if self.is_erasure_delayed || self.erasure_changes.has_changed().unwrap_or(false) {
            self.erasure_changes.mark_unchanged();
            let result = erasure::apply_requests(self.state);
            if let (Err(error), false) = (&result, self.is_erasure_delayed) {
                tracing::error!("cannot complete an erasure, will retry: {error:#}");
            }
            self.is_erasure_delayed = result.is_err();
        }
    }

    /// Returns whether history has caught up.
    fn write_due_changes(&mut self) -> Result<bool> {
        let state = self.state;
        let is_caught_up = state.write_history_batch(&mut state.history.blocking_lock())?;
        if self.next_retention <= Instant::now() && enforce_retention(state)? {
            self.next_retention = Instant::now() + RETENTION_INTERVAL;
        }
        Ok(is_caught_up)
    }
}

fn write_final_changes(state: &DeliverState) -> Result<()> {
    let deadline = Instant::now() + FINAL_WRITE_TIMEOUT;
    while !state.write_history_batch(&mut state.history.blocking_lock())?
        && Instant::now() < deadline
    {}
    let mut history = state.history.blocking_lock();
    history.store_live_positions(state.lock_live().iter_last_positions(get_wall_time().0))
}

/// The engine reports it if the event log cannot be written.
fn trim_event_log(state: &DeliverState) {
    let offsets = state.history.blocking_lock().offsets().clone();
    if let Err(error) = state.event_log.trim_log(&offsets) {
        tracing::debug!("cannot trim the event log, will retry: {error:#}");
    }
}

fn purge_event_log(state: &DeliverState) {
    if let Err(error) = state.event_log.purge_deleted_events() {
        tracing::warn!("cannot purge deleted events from the event log: {error:#}");
    }
}

/// Removes silent phones, and picks up a change to the site's time zone or excluded devices.
fn sweep_live_state(state: &DeliverState) {
    let calendar = state.create_calendar();
    let excluded_devices = ExcludedDevices::new(&state.get_site());
    let mut live = state.lock_live();
    live.set_calendar(calendar);
    live.set_excluded_devices(excluded_devices);
    live.remove_silent_phones(get_wall_time().0);
}

/// Deletes expired history and shared store entries. Returns whether no expired history remains.
fn enforce_retention(state: &DeliverState) -> Result<bool> {
    let shared_store = &state.runtime.shared_store;
    let now_ms = get_wall_time().0;
    let mut history = state.history.blocking_lock();
    let is_phone_live = |phone: &str| state.lock_live().has_phone(phone, now_ms);
    let is_complete = history.delete_expired(&state.config, now_ms, is_phone_live)?;
    let has_alert = |id: &str| Ok(history.find_alert(id)?.is_some());
    let suppression_keys =
        suppression::find_expired_keys(shared_store, state.config.alert_retention_ms(), has_alert)?;
    drop(history);
    purge_event_log(state);
    let result = (suppression_keys.iter())
        .try_for_each(|key| shared_store.delete_value(key))
        .and_then(|()| erasure::delete_expired_requests(state));
    if let Err(error) = result {
        tracing::warn!("cannot delete expired shared store entries, will retry: {error:#}");
    }
    Ok(is_complete)
}
