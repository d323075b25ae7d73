//! The evidence that a second track is another transmitter.
//!
//! One honest device often has several signal modes: channels, antennas, bands, transmit powers. So
//! two tracks are an attack only if they stay further apart than such modes do.

use std::mem;

use super::frame_association::compute_fits;
use super::hypothesis::Attacker;
use super::observation::{Observation, compute_interval_s};
use super::track::{Frame, Track};
use crate::engine::context::Context;
use crate::engine::input::TupleHeader;
use crate::wire::Millis;

/// Bounds the evidence of one fake, so that no outlier suffices for an alert.
const MAX_EVIDENCE_STEP: f32 = 2.0;
/// An alert needs this much evidence. At its negative, the second track is a mode of the victim.
const ALERT_EVIDENCE: f32 = 5.0;
/// Bounds the part of the separation that comes from RSS alone, which a faulty radio can cause too.
const MAX_SIGNAL_SEPARATION: f32 = 4.5;
/// The fakes of a whole period count this much more than one frame.
const PERIOD_WEIGHT: f32 = 1.5;
/// One missed reading can move a fix far. So if a fake has no AP that the victim lacks, its location
/// counts for at most this, and its RSS must differ too.
const MAX_SUBSET_LOCATION_COST: f32 = 4.0;
/// One transmitter keeps at least this fraction of its APs from frame to frame.
const MIN_SHARED_FRACTION: f32 = 0.6;
/// Above this [`Attacker::simultaneous_fraction`], fakes are no evidence.
const MAX_SIMULTANEOUS_FRACTION: f32 = 0.5;
/// Fading lasts for seconds, so frames count in full only this far apart, and at least this fraction.
const INDEPENDENT_INTERVAL_S: f32 = 4.0;
const MIN_INDEPENDENCE: f32 = 0.15;

/// A genuine observation and a fake one.
#[derive(Clone, Debug)]
pub struct Conflict {
    pub genuine: Observation,
    pub fake: Observation,
}

impl Conflict {
    /// The speed that one transmitter would need to send both. An interval counts as at least 1 s.
    pub fn compute_speed_mps(&self) -> f32 {
        let Self { genuine, fake } = self;
        let interval_s = compute_interval_s(genuine.row.ts, fake.row.ts);
        genuine.fix.location.distance_m(&fake.fix.location) / interval_s.max(1.0)
    }
}

#[derive(Clone, Debug)]
pub struct Suspicion {
    pub first_fake_ms: Millis,
    /// A cumulative sum of how far the fakes' separation from the victim exceeds its threshold.
    pub evidence: f32,
    /// The genuine tuples since the latest fake.
    pub genuine_count: u32,
    /// Whether the history shows which of the transmitters is the victim.
    pub is_victim_known: bool,
    /// The pair with the highest implied speed.
    pub worst_conflict: Conflict,
    pub latest_fake: Observation,
}

/// The log-odds against one transmitter at the victim's location sending `fake`. Whether the victim
/// could have walked there is for the hypotheses to decide, so no time is allowed for that.
fn compute_separation(victim: &Track, fake: Frame<'_>, context: &Context) -> f32 {
    let mut simultaneous = fake.observation.clone();
    simultaneous.row.ts = victim.position.map_or(simultaneous.row.ts, |position| position.ts);
    let frame = Frame { observation: &simultaneous, ..fake };
    let fit = compute_fits([victim].into_iter(), frame, context)[0];
    let parameters = &context.parameters;
    let noise_db = victim.profile.noise_db.max(context.model.signal_statistics.noise_db);
    let excess_db = (fit.signal.shape_difference_db - noise_db).max(0.0);
    let max_location_cost =
        if fit.signal.shared_fraction == 1.0 { MAX_SUBSET_LOCATION_COST } else { f32::INFINITY };
    let distance_radii = fit.distance_radii.unwrap_or(1.0);
    // Other APs at the same location may be a second band. On a periodic feed, dividing the reports
    // gives the tracks different APs in any case.
    let unshared_fraction = match fit.distance_radii.filter(|_| fake.header.period_ms == 0) {
        Some(radii) => {
            radii.min(1.0) * (1.0 - fit.signal.shared_fraction / MIN_SHARED_FRACTION).max(0.0)
        }
        None => 0.0,
    };
    let signal_separation = parameters.separation_per_db * excess_db
        + parameters.unshared_separation * unshared_fraction;
    MAX_SIGNAL_SEPARATION.min(signal_separation)
        + max_location_cost.min(-fit.location_score)
        + parameters.distance_separation * (distance_radii - 1.0).min(1.0)
}

impl Suspicion {
    pub fn new(first_fake_ms: Millis, conflict: Conflict) -> Self {
        let latest_fake = conflict.fake.clone();
        Self {
            first_fake_ms,
            evidence: 0.0,
            genuine_count: 0,
            is_victim_known: false,
            worst_conflict: conflict,
            latest_fake,
        }
    }

    fn record_conflict(&mut self, genuine: Observation) {
        let conflict = Conflict { genuine, fake: self.latest_fake.clone() };
        if conflict.compute_speed_mps() > self.worst_conflict.compute_speed_mps() {
            self.worst_conflict = conflict;
        }
    }

    /// How much a fake frame at `ts` counts, given the previous one.
    fn compute_independence(&self, ts: Millis) -> f32 {
        let previous_ms = self.latest_fake.row.ts;
        let interval_s =
            if previous_ms == ts { f32::INFINITY } else { compute_interval_s(previous_ms, ts) };
        (interval_s / INDEPENDENT_INTERVAL_S).clamp(MIN_INDEPENDENCE, 1.0)
    }

    /// One transmitter's reports can split into two tracks too. A walker leaves a track behind, which
    /// lives on ambiguous reports, so both must have had distinct ones since the previous fakes.
    fn are_tracks_distinct(&self, attacker: &Attacker, header: &TupleHeader) -> bool {
        let (previous_ms, period_ms) = (self.latest_fake.row.ts, Millis::from(header.period_ms));
        let is_victim_distinct =
            previous_ms == header.ts || attacker.victim_seen_ms > previous_ms - period_ms / 2;
        let is_attacker_distinct = attacker.seen_ms > header.ts - period_ms
            && attacker.simultaneous_fraction <= MAX_SIMULTANEOUS_FRACTION;
        is_victim_distinct && is_attacker_distinct
    }

    pub fn record_fake(
        &mut self,
        victim: &Track,
        attacker: &Attacker,
        fake: Frame<'_>,
        context: &Context,
    ) {
        let is_cached_scan = self.evidence > 0.0
            && self.genuine_count == 0
            && self.latest_fake.row.readings == fake.observation.row.readings;
        if is_cached_scan {
            return;
        }
        let parameters = &context.parameters;
        let is_periodic = fake.header.period_ms > 0;
        let (threshold, rate, weight) = match is_periodic {
            true => (parameters.report_separation, 1.0, PERIOD_WEIGHT),
            false => {
                let independence = self.compute_independence(fake.header.ts);
                // Without a decay, a signal mode at the threshold would drift into an alert.
                self.evidence -= parameters.evidence_decay * independence * self.evidence.max(0.0);
                (parameters.min_separation, parameters.evidence_rate * independence, 1.0)
            }
        };
        // An occasional fake is more likely an outlier, so it must be further away.
        let rarity = parameters.rarity_per_tuple * mem::take(&mut self.genuine_count) as f32;
        let step = compute_separation(victim, fake, context) - threshold - rarity;
        let step = weight * (rate * step).clamp(-MAX_EVIDENCE_STEP, MAX_EVIDENCE_STEP);
        let is_ambiguous = match is_periodic {
            true => !self.are_tracks_distinct(attacker, fake.header),
            // On a small site, a few APs are all there are.
            false => {
                fake.header.may_be_partial
                    && 2 * fake.observation.row.readings.len() < context.model.aps.len()
            }
        };
        let step = if is_ambiguous { step.min(0.0) } else { step };
        self.evidence = (self.evidence + step).clamp(-ALERT_EVIDENCE, 2.0 * ALERT_EVIDENCE);
        self.latest_fake = fake.observation.clone();
        victim.get_latest().into_iter().for_each(|genuine| self.record_conflict(genuine));
    }

    pub fn record_genuine(&mut self, genuine: &Observation) {
        self.genuine_count = self.genuine_count.saturating_add(1);
        self.record_conflict(genuine.clone());
    }

    pub fn is_confirmed(&self) -> bool {
        self.evidence >= ALERT_EVIDENCE
    }

    pub fn is_refuted(&self) -> bool {
        self.evidence <= -ALERT_EVIDENCE
    }

    /// Whether the evidence is more than one frame can give.
    pub fn is_repeated(&self) -> bool {
        self.evidence > MAX_EVIDENCE_STEP
    }
}
