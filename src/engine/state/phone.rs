//! One phone's state in every stage, and the deadline that follows from it.

use crate::engine::input::{Assembler, HeldRecords, PhoneRateLimiter, Source};
use crate::engine::mac_filter::{HypothesisTracker, Incident, PHONE_TIMEOUT_MS};
use crate::engine::settings::Settings;
use crate::engine::zones::{IndoorEvidence, Visits};
use crate::wire::Millis;

/// A phone is established once its records span this long.
const MIN_ESTABLISHED_SPAN_MS: Millis = 4_000;

/// Identifies the position that consumers last received.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PublishedPosition {
    /// The timestamp of the newest tuple in the position's window.
    pub tuple_ts: Millis,
    pub is_contested: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Phone {
    pub assembler: Assembler,
    pub held_records: Option<Box<HeldRecords>>,
    pub rate_limiter: PhoneRateLimiter,
    pub tracker: HypothesisTracker,
    pub incident: Option<Box<Incident>>,
    pub visits: Visits,
    pub indoor_evidence: IndoorEvidence,
    pub published_position: Option<PublishedPosition>,
    /// The timestamp of the record that arrived last.
    pub last_seen_ms: Millis,
    /// The source of that record. Only its watermark fires this phone's timers.
    pub source: Source,
    /// Whether the phone has outlived the single-use IDs of a flood, and so is never evicted.
    pub is_established: bool,
    pub first_seen_ms: Millis,
    /// The time of the latest erasure that the engine had applied when it created this state.
    pub erasure_epoch_ms: Millis,
}

impl Phone {
    pub fn new(ts: Millis, source: Source) -> Self {
        Self { last_seen_ms: ts, source, first_seen_ms: ts, ..Self::default() }
    }

    pub fn record_activity(&mut self, ts: Millis, source: Source) {
        self.last_seen_ms = ts;
        self.source = source;
        self.is_established |= ts - self.first_seen_ms >= MIN_ESTABLISHED_SPAN_MS;
    }

    /// The latest timestamp among its recent records, except held ones.
    pub fn compute_newest_ts(&self) -> Millis {
        self.last_seen_ms.max(self.assembler.compute_newest_ts())
    }

    pub fn count_pending_records(&self) -> usize {
        let held_count = self.held_records.as_ref().map_or(0, |held| held.count_records());
        self.assembler.pending_count() + held_count
    }

    /// The event time of the next timeout: of the oldest open tuple, else of the visits or the
    /// incident, else of the phone itself. Open tuples come first because they may extend the rest.
    pub fn compute_deadline(&self, settings: &Settings) -> Millis {
        let grace_ms = settings.grace_period_ms();
        self.assembler.compute_deadline(grace_ms).unwrap_or_else(|| {
            let incident_deadline = self.incident.as_deref().map(Incident::compute_deadline);
            let earliest =
                incident_deadline.into_iter().chain(self.visits.compute_deadline(settings)).min();
            earliest.unwrap_or(self.last_seen_ms + PHONE_TIMEOUT_MS) + grace_ms
        })
    }
}
