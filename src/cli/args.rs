//! Option groups that several commands share.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::config::{Config, Role};
use crate::engine::{FilterMode, Settings};
use crate::site::survey::{ColumnRole, CsvOptions};

const METRES_PER_UNIT_RANGE: RangeInclusive<f64> = 1e-6..=1e3;

#[derive(Args)]
pub struct ConfigArgs {
    /// Config file (TOML)
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Directory for secrets and history [default: ~/.local/state/rssentry]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl ConfigArgs {
    pub fn load_config(&self) -> Result<Config> {
        let config = Config::read(self.config.as_deref())?;
        Ok(Config { data_dir: self.data_dir.clone().or(config.data_dir), ..config })
    }
}

/// The options of `run` and `check`. They override the environment and the config file.
#[derive(Args)]
pub struct ServiceArgs {
    /// Model directory, as written by `train`. Reloaded on SIGHUP
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Site file with floors, zones and APs. Reloaded on SIGHUP
    #[arg(long, value_name = "FILE")]
    site: Option<PathBuf>,
    /// Kafka brokers to consume from and publish to [default: none, which selects embedded mode]
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// HTTP listen address [default: 127.0.0.1:8470]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Run only this role. Repeat the option for several roles [default: all three]
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<Role>,
    /// Number of worker threads that share the Kafka partitions [default: 1]
    #[arg(long, value_name = "N")]
    workers: Option<u32>,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl ServiceArgs {
    /// Loads the config, applies these options to it, and validates the result.
    pub fn into_config(self) -> Result<Config> {
        let mut config = self.config.load_config()?;
        config.model = self.model.or(config.model);
        config.site = self.site.or(config.site);
        config.listen = self.listen.unwrap_or(config.listen);
        config.roles = if self.roles.is_empty() { config.roles } else { self.roles };
        config.engine = self.engine.override_settings(config.engine)?;
        config.kafka.brokers = self.brokers.or(config.kafka.brokers);
        config.kafka.workers = self.workers.unwrap_or(config.kafka.workers);
        config.validate()?;
        Ok(config)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineArgs {
    /// Maximum number of a phone's tuples that one position is computed from [default: 3]
    #[arg(long, value_name = "T")]
    window_tuples: Option<usize>,
    /// Maximum age of those tuples, in seconds [default: 60]
    #[arg(long, value_name = "S")]
    window_seconds: Option<u32>,
    /// Raise alerts for spoofed tuples and report suspect APs, but drop nothing
    #[arg(long, conflicts_with_all = ["mac_filter", "ap_filter"])]
    flag_only: bool,
    /// How to handle tuples that another transmitter sent under a phone's ID [default: drop]
    #[arg(long, value_name = "MODE")]
    mac_filter: Option<FilterMode>,
    /// How to handle readings that are inconsistent with the rest of their tuple [default: drop]
    #[arg(long, value_name = "MODE")]
    ap_filter: Option<FilterMode>,
}

impl EngineArgs {
    /// Applies these options to `base`, and validates the result.
    pub fn override_settings(&self, base: Settings) -> Result<Settings> {
        let flag_only = self.flag_only.then_some(FilterMode::FlagOnly);
        let settings = Settings {
            window_tuples: self.window_tuples.unwrap_or(base.window_tuples),
            window_seconds: self.window_seconds.unwrap_or(base.window_seconds),
            mac_filter: self.mac_filter.or(flag_only).unwrap_or(base.mac_filter),
            ap_filter: self.ap_filter.or(flag_only).unwrap_or(base.ap_filter),
            ..base
        };
        settings.validate().context("invalid setting in [engine]")?;
        Ok(settings)
    }
}

#[derive(Args)]
#[command(next_help_heading = "CSV input")]
pub struct CsvArgs {
    /// Set a column's role: x, y, floor, building, label, space, phone, time, ap, dbm or period
    #[arg(long = "column", value_name = "ROLE=HEADER", value_parser = parse_column_override)]
    columns: Vec<(ColumnRole, String)>,
    /// Length of one unit of x and y, for a survey in feet or pixels
    #[arg(long, value_name = "METRES")]
    metres_per_unit: Option<f64>,
}

impl CsvArgs {
    pub fn to_csv_options(&self) -> Result<CsvOptions> {
        ensure!(
            self.metres_per_unit.is_none_or(|metres| METRES_PER_UNIT_RANGE.contains(&metres)),
            "--metres-per-unit must be between {} and {}",
            METRES_PER_UNIT_RANGE.start(),
            METRES_PER_UNIT_RANGE.end()
        );
        Ok(CsvOptions {
            column_overrides: self.columns.clone(),
            metres_per_unit: self.metres_per_unit,
        })
    }
}

fn parse_column_override(text: &str) -> Result<(ColumnRole, String), String> {
    let (role_name, header) =
        text.split_once('=').ok_or("expected ROLE=HEADER, such as x=Easting")?;
    let role = ColumnRole::from_str(role_name, true)
        .map_err(|_| format!("unknown column role {role_name:?}; see --help"))?;
    Ok((role, header.to_owned()))
}
