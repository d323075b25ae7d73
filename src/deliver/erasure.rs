//! Applies the erasure requests to this instance's live state, event log and history.

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};

use super::event_log::LoggedEvent;
use super::history::History;
use super::state::DeliverState;
use crate::runtime::erasures::{ErasedPhones, ErasureRequest};
use crate::runtime::get_wall_time;
use crate::sync::{lock, replace_if_changed};
use crate::telemetry::StorageFile;
use crate::wire::Millis;

/// An engine may publish events from a phone's old state for this long after the request.
const MAX_ENGINE_DELAY_MS: Millis = 1000;

/// By token: the requests that the live state has applied, with the `ts` of the phone's last position.
pub type LiveErasures = HashMap<String, Option<Millis>>;

pub fn remove_erased_events(erased_phones: &ErasedPhones, events: &mut Vec<LoggedEvent>) {
    events.retain(|logged| !erased_phones.is_erased(logged.event.phone(), logged.published_ms));
}

/// Applies the requests that this instance has not applied yet. A failure can be retried at any later
/// time, and leaves alone what the phone has done since its erasure.
pub fn apply_requests(state: &DeliverState) -> Result<()> {
    let mut live_erasures = lock(&state.live_erasures);
    let requests = state.runtime.load_erasure_requests();
    replace_if_changed(&state.erased_phones, ErasedPhones::from_requests(&requests));
    let tokens: HashSet<&str> = requests.iter().map(|request| request.token.as_str()).collect();
    live_erasures.retain(|token, _| tokens.contains(token.as_str()));
    for ErasureRequest { token, claim } in &requests {
        if !live_erasures.contains_key(token) {
            state.event_log.wait_for_engine_erasure(claim.time_ms)?;
            live_erasures.insert(token.clone(), state.lock_live().erase_phone(&claim.phone));
        }
    }

    let mut history = state.history.blocking_lock();
    let mut unmatched_tokens = history.list_applied_erasures()?;
    for request in &requests {
        let is_applied = unmatched_tokens.remove(&request.token);
        if !is_applied {
            erase_stored_data(state, &mut history, request, live_erasures[&request.token])?;
        }
    }
    unmatched_tokens.iter().try_for_each(|token| history.delete_applied_erasure(token))
}

fn erase_stored_data(
    state: &DeliverState,
    history: &mut History,
    ErasureRequest { token, claim }: &ErasureRequest,
    last_seen_ms: Option<Millis>,
) -> Result<()> {
    let until_ms = claim.time_ms + MAX_ENGINE_DELAY_MS;
    // Otherwise the phone's pending events and samples would be written after the deletion.
    state.flush_history(history)?;
    history.erase_phone(&claim.phone, until_ms, last_seen_ms, &mut state.create_calendar())?;
    ensure!(
        !state.runtime.storage.is_failing(StorageFile::Journal),
        "the engine cannot commit the removal of the phone's state"
    );
    state.event_log.erase_phone(&claim.phone, until_ms)?;
    state.event_log.purge_deleted_events()?;
    history.complete_erasure(token)
}

/// Deletes the requests that are older than any phone data that an instance retains.
pub fn delete_expired_requests(state: &DeliverState) -> Result<()> {
    let retention_ms = state.config.phone_history_ms().max(state.config.alert_retention_ms());
    state.runtime.delete_erasure_requests_before(get_wall_time().0 - retention_ms)
}
