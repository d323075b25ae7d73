//! Decides how an engine continues after a panic, so that one phone cannot stop the others.
//!
//! An engine that has panicked is replaced by one that starts from the last commit. It reads the same
//! records again, so each further panic takes the next step:
//!
//! 1. Disable batching, so that a panic can be attributed to one phone.
//! 2. Reject that phone's records. Its visits and its alert time out as usual.
//! 3. Discard its stored state too.

use std::time::{Duration, Instant};

use compact_str::CompactString;
use foldhash::HashMap;

/// Batching resumes after this long if the panic does not recur.
const ISOLATION_DURATION: Duration = Duration::from_secs(300);
const QUARANTINE_DURATION: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Quarantine {
    isolating_until: Option<Instant>,
    /// By phone ID or, for a heartbeat, by AP name.
    entries: HashMap<CompactString, Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    expires_at: Instant,
    is_state_discarded: bool,
}

impl Quarantine {
    pub fn is_isolating(&self) -> bool {
        self.isolating_until.is_some()
    }

    pub fn rejects_records(&self, id: &str) -> bool {
        self.entries.contains_key(id)
    }

    pub fn discards_state(&self, id: &str) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.is_state_discarded)
    }

    pub fn start_isolation(&mut self, now: Instant) {
        self.isolating_until = Some(now + ISOLATION_DURATION);
    }

    /// Takes the next step against `id`, and ends the isolation.
    pub fn add_culprit(&mut self, id: &str, now: Instant) {
        let is_state_discarded = self.rejects_records(id);
        let expires_at = now + QUARANTINE_DURATION;
        self.entries.insert(id.into(), Entry { expires_at, is_state_discarded });
        self.isolating_until = None;
    }

    pub fn remove_expired(&mut self, now: Instant) {
        self.isolating_until.take_if(|until| *until <= now);
        self.entries.retain(|_, entry| now < entry.expires_at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn isolation_and_quarantine_expire() {
        let (mut quarantine, start) = (Quarantine::default(), Instant::now());
        quarantine.add_culprit("p", start);
        quarantine.start_isolation(start);
        let states = [Duration::ZERO, ISOLATION_DURATION, QUARANTINE_DURATION].map(|elapsed| {
            quarantine.remove_expired(start + elapsed);
            (quarantine.is_isolating(), quarantine.rejects_records("p"))
        });
        assert_eq!(states, [(true, true), (false, true), (false, false)]);
    }
}
