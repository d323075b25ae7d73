//! The policy for stored state that cannot be decoded.

use std::fmt::Display;

use crate::engine::state::StateDecodeError;
use crate::telemetry::Metrics;

/// Logs and counts the corrupt state of `subject`, so that the caller can continue without it.
///
/// Returns `error` if a newer version of rssentry wrote the state. That state is valid and must not
/// be overwritten, so the service has to stop.
pub fn discard_if_corrupt(
    error: StateDecodeError,
    subject: impl Display,
    metrics: &Metrics,
) -> Result<(), StateDecodeError> {
    if error.is_newer_version() {
        return Err(error);
    }
    tracing::warn!("discarding the stored state of {subject}: {error}");
    metrics.corrupt_states.inc();
    Ok(())
}
