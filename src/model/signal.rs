//! Converts RSS in dBm to the network's input scale.

use std::sync::LazyLock;

use crate::site::Reading;

const MIN_DBM: f32 = -105.0;
const MAX_DBM: f32 = -30.0;
/// Emphasizes strong signals, which carry much more information about the location than weak ones.
const EXPONENT: f32 = 3.0;

/// Indexed by the bit pattern of the `i8` dBm value.
static NORMALIZED_RSS: LazyLock<[f32; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| normalize_rss_linearly(byte as u8 as i8).powf(EXPONENT))
});

pub fn normalize_rss_linearly(dbm: i8) -> f32 {
    ((f32::from(dbm) - MIN_DBM) / (MAX_DBM - MIN_DBM)).clamp(0.02, 1.0)
}

/// Maps `dbm` into (0, 1].
pub fn normalize_rss(dbm: i8) -> f32 {
    NORMALIZED_RSS[usize::from(dbm as u8)]
}

/// The squared Euclidean norm of the normalized RSS vector.
pub fn compute_energy(readings: &[Reading]) -> f32 {
    readings.iter().map(|reading| normalize_rss(reading.dbm).powi(2)).sum()
}

/// The non-zero pixels of a tuple's image row, as (column index, value).
///
/// Dividing by the square root of the norm removes half of the gain difference between devices,
/// and keeps the other half as evidence of distance.
pub fn compute_pixels(readings: &[Reading]) -> impl Iterator<Item = (usize, f32)> {
    let scale = compute_energy(readings).sqrt().sqrt().recip();
    readings
        .iter()
        .map(move |reading| (usize::from(reading.ap), normalize_rss(reading.dbm) * scale))
}
