//! Uses a phone's history to decide which of a tuple's clusters, if any, is the phone's own.

use super::observation::Observation;
use super::track::Track;
use crate::engine::ap_filter::Confidence;
use crate::engine::input::TupleHeader;
use crate::engine::state::Phone;
use crate::model::{Model, compute_pair_features};
use crate::site::Reading;

/// The history decides between two clusters if their log-odds against the victim's latest tuple
/// differ by this much.
const MIN_LOG_ODDS_MARGIN: f32 = 1.0;
/// It does so with high confidence at this margin, if the better cluster also reaches
/// [`MIN_DECISIVE_LOG_ODDS`].
const DECISIVE_LOG_ODDS_MARGIN: f32 = 3.0;
const MIN_DECISIVE_LOG_ODDS: f32 = -3.0;
/// A cluster with suspect readings is not located if its fix's radius exceeds this.
const MAX_TAMPERED_RADII: f32 = 4.0;

/// A cluster of readings that the network has located on its own.
pub struct ObservedCluster {
    pub observation: Observation,
    pub suspects: Vec<Reading>,
}

/// A [`FilteredTuple`](crate::engine::ap_filter::FilteredTuple) with its non-empty clusters located.
pub struct ObservedTuple {
    pub header: TupleHeader,
    pub primary: Option<ObservedCluster>,
    pub secondary: Option<(ObservedCluster, Confidence)>,
}

/// What a tuple contributes to its phone's tracker.
pub struct Selection {
    pub observation: Observation,
    /// That `observation` is the right one of the tuple's clusters.
    pub confidence: Confidence,
    /// The other cluster, if it may be a second transmitter with the same phone ID.
    pub other_transmitter: Option<Observation>,
}

/// Returns the selection, or `None` if the tuple cannot be located reliably, and the readings to
/// report as suspects.
pub fn select_cluster(
    tuple: ObservedTuple,
    phone: &Phone,
    model: &Model,
) -> (Option<Selection>, Vec<Reading>) {
    let header = tuple.header;
    let Some(mut selected) = tuple.primary else { return (None, Vec::new()) };
    let mut confidence = Confidence::High;
    let mut other_transmitter = None;
    if let Some((mut other, signal_confidence)) = tuple.secondary {
        confidence = signal_confidence;
        if let Some(victim) = phone.tracker.find_victim(header.ts).and_then(Track::get_latest) {
            let clusters = [&selected.observation, &other.observation];
            let choice = compare_with_history(clusters, confidence, &victim, model);
            confidence = choice.confidence;
            if !choice.prefers_primary {
                std::mem::swap(&mut selected, &mut other);
            }
            // In a phone's own scan, a second cluster comes from cloned APs. APs that report
            // separately may instead have received two transmitters.
            if header.is_assembled && !other.suspects.is_empty() {
                other_transmitter = Some(other.observation);
            }
        }
    }

    let ObservedCluster { observation, suspects } = selected;
    let radii = observation.fix.radius_m / model.calibration.typical_radius_m;
    let is_unreliable =
        confidence == Confidence::Ambiguous || (!suspects.is_empty() && radii > MAX_TAMPERED_RADII);
    let selection = Selection { observation, confidence, other_transmitter };
    ((!is_unreliable).then_some(selection), suspects)
}

struct Choice {
    prefers_primary: bool,
    confidence: Confidence,
}

/// `clusters` is the primary and the secondary, which the AP filter ranked with `signal_confidence`.
fn compare_with_history(
    clusters: [&Observation; 2],
    signal_confidence: Confidence,
    victim: &Observation,
    model: &Model,
) -> Choice {
    let pairs = clusters.map(|cluster| {
        compute_pair_features(cluster.as_located_tuple(), victim.as_located_tuple())
    });
    let log_odds = model.forest.predict_log_odds(pairs.into());
    let margin = log_odds[0] - log_odds[1];
    if margin.abs() < MIN_LOG_ODDS_MARGIN {
        return Choice { prefers_primary: true, confidence: signal_confidence };
    }
    let prefers_primary = margin > 0.0;
    let is_decisive = margin.abs() >= DECISIVE_LOG_ODDS_MARGIN
        && log_odds[0].max(log_odds[1]) > MIN_DECISIVE_LOG_ODDS;
    let confirms_ap_filter = prefers_primary && signal_confidence == Confidence::High;
    let confidence =
        if is_decisive || confirms_ap_filter { Confidence::High } else { Confidence::Low };
    Choice { prefers_primary, confidence }
}
