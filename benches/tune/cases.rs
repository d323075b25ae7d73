//! The cases of `cases.txt`, and the loss over them. A case is one scenario on one tuning set.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use rayon::prelude::*;
use regex::Regex;
use rssentry::engine::{Engine, Settings, TrackerParameters};
use rssentry::eval::{Scenario, ScenarioMetrics, ScenarioStream};
use rssentry::model::Model;

use crate::sites::{DATA_SEED, TuningSite};

const CASE_TABLE: &str = include_str!("cases.txt");
/// The width of the softplus around a target, in percentage points.
const SOFTPLUS_WIDTH: f32 = 2.0;
/// The safety margin of the `clean` scenarios. See [`lower_alert_thresholds`].
const SEPARATION_MARGIN: f32 = 0.6;
const ALERT_THRESHOLD_FACTOR: f32 = 0.75;

pub struct Case {
    name: String,
    model: Arc<Model>,
    stream: ScenarioStream,
    targets: Vec<Target>,
}

/// A bound on one metric.
struct Target {
    metric: &'static str,
    is_upper_bound: bool,
    bound: f32,
}

/// Builds the cases whose name matches `filter`. It loads only the sites that they use.
pub fn load_cases(
    filter: &Regex,
    sites_directory: &Path,
    work_directory: &Path,
) -> Result<Vec<Case>> {
    let mut sites = HashMap::new();
    let mut cases = Vec::new();
    for line in CASE_TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let fields = line.split_whitespace().collect_vec();
        let [site_name, set_name, scenario, max_phone_count, ref targets @ ..] = fields[..] else {
            bail!("cases.txt: expected at least 4 fields in {line:?}");
        };
        let name = format!("{site_name}/{set_name} {scenario}");
        if !filter.is_match(&name) {
            continue;
        }
        let site = match sites.entry(site_name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(TuningSite::load(site_name, sites_directory, work_directory)?)
            }
        };
        let case = Case::new(name, site, set_name, scenario, max_phone_count, targets);
        cases.push(case.with_context(|| format!("cases.txt: invalid line {line:?}"))?);
    }
    ensure!(!cases.is_empty(), "no case matches --cases {filter}");
    Ok(cases)
}

/// Sums the cases' losses in table order, so the result does not depend on the thread count.
pub fn compute_loss(cases: &[Case], parameters: TrackerParameters) -> Result<f32> {
    let losses = cases.par_iter().with_max_len(1).map(|case| case.compute_loss(parameters));
    Ok(losses.collect::<Result<Vec<_>>>()?.iter().sum())
}

/// Prints each case's metrics with `parameters` unchanged, so without the safety margin.
pub fn print_metrics(cases: &[Case], parameters: TrackerParameters) {
    let results: Vec<_> =
        cases.par_iter().with_max_len(1).map(|case| case.compute_metrics(parameters)).collect();
    for (case, metrics) in cases.iter().zip(results) {
        let mut values = metrics.values.iter().map(|(name, value)| format!("{name}={value:.2}"));
        println!("{:34} {}", case.name, values.join(" "));
    }
}

impl Case {
    fn new(
        name: String,
        site: &TuningSite,
        set_name: &str,
        scenario: &str,
        max_phone_count: &str,
        targets: &[&'static str],
    ) -> Result<Self> {
        let set = site.sets.get(set_name).with_context(|| format!("unknown set {set_name:?}"))?;
        let mut stream = ScenarioStream::new(set, scenario.parse().map_err(Error::msg)?, DATA_SEED);
        if max_phone_count != "all" {
            stream = stream.with_max_phones(max_phone_count.parse()?);
        }
        let targets = targets.iter().copied().map(Target::parse).collect::<Result<_>>()?;
        Ok(Self { name, model: Arc::clone(&site.model), stream, targets })
    }

    fn compute_metrics(&self, parameters: TrackerParameters) -> ScenarioMetrics {
        let engine = Engine::new(Arc::clone(&self.model), Settings::default());
        self.stream.score_engine(engine.with_tracker_parameters(parameters), &self.model)
    }

    fn compute_loss(&self, parameters: TrackerParameters) -> Result<f32> {
        let scenario = self.stream.scenario;
        let metrics = self.compute_metrics(match scenario {
            Scenario::Clean(_) => lower_alert_thresholds(parameters),
            _ => parameters,
        });
        let compute_target_loss = |target: &Target| {
            let value = (metrics.get_value(target.metric))
                .with_context(|| format!("case {} has no metric {}", self.name, target.metric))?;
            Ok(target.compute_loss(value, scenario))
        };
        self.targets.iter().map(compute_target_loss).sum()
    }
}

/// The tuning sets are small. With lower thresholds, the loss also counts the honest phones that
/// come close to a false alert.
fn lower_alert_thresholds(parameters: TrackerParameters) -> TrackerParameters {
    TrackerParameters {
        min_separation: parameters.min_separation - SEPARATION_MARGIN,
        report_separation: parameters.report_separation - SEPARATION_MARGIN,
        evidence_rate: parameters.evidence_rate / ALERT_THRESHOLD_FACTOR,
        alert_log_odds: parameters.alert_log_odds * ALERT_THRESHOLD_FACTOR,
        ..parameters
    }
}

impl Target {
    /// Parses `METRIC<BOUND` or `METRIC>BOUND`.
    fn parse(text: &'static str) -> Result<Self> {
        let (metric, bound) =
            text.split_once(['<', '>']).with_context(|| format!("no < or > in {text:?}"))?;
        Ok(Self { metric, is_upper_bound: text.contains('<'), bound: bound.parse()? })
    }

    /// False alerts and the mean error count linearly. The other metrics pass through a softplus,
    /// so an improvement far beyond the bound does not offset a violation elsewhere.
    fn compute_loss(&self, value: f32, scenario: Scenario) -> f32 {
        let violation = if self.is_upper_bound { value - self.bound } else { self.bound - value };
        let softplus = SOFTPLUS_WIDTH * (violation / SOFTPLUS_WIDTH).exp().ln_1p();
        match (self.metric, scenario) {
            ("false_alerts", _) => 5.0 * violation,
            ("mean_m", _) => 20.0 * violation,
            ("genuine_dropped", Scenario::Tracks) => 4.0 * softplus,
            ("genuine_dropped", _) => 0.5 * softplus,
            ("floor" | "hijacked" | "victims_alerted", Scenario::Mac(..)) => 2.0 * softplus,
            _ => softplus,
        }
    }
}
