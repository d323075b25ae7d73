//! Finds the locations where a survey has too little data.

use std::collections::HashSet;

use itertools::Itertools;

use crate::model::format_examples;
use crate::sim::ReferencePoints;
use crate::site::{BuildingNames, Location, Scan, Site, Survey, canonicalize_label};

pub const MIN_SCANS_PER_LOCATION: usize = 5;
pub const MIN_APS_PER_LOCATION: usize = 3;
/// Scans within this radius count towards a reference point.
const SCAN_RADIUS_M: f32 = 5.0;
/// A reference point with no other within this radius is isolated.
const ISOLATION_RADIUS_M: f32 = 10.0;

/// The survey's data for one label or reference point.
struct LocationCoverage {
    name: String,
    scan_count: usize,
    /// Distinct APs, counted up to [`MIN_APS_PER_LOCATION`].
    ap_count: usize,
    is_isolated: bool,
}

impl LocationCoverage {
    fn new<'a>(
        name: String,
        scans: impl Iterator<Item = &'a Scan> + Clone,
        is_isolated: bool,
    ) -> Self {
        let aps = scans.clone().flat_map(|scan| &scan.readings).map(|reading| reading.ap).unique();
        let ap_count = aps.take(MIN_APS_PER_LOCATION).count();
        Self { name, scan_count: scans.count(), ap_count, is_isolated }
    }
}

/// Returns one line of text per kind of gap, with examples of the affected locations.
pub fn find_coverage_gaps(survey: &Survey, site: &Site) -> Vec<String> {
    let coverages =
        if survey.has_coordinates() { measure_points(survey) } else { measure_labels(survey) };
    let format_matching = |has_gap: fn(&LocationCoverage) -> bool| {
        format_examples(
            coverages
                .iter()
                .filter(|coverage| has_gap(coverage))
                .map(|coverage| coverage.name.clone()),
        )
    };
    let surveyed_labels: HashSet<_> = survey
        .scans
        .iter()
        .filter_map(|scan| scan.label.as_ref())
        .unique()
        .map(|label| canonicalize_label(label))
        .collect();
    let unsurveyed_names = site
        .points
        .iter()
        .filter(|point| !surveyed_labels.contains(&canonicalize_label(&point.name)))
        .map(|point| format!("{:?}", point.name));
    let gaps = [
        (
            format!("fewer than {MIN_SCANS_PER_LOCATION} scans"),
            format_matching(|coverage| coverage.scan_count < MIN_SCANS_PER_LOCATION),
        ),
        (
            format!("fewer than {MIN_APS_PER_LOCATION} APs"),
            format_matching(|coverage| coverage.ap_count < MIN_APS_PER_LOCATION),
        ),
        (
            format!("no other point within {ISOLATION_RADIUS_M} m"),
            format_matching(|coverage| coverage.is_isolated),
        ),
        ("marked, but not surveyed".into(), format_examples(unsurveyed_names)),
    ];
    gaps.into_iter().filter_map(|(gap, examples)| Some(format!("{gap}: {}", examples?))).collect()
}

fn measure_labels(survey: &Survey) -> Vec<LocationCoverage> {
    let scans_by_label = survey.scans.iter().into_group_map_by(|scan| scan.label.as_deref());
    scans_by_label
        .into_iter()
        .sorted_by_key(|&(label, _)| label)
        .map(|(label, scans)| {
            LocationCoverage::new(
                format!("{:?}", label.unwrap_or_default()),
                scans.into_iter(),
                false,
            )
        })
        .collect()
}

fn measure_points(survey: &Survey) -> Vec<LocationCoverage> {
    let points = &ReferencePoints::new(&survey.scans);
    let coverages = points.iter().map(|point| {
        let iter_neighbours_within = |radius_m| {
            point.neighbours.iter().map(|&index| &points[index]).filter(move |neighbour| {
                neighbour.location.horizontal_distance_m(&point.location) <= radius_m
            })
        };
        let nearby_points = iter_neighbours_within(SCAN_RADIUS_M).chain([point]);
        LocationCoverage::new(
            format_location(&point.location, &survey.buildings),
            nearby_points.flat_map(|point| point.scans.iter().copied()),
            iter_neighbours_within(ISOLATION_RADIUS_M).next().is_none(),
        )
    });
    coverages.collect()
}

pub(super) fn format_location(location: &Location, buildings: &BuildingNames) -> String {
    let building = &buildings[usize::from(location.building)];
    format!("({:.1}, {:.1}) on {building}/{}", location.x, location.y, location.floor)
}
