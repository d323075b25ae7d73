//! Finds the survey points that resemble a tuple, and compares the tuple with them AP by AP.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::traffic::RecentTuple;
use crate::model::normalize_rss;
use crate::sim::ReferencePoints;
use crate::site::{ApIndex, Scan, Survey};
use crate::stats::median;

/// A tuple is compared with the most similar points that have this many scans in total.
const MIN_MATCHED_SCANS: usize = 10;
const MIN_DETECTION_PROBABILITY: f32 = 0.6;
/// An AP's own area is where it is reliably detected, at most this far below its strongest RSS.
const OWN_AREA_MARGIN_DB: f32 = 12.0;
/// A weaker AP may be missed by a less sensitive receiver. It also stands for an AP that is not expected.
const WEAKEST_EXPECTED_DBM: f32 = -88.0;

/// The totals of some scans.
#[derive(Default)]
struct Fingerprint {
    scan_count: usize,
    /// By AP: the number of readings, and the sum of their dBm.
    sums: BTreeMap<ApIndex, (f32, f32)>,
}

impl Fingerprint {
    fn from_scans(scans: &[&Scan]) -> Self {
        let mut fingerprint = Self { scan_count: scans.len(), ..Self::default() };
        for reading in scans.iter().flat_map(|scan| &scan.readings) {
            fingerprint.add_readings(reading.ap, 1.0, reading.dbm.into());
        }
        fingerprint
    }

    fn add_readings(&mut self, ap: ApIndex, count: f32, dbm_sum: f32) {
        let sums = self.sums.entry(ap).or_default();
        *sums = (sums.0 + count, sums.1 + dbm_sum);
    }

    /// Yields each AP with its detection probability and its mean RSS.
    fn iter_signals(&self) -> impl Iterator<Item = (ApIndex, f32, f32)> {
        (self.sums.iter())
            .map(|(&ap, &(count, dbm_sum))| (ap, count / self.scan_count as f32, dbm_sum / count))
    }

    fn iter_reliable_signals(&self) -> impl Iterator<Item = (ApIndex, f32)> {
        (self.iter_signals()).filter_map(|(ap, probability, dbm)| {
            (probability >= MIN_DETECTION_PROBABILITY).then_some((ap, dbm))
        })
    }
}

/// One AP in one recent tuple, relative to the survey.
pub struct Comparison {
    pub phone_index: usize,
    pub slot: i64,
    /// Whether the survey reliably had the AP there.
    pub is_expected: bool,
    pub is_in_own_area: bool,
    /// The RSS, and its excess over the survey's without the tuple's gain. `None` if it is missing.
    pub reading: Option<(i8, f32)>,
}

pub struct FingerprintIndex {
    points: Vec<Fingerprint>,
    /// By AP: each point that has it, with the AP's component of the point's unit vector. It is empty
    /// for an AP that is not trusted.
    components: Vec<Vec<(usize, f32)>>,
    /// By AP: its highest mean RSS at a point.
    strongest_dbm: Vec<f32>,
}

/// The square root keeps the few strongest APs from deciding the similarity alone.
fn to_component(dbm: f32) -> f32 {
    normalize_rss(dbm as i8).sqrt()
}

impl FingerprintIndex {
    /// Tuples are matched by the APs that are `is_trusted`.
    pub fn new(survey: &Survey, is_trusted: impl Fn(ApIndex) -> bool) -> Self {
        let points = if survey.has_coordinates() {
            ReferencePoints::new(&survey.scans)
                .iter()
                .map(|it| Fingerprint::from_scans(&it.scans))
                .collect_vec()
        } else {
            let scans = survey.scans.iter().sorted_by_key(|scan| &scan.label).collect_vec();
            scans.chunk_by(|a, b| a.label == b.label).map(Fingerprint::from_scans).collect()
        };
        let mut components = vec![Vec::new(); survey.aps.len()];
        let mut strongest_dbm = vec![f32::MIN; survey.aps.len()];
        for (point_index, point) in points.iter().enumerate() {
            let vector = (point.iter_signals().filter(|&(ap, ..)| is_trusted(ap)))
                .map(|(ap, probability, dbm)| (ap, probability * to_component(dbm)))
                .collect_vec();
            let norm = vector.iter().map(|(_, value)| value * value).sum::<f32>().sqrt();
            for (ap, value) in vector {
                components[usize::from(ap)].push((point_index, value / norm));
            }
            for (ap, dbm) in point.iter_reliable_signals() {
                strongest_dbm[usize::from(ap)] = dbm.max(strongest_dbm[usize::from(ap)]);
            }
        }
        Self { points, components, strongest_dbm }
    }

    /// Merges the points with the highest cosine similarity.
    fn match_tuple(&self, tuple: &RecentTuple) -> Fingerprint {
        let mut similarities = vec![0.0_f32; self.points.len()];
        for reading in &tuple.readings {
            let value = to_component(reading.dbm.into());
            for &(point_index, component) in &self.components[usize::from(reading.ap)] {
                similarities[point_index] += value * component;
            }
        }
        let candidates = (similarities.iter().zip(&self.points))
            .filter(|&(&similarity, _)| similarity > 0.0)
            .k_largest_by_key(MIN_MATCHED_SCANS, |(similarity, _)| similarity.to_bits());
        let mut merged = Fingerprint::default();
        for (_, point) in candidates {
            merged.scan_count += point.scan_count;
            for (&ap, &(count, dbm_sum)) in &point.sums {
                merged.add_readings(ap, count, dbm_sum);
            }
            if merged.scan_count >= MIN_MATCHED_SCANS {
                break;
            }
        }
        merged
    }

    /// Returns one comparison for each AP that `tuple` has or should have.
    pub fn compare_tuple(&self, tuple: &RecentTuple) -> Vec<(ApIndex, Comparison)> {
        let expected: BTreeMap<_, _> = self.match_tuple(tuple).iter_reliable_signals().collect();
        let actual: BTreeMap<_, _> = tuple.readings.iter().map(|it| (it.ap, it.dbm)).collect();
        let differences_db =
            actual.iter().filter_map(|(ap, &dbm)| Some(f32::from(dbm) - expected.get(ap)?));
        let Some(gain_db) = median(differences_db) else { return Vec::new() };
        let compare_ap = |&ap: &ApIndex| {
            let expected_dbm = expected.get(&ap).copied();
            let expected_dbm = expected_dbm.filter(|dbm| dbm + gain_db >= WEAKEST_EXPECTED_DBM);
            let reference_dbm = expected_dbm.map_or(WEAKEST_EXPECTED_DBM, |dbm| dbm + gain_db);
            let min_own_area_dbm = self.strongest_dbm[usize::from(ap)] - OWN_AREA_MARGIN_DB;
            let comparison = Comparison {
                phone_index: tuple.phone_index,
                slot: tuple.slot,
                is_expected: expected_dbm.is_some(),
                is_in_own_area: expected_dbm.is_some_and(|dbm| dbm >= min_own_area_dbm),
                reading: actual.get(&ap).map(|&dbm| (dbm, f32::from(dbm) - reference_dbm)),
            };
            (ap, comparison)
        };
        expected.keys().merge(actual.keys()).dedup().map(compare_ap).collect()
    }
}
