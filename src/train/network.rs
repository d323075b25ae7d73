//! Trains the network: first the row convolutions on single scans, then the temporal pooling on
//! simulated walks.

use std::f64::consts::PI;

use burn::module::Module;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::activation::softmax;
use burn::tensor::{Device, Tensor};
use indicatif::ProgressBar;
use itertools::Itertools;
use rand::RngExt;

use super::augment::sample_example;
use super::recipe::Recipe;
use crate::model::{Cells, Network, PoolingInput, build_matrix, compute_embeddings};
use crate::sim::{ReferencePoints, SeededRng, sample_log_uniform};
use crate::site::{Location, Reading};
use crate::wire::Millis;

const EXAMPLES_PER_STEP: usize = 256;
const LEARNING_RATE: f32 = 0.004;
const WEIGHT_DECAY: f32 = 0.02;
const WARMUP_FRACTION: f64 = 0.1;
const STEPS_PER_POINT: usize = 12;
const MIN_STEPS: usize = 4000;
const MAX_STEPS: usize = 12000;
/// The standard deviation of a soft label, in cell spacings.
const LABEL_SIGMA_SPACINGS: f32 = 0.5;
const MIN_LABEL_SIGMA_M: f32 = 1.5;
/// For [`Recipe::has_narrow_labels`].
const NARROW_MIN_LABEL_SIGMA_M: f32 = 0.5;
/// A cell's soft label is 0 if its log-probability is this far below that of the nearest cell.
const LABEL_CUTOFF_NATS: f32 = 12.0;

/// The pooling has few weights, so it gets one step per this many steps of the convolutions.
const POOLING_STEP_DIVISOR: usize = 16;
const POOLING_LEARNING_RATE: f32 = 0.01;
const MAX_WINDOW_ROWS: usize = 4;
/// A full scan's errors recur in the next scan, and pooling cannot average them out, so slow walks
/// get weak augmentation. Tuples at shorter intervals come from a few frames each, and get strong
/// augmentation.
const MIN_FULL_SCAN_INTERVAL_S: f32 = 3.0;
const FULL_SCAN_AUGMENTATION_STRENGTH: f32 = 0.5;
const PARTIAL_SCAN_AUGMENTATION_STRENGTH: f32 = 1.3;

pub fn choose_step_count(points: &ReferencePoints<'_>) -> usize {
    (STEPS_PER_POINT * points.len()).clamp(MIN_STEPS, MAX_STEPS)
}

pub struct NetworkTrainer<'a> {
    pub ap_count: usize,
    pub cells: &'a Cells,
    /// The steps of [`Self::train_convolutions`].
    pub step_count: usize,
    pub recipe: Recipe,
}

/// The embeddings of a batch of examples, and the true location of each.
struct Batch {
    embeddings: Tensor<2>,
    locations: Vec<Location>,
}

/// Where a tuple goes in a [`PoolingInput`].
struct WindowRow {
    window_index: usize,
    row_index: usize,
    age_ms: Millis,
}

pub fn count_pooling_steps(step_count: usize) -> usize {
    step_count / POOLING_STEP_DIVISOR
}

impl NetworkTrainer<'_> {
    pub fn train_convolutions(
        &self,
        points: &ReferencePoints<'_>,
        rng: &mut SeededRng,
        progress: &ProgressBar,
    ) -> Network {
        let network =
            Network::new(self.ap_count, self.cells.centres.len(), rng, &Device::flex().autodiff());
        self.run_optimizer(network, self.step_count, LEARNING_RATE, progress, |network| {
            let (tuples, locations): (Vec<Vec<Reading>>, Vec<Location>) = (0..EXAMPLES_PER_STEP)
                .map(|_| {
                    // Weak augmentation keeps the detail of clean scans, and some poor ones.
                    let strength =
                        if self.recipe.has_weak_augmentation { rng.random() } else { 1.0 };
                    sample_example(points, points.sample_point(rng), strength, rng)
                })
                .unzip();
            let embeddings = network.convolve_rows(&tuples.iter().map(Vec::as_slice).collect_vec());
            Batch { embeddings, locations }
        })
    }

    /// Trains the pooling of `network`, with its convolutions frozen.
    pub fn train_pooling(
        &self,
        network: Network,
        points: &ReferencePoints<'_>,
        rng: &mut SeededRng,
        progress: &ProgressBar,
    ) -> Network {
        let inference_network = network.clone();
        let network = network.train().with_rows_frozen();
        let step_count = count_pooling_steps(self.step_count);
        self.run_optimizer(network, step_count, POOLING_LEARNING_RATE, progress, |network| {
            let (input, locations) = simulate_windows(&inference_network, points, rng);
            Batch { embeddings: network.pool_windows(input), locations }
        })
    }

    /// Minimizes the cross-entropy with AdamW and a one-cycle learning rate schedule.
    fn run_optimizer(
        &self,
        mut network: Network,
        step_count: usize,
        peak_learning_rate: f32,
        progress: &ProgressBar,
        mut next_batch: impl FnMut(&Network) -> Batch,
    ) -> Network {
        let mut optimizer =
            AdamWConfig::new().with_weight_decay(WEIGHT_DECAY).with_epsilon(1e-8).init();
        for step in 0..step_count {
            let Batch { embeddings, locations } = next_batch(&network);
            let scores = network.score_cells(embeddings);
            let labels = self.compute_soft_labels(&locations);
            let labels = build_matrix(labels, self.cells.centres.len(), &network.device());
            // This gives the gradient of the cross-entropy without a backward pass through softmax.
            let score_gradient =
                (softmax(scores.clone().inner(), 1) - labels.inner()) / locations.len() as f32;
            let gradients = (scores * Tensor::from_inner(score_gradient)).sum().backward();
            let gradients = GradientsParams::from_grads(gradients, &network);
            let learning_rate =
                f64::from(peak_learning_rate) * compute_rate_factor(step, step_count);
            network = optimizer.step(learning_rate, network, gradients);
            progress.inc(1);
        }
        network.valid()
    }

    /// Returns one row per location: a normalized Gaussian over the cells of its floor.
    fn compute_soft_labels(&self, locations: &[Location]) -> Vec<f32> {
        let centres = &self.cells.centres;
        let min_sigma_m = if self.recipe.has_narrow_labels {
            NARROW_MIN_LABEL_SIGMA_M
        } else {
            MIN_LABEL_SIGMA_M
        };
        let sigma_m = (LABEL_SIGMA_SPACINGS * self.cells.spacing_m).max(min_sigma_m);
        let mut labels = vec![0.0; locations.len() * centres.len()];
        for (row, location) in labels.chunks_exact_mut(centres.len()).zip(locations) {
            let floor_cells = centres.partition_point(|centre| centre.level() < location.level())
                ..centres.partition_point(|centre| centre.level() <= location.level());
            let row = &mut row[floor_cells.clone()];
            // The row first holds negative log-probabilities.
            for (label, centre) in row.iter_mut().zip(&centres[floor_cells]) {
                *label = (centre.horizontal_distance_m(location) / sigma_m).powi(2) / 2.0;
            }
            let min_nats = row.iter().copied().fold(f32::MAX, f32::min);
            for label in row.iter_mut() {
                let is_near = *label - min_nats < LABEL_CUTOFF_NATS;
                *label = if is_near { (min_nats - *label).exp() } else { 0.0 };
            }
            let total: f32 = row.iter().sum();
            row.iter_mut().for_each(|label| *label /= total);
        }
        labels
    }
}

/// The learning rate relative to its peak: a linear warm-up, then a cosine decay.
fn compute_rate_factor(step: usize, step_count: usize) -> f64 {
    let progress = (step + 1) as f64 / (step_count + 1) as f64;
    let decay_angle = PI * (progress - WARMUP_FRACTION).max(0.0) / (1.0 - WARMUP_FRACTION);
    (progress / WARMUP_FRACTION).min(0.5 + 0.5 * decay_angle.cos())
}

/// Simulates a batch of short walks, backwards in time. Returns their windows of embeddings, and
/// the location of each window's newest tuple.
fn simulate_windows(
    network: &Network,
    points: &ReferencePoints<'_>,
    rng: &mut SeededRng,
) -> (PoolingInput, Vec<Location>) {
    let mut tuples = Vec::new();
    let mut rows = Vec::new();
    let mut locations = Vec::new();
    for window_index in 0..EXAMPLES_PER_STEP {
        let mut point_index = points.sample_point(rng);
        let mut age_s = 0.0;
        let typical_interval_s = sample_log_uniform(0.5, 40.0, rng);
        let strength = if typical_interval_s < MIN_FULL_SCAN_INTERVAL_S {
            PARTIAL_SCAN_AUGMENTATION_STRENGTH
        } else {
            FULL_SCAN_AUGMENTATION_STRENGTH
        };
        for row_index in 0..rng.random_range(2..=MAX_WINDOW_ROWS) {
            let (tuple, location) = sample_example(points, point_index, strength, rng);
            tuples.push(tuple);
            rows.push(WindowRow { window_index, row_index, age_ms: (age_s * 1000.0) as Millis });
            if row_index == 0 {
                locations.push(location);
            }
            let interval_s = typical_interval_s * sample_log_uniform(0.5, 2.0, rng);
            point_index = points.sample_next_point(point_index, interval_s, rng);
            age_s += interval_s;
        }
    }
    let embeddings = compute_embeddings(network, &tuples.iter().map(Vec::as_slice).collect_vec());
    let mut input = PoolingInput::new(EXAMPLES_PER_STEP, MAX_WINDOW_ROWS);
    for (row, embedding) in rows.into_iter().zip(&embeddings) {
        input.set_row(row.window_index, row.row_index, row.age_ms, embedding);
    }
    (input, locations)
}
