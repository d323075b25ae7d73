//! Catches a panic in one engine, and reports it to the instance's [`Quarantine`].

use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use crate::engine::Engine;
use crate::runtime::Runtime;
use crate::runtime::quarantine::Quarantine;
use crate::sync::lock;

/// The engine's state may be inconsistent, so it must be replaced without a commit.
#[derive(Debug, thiserror::Error)]
#[error("the engine has panicked")]
pub struct EnginePanic;

pub struct PanicGuard<'a> {
    runtime: &'a Runtime,
    /// A copy, so that no record waits for a lock.
    pub quarantine: Quarantine,
    has_panicked: bool,
}

impl<'a> PanicGuard<'a> {
    pub fn new(runtime: &'a Runtime, engine: &mut Engine) -> Self {
        let mut guard = Self { runtime, quarantine: Quarantine::default(), has_panicked: false };
        guard.refresh_quarantine(engine);
        guard
    }

    /// `engine` must have no queued tuples.
    pub fn refresh_quarantine(&mut self, engine: &mut Engine) {
        let mut shared = lock(&self.runtime.quarantine);
        shared.remove_expired(Instant::now());
        self.quarantine.clone_from(&shared);
        engine.set_batching(!shared.is_isolating());
    }

    /// Runs `step`, unless an earlier one has panicked. `record_id` is the culprit if `step` panics
    /// before it accesses a phone.
    pub fn run_step<T>(
        &mut self,
        engine: &mut Engine,
        record_id: Option<&str>,
        step: impl FnOnce(&mut Engine) -> T,
    ) -> Result<T, EnginePanic> {
        if self.has_panicked {
            return Err(EnginePanic);
        }
        engine.clear_last_accessed_phone();
        panic::catch_unwind(AssertUnwindSafe(|| step(engine))).map_err(|payload| {
            self.has_panicked = true;
            self.runtime.metrics.panics.inc();
            let now = Instant::now();
            match engine.get_last_accessed_phone().or(record_id) {
                _ if !self.quarantine.is_isolating() => {
                    tracing::error!("the engine has panicked; retrying one tuple at a time");
                    lock(&self.runtime.quarantine).start_isolation(now);
                }
                Some(id) => {
                    tracing::error!("the engine has panicked on {id:?}, which is now quarantined");
                    lock(&self.runtime.quarantine).add_culprit(id, now);
                }
                // No input is the cause, so a retry cannot succeed.
                None => panic::resume_unwind(payload),
            }
            EnginePanic
        })
    }
}
