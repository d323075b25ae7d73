//! Loads labelled scans from CSV files: wide (a column per AP) or long (a row per reading).

mod frames;
mod long;
mod recorder;
mod resolve;
mod wide;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use compact_str::CompactString;
use itertools::Itertools;

pub use self::recorder::{SurveyRecorder, SurveyStation};
use super::spreadsheet::{ColumnMap, CsvTable};
pub use super::spreadsheet::{ColumnRole, CsvOptions};
use super::{ApTable, BuildingNames, Location, Reading, canonicalize_label};
use crate::wire::Millis;

/// One tuple with its ground-truth location.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scan {
    pub readings: Vec<Reading>,
    pub location: Location,
    /// The position ID, if the survey has labels.
    pub label: Option<CompactString>,
    /// The ID of the phone or walk. Empty if the file has none.
    pub phone: CompactString,
    pub ts: Option<Millis>,
    /// The readings that `readings` averages, one per row. Only a long file has them.
    pub timed_readings: Vec<TimedReading>,
}

/// One row of a long file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimedReading {
    pub ts: Millis,
    pub reading: Reading,
    /// The row's own x and y, which its scan averages. NaN if it has only a label.
    pub coordinates: [f64; 2],
}

impl Scan {
    pub fn ts_or_zero(&self) -> Millis {
        self.ts.unwrap_or_default()
    }
}

/// The scans of one site, with the tables that their AP and building indices refer to.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub aps: ApTable,
    pub buildings: BuildingNames,
    pub scans: Vec<Scan>,
}

/// The meaning of a cell in an RSS column.
#[derive(Clone, Copy)]
enum RssCell {
    Dbm(i8),
    NotDetected,
    /// Not an RSS in dBm.
    Invalid,
}

impl RssCell {
    fn from_number(value: Option<f64>) -> Self {
        match value {
            // Public data sets encode "not detected" as 100, as 0, or as -105 and below.
            None | Some(100.0 | 0.0 | ..=-104.5) => Self::NotDetected,
            Some(dbm @ ..0.0) => Self::Dbm(dbm.round() as i8),
            Some(_) => Self::Invalid,
        }
    }
}

impl Survey {
    /// Loads the files of one site as one survey. Omits scans that have no readings.
    pub fn load(paths: &[PathBuf], options: &CsvOptions) -> Result<Self> {
        let mut survey = Self::default();
        for path in paths {
            survey.add_file(path, options)?;
        }
        survey.unify_label_case();
        Ok(survey)
    }

    pub fn add_file(&mut self, path: &Path, options: &CsvOptions) -> Result<()> {
        let scans = self.read_scans(path, options).with_context(|| path.display().to_string())?;
        self.scans.extend(scans);
        Ok(())
    }

    /// Returns a survey with the same AP and building tables, and with `scans`.
    pub fn with_scans(&self, scans: Vec<Scan>) -> Self {
        Self { aps: self.aps.clone(), buildings: self.buildings.clone(), scans }
    }

    /// Reads one file, and interns its APs and buildings.
    fn read_scans(&mut self, path: &Path, options: &CsvOptions) -> Result<Vec<Scan>> {
        let table = CsvTable::open(path, options, ColumnMap::is_survey_header)?.context(
            "no header row found with columns for x and y, or for a label; \
             name them with --column x=HEADER --column y=HEADER, or --column label=HEADER",
        )?;
        table.columns.validate_survey_columns(options)?;
        let mut scans = if table.columns.has_role(ColumnRole::Dbm) {
            long::read_scans(table, self)?
        } else {
            wide::read_scans(table, self)?
        };
        scans.retain(|scan| !scan.readings.is_empty());
        ensure!(!scans.is_empty(), "no row has an RSS in dBm, such as -72");
        ensure!(
            options.metres_per_unit.is_some()
                || !Location::are_likely_degrees(scans.iter().map(|scan| scan.location)),
            "the coordinates appear to be degrees of longitude and latitude; \
             project them to metres, for example to the site's UTM zone"
        );
        Ok(scans)
    }

    /// Replaces each label with the most frequent spelling among those that differ only in case.
    fn unify_label_case(&mut self) {
        let count_by_spelling = self.scans.iter().filter_map(|scan| scan.label.clone()).counts();
        let most_frequent = count_by_spelling
            .into_iter()
            .map(|(spelling, count)| (canonicalize_label(&spelling), (count, spelling)))
            .into_grouping_map()
            .max();
        for label in self.scans.iter_mut().filter_map(|scan| scan.label.as_mut()) {
            let (_, spelling) = &most_frequent[&canonicalize_label(label)];
            label.clone_from(spelling);
        }
    }
}
