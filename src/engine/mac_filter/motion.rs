//! Where a transmitter is: a Kalman filter over its fixes, with heavy-tailed errors.

use std::f32::consts::TAU;

use super::observation::compute_interval_s;
use super::parameters::TrackerParameters;
use crate::model::{Fix, Model};
use crate::wire::Millis;

/// Of the bivariate Student's t distribution of a fix around its prediction.
const DEGREES_OF_FREEDOM: f32 = 4.0;
/// A larger radius than this many typical ones does not excuse a longer step. Otherwise an attacker
/// could move a phone with vague tuples.
const MAX_FIX_RADII: f32 = 1.5;
const FLOOR_CHANGES_PER_SECOND: f32 = 0.002;
/// A runner's.
const MAX_SPEED_MPS: f32 = 5.0;
/// Two positions on one floor are near each other within this many typical radii.
const NEAR_RADII: f32 = 1.6;

#[derive(Clone, Copy, Debug)]
pub struct PositionFilter {
    /// The latest fix, with the filtered x and y.
    pub fix: Fix,
    /// Of x, and of y.
    pub variance_m2: f32,
    pub ts: Millis,
}

fn compute_fix_variance_m2(fix: &Fix, model: &Model, parameters: &TrackerParameters) -> f32 {
    (parameters.fix_sigma_radii
        * fix.radius_m.min(MAX_FIX_RADII * model.calibration.typical_radius_m))
    .powi(2)
}

impl PositionFilter {
    pub fn new(fix: Fix, ts: Millis, model: &Model, parameters: &TrackerParameters) -> Self {
        Self { fix, variance_m2: compute_fix_variance_m2(&fix, model, parameters), ts }
    }

    pub fn is_near(&self, other: &Self, model: &Model) -> bool {
        let (first, second) = (&self.fix.location, &other.fix.location);
        first.level() == second.level()
            && first.horizontal_distance_m(second)
                <= NEAR_RADII * model.calibration.typical_radius_m
    }

    pub fn can_reach(&self, fix: &Fix, ts: Millis, model: &Model) -> bool {
        let distance_m = self.fix.location.distance_m(&fix.location);
        // The filter lags behind a runner, so this allows for twice the usual error.
        let error_m = 2.0 * (self.fix.radius_m + fix.radius_m);
        !model.has_coordinates()
            || distance_m <= error_m + MAX_SPEED_MPS * compute_interval_s(self.ts, ts)
    }

    fn predict_variance_m2(&self, ts: Millis, parameters: &TrackerParameters) -> f32 {
        self.variance_m2 + (parameters.speed_mps * compute_interval_s(self.ts, ts)).powi(2)
    }

    /// The log-likelihood ratio of `fix` at `ts`, against a transmitter anywhere on the site.
    pub fn score_fix(
        &self,
        fix: &Fix,
        ts: Millis,
        model: &Model,
        parameters: &TrackerParameters,
    ) -> f32 {
        let (from, to) = (&self.fix.location, &fix.location);
        let variance_m2 = self.predict_variance_m2(ts, parameters)
            + compute_fix_variance_m2(fix, model, parameters);
        let squared_sigmas = from.horizontal_distance_m(to).powi(2) / variance_m2;
        let horizontal_score = (model.cells.compute_area_m2() / (TAU * variance_m2)).max(1.0).ln()
            - (DEGREES_OF_FREEDOM / 2.0 + 1.0) * (squared_sigmas / DEGREES_OF_FREEDOM).ln_1p();
        if from.level() == to.level() {
            return horizontal_score;
        }
        let change_probability = (-parameters.floor_cost).exp()
            + FLOOR_CHANGES_PER_SECOND * compute_interval_s(self.ts, ts);
        horizontal_score
            + (change_probability.min(1.0) / from.floor_difference(to).max(1.0).powi(2)).ln()
    }

    pub fn update(&mut self, fix: Fix, ts: Millis, model: &Model, parameters: &TrackerParameters) {
        let previous = self.fix.location;
        let predicted_m2 = self.predict_variance_m2(ts, parameters);
        *self = Self::new(fix, ts, model, parameters);
        // A long step shows that the transmitter is faster than predicted.
        let step_variance_m2 = previous.horizontal_distance_m(&fix.location).powi(2) / 2.0;
        let predicted_m2 = predicted_m2.max(step_variance_m2 - 2.0 * self.variance_m2);
        // A point between two labels of an embedding may belong to an unrelated label.
        if model.has_coordinates() {
            let previous_weight = self.variance_m2 / (self.variance_m2 + predicted_m2);
            self.fix.location = fix.location.interpolate(&previous, previous_weight);
            self.variance_m2 *= 1.0 - previous_weight;
        }
    }
}
