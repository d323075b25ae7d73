//! Runs the blocking parts of request handlers outside the async executor.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use crate::deliver::audit::AuditAction;
use crate::deliver::history::History;
use crate::deliver::state::DeliverState;
use crate::http::{ApiResult, Caller};

/// Runs `task`, which may block on the disk or on Kafka.
pub async fn run_blocking<T: Send + 'static>(
    state: &Arc<DeliverState>,
    task: impl FnOnce(&DeliverState) -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let state = Arc::clone(state);
    spawn_blocking(move || task(&state)).await.map_err(anyhow::Error::from)?
}

/// Writes the pending batch to history, so that it includes recent events, and then runs `query`.
pub async fn query_history<T: Send + 'static>(
    state: &Arc<DeliverState>,
    query: impl FnOnce(&DeliverState, &History) -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let mut history = Arc::clone(&state.history).lock_owned().await;
    let task = move |state: &DeliverState| {
        // The history writer reports a failure and retries. Until then, queries see older data.
        if !state.is_history_failing() {
            state.write_history_batch(&mut history).ok();
        }
        query(state, &history)
    };
    run_blocking(state, task).await
}

/// Appends an entry to the audit log. Call it before the action, so that none goes unrecorded.
pub async fn record_action(
    state: &Arc<DeliverState>,
    caller: &Caller,
    action: AuditAction,
    target: &str,
) -> ApiResult<()> {
    let (caller, target) = (caller.clone(), target.to_owned());
    run_blocking(state, move |state| Ok(state.audit_log.record_action(&caller, action, &target)?))
        .await
}
