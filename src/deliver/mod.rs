//! The `deliver` role: serves the API, keeps history, and feeds the sinks.
//!
//! ```text
//! new events -> dispatcher.rs -> live/, sse.rs -> api/
//! event_log/ -> history_writer.rs -> history/ -> api/
//! event_log/ -> sinks/
//! ```
//!
//! The [`dispatcher`] passes each event to the [`live`] state and the [`sse`] subscribers at once.
//! The [`history_writer`] follows asynchronously, and commits its [`event_log`] offsets in the same
//! transaction as the rows.

mod api;
mod audit;
mod calendar;
mod dispatcher;
mod erasure;
mod event_log;
mod history;
mod history_writer;
mod live;
mod query;
pub mod sinks;
mod sse;
mod state;
mod suppression;

use std::sync::{Arc, mpsc};

use anyhow::Result;

pub use self::api::{
    AuditEntryList, IssuedToken, NewTokenRequest, SIGN_IN_CODE_LIFETIME_MS, SignInCode, TokenList,
    describe_operations,
};
pub use self::audit::{AuditAction, AuditEntry, AuditLog};
use self::dispatcher::EventDispatcher;
pub use self::event_log::EngineCommitter;
use self::state::DeliverState;
use self::suppression::{find_acknowledgement, find_silence};
use crate::role::RoleContext;
use crate::runtime::erasures::ErasedPhones;

/// Starts the role. In embedded mode, returns the committer to which the engine must pass its
/// output. On Kafka, the role consumes the output topics itself.
pub fn start(context: &mut RoleContext) -> Result<Option<EngineCommitter>> {
    let state = Arc::new(DeliverState::open(context)?);
    sinks::start(context, &*state.event_log, &state.erased_phones.subscribe())?;
    let offsets = history_writer::recover_state(&state)?;
    context.add_routes(api::build_routes(&state));
    let audit_retention_ms = state.config.audit_retention_ms();
    context.spawn(move |runtime| audit::run_retention(runtime, audit_retention_ms));

    let (shutdown_sender, shutdown_receiver) = mpsc::channel();
    let dispatcher = EventDispatcher::new(Arc::clone(&state), shutdown_sender)?;
    let writer_state = Arc::clone(&state);
    context.spawn(move |_| {
        history_writer::run_history_writer(&writer_state, &shutdown_receiver);
        Ok(())
    });
    Ok(state.event_log.connect_dispatcher(context, &state, dispatcher, offsets))
}
