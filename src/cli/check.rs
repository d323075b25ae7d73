//! `rssentry check`: validates everything that `run` needs, and prints one line per check.

use std::fs;

use anyhow::Result;
use clap::Args;

use super::args::ServiceArgs;
use super::output::print_check_results;
use crate::config::{Config, Role};
use crate::deliver::sinks;
use crate::http::ReloadingAcceptor;
use crate::ingest;
use crate::kafka::{Admin, ClientFactory};
use crate::model::Model;
use crate::runtime::{Pseudonymizer, Secret, sqlite};
use crate::site::Site;

/// Validate the config, model, secrets, stored data and brokers that `run` would use, without changing anything
#[derive(Args)]
#[command(after_help = "Example:\n  rssentry check --config rssentry.toml")]
pub struct CheckArgs {
    #[command(flatten)]
    service: ServiceArgs,
}

impl CheckArgs {
    pub fn run_command(self) -> Result<()> {
        let config = self.service.into_config()?;
        // Unlike `run`, load the two independently, so that an error in each is reported.
        let model = load_model(&config);
        let site = Site::load(config.site.as_deref());
        if let (Ok(Some(model)), Ok(site)) = (&model, &site) {
            model
                .find_site_mismatches(site)
                .iter()
                .for_each(|mismatch| tracing::warn!("{mismatch}"));
        }
        let fingerprint = read_key_fingerprint(&config);
        let kafka_result =
            check_kafka(&config, fingerprint.as_ref().ok().and_then(Option::as_deref));
        let results = [
            ("config", Ok(format!("is valid, with the listen address {}", config.listen))),
            ("model", model.map(describe_model)),
            ("site", site.map(describe_site)),
            ("https", check_https(&config)),
            ("feeds", check_feeds(&config)),
            ("sinks", check_sinks(&config)),
            ("key", fingerprint.map(describe_key)),
            ("storage", check_storage(&config)),
            ("kafka", kafka_result),
        ];
        print_check_results("checks", results)
    }
}

/// Returns `None` if the configured roles need no model.
fn load_model(config: &Config) -> Result<Option<Model>> {
    config.get_model_directory()?.map(Model::load).transpose()
}

/// Returns `None` if the pseudonym key does not exist yet.
fn read_key_fingerprint(config: &Config) -> Result<Option<String>> {
    let file = config.key_file()?;
    let key = file.exists().then(|| Secret::read(&file)).transpose()?;
    Ok(key.map(|key| Pseudonymizer::new(&key).key_fingerprint()))
}

fn describe_model(model: Option<Model>) -> String {
    model.map_or("is not needed".into(), |model| format!("has {} APs", model.aps.len()))
}

fn describe_site(Site { floors, zones, aps, .. }: Site) -> String {
    format!("has {} floors, {} zones and {} APs", floors.len(), zones.len(), aps.len())
}

fn describe_key(fingerprint: Option<String>) -> String {
    match fingerprint {
        Some(fingerprint) => format!("has the fingerprint {fingerprint}"),
        None => "will be generated on the first run".into(),
    }
}

fn check_https(config: &Config) -> Result<String> {
    Ok(match ReloadingAcceptor::from_config(&config.http)? {
        Some(_) => "has a certificate that matches its private key".into(),
        None => "is disabled".into(),
    })
}

fn check_feeds(config: &Config) -> Result<String> {
    if !config.has_role(Role::Ingest) {
        return Ok("are not needed".into());
    }
    let feed_names = [vec!["json"], ingest::secrets::check_secrets(config)?].concat();
    Ok(format!("are {}", feed_names.join(", ")))
}

fn check_sinks(config: &Config) -> Result<String> {
    if !config.has_role(Role::Deliver) {
        return Ok("are not needed".into());
    }
    let sink_count = sinks::create_transports(&config.sinks)?.len();
    Ok(format!("are valid, including their secrets ({sink_count} configured)"))
}

/// Covers the subdirectories too, in which instances that share the data directory keep their files.
fn check_storage(config: &Config) -> Result<String> {
    let data_dir = config.data_dir()?;
    let entries = fs::read_dir(&data_dir).into_iter().flatten().flatten();
    let directories = entries.map(|entry| entry.path()).chain([data_dir]);
    // A volume's `lost+found` is not readable.
    let readable = directories.filter(|path| fs::read_dir(path).is_ok());
    let file_count = readable.map(|path| sqlite::check_databases(&path)).sum::<Result<usize>>()?;
    Ok(format!("has {file_count} intact SQLite files"))
}

fn check_kafka(config: &Config, key_fingerprint: Option<&str>) -> Result<String> {
    if config.kafka.brokers.is_none() {
        return Ok("is not used in embedded mode".into());
    }
    let client_factory = ClientFactory::new(&config.kafka)?;
    let admin = Admin::connect(config, &client_factory)?;
    let missing_topics = admin.check_deployment(key_fingerprint)?;
    Ok(match &missing_topics[..] {
        [] => "is reachable, and has every topic".into(),
        topics => format!("is reachable, and `run` will create {}", topics.join(", ")),
    })
}
