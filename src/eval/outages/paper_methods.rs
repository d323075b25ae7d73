//! The two methods of "An Unsupervised Detection Method for Multiple Abnormal Wi-Fi Access Points
//! in Large-Scale Wireless Network", for comparison. Both take samples in time order.

use anyhow::{Result, ensure};
use itertools::Itertools;
use rand::seq::index;
use smartcore::algorithm::neighbour::KNNAlgorithmName;
use smartcore::cluster::dbscan::{DBSCAN, DBSCANParameters};
use smartcore::linalg::basic::matrix::DenseMatrix;
use smartcore::linear::linear_regression::LinearRegression;

use crate::ap_monitor::baseline::{AnomalyResult, CountSample};
use crate::ap_monitor::calendar::Calendar;
use crate::sim::create_rng;
use crate::stats::{mean, median};
use crate::wire::DAY_MS;

// Values from the paper.
const DBSCAN_EPS: f64 = 15.0;
const PLANE_COUNT: usize = 50;

// Values that the paper does not specify.
const SAMPLES_PER_PLANE: usize = 30;
const ANOMALY_SIGMAS: f32 = 3.0;
/// Keeps rounding errors from counting as anomalies in a history without noise.
const MIN_ANOMALY_RESIDUAL: f32 = 0.5;

/// DBSCAN's cost is quadratic in this.
const MAX_SAMPLES_PER_SLOT: usize = 1000;
/// smartcore's cluster label for noise.
const NOISE_LABEL: u32 = 0;

/// Clusters the counts of each slot of the day. A count in no cluster is anomalous.
pub fn detect_with_dbscan(
    samples: &[CountSample],
    calendar: &Calendar,
) -> Result<Vec<AnomalyResult>> {
    let mut results =
        vec![AnomalyResult { expected_count: 0.0, is_anomalous: false }; samples.len()];
    let indexes_by_slot = (0..samples.len())
        .into_group_map_by(|&index| calendar.to_local_time(samples[index].ts).slot);
    for indexes in indexes_by_slot.into_values() {
        let day_count = indexes.len();
        ensure!(
            day_count <= MAX_SAMPLES_PER_SLOT,
            "dbscan takes at most {MAX_SAMPLES_PER_SLOT} samples for each five minutes of the day"
        );
        let counts = indexes.iter().map(|&index| samples[index].count as f32).collect_vec();
        let points = DenseMatrix::new(day_count, 1, counts.clone(), false)?;
        let parameters = DBSCANParameters::default()
            .with_eps(DBSCAN_EPS)
            .with_min_samples(day_count.div_ceil(2))
            // The default, a cover tree, finds no neighbours if there is only one point.
            .with_algorithm(KNNAlgorithmName::LinearSearch);
        let labels: Vec<u32> = DBSCAN::fit(&points, parameters)?.predict(&points)?;
        let clustered_counts = counts
            .iter()
            .zip(&labels)
            .filter(|&(_, &label)| label != NOISE_LABEL)
            .map(|(&count, _)| count);
        let expected_count = mean(clustered_counts).or(median(counts)).unwrap_or_default();
        for (index, label) in indexes.into_iter().zip(labels) {
            results[index] = AnomalyResult { expected_count, is_anomalous: label == NOISE_LABEL };
        }
    }
    Ok(results)
}

/// A count far from the mean of planes fitted to random subsets is anomalous.
pub fn detect_with_plane(
    samples: &[CountSample],
    calendar: &Calendar,
) -> Result<Vec<AnomalyResult>> {
    ensure!(samples.len() >= SAMPLES_PER_PLANE, "plane needs at least {SAMPLES_PER_PLANE} samples");
    let expected_counts = predict_with_mean_plane(samples, calendar)?;
    // The distance to a plane is the residual times a factor that is the same for all points.
    let residuals = samples
        .iter()
        .zip(&expected_counts)
        .map(|(sample, expected_count)| (sample.count as f32 - expected_count).abs());
    let sigma =
        mean(residuals.clone().map(|residual| residual * residual)).unwrap_or_default().sqrt();
    let threshold = (ANOMALY_SIGMAS * sigma).max(MIN_ANOMALY_RESIDUAL);
    Ok(residuals
        .zip(&expected_counts)
        .map(|(residual, &expected_count)| AnomalyResult {
            expected_count,
            is_anomalous: residual > threshold,
        })
        .collect())
}

/// Regresses the count on the day and the slot, and returns each sample's mean prediction.
fn predict_with_mean_plane(samples: &[CountSample], calendar: &Calendar) -> Result<Vec<f32>> {
    let compute_features = |sample: &CountSample| {
        let day = sample.ts.div_euclid(DAY_MS) - samples[0].ts.div_euclid(DAY_MS);
        [day as f64, calendar.to_local_time(sample.ts).slot as f64]
    };
    let build_matrix =
        |rows: Vec<[f64; 2]>| DenseMatrix::new(rows.len(), 2, rows.into_flattened(), false);
    let all_features = build_matrix(samples.iter().map(compute_features).collect())?;
    let rng = &mut create_rng(1, "planes");
    let mut mean_predictions = vec![0.0; samples.len()];
    for _ in 0..PLANE_COUNT {
        let subset = index::sample(rng, samples.len(), SAMPLES_PER_PLANE);
        let features =
            build_matrix(subset.iter().map(|index| compute_features(&samples[index])).collect())?;
        let counts = subset.iter().map(|index| f64::from(samples[index].count)).collect_vec();
        let plane = LinearRegression::fit(&features, &counts, Default::default())?;
        for (mean_prediction, prediction) in
            mean_predictions.iter_mut().zip(plane.predict(&all_features)?)
        {
            *mean_prediction += (prediction / PLANE_COUNT as f64) as f32;
        }
    }
    Ok(mean_predictions)
}
