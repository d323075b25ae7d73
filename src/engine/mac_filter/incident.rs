//! The life cycle of one `mac_spoofing` alert, from open to closed.

use std::cmp::Reverse;

use compact_str::CompactString;
use itertools::Itertools;

use super::hypothesis::Attacker;
use super::observation::Observation;
use super::suspicion::Conflict;
use super::tracker::{HypothesisTracker, PHONE_TIMEOUT_MS};
use crate::engine::describe::{describe_fix, round_measurement};
use crate::model::Model;
use crate::wire::{
    Alert, AlertState, Evidence, MacSpoofing, Millis, TimedLocation, derive_event_id,
};

/// An incident closes after this long without a fake.
const INCIDENT_TIMEOUT_MS: Millis = 180_000;
const UPDATE_INTERVAL_MS: Millis = 5000;
/// An alert lists this many of the APs that receive the attacker most strongly.
const MAX_LISTED_APS: usize = 3;

#[derive(Clone, Debug)]
pub struct Incident {
    pub opened_ms: Millis,
    /// The time of the last `open` or `updated` alert.
    pub last_notified_ms: Millis,
    pub last_fake_ms: Millis,
}

impl Incident {
    pub fn new(ts: Millis) -> Self {
        Self { opened_ms: ts, last_notified_ms: ts, last_fake_ms: ts }
    }

    /// When the incident closes, unless another fake arrives.
    pub fn compute_end_ms(&self) -> Millis {
        self.last_fake_ms + INCIDENT_TIMEOUT_MS
    }

    /// The time of the `updated` alert for the fakes since the last one, if there are any.
    fn compute_update_ms(&self) -> Option<Millis> {
        (self.last_fake_ms > self.last_notified_ms)
            .then_some(self.last_fake_ms.max(self.last_notified_ms + UPDATE_INTERVAL_MS))
    }

    /// When the next alert is due. An update waits for the fakes of its own millisecond.
    pub fn compute_deadline(&self) -> Millis {
        self.compute_update_ms().map_or(self.compute_end_ms(), |update_ms| update_ms + 1)
    }

    /// Returns whether an `updated` alert was due before `now_ms`, and marks it as sent.
    pub fn take_due_update(&mut self, now_ms: Millis) -> bool {
        let update_ms = self.compute_update_ms().filter(|&update_ms| update_ms < now_ms);
        self.last_notified_ms = update_ms.unwrap_or(self.last_notified_ms);
        update_ms.is_some()
    }

    /// Until the victim transmits again, the second track may be the victim after a move, and must not
    /// keep the incident open for ever. The track that opened it does so for [`PHONE_TIMEOUT_MS`].
    fn is_attack_ongoing(&self, attacker: &Attacker, ts: Millis) -> bool {
        attacker.victim_seen_ms > attacker.first_fake_ms
            || (attacker.first_fake_ms <= self.opened_ms
                && ts - attacker.victim_seen_ms < PHONE_TIMEOUT_MS)
    }

    /// Extends the deadline of an ongoing attack, and returns whether an `updated` alert is due.
    pub fn record_spoofed_tuple(&mut self, attacker: &Attacker, ts: Millis) -> bool {
        if self.is_attack_ongoing(attacker, ts) {
            self.last_fake_ms = self.last_fake_ms.max(ts);
        }
        let is_update_due = ts - self.last_notified_ms >= UPDATE_INTERVAL_MS;
        if is_update_due {
            self.last_notified_ms = ts;
        }
        is_update_due
    }

    pub fn build_alert(
        &self,
        state: AlertState,
        phone_id: &CompactString,
        tracker: &HypothesisTracker,
        model: &Model,
    ) -> Alert {
        let victim = tracker.get_victim().expect("a phone with an incident has a hypothesis");
        let attacker =
            tracker.get_attacker().expect("every hypothesis has an attacker in an incident");
        let suspicion = tracker.suspicion.as_deref().expect("an incident has a suspicion");
        let Conflict { genuine, fake } = &suspicion.worst_conflict;
        let latest_fake = &suspicion.latest_fake;
        let strongest_readings = (latest_fake.row.readings.iter())
            .sorted_by_key(|reading| Reverse(reading.dbm))
            .take(MAX_LISTED_APS);
        let describe_observation = |observation: &Observation| TimedLocation {
            ts: observation.row.ts,
            location: describe_fix(&observation.fix, model),
        };
        let distance_m = genuine.fix.location.distance_m(&fake.fix.location);
        Alert {
            id: derive_event_id(b"mac_spoofing", self.opened_ms, &[phone_id]),
            state,
            ts: if state == AlertState::Closed {
                self.compute_end_ms()
            } else {
                self.last_notified_ms
            },
            phone: Some(phone_id.clone()),
            aps: strongest_readings
                .map(|reading| model.aps.get_name(reading.ap).to_owned())
                .collect(),
            evidence: Evidence::MacSpoofing(MacSpoofing {
                victim: describe_observation(genuine),
                attacker: describe_observation(fake),
                distance_m: round_measurement(distance_m, model),
                implied_speed_mps: round_measurement(
                    suspicion.worst_conflict.compute_speed_mps(),
                    model,
                ),
                attacker_last: describe_observation(latest_fake),
                victim_last: victim
                    .get_latest()
                    .map(|latest| Box::new(describe_observation(&latest))),
                since: suspicion.first_fake_ms,
                genuine_tuples: victim.arrivals.count,
                fake_tuples: attacker.track.arrivals.count,
                victim_known: suspicion.is_victim_known,
            }),
        }
    }
}
