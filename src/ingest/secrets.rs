//! The feeds' secret files. A secret is also entered in a vendor's dashboard, so it may be any
//! single line of text.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::vendors;
use crate::config::{Config, parse_secret_line};
use crate::runtime::Secret;

/// Creates each vendor's default secret file if it is missing, and returns all their paths.
pub fn create_default_secrets(config: &Config) -> Result<Vec<PathBuf>> {
    vendors::VENDOR_NAMES.into_iter().map(|vendor| create_default_secret(config, vendor)).collect()
}

/// Reads `configured_path`, which must exist, or else the default file, which is created on demand.
pub fn load_secret(
    config: &Config,
    vendor: &str,
    configured_path: Option<&Path>,
) -> Result<String> {
    match configured_path {
        Some(path) => read_secret(path),
        None => read_secret(&create_default_secret(config, vendor)?),
    }
}

/// Validates the secret file of each enabled feed, and returns those feeds' names. Unlike
/// [`load_secret`], it creates no file.
pub fn check_secrets(config: &Config) -> Result<Vec<&'static str>> {
    let mut enabled_vendors = Vec::new();
    for (vendor, configured_path) in config.feeds.iter_secret_files() {
        let default_path = get_default_path(config, vendor)?;
        if let Some(path) = configured_path.or(default_path.exists().then_some(&default_path)) {
            read_secret(path)?;
        }
        enabled_vendors.push(vendor);
    }
    Ok(enabled_vendors)
}

fn get_default_path(config: &Config, vendor: &str) -> Result<PathBuf> {
    Ok(config.data_dir()?.join(format!("{vendor}.secret")))
}

/// A generated secret is 32 hex digits, which every vendor's dashboard accepts.
fn create_default_secret(config: &Config, vendor: &str) -> Result<PathBuf> {
    let path = get_default_path(config, vendor)?;
    Secret::write_if_missing(&path, &hex::encode(rand::random::<[u8; 16]>()))?;
    Ok(path)
}

fn read_secret(path: &Path) -> Result<String> {
    let name = path.display();
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    // Unlike a password, the secret is pasted into a form, so surrounding spaces are accidental.
    let secret = parse_secret_line(text.trim())
        .with_context(|| format!("{name} must contain only the secret, as one line of UTF-8"))?;
    Ok(secret.trim_start().into())
}
