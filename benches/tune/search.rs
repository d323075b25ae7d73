//! An evolution strategy with mirrored sampling, weighted recombination and a decaying step size.

use anyhow::Result;
use itertools::Itertools;
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;
use rssentry::sim::{SeededRng, create_rng};

/// A generation has twice as many candidates, and this many with the lowest losses are recombined.
const PARENT_COUNT: usize = 7;
const STEP_SIZE_DECAY: f32 = 0.95;

pub struct EvolutionStrategy {
    mean: Vec<f32>,
    step_size: f32,
    rng: SeededRng,
}

impl EvolutionStrategy {
    /// The mean starts at the origin.
    pub fn new(dimension_count: usize, step_size: f32, seed: u64) -> Self {
        Self { mean: vec![0.0; dimension_count], step_size, rng: create_rng(seed, "search") }
    }

    pub fn mean(&self) -> &[f32] {
        &self.mean
    }

    /// Scores the candidates in parallel and updates the mean. Returns their losses, ascending.
    pub fn run_generation(
        &mut self,
        compute_loss: impl Fn(&[f32]) -> Result<f32> + Sync,
    ) -> Result<Vec<f32>> {
        let mut candidates = (self.sample_candidates().into_par_iter())
            .map(|point| Ok((compute_loss(&point)?, point)))
            .collect::<Result<Vec<_>>>()?;
        candidates.sort_by(|(a, _), (b, _)| a.total_cmp(b));

        let weights = (1..=PARENT_COUNT)
            .map(|rank| ((PARENT_COUNT as f32 + 0.5) / rank as f32).ln())
            .collect_vec();
        let weight_sum: f32 = weights.iter().sum();
        for (dimension, mean) in self.mean.iter_mut().enumerate() {
            let parents = candidates.iter().zip(&weights);
            *mean =
                parents.map(|((_, point), weight)| point[dimension] * weight / weight_sum).sum();
        }
        self.step_size *= STEP_SIZE_DECAY;
        Ok(candidates.into_iter().map(|(loss, _)| loss).collect())
    }

    fn sample_candidates(&mut self) -> Vec<Vec<f32>> {
        let sample_mirrored_pair = |_| {
            let coordinates = self.mean.iter().map(|mean| {
                let offset = self.step_size * self.rng.sample::<f32, _>(StandardNormal);
                (mean + offset, mean - offset)
            });
            let (point, mirrored_point) = coordinates.unzip();
            [point, mirrored_point]
        };
        (0..PARENT_COUNT).flat_map(sample_mirrored_pair).collect()
    }
}
