//! The radio model: log-distance path loss, floor attenuation, shadowing and noise.

use rand::RngExt;
use rand_distr::StandardNormal;

use crate::sim::SeededRng;
use crate::site::{Location, Reading};

pub const PATH_LOSS_DB_PER_DECADE: f32 = 32.0;
/// The RSS with no path loss.
const REFERENCE_DBM: f32 = -36.0;
const FLOOR_LOSS_DB: f32 = 12.0;
/// The amplitude of each shadowing wave.
const SHADOWING_DB: f32 = 2.0;
/// Each scan has one gain offset up to this size, common to all its readings.
const MAX_GAIN_OFFSET_DB: f32 = 3.0;
const NOISE_STD_DEV_DB: f32 = 2.5;
const SENSITIVITY_DBM: f32 = -88.0;
const SATURATION_DBM: f32 = -20.0;
/// The probability that a signal above `SENSITIVITY_DBM` is reported.
const DETECTION_PROBABILITY: f64 = 0.95;
/// An AP is mounted up to this far from its grid location, on each axis.
const MAX_MOUNTING_OFFSET_M: f64 = 3.0;

/// One AP's location and propagation pattern.
#[derive(Clone)]
pub struct Radio {
    pub location: Location,
    shadowing_waves: [ShadowingWave; 4],
}

/// A plane wave across the floor. A sum of these models the attenuation by walls and furniture.
#[derive(Clone)]
struct ShadowingWave {
    x_radians_per_m: f64,
    y_radians_per_m: f64,
    phase_radians: f64,
}

impl Radio {
    pub fn sample_near(grid_location: Location, rng: &mut SeededRng) -> Self {
        let mut sample_within = |limit: f64| rng.random_range(-limit..limit);
        let location = Location {
            x: grid_location.x + sample_within(MAX_MOUNTING_OFFSET_M),
            y: grid_location.y + sample_within(MAX_MOUNTING_OFFSET_M),
            ..grid_location
        };
        let shadowing_waves = [(); 4].map(|()| ShadowingWave {
            x_radians_per_m: sample_within(0.5),
            y_radians_per_m: sample_within(0.5),
            phase_radians: sample_within(3.2),
        });
        Self { location, shadowing_waves }
    }

    fn compute_mean_dbm(&self, phone_location: &Location) -> f32 {
        let Location { x, y, .. } = *phone_location;
        let shadowing: f64 = self
            .shadowing_waves
            .iter()
            .map(|wave| {
                (wave.x_radians_per_m * x + wave.y_radians_per_m * y + wave.phase_radians).sin()
            })
            .sum();
        let distance_m = self.location.distance_m(phone_location);
        let loss_db = PATH_LOSS_DB_PER_DECADE * (distance_m + 1.0).log10()
            + FLOOR_LOSS_DB * self.location.floor_difference(phone_location);
        REFERENCE_DBM - loss_db + SHADOWING_DB * shadowing as f32
    }
}

/// Samples the readings of one scan. A radio's index in `radios` is its AP index.
pub fn sample_readings(
    radios: &[Radio],
    phone_location: Location,
    rng: &mut SeededRng,
) -> Vec<Reading> {
    let gain_offset_db = rng.random_range(-MAX_GAIN_OFFSET_DB..MAX_GAIN_OFFSET_DB);
    let sample_reading = |(radio, ap): (&Radio, _)| {
        let noise_db = NOISE_STD_DEV_DB * rng.sample::<f32, _>(StandardNormal);
        let dbm = radio.compute_mean_dbm(&phone_location) + gain_offset_db + noise_db;
        (dbm >= SENSITIVITY_DBM && rng.random_bool(DETECTION_PROBABILITY))
            .then_some(Reading { ap, dbm: dbm.min(SATURATION_DBM) as i8 })
    };
    radios.iter().zip(0..).filter_map(sample_reading).collect()
}
