//! Reads a survey in wide format, which has a row per scan and a column per AP.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{RssCell, Scan, Survey};
use crate::site::aps::validate_ap_count;
use crate::site::spreadsheet::{CsvTable, Row};
use crate::site::{ApIndex, Reading, average_per_ap};

/// A higher value is more likely to come from another sensor than from a radio.
const MAX_TYPICAL_DBM: i8 = -20;
const MAX_FILL_VALUE_DBM: i8 = -95;
/// A fill value occupies more than one in this many cells.
const MAX_CELLS_PER_FILL_VALUE: usize = 20;

/// Counts the values of a column without a role, to decide whether it is an AP.
#[derive(Default)]
struct ColumnStats {
    column: usize,
    /// Values of at most [`MAX_TYPICAL_DBM`].
    typical_count: usize,
    /// Negative values above [`MAX_TYPICAL_DBM`].
    atypical_count: usize,
    /// Non-zero numbers that encode "not detected", which a column of notes would not contain.
    sentinel_count: usize,
    invalid_count: usize,
    /// The line number and text of the first invalid cell.
    first_invalid: Option<(u64, String)>,
}

impl ColumnStats {
    /// Counts the row's cell in this column, and returns its RSS if it has one.
    fn observe_cell(&mut self, row: Row<'_>) -> Option<i8> {
        let number = row.parse_number(self.column).ok();
        match number.map_or(RssCell::Invalid, RssCell::from_number) {
            RssCell::Dbm(dbm) => {
                if dbm <= MAX_TYPICAL_DBM {
                    self.typical_count += 1;
                } else {
                    self.atypical_count += 1;
                }
                return Some(dbm);
            }
            RssCell::NotDetected => {
                self.sentinel_count +=
                    usize::from(number.flatten().is_some_and(|value| value != 0.0));
            }
            RssCell::Invalid => {
                self.invalid_count += 1;
                self.first_invalid
                    .get_or_insert_with(|| (row.line_number, row.cells[self.column].to_owned()));
            }
        }
        None
    }

    /// Other columns, such as a surveyor's name or a row number, hold mostly invalid values.
    fn is_ap(&self) -> bool {
        self.typical_count + self.sentinel_count
            >= (self.invalid_count + self.atypical_count).max(1)
    }

    fn has_values(&self) -> bool {
        self.typical_count + self.atypical_count + self.invalid_count > 0
    }
}

pub(super) fn read_scans(table: CsvTable, survey: &mut Survey) -> Result<Vec<Scan>> {
    let headers = table.columns.headers.clone();
    let mut candidates = (table.columns.unassigned_columns.iter())
        .map(|&column| ColumnStats { column, ..ColumnStats::default() })
        .collect_vec();
    validate_ap_count(candidates.len())?;

    // Until all rows are read and the AP columns are known, `Reading::ap` indexes `candidates`.
    let mut scans = Vec::new();
    table.for_each_row(|row| {
        let mut scan = row.parse_scan_metadata(&mut survey.buildings)?;
        for (index, candidate) in candidates.iter_mut().enumerate() {
            if let Some(dbm) = candidate.observe_cell(row) {
                scan.readings.push(Reading { ap: index as ApIndex, dbm });
            }
        }
        scan.readings.shrink_to_fit();
        scans.push(scan);
        Ok(())
    })?;

    let ap_by_candidate = intern_ap_columns(&candidates, &headers, survey)?;
    let fill_dbm = detect_fill_value(&scans, ap_by_candidate.iter().flatten().count());
    for scan in &mut scans {
        let readings = scan.readings.iter().filter(|reading| Some(reading.dbm) != fill_dbm);
        let readings = readings.filter_map(|reading| {
            ap_by_candidate[usize::from(reading.ap)].map(|ap| Reading { ap, dbm: reading.dbm })
        });
        scan.readings = average_per_ap(readings.collect());
    }
    Ok(scans)
}

/// Returns each candidate's AP index, or `None` for a column that is not an AP.
fn intern_ap_columns(
    candidates: &[ColumnStats],
    headers: &[String],
    survey: &mut Survey,
) -> Result<Vec<Option<ApIndex>>> {
    let mut ap_by_candidate = Vec::new();
    let mut ignored_headers = Vec::new();
    for candidate in candidates {
        let header = headers[candidate.column].as_str();
        if !candidate.is_ap() {
            ignored_headers.extend(candidate.has_values().then_some(header));
            ap_by_candidate.push(None);
        } else if let Some((line_number, cell)) = &candidate.first_invalid {
            bail!("line {line_number}: {cell:?} in column {header} is not an RSS in dBm");
        } else {
            ap_by_candidate.push(Some(survey.aps.intern(header)?));
        }
    }
    if !ignored_headers.is_empty() {
        tracing::info!("ignoring columns that hold no RSS values: {}", ignored_headers.join(", "));
    }
    Ok(ap_by_candidate)
}

/// Detects a survey that has no empty cells because it encodes "not detected" as its lowest value,
/// such as -100, and returns that value.
fn detect_fill_value(scans: &[Scan], ap_count: usize) -> Option<i8> {
    let count_by_dbm =
        scans.iter().flat_map(|scan| &scan.readings).counts_by(|reading| reading.dbm);
    let (&min_dbm, &min_dbm_count) = count_by_dbm.iter().min()?;
    let cell_count = scans.len() * ap_count;
    let is_dense = count_by_dbm.values().sum::<usize>() >= cell_count;
    let is_frequent = min_dbm_count * MAX_CELLS_PER_FILL_VALUE > cell_count;
    (min_dbm <= MAX_FILL_VALUE_DBM && is_dense && is_frequent).then_some(min_dbm)
}
