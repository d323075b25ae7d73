//! Renders an evaluation as one self-contained HTML page.

mod charts;

use anyhow::Result;
use itertools::Itertools;
use maud::{DOCTYPE, Html, html};

use self::charts::{Series, render_error_map, render_line_chart};
use super::{Evaluation, Scenario, ScenarioMetrics, Table};
use crate::engine::{FilterMode, Settings};
use crate::sim::{ApAttack, MacAttack};
use crate::stats::quantile;

const FAKE_COUNTS: [usize; 6] = [0, 5, 10, 25, 50, 100];
const CLONED_AP_COUNTS: [usize; 6] = [0, 1, 2, 4, 7, 10];
const MAX_ERROR_MAPS: usize = 60;

/// One attack at increasing strength. Each entry is a strength and its scenario.
type Sweep = [(usize, Scenario); 6];

/// Renders `tables`, and runs further scenarios of `evaluation` for the charts.
pub fn render_report(title: &str, tables: &[Table], evaluation: &Evaluation<'_>) -> Result<String> {
    let scan_metrics = evaluation.run_scenario(Scenario::Scans);
    let has_coordinates = evaluation.model.has_coordinates();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "rssentry evaluation: " (title) }
                style { (Html::from_already_escaped_const(include_str!("style.css"))) }
            }
            body {
                h1 { "rssentry evaluation: " (title) }
                p {
                    "Columns that end in \"m\" are distances in metres. "
                    "The others are percentages or counts. Random seed: " (evaluation.seed) "."
                }
                @for table in tables { (render_table(table)) }
                h2 { "Position error and accuracy under attack" }
                div.charts {
                    @if has_coordinates {
                        @let track_metrics = evaluation.run_scenario(Scenario::Tracks);
                        (render_figure(
                            "Error distribution without an attack",
                            render_error_cdf([&scan_metrics, &track_metrics])?,
                        ))
                    }
                    (render_attack_figures(evaluation)?)
                }
                @if has_coordinates { (render_error_maps(evaluation, &scan_metrics)?) }
            }
        }
    };
    Ok(page.into_string())
}

fn render_table(table: &Table) -> Html {
    let is_numeric = |column_index| column_index >= table.text_column_count;
    html! {
        div.scroll { table {
            tr { @for (column_index, name) in table.header.iter().enumerate() {
                th.number[is_numeric(column_index)] { (name.replace('_', " ")) }
            } }
            @for row in &table.rows {
                tr { @for (column_index, cell) in row.iter().enumerate() {
                    td.number[is_numeric(column_index)] { (cell) }
                } }
            }
        } }
    }
}

/// `svg` is not escaped, so text from the user's files may only appear in `caption`.
fn render_figure(caption: &str, svg: String) -> Html {
    html! { figure { figcaption { (caption) } (Html::from_already_escaped(svg)) } }
}

fn render_error_cdf(results: [&ScenarioMetrics; 2]) -> Result<String> {
    let all_series = results.map(|metrics| {
        let points = (0..=98_u8).map(f32::from).filter_map(|percentile| {
            Some((quantile(metrics.iter_errors_m(), percentile / 100.0)?, percentile))
        });
        Series { name: metrics.scenario.to_string(), points: points.collect() }
    });
    render_line_chart(["error (m)", "cumulative share of scans (%)"], &all_series)
}

fn render_attack_figures(evaluation: &Evaluation<'_>) -> Result<Html> {
    let mac_sweeps = [MacAttack::Parked, MacAttack::Scattered, MacAttack::Walker]
        .map(|attack| FAKE_COUNTS.map(|count| (count, Scenario::Mac(attack, count, count))));
    let ap_sweeps = [ApAttack::Replay, ApAttack::Random]
        .map(|attack| CLONED_AP_COUNTS.map(|count| (count, Scenario::Ap(attack, count))));
    let (accuracy_metric, accuracy_label) = if evaluation.model.has_coordinates() {
        ("mean_m", "mean error (m)")
    } else {
        ("position_id", "correct label (%)")
    };
    let mac_chart = render_sweep_chart(
        evaluation,
        &mac_sweeps,
        "floor",
        ["spoofed tuples per walk", "correct floor (%)"],
    )?;
    let render_ap_chart = |metric_name, y_label| {
        render_sweep_chart(evaluation, &ap_sweeps, metric_name, ["cloned APs", y_label])
    };
    let accuracy_chart = render_ap_chart(accuracy_metric, accuracy_label)?;
    let availability_chart = render_ap_chart("answered", "scans with a position (%)")?;
    Ok(html! {
        (render_figure("MAC spoofing: floor accuracy", mac_chart))
        (render_figure("AP spoofing: accuracy", accuracy_chart))
        (render_figure("AP spoofing: availability", availability_chart))
    })
}

/// Plots `metric_name` against attack strength: one series for each of `sweeps`, then one for the
/// first sweep with both filters off.
fn render_sweep_chart(
    evaluation: &Evaluation<'_>,
    sweeps: &[Sweep],
    metric_name: &str,
    axis_labels: [&str; 2],
) -> Result<String> {
    let run_sweep = |evaluation: &Evaluation<'_>, sweep: &Sweep, name_suffix: &str| {
        let points = sweep.iter().filter_map(|&(strength, scenario)| {
            Some((strength as f32, evaluation.run_scenario(scenario).get_value(metric_name)?))
        });
        let (_, first_scenario) = sweep[0];
        let name = format!("{}{name_suffix}", first_scenario.base_name());
        Series { name, points: points.collect() }
    };
    let settings =
        Settings { mac_filter: FilterMode::Off, ap_filter: FilterMode::Off, ..evaluation.settings };
    let mut all_series = sweeps.iter().map(|sweep| run_sweep(evaluation, sweep, "")).collect_vec();
    all_series.push(run_sweep(
        &Evaluation { settings, ..*evaluation },
        &sweeps[0],
        ", filters off",
    ));
    render_line_chart(axis_labels, &all_series)
}

/// Renders one map per floor, in order of building name and floor.
fn render_error_maps(evaluation: &Evaluation<'_>, metrics: &ScenarioMetrics) -> Result<Html> {
    let max_error_m = quantile(metrics.iter_errors_m(), 0.95).unwrap_or(1.0).ceil().max(1.0);
    let errors_by_floor = metrics.errors.iter().copied().into_group_map_by(|(location, _)| {
        (&evaluation.test_set.buildings[usize::from(location.building)], location.floor)
    });
    let sorted_floors = errors_by_floor.iter().sorted_by_key(|&(floor_key, _)| floor_key);
    Ok(html! {
        h2 { "Error by location" }
        p {
            "Each dot is a true location. Its colour is the mean error there: "
            span.scale { "0 m" i {} (max_error_m) " m or more" }
        }
        div.charts {
            @for ((building, floor), errors) in sorted_floors.take(MAX_ERROR_MAPS) {
                @let caption = format!("Building {building}, floor {floor}");
                (render_figure(&caption, render_error_map(errors, max_error_m)?))
            }
        }
        @if errors_by_floor.len() > MAX_ERROR_MAPS {
            p { "Only the first " (MAX_ERROR_MAPS) " floors are shown." }
        }
    })
}
