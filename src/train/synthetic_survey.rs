//! Simulates a survey for a site of which only the AP positions are known.
//!
//! Path loss follows ITU-R P.1238. The walls, the transmit power and the phones are unknown, so
//! each scan draws its own parameters, and the network learns only what holds for all of them.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};
use rand::RngExt;
use rand_distr::StandardNormal;

use super::validation::{HELD_OUT_PHONE, TRAINING_PHONE};
use crate::sim::SeededRng;
use crate::site::{ApIndex, Location, Reading, Scan, Site, Survey, intern_building};
use crate::stats::median;

const MIN_APS: usize = 3;
const RSS_AT_ONE_METRE_DBM: Range<f32> = -55.0..-28.0;
/// The loss per tenfold distance. P.1238 gives 22 for shops and 30 for offices.
const LOSS_PER_DECADE_DB: Range<f32> = 18.0..36.0;
/// P.1238 gives 4 to 15.
const FIRST_FLOOR_LOSS_DB: Range<f32> = 6.0..18.0;
const ADDITIONAL_FLOOR_LOSS_DB: f32 = 4.0;
/// Real walls attenuate neighbouring APs in a correlated way, which this simulation omits. On the
/// training files of three public sites, the radius needed this factor to reach its coverage.
pub const RADIUS_CORRECTION_FACTOR: f32 = 1.25;
/// Shadowing by walls and furniture. Training adds its own noise, so the held-out scans, which
/// calibrate the radius, get more here.
const TRAINING_SHADOWING_SIGMA_DB: f32 = 6.0;
const HELD_OUT_SHADOWING_SIGMA_DB: f32 = 10.0;
const SENSITIVITY_DBM: f32 = -92.0;
const MAX_RSS_DBM: f32 = -20.0;
const AP_HEIGHT_ABOVE_PHONE_M: f32 = 1.5;
/// Only this many nearest APs are simulated at a point.
const MAX_APS_PER_POINT: usize = 64;
/// The bounds of [`estimate_coverage_radius_m`].
const COVERAGE_RADIUS_M: Range<f32> = 5.0..25.0;
const GRID_STEPS_PER_RADIUS: f32 = 4.0;
/// The grid is coarsened to about this many points, but to no less than one step per radius.
const TARGET_POINT_COUNT: usize = 6000;
const TRAINING_SCANS_PER_POINT: usize = 12;
const HELD_OUT_SCANS_PER_POINT: usize = 3;

pub fn simulate_survey(site: &Site, rng: &mut SeededRng) -> Result<Survey> {
    let mut survey = Survey::default();
    let mut ap_locations = Vec::new();
    for ap in &site.aps {
        let Some((x, y)) = ap.x.zip(ap.y) else { continue };
        survey.aps.intern(&ap.name)?;
        let building = intern_building(&mut survey.buildings, &ap.building)?;
        ap_locations.push(Location { building, floor: ap.floor, x, y });
    }
    ensure!(
        ap_locations.len() >= MIN_APS,
        "with no survey, at least {MIN_APS} of the site's APs need `x` and `y`, but {} have them",
        ap_locations.len()
    );
    ensure!(
        !Location::are_likely_degrees(ap_locations.iter().copied()),
        "the APs' positions look like degrees; give them in metres"
    );
    survey.aps = survey.aps.with_aliases(site);

    for location in choose_scan_locations(&ap_locations) {
        let nearby_aps = (0..)
            .zip(&ap_locations)
            .filter(|(_, ap_location)| ap_location.building == location.building)
            .k_smallest_by_key(MAX_APS_PER_POINT, |(_, ap_location)| {
                ap_location.distance_m(&location).to_bits()
            })
            .sorted_by_key(|&(ap, _)| ap)
            .collect_vec();
        for (phone, scan_count, shadowing_sigma_db) in [
            (TRAINING_PHONE, TRAINING_SCANS_PER_POINT, TRAINING_SHADOWING_SIGMA_DB),
            (HELD_OUT_PHONE, HELD_OUT_SCANS_PER_POINT, HELD_OUT_SHADOWING_SIGMA_DB),
        ] {
            let scans = (0..scan_count)
                .map(|_| simulate_readings(&nearby_aps, &location, shadowing_sigma_db, rng))
                .filter(|readings| !readings.is_empty())
                .map(|readings| Scan {
                    readings,
                    location,
                    phone: phone.into(),
                    ..Scan::default()
                });
            survey.scans.extend(scans);
        }
    }
    Ok(survey)
}

fn choose_scan_locations(ap_locations: &[Location]) -> Vec<Location> {
    let radius_m = estimate_coverage_radius_m(ap_locations);
    let min_step_m = f64::from(radius_m / GRID_STEPS_PER_RADIUS);
    let max_point_count = list_grid_nodes(ap_locations, radius_m, min_step_m).len();
    let step_factor = (max_point_count as f32 / TARGET_POINT_COUNT as f32)
        .sqrt()
        .clamp(1.0, GRID_STEPS_PER_RADIUS);
    list_grid_nodes(ap_locations, radius_m, min_step_m * f64::from(step_factor))
}

/// How far phones are assumed to be from an AP at most: the median distance between an AP and its
/// third nearest neighbour, because APs are often mounted in pairs.
fn estimate_coverage_radius_m(ap_locations: &[Location]) -> f32 {
    let neighbour_distances = ap_locations.iter().filter_map(|ap| {
        let same_floor = ap_locations.iter().filter(|other| other.level() == ap.level());
        // The smallest distance is that of the AP to itself.
        same_floor
            .map(|other| other.horizontal_distance_m(ap))
            .k_smallest_by(4, f32::total_cmp)
            .last()
    });
    median(neighbour_distances)
        .unwrap_or_default()
        .clamp(COVERAGE_RADIUS_M.start, COVERAGE_RADIUS_M.end)
}

/// The nodes of a grid of `step_m` that are within `radius_m` of an AP, and within half of that of
/// the bounding box of their floor's APs.
fn list_grid_nodes(ap_locations: &[Location], radius_m: f32, step_m: f64) -> Vec<Location> {
    let margin_m = f64::from(radius_m) / 2.0;
    let radius_steps = (f64::from(radius_m) / step_m).ceil() as i64;
    let offsets = -radius_steps..=radius_steps;
    let aps_by_floor = ap_locations.iter().into_group_map_by(|ap| ap.level());
    let mut nodes = Vec::new();
    for (_, floor_aps) in aps_by_floor.iter().sorted_by_key(|&(level, _)| level) {
        let compute_bounds = |get_coordinate: fn(&Location) -> f64| {
            let extremes = floor_aps.iter().map(|ap| get_coordinate(ap)).minmax().into_option();
            extremes.map_or(0.0..0.0, |(min, max)| min - margin_m..max + margin_m)
        };
        let x_bounds = compute_bounds(|ap| ap.x);
        let y_bounds = compute_bounds(|ap| ap.y);
        let mut added = BTreeSet::new();
        for (&ap, column_offset, row_offset) in
            iproduct!(floor_aps, offsets.clone(), offsets.clone())
        {
            let column = (ap.x / step_m).round() as i64 + column_offset;
            let row = (ap.y / step_m).round() as i64 + row_offset;
            let node = Location { x: column as f64 * step_m, y: row as f64 * step_m, ..*ap };
            let is_in_bounds = x_bounds.contains(&node.x) && y_bounds.contains(&node.y);
            if is_in_bounds
                && node.horizontal_distance_m(ap) <= radius_m
                && added.insert((column, row))
            {
                nodes.push(node);
            }
        }
    }
    nodes
}

/// Simulates one scan at `location`, with random path loss parameters.
fn simulate_readings(
    aps: &[(ApIndex, &Location)],
    location: &Location,
    shadowing_sigma_db: f32,
    rng: &mut SeededRng,
) -> Vec<Reading> {
    let one_metre_dbm = rng.random_range(RSS_AT_ONE_METRE_DBM);
    let loss_per_decade_db = rng.random_range(LOSS_PER_DECADE_DB);
    let first_floor_loss_db = rng.random_range(FIRST_FLOOR_LOSS_DB);
    let simulate_reading = |&(ap, ap_location): &(ApIndex, &Location)| {
        let floor_count = ap_location.floor_difference(location);
        let floor_loss_db = if floor_count > 0.0 {
            first_floor_loss_db + ADDITIONAL_FLOOR_LOSS_DB * (floor_count - 1.0)
        } else {
            0.0
        };
        let distance_m = ap_location.distance_m(location).hypot(AP_HEIGHT_ABOVE_PHONE_M);
        let loss_db = loss_per_decade_db * distance_m.log10() + floor_loss_db;
        let dbm =
            one_metre_dbm - loss_db + shadowing_sigma_db * rng.sample::<f32, _>(StandardNormal);
        (dbm >= SENSITIVITY_DBM).then_some(Reading { ap, dbm: dbm.min(MAX_RSS_DBM) as i8 })
    };
    aps.iter().filter_map(simulate_reading).collect()
}
