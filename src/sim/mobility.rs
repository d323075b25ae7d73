//! A random-walk mobility model over reference points. Most surveys contain no walks.

use rand::RngExt;

use super::{ReferencePoints, SeededRng};

const STANDING_PROBABILITY: f32 = 0.25;
const RUNNING_PROBABILITY: f32 = 0.09;
/// Paths bend, so beyond about this duration displacement grows more slowly than time.
const STRAIGHT_PATH_S: f32 = 60.0;
/// The probability of taking the stairs to an adjacent floor: per second, and at most per step.
const STAIRS_PROBABILITY_PER_S: f32 = 0.004;
const MAX_STAIRS_PROBABILITY: f32 = 0.25;
/// The probability of a lift ride in one step.
const LIFT_PROBABILITY: f32 = 0.015;
const MIN_LIFT_S_PER_FLOOR: f32 = 1.5;
/// A floor change ends within this horizontal distance of its start, plus the step's displacement.
const MAX_FLOOR_CHANGE_OFFSET_M: f32 = 10.0;
/// The probability per second of a jump to a random point within reach at `MAX_JUMP_SPEED_MPS`.
const JUMP_PROBABILITY_PER_S: f32 = 0.003;
const MAX_JUMP_SPEED_MPS: f32 = 2.5;

pub fn sample_log_uniform(min: f32, max: f32, rng: &mut SeededRng) -> f32 {
    rng.random_range(min.ln()..max.ln()).exp()
}

/// Samples the straight-line distance that a person covers in `duration_s`.
fn sample_displacement_m(duration_s: f32, rng: &mut SeededRng) -> f32 {
    let speed_mps = match rng.random::<f32>() {
        draw if draw < STANDING_PROBABILITY => 0.0,
        draw if draw < STANDING_PROBABILITY + RUNNING_PROBABILITY => rng.random_range(1.8..5.0),
        _ => rng.random_range(0.1..1.6),
    };
    speed_mps * duration_s / (1.0 + duration_s / STRAIGHT_PATH_S).powf(0.3)
}

impl ReferencePoints<'_> {
    /// Samples the index of the point that a person at `point_index` reaches after `duration_s`.
    pub fn sample_next_point(
        &self,
        point_index: usize,
        duration_s: f32,
        rng: &mut SeededRng,
    ) -> usize {
        let displacement_m = sample_displacement_m(duration_s, rng);
        let origin = self[point_index].location;
        if rng.random::<f32>() < JUMP_PROBABILITY_PER_S * duration_s {
            let target_index = self.sample_point(rng);
            if self[target_index].location.distance_m(&origin) < MAX_JUMP_SPEED_MPS * duration_s {
                return target_index;
            }
        }
        let stairs_probability =
            (STAIRS_PROBABILITY_PER_S * duration_s).min(MAX_STAIRS_PROBABILITY);
        let floor_count = match rng.random::<f32>() {
            draw if draw < LIFT_PROBABILITY => {
                rng.random_range(1..=8).min((duration_s / MIN_LIFT_S_PER_FLOOR) as i16)
            }
            draw if draw < LIFT_PROBABILITY + stairs_probability => 1,
            _ => return self.sample_point_at_distance(point_index, displacement_m, rng),
        };
        let floor = origin.floor + if rng.random() { floor_count } else { -floor_count };
        let arrival_index = self.find_nearest_on_floor(point_index, floor).filter(|&index| {
            let offset_m = self[index].location.horizontal_distance_m(&origin);
            offset_m < MAX_FLOOR_CHANGE_OFFSET_M + displacement_m
        });
        let start_index = arrival_index.unwrap_or(point_index);
        self.sample_point_at_distance(start_index, displacement_m / 2.0, rng)
    }
}
