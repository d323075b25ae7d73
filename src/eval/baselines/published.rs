//! The results that the papers publish for UJIIndoorLoc, each with the closest scenario and metric.

use itertools::Itertools;

use super::BaselineMethod::{
    self, Cnn3, Cnn4, CnnAfterAverage, CnnAfterForest, CnnNoiseTrained, Knn, KnnSap, KnnUap, Sfknn,
};
use crate::eval::table::format_value;
use crate::eval::{Evaluation, Scenario, ScenarioMetrics, Table};
use crate::sim::{ApAttack, MacAttack};

const UP_TO_50_FAKES: Scenario = Scenario::Mac(MacAttack::Scattered, 0, 50);
const UP_TO_100_FAKES: Scenario = Scenario::Mac(MacAttack::Scattered, 50, 100);
const RANDOM_3: Scenario = Scenario::Ap(ApAttack::Random, 3);
const RANDOM_10: Scenario = Scenario::Ap(ApAttack::Random, 10);
const REPLAY_10: Scenario = Scenario::Ap(ApAttack::Replay, 10);
const ERROR_METRIC: &str = "mean_with_floors_m";

/// The columns are the method, the scenario, the metric's name and the published value.
const PUBLISHED_RESULTS: [(BaselineMethod, Scenario, &str, &str); 18] = [
    (Cnn3, Scenario::Tracks, "floor", "94.93"),
    (Cnn4, Scenario::Tracks, "floor", "100"),
    (Cnn3, UP_TO_50_FAKES, "floor", "2.27"),
    (CnnAfterForest, UP_TO_50_FAKES, "floor", "94.81"),
    (CnnAfterForest, UP_TO_100_FAKES, "floor", "94.68"),
    (CnnNoiseTrained, UP_TO_50_FAKES, "floor", "53.77"),
    (CnnAfterAverage, UP_TO_50_FAKES, "floor", "0.55"),
    (Knn, RANDOM_10, ERROR_METRIC, "13.75"),
    (KnnSap, RANDOM_10, ERROR_METRIC, "12.01"),
    (KnnUap, RANDOM_10, ERROR_METRIC, "12.47"),
    (Sfknn, RANDOM_3, ERROR_METRIC, "12.87"),
    (Knn, REPLAY_10, ERROR_METRIC, "18.63"),
    (KnnSap, REPLAY_10, ERROR_METRIC, "18.42"),
    (KnnUap, REPLAY_10, ERROR_METRIC, "18.74"),
    (Sfknn, REPLAY_10, ERROR_METRIC, "13.73"),
    (KnnUap, Scenario::Scans, "answered", "about 90"),
    (Sfknn, Scenario::Scans, "answered", "about 90"),
    (Sfknn, RANDOM_3, "answered", "under 10"),
];

/// Lists each distinct pair of scenario and method that has a published result.
pub fn list_published_runs() -> Vec<(Scenario, BaselineMethod)> {
    PUBLISHED_RESULTS.iter().map(|&(method, scenario, ..)| (scenario, method)).unique().collect()
}

/// Tabulates each published value with the baseline's and the engine's values from `results`.
pub fn build_comparison_table(results: &[ScenarioMetrics]) -> Table {
    let rows = PUBLISHED_RESULTS.map(|(method, scenario, metric_name, published_value)| {
        let format_measured_value = |method_name: &str| {
            let metrics = results
                .iter()
                .find(|metrics| metrics.method == method_name && metrics.scenario == scenario);
            format_value(metrics.and_then(|metrics| metrics.get_value(metric_name)))
        };
        vec![
            method.name().into(),
            scenario.to_string(),
            metric_name.into(),
            published_value.into(),
            format_measured_value(method.name()),
            format_measured_value(Evaluation::METHOD_NAME),
        ]
    });
    let header =
        ["method", "scenario", "metric", "paper (UJIIndoorLoc)", "rerun", Evaluation::METHOD_NAME];
    Table { header: header.map(String::from).into(), rows: rows.into(), text_column_count: 3 }
}
