//! A simulated visitor: a phone ID and a route of waypoints.

use itertools::Itertools;

use crate::site::Location;
use crate::wire::Millis;

/// A timestamp and the location at that time. Motion between two waypoints is linear.
pub type Waypoint = (Millis, Location);

pub struct Visitor {
    pub phone: String,
    /// In time order, and never empty.
    pub route: Vec<Waypoint>,
    /// The phone transmits at this time plus any multiple of the scan period.
    pub scan_phase_ms: Millis,
}

impl Visitor {
    pub fn get_location(&self, ts: Millis) -> Location {
        interpolate_waypoints(&self.route, ts)
    }
}

/// Returns the location at `ts`, or the last waypoint's once the route has ended. `route` must not
/// be empty.
pub fn interpolate_waypoints(route: &[Waypoint], ts: Millis) -> Location {
    match route.iter().tuple_windows().find(|(_, (arrival_ms, _))| ts < *arrival_ms) {
        Some((&(departure_ms, origin), &(arrival_ms, destination))) => {
            let fraction = (ts - departure_ms) as f32 / (arrival_ms - departure_ms) as f32;
            origin.interpolate(&destination, fraction)
        }
        None => get_last_waypoint(route).1,
    }
}

pub fn get_last_waypoint(route: &[Waypoint]) -> Waypoint {
    *route.last().expect("a route has at least one waypoint")
}
