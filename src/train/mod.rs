//! Trains a site's model from its survey.
//!
//! Short trial runs first choose the [`Recipe`]. Then two networks are trained in parallel. The final
//! network uses every scan and goes into the model. The validation network is trained without some
//! held-out scans. Its errors on those calibrate the confidence radius, train the forest, decide on
//! the refinement and give the reported metrics.
//!
//! The same survey and seed give the same model, so the order of random draws matters throughout.

mod augment;
mod benchmark;
mod cell_grid;
mod confusion;
mod forest;
mod label_embedding;
mod label_survey;
mod network;
mod radio_map;
mod recipe;
mod refinement;
mod refresh;
mod signal_map;
mod signal_statistics;
mod stationary_spread;
mod survey_coverage;
mod synthetic_survey;
mod validation;

use std::thread;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use self::benchmark::Benchmark;
pub use self::confusion::Confusion;
use self::network::NetworkTrainer;
pub use self::recipe::Recipe;
use self::recipe::RecipeSearch;
use self::refinement::{fit_refinement, tune_refinement};
pub use self::refresh::{ApChange, RecentTraffic, refresh_survey};
pub use self::survey_coverage::{MIN_APS_PER_LOCATION, MIN_SCANS_PER_LOCATION, find_coverage_gaps};
pub use self::validation::ValidationMetrics;
use self::validation::{ScanSplit, ValidationModel};
use crate::model::{Expectations, Model, Refinement, TrainingSource};
use crate::sim::{ReferencePoints, create_rng};
use crate::site::{Site, Survey};

/// With fewer reference points, none can be held out.
const MIN_REFERENCE_POINTS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct TrainingOptions {
    pub seed: u64,
    /// The number of training batches. `None` derives it from the survey's size.
    pub step_count: Option<usize>,
}

/// Trains on the scans' coordinates if all scans have them, and otherwise on their labels.
pub fn train_model(
    survey: &Survey,
    options: TrainingOptions,
    progress: &ProgressBar,
) -> Result<(Model, ValidationMetrics)> {
    if survey.has_coordinates() {
        return fit_model(survey, TrainingSource::Coordinates, options, progress);
    }
    let rng = &mut create_rng(options.seed, "labels");
    let scans = label_survey::synthesize_coordinates(&survey.scans, rng)?;
    fit_model(&survey.with_scans(scans), TrainingSource::Labels, options, progress)
}

/// Trains a provisional model from the AP positions in `site` alone. There are no real scans to
/// validate on, so it returns no metrics.
pub fn train_from_ap_positions(
    site: &Site,
    options: TrainingOptions,
    progress: &ProgressBar,
) -> Result<Model> {
    let survey = synthetic_survey::simulate_survey(site, &mut create_rng(options.seed, "rough"))?;
    let (model, _) = fit_model(&survey, TrainingSource::ApPositions, options, progress)?;
    Ok(model)
}

fn fit_model(
    survey: &Survey,
    source: TrainingSource,
    options: TrainingOptions,
    progress: &ProgressBar,
) -> Result<(Model, ValidationMetrics)> {
    let points = ReferencePoints::new(&survey.scans);
    ensure!(
        source != TrainingSource::Coordinates || points.len() >= MIN_REFERENCE_POINTS,
        "the survey has scans from {} locations; with coordinates it needs at least {MIN_REFERENCE_POINTS}",
        points.len()
    );
    let ap_count = survey.aps.len();
    let step_count = options.step_count.unwrap_or_else(|| network::choose_step_count(&points));
    let validation_rng = &mut create_rng(options.seed, "trial");
    let split = ScanSplit::new(&points, source, validation_rng);
    let training_points = &ReferencePoints::new(split.training.iter().copied());
    // Errors in synthetic coordinates, or on simulated scans, say nothing about the site.
    let benchmark = (source == TrainingSource::Coordinates)
        .then(|| Benchmark::new(&split.held_out, &mut create_rng(options.seed, "scoring")));

    progress.set_length((step_count + network::count_pooling_steps(step_count)) as u64);
    let recipe = benchmark.as_ref().map_or_default(|benchmark| {
        RecipeSearch { training_points, benchmark, ap_count, step_count, seed: options.seed }
            .choose_recipe(progress)
    });
    let cells = cell_grid::build_cells(&points, source, recipe);
    let trainer = NetworkTrainer { ap_count, cells: &cells, step_count, recipe };

    let run_validation = || -> Result<_> {
        let network =
            trainer.train_convolutions(training_points, validation_rng, &ProgressBar::hidden());
        let predictions = validation::predict_scans(&network, &cells, &split.held_out);
        let calibration = validation::fit_calibration(&predictions, source);
        let model = ValidationModel { source, network, cells: &cells, calibration };
        let refinement = match &benchmark {
            Some(benchmark) => {
                let refinement = fit_refinement(training_points, &cells, ap_count)?;
                tune_refinement(refinement, &model, benchmark)
            }
            None => None,
        };
        let metrics = model.compute_metrics(
            predictions,
            &split.training,
            &survey.buildings,
            recipe,
            refinement.as_ref(),
        );
        let forest = forest::fit_forest(&model, &points, &split.held_out, validation_rng)?;
        Ok((calibration, forest, metrics, refinement))
    };
    let (network, validation) = thread::scope(|scope| {
        let validation_thread = scope.spawn(run_validation);
        let rng = &mut create_rng(options.seed, "network");
        let network = trainer.train_convolutions(&points, rng, progress);
        let network = trainer.train_pooling(network, &points, rng, progress);
        (network, join_thread(validation_thread))
    });
    let (calibration, forest, metrics, tuned_refinement) = validation?;
    let refinement = tuned_refinement.map(|Refinement { fraction, typical_distances, .. }| {
        fit_refinement(&points, &cells, ap_count).map(|it| Refinement {
            fraction,
            typical_distances,
            ..it
        })
    });
    let radio_map = radio_map::fit_radio_map(&points, ap_count, source);
    let signal_map = signal_map::fit_signal_map(&points, radio_map.region_centres(), ap_count);
    let model = Model {
        expectations: Expectations::new(&cells, &radio_map, &signal_map, ap_count),
        stationary_spread_m: stationary_spread::measure_stationary_spread_m(
            &points, &network, &cells,
        ),
        refinement: refinement.transpose()?,
        training_source: source,
        aps: survey.aps.clone(),
        buildings: survey.buildings.clone(),
        cells,
        network,
        forest,
        signal_map,
        radio_map,
        calibration,
        signal_statistics: signal_statistics::fit_signal_statistics(
            &points,
            &mut create_rng(options.seed, "signals"),
        ),
    };
    Ok((model, metrics))
}

fn join_thread<T>(handle: thread::ScopedJoinHandle<'_, T>) -> T {
    handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
