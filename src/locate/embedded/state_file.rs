//! The file that stores the AP monitor's state in embedded mode.

use std::borrow::Cow;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::atomic_file;
use crate::engine::state::{self, StoredForm};
use crate::locate::corrupt_state::discard_if_corrupt;
use crate::telemetry::{Metrics, StorageFile};
use crate::wire::Alert;

/// Holds a checkpoint together with the unpublished alerts that precede it. The file is replaced
/// atomically, so a crash cannot keep one and lose the other.
pub struct MonitorStateFile {
    path: PathBuf,
}

#[derive(Default)]
pub struct StateFileContents {
    pub checkpoint: Option<Vec<u8>>,
    pub unpublished_alerts: Vec<Alert>,
}

#[derive(Serialize, Deserialize)]
struct StateFileV1<'a> {
    /// Has its own version and checksum.
    checkpoint: Cow<'a, [u8]>,
    /// A JSON array, because postcard cannot represent the wire format of an alert.
    unpublished_alerts: String,
}

impl StoredForm for StateFileV1<'_> {
    const NAME: &'static str = "AP monitor state file";
    const VERSION: u8 = 1;
    const HAS_CHECKSUM: bool = true;
    type Previous = Self;
}

impl MonitorStateFile {
    pub fn new(state_directory: &Path) -> Self {
        Self { path: state_directory.join(StorageFile::MonitorState.name()) }
    }

    /// Returns empty contents if the file is missing or corrupt. Counts the latter in `metrics`.
    pub fn read(&self, metrics: &Metrics) -> Result<StateFileContents> {
        let result = match fs::read(&self.path) {
            Ok(bytes) => decode_contents(&bytes, metrics),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(StateFileContents::default()),
            Err(error) => Err(error.into()),
        };
        result.with_context(|| format!("cannot read {}", self.path.display()))
    }

    pub fn write(&self, checkpoint: &[u8], unpublished_alerts: &[Alert]) -> Result<()> {
        let stored = StateFileV1 {
            checkpoint: checkpoint.into(),
            unpublished_alerts: serde_json::to_string(unpublished_alerts)?,
        };
        atomic_file::write(&self.path, &state::encode(&stored))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn decode_contents(bytes: &[u8], metrics: &Metrics) -> Result<StateFileContents> {
    match state::decode::<StateFileV1<'_>>(bytes) {
        Ok(stored) => Ok(StateFileContents {
            checkpoint: Some(stored.checkpoint.into_owned()),
            unpublished_alerts: serde_json::from_str(&stored.unpublished_alerts)?,
        }),
        Err(error) => {
            discard_if_corrupt(error, "the AP monitor", metrics)?;
            Ok(StateFileContents::default())
        }
    }
}
