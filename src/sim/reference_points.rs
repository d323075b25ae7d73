//! A survey's scans grouped into reference points, for sampling by location.

use std::ops::{Deref, Range};

use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::SeededRng;
use crate::site::{Location, Scan};
use crate::stats::median;

/// Scans in the same grid square of this side length form one point.
const GRID_STEP_M: f64 = 0.25;
const MAX_NEIGHBOURS: usize = 12;
/// The neighbour search covers this many points on each side of a point, in order of x.
const NEIGHBOUR_SEARCH_SPAN: usize = 1000;
/// The number of random points on the floor that a search beyond the neighbours tries.
const DISTANT_CANDIDATE_COUNT: usize = 32;

/// A surveyed location and the scans that were taken there.
pub struct ReferencePoint<'a> {
    pub location: Location,
    pub scans: Vec<&'a Scan>,
    /// The indices of the nearest other points on the same floor, nearest first.
    pub neighbours: Vec<usize>,
    /// The indices of all points on the same floor.
    floor_range: Range<usize>,
}

/// Reference points, sorted by building, floor and x.
pub struct ReferencePoints<'a>(Vec<ReferencePoint<'a>>);

impl<'a> Deref for ReferencePoints<'a> {
    type Target = [ReferencePoint<'a>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a> ReferencePoints<'a> {
    pub fn new(scans: impl IntoIterator<Item = &'a Scan>) -> Self {
        let to_grid_key = |scan: &&Scan| {
            let [column, row] = [scan.location.x, scan.location.y]
                .map(|metres| (metres / GRID_STEP_M).round() as i64);
            (scan.location.level(), column, row)
        };
        let scans = scans.into_iter().sorted_by_key(to_grid_key).collect_vec();
        let groups = scans.chunk_by(|a, b| to_grid_key(a) == to_grid_key(b)).collect_vec();
        let build_point = |(index, point_scans): (usize, &&[&'a Scan])| {
            let location = point_scans[0].location;
            let level = location.level();
            let floor_range = groups.partition_point(|group| group[0].location.level() < level)
                ..groups.partition_point(|group| group[0].location.level() <= level);
            let search_range = floor_range.start.max(index.saturating_sub(NEIGHBOUR_SEARCH_SPAN))
                ..floor_range.end.min(index + NEIGHBOUR_SEARCH_SPAN);
            let neighbours = search_range
                .filter(|&other| other != index)
                .k_smallest_by_key(MAX_NEIGHBOURS, |&other| {
                    (groups[other][0].location.horizontal_distance_m(&location).to_bits(), other)
                })
                .collect();
            ReferencePoint { location, scans: point_scans.to_vec(), neighbours, floor_range }
        };
        Self(groups.iter().enumerate().map(build_point).collect())
    }

    /// Returns the index of a uniformly random point.
    pub fn sample_point(&self, rng: &mut SeededRng) -> usize {
        rng.random_range(0..self.len())
    }

    pub fn sample_scan(&self, point_index: usize, rng: &mut SeededRng) -> &'a Scan {
        self[point_index].scans.choose(rng).expect("a reference point has at least one scan")
    }

    /// Returns the index of a point on the floor of `point_index` whose distance from it is close
    /// to `distance_m`.
    pub fn sample_point_at_distance(
        &self,
        point_index: usize,
        distance_m: f32,
        rng: &mut SeededRng,
    ) -> usize {
        let origin = &self[point_index];
        let measure_distance_m =
            |index: usize| self[index].location.horizontal_distance_m(&origin.location);
        let is_beyond_neighbours = origin
            .neighbours
            .last()
            .is_some_and(|&farthest| measure_distance_m(farthest) < distance_m);
        let distant_count = if is_beyond_neighbours { DISTANT_CANDIDATE_COUNT } else { 0 };
        (0..distant_count)
            .map(|_| rng.random_range(origin.floor_range.clone()))
            .chain(origin.neighbours.iter().copied())
            .chain([point_index])
            .min_by_key(|&index| (measure_distance_m(index) - distance_m).abs().to_bits())
            .unwrap_or(point_index)
    }

    /// Returns the index of the point on `floor` that is horizontally nearest to `point_index`, or
    /// `None` if its building has no such floor. The lowest index wins a tie.
    pub fn find_nearest_on_floor(&self, point_index: usize, floor: i16) -> Option<usize> {
        let origin = &self[point_index].location;
        let level = (origin.building, floor);
        let first_index = self.partition_point(|point| point.location.level() < level);
        let first_point = self.get(first_index).filter(|point| point.location.level() == level)?;
        let floor_range = first_point.floor_range.clone();
        let split_index = first_index
            + self[floor_range.clone()].partition_point(|point| point.location.x < origin.x);

        let mut nearest_index = first_index;
        let mut nearest_m = f32::INFINITY;
        let mut leftwards = (first_index..split_index).rev();
        let mut rightwards = split_index..floor_range.end;
        for direction in [&mut leftwards as &mut dyn Iterator<Item = usize>, &mut rightwards] {
            for index in direction {
                let location = &self[index].location;
                // Points are sorted by grid square, so x is ordered only to within `GRID_STEP_M`.
                if (location.x - origin.x).abs() > f64::from(nearest_m) + 2.0 * GRID_STEP_M {
                    break;
                }
                let distance_m = location.horizontal_distance_m(origin);
                if (distance_m, index) < (nearest_m, nearest_index) {
                    nearest_m = distance_m;
                    nearest_index = index;
                }
            }
        }
        Some(nearest_index)
    }

    /// The median distance from a point to its nearest neighbour, or 1 if no point has one.
    pub fn median_spacing_m(&self) -> f32 {
        let spacings_m = self.iter().filter_map(|point| {
            let nearest = &self[*point.neighbours.first()?];
            Some(nearest.location.horizontal_distance_m(&point.location))
        });
        median(spacings_m).unwrap_or(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::{create_rng, make_location};

    #[test]
    fn find_nearest_on_floor_matches_exhaustive_search() {
        let rng = &mut create_rng(1, "points");
        // Coordinates in steps of 0.1 m produce ties, and points out of x order within a square.
        for (scan_count, extent_dm) in [(10, 5), (500, 40), (2000, 1000)] {
            let sample_scan = |scan_index: i16| {
                let [x, y] = [(); 2].map(|()| f64::from(rng.random_range(0..extent_dm)) / 10.0);
                Scan { location: make_location(scan_index % 2, x, y), ..Scan::default() }
            };
            let scans = (0..scan_count).map(sample_scan).collect_vec();
            let points = ReferencePoints::new(&scans);
            for (point_index, floor) in (0..points.len()).cartesian_product(0..3) {
                let origin = points[point_index].location;
                let expected =
                    points.iter().positions(|point| point.location.floor == floor).min_by_key(
                        |&index| points[index].location.horizontal_distance_m(&origin).to_bits(),
                    );
                assert_eq!(points.find_nearest_on_floor(point_index, floor), expected);
            }
        }
    }
}
