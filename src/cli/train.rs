//! `rssentry train`: trains a model, shows the progress, and prints the validation metrics.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use super::args::CsvArgs;
use crate::model::{Model, check_replaceable, format_examples};
use crate::site::{ApTable, Site, Survey};
use crate::train::{self, ApChange, Confusion, RecentTraffic, TrainingOptions, ValidationMetrics};

/// With fewer held-out scans, the validation metrics get a warning.
const MIN_VALIDATION_SCANS: usize = 30;
const PROGRESS_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Train a model from a site survey
#[derive(Args)]
#[command(after_help = "Examples:\n  \
    rssentry train survey.csv --site site.toml --out model\n  \
    rssentry train --site site.toml --out model   # approximate, from AP coordinates only")]
pub struct TrainArgs {
    /// CSV or CSV.gz files of scans with labels or coordinates
    #[arg(required_unless_present = "site", value_name = "SURVEY")]
    surveys: Vec<PathBuf>,
    /// Site file. Its AP inventory maps BSSIDs to APs, and its points map labels to coordinates
    #[arg(long, value_name = "FILE")]
    site: Option<PathBuf>,
    /// JSON Lines file of recent records. The model omits the APs that are gone or have moved, and
    /// follows changes of transmit power
    #[arg(long, value_name = "FILE", requires = "surveys")]
    recent: Option<PathBuf>,
    /// Train on the labels (position IDs) only, and ignore any coordinates
    #[arg(long, requires = "surveys")]
    labels_only: bool,
    /// Train although the survey has APs that the site file lacks, and the reverse
    #[arg(long, requires = "site")]
    allow_unlisted_aps: bool,
    /// Output directory. An existing model in it is replaced atomically
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Random seed. The same survey and seed give the same model
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Number of training batches for the neural network [default: depends on the survey's size]
    #[arg(long, value_parser = clap::value_parser!(u32).range(100..))]
    steps: Option<u32>,
    #[command(flatten)]
    csv: CsvArgs,
}

impl TrainArgs {
    pub fn run_command(self) -> Result<()> {
        check_replaceable(&self.out)?;
        let site = Site::load(self.site.as_deref())?;
        let step_count = self.steps.map(|steps| steps as usize);
        let options = TrainingOptions { seed: self.seed, step_count };
        let (model, report) = if self.surveys.is_empty() {
            let model = run_with_progress_bar(|progress| {
                train::train_from_ap_positions(&site, options, progress)
            })?;
            let report = format!(
                "Approximate model from the coordinates of {} APs, \
                 with an error radius of about {:.0} m.\n\
                 It has not been validated on real scans. \
                 A model from a survey is far more accurate.\n",
                model.aps.len(),
                model.calibration.typical_radius_m
            );
            (model, report)
        } else {
            let mut survey = self.load_survey(&site)?;
            let refresh_report =
                self.recent.as_deref().map(|path| refresh_survey(&mut survey, path));
            let refresh_report = refresh_report.transpose()?.unwrap_or_default();
            let (model, metrics) = train_on_survey(&survey, options)?;
            let report = [
                refresh_report,
                format_metrics(&metrics, &model),
                format_section(
                    "Gaps in survey coverage:",
                    train::find_coverage_gaps(&survey, &site),
                ),
                format_section("Confused labels:", metrics.confusions.iter().map(format_confusion)),
            ];
            (model, report.concat())
        };
        model.save(&self.out)?;
        model.find_site_mismatches(&site).iter().for_each(|mismatch| tracing::warn!("{mismatch}"));
        tracing::info!("wrote the model to {}", self.out.display());
        Ok(write!(io::stdout(), "{report}")?)
    }

    fn load_survey(&self, site: &Site) -> Result<Survey> {
        let mut survey = Survey::load(&self.surveys, &self.csv.to_csv_options()?)?;
        let inventory = ApTable::from_site(site)?;
        survey.merge_ap_aliases(&inventory)?;
        if !self.allow_unlisted_aps {
            check_replaced_aps(&survey, site, &inventory)?;
        }
        if !self.labels_only {
            survey.resolve_label_locations(site)?;
            return Ok(survey);
        }
        let unlabelled_count = survey.discard_coordinates();
        ensure!(
            !survey.scans.is_empty(),
            "no scan has a label; specify the label column with --column label=HEADER"
        );
        if unlabelled_count > 0 {
            tracing::warn!("skipped {unlabelled_count} scans that have no label");
        }
        Ok(survey)
    }
}

/// Applies the traffic in `path` to `survey`, and returns the report of the changes.
fn refresh_survey(survey: &mut Survey, path: &Path) -> Result<String> {
    let read_traffic = || RecentTraffic::read(BufReader::new(File::open(path)?), &survey.aps);
    let traffic = read_traffic().with_context(|| format!("cannot use {}", path.display()))?;
    if traffic.invalid_line_count > 0 {
        tracing::warn!(
            "skipped {} invalid lines of {}",
            traffic.invalid_line_count,
            path.display()
        );
    }
    let changes = train::refresh_survey(survey, &traffic)?;
    let mut lines = Vec::from_iter(changes.iter().map(|(name, change)| match change {
        ApChange::Absent => format!("{name} is left out: it is no longer heard in its area"),
        ApChange::Moved => format!("{name} is left out: it has moved"),
        ApChange::Power { offset_db } => format!("{name} is corrected by {offset_db:+} dB"),
    }));
    if lines.is_empty() {
        lines.push("no surveyed AP has changed".into());
    }
    if traffic.unknown_fraction > 0.0 {
        lines.push(format!(
            "{:.1}% of the readings are from other APs, which need a survey",
            100.0 * traffic.unknown_fraction
        ));
    }
    let (tuple_count, phone_count) = (traffic.tuples.len(), traffic.phone_count);
    Ok(format_section(
        &format!("Changes, from {tuple_count} recent tuples (phones: {phone_count}):"),
        lines,
    ))
}

/// Fails if an AP may have a new address or name. The model would then ignore that AP's readings.
fn check_replaced_aps(survey: &Survey, site: &Site, inventory: &ApTable) -> Result<()> {
    let is_unsurveyed = |name: &String| {
        survey.aps.find_index(name).is_none()
            && inventory.find_index(name).is_some_and(|ap| !inventory.is_retired(ap))
    };
    // An entry with a name alone may be just a marker on the map.
    let has_addresses = site.aps.iter().any(|ap| !ap.macs.is_empty());
    let is_in_use = has_addresses || site.aps.iter().any(|ap| !is_unsurveyed(&ap.name));
    let unsurveyed = site.aps.iter().map(|ap| ap.name.clone()).filter(is_unsurveyed);
    if is_in_use
        && let Some(unsurveyed) = format_examples(unsurveyed)
        && let Some(unlisted) = format_examples(survey.list_unlisted_aps(inventory))
    {
        bail!(
            "the survey has no reading of {unsurveyed}, and the site file lacks the surveyed APs \
             {unlisted}. If APs were replaced or renamed, add \"FORMER\" = \"PRESENT NAME\" for each to \
             [former_ap_names] in the site file. List those that are gone in `retired_aps`. If \
             they are unrelated, pass --allow-unlisted-aps"
        );
    }
    Ok(())
}

pub fn train_on_survey(
    survey: &Survey,
    options: TrainingOptions,
) -> Result<(Model, ValidationMetrics)> {
    tracing::info!("training on {} scans of {} APs", survey.scans.len(), survey.aps.len());
    let (model, metrics) =
        run_with_progress_bar(|progress| train::train_model(survey, options, progress))?;
    if metrics.scan_count < MIN_VALIDATION_SCANS {
        tracing::warn!(
            "only {} scans were held out, so the validation metrics are imprecise; \
             record more scans",
            metrics.scan_count
        );
    }
    Ok((model, metrics))
}

fn run_with_progress_bar<T>(train: impl FnOnce(&ProgressBar) -> Result<T>) -> Result<T> {
    let start_time = Instant::now();
    let style = ProgressStyle::with_template("training {wide_bar} {percent}% ({eta} left)")?;
    let progress = &ProgressBar::no_length().with_style(style);
    let output = thread::scope(|scope| {
        // Dropping the sender, once `train` has returned, ends the logging thread.
        let (_done_sender, done_receiver) = mpsc::channel::<()>();
        // The bar is hidden when stderr is not a terminal, so log the progress instead.
        scope.spawn(move || {
            while !io::stderr().is_terminal()
                && done_receiver.recv_timeout(PROGRESS_LOG_INTERVAL)
                    == Err(RecvTimeoutError::Timeout)
            {
                let percent = 100 * progress.position() / progress.length().unwrap_or(u64::MAX);
                tracing::info!("training: {percent}%");
            }
        });
        train(progress)
    })?;
    progress.finish_and_clear();
    tracing::info!("trained in {:.0} s", start_time.elapsed().as_secs_f32());
    Ok(output)
}

pub fn format_metrics(metrics: &ValidationMetrics, model: &Model) -> String {
    let scan_count = metrics.scan_count;
    let label_line =
        metrics.label_accuracy_percent.map(|percent| format!("correct label  {percent:.1}%"));
    if !model.has_coordinates() {
        let heading = format!(
            "Validation on the last scans of each label ({scan_count} in total); \
             expect lower accuracy on another day:"
        );
        return format_section(&heading, label_line)
            + "Positions will have a label, but no x and y.\n";
    }
    let lines = [
        format!("mean error     {:.2} m", metrics.mean_error_m),
        format!("median error   {:.2} m", metrics.median_error_m),
        format!("correct floor  {:.1}%", metrics.floor_accuracy_percent),
    ];
    let heading = format!("Validation on {scan_count} held-out scans, one scan per position:");
    let adaptations = [
        (metrics.recipe.has_fine_cells, "smaller cells"),
        (metrics.recipe.has_narrow_labels, "narrower labels"),
        (metrics.recipe.has_weak_augmentation, "weaker augmentation"),
        (metrics.is_refined, "refinement among the nearest reference points"),
    ];
    let adaptations = adaptations.into_iter().filter(|&(is_chosen, _)| is_chosen);
    format_section(&heading, lines.into_iter().chain(label_line))
        + &format_section("Chosen on those scans:", adaptations.map(|(_, name)| name.to_string()))
}

fn format_confusion(confusion: &Confusion) -> String {
    let Confusion { actual, predicted, confused_scan_count, total_scan_count } = confusion;
    format!(
        "{actual} is predicted as {predicted} in {confused_scan_count} of {total_scan_count} scans"
    )
}

/// Formats `heading` followed by indented `lines`, or nothing if there are no lines.
fn format_section(heading: &str, lines: impl IntoIterator<Item = String>) -> String {
    let body: String = lines.into_iter().map(|line| format!("  {line}\n")).collect();
    if body.is_empty() { body } else { format!("{heading}\n{body}") }
}
