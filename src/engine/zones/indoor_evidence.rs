//! Decides whether a phone is in the surveyed area at all.
//!
//! The network always answers with a surveyed location. Behind an outer wall, a phone has far fewer
//! and weaker readings than the survey had there. A phone in a pocket can have such a tuple too, but
//! not for long, so the evidence accumulates over a phone's tuples.

use crate::model::TupleFit;

/// A tuple counts against the phone by as much as its attenuation exceeds this, and otherwise for it.
const NEUTRAL_ATTENUATION_DB: f32 = 18.0;
/// That threshold rises by this, times the fraction of the expected APs that the tuple has.
const AP_COUNT_BONUS_DB: f32 = 10.0;
/// A tuple with this fraction of the expected APs is from indoors, however weak it is.
const MIN_INDOOR_AP_COUNT_RATIO: f32 = 0.5;
/// So is one with this many readings. On a site with hundreds of APs, a scan is often partial.
const MIN_INDOOR_AP_COUNT: usize = 10;
/// And so is one with this many readings at nearly their surveyed RSS. Its strongest APs are just gone.
const MIN_UNATTENUATED_AP_COUNT: usize = 4;
const MIN_UNATTENUATED_GAIN_DB: f32 = -6.0;
/// Between these two, the result is [`Whereabouts::Uncertain`]. One partial scan rarely gets below it.
const MAX_OUTSIDE_EVIDENCE_DB: i8 = -14;
const MIN_INDOOR_EVIDENCE_DB: i8 = 7;
/// These bound how long the result takes to change, after the phone has entered or left.
const MIN_EVIDENCE_DB: f32 = -20.0;
const MAX_EVIDENCE_DB: f32 = 30.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Whereabouts {
    Indoors,
    Uncertain,
    Outside,
}

/// In dB. Positive values are for a phone indoors.
#[derive(Clone, Copy, Debug, Default)]
pub struct IndoorEvidence(pub i8);

impl IndoorEvidence {
    pub fn add_tuple(&mut self, fit: &TupleFit) -> Whereabouts {
        let threshold_db = NEUTRAL_ATTENUATION_DB + AP_COUNT_BONUS_DB * fit.ap_count_ratio;
        let sum_db = f32::from(self.0) + threshold_db - fit.attenuation_db;
        self.0 = sum_db.clamp(MIN_EVIDENCE_DB, MAX_EVIDENCE_DB) as i8;
        let is_unattenuated =
            fit.ap_count >= MIN_UNATTENUATED_AP_COUNT && fit.gain_db >= MIN_UNATTENUATED_GAIN_DB;
        if is_unattenuated
            || fit.ap_count >= MIN_INDOOR_AP_COUNT
            || fit.ap_count_ratio >= MIN_INDOOR_AP_COUNT_RATIO
        {
            self.0 = self.0.max(MIN_INDOOR_EVIDENCE_DB);
        }
        match self.0 {
            ..=MAX_OUTSIDE_EVIDENCE_DB => Whereabouts::Outside,
            MIN_INDOOR_EVIDENCE_DB.. => Whereabouts::Indoors,
            _ => Whereabouts::Uncertain,
        }
    }
}
