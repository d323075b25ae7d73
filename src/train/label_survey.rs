//! Gives a survey that has only labels the coordinates that training needs.
//!
//! The paths between labelled locations are not surveyed, but phones walk along them. If the
//! network did not know them, positions would jump and raise spoofing alerts. The paths therefore
//! get interpolated scans.

use anyhow::{Result, ensure};
use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::label_embedding::{MIN_SEPARATION_M, MISSING_AP_DBM, embed_labels};
use super::validation::{HELD_OUT_PHONE, TRAINING_PHONE};
use crate::sim::SeededRng;
use crate::site::{Location, Reading, Scan};

const MAX_LABELS: usize = 1000;
/// One in this many of a label's scans is held out: the last ones, because consecutive scans are
/// the most similar.
const HELD_OUT_DIVISOR: usize = 4;
/// For each of the training set and the held-out set.
const SCANS_PER_PATH_POINT: usize = 12;

/// One label's scans, moved to its synthetic location. Neither set is empty.
struct LabelScans {
    location: Location,
    training: Vec<Scan>,
    held_out: Vec<Scan>,
}

impl LabelScans {
    fn new(scans: &[&Scan], location: Location) -> Self {
        let copy_scans = |scans: &[&Scan], phone: &str| {
            scans
                .iter()
                .map(|&scan| Scan { location, phone: phone.into(), ..scan.clone() })
                .collect_vec()
        };
        if let [only_scan] = *scans {
            // The held-out copy has no label, so it does not count in the metrics.
            let unlabelled = Scan { label: None, ..only_scan.clone() };
            let held_out = copy_scans(&[&unlabelled], HELD_OUT_PHONE);
            return Self { location, training: copy_scans(scans, TRAINING_PHONE), held_out };
        }
        let (training, held_out) =
            scans.split_at(scans.len() - scans.len().div_ceil(HELD_OUT_DIVISOR));
        Self {
            location,
            training: copy_scans(training, TRAINING_PHONE),
            held_out: copy_scans(held_out, HELD_OUT_PHONE),
        }
    }
}

/// Returns unlabelled scans on the paths between labels, followed by `survey_scans` with synthetic
/// coordinates.
pub fn synthesize_coordinates(survey_scans: &[Scan], rng: &mut SeededRng) -> Result<Vec<Scan>> {
    let to_key = |scan: &Scan| (scan.location.level(), scan.label.clone());
    let sorted_scans =
        survey_scans.iter().sorted_by_key(|scan| (to_key(scan), scan.ts)).collect_vec();
    let groups =
        sorted_scans.chunk_by(|a, b| to_key(a) == to_key(b)).map(<[_]>::to_vec).collect_vec();
    ensure!(
        (2..=MAX_LABELS).contains(&groups.len()),
        "a survey by labels alone needs 2 to {MAX_LABELS} labels, but this has {}",
        groups.len()
    );
    let embedding = embed_labels(&groups, rng);
    let labels = groups
        .iter()
        .zip(&embedding.coordinates)
        .map(|(scans, &[x, y])| {
            LabelScans::new(scans, Location { x: x.into(), y: y.into(), ..scans[0].location })
        })
        .collect_vec();

    let mut occupied = labels.iter().map(|label| label.location).collect_vec();
    let mut scans = Vec::new();
    for &(start_index, end_index) in &embedding.edges {
        scans.extend(interpolate_path(
            &labels[start_index],
            &labels[end_index],
            &mut occupied,
            rng,
        ));
    }
    scans.extend(labels.into_iter().flat_map(|label| [label.training, label.held_out]).flatten());
    Ok(scans)
}

/// Generates scans at evenly spaced points between two labels. It skips points that are too close
/// to a location in `occupied`, and appends the others to it.
fn interpolate_path(
    start: &LabelScans,
    end: &LabelScans,
    occupied: &mut Vec<Location>,
    rng: &mut SeededRng,
) -> Vec<Scan> {
    let mut scans = Vec::new();
    let step_count =
        (start.location.horizontal_distance_m(&end.location) / MIN_SEPARATION_M) as usize;
    for fraction in (1..step_count).map(|step| step as f32 / step_count as f32) {
        // The point is on the floor of the nearer end.
        let location = if fraction < 0.5 {
            start.location.interpolate(&end.location, fraction)
        } else {
            end.location.interpolate(&start.location, 1.0 - fraction)
        };
        let is_too_close = |other: &Location| {
            other.level() == location.level()
                && other.horizontal_distance_m(&location) < 0.9 * MIN_SEPARATION_M
        };
        if occupied.iter().any(is_too_close) {
            continue;
        }
        occupied.push(location);
        for scan_sets in [[&start.training, &end.training], [&start.held_out, &end.held_out]] {
            for _ in 0..SCANS_PER_PATH_POINT {
                let [start_scan, end_scan] = scan_sets
                    .map(|scan_set| scan_set.choose(rng).expect("each scan set is non-empty"));
                let readings = interpolate_readings(start_scan, end_scan, fraction, rng);
                scans.push(Scan {
                    readings,
                    location,
                    phone: start_scan.phone.clone(),
                    ..Scan::default()
                });
            }
        }
    }
    scans
}

/// The readings at `fraction` of the way from `start` to `end`. An AP that only one of them has
/// becomes weaker and rarer towards the other.
fn interpolate_readings(
    start: &Scan,
    end: &Scan,
    fraction: f32,
    rng: &mut SeededRng,
) -> Vec<Reading> {
    let pairs = start.readings.iter().merge_join_by(&end.readings, |a, b| a.cmp_by_ap(b));
    let readings = pairs.filter_map(|pair| {
        let ap = pair.into_left().ap;
        let presence =
            f32::from(pair.has_left()) * (1.0 - fraction) + f32::from(pair.has_right()) * fraction;
        let to_dbm = |reading: &Reading| f32::from(reading.dbm);
        let (start_dbm, end_dbm) = pair.map_any(to_dbm, to_dbm).or(MISSING_AP_DBM, MISSING_AP_DBM);
        (rng.random::<f32>() < 2.0 * presence).then(|| Reading {
            ap,
            dbm: (start_dbm + (end_dbm - start_dbm) * fraction).round() as i8,
        })
    });
    readings.collect()
}
