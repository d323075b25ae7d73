//! Chooses, creates and locks the directory for one instance's own files.
//!
//! Where instances may share the data directory, each has a subdirectory. By default its name
//! depends on the listen address, so an instance whose address has changed renames its previous one.

use std::fs::{self, DirBuilder, File};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::{Config, Role};
use crate::kafka::Cluster;
use crate::telemetry::StorageFile;

const ESCAPED_IN_FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Has the [`describe_owner`] of the last instance that used the subdirectory.
const OWNER_FILE: &str = "owner";

pub struct StateDirectory {
    pub path: PathBuf,
    /// Exclusive in embedded mode. On Kafka it only keeps other instances from renaming `path`.
    _lock: File,
}

impl StateDirectory {
    pub fn open(config: &Config, cluster: Option<&Cluster>, address: SocketAddr) -> Result<Self> {
        let data_dir = config.data_dir()?;
        let path = match cluster {
            Some(Cluster { instance_id, .. }) => {
                data_dir.join(utf8_percent_encode(instance_id, ESCAPED_IN_FILE_NAME).to_string())
            }
            None if config.data_dir.is_none() => data_dir.join(format!("port-{}", address.port())),
            None => data_dir.clone(),
        };
        let owner = describe_owner(config)?;
        if let Some(owner) = &owner {
            adopt_idle_directory(&data_dir, owner, &path)?;
        }
        let result = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        result.with_context(|| format!("cannot create {}", path.display()))?;
        let lock = File::open(&path)?;
        if cluster.is_some() { lock.try_lock_shared() } else { lock.try_lock() }.with_context(|| {
            format!(
                "another rssentry process has locked the data directory {}; choose another --data-dir",
                path.display()
            )
        })?;
        // An unchanged file is not written, so that a full disk does not prevent a start.
        if let Some(owner) = owner.filter(|owner| !is_owned_by(&path, owner)) {
            let file = path.join(OWNER_FILE);
            fs::write(&file, owner).with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(Self { path, _lock: lock })
    }
}

/// Identifies the service regardless of its address. Returns `None` if the instance has no history,
/// or if the name of its directory does not depend on the address.
fn describe_owner(config: &Config) -> Result<Option<String>> {
    Ok(match &config.kafka.brokers {
        _ if !config.has_role(Role::Deliver) => None,
        Some(brokers) if config.kafka.instance.is_none() => {
            Some(format!("brokers {brokers}\nprefix {}\n", config.kafka.prefix))
        }
        None if config.data_dir.is_none() => {
            let [model, site] = [&config.model, &config.site].map(|path| {
                let absolute = path.as_ref().map(path::absolute).transpose()?.unwrap_or_default();
                anyhow::Ok(PathBuf::from_iter(absolute.components()).display().to_string())
            });
            // A service with other sinks would discard the undelivered events of these.
            let sinks = config.sinks.0.keys().join(" ");
            Some(format!("model {}\nsite {}\nsinks {sinks}\n", model?, site?))
        }
        _ => None,
    })
}

fn is_owned_by(directory: &Path, owner: &str) -> bool {
    fs::read_to_string(directory.join(OWNER_FILE)).is_ok_and(|text| text == owner)
}

/// Unless `own_path` exists, renames to it the most recently modified subdirectory of `owner` that no
/// process uses. Logs each other idle one that may have this service's history.
fn adopt_idle_directory(data_dir: &Path, owner: &str, own_path: &Path) -> Result<()> {
    let is_new = !own_path.exists();
    let entries = fs::read_dir(data_dir).into_iter().flatten().flatten();
    let paths = entries
        .sorted_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok())
        .map(|entry| entry.path());
    for path in paths.rev().filter(|path| path != own_path && path.is_dir()) {
        let Ok(lock) = File::open(&path) else { continue };
        // Another instance may have renamed it before this one got the lock.
        if lock.try_lock().is_err() || !path.join(StorageFile::History.name()).exists() {
            continue;
        }
        let (from, to, is_owned) = (path.display(), own_path.display(), is_owned_by(&path, owner));
        if is_owned && !own_path.exists() {
            fs::rename(&path, own_path).with_context(|| format!("cannot rename {from} to {to}"))?;
            tracing::info!("the address has changed: continuing with {from}, renamed to {to}");
        } else if is_owned || is_new {
            tracing::warn!(
                "{from} has another history; to continue that one, stop the service and rename \
                 it to {to}"
            );
        }
    }
    Ok(())
}
