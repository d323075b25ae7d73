//! Embeds labelled locations in a synthetic 2-D plane, so that similar signals are close together.

use std::collections::BTreeMap;

use itertools::{Itertools, iproduct};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::model::normalize_rss;
use crate::sim::SeededRng;
use crate::site::{ApIndex, Scan};

/// The RSS assumed for an AP without a reading.
pub const MISSING_AP_DBM: f32 = -95.0;
/// Roughly the indoor distance that changes the strong APs' RSS by 1 dB. With a larger value,
/// walking phones appear to jump and raise alerts. With a smaller one, attackers appear close
/// enough to pass as their victims.
const METRES_PER_DB: f32 = 0.8;
/// Locations further apart share so few APs that a path through other locations estimates their
/// distance better.
const MAX_DIRECT_DISTANCE_M: f32 = 25.0;
/// Even locations with identical signals need separate cells.
pub const MIN_SEPARATION_M: f32 = 4.0;
/// Several floors do not fit into one plane, so distances between floors get this weight.
const CROSS_FLOOR_WEIGHT: f32 = 0.02;
const DESCENT_ITERATIONS: usize = 30;
const SEPARATION_ITERATIONS: usize = 30;

pub struct LabelEmbedding {
    /// Each location's x and y, in synthetic metres.
    pub coordinates: Vec<[f32; 2]>,
    /// The index pairs of locations with no other between them. They form a connected graph.
    pub edges: Vec<(usize, usize)>,
}

/// A location's typical RSS in dBm, by AP.
type Fingerprint = BTreeMap<ApIndex, f32>;
type DistanceMatrix = Vec<Vec<f32>>;

/// Multidimensional scaling by stochastic gradient descent, on shortest-path signal distances.
pub fn embed_labels(scans_by_location: &[Vec<&Scan>], rng: &mut SeededRng) -> LabelEmbedding {
    let location_count = scans_by_location.len();
    let direct_distances = compute_direct_distances(scans_by_location);
    let edges = find_neighbour_edges(&direct_distances);
    let path_distances = compute_shortest_paths(&direct_distances, &edges);
    let diameter_m = path_distances.iter().flatten().copied().fold(MIN_SEPARATION_M, f32::max);

    let get_level = |index: usize| scans_by_location[index][0].location.level();
    let mut coordinates = (0..location_count)
        .map(|_| std::array::from_fn(|_| rng.random_range(0.0..diameter_m)))
        .collect_vec();
    let mut pairs = iter_index_pairs(location_count).collect_vec();
    for iteration in 0..DESCENT_ITERATIONS {
        // Pairs within this distance are corrected fully, and others in part. It decays to 1 m.
        let full_step_m = diameter_m
            * (1.0 / diameter_m).powf(iteration as f32 / (DESCENT_ITERATIONS - 1) as f32);
        pairs.shuffle(rng);
        for &(a, b) in &pairs {
            let target_m = path_distances[a][b];
            let weight = if get_level(a) == get_level(b) { 1.0 } else { CROSS_FLOOR_WEIGHT };
            let step_size = weight * (full_step_m / target_m).powi(2).min(1.0);
            adjust_distance(&mut coordinates, (a, b), |current_m| {
                current_m + step_size * (target_m - current_m)
            });
        }
    }
    pairs.retain(|&(a, b)| get_level(a) == get_level(b));
    for (_, &pair) in iproduct!(0..SEPARATION_ITERATIONS, &pairs) {
        adjust_distance(&mut coordinates, pair, |current_m| current_m.max(MIN_SEPARATION_M));
    }
    LabelEmbedding { coordinates, edges }
}

/// All `(a, b)` with `a < b < count`.
fn iter_index_pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(|b| (0..b).map(move |a| (a, b)))
}

/// The mean RSS per AP, faded towards [`MISSING_AP_DBM`] for APs that few of the scans contain.
fn compute_fingerprint(scans: &[&Scan]) -> Fingerprint {
    let rss_by_ap = scans
        .iter()
        .flat_map(|scan| &scan.readings)
        .map(|reading| (reading.ap, f32::from(reading.dbm).max(MISSING_AP_DBM)))
        .into_group_map();
    let max_count = rss_by_ap.values().map(Vec::len).max().unwrap_or(1) as f32;
    let compute_typical_dbm = |values_dbm: &[f32]| {
        let count = values_dbm.len() as f32;
        let mean_dbm = values_dbm.iter().sum::<f32>() / count;
        MISSING_AP_DBM + (mean_dbm - MISSING_AP_DBM) * (2.0 * count / max_count).min(1.0)
    };
    rss_by_ap.iter().map(|(&ap, values_dbm)| (ap, compute_typical_dbm(values_dbm))).collect()
}

/// The root mean square RSS difference, weighted towards strong APs and converted to metres.
fn compute_signal_distance_m(first: &Fingerprint, second: &Fingerprint) -> f32 {
    let mut squared_sum = 0.0;
    let mut total_weight = f32::MIN_POSITIVE;
    for entries in
        first.iter().merge_join_by(second, |(first_ap, _), (second_ap, _)| first_ap.cmp(second_ap))
    {
        let (first_dbm, second_dbm) =
            entries.map_any(|(_, &dbm)| dbm, |(_, &dbm)| dbm).or(MISSING_AP_DBM, MISSING_AP_DBM);
        let weight = normalize_rss(first_dbm.max(second_dbm) as i8).sqrt();
        squared_sum += weight * (first_dbm - second_dbm).powi(2);
        total_weight += weight;
    }
    (METRES_PER_DB * (squared_sum / total_weight).sqrt()).max(MIN_SEPARATION_M)
}

fn compute_direct_distances(scans_by_location: &[Vec<&Scan>]) -> DistanceMatrix {
    let fingerprints =
        scans_by_location.iter().map(|scans| compute_fingerprint(scans)).collect_vec();
    let mut distances = vec![vec![0.0; fingerprints.len()]; fingerprints.len()];
    for (a, b) in iter_index_pairs(fingerprints.len()) {
        let distance_m = compute_signal_distance_m(&fingerprints[a], &fingerprints[b]);
        distances[a][b] = distance_m;
        distances[b][a] = distance_m;
    }
    distances
}

/// The relative neighbourhood graph: the pairs for which no third location is closer to both.
fn find_neighbour_edges(distances: &DistanceMatrix) -> Vec<(usize, usize)> {
    let is_edge = |&(a, b): &(usize, usize)| {
        distances[a]
            .iter()
            .zip(&distances[b])
            .all(|(from_a, from_b)| from_a.max(*from_b) >= distances[a][b])
    };
    iter_index_pairs(distances.len()).filter(is_edge).collect()
}

/// Floyd-Warshall over `edges` and the pairs within [`MAX_DIRECT_DISTANCE_M`].
fn compute_shortest_paths(
    direct_distances: &DistanceMatrix,
    edges: &[(usize, usize)],
) -> DistanceMatrix {
    let mut paths = direct_distances.clone();
    for distance_m in paths.iter_mut().flatten() {
        if *distance_m > MAX_DIRECT_DISTANCE_M {
            *distance_m = f32::INFINITY;
        }
    }
    for &(a, b) in edges {
        paths[a][b] = direct_distances[a][b];
        paths[b][a] = direct_distances[a][b];
    }
    for via_index in 0..paths.len() {
        let via_row = paths[via_index].clone();
        for row in &mut paths {
            let to_via_m = row[via_index];
            for (path_m, from_via_m) in row.iter_mut().zip(&via_row) {
                *path_m = path_m.min(to_via_m + from_via_m);
            }
        }
    }
    paths
}

/// Moves locations `a` and `b` symmetrically, to the distance that `compute_target_m` returns for
/// their current distance.
fn adjust_distance(
    coordinates: &mut [[f32; 2]],
    (a, b): (usize, usize),
    compute_target_m: impl Fn(f32) -> f32,
) {
    let [dx, dy] = [0, 1].map(|axis| coordinates[b][axis] - coordinates[a][axis]);
    let current_m = (dx * dx + dy * dy).sqrt().max(1e-3);
    let fraction = (current_m - compute_target_m(current_m)) / current_m / 2.0;
    coordinates[a] = [coordinates[a][0] + fraction * dx, coordinates[a][1] + fraction * dy];
    coordinates[b] = [coordinates[b][0] - fraction * dx, coordinates[b][1] - fraction * dy];
}
