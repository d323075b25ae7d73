//! What each AP is expected to receive from a transmitter, learned from its own readings.
//!
//! The residuals of new readings are compared under three models. A *steady* transmitter repeats
//! its levels up to noise. One that has turned or moved a little has new *fading* at every AP. An
//! unrelated transmitter differs as much as two locations of the site do.

use itertools::{EitherOrBoth, Itertools};
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::observation::compute_interval_s;
use crate::engine::context::Context;
use crate::model::SignalStatistics;
use crate::site::{ApIndex, Reading};
use crate::wire::{Band, Millis};

/// Of the Student's t distribution of a residual.
const DEGREES_OF_FREEDOM: f32 = 7.0;
/// That a steady transmitter's levels change from one transmission to the next, however soon.
const CHANGE_PROBABILITY: f32 = 0.08;
/// The smoothing factor and the minimum of [`SignalProfile::noise_db`].
const NOISE_SMOOTHING: f32 = 0.04;
const MIN_NOISE_DB: f32 = 1.5;
/// [`SignalFit::shape_difference_db`] needs this many APs, and clips each residual to this.
const MIN_SHAPE_APS: usize = 3;
const MAX_SHAPE_RESIDUAL_DB: f32 = 14.0;
/// A level expires after this many intervals without a reading.
const MAX_AGE_INTERVALS: f32 = 5.0;

/// The expected RSS at one AP.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub ap: ApIndex,
    pub band: Option<Band>,
    pub dbm: f32,
    /// The time of the latest reading.
    pub ts: Millis,
}

impl Level {
    pub fn sort_key(&self) -> (Option<Band>, ApIndex) {
        (self.band, self.ap)
    }

    pub fn to_reading(self) -> Reading {
        Reading { ap: self.ap, dbm: self.dbm.round() as i8 }
    }
}

/// Readings of one transmission: a frame, or a single reading of a periodic feed.
#[derive(Clone, Copy)]
pub struct Transmission<'a> {
    pub ts: Millis,
    pub band: Option<Band>,
    /// Sorted by AP.
    pub readings: &'a [Reading],
}

/// How a transmission compares with a profile. All fields are 0 if they share no AP.
#[derive(Clone, Copy, Debug, Default)]
pub struct SignalFit {
    /// The log-likelihood ratio of new fading against an unrelated transmitter.
    pub proximity_score: f32,
    /// What the possibility of a steady transmitter adds to that. It is negative after a change.
    pub steadiness_score: f32,
    pub steady_probability: f32,
    /// The RMS of the residuals, without their common gain.
    pub residual_db: f32,
    /// The same, made robust against a fault at one AP. It is 0 if too few APs are shared.
    pub shape_difference_db: f32,
    /// The time since the shared APs' latest readings, on average.
    pub age_s: f32,
    /// The fraction of the transmission's APs that the profile has.
    pub shared_fraction: f32,
}

#[derive(Clone, Debug)]
pub struct SignalProfile {
    /// Sorted by [`Level::sort_key`].
    pub levels: ThinVec<Level>,
    /// The typical residual of this transmitter. Walking and channel hopping raise it.
    pub noise_db: f32,
    /// On a periodic feed: that the transmitter has left the location of most of `levels`.
    pub move_probability: f32,
}

/// Up to a constant per residual.
fn compute_log_density(residuals_db: &[f32], sigma_db: f32) -> f32 {
    let scale = (DEGREES_OF_FREEDOM * sigma_db * sigma_db).recip();
    // One logarithm serves a whole chunk, whose product cannot overflow.
    let log_kernels = residuals_db.chunks(64).map(|chunk| {
        chunk.iter().map(|db| f64::from(1.0 + scale * db * db)).product::<f64>().ln() as f32
    });
    -(DEGREES_OF_FREEDOM + 1.0) / 2.0 * log_kernels.sum::<f32>()
        - residuals_db.len() as f32 * sigma_db.ln()
}

/// [`SignalProfile::score_on_map`] for a transmitter anywhere on the site.
pub fn score_background(report: Transmission<'_>, context: &Context) -> f32 {
    SignalProfile::new(0.0).score_on_map(report, context)
}

impl SignalProfile {
    pub fn new(noise_db: f32) -> Self {
        Self { levels: ThinVec::new(), noise_db: noise_db.max(MIN_NOISE_DB), move_probability: 0.0 }
    }

    pub fn find_level(&self, band: Option<Band>, ap: ApIndex) -> Option<&Level> {
        let index = self.levels.binary_search_by_key(&(band, ap), Level::sort_key).ok()?;
        Some(&self.levels[index])
    }

    fn iter_pairs<'a>(
        &'a self,
        transmission: Transmission<'a>,
    ) -> impl Iterator<Item = EitherOrBoth<&'a Level, &'a Reading>> {
        self.levels.iter().merge_join_by(transmission.readings, move |level, reading| {
            level.sort_key().cmp(&(transmission.band, reading.ap))
        })
    }

    pub fn compare(&self, transmission: Transmission<'_>, context: &Context) -> SignalFit {
        let Context { model, parameters, .. } = context;
        let mut residuals_db = SmallVec::<f32, 64>::new();
        let mut age_sum_s = 0.0;
        for (level, reading) in self.iter_pairs(transmission).filter_map(EitherOrBoth::both) {
            residuals_db.push(f32::from(reading.dbm) - level.dbm);
            age_sum_s += compute_interval_s(level.ts, transmission.ts);
        }
        if residuals_db.is_empty() {
            return SignalFit::default();
        }
        let count = residuals_db.len() as f32;
        // A change of transmit power shifts all readings of a frame alike.
        let gain_db = (residuals_db.iter().sum::<f32>() / count) * (1.0 - count.recip().powi(2));
        residuals_db.iter_mut().for_each(|residual_db| *residual_db -= gain_db);

        let age_s = age_sum_s / count;
        let fading_db = model.signal_statistics.fading_db;
        let site_db = (parameters.site_sigma * model.signal_statistics.site_db).max(fading_db);
        let correlation = (-age_s / parameters.decorrelation_s).exp();
        let fading_db = fading_db.max(self.noise_db);
        let fading_db = site_db - (site_db - fading_db) * correlation;
        // The residuals of one frame are not independent.
        let [steady, faded, unrelated] = [self.noise_db, fading_db, site_db]
            .map(|sigma_db| compute_log_density(&residuals_db, sigma_db) / count.sqrt());
        let prior = (1.0 - CHANGE_PROBABILITY) * (-age_s / parameters.steady_s).exp();
        let steady_ratio = prior * (steady - faded).exp();
        let ratio = steady_ratio + 1.0 - prior;
        let compute_rms_db = |max_db: f32| {
            (residuals_db.iter().map(|db| db.abs().min(max_db).powi(2)).sum::<f32>() / count).sqrt()
        };
        SignalFit {
            proximity_score: faded - unrelated,
            steadiness_score: ratio.ln(),
            steady_probability: steady_ratio / ratio,
            residual_db: compute_rms_db(f32::INFINITY),
            shape_difference_db: if residuals_db.len() >= MIN_SHAPE_APS {
                compute_rms_db(MAX_SHAPE_RESIDUAL_DB)
            } else {
                0.0
            },
            age_s,
            shared_fraction: count / transmission.readings.len() as f32,
        }
    }

    /// The log-likelihood of a single reading, according to the signal map and the other APs' levels.
    pub fn score_on_map(&self, report: Transmission<'_>, context: &Context) -> f32 {
        let Context { model, parameters, .. } = context;
        let (ts, reading) = (report.ts, report.readings[0]);
        let levels = self.levels.iter().filter(|level| level.ap != reading.ap);
        let weighted_readings = levels.map(|level| {
            let decay = (-compute_interval_s(level.ts, ts) / parameters.map_memory_s).exp();
            (level.to_reading(), parameters.map_level_weight * decay)
        });
        let sigma_db = parameters.map_sigma * model.signal_statistics.fading_db;
        model.signal_map.score_reading(reading, weighted_readings, sigma_db)
    }

    /// Learns from `transmission`, and forgets the APs that no longer receive a transmitter that sends
    /// every `interval_s`.
    pub fn update(
        &mut self,
        transmission: Transmission<'_>,
        fit: &SignalFit,
        interval_s: f32,
        context: &Context,
    ) {
        let parameters = &context.parameters;
        let Transmission { ts, band, .. } = transmission;
        let max_age_s = MAX_AGE_INTERVALS * interval_s;
        let correlation = (-fit.age_s / parameters.decorrelation_s).exp();
        // After a change, the old levels count half.
        let old_weight = (1.0 - parameters.level_smoothing)
            * correlation
            * f32::midpoint(1.0, fit.steady_probability);
        let levels = self.iter_pairs(transmission).filter_map(|pair| match pair.left_and_right() {
            (level, Some(&Reading { ap, dbm })) => {
                let dbm = f32::from(dbm);
                let dbm = level.map_or(dbm, |level| dbm + old_weight * (level.dbm - dbm));
                Some(Level { ap, band, dbm, ts })
            }
            (level, None) => {
                level.copied().filter(|level| compute_interval_s(level.ts, ts) <= max_age_s)
            }
        });
        self.levels = ThinVec::from(&levels.collect::<SmallVec<Level, 64>>()[..]);
        if fit.age_s > 0.0 {
            let residual_db = fit.residual_db.min(2.0 * self.noise_db);
            // With single readings, a noisier track could absorb two transmitters.
            let SignalStatistics { fading_db, site_db, .. } = context.model.signal_statistics;
            let max_noise_db = if transmission.readings.len() == 1 { fading_db } else { site_db };
            let variance = self.noise_db.powi(2);
            self.noise_db = (variance + NOISE_SMOOTHING * (residual_db.powi(2) - variance))
                .sqrt()
                .clamp(MIN_NOISE_DB, max_noise_db.max(MIN_NOISE_DB));
        }
    }
}
