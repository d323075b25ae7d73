//! A crowd of a given size, whose visitors tour the exhibits through the doors and stairs.

use std::f64::consts::TAU;

use rand::RngExt;

use super::exhibition::layout::{DOOR_WIDTH_M, DOOR_Y_M, ROOM_SIZE_M, STAIRS_X_M, STAIRS_Y_M};
use super::visitor::{Visitor, get_last_waypoint};
use super::{EXHIBITS, SeededRng, Waypoint, make_location};
use crate::site::Location;
use crate::wire::{MINUTE_MS, Millis};

/// The phone ID of visitor 0, which examples/portal tracks.
const PORTAL_PHONE: &str = "02:00:00:00:00:01";
/// Visitor 0 alternates between these indices of `EXHIBITS`: the eagle and the falcon.
const PORTAL_TOUR: [usize; 2] = [0, 3];
const PORTAL_DWELL_S: f64 = 30.0;
/// The first visitors never leave, so that each simulated spoofer always has a victim.
const PERMANENT_VISITOR_COUNT: usize = 3;

const ENTRANCE: Location = make_location(0, 1.0, DOOR_Y_M);
/// The signposted tour. Each entry is an index of `EXHIBITS` and its maximum dwell time in seconds.
const TOUR: [(usize, f64); 8] =
    [(0, 90.0), (1, 45.0), (2, 30.0), (3, 120.0), (7, 40.0), (6, 25.0), (5, 100.0), (4, 30.0)];
const MIN_DWELL_S: f64 = 5.0;
const REVERSE_TOUR_PROBABILITY: f64 = 0.25;
/// The probability of one more stop at an exhibit, before moving on to the next.
const STOP_PROBABILITY: f64 = 0.7;
const STAIRS_DURATION_MS: Millis = 12_000;

#[derive(Default)]
pub struct Crowd {
    pub visitors: Vec<Visitor>,
    admitted_count: usize,
}

impl Crowd {
    /// Removes the visitors whose route ended before `now_ms`, and admits new ones until there are
    /// `target_count`. Permanent visitors get a new route instead.
    pub fn update_visitors(&mut self, now_ms: Millis, target_count: usize, rng: &mut SeededRng) {
        let is_initial_crowd = self.visitors.is_empty();
        let permanent_count = PERMANENT_VISITOR_COUNT.min(self.visitors.len());
        for (visitor_number, visitor) in self.visitors[..permanent_count].iter_mut().enumerate() {
            let last_waypoint @ (end_ms, _) = get_last_waypoint(&visitor.route);
            if end_ms < now_ms {
                visitor.route = sample_route(visitor_number, last_waypoint, rng);
            }
        }
        self.visitors
            .extract_if(permanent_count.., |visitor| get_last_waypoint(&visitor.route).0 < now_ms)
            .for_each(drop);
        while self.visitors.len() < target_count.max(PERMANENT_VISITOR_COUNT) {
            self.admit_visitor(now_ms, is_initial_crowd, rng);
        }
    }

    /// With `starts_mid_route`, the route is shifted into the past by a random part of its
    /// duration. This spreads the initial crowd over the rooms.
    fn admit_visitor(&mut self, now_ms: Millis, starts_mid_route: bool, rng: &mut SeededRng) {
        let visitor_number = self.admitted_count;
        let mut route = sample_route(visitor_number, (now_ms, ENTRANCE), rng);
        if starts_mid_route {
            let elapsed_ms = rng.random_range(0..get_last_waypoint(&route).0 - now_ms);
            route.iter_mut().for_each(|(ts, _)| *ts -= elapsed_ms);
        }
        let phone = match visitor_number {
            0 => PORTAL_PHONE.into(),
            _ => format!("visitor-{visitor_number}"),
        };
        let scan_phase_ms = rng.random_range(0..MINUTE_MS);
        self.visitors.push(Visitor { phone, route, scan_phase_ms });
        self.admitted_count += 1;
    }
}

fn sample_route(visitor_number: usize, start: Waypoint, rng: &mut SeededRng) -> Vec<Waypoint> {
    let mut builder = RouteBuilder { route: vec![start], speed_mps: rng.random_range(0.7..1.1) };
    if visitor_number == 0 {
        for exhibit_index in PORTAL_TOUR {
            builder.visit_exhibit(exhibit_index, PORTAL_DWELL_S, rng);
        }
        return builder.route;
    }
    let mut tour = TOUR;
    if rng.random_bool(REVERSE_TOUR_PROBABILITY) {
        tour.reverse();
    }
    for (exhibit_index, max_dwell_s) in tour {
        while rng.random_bool(STOP_PROBABILITY) {
            builder.visit_exhibit(exhibit_index, rng.random_range(MIN_DWELL_S..max_dwell_s), rng);
        }
    }
    builder.navigate_to(ENTRANCE, rng);
    builder.route
}

struct RouteBuilder {
    route: Vec<Waypoint>,
    speed_mps: f32,
}

impl RouteBuilder {
    /// Walks to a random location near the exhibit, and stays there for `dwell_s`.
    fn visit_exhibit(&mut self, exhibit_index: usize, dwell_s: f64, rng: &mut SeededRng) {
        let (_, exhibit) = EXHIBITS[exhibit_index];
        let (sine, cosine) = rng.random_range(0.0..TAU).sin_cos();
        let distance_m = rng.random_range(2.0..8.5);
        let viewpoint = Location {
            x: exhibit.x + cosine * distance_m,
            y: exhibit.y + sine * distance_m,
            ..exhibit
        };
        self.navigate_to(viewpoint, rng);
        self.push_waypoint((dwell_s * 1000.0) as Millis, viewpoint);
    }

    /// Walks to `destination` by the nearer staircase and through the doorways.
    fn navigate_to(&mut self, destination: Location, rng: &mut SeededRng) {
        let origin = self.get_location();
        if origin.floor != destination.floor {
            let [low_x, high_x] = STAIRS_X_M;
            let stairs_x = if origin.x + destination.x > low_x + high_x { high_x } else { low_x };
            self.navigate_to(make_location(origin.floor, stairs_x, STAIRS_Y_M), rng);
            let stairs_exit = make_location(destination.floor, stairs_x, STAIRS_Y_M);
            self.push_waypoint(STAIRS_DURATION_MS, stairs_exit);
        }
        let [from_room, to_room] =
            [self.get_location(), destination].map(|location| (location.x / ROOM_SIZE_M) as u8);
        // Wall `n` separates rooms `n - 1` and `n`. At most one of the two ranges is non-empty.
        for wall_index in (from_room + 1..=to_room).chain((to_room + 1..=from_room).rev()) {
            let x = f64::from(wall_index) * ROOM_SIZE_M;
            let y = DOOR_Y_M + rng.random_range(-0.4..0.4) * DOOR_WIDTH_M;
            self.walk_straight_to(make_location(destination.floor, x, y));
        }
        self.walk_straight_to(destination);
    }

    fn walk_straight_to(&mut self, destination: Location) {
        let distance_m = self.get_location().distance_m(&destination);
        self.push_waypoint(1 + (1000.0 * distance_m / self.speed_mps) as Millis, destination);
    }

    fn push_waypoint(&mut self, duration_ms: Millis, location: Location) {
        let (last_ms, _) = get_last_waypoint(&self.route);
        self.route.push((last_ms + duration_ms, location));
    }

    fn get_location(&self) -> Location {
        get_last_waypoint(&self.route).1
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::sim::create_rng;
    use crate::sim::visitor::interpolate_waypoints;

    #[test]
    fn routes_keep_walking_speed_and_use_doors_and_stairs() {
        for seed in 0..100 {
            let route = sample_route(seed, (0, ENTRANCE), &mut create_rng(seed as u64, "route"));
            let (end_ms, _) = get_last_waypoint(&route);
            let locations = (0..end_ms).step_by(200).map(|ts| interpolate_waypoints(&route, ts));
            for (from, to) in locations.tuple_windows() {
                assert!(from.horizontal_distance_m(&to) < 0.25, "seed {seed}");
                if (from.x / ROOM_SIZE_M) as u8 != (to.x / ROOM_SIZE_M) as u8 {
                    assert!((to.y - DOOR_Y_M).abs() < DOOR_WIDTH_M / 2.0, "seed {seed}");
                }
                assert!(from.floor == to.floor || (to.y - STAIRS_Y_M).abs() < 0.25, "seed {seed}");
            }
        }
    }
}
