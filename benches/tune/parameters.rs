//! Reads and writes [`TrackerParameters`] by their serde names, and maps them to a search space.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rssentry::engine::TrackerParameters;

/// The search keeps a parameter whose name has one of these suffixes at or below `MAX_FRACTION`.
const FRACTION_SUFFIXES: [&str; 2] = ["_probability", "_smoothing"];
const MAX_FRACTION: f32 = 0.97;

/// Parses `NAME=VALUE`.
pub fn parse_assignment(text: &str) -> Result<(String, f32)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    let value: f32 = value.parse()?;
    ensure!(value.is_finite() && value >= 0.0, "{name} must be finite and at least 0");
    Ok((name.to_owned(), value))
}

/// Fails on an unknown name.
pub fn apply_assignments(
    parameters: TrackerParameters,
    assignments: &[(String, f32)],
) -> Result<TrackerParameters> {
    let mut values = collect_values(parameters)?;
    values.extend(assignments.iter().cloned());
    Ok(serde_json::from_value(serde_json::to_value(values)?)?)
}

fn collect_values(parameters: TrackerParameters) -> Result<BTreeMap<String, f32>> {
    Ok(serde_json::from_value(serde_json::to_value(parameters)?)?)
}

/// Each coordinate of a point is the logarithm of a parameter's ratio to its initial value, so all
/// parameters have the same scale and stay positive.
pub struct SearchSpace {
    initial_parameters: TrackerParameters,
    /// The name and initial value of each searched parameter.
    dimensions: Vec<(String, f32)>,
}

impl SearchSpace {
    /// An empty `names` selects every parameter that is not 0.
    pub fn new(initial_parameters: TrackerParameters, names: &[String]) -> Result<Self> {
        let values = collect_values(initial_parameters)?;
        for name in names {
            let value = values.get(name).with_context(|| {
                format!("unknown parameter {name:?}; expected one of {}", values.keys().join(", "))
            })?;
            ensure!(*value > 0.0, "cannot search {name}, because its initial value is 0");
        }
        let dimensions = values
            .into_iter()
            .filter(|(name, value)| *value > 0.0 && (names.is_empty() || names.contains(name)))
            .collect();
        Ok(Self { initial_parameters, dimensions })
    }

    pub fn count_dimensions(&self) -> usize {
        self.dimensions.len()
    }

    pub fn build_parameters(&self, point: &[f32]) -> Result<TrackerParameters> {
        apply_assignments(self.initial_parameters, &self.build_assignments(point))
    }

    /// Formats the searched parameters as a value of `--set`.
    pub fn format_assignments(&self, point: &[f32]) -> String {
        let assignments = self.build_assignments(point);
        assignments.iter().map(|(name, value)| format!("{name}={value}")).join(",")
    }

    fn build_assignments(&self, point: &[f32]) -> Vec<(String, f32)> {
        let build_assignment = |((name, initial_value), log_ratio): (&(String, f32), &f32)| {
            let is_fraction = FRACTION_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
            let value = initial_value * log_ratio.exp();
            (name.clone(), if is_fraction { value.min(MAX_FRACTION) } else { value })
        };
        self.dimensions.iter().zip(point).map(build_assignment).collect()
    }
}
