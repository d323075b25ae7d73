//! Detects that a phone has stopped moving.
//!
//! The fix of a stationary phone wanders, and shifts by metres when its owner turns round. So the
//! longer the fixes have stayed around one point, the further they must move to count as a walk.

use std::ops::Range;

use crate::model::Model;
use crate::site::Location;
use crate::wire::Millis;

/// A phone is settled once it has not moved for this long.
const MIN_SETTLED_MS: u32 = 4_000;
/// At first, a displacement of this many typical radii counts as a move. A slow walker exceeds it
/// before [`RAMP_MS`] starts.
const MIN_MOVE_RADII: f32 = 0.2;
/// Between these ages, that displacement grows by a multiple of the model's stationary spread.
const RAMP_MS: Range<f32> = 15_000.0..45_000.0;
const MAX_MOVE_SPREADS: f32 = 2.5;
/// For a model that has no stationary spread.
const DEFAULT_SPREAD_RADII: f32 = 0.35;
/// The time constants of the moving averages of the displacement, and of the anchor itself.
const DISPLACEMENT_TIME_CONSTANT_MS: f32 = 2_500.0;
const MAX_ANCHOR_TIME_CONSTANT_MS: u32 = 120_000;

#[derive(Clone, Debug, Default)]
pub struct Anchor {
    /// The mean x and y of the fixes since the last move.
    pub centre_m: [f64; 2],
    /// A short moving average of the fixes, relative to `centre_m`.
    pub displacement_m: [f32; 2],
    /// The time since the last move.
    pub age_ms: u32,
}

impl Anchor {
    pub fn new(location: &Location) -> Self {
        Self { centre_m: [location.x, location.y], ..Self::default() }
    }

    /// Adds a fix that is `elapsed_ms` after the previous one. Returns whether the phone is settled.
    pub fn observe_fix(&mut self, location: &Location, elapsed_ms: Millis, model: &Model) -> bool {
        let elapsed_ms = elapsed_ms.min(MAX_ANCHOR_TIME_CONSTANT_MS.into()) as u32;
        let is_settled = self.age_ms >= MIN_SETTLED_MS;
        let max_displacement_m = self.compute_max_displacement_m(model);
        self.age_ms = (self.age_ms + elapsed_ms).min(MAX_ANCHOR_TIME_CONSTANT_MS);
        let centre_weight = elapsed_ms as f32 / (self.age_ms + elapsed_ms).max(1) as f32;
        let weight = elapsed_ms as f32 / (elapsed_ms as f32 + DISPLACEMENT_TIME_CONSTANT_MS);
        for (axis, coordinate_m) in [location.x, location.y].into_iter().enumerate() {
            let offset_m = (coordinate_m - self.centre_m[axis]) as f32;
            self.displacement_m[axis] += weight * (offset_m - self.displacement_m[axis]);
            self.centre_m[axis] += f64::from(centre_weight * offset_m);
        }
        let [x, y] = self.displacement_m;
        let has_moved = x * x + y * y > max_displacement_m * max_displacement_m;
        if has_moved {
            *self = Self::new(location);
        }
        is_settled && !has_moved
    }

    fn compute_max_displacement_m(&self, model: &Model) -> f32 {
        let radius_m = model.calibration.typical_radius_m;
        let spread_m = model.stationary_spread_m.unwrap_or(DEFAULT_SPREAD_RADII * radius_m);
        let progress = (self.age_ms as f32 - RAMP_MS.start) / (RAMP_MS.end - RAMP_MS.start);
        MIN_MOVE_RADII * radius_m + progress.clamp(0.0, 1.0) * MAX_MOVE_SPREADS * spread_m
    }
}
