//! `rssentry evaluate`: scores the engine, and optionally the baselines, on labelled scans.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::{Itertools, iproduct};

use super::args::{CsvArgs, EngineArgs};
use super::output::{write_file, write_json_lines};
use crate::engine::Settings;
use crate::eval::baselines::{
    BaselineMethod, Baselines, build_comparison_table, list_published_runs,
};
use crate::eval::{
    DEFAULT_MAX_CLOCK_OFFSET_MS, Evaluation, EvaluationData, Scenario, Table, render_report,
};
use crate::model::Model;
use crate::site::Site;

/// Measure accuracy and attack resistance on labelled scans
#[derive(Args)]
#[command(
    after_help = "Example:\n  rssentry evaluate walks.csv --model model --report report.html"
)]
pub struct EvaluateArgs {
    /// CSV file of scans with their true locations, which the model was not trained on
    #[arg(value_name = "TEST")]
    test_file: PathBuf,
    /// Model directory, as written by `train`
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// Site file. Its AP inventory maps BSSIDs to APs, and its points map labels to coordinates
    #[arg(long, value_name = "FILE")]
    site: Option<PathBuf>,
    /// Scenarios to run: scans, tracks, mac-scattered:A-B, mac-parked:A-B or mac-walker:A-B (A to B
    /// spoofed tuples per walk), ap-random:N or ap-replay:N (N cloned APs), ap-silent:PERCENT, clean,
    /// or pair:MIN-MAX[xN] (a second transmitter MIN to MAX metres away, at N times its recorded
    /// rate). clean and pair take a feed: @frames (the default), @tuples, @period:SECONDS or
    /// @bare-period:SECONDS [default: a standard set of 13]
    #[arg(long = "scenario", value_name = "NAME", value_delimiter = ',')]
    scenarios: Vec<Scenario>,
    /// Random seed. The same seed gives the same attacks
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// On the feed @frames, each AP's clock is ahead by a random constant of at most this
    #[arg(long, value_name = "MS", default_value_t = DEFAULT_MAX_CLOCK_OFFSET_MS)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=60_000))]
    max_clock_offset_ms: u32,
    /// Print one JSON object per scenario instead of tables
    #[arg(long)]
    json: bool,
    /// Also write a self-contained HTML report with charts and error maps
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Also train the published baseline methods on this survey, and score them. Without
    /// --scenario, rerun the experiments that their papers report
    #[arg(long, value_name = "SURVEY")]
    papers: Option<PathBuf>,
    /// Number of training epochs for the baseline CNN
    #[arg(long, default_value_t = 30, requires = "papers")]
    epochs: usize,
    #[command(flatten)]
    csv: CsvArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl EvaluateArgs {
    pub fn run_command(self) -> Result<()> {
        let settings = self.engine.override_settings(Settings::default())?;
        let model = &Arc::new(Model::load(&self.model)?);
        self.validate_scenarios(model)?;
        let EvaluationData { test_set, baseline_survey } = EvaluationData::load(
            &self.test_file,
            self.papers.as_deref(),
            &self.csv.to_csv_options()?,
            model,
            &Site::load(self.site.as_deref())?,
        )?;
        let evaluation = Evaluation {
            test_set: &test_set,
            model,
            settings,
            seed: self.seed,
            max_clock_offset_ms: self.max_clock_offset_ms,
        };

        let mut results = evaluation.run_scenarios(&self.select_scenarios());
        let baselines = Baselines::new(&baseline_survey, self.epochs, self.seed);
        for (scenario, method) in self.select_baseline_runs() {
            results.push(evaluation.run_baseline(&baselines, method, scenario)?);
        }

        let tables = if self.reruns_published_results() {
            vec![build_comparison_table(&results)]
        } else {
            Table::from_results(&results)
        };
        if self.json {
            write_json_lines(&results, io::stdout())?;
        } else {
            write!(io::stdout(), "{}", tables.iter().format("\n"))?;
        }
        if let Some(file) = &self.report {
            let title = self.test_file.file_name().unwrap_or_default().to_string_lossy();
            write_file(file, &render_report(&title, &tables, &evaluation)?)?;
        }
        Ok(())
    }

    fn validate_scenarios(&self, model: &Model) -> Result<()> {
        for scenario in &self.scenarios {
            ensure!(
                model.has_coordinates() || !matches!(scenario, Scenario::Pair(..)),
                "scenario {scenario} needs distances in metres, but the model has only labels"
            );
            ensure!(
                self.papers.is_none() || scenario.get_feed().is_none(),
                "scenario {scenario} cannot be combined with --papers: \
                 the baseline methods take whole scans, not a feed"
            );
        }
        Ok(())
    }

    fn reruns_published_results(&self) -> bool {
        self.papers.is_some() && self.scenarios.is_empty()
    }

    fn select_scenarios(&self) -> Vec<Scenario> {
        if self.reruns_published_results() {
            list_published_runs().into_iter().map(|(scenario, _)| scenario).unique().collect()
        } else if self.scenarios.is_empty() {
            Scenario::STANDARD.to_vec()
        } else {
            self.scenarios.clone()
        }
    }

    fn select_baseline_runs(&self) -> Vec<(Scenario, BaselineMethod)> {
        if self.reruns_published_results() {
            list_published_runs()
        } else if self.papers.is_some() {
            iproduct!(self.scenarios.iter().copied(), BaselineMethod::ALL).collect()
        } else {
            Vec::new()
        }
    }
}
