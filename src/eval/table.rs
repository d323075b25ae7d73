//! Formats metrics as text tables, for the terminal and the HTML report.

use std::{fmt, iter};

use itertools::Itertools;

use super::{Scenario, ScenarioMetrics};

pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The number of leading columns that hold text. The other columns hold numbers.
    pub text_column_count: usize,
}

impl Table {
    /// Builds one table for each group of scenarios that have the same metrics.
    pub fn from_results(results: &[ScenarioMetrics]) -> Vec<Self> {
        let get_group_index = |metrics: &&ScenarioMetrics| match metrics.scenario {
            Scenario::Scans | Scenario::Ap(..) => 0,
            Scenario::Tracks => 1,
            Scenario::Mac(..) => 2,
            Scenario::Clean(_) => 3,
            Scenario::Pair(..) => 4,
        };
        let has_method_column = !results.iter().map(|metrics| metrics.method).all_equal();
        let sorted_results = results.iter().sorted_by_key(get_group_index).collect_vec();
        sorted_results
            .chunk_by(|a, b| get_group_index(a) == get_group_index(b))
            .map(|group| Self::from_group(group, has_method_column))
            .collect()
    }

    fn from_group(group: &[&ScenarioMetrics], has_method_column: bool) -> Self {
        let metric_names = group
            .iter()
            .flat_map(|metrics| &metrics.values)
            .map(|&(name, _)| name)
            .unique()
            .collect_vec();
        let text_headers: &[&str] =
            if has_method_column { &["method", "scenario"] } else { &["scenario"] };
        let format_row = |metrics: &&ScenarioMetrics| {
            let method = has_method_column.then(|| metrics.method.to_owned());
            let values = metric_names.iter().map(|name| format_value(metrics.get_value(name)));
            method.into_iter().chain([metrics.scenario.to_string()]).chain(values).collect()
        };
        Self {
            header: text_headers.iter().chain(&metric_names).map(ToString::to_string).collect(),
            rows: group.iter().map(format_row).collect(),
            text_column_count: text_headers.len(),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = iter::once(&self.header).chain(&self.rows);
        let widths = (0..self.header.len())
            .map(|column_index| {
                lines.clone().map(|line| line[column_index].len()).fold(0, usize::max)
            })
            .collect_vec();
        for line in lines {
            let cells =
                line.iter().zip(&widths).enumerate().map(|(column_index, (cell, &width))| {
                    if column_index < self.text_column_count {
                        format!("{cell:<width$}")
                    } else {
                        format!("{cell:>width$}")
                    }
                });
            writeln!(formatter, "{}", cells.format("  "))?;
        }
        Ok(())
    }
}

/// Formats `value` with two decimals, or none if both are zero. `None` becomes `-`.
pub fn format_value(value: Option<f32>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}").trim_end_matches(".00").into())
}
