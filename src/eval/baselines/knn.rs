//! The AP-spoofing paper's k-nearest-neighbour methods, with its parameters.

use itertools::Itertools;

use crate::site::{Location, Reading, Survey};

const NEIGHBOUR_COUNT: usize = 4;
const MIN_SHARED_APS: usize = 5;
const MAX_UNSHARED_APS: usize = 15;
/// The RSS of an AP that is absent from a scan.
const MISSING_AP_DBM: i32 = -105;

#[derive(Clone, Copy, PartialEq)]
pub enum KnnVariant {
    Plain,
    /// KNNSAP: a neighbour must share at least `MIN_SHARED_APS` with the query.
    SharedAps,
    /// KNNUAP: a neighbour may differ from the query in at most `MAX_UNSHARED_APS`.
    UnsharedAps,
    /// SFKNN: there is no prediction if the coverage areas of two of the query's APs are disjoint.
    SpatialFilter,
}

/// The circle that contains every surveyed reading of one AP.
#[derive(Clone, Copy)]
struct Coverage {
    centre: Location,
    radius_m: f32,
}

pub struct Knn<'a> {
    survey: &'a Survey,
    /// An inverted index. For each AP: the index of each scan that has it, and its signal level.
    scans_by_ap: Vec<Vec<(usize, i32)>>,
    /// For each scan: the squared norm of its signal levels.
    squared_norms: Vec<i32>,
    coverage_by_ap: Vec<Option<Coverage>>,
}

impl<'a> Knn<'a> {
    pub fn from_survey(survey: &'a Survey) -> Self {
        let mut scans_by_ap = vec![Vec::new(); survey.aps.len()];
        let mut squared_norms = vec![0; survey.scans.len()];
        for (scan_index, scan) in survey.scans.iter().enumerate() {
            for reading in &scan.readings {
                let level = to_signal_level(reading);
                scans_by_ap[usize::from(reading.ap)].push((scan_index, level));
                squared_norms[scan_index] += level.pow(2);
            }
        }
        let estimate_coverage = |entries: &Vec<(usize, i32)>| {
            let weighted_locations = entries
                .iter()
                .map(|&(scan_index, level)| (survey.scans[scan_index].location, level as f32));
            let centre = compute_centroid(weighted_locations.clone())?;
            let radius_m = weighted_locations
                .map(|(location, _)| location.horizontal_distance_m(&centre))
                .fold(0.0, f32::max);
            Some(Coverage { centre, radius_m })
        };
        let coverage_by_ap = scans_by_ap.iter().map(estimate_coverage).collect();
        Self { survey, scans_by_ap, squared_norms, coverage_by_ap }
    }

    /// Returns the neighbours' mean location, on their most frequent floor.
    pub fn predict_location(&self, query: &[Reading], variant: KnnVariant) -> Option<Location> {
        if variant == KnnVariant::SpatialFilter && self.has_disjoint_coverage(query) {
            return None;
        }
        let scans = &self.survey.scans;
        // The squared Euclidean distance minus the query's squared norm, which is the same for all.
        let mut distances = self.squared_norms.clone();
        let mut shared_ap_counts = vec![0; scans.len()];
        for reading in query {
            for &(scan_index, level) in &self.scans_by_ap[usize::from(reading.ap)] {
                distances[scan_index] -= 2 * level * to_signal_level(reading);
                shared_ap_counts[scan_index] += 1;
            }
        }
        let is_candidate = |&scan_index: &usize| {
            let shared_count = shared_ap_counts[scan_index];
            match variant {
                KnnVariant::SharedAps => shared_count >= MIN_SHARED_APS,
                KnnVariant::UnsharedAps => {
                    let total_count = query.len() + scans[scan_index].readings.len();
                    total_count - 2 * shared_count <= MAX_UNSHARED_APS
                }
                KnnVariant::Plain | KnnVariant::SpatialFilter => true,
            }
        };
        let neighbours = (0..scans.len())
            .filter(is_candidate)
            .k_smallest_by_key(NEIGHBOUR_COUNT, |&scan_index| (distances[scan_index], scan_index))
            .map(|scan_index| scans[scan_index].location)
            .collect_vec();
        let count_votes = |location: &&Location| {
            neighbours.iter().filter(|other| other.level() == location.level()).count()
        };
        // `max_by_key` returns the last maximum, so reversing lets the nearest neighbour win a tie.
        let Location { building, floor, .. } = *neighbours.iter().rev().max_by_key(count_votes)?;
        let centroid = compute_centroid(neighbours.iter().map(|&location| (location, 1.0)))?;
        Some(Location { building, floor, ..centroid })
    }

    fn has_disjoint_coverage(&self, query: &[Reading]) -> bool {
        let areas = query
            .iter()
            .filter_map(|reading| self.coverage_by_ap[usize::from(reading.ap)])
            .collect_vec();
        areas
            .iter()
            .cartesian_product(&areas)
            .any(|(a, b)| a.centre.horizontal_distance_m(&b.centre) > a.radius_m + b.radius_m)
    }
}

/// Returns the RSS in dB above `MISSING_AP_DBM`, and at least 1.
fn to_signal_level(reading: &Reading) -> i32 {
    (i32::from(reading.dbm) - MISSING_AP_DBM).max(1)
}

fn compute_centroid(weighted_locations: impl Iterator<Item = (Location, f32)>) -> Option<Location> {
    let (centroid, _) = weighted_locations.reduce(|(mean, weight_sum), (location, weight)| {
        (mean.interpolate(&location, weight / (weight_sum + weight)), weight_sum + weight)
    })?;
    Some(centroid)
}
