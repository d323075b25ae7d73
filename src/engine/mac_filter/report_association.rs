//! Extends the hypotheses with the reports of a periodic feed, one at a time.
//!
//! Each AP reports only the last frame that it received, so one period mixes both transmitters. The
//! network cannot locate a single report. It is compared with each track's profile instead: with
//! the level at its own AP, and through the signal map with the levels at the others.

use std::slice;
use std::sync::Arc;

use super::beam::{Beam, Branch};
use super::hypothesis::{
    Attacker, Hypothesis, Sender, TrackTable, is_attack_confirmed, list_distinct_tracks,
};
use super::observation::compute_interval_s;
use super::profile::{SignalFit, Transmission, score_background};
use super::track::Track;
use crate::engine::context::Context;
use crate::engine::input::TupleHeader;
use crate::site::Reading;
use crate::wire::Millis;

/// Reports within this time of each other may be of one frame.
const SAME_FRAME_MS: Millis = 500;
/// The prior count of each sender in the Pólya urn of [`score_sender`].
const URN_PRIOR: f32 = 0.5;
/// Reports are not independent. With more APs than this, each counts for less, by this exponent.
const INDEPENDENT_AP_COUNT: f32 = 5.0;
const DEPENDENCE_EXPONENT: f32 = 0.56;
/// How often a transmitter moves so far that its levels say nothing any more.
const MOVES_PER_SECOND: f32 = 0.0002;
/// At this probability of such a move, the track forgets its levels.
const CERTAIN_MOVE_PROBABILITY: f32 = 0.9;
/// A transmitter's tuple has its levels of this many periods.
const TUPLE_PERIODS: f32 = 1.5;

/// Two transmitters seldom share a timestamp if a phone's timestamps are this far apart.
const MIN_SPARSE_INTERVAL_MS: Millis = 2_500;
/// The smoothing factor of [`Attacker::simultaneous_fraction`], per fake: at first, and in the long run.
const SIMULTANEITY_SMOOTHING: (f32, f32) = (0.15, 0.015);
/// If more of one timestamp's reports are fake, the rest are probably misclassified.
const MAX_MIXED_FAKE_FRACTION: f32 = 0.8;

/// By [`Sender`]: how many reports of the current timestamp a hypothesis gave to it.
pub type SenderCounts = [u16; 2];

/// A periodic tuple, divided according to the best hypothesis. At an AP that reported the other
/// transmitter, each has its expected level.
pub struct ReportSplit<T> {
    /// Empty if every report is fake.
    pub victim: T,
    pub attacker: T,
    pub fake_count: u32,
}

/// How a report compares with a track.
struct ReportFit {
    /// The log-likelihood ratio against a transmitter anywhere on the site.
    score: f32,
    signal: SignalFit,
    /// The new [`SignalProfile::move_probability`](super::SignalProfile::move_probability).
    move_probability: f32,
}

/// The log-probability that `sender` sent the frame that an AP reports, out of two transmitters.
/// Reports of one timestamp tend to have one sender, and more so the more of them have had it.
fn score_sender(sender: Sender, counts: SenderCounts) -> f32 {
    let counts = counts.map(|count| f32::from(count) + URN_PRIOR);
    (counts[sender as usize] / (counts[0] + counts[1])).ln()
}

/// How much one of the phone's reports counts.
fn compute_report_share(best: &Hypothesis) -> f32 {
    let ap_counts = best.iter_tracks().map(|track| track.profile.levels.len() as f32);
    (INDEPENDENT_AP_COUNT / ap_counts.fold(INDEPENDENT_AP_COUNT, f32::max))
        .powf(DEPENDENCE_EXPONENT)
}

fn compute_fits<'a>(
    parents: &'a [Hypothesis],
    report: Transmission<'_>,
    context: &Context,
) -> TrackTable<'a, ReportFit> {
    let parameters = &context.parameters;
    let background_score = score_background(report, context);
    let weight = parameters.report_weight * compute_report_share(&parents[0]);

    let compute_fit = |Track { profile, arrivals, .. }: &Track| {
        let signal = profile.compare(report, context);
        let map_score = profile.score_on_map(report, context);
        let stay_score = parameters.map_weight * (map_score - background_score)
            + signal.proximity_score
            + signal.steadiness_score;
        let elapsed_s = compute_interval_s(arrivals.last_ms, report.ts);
        let stay_prior = (1.0 - profile.move_probability) * (-MOVES_PER_SECOND * elapsed_s).exp();
        let ratio = stay_prior * (weight * stay_score).exp() + (1.0 - stay_prior);
        ReportFit { score: ratio.ln(), signal, move_probability: (1.0 - stay_prior) / ratio }
    };
    list_distinct_tracks(parents).into_iter().map(|track| (track, compute_fit(track))).collect()
}

/// `sender_counts` has one entry for each of `parents`.
pub fn associate_report(
    parents: &[Hypothesis],
    sender_counts: &[SenderCounts],
    (ts, reading): (Millis, Reading),
    header: &TupleHeader,
    context: &Context,
) -> Beam {
    let report = Transmission { ts, band: header.band, readings: slice::from_ref(&reading) };
    let fits = compute_fits(parents, report, context);
    let scale = compute_report_share(&parents[0]).sqrt();
    let sender_weight = scale * context.parameters.sender_weight;
    let distinct_margin = scale * context.parameters.distinct_margin;
    let is_under_attack = is_attack_confirmed(parents);
    let branches = parents.iter().enumerate().map(|(parent_index, parent)| {
        let overdue_cost =
            if is_under_attack { 0.0 } else { parent.compute_overdue_cost(ts, context) };
        Sender::BOTH.map(|sender| {
            let sender_score = match (&parent.attacker, sender) {
                (Some(_), _) => sender_weight * score_sender(sender, sender_counts[parent_index]),
                (None, Sender::Victim) => 0.0,
                (None, Sender::Attacker) => -context.parameters.report_birth_cost,
            };
            let score = parent.score
                + sender_score
                + parent.get_track(sender).map_or(0.0, |track| fits.get(track).score);
            let may_be_move = sender == Sender::Attacker && parent.may_be_move();
            Branch {
                parent_index,
                sender,
                score,
                current_score: score - overdue_cost,
                move_overdue_cost: may_be_move.then_some(overdue_cost),
            }
        })
    });

    let period_s = header.period_ms as f32 / 1000.0;
    let add_report = |track: &mut Track, signal: &SignalFit| {
        track.arrivals.record_report(ts, period_s);
        track.profile.update(report, signal, track.arrivals.typical_interval_s, context);
    };
    Beam::from_branches(parents, branches, |hypothesis, sender| {
        if let Some(attacker) = &mut hypothesis.attacker {
            let margin = fits.get(&hypothesis.victim).score - fits.get(&attacker.track).score;
            match sender {
                Sender::Victim if margin >= distinct_margin => attacker.victim_seen_ms = ts,
                Sender::Attacker if -margin >= distinct_margin => attacker.seen_ms = ts,
                _ => {}
            }
        }
        let Some(shared_track) = hypothesis.get_track_mut(sender) else {
            let mut track = Track::new(ts, context);
            add_report(&mut track, &SignalFit::default());
            hypothesis.add_attacker(track, context);
            return;
        };
        let fit = fits.get(shared_track);
        let track = Arc::make_mut(shared_track);
        track.profile.move_probability = fit.move_probability;
        if fit.move_probability > CERTAIN_MOVE_PROBABILITY {
            track.profile.levels.retain(|level| level.ts == ts);
            track.profile.move_probability = 0.0;
        }
        add_report(track, &fit.signal);
    })
}

fn count_reports(track: &Track, reports: &[(Millis, Reading)], header: &TupleHeader) -> usize {
    let is_latest_of_track = |&&(ts, reading): &&(Millis, Reading)| {
        track.profile.find_level(header.band, reading.ap).is_some_and(|level| level.ts == ts)
    };
    reports.iter().filter(is_latest_of_track).count()
}

/// The reports that may be of one frame.
pub fn group_by_time(reports: &[(Millis, Reading)]) -> impl Iterator<Item = &[(Millis, Reading)]> {
    reports.chunk_by(|(left_ms, _), (right_ms, _)| right_ms - left_ms < SAME_FRAME_MS)
}

/// Updates [`Attacker::simultaneous_fraction`] after `reports` have been associated. `previous_ms` is
/// the time of the last report before them.
pub fn record_simultaneous_fakes(
    attacker: &mut Attacker,
    reports: &[(Millis, Reading)],
    previous_ms: Millis,
    header: &TupleHeader,
) {
    let interval_ms = (header.ts - previous_ms) / group_by_time(reports).count().max(1) as Millis;
    // With one timestamp per period, it may be the time of a controller's batch. A phone's
    // first timestamp has no interval.
    let max_interval_ms = Millis::from(header.period_ms) * 9 / 10;
    let is_sparse =
        interval_ms == 0 || (MIN_SPARSE_INTERVAL_MS..max_interval_ms).contains(&interval_ms);
    let (initial_smoothing, min_smoothing) = SIMULTANEITY_SMOOTHING;
    let smoothing =
        (initial_smoothing / (attacker.track.arrivals.count + 1) as f32).max(min_smoothing);
    for group in group_by_time(reports) {
        let fake_count = count_reports(&attacker.track, group, header);
        let target = f32::from(
            is_sparse && fake_count as f32 <= MAX_MIXED_FAKE_FRACTION * group.len() as f32,
        );
        let old_weight = (1.0 - smoothing).powi(fake_count as i32);
        attacker.simultaneous_fraction =
            target + old_weight * (attacker.simultaneous_fraction - target);
    }
}

/// Returns `None` if `reports` are all the victim's, and cover at least half of its APs. Fewer are
/// the end of a transmission whose other reports fell into the previous tuple.
pub fn split_reports(
    hypothesis: &Hypothesis,
    reports: &[(Millis, Reading)],
    header: &TupleHeader,
) -> Option<ReportSplit<Vec<Reading>>> {
    let count_reports = |track: &Track| count_reports(track, reports, header) as u32;
    let list_readings = |Track { profile, arrivals, .. }: &Track| {
        let min_ts = arrivals.last_ms - (TUPLE_PERIODS * header.period_ms as f32) as Millis;
        let levels = profile.levels.iter().filter(|level| {
            level.band == header.band
                && (level.ts > min_ts || reports.iter().any(|(_, reading)| reading.ap == level.ap))
        });
        levels.map(|level| level.to_reading()).collect()
    };
    let victim: Vec<Reading> = list_readings(&hypothesis.victim);
    let attacker =
        hypothesis.get_track(Sender::Attacker).map(|track| (track, count_reports(track)));
    match attacker {
        Some((attacker, fake_count @ 1..)) => Some(ReportSplit {
            victim: if count_reports(&hypothesis.victim) > 0 { victim } else { Vec::new() },
            attacker: list_readings(attacker),
            fake_count,
        }),
        _ => (2 * reports.len() < victim.len()).then(|| ReportSplit {
            victim,
            attacker: Vec::new(),
            fake_count: 0,
        }),
    }
}
