//! `rssentry replay`: prints the events of a recorded stream, and logs a summary.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::args::EngineArgs;
use super::output::write_file;
use crate::engine::Settings;
use crate::eval::replay::{MAX_THREADS, Replay, ReplayDriver};
use crate::model::Model;
use crate::site::Site;

/// Run recorded readings through the engine offline, and print the events
#[derive(Args)]
#[command(after_help = "Example:\n  rssentry replay readings.jsonl --model model --explain")]
pub struct ReplayArgs {
    /// JSON Lines file of records, or - for standard input
    file: PathBuf,
    /// Model directory, as written by `train`
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// Site file with zones and APs
    #[arg(long, value_name = "FILE")]
    site: Option<PathBuf>,
    /// Also print a verdict event for every tuple
    #[arg(long)]
    explain: bool,
    /// Write the final health of each AP to this JSON file
    #[arg(long, value_name = "FILE")]
    health: Option<PathBuf>,
    /// Number of threads. With more than one, events are in input order only within each phone
    /// [default: one per core for a file larger than 8 MiB, otherwise 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_THREADS.into()))]
    threads: Option<u16>,
    #[command(flatten)]
    engine: EngineArgs,
}

impl ReplayArgs {
    pub fn run_command(self) -> Result<()> {
        let replay = Replay {
            settings: self.engine.override_settings(Settings::default())?,
            model: Arc::new(Model::load(&self.model)?),
            site: Arc::new(Site::load(self.site.as_deref())?),
            emits_verdicts: self.explain,
            thread_count: self.threads.map(usize::from),
        };
        let driver = replay.process_file(&self.file, &mut io::stdout())?;
        if let Some(reason) = driver.monitor().get_resurvey_reason() {
            tracing::warn!("survey the site again: {reason}");
        }
        if let Some(file) = &self.health {
            write_file(file, &(serde_json::to_string(&driver.monitor().get_health())? + "\n"))?;
        }
        log_summary(&driver)
    }
}

/// Fails if the input had lines, but no valid record.
fn log_summary(driver: &ReplayDriver) -> Result<()> {
    let rejected_count = driver.count_rejected_lines();
    let accepted_count = driver.sum_counts(|counts| counts.sum_records() - counts.rejected);
    ensure!(rejected_count == 0 || accepted_count > 0, "all {rejected_count} lines were rejected");
    let tuple_count = driver.sum_counts(|counts| counts.tuples);
    let unknown_ap_count = driver.sum_counts(|counts| counts.unknown_aps);
    if unknown_ap_count > tuple_count {
        tracing::warn!(
            "{unknown_ap_count} readings are from APs that are not in the model; \
             was it trained for this site?"
        );
    }
    let unknown_bssid_count = driver.sum_counts(|counts| counts.unknown_bssids);
    if unknown_bssid_count > 0 && tuple_count == 0 {
        tracing::warn!(
            "every `bssid` is unknown; list each AP's BSSIDs under `macs` in the site file"
        );
    }
    tracing::info!(
        tuples = tuple_count,
        fakes = driver.sum_counts(|counts| counts.fake_tuples),
        rejected = rejected_count,
        late = driver.sum_counts(|counts| counts.late),
        duplicate = driver.sum_counts(|counts| counts.duplicate),
        unknown_ap_readings = unknown_ap_count,
        unknown_bssids = unknown_bssid_count,
        "done"
    );
    Ok(())
}
