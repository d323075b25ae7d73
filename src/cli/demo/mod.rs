//! `rssentry demo`: prints a scripted attack, then runs the service on a simulated live feed.

mod files;
mod live_feed;
mod routes;
mod transcript;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use tempfile::TempDir;

use self::files::{DemoFiles, MODEL_DIRECTORY, READINGS_FILE, SITE_FILE};
use super::train::{format_metrics, train_on_survey};
use crate::config::Config;
use crate::engine::Settings;
use crate::model::Model;
use crate::service;
use crate::sim::{self, Exhibition, ScriptedScenario};
use crate::site::Survey;
use crate::train::TrainingOptions;

const TRAINING_OPTIONS: TrainingOptions = TrainingOptions { seed: 1, step_count: Some(1500) };
/// The simulated phones transmit every few seconds. With the default timeout, phones that have
/// left would accumulate at the entrance.
const SILENCE_TIMEOUT_S: u32 = 45;

/// Train on a simulated exhibition, show the detection of an attack, and serve the live console
#[derive(Args)]
#[command(after_help = "Examples:\n  \
    rssentry demo\n  \
    rssentry demo --visitors 5000 --seconds 60\n  \
    rssentry demo --out exhibition")]
pub struct DemoArgs {
    /// Write the survey, readings, site file and model to this directory, for use with the other
    /// commands, and exit
    #[arg(long, value_name = "DIR", conflicts_with_all = ["listen", "visitors", "seconds"])]
    out: Option<PathBuf>,
    /// Skip training, and load this model directory from an earlier `demo --out`
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// HTTP listen address [default: 127.0.0.1:8470, or a free port if that one is in use]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Number of simulated visitors
    #[arg(long, value_name = "N", default_value_t = 120)]
    #[arg(value_parser = value_parser!(u16).range(3..=20_000))]
    visitors: u16,
    /// Stop after serving for this many seconds [default: run until Ctrl-C]
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,
}

impl DemoArgs {
    pub fn run_command(self) -> Result<()> {
        if let Some(directory) = &self.out {
            files::check_overwritable(directory)?;
        }
        let venue = Exhibition::default();
        let survey = venue.simulate_survey(&mut sim::create_rng(1, "survey"));
        let model = Arc::new(self.load_or_train_model(&survey)?);
        let scenario = ScriptedScenario::new(&venue);
        transcript::write_transcript(&scenario, &venue, &model, &mut io::stdout())?;

        let files =
            DemoFiles { venue: &venue, survey: &survey, scenario: &scenario, model: &model };
        if let Some(directory) = &self.out {
            files.write_to(directory)?;
            let directory = directory.display();
            return Ok(writeln!(
                io::stdout(),
                "Try: rssentry replay {directory}/{READINGS_FILE} \
                 --model {directory}/{MODEL_DIRECTORY}"
            )?);
        }
        let temp_directory = TempDir::with_prefix("rssentry-demo-")?;
        files.write_to(temp_directory.path())?;
        self.run_service(temp_directory.path(), venue)
    }

    fn load_or_train_model(&self, survey: &Survey) -> Result<Model> {
        let Some(directory) = &self.model else {
            let (model, metrics) = train_on_survey(survey, TRAINING_OPTIONS)?;
            write!(io::stdout(), "{}", format_metrics(&metrics, &model))?;
            return Ok(model);
        };
        let model = Model::load(directory)?;
        ensure!(
            model.aps.find_index(survey.aps.get_name(0)).is_some()
                && model.buildings == survey.buildings,
            "the model in {} is for another site; use the one that `demo --out` wrote",
            directory.display()
        );
        Ok(model)
    }

    fn run_service(&self, directory: &Path, venue: Exhibition) -> Result<()> {
        let defaults = Config::default();
        let config = Config {
            model: Some(directory.join(MODEL_DIRECTORY)),
            site: Some(directory.join(SITE_FILE)),
            data_dir: Some(directory.join("data")),
            listen: self.listen.unwrap_or_else(|| select_free_address(defaults.listen)),
            engine: Settings { silence_seconds: SILENCE_TIMEOUT_S, ..defaults.engine },
            ..defaults
        };
        let run_duration = self.seconds.map(|seconds| Duration::from_secs(seconds.into()));
        service::run(config, |context| {
            live_feed::start_feed(context, venue, self.visitors.into(), run_duration)
        })
    }
}

/// Returns `preferred`, or port 0 on the same host if `preferred` cannot be bound.
fn select_free_address(preferred: SocketAddr) -> SocketAddr {
    TcpListener::bind(preferred).map_or((preferred.ip(), 0).into(), |_| preferred)
}
