//! A multiple-hypothesis tracker: a beam search over which of a phone's readings are genuine.
//!
//! A majority vote fails because an attacker can outnumber the victim, and a distance gate fails
//! because it permanently loses a walking victim. A beam of hypotheses can revise its decision.

use std::sync::Arc;

use smallvec::SmallVec;

use super::beam::Beam;
use super::frame_association::{associate_frame, find_clear_fit};
use super::hypothesis::{Attacker, Hypothesis, Sender, is_attack_confirmed};
use super::location_history::LocationHistory;
use super::observation::Observation;
use super::report_association::{
    ReportSplit, associate_report, group_by_time, record_simultaneous_fakes, split_reports,
};
use super::suspicion::{Conflict, Suspicion};
use super::track::{Fit, Frame, Track};
use crate::engine::context::Context;
use crate::engine::input::TupleHeader;
use crate::engine::settings::FilterMode;
use crate::engine::time_jumps::MIN_JUMP_MS;
use crate::model::Fix;
use crate::site::{ApIndex, Reading};
use crate::wire::Millis;

/// A phone without a tuple for this long is treated as new.
pub const PHONE_TIMEOUT_MS: Millis = 600_000;
/// A position is contested once hypotheses that put the victim elsewhere have this probability.
const MIN_CONTESTED_PROBABILITY: f32 = 0.3;
/// The victim is known if it was the only transmitter for this long.
const MIN_EXCLUSIVE_HISTORY_MS: Millis = 4_000;

#[derive(Clone, Debug, Default)]
pub struct HypothesisTracker {
    /// Best first.
    pub hypotheses: SmallVec<Hypothesis, 1>,
    pub suspicion: Option<Box<Suspicion>>,
    pub location_history: LocationHistory,
    pub first_seen_ms: Millis,
    /// The highest timestamp of any tuple.
    pub last_seen_ms: Millis,
    /// The best hypothesis's lead over the best one without an attacker.
    pub attack_log_odds: f32,
    /// That the victim is not near where the best hypothesis puts it.
    pub elsewhere_probability: f32,
}

impl HypothesisTracker {
    pub fn get_victim(&self) -> Option<&Track> {
        Some(&self.hypotheses.first()?.victim)
    }

    /// The attacker of the best hypothesis.
    pub fn get_attacker(&self) -> Option<&Attacker> {
        self.hypotheses.first()?.attacker.as_ref()
    }

    /// The victim's track, unless `now_ms` is beyond the phone's timeout.
    pub fn find_victim(&self, now_ms: Millis) -> Option<&Track> {
        self.get_victim().filter(|_| self.last_seen_ms.abs_diff(now_ms) < PHONE_TIMEOUT_MS as u64)
    }

    /// Whether a decoded tracker satisfies the invariants that the other methods rely on.
    pub fn is_valid(&self, is_under_attack: bool) -> bool {
        !is_under_attack
            || (!self.hypotheses.is_empty()
                && is_attack_confirmed(&self.hypotheses)
                && self.suspicion.is_some())
    }

    /// Every AP that the tracker refers to, with repetitions.
    pub fn iter_aps(&self) -> impl Iterator<Item = ApIndex> {
        let tracks = self.hypotheses.iter().flat_map(Hypothesis::iter_tracks);
        let levels = (self.hypotheses.iter().flat_map(Hypothesis::iter_tracks))
            .flat_map(|track| &track.profile.levels);
        let conflicts = self.suspicion.iter().flat_map(|suspicion| {
            let Suspicion { worst_conflict, latest_fake, .. } = &**suspicion;
            [&worst_conflict.genuine.row, &worst_conflict.fake.row, &latest_fake.row]
        });
        let rows = tracks.flat_map(|track| &track.window).chain(conflicts);
        let readings = rows.flat_map(|row| &*row.readings);
        readings.map(|reading| reading.ap).chain(levels.map(|level| level.ap))
    }

    /// Each fix that decoding has reset to the default, with the readings to recompute it from.
    pub fn iter_stale_fixes(&mut self) -> impl Iterator<Item = (&[Reading], &mut Fix)> {
        let tracks = (self.hypotheses.iter_mut().flat_map(Hypothesis::iter_tracks_mut))
            .filter(|track| track.position.is_some_and(|position| position.fix == Fix::default()));
        let track_fixes = tracks.filter_map(|track| {
            let Track { window, position, .. } = Arc::make_mut(track);
            Some((&*window.first()?.readings, &mut position.as_mut()?.fix))
        });
        let observations = self.suspicion.iter_mut().flat_map(|suspicion| {
            let Suspicion { worst_conflict, latest_fake, .. } = &mut **suspicion;
            [&mut worst_conflict.genuine, &mut worst_conflict.fake, latest_fake]
        });
        let observations = observations.filter(|observation| observation.fix == Fix::default());
        track_fixes.chain(observations.map(|Observation { row, fix }| (&*row.readings, fix)))
    }

    /// Frees memory if the phone has one track. Call it after a span's position has been requested.
    pub fn compact(&mut self, header: &TupleHeader, context: &Context) {
        if let [Hypothesis { victim, attacker: None, .. }] = &mut self.hypotheses[..] {
            Arc::make_mut(victim).compact(header, context);
            self.hypotheses.shrink_to_fit();
        }
    }

    /// Keeps only the best hypothesis, without its attacker.
    pub fn clear_attackers(&mut self) {
        self.suspicion = None;
        self.hypotheses.truncate(1);
        self.hypotheses.iter_mut().for_each(|hypothesis| hypothesis.attacker = None);
    }

    /// Expires what has timed out at `ts`.
    pub fn advance_time(&mut self, ts: Millis, is_under_attack: bool, context: &Context) {
        // A phone's first record is never held, so it may have come from a fast clock.
        let is_only_tuple_ahead = self.last_seen_ms - ts > MIN_JUMP_MS
            && self
                .hypotheses
                .iter()
                .all(|it| it.attacker.is_none() && it.victim.arrivals.count <= 1);
        if self.find_victim(ts).is_none() || is_only_tuple_ahead {
            *self = Self { first_seen_ms: ts, last_seen_ms: ts, ..Self::default() };
        }
        self.last_seen_ms = self.last_seen_ms.max(ts);
        for track in self.hypotheses.iter_mut().flat_map(Hypothesis::iter_tracks_mut) {
            if track.profile.levels.is_empty() {
                Arc::make_mut(track).restore_levels();
            }
        }
        if !is_under_attack && context.settings.mac_filter == FilterMode::Off {
            self.clear_attackers();
        }
        self.hypotheses
            .iter_mut()
            .for_each(|hypothesis| hypothesis.expire_tracks(ts, is_under_attack));
        if self.hypotheses.iter().all(|hypothesis| hypothesis.attacker.is_none()) {
            self.clear_attackers();
        }
    }

    /// Returns the sender in the best hypothesis.
    fn apply_beam(&mut self, beam: Beam, header: &TupleHeader, context: &Context) -> Sender {
        self.attack_log_odds = beam.compute_attack_log_odds();
        self.elsewhere_probability = beam.compute_conflict_probability(|best, other| {
            if header.period_ms > 0 {
                // Only one division of the reports is located. Without an attacker it is a blend.
                return best.attacker.is_some() != other.attacker.is_some();
            }
            let positions = best.victim.position.zip(other.victim.position);
            positions.is_some_and(|(first, second)| !first.is_near(&second, &context.model))
        });
        let sender = beam.0[0].0.sender;
        self.hypotheses = beam.0.into_iter().map(|(_, hypothesis)| hypothesis).collect();
        sender
    }

    /// Returns who sent `frame`, according to the best hypothesis.
    pub fn add_frame(&mut self, frame: Frame<'_>, context: &Context) -> Sender {
        // A new phone starts again from its first full frame, which would otherwise be an attacker's.
        if frame.header.ts - self.first_seen_ms < MIN_EXCLUSIVE_HISTORY_MS
            && !is_attack_confirmed(&self.hypotheses)
            && self.get_victim().is_some_and(|victim| victim.is_located_by_fragment(frame))
        {
            *self = Self {
                first_seen_ms: self.first_seen_ms,
                last_seen_ms: self.last_seen_ms,
                ..Self::default()
            };
        }
        let is_filter_off = context.settings.mac_filter == FilterMode::Off;
        let sender = match &mut self.hypotheses[..] {
            [] => {
                let victim = Arc::new(Track::from_frame(frame, context));
                self.hypotheses.push(Hypothesis { score: 0.0, victim, attacker: None });
                Sender::Victim
            }
            [only] if is_filter_off => {
                Arc::make_mut(&mut only.victim).add_frame(frame, &Fit::default(), context);
                Sender::Victim
            }
            [Hypothesis { victim, attacker: None, .. }]
                if let Some(fit) = find_clear_fit(victim, frame, context) =>
            {
                Arc::make_mut(victim).add_frame(frame, &fit, context);
                self.elsewhere_probability = 0.0;
                Sender::Victim
            }
            parents => {
                let beam = associate_frame(parents, frame, context);
                self.apply_beam(beam, frame.header, context)
            }
        };
        self.update_suspicion(sender, frame, context);
        sender
    }

    /// Associates the reports of a periodic tuple. For the result, see [`split_reports`].
    pub fn add_reports(
        &mut self,
        header: &TupleHeader,
        reports: &[(Millis, Reading)],
        context: &Context,
    ) -> Option<ReportSplit<Vec<Reading>>> {
        if self.hypotheses.is_empty() {
            let victim = Arc::new(Track::new(header.ts, context));
            self.hypotheses.push(Hypothesis { score: 0.0, victim, attacker: None });
        }
        let last_times_ms = self.hypotheses[0].iter_tracks().map(|track| track.arrivals.last_ms);
        let previous_ms = last_times_ms.max().unwrap_or(header.ts);
        for group in group_by_time(reports) {
            let mut sender_counts = vec![[0; 2]; self.hypotheses.len()];
            for &report in group {
                let beam =
                    associate_report(&self.hypotheses, &sender_counts, report, header, context);
                let successor_counts = beam.0.iter().map(|(branch, _)| {
                    let mut counts = sender_counts[branch.parent_index];
                    counts[branch.sender as usize] += 1;
                    counts
                });
                sender_counts = successor_counts.collect();
                self.apply_beam(beam, header, context);
            }
        }
        for attacker in self.hypotheses.iter_mut().flat_map(|hypothesis| &mut hypothesis.attacker) {
            record_simultaneous_fakes(attacker, reports, previous_ms, header);
        }
        split_reports(&self.hypotheses[0], reports, header)
    }

    /// Adds the fix of the reports that [`Self::add_reports`] gave to `sender`. Only the best
    /// hypothesis's division is located, so all hypotheses receive its fix.
    pub fn locate_track(&mut self, sender: Sender, frame: Frame<'_>, context: &Context) {
        for track in self.hypotheses.iter_mut().filter_map(|it| it.get_track_mut(sender)) {
            let track = Arc::make_mut(track);
            track.arrivals.count = track.arrivals.count.saturating_add(1);
            track.add_location(frame, context);
        }
        self.update_suspicion(sender, frame, context);
    }

    fn update_suspicion(&mut self, sender: Sender, frame: Frame<'_>, context: &Context) {
        let Hypothesis { victim, attacker, .. } = &self.hypotheses[0];
        let observation = frame.observation;
        if sender == Sender::Victim {
            match (&mut self.suspicion, victim.position) {
                (Some(suspicion), _) => suspicion.record_genuine(observation),
                (None, Some(position)) => {
                    self.location_history
                        .record_location(observation.row.ts, &position.fix.location);
                }
                (None, None) => {}
            }
        } else if let (Some(attacker), Some(genuine)) = (attacker, victim.get_latest()) {
            // An alert must not point to where one stray frame was located.
            let is_outlier = attacker.is_latest_outlier && self.suspicion.is_some();
            if frame.header.period_ms == 0 && (is_outlier || victim.is_fragment(frame)) {
                return;
            }
            let first_fake_ms = attacker.first_fake_ms;
            // If the phone was where the second track is, either track may be the victim.
            let is_fork = (self.location_history).is_nearer_to(
                &observation.fix.location,
                &genuine.fix.location,
                first_fake_ms,
            );
            let suspicion = self.suspicion.get_or_insert_with(|| {
                Box::new(Suspicion::new(
                    first_fake_ms,
                    Conflict { genuine, fake: observation.clone() },
                ))
            });
            if !is_attack_confirmed(&self.hypotheses) {
                let exclusive_ms = first_fake_ms - self.first_seen_ms;
                suspicion.is_victim_known = exclusive_ms >= MIN_EXCLUSIVE_HISTORY_MS && !is_fork;
            }
            suspicion.record_fake(victim, attacker, frame, context);
        }
    }

    /// For a phone without an incident: returns whether two transmitters have stayed apart, and have
    /// alternated or cannot be one that moved. From then on, every hypothesis has an attacker.
    pub fn confirm_attack(&mut self, header: &TupleHeader, context: &Context) -> bool {
        if self.suspicion.take_if(|suspicion| suspicion.is_refuted()).is_some() {
            // A real attacker may take over the second track later.
            let attackers =
                self.hypotheses.iter_mut().flat_map(|hypothesis| &mut hypothesis.attacker);
            attackers.for_each(|attacker| attacker.first_fake_ms = header.ts);
        }
        if self.get_attacker().is_none() {
            self.suspicion = None;
        }
        let (Some(attacker), Some(suspicion)) = (self.get_attacker(), &self.suspicion) else {
            return false;
        };
        let is_attack = suspicion.is_confirmed()
            && self.attack_log_odds >= context.parameters.alert_log_odds
            && (attacker.has_alternated(header) || !attacker.is_reachable);
        if is_attack {
            self.hypotheses.retain(|hypothesis| hypothesis.attacker.is_some());
        }
        is_attack
    }

    /// Whether the victim may well be elsewhere than the best hypothesis says.
    pub fn is_contested(&self, is_under_attack: bool) -> bool {
        let are_roles_unknown = self.get_attacker().is_some()
            && self.suspicion.as_ref().is_some_and(|suspicion| {
                !suspicion.is_victim_known && (is_under_attack || suspicion.is_repeated())
            });
        are_roles_unknown || self.elsewhere_probability >= MIN_CONTESTED_PROBABILITY
    }
}
