//! Saves and loads the model directory: a manifest, and the data files that it has checksums of.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use burn::module::Module;
use burn::store::ModuleRecord;
use burn::tensor::{Bytes, Device};
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Calibration, Cells, Expectations, Forest, Model, Network, RadioMap, SignalMap,
    SignalStatistics, TrainingSource,
};
use crate::site::{ApIndex, ApTable, BuildingNames};

const FORMAT_VERSION: u32 = 4;
/// It lacks [`SIGNALS_FILE`], and its forest has fewer features.
const OLDEST_FORMAT_VERSION: u32 = 3;
const MANIFEST_FILE: &str = "model.json";
const SITE_FILE: &str = "site.bin";
const NETWORK_FILE: &str = "network.bpk";
/// The [`SignalStatistics`], the [`SignalMap`], [`Model::stationary_spread_m`] and
/// [`Model::refinement`], in postcard.
const SIGNALS_FILE: &str = "signals.bin";
const FOREST_FILE: &str = "forest.bin";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// Hex digests by file name.
    sha256: BTreeMap<String, String>,
}

/// The part of the manifest that every format has, to distinguish another format from corruption.
#[derive(Deserialize)]
struct ManifestHeader {
    format: u32,
}

/// The contents of [`SITE_FILE`], in postcard. The third element is the AP aliases.
/// Reordering this tuple, or the fields of a type in it, needs a new [`FORMAT_VERSION`].
type SiteData =
    (TrainingSource, ApTable, Vec<(String, ApIndex)>, BuildingNames, Cells, RadioMap, Calibration);

fn compute_checksum(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Fails if saving a model to `directory` would delete anything but a previous model.
pub fn check_replaceable(directory: &Path) -> Result<()> {
    if !directory.exists() {
        return Ok(());
    }
    let entries = fs::read_dir(directory)
        .with_context(|| format!("cannot list directory {}", directory.display()))?;
    for entry in entries {
        let file_name = entry?.file_name();
        ensure!(
            [MANIFEST_FILE, SITE_FILE, NETWORK_FILE, FOREST_FILE, SIGNALS_FILE]
                .iter()
                .any(|&name| file_name == name),
            "{} contains {}, which is not a model file; choose a new or empty directory",
            directory.display(),
            file_name.display()
        );
    }
    Ok(())
}

/// Moves `source` to `target` in one step. If `target` has contents, they end up in `source`.
fn replace_directory(source: &Path, target: &Path) -> Result<()> {
    // A plain rename replaces only an empty directory, but works on every file system.
    if fs::rename(source, target).is_ok() {
        return Ok(());
    }
    renameat_with(CWD, source, CWD, target, RenameFlags::EXCHANGE).with_context(|| {
        format!("cannot replace {} atomically; choose a new directory", target.display())
    })
}

impl Model {
    /// Writes a temporary sibling of `directory` and swaps it in atomically, so that a reader
    /// finds either the previous model or this one.
    pub fn save(&self, directory: &Path) -> Result<()> {
        check_replaceable(directory)?;
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        let directory = directory.canonicalize()?;
        let parent = directory.parent().context("cannot save a model to the root directory")?;
        let staging_directory = tempfile::Builder::new().prefix(".rssentry-").tempdir_in(parent)?;
        fs::set_permissions(&staging_directory, directory.metadata()?.permissions())?;

        for (file_name, bytes) in self.encode_files()? {
            let mut file = File::create(staging_directory.path().join(file_name))?;
            file.write_all(&bytes)?;
            file.sync_all()?;
        }
        File::open(&staging_directory)?.sync_all()?;
        replace_directory(staging_directory.path(), &directory)?;
        Ok(File::open(parent)?.sync_all()?)
    }

    /// The name and contents of each file of the model directory.
    fn encode_files(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let Self { training_source, aps, buildings, cells, radio_map, calibration, .. } = self;
        let site_data =
            (training_source, aps, aps.list_aliases(), buildings, cells, radio_map, calibration);
        let mut files = vec![
            (SITE_FILE, postcard::to_vec(&site_data)?),
            (
                SIGNALS_FILE,
                postcard::to_vec(&(
                    self.signal_statistics,
                    &self.signal_map,
                    self.stationary_spread_m,
                    &self.refinement,
                ))?,
            ),
            (NETWORK_FILE, self.network.clone().into_record().into_bytes()?.to_vec()),
            (FOREST_FILE, self.forest.encode()?),
        ];
        let sha256 =
            files.iter().map(|(name, bytes)| (name.to_string(), compute_checksum(bytes))).collect();
        let manifest = Manifest { format: FORMAT_VERSION, sha256 };
        files.push((MANIFEST_FILE, serde_json::to_vec_pretty(&manifest)?));
        Ok(files)
    }

    pub fn load(directory: &Path) -> Result<Self> {
        let path = directory.display();
        let train_command = format!("`rssentry train SURVEY.csv --out {path}`");
        let to_corruption_error = |error: anyhow::Error| {
            anyhow!(
                "the model in {path} is corrupt ({error:#}); restore it, or run {train_command}"
            )
        };
        let manifest_json = fs::read(directory.join(MANIFEST_FILE)).map_err(|error| {
            anyhow!(
                "no model in the directory {path} ({MANIFEST_FILE}: {error}); create one with {train_command}"
            )
        })?;
        let ManifestHeader { format } = serde_json::from_slice(&manifest_json)
            .context(MANIFEST_FILE)
            .map_err(to_corruption_error)?;
        if !(OLDEST_FORMAT_VERSION..=FORMAT_VERSION).contains(&format) {
            let upgrade_hint = if format > FORMAT_VERSION { "upgrade rssentry, or " } else { "" };
            bail!(
                "the model in {path} has format {format}, but this rssentry reads formats \
                 {OLDEST_FORMAT_VERSION} to {FORMAT_VERSION}; {upgrade_hint}run {train_command}"
            );
        }
        Self::read_files(directory, &manifest_json).map_err(to_corruption_error)
    }

    fn read_files(directory: &Path, manifest_json: &[u8]) -> Result<Self> {
        let Manifest { format, sha256 } =
            serde_json::from_slice(manifest_json).context(MANIFEST_FILE)?;
        let read_verified = |file_name: &'static str| -> Result<Vec<u8>> {
            let bytes = fs::read(directory.join(file_name)).context(file_name)?;
            ensure!(
                sha256.get(file_name) == Some(&compute_checksum(&bytes)),
                "{file_name} does not match its SHA-256 checksum in {MANIFEST_FILE}"
            );
            Ok(bytes)
        };
        let (training_source, mut aps, aliases, buildings, cells, radio_map, calibration): SiteData =
            postcard::from_bytes(&read_verified(SITE_FILE)?).context(SITE_FILE)?;
        let (signal_statistics, signal_map, stationary_spread_m, refinement) =
            if format == OLDEST_FORMAT_VERSION {
                let signal_map = SignalMap::from_radio_map(&radio_map, aps.len());
                (SignalStatistics::default(), signal_map, None, None)
            } else {
                postcard::from_bytes(&read_verified(SIGNALS_FILE)?).context(SIGNALS_FILE)?
            };
        for (alias, ap) in &aliases {
            aps.add_alias(alias, *ap);
        }
        let forest = Forest::decode(&read_verified(FOREST_FILE)?).context(FOREST_FILE)?;
        let weights = ModuleRecord::from_bytes(Bytes::from_bytes_vec(read_verified(NETWORK_FILE)?))
            .context(NETWORK_FILE)?;
        // The seed is arbitrary: `weights` replaces every initial value.
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let network = Network::new(aps.len(), cells.centres.len(), &mut rng, &Device::flex())
            .try_load_record(weights)
            .context(NETWORK_FILE)?;
        let mut expectations = Expectations::new(&cells, &radio_map, &signal_map, aps.len());
        expectations.is_coarse = format == OLDEST_FORMAT_VERSION;
        Ok(Self {
            expectations,
            training_source,
            aps,
            buildings,
            cells,
            network,
            forest,
            radio_map,
            calibration,
            signal_map,
            signal_statistics,
            stationary_spread_m,
            refinement,
        })
    }
}
