//! One assignment of a phone's readings to the victim or an attacker.

use std::sync::Arc;

use super::observation::compute_interval_s;
use super::track::Track;
use crate::engine::context::Context;
use crate::engine::input::TupleHeader;
use crate::wire::Millis;

/// An attacker expires after this many of the longer typical interval, within
/// these bounds. A victim expires at the upper bound.
const TIMEOUT_INTERVALS: f32 = 12.0;
const MIN_TIMEOUT_S: f32 = 30.0;
const MAX_TIMEOUT_S: f32 = 300.0;
/// A moved victim sends at most this many times as often as before.
const MAX_RATE_RATIO: f32 = 3.0;
/// The victim is overdue after this many of its typical intervals.
const OVERDUE_INTERVALS: f32 = 2.0;
/// The cost of that is bounded, so that the hypothesis survives until a sleeping victim returns.
const MAX_OVERDUE_COST: f32 = 8.0;
/// The smoothing factor of [`Attacker::relocation_probability`], which stays within this range.
const RELOCATION_SMOOTHING: f32 = 0.2;
const RELOCATION_RANGE: (f32, f32) = (0.01, 0.95);
const MAX_STATIONARY_RELOCATION_PROBABILITY: f32 = 0.15;
const INITIAL_RELOCATION_PROBABILITY: f32 = 0.3;

#[derive(Clone, Debug)]
pub struct Attacker {
    pub track: Arc<Track>,
    /// The start of its track. Under attack, a long silence restarts it.
    pub first_fake_ms: Millis,
    /// The time of the victim's last readings that cannot have been the attacker's.
    pub victim_seen_ms: Millis,
    /// The time of the last reports that cannot have been the victim's.
    pub seen_ms: Millis,
    /// Whether the victim could have moved to where the first fake came from, and from there to the rest.
    pub is_reachable: bool,
    /// That the next fake comes from a new location. Scattered fakes drive it towards 1.
    pub relocation_probability: f32,
    /// Whether the latest fake is a stationary attacker's only one from a new location. It matters
    /// only until that fake has been recorded, so it is not stored.
    pub is_latest_outlier: bool,
    /// On a periodic feed: the moving fraction of fakes that came from the victim's own transmissions,
    /// to judge by their timestamps. Moved APs split one transmitter's frames in this way.
    pub simultaneous_fraction: f32,
}

impl Attacker {
    /// Whether the victim has transmitted since the first fake, and in a later frame or period.
    pub fn has_alternated(&self, header: &TupleHeader) -> bool {
        self.victim_seen_ms > self.first_fake_ms + Millis::from(header.period_ms / 2)
    }

    /// `posterior` is the probability that the latest fake came from a new location.
    pub fn record_relocation(&mut self, posterior: f32) {
        self.is_latest_outlier =
            posterior > 0.5 && self.relocation_probability < MAX_STATIONARY_RELOCATION_PROBABILITY;
        let probability = &mut self.relocation_probability;
        *probability += RELOCATION_SMOOTHING * (posterior - *probability);
        *probability = probability.clamp(RELOCATION_RANGE.0, RELOCATION_RANGE.1);
    }
}

/// Hypotheses share the tracks that they agree on.
#[derive(Clone, Debug)]
pub struct Hypothesis {
    /// The log-likelihood of the assignment, up to a constant that all hypotheses share.
    pub score: f32,
    pub victim: Arc<Track>,
    pub attacker: Option<Attacker>,
}

impl Hypothesis {
    /// Whether the second track may be the victim after a move: it began within reach, it sends at
    /// about the victim's rate, and the victim has not been seen since.
    pub fn may_be_move(&self) -> bool {
        self.attacker.as_ref().is_some_and(|attacker| {
            let arrivals = &attacker.track.arrivals;
            let is_flood = arrivals.count > 1
                && self.victim.arrivals.count > 1
                && MAX_RATE_RATIO * arrivals.typical_interval_s
                    < self.victim.arrivals.typical_interval_s;
            attacker.is_reachable && !is_flood && attacker.victim_seen_ms < attacker.first_fake_ms
        })
    }

    pub fn add_attacker(&mut self, track: Track, context: &Context) {
        self.attacker = Some(Attacker {
            first_fake_ms: track.arrivals.last_ms,
            victim_seen_ms: self.victim.arrivals.last_ms,
            seen_ms: track.arrivals.last_ms,
            is_reachable: self.victim.can_reach(&track, &context.model),
            relocation_probability: INITIAL_RELOCATION_PROBABILITY,
            is_latest_outlier: false,
            simultaneous_fraction: 0.0,
            track: Arc::new(track),
        });
    }

    /// A track that begins within reach just as the victim's ends is more likely the victim after a move. So
    /// until an attack is confirmed, it costs if the victim is overdue at `ts`.
    pub fn compute_overdue_cost(&self, ts: Millis, context: &Context) -> f32 {
        let is_reachable = self.attacker.as_ref().is_some_and(|attacker| attacker.is_reachable);
        let factor = if is_reachable { self.compute_overdue_factor(ts) } else { 1.0 };
        (context.parameters.overdue_cost * factor.ln()).min(MAX_OVERDUE_COST)
    }

    pub fn is_victim_overdue(&self, ts: Millis) -> bool {
        self.compute_overdue_factor(ts) > 1.0
    }

    /// At least 1.
    fn compute_overdue_factor(&self, ts: Millis) -> f32 {
        let Some(attacker) = &self.attacker else { return 1.0 };
        let track = if self.victim.arrivals.count > 1 { &self.victim } else { &attacker.track };
        let due_s = OVERDUE_INTERVALS * track.arrivals.typical_interval_s.max(1.0);
        (compute_interval_s(attacker.victim_seen_ms, ts) / due_s).max(1.0)
    }

    /// Drops a track that has been silent for too long at `now_ms`. The other one is the victim.
    /// Under attack both tracks remain, and a silent attacker may then be anywhere.
    pub fn expire_tracks(&mut self, now_ms: Millis, is_under_attack: bool) {
        let Some(Attacker { track, first_fake_ms, .. }) = &mut self.attacker else { return };
        let [victim, attacker] = [&self.victim.arrivals, &track.arrivals];
        let attacker_interval_s =
            if attacker.count > 1 { attacker.typical_interval_s } else { 0.0 };
        let timeout_s = (TIMEOUT_INTERVALS * victim.typical_interval_s.max(attacker_interval_s))
            .clamp(MIN_TIMEOUT_S, MAX_TIMEOUT_S);
        let is_attacker_silent = compute_interval_s(attacker.last_ms, now_ms) > timeout_s;
        if is_under_attack {
            if is_attacker_silent && track.is_located() {
                *first_fake_ms = now_ms;
                Arc::make_mut(track).clear_location();
            }
        } else if is_attacker_silent {
            self.attacker = None;
        } else if compute_interval_s(victim.last_ms, now_ms) > MAX_TIMEOUT_S {
            self.victim = Arc::clone(track);
            self.attacker = None;
        }
    }

    pub fn get_track(&self, sender: Sender) -> Option<&Arc<Track>> {
        match sender {
            Sender::Victim => Some(&self.victim),
            Sender::Attacker => self.attacker.as_ref().map(|attacker| &attacker.track),
        }
    }

    pub fn get_track_mut(&mut self, sender: Sender) -> Option<&mut Arc<Track>> {
        self.iter_tracks_mut().nth(sender as usize)
    }

    pub fn iter_tracks(&self) -> impl Iterator<Item = &Arc<Track>> {
        Sender::BOTH.into_iter().filter_map(|sender| self.get_track(sender))
    }

    pub fn iter_tracks_mut(&mut self) -> impl Iterator<Item = &mut Arc<Track>> {
        let attacker = self.attacker.iter_mut().map(|attacker| &mut attacker.track);
        [&mut self.victim].into_iter().chain(attacker)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Victim,
    Attacker,
}

impl Sender {
    pub const BOTH: [Self; 2] = [Self::Victim, Self::Attacker];

    pub fn get_other(self) -> Self {
        match self {
            Self::Victim => Self::Attacker,
            Self::Attacker => Self::Victim,
        }
    }
}

/// Until an alert opens, the beam keeps a hypothesis without an attacker.
pub fn is_attack_confirmed(hypotheses: &[Hypothesis]) -> bool {
    hypotheses.iter().all(|hypothesis| hypothesis.attacker.is_some())
}

pub fn list_distinct_tracks(hypotheses: &[Hypothesis]) -> Vec<&Arc<Track>> {
    let mut tracks: Vec<&Arc<Track>> = Vec::with_capacity(2 * hypotheses.len());
    for track in hypotheses.iter().flat_map(Hypothesis::iter_tracks) {
        if !tracks.iter().any(|other| Arc::ptr_eq(other, track)) {
            tracks.push(track);
        }
    }
    tracks
}

/// A value for each of the distinct tracks of some hypotheses.
pub struct TrackTable<'a, T>(Vec<(&'a Arc<Track>, T)>);

impl<'a, T> FromIterator<(&'a Arc<Track>, T)> for TrackTable<'a, T> {
    fn from_iter<I: IntoIterator<Item = (&'a Arc<Track>, T)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<T> TrackTable<'_, T> {
    pub fn get(&self, track: &Arc<Track>) -> &T {
        let entry = self.0.iter().find(|(other, _)| Arc::ptr_eq(other, track));
        &entry.expect("the table has every track of its hypotheses").1
    }
}
