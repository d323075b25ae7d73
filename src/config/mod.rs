//! The settings of `run`: a TOML file, overridden by environment variables.

pub mod deliver;
pub mod feeds;
pub mod http;
mod kafka;
mod loader;
mod paths;
pub mod sinks;

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::Deserialize;

use self::deliver::DeliverConfig;
use self::feeds::FeedsConfig;
use self::http::HttpConfig;
pub use self::kafka::KafkaConfig;
use self::sinks::SinksConfig;
use crate::engine::Settings;

const ENV_PREFIX: &str = "RSSENTRY_";

/// The settings of `rssentry run`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The model directory that `train` wrote. It is reloaded on SIGHUP.
    pub model: Option<PathBuf>,
    /// The site file. It is reloaded on SIGHUP.
    pub site: Option<PathBuf>,
    /// The roles that this instance runs.
    pub roles: Vec<Role>,
    /// The address of the HTTP server.
    pub listen: SocketAddr,
    /// The directory for secrets and history. The default is `~/.local/state/rssentry`.
    pub data_dir: Option<PathBuf>,
    pub engine: Settings,
    pub kafka: KafkaConfig,
    pub http: HttpConfig,
    pub feeds: FeedsConfig,
    pub deliver: DeliverConfig,
    pub sinks: SinksConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Receive readings from controllers, scanners and captures.
    Ingest,
    /// Turn readings into positions, zone events and alerts.
    Locate,
    /// Store history, serve the API and the console, and send to the sinks.
    Deliver,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model: None,
            site: None,
            roles: Role::value_variants().into(),
            listen: (Ipv4Addr::LOCALHOST, 8470).into(),
            data_dir: None,
            engine: Settings::default(),
            kafka: KafkaConfig::default(),
            http: HttpConfig::default(),
            feeds: FeedsConfig::default(),
            deliver: DeliverConfig::default(),
            sinks: SinksConfig::default(),
        }
    }
}

impl Config {
    pub const TOKEN_FILE: &str = "api.token";

    pub fn validate(&self) -> Result<()> {
        ensure!(!self.roles.is_empty(), "`roles` is empty");
        let has_all_roles = Role::value_variants().iter().all(|&role| self.has_role(role));
        ensure!(
            self.kafka.brokers.is_some() || has_all_roles || self.roles == [Role::Ingest],
            "separate roles communicate through Kafka; pass --brokers, or omit --role"
        );
        self.kafka.validate()?;
        self.http.validate()?;
        self.feeds.validate()?;
        self.deliver.validate()?;
        self.sinks.validate()
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Returns `None` if this instance runs without a model.
    pub fn get_model_directory(&self) -> Result<Option<&Path>> {
        ensure!(
            self.model.is_some() || !self.has_role(Role::Locate),
            "set the model directory with --model DIR, or `model` in the config"
        );
        Ok(self
            .model
            .as_deref()
            .filter(|_| self.has_role(Role::Locate) || self.has_role(Role::Deliver)))
    }

    pub fn key_file(&self) -> Result<PathBuf> {
        Ok(self.data_dir()?.join("pseudonym.key"))
    }

    pub fn token_file(&self) -> Result<PathBuf> {
        Ok(self.data_dir()?.join(Self::TOKEN_FILE))
    }

    pub fn data_dir(&self) -> Result<PathBuf> {
        let default_directory = || Some(env::home_dir()?.join(".local/state/rssentry"));
        self.data_dir
            .clone()
            .or_else(default_directory)
            .context("cannot find the home directory; pass --data-dir DIR")
    }
}

/// Strips a byte order mark and trailing line breaks. Returns `None` unless one line remains.
pub fn parse_secret_line(text: &str) -> Option<&str> {
    let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Some(line).filter(|line| !line.is_empty() && !line.contains(char::is_control))
}
