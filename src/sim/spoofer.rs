//! The motion of a MAC spoofer in the exhibition.

use std::ops::Range;

use rand::RngExt;

use super::exhibition::layout::{HALL_LENGTH_M, ROOM_SIZE_M};
use super::visitor::{Visitor, interpolate_waypoints};
use super::{MacAttack, SeededRng, make_location};
use crate::site::Location;
use crate::wire::Millis;

/// Scattered fakes come from beyond this distance. An attacker next to its victim is undetectable.
const MIN_SCATTERED_DISTANCE_M: f32 = 30.0;

pub struct Spoofer<'a> {
    pub attack: MacAttack,
    pub victim: &'a Visitor,
    pub attack_span: &'a Range<Millis>,
}

impl Spoofer<'_> {
    /// Returns the attacker's location at `ts`. A parked or walking attacker is on the victim's
    /// floor, at the end of the hall that is farther from the victim halfway through the attack.
    pub fn sample_location(&self, ts: Millis, rng: &mut SeededRng) -> Location {
        let Range { start: start_ms, end: end_ms } = *self.attack_span;
        let midpoint_ms = start_ms + (end_ms - start_ms) / 2;
        let victim_location = self.victim.get_location(midpoint_ms);
        let offset_from_far_wall = |offset_m, y| {
            let is_victim_at_low_x = victim_location.x < HALL_LENGTH_M / 2.0;
            let x = if is_victim_at_low_x { HALL_LENGTH_M - offset_m } else { offset_m };
            make_location(victim_location.floor, x, y)
        };
        match self.attack {
            MacAttack::Parked => offset_from_far_wall(6.0, 14.0),
            MacAttack::Walker => {
                let route = [
                    (start_ms, offset_from_far_wall(17.0, 7.0)),
                    (midpoint_ms, offset_from_far_wall(4.0, 14.0)),
                    (end_ms, offset_from_far_wall(12.0, 19.0)),
                ];
                interpolate_waypoints(&route, ts)
            }
            MacAttack::Scattered => sample_distant_location(&self.victim.get_location(ts), rng),
        }
    }
}

fn sample_distant_location(victim_location: &Location, rng: &mut SeededRng) -> Location {
    loop {
        let x = rng.random_range(0.0..HALL_LENGTH_M);
        let y = rng.random_range(0.0..ROOM_SIZE_M);
        let location = make_location(rng.random_range(0..=1), x, y);
        if location.distance_m(victim_location) > MIN_SCATTERED_DISTANCE_M {
            return location;
        }
    }
}
