//! Regression bounds on accuracy and attack detection on UJIIndoorLoc. `docs/figures.md` has the
//! measured figures.

use std::ops::RangeInclusive;

use crate::data::find_data_set;
use crate::support::run_rssentry;

/// Returns the accepted range of each metric that is checked for `scenario`.
fn get_metric_bounds(scenario: &str) -> Vec<(&'static str, RangeInclusive<f64>)> {
    let get_ap_attack_bounds = |max_mean_error_m: f64| {
        vec![
            ("mean_m", 0.0..=max_mean_error_m),
            ("named", 85.0..=100.0),
            ("answered", 70.0..=100.0),
        ]
    };
    match scenario {
        "scans" => vec![
            ("mean_m", 0.0..=6.5),
            ("floor", 95.0..=100.0),
            ("within_radius", 85.0..=95.0),
            ("flagged", 0.0..=4.0),
        ],
        "tracks" => vec![
            ("mean_m", 0.0..=6.0),
            ("false_alerts", 0.0..=0.0),
            ("shared_ids_alerted", 1.0..=1.0),
        ],
        "ap-random:2" => get_ap_attack_bounds(7.2),
        "ap-random:3" => get_ap_attack_bounds(7.5),
        "ap-random:10" => get_ap_attack_bounds(8.8),
        "ap-replay:3" => get_ap_attack_bounds(7.5),
        "ap-replay:10" => get_ap_attack_bounds(20.0),
        "ap-silent:50" => vec![("mean_m", 0.0..=11.0), ("answered", 97.0..=100.0)],
        _ if scenario.starts_with("mac-") => {
            vec![("floor", 85.0..=100.0), ("victims_alerted", 95.0..=100.0)]
        }
        _ => panic!("scenario {scenario} has no bounds; add them to get_metric_bounds"),
    }
}

#[test]
#[ignore = "needs the data set ujiindoorloc"]
fn ujiindoorloc_metrics_are_within_bounds_in_every_scenario() {
    let data_directory = find_data_set("ujiindoorloc");
    let model_directory = tempfile::tempdir().unwrap();
    let model_path = model_directory.path().display();
    let output =
        run_rssentry(&data_directory, &format!("train trainingData.csv.gz --out {model_path}"));
    assert!(output.succeeded, "{}", output.stderr);

    let arguments = format!("evaluate validationData.csv.gz --model {model_path} --json");
    for metrics in run_rssentry(&data_directory, &arguments).parse_json_lines() {
        for (name, bounds) in get_metric_bounds(metrics["scenario"].as_str().unwrap()) {
            let value = metrics[name].as_f64().unwrap();
            assert!(bounds.contains(&value), "{name} is outside {bounds:?} in {metrics}");
        }
    }
}
