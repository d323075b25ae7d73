//! Runs scenarios through the engine and through the baselines, and scores the predictions.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::baselines::{BaselineMethod, Baselines};
use super::predictions::Predictions;
use super::scoring::score_predictions;
use super::{OfflineDriver, Scenario, ScenarioMetrics, ScenarioStream};
use crate::engine::{Engine, Settings};
use crate::model::Model;
use crate::site::Survey;

/// The metrics of a control run that a `pair` scenario reports, and their keys in its result.
const CONTROL_METRICS: [(&str, &str); 2] =
    [("hijacked", "control_hijacked"), ("mean_m", "control_mean_m")];

#[derive(Clone, Copy)]
pub struct Evaluation<'a> {
    pub test_set: &'a Survey,
    pub model: &'a Arc<Model>,
    pub settings: Settings,
    /// Seeds the attacks, and the synthetic walks of a test set without timestamps.
    pub seed: u64,
    /// See [`ScenarioStream::with_max_clock_offset`].
    pub max_clock_offset_ms: u32,
}

impl ScenarioStream {
    /// Runs the records through `engine`, which must be new and use `model`, and through an AP
    /// monitor with no site file. Scores the events.
    pub fn score_engine(&self, engine: Engine, model: &Arc<Model>) -> ScenarioMetrics {
        // No metric of a recording scenario uses verdicts.
        let engine = engine.with_verdicts(self.scenario.get_feed().is_none());
        let mut driver = OfflineDriver::with_default_site(engine, model);
        for record in self.iter_records() {
            // A rejected record gets no prediction, and is scored as unanswered.
            driver.push_record(&record).ok();
        }
        driver.finish();
        let predictions = Predictions::from_iter(driver.drain_events());
        score_predictions(Evaluation::METHOD_NAME, self, &predictions)
    }
}

impl Evaluation<'_> {
    /// The engine's value of [`ScenarioMetrics::method`].
    pub const METHOD_NAME: &'static str = "rssentry";

    /// Scores the engine on each of `scenarios`, and logs a warning for each that has no samples.
    pub fn run_scenarios(&self, scenarios: &[Scenario]) -> Vec<ScenarioMetrics> {
        let results = scenarios.iter().map(|&scenario| self.run_scenario(scenario)).collect_vec();
        for metrics in results.iter().filter(|metrics| metrics.sample_count == 0) {
            let requirement = match metrics.scenario {
                Scenario::Pair(..) => {
                    "two single-phone walks at that distance, one of them at least 2 minutes long"
                }
                _ => "single-phone walks, and an attack also needs scans from distant locations",
            };
            tracing::warn!(
                "scenario {} has nothing to score: it needs {requirement}",
                metrics.scenario
            );
        }
        results
    }

    pub(super) fn run_scenario(&self, scenario: Scenario) -> ScenarioMetrics {
        let stream = ScenarioStream::new(self.test_set, scenario, self.seed)
            .with_max_clock_offset(self.max_clock_offset_ms);
        let score_stream = |stream: &ScenarioStream| {
            stream.score_engine(Engine::new(Arc::clone(self.model), self.settings), self.model)
        };
        let mut metrics = score_stream(&stream);
        if matches!(scenario, Scenario::Pair(..)) {
            let control = score_stream(&stream.without_fakes());
            for (name, control_name) in CONTROL_METRICS {
                metrics.values.extend(control.get_value(name).map(|value| (control_name, value)));
            }
        }
        metrics
    }

    pub fn run_baseline(
        &self,
        baselines: &Baselines<'_>,
        method: BaselineMethod,
        scenario: Scenario,
    ) -> Result<ScenarioMetrics> {
        tracing::info!("running {} on scenario {scenario}", method.name());
        let stream = ScenarioStream::new(self.test_set, scenario, self.seed);
        Ok(score_predictions(method.name(), &stream, &baselines.predict_stream(method, &stream)?))
    }
}
