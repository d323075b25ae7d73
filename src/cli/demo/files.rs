//! Writes the demo's directory, which the live demo serves from and `--out` keeps.

use std::fs::{self, File};
use std::io::{BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::cli::output::write_json_lines;
use crate::model::{Model, check_replaceable};
use crate::sim::exhibition::export::{SITE_FILE_PREFIX, format_site_file, write_scans_csv};
use crate::sim::exhibition::{FLOORS, floor_plan};
use crate::sim::{Exhibition, ScriptedScenario};
use crate::site::Survey;

pub const MODEL_DIRECTORY: &str = "model";
pub const SITE_FILE: &str = "site.toml";
pub const READINGS_FILE: &str = "readings.jsonl";
const SURVEY_FILE: &str = "survey.csv";
const WALKS_FILE: &str = "walks.csv";

const SCANS_PREFIX: &str = "building,floor,x,y,label,phone,ts,AP01,AP02,";
/// Each text file's name, and the prefix that identifies it as the demo's.
const TEXT_FILE_PREFIXES: [(&str, &str); 4] = [
    (SITE_FILE, SITE_FILE_PREFIX),
    (SURVEY_FILE, SCANS_PREFIX),
    (WALKS_FILE, SCANS_PREFIX),
    (READINGS_FILE, r#"{"phone":"visitor-1","ts":1700000000000,"#),
];
/// The PNG signature and the header fields up to the colour type. They include the image size.
const PNG_PREFIX_BYTES: usize = 26;

pub struct DemoFiles<'a> {
    pub venue: &'a Exhibition,
    pub survey: &'a Survey,
    pub scenario: &'a ScriptedScenario,
    pub model: &'a Model,
}

impl DemoFiles<'_> {
    pub fn write_to(&self, directory: &Path) -> Result<()> {
        self.write_files(directory)
            .with_context(|| format!("cannot write to {}", directory.display()))
    }

    fn write_files(&self, directory: &Path) -> Result<()> {
        let Self { venue, survey, scenario, model } = *self;
        fs::create_dir_all(directory)?;
        let create_file = |name| File::create(directory.join(name));
        write_scans_csv(venue, &survey.scans, create_file(SURVEY_FILE)?)?;
        write_scans_csv(venue, &scenario.genuine_scans, create_file(WALKS_FILE)?)?;
        write_json_lines(
            scenario.build_records(venue),
            BufWriter::new(create_file(READINGS_FILE)?),
        )?;
        for floor in FLOORS {
            let path = directory.join(floor_plan::format_file_name(floor));
            fs::write(path, floor_plan::render_png(floor)?)?;
        }
        fs::write(directory.join(SITE_FILE), format_site_file(venue)?)?;
        model.save(&directory.join(MODEL_DIRECTORY))
    }
}

/// Fails if the demo would overwrite a file that it did not write. A real site uses the same file
/// names, and its survey takes days to repeat.
pub fn check_overwritable(directory: &Path) -> Result<()> {
    check_replaceable(&directory.join(MODEL_DIRECTORY))?;
    if let Some(path) = find_conflicting_path(directory)? {
        bail!("{} is not from the demo; choose another directory for --out", path.display());
    }
    Ok(())
}

fn find_conflicting_path(directory: &Path) -> Result<Option<PathBuf>> {
    // A model counts as the demo's only if the demo's site file is next to it.
    let model_directory = directory.join(MODEL_DIRECTORY);
    let has_model = model_directory.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    if has_model && !directory.join(SITE_FILE).exists() {
        return Ok(Some(model_directory));
    }
    let png = floor_plan::render_png(FLOORS[0])?;
    let text_files =
        TEXT_FILE_PREFIXES.map(|(name, prefix)| (directory.join(name), prefix.as_bytes()));
    let plan_files = FLOORS.map(|floor| {
        (directory.join(floor_plan::format_file_name(floor)), &png[..PNG_PREFIX_BYTES])
    });
    let mut files = text_files.into_iter().chain(plan_files);
    Ok(files.find(|(path, prefix)| has_other_prefix(path, prefix)).map(|(path, _)| path))
}

/// Whether `path` is readable and does not start with `expected_prefix`.
fn has_other_prefix(path: &Path, expected_prefix: &[u8]) -> bool {
    let mut prefix = Vec::new();
    File::open(path)
        .and_then(|file| file.take(expected_prefix.len() as u64).read_to_end(&mut prefix))
        .is_ok_and(|_| prefix != expected_prefix)
}
