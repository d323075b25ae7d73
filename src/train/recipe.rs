//! Chooses a site's cell size, label width and augmentation, by short trial runs.

use std::thread;

use indicatif::ProgressBar;

use super::benchmark::{Benchmark, PointErrors};
use super::cell_grid::build_cells;
use super::network::NetworkTrainer;
use crate::model::TrainingSource;
use crate::sim::{ReferencePoints, create_rng};

/// A trial run has this fraction of the steps.
const TRIAL_STEP_DIVISOR: usize = 6;
/// Shorter runs differ by chance more than by their recipe.
const MIN_TRIAL_STEPS: usize = 500;
/// Each of the two threads makes this many runs.
const TRIALS_PER_THREAD: usize = 2;

/// How a site's training departs from the defaults, which suit a sparse survey or noisy signals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recipe {
    pub has_fine_cells: bool,
    pub has_narrow_labels: bool,
    pub has_weak_augmentation: bool,
}

/// The inputs that all trial runs share.
pub struct RecipeSearch<'a> {
    pub training_points: &'a ReferencePoints<'a>,
    pub benchmark: &'a Benchmark<'a>,
    pub ap_count: usize,
    pub step_count: usize,
    pub seed: u64,
}

impl RecipeSearch<'_> {
    /// Tries each departure on its own, and combines those that beat the defaults.
    pub fn choose_recipe(&self, progress: &ProgressBar) -> Recipe {
        let default = Recipe::default();
        let trial_step_count = self.step_count / TRIAL_STEP_DIVISOR;
        if trial_step_count < MIN_TRIAL_STEPS {
            return default;
        }
        progress.inc_length((TRIALS_PER_THREAD * trial_step_count) as u64);
        let ([baseline, cells], [labels, augmentation]) = thread::scope(|scope| {
            let other_thread = scope.spawn(|| {
                [
                    Recipe { has_narrow_labels: true, ..default },
                    Recipe { has_weak_augmentation: true, ..default },
                ]
                .map(|recipe| self.run_trial(recipe, &ProgressBar::hidden()))
            });
            let own_errors = [default, Recipe { has_fine_cells: true, ..default }]
                .map(|recipe| self.run_trial(recipe, progress));
            (own_errors, super::join_thread(other_thread))
        });
        Recipe {
            has_fine_cells: cells.is_significantly_below(&baseline),
            has_narrow_labels: labels.is_significantly_below(&baseline),
            has_weak_augmentation: augmentation.is_significantly_below(&baseline),
        }
    }

    fn run_trial(&self, recipe: Recipe, progress: &ProgressBar) -> PointErrors {
        let cells = &build_cells(self.training_points, TrainingSource::Coordinates, recipe);
        let step_count = self.step_count / TRIAL_STEP_DIVISOR;
        let trainer = NetworkTrainer { ap_count: self.ap_count, cells, step_count, recipe };
        let rng = &mut create_rng(self.seed, "recipe");
        let network = trainer.train_convolutions(self.training_points, rng, progress);
        let estimates = self.benchmark.compute_estimates(&network, cells);
        self.benchmark.measure_errors(estimates.iter().map(|estimate| estimate.location))
    }
}
