//! Liveness and readiness, as reported by the worker loops rather than by the HTTP server.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// A loop that has not reported for this long has stalled. It exceeds every broker call's timeout.
const STALL_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Default)]
pub struct Health {
    heartbeats: Mutex<Vec<Heartbeat>>,
}

/// The handle through which one loop reports its status.
#[derive(Clone)]
pub struct Heartbeat(Arc<Mutex<LoopStatus>>);

#[derive(Clone, Copy)]
struct LoopStatus {
    reported_at: Instant,
    pending_dependency: Option<&'static str>,
}

impl LoopStatus {
    fn new(pending_dependency: Option<&'static str>) -> Self {
        Self { reported_at: Instant::now(), pending_dependency }
    }
}

impl Heartbeat {
    pub fn report_ready(&self) {
        self.set_status(LoopStatus::new(None));
    }

    /// Reports that the loop is live, but not ready until it has `dependency`.
    pub fn report_waiting(&self, dependency: &'static str) {
        self.set_status(LoopStatus::new(Some(dependency)));
    }

    fn set_status(&self, status: LoopStatus) {
        *lock(&self.0) = status;
    }

    fn get_status(&self) -> LoopStatus {
        *lock(&self.0)
    }
}

impl Health {
    /// Adds a loop, which from now on must report at least once per [`STALL_TIMEOUT`].
    pub fn register_heartbeat(&self) -> Heartbeat {
        let heartbeat = Heartbeat(Arc::new(Mutex::new(LoopStatus::new(Some("start-up")))));
        lock(&self.heartbeats).push(heartbeat.clone());
        heartbeat
    }

    pub fn is_live(&self, now: Instant) -> bool {
        self.collect_statuses().iter().all(|status| now - status.reported_at < STALL_TIMEOUT)
    }

    /// Returns what a loop is waiting for, or `None` if the service is ready.
    pub fn find_pending_dependency(&self) -> Option<&'static str> {
        self.collect_statuses().iter().find_map(|status| status.pending_dependency)
    }

    fn collect_statuses(&self) -> Vec<LoopStatus> {
        let heartbeats = lock(&self.heartbeats);
        heartbeats.iter().map(Heartbeat::get_status).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_loop_fails_readiness_or_liveness() {
        let health = Health::default();
        let (first, second) = (health.register_heartbeat(), health.register_heartbeat());
        first.report_ready();
        second.report_waiting("a restore");
        assert_eq!(health.find_pending_dependency(), Some("a restore"));
        second.report_ready();
        assert_eq!(health.find_pending_dependency(), None);
        assert!(health.is_live(Instant::now()));
        assert!(!health.is_live(Instant::now() + STALL_TIMEOUT));
    }
}
