//! Refines a fix among the nearest reference points, by kernel regression (kriging) of their
//! locations on the similarity of their scans to the tuple.
//!
//! The network generalizes over a neighbourhood, and so blurs the detail of the survey. Training
//! decides on held-out scans whether a site gains from this step.

use serde::{Deserialize, Serialize};

use super::Fix;
use super::signal::normalize_rss_linearly;
use crate::site::{ApIndex, Location, Reading};

/// About the distance that rounding to whole dB causes.
const MIN_TYPICAL_DISTANCE: f32 = 0.01;
/// A phone with another gain is distant from every fingerprint, but is still located well.
const MAX_RADIUS_FACTOR: f32 = 2.0;

/// The mean of some scans, as a sparse vector by AP.
#[derive(Serialize, Deserialize)]
pub struct Fingerprint(pub Vec<(ApIndex, f32)>);

impl Fingerprint {
    pub fn scale_rss(dbm: i8) -> f32 {
        normalize_rss_linearly(dbm).powi(2)
    }
}

/// Sørensen distances between a tuple and a fingerprint.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Distances {
    pub all_aps: f32,
    /// Over the tuple's APs alone.
    pub received_aps: f32,
}

/// A tuple or a [`Fingerprint`] as a dense vector, for comparison with many fingerprints.
pub struct Query {
    signals: Vec<f32>,
    total: f32,
}

impl Query {
    pub fn new(signals: impl Iterator<Item = (ApIndex, f32)>, ap_count: usize) -> Self {
        let mut query = Self { signals: vec![0.0; ap_count], total: 0.0 };
        for (ap, signal) in signals {
            query.signals[usize::from(ap)] = signal;
            query.total += signal;
        }
        query
    }

    /// Each distance is from 0 to 1.
    pub fn compute_distances(&self, fingerprint: &Fingerprint) -> Distances {
        let (mut shared, mut total, mut received_total) = (0.0, self.total, self.total);
        for &(ap, signal) in &fingerprint.0 {
            let own_signal = self.signals[usize::from(ap)];
            shared += if signal < own_signal { signal } else { own_signal };
            received_total += signal * f32::from(own_signal > 0.0);
            total += signal;
        }
        Distances {
            all_aps: 1.0 - 2.0 * shared / total,
            received_aps: 1.0 - 2.0 * shared / received_total,
        }
    }
}

/// The regression of one cell.
#[derive(Serialize, Deserialize)]
pub struct LocalRegression {
    /// The centroid of its reference points.
    pub origin: Location,
    /// For each reference point: its index, and the x and y that a similarity of 1 adds to `origin`.
    pub coefficients_m: Vec<(u32, [f32; 2])>,
}

#[derive(Serialize, Deserialize)]
pub struct Refinement {
    /// How much of the way a fix moves to the regression's result.
    pub fraction: f32,
    /// The medians of [`Match::distances`] over the held-out scans.
    pub typical_distances: Distances,
    pub ap_count: usize,
    /// By reference point.
    pub fingerprints: Vec<Fingerprint>,
    /// By cell. It is `None` if the cell's floor has no reference point.
    pub regressions: Vec<Option<LocalRegression>>,
}

/// A tuple's result among the reference points around a cell.
pub struct Match {
    pub location: Location,
    /// The smallest of each over the points.
    pub distances: Distances,
}

impl Refinement {
    pub fn match_tuple(&self, readings: &[Reading], cell_index: u16) -> Option<Match> {
        let regression = self.regressions[usize::from(cell_index)].as_ref()?;
        let signals = readings.iter().map(|it| (it.ap, Fingerprint::scale_rss(it.dbm)));
        let query = Query::new(signals, self.ap_count);
        let mut location = regression.origin;
        let mut nearest = Distances { all_aps: 1.0, received_aps: 1.0 };
        for &(point_index, [x_m, y_m]) in &regression.coefficients_m {
            let distances = query.compute_distances(&self.fingerprints[point_index as usize]);
            location.x += f64::from((1.0 - distances.all_aps) * x_m);
            location.y += f64::from((1.0 - distances.all_aps) * y_m);
            nearest.all_aps = nearest.all_aps.min(distances.all_aps);
            nearest.received_aps = nearest.received_aps.min(distances.received_aps);
        }
        Some(Match { location, distances: nearest })
    }

    /// `readings` are those of the newest of the `row_count` tuples that gave `fix`.
    ///
    /// The held-out scans vouch only for tuples that resemble the survey as closely as they did. Any
    /// other tuple moves less, and gets a wider radius.
    pub fn refine_fix(&self, fix: &Fix, readings: &[Reading], row_count: usize) -> Fix {
        let Some(Match { location, distances }) = self.match_tuple(readings, fix.cell_index) else {
            return *fix;
        };
        let compute_excess = |get_distance: fn(&Distances) -> f32| {
            let typical_distance = get_distance(&self.typical_distances).max(MIN_TYPICAL_DISTANCE);
            (get_distance(&distances) / typical_distance).max(1.0).powi(2)
        };
        let fraction = self.fraction / row_count as f32 / compute_excess(|it| it.all_aps);
        let radius_factor = compute_excess(|it| it.received_aps).min(MAX_RADIUS_FACTOR);
        Fix {
            location: fix.location.interpolate(&location, fraction),
            radius_m: fix.radius_m * (1.0 + (radius_factor - 1.0) / row_count as f32),
            ..*fix
        }
    }
}
