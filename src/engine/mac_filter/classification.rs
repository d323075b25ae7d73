//! Passes a located tuple to the phone's tracker, and reports which of its records are fake.

use super::cluster_selection::Selection;
use super::hypothesis::Sender;
use super::observation::Observation;
use super::report_association::ReportSplit;
use super::track::Frame;
use crate::engine::context::Context;
use crate::engine::input::TupleHeader;
use crate::engine::state::Phone;

pub struct Classification {
    /// The tuple as the AP filter left it, or `None` if it cannot be located.
    pub selection: Option<Selection>,
    /// The victim's part of the tuple.
    pub genuine: Option<Observation>,
    /// How many of the tuple's records are fake.
    pub fake_count: u32,
    /// Whether the attacker's track has received any of its readings.
    pub has_fakes: bool,
}

/// Under attack, a tuple that cannot be located must not blank the victim's position.
fn classify_unlocated(header: &TupleHeader, phone: &Phone) -> Classification {
    let fake_count = if phone.incident.is_some() { header.record_count } else { 0 };
    Classification { selection: None, genuine: None, fake_count, has_fakes: false }
}

pub fn classify_frame(
    selection: Option<Selection>,
    header: &TupleHeader,
    phone: &mut Phone,
    context: &Context,
) -> Classification {
    let Some(selection) = selection else { return classify_unlocated(header, phone) };
    let mut is_fake = |observation: &Observation| {
        phone.tracker.add_frame(Frame { header, observation }, context) == Sender::Attacker
    };
    let is_other_fake = selection.other_transmitter.as_ref().is_some_and(&mut is_fake);
    let is_fake = is_fake(&selection.observation);
    Classification {
        genuine: (!is_fake).then(|| selection.observation.clone()),
        selection: Some(selection),
        fake_count: if is_fake { header.record_count } else { 0 },
        has_fakes: is_fake || is_other_fake,
    }
}

/// The tracker has already associated the tuple's reports, with `split` as the result.
pub fn classify_reports(
    split: Option<ReportSplit<Option<Observation>>>,
    selection: Option<Selection>,
    header: &TupleHeader,
    phone: &mut Phone,
    context: &Context,
) -> Classification {
    let ReportSplit { victim, attacker, fake_count } = match (split, &selection) {
        (Some(split), _) => split,
        (None, Some(Selection { observation, .. })) => {
            ReportSplit { victim: Some(observation.clone()), attacker: None, fake_count: 0 }
        }
        (None, None) => return classify_unlocated(header, phone),
    };
    for (sender, observation) in Sender::BOTH.into_iter().zip([&victim, &attacker]) {
        if let Some(observation) = observation {
            phone.tracker.locate_track(sender, Frame { header, observation }, context);
        }
    }
    Classification {
        selection,
        // `record_count` omits reports that an earlier tuple has counted.
        fake_count: if victim.is_some() {
            fake_count.min(header.record_count.saturating_sub(1))
        } else {
            header.record_count
        },
        genuine: victim,
        has_fakes: attacker.is_some(),
    }
}
