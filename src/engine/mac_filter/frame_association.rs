//! Extends the hypotheses with a located frame.

use std::sync::Arc;

use itertools::Itertools;

use super::beam::{BIRTH_MARGIN, Beam, Branch};
use super::hypothesis::{
    Hypothesis, Sender, TrackTable, is_attack_confirmed, list_distinct_tracks,
};
use super::observation::compute_interval_s;
use super::track::{Fit, Frame, Track};
use crate::engine::context::Context;
use crate::wire::Millis;

/// An attacker's birth is this much less likely, in nats, per factor of e in the victim's interval.
const BIRTH_INTERVAL_EXPONENT: f32 = 0.6;
/// The location score of a typical step.
const GOOD_LOCATION_SCORE: f32 = 3.0;
/// Among scattered fakes, the victim scores no more than this for a frame.
const MAX_CLUTTERED_SCORE: f32 = 4.0;
/// A fake within this many typical radii of the victim hardly moves it, so an attacker rarely jumps there.
const NEAR_FAKE_RADII: f32 = 2.5;
/// The log-odds against such a jump, per radius within that distance and at most.
const NEAR_FAKE_COST: f32 = 4.0;
/// A frame is an obvious fake if its location score is below this for the victim.
const OBVIOUS_FAKE_SCORE: f32 = -4.0;
/// The most that a hypothesis gains from other fakes in one interval of the victim. See [`limit_gains`].
const MAX_LEAD_PER_INTERVAL: f32 = 4.0;
/// A phone's first frame may have been an outlier, so a jump from it costs only this share.
const FIRST_JUMP_COST_SHARE: f32 = 0.25;

/// The likelihood of a frame for a transmitter that either continues its track or has jumped to
/// anywhere on the site.
struct Continuation {
    score: f32,
    jump_probability: f32,
}

impl Continuation {
    /// `jump_ratio` is the likelihood ratio of the frame after a jump.
    fn new(fit: &Fit, jump_prior: f32, jump_ratio: f32) -> Self {
        let continued =
            f32::from(fit.is_reachable) * (1.0 - jump_prior) * fit.compute_score().min(50.0).exp();
        Self {
            score: (continued + jump_prior * jump_ratio).ln(),
            jump_probability: jump_prior / (continued + jump_prior),
        }
    }

    /// `sender` must have a track in `hypothesis`.
    fn compute(
        hypothesis: &Hypothesis,
        sender: Sender,
        fits: &TrackTable<'_, Fit>,
        context: &Context,
    ) -> Self {
        let victim_fit = fits.get(&hypothesis.victim);
        match (sender, &hypothesis.attacker) {
            (Sender::Attacker, Some(attacker)) => {
                let near_cost = victim_fit
                    .distance_radii
                    .map_or(victim_fit.location_score.min(20.0), |radii| {
                        NEAR_FAKE_COST * (NEAR_FAKE_RADII - radii).min(1.0)
                    });
                let jump_ratio = (1.0 + near_cost.exp()).recip();
                let jump_prior =
                    if attacker.track.is_located() { attacker.relocation_probability } else { 1.0 };
                Self::new(fits.get(&attacker.track), jump_prior, jump_ratio)
            }
            _ => {
                let share = match (hypothesis.victim.arrivals.count, &hypothesis.attacker) {
                    (1, None) => FIRST_JUMP_COST_SHARE,
                    (_, None) => 1.0,
                    // The attacker explains a jump already.
                    (_, Some(_)) => 2.0,
                };
                // A fragment has no location to jump to.
                let jump_prior = f32::from(!victim_fit.is_fragment)
                    * (-share * context.parameters.jump_cost).exp();
                let mut continuation = Self::new(victim_fit, jump_prior, 1.0);
                // Some scattered fakes fit by chance. Accepting one loses the track, while missing a
                // genuine frame only delays it. A run of perfect fits must not outweigh a poor first one.
                let scatter = hypothesis
                    .attacker
                    .as_ref()
                    .map_or(0.0, |attacker| attacker.relocation_probability);
                let shortfall = (GOOD_LOCATION_SCORE - victim_fit.location_score).max(0.0);
                let excess = (continuation.score - MAX_CLUTTERED_SCORE).max(0.0);
                continuation.score -=
                    scatter.powi(2) * (context.parameters.clutter_weight * shortfall + excess);
                continuation
            }
        }
    }
}

/// The log-density of an attacker's first fake.
fn score_birth(victim: &Track, ts: Millis, context: &Context) -> f32 {
    let arrivals = &victim.arrivals;
    let interval_s = arrivals.typical_interval_s.max(compute_interval_s(arrivals.last_ms, ts));
    -context.parameters.birth_cost - BIRTH_INTERVAL_EXPONENT * interval_s.ln()
}

/// Returns the fit of `frame` if it continues `victim` so clearly that no birth would survive
/// pruning. This spares most phones the forest and the beam.
pub fn find_clear_fit(victim: &Track, frame: Frame<'_>, context: &Context) -> Option<Fit> {
    let fit = victim.compute_fit(frame, None, context);
    let ts = frame.observation.row.ts;
    let arrival_score = victim.arrivals.score_arrival(ts, context);
    let lead = fit.compute_score() + arrival_score - score_birth(victim, ts, context);
    (fit.is_reachable && lead > BIRTH_MARGIN + 1.0).then_some(fit)
}

/// Runs the forest once for all `tracks`.
pub fn compute_fits<'a>(
    tracks: impl Iterator<Item = &'a Track> + Clone,
    frame: Frame<'_>,
    context: &Context,
) -> Vec<Fit> {
    let pairs = tracks.clone().filter_map(|track| track.compute_features(frame)).collect();
    let mut all_log_odds = context.model.forest.predict_log_odds(pairs).into_iter();
    let compute_fit = |track: &Track| {
        let log_odds = track.is_located().then(|| all_log_odds.next()).flatten();
        track.compute_fit(frame, log_odds, context)
    };
    tracks.map(compute_fit).collect()
}

/// Whether a frame obviously belongs to the attacker of `best`: the victim fits it badly, and either
/// is still transmitting or fits it much worse than the attacker.
fn is_obvious_fake(best: &Hypothesis, ts: Millis, fits: &TrackTable<'_, Fit>) -> bool {
    best.attacker.as_ref().is_some_and(|attacker| {
        let [victim_score, attacker_score] =
            [&best.victim, &attacker.track].map(|track| fits.get(track).location_score);
        victim_score < OBVIOUS_FAKE_SCORE
            && (!best.is_victim_overdue(ts) || attacker_score > victim_score - OBVIOUS_FAKE_SCORE)
    })
}

/// Bounds what other hypotheses gain from a frame that the best one gives to its attacker, so that
/// sending faster earns nothing. Some hypothesis always fits an attacker's frames a little better, and
/// enough of them would otherwise pull the victim's track over. The bound is `max_lead` per interval
/// of the victim.
fn limit_gains(branches: &mut [[Branch; 2]], parents: &[Hypothesis], max_lead: f32, ts: Millis) {
    let best_gain = branches[0][Sender::Attacker as usize].score - parents[0].score;
    let victim_interval_s = parents[0].victim.arrivals.typical_interval_s;
    for branch in branches.as_flattened_mut() {
        let parent = &parents[branch.parent_index];
        let last_ms = parent.get_track(branch.sender).unwrap_or(&parent.victim).arrivals.last_ms;
        let max_gain = best_gain + max_lead * compute_interval_s(last_ms, ts) / victim_interval_s;
        branch.add_score((max_gain - (branch.score - parent.score)).min(0.0));
    }
}

/// The score of a frame for `best`, if it bounds the score for `rival`.
///
/// It does if `best` has one track, and has accepted a move that `rival` takes for an attack. Only the return of the old
/// track may revise that.
fn score_accepted_move(
    best: &Hypothesis,
    rival: &Hypothesis,
    ts: Millis,
    fits: &TrackTable<'_, Fit>,
    context: &Context,
) -> Option<f32> {
    let [new_score, old_score] =
        [best, rival].map(|hypothesis| fits.get(&hypothesis.victim).location_score);
    (best.attacker.is_none()
        && rival.may_be_move()
        && rival.is_victim_overdue(ts)
        && old_score < new_score)
        .then(|| Continuation::compute(best, Sender::Victim, fits, context).score)
}

pub fn associate_frame(parents: &[Hypothesis], frame: Frame<'_>, context: &Context) -> Beam {
    let ts = frame.observation.row.ts;
    let tracks = list_distinct_tracks(parents);
    let fits = compute_fits(tracks.iter().map(|track| &***track), frame, context);
    let fits: TrackTable<'_, Fit> = tracks.into_iter().zip(fits).collect();
    let is_obvious_fake = is_obvious_fake(&parents[0], ts, &fits);
    let is_under_attack = is_attack_confirmed(parents);

    let branches = parents.iter().enumerate().map(|(parent_index, parent)| {
        let max_score = score_accepted_move(&parents[0], parent, ts, &fits, context);
        // Steadiness tells two tracks apart. It says less about whether there are two transmitters,
        // because each signal mode of one device is steady too.
        let steadiness = parent.iter_tracks().map(|track| fits.get(track).signal.steadiness_score);
        let discount = match is_obvious_fake {
            true => 0.0,
            false => context.parameters.steadiness_discount * steadiness.fold(0.0, f32::max),
        };
        let overdue_cost =
            if is_under_attack { 0.0 } else { parent.compute_overdue_cost(ts, context) };
        Sender::BOTH.map(|sender| {
            let frame_score = match parent.get_track(sender) {
                Some(track) => {
                    let score = Continuation::compute(parent, sender, &fits, context).score;
                    score.min(max_score.unwrap_or(score))
                        + track.arrivals.score_arrival(ts, context)
                }
                None => score_birth(&parent.victim, ts, context),
            };
            let score = parent.score + frame_score - discount;
            let silence_score = (parent.get_track(sender.get_other()))
                .map_or(0.0, |track| track.arrivals.score_silence(ts, context));
            let current_score = score + silence_score - overdue_cost;
            let score = if sender == Sender::Victim { score - overdue_cost } else { score };
            let may_be_move = sender == Sender::Attacker
                && parent.may_be_move()
                && parent.get_track(sender).is_some_and(|track| fits.get(track).is_reachable);
            Branch {
                parent_index,
                sender,
                score,
                current_score,
                move_overdue_cost: may_be_move.then_some(overdue_cost),
            }
        })
    });

    let mut branches = branches.collect_vec();
    let [genuine, fake] = branches[0];
    if is_obvious_fake {
        limit_gains(&mut branches, parents, 0.0, ts);
    } else if parents[0].attacker.is_some() && fake.current_score > genuine.current_score {
        limit_gains(&mut branches, parents, MAX_LEAD_PER_INTERVAL, ts);
    }

    Beam::from_branches(parents, branches.into_iter(), |hypothesis, sender| {
        let jump_probability =
            Continuation::compute(hypothesis, sender, &fits, context).jump_probability;
        match (sender, &mut hypothesis.attacker) {
            (Sender::Attacker, Some(attacker)) => {
                attacker.is_reachable &= fits.get(&attacker.track).is_reachable;
                attacker.record_relocation(jump_probability);
                // A steady second track may be a signal mode of the victim. If it jumps, the victim may
                // have moved, whatever the two did before.
                if attacker.is_latest_outlier && !is_under_attack {
                    attacker.first_fake_ms = ts;
                    attacker.is_reachable = fits.get(&hypothesis.victim).is_reachable;
                }
            }
            (Sender::Victim, Some(attacker)) => attacker.victim_seen_ms = ts,
            (_, None) => {}
        }
        let Some(shared_track) = hypothesis.get_track_mut(sender) else {
            hypothesis.add_attacker(Track::from_frame(frame, context), context);
            return;
        };
        let fit = fits.get(shared_track);
        let track = Arc::make_mut(shared_track);
        if jump_probability > 0.5 {
            track.clear_location();
        }
        track.add_frame(frame, fit, context);
    })
}
