//! The MAC filter stage: separates a phone's genuine readings from fakes that an attacker sends
//! under its ID, and raises `mac_spoofing` alerts.
//!
//! ```text
//! frames  > frame_association  \
//!                                tracker (beam of hypotheses) > suspicion > incident
//! reports > report_association /
//! ```
//!
//! The *victim* is a phone ID's legitimate transmitter, whether or not it is under attack. A
//! *report* is one reading of a periodic feed. A *score* is a log-likelihood, in nats.

mod arrivals;
mod beam;
mod classification;
mod cluster_selection;
mod frame_association;
mod hypothesis;
mod incident;
mod location_history;
mod motion;
mod observation;
mod parameters;
mod position_request;
mod profile;
mod report_association;
mod suspicion;
mod track;
mod tracker;

pub use self::arrivals::Arrivals;
use self::classification::{classify_frame, classify_reports};
use self::cluster_selection::select_cluster;
pub use self::cluster_selection::{ObservedCluster, ObservedTuple};
pub use self::hypothesis::{Attacker, Hypothesis, list_distinct_tracks};
pub use self::incident::Incident;
pub use self::location_history::{LocationHistory, LocationSample};
pub use self::motion::PositionFilter;
pub use self::observation::{Observation, Row};
pub use self::parameters::TrackerParameters;
use self::position_request::request_position;
pub use self::position_request::{PositionRequest, PositionTrust};
pub use self::profile::{Level, SignalProfile};
pub use self::report_association::ReportSplit;
pub use self::suspicion::{Conflict, Suspicion};
pub use self::track::Track;
pub use self::tracker::{HypothesisTracker, PHONE_TIMEOUT_MS};
use super::context::Context;
use super::input::{Tuple, TupleHeader};
use super::settings::FilterMode;
use super::state::{Phone, PhoneEntry};
use crate::model::Model;
use crate::site::Reading;
use crate::wire::{Alert, AlertState, Event, Millis, Verdict};

/// The events that one tuple causes in this stage, in order of emission.
pub struct FilterEvents {
    /// The last update and the end of an incident, as far as they were due before the tuple.
    pub due_alerts: Vec<Alert>,
    pub verdict: Option<Verdict>,
    /// An incident that the tuple opens or updates. It follows the tuple's position.
    pub alert: Option<Box<Alert>>,
}

/// The result of [`MacFilter::associate_reports`]. `T` holds one transmitter's readings.
pub struct AssociatedReports<T> {
    pub due_alerts: Vec<Alert>,
    /// `None` if the tuple serves as the victim's as it is.
    pub split: Option<ReportSplit<T>>,
}

#[derive(Default)]
pub struct MacFilter {
    pub emits_verdicts: bool,
    /// The number of phones with an open incident.
    pub open_alert_count: usize,
}

impl MacFilter {
    /// The first step for a periodic tuple, before the network: divides its reports between the
    /// victim and an attacker. The phone must have no queued tuple.
    pub fn associate_reports(
        &mut self,
        tuple: &Tuple,
        entry: &mut PhoneEntry,
        context: &Context,
    ) -> AssociatedReports<Vec<Reading>> {
        let due_alerts = self.advance_time(entry, tuple.header.ts, context);
        let split = entry.phone.tracker.add_reports(&tuple.header, &tuple.reports, context);
        AssociatedReports { due_alerts, split }
    }

    /// Classifies `tuple` and counts its records. Only a periodic tuple has `reports`. Returns no
    /// request if no position is to be emitted.
    pub fn filter_tuple(
        &mut self,
        tuple: ObservedTuple,
        reports: Option<AssociatedReports<Option<Observation>>>,
        entry: &mut PhoneEntry,
        context: &mut Context,
    ) -> (FilterEvents, Option<PositionRequest>) {
        let header = tuple.header;
        let (due_alerts, split) = match reports {
            Some(AssociatedReports { due_alerts, split }) => (due_alerts, Some(split)),
            None => (self.advance_time(entry, header.ts, context), None),
        };
        let phone = &mut entry.phone;
        let (selection, suspects) = select_cluster(tuple, phone, &context.model);
        let classification = match split {
            Some(split) => classify_reports(split, selection, &header, phone, context),
            None => classify_frame(selection, &header, phone, context),
        };
        let alert = self.update_incident(entry, &header, classification.has_fakes, context);
        let fake_count = classification.fake_count;
        let position = request_position(classification, &header, &mut entry.phone, context);
        if header.ends_span {
            entry.phone.tracker.compact(&header, context);
        }

        let Context { model, settings, counts, .. } = context;
        let is_fake = fake_count == header.record_count;
        let dropped_count = if settings.mac_filter == FilterMode::Drop { fake_count } else { 0 };
        counts.pending -= u64::from(header.record_count);
        counts.dropped += u64::from(dropped_count);
        counts.used += u64::from(header.record_count - dropped_count);
        counts.tuples += 1;
        counts.fake_tuples += u64::from(is_fake);
        counts.suspect_aps += suspects.len() as u64;

        let verdict = self.emits_verdicts.then(|| Verdict {
            phone: entry.id.clone(),
            ts: header.ts,
            fake: is_fake,
            suspect_aps: suspects
                .iter()
                .map(|suspect| model.aps.get_name(suspect.ap).into())
                .collect(),
        });
        (FilterEvents { due_alerts, verdict, alert }, position)
    }

    /// Prepares the phone for a tuple at `ts`, and returns the alerts that were due before it.
    fn advance_time(
        &mut self,
        entry: &mut PhoneEntry,
        ts: Millis,
        context: &Context,
    ) -> Vec<Alert> {
        let due_alerts = self.take_due_alerts(entry, ts, &context.model);
        let Phone { tracker, incident, .. } = &mut entry.phone;
        tracker.advance_time(ts, incident.is_some(), context);
        due_alerts
    }

    /// Opens or updates the phone's incident after a tuple.
    fn update_incident(
        &mut self,
        entry: &mut PhoneEntry,
        header: &TupleHeader,
        has_fakes: bool,
        context: &Context,
    ) -> Option<Box<Alert>> {
        let Phone { tracker, incident, .. } = &mut entry.phone;
        let (incident, state) = match incident {
            Some(incident) => {
                let attacker = tracker.get_attacker().filter(|_| has_fakes)?;
                let is_update_due = incident.record_spoofed_tuple(attacker, header.ts);
                is_update_due.then_some((incident, AlertState::Updated))?
            }
            None => {
                tracker.confirm_attack(header, context).then_some(())?;
                self.open_alert_count += 1;
                (incident.insert(Box::new(Incident::new(header.ts))), AlertState::Open)
            }
        };
        Some(Box::new(incident.build_alert(state, &entry.id, tracker, &context.model)))
    }

    /// Emits the phone's alerts that are due at `now_ms`.
    pub fn expire_incident(
        &mut self,
        entry: &mut PhoneEntry,
        now_ms: Millis,
        context: &mut Context,
    ) {
        let due_alerts = self.take_due_alerts(entry, now_ms, &context.model);
        context.events.extend(due_alerts.into_iter().map(|alert| Event::Alert(Box::new(alert))));
    }

    /// An incident is over at its timeout, or when `now_ms` is beyond the tracker's timeout.
    fn take_due_alerts(
        &mut self,
        entry: &mut PhoneEntry,
        now_ms: Millis,
        model: &Model,
    ) -> Vec<Alert> {
        let Phone { tracker, incident: open_incident, .. } = &mut entry.phone;
        let mut alerts = Vec::new();
        let Some(incident) = open_incident else { return alerts };
        if incident.take_due_update(now_ms) {
            alerts.push(incident.build_alert(AlertState::Updated, &entry.id, tracker, model));
        }
        if incident.compute_end_ms() <= now_ms || tracker.find_victim(now_ms).is_none() {
            alerts.push(incident.build_alert(AlertState::Closed, &entry.id, tracker, model));
            *open_incident = None;
            tracker.clear_attackers();
            self.open_alert_count -= 1;
        }
        alerts
    }
}
