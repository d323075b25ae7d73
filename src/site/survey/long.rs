//! Reads a survey in long format, which has a row per reading, and groups the rows into scans.

use anyhow::{Context, Result, ensure};

use super::{RssCell, Scan, Survey, TimedReading};
use crate::site::spreadsheet::{ColumnRole, CsvTable, Row};
use crate::site::{Reading, TUPLE_SPAN_MS, average_per_ap, canonicalize_label};
use crate::wire::{Millis, limits};

/// Readings that were taken further apart are in different scans, however close in time.
const MAX_SCAN_RADIUS_M: f32 = 3.0;
/// A file needs more than this many valid readings for each invalid one.
const MIN_VALID_ROWS_PER_INVALID_ROW: usize = 100;

struct ReadingRow {
    /// The location, label and phone. It has no readings.
    metadata: Scan,
    ts: Millis,
    /// The span of a scan that starts with this row.
    span_ms: Millis,
    reading: Reading,
}

struct OpenScan {
    scan: Scan,
    end_ms: Millis,
}

pub(super) fn read_scans(table: CsvTable, survey: &mut Survey) -> Result<Vec<Scan>> {
    read_rows(table, survey).map(group_into_scans)
}

fn read_rows(table: CsvTable, survey: &mut Survey) -> Result<Vec<ReadingRow>> {
    let dbm_column = table.columns.find_column(ColumnRole::Dbm).context("no RSS column found")?;
    let mut rows = Vec::new();
    let mut invalid_count = 0;
    let mut first_invalid = None;
    table.for_each_row(|row| {
        let metadata = row.parse_scan_metadata(&mut survey.buildings)?;
        let ts = metadata.ts.context("the time column is empty")?;
        let ap_name = row.get_text(ColumnRole::Ap).context("the AP column is empty")?;
        let ap = survey.aps.intern(ap_name)?;
        // As in the engine, a slow feed needs a whole period for each AP to report once.
        let span_ms = TUPLE_SPAN_MS.max(parse_period_ms(row)?.into());
        match RssCell::from_number(row.parse_number(dbm_column)?) {
            RssCell::Dbm(dbm) => {
                rows.push(ReadingRow { metadata, ts, span_ms, reading: Reading { ap, dbm } });
            }
            RssCell::NotDetected => {}
            RssCell::Invalid => {
                invalid_count += 1;
                first_invalid.get_or_insert_with(|| {
                    let error = row.build_cell_error(dbm_column, "is not a negative RSS in dBm");
                    format!("line {}: {error}", row.line_number)
                });
            }
        }
        Ok(())
    })?;
    // Radios report an invalid RSS occasionally, but many positive values indicate another unit.
    if let Some(error) = first_invalid {
        ensure!(invalid_count * MIN_VALID_ROWS_PER_INVALID_ROW < rows.len(), "{error}");
        tracing::warn!("skipped {invalid_count} readings above 0 dBm, starting at {error}");
    }
    Ok(rows)
}

/// Returns 0 if the row has no period. Accepts only digits, because `30,000` is not a decimal.
fn parse_period_ms(row: Row<'_>) -> Result<u32> {
    let Some(column) = row.columns.find_column(ColumnRole::Period) else { return Ok(0) };
    match row.get_cell(column).map_or(Ok(0), str::parse) {
        Ok(period_ms @ ..=limits::MAX_PERIOD_MS) => Ok(period_ms),
        _ => Err(row.build_cell_error(
            column,
            &format!("is not a period; expected plain digits, at most {}", limits::MAX_PERIOD_MS),
        )),
    }
}

fn group_into_scans(mut rows: Vec<ReadingRow>) -> Vec<Scan> {
    rows.sort_by(|a, b| (&a.metadata.phone, a.ts).cmp(&(&b.metadata.phone, b.ts)));
    let mut open_scans: Vec<OpenScan> = Vec::new();
    for ReadingRow { metadata, ts, span_ms, reading } in rows {
        let matching_scan = open_scans
            .iter_mut()
            .rev()
            .take_while(|open| open.scan.phone == metadata.phone && ts < open.end_ms)
            .find(|open| is_same_location(&open.scan, &metadata));
        let row =
            TimedReading { ts, reading, coordinates: [metadata.location.x, metadata.location.y] };
        match matching_scan {
            Some(OpenScan { scan, .. }) => {
                scan.timed_readings.push(row);
                // The location is the running mean over the scan's rows.
                let weight = 1.0 / scan.timed_readings.len() as f32;
                scan.location = scan.location.interpolate(&metadata.location, weight);
                scan.ts = Some(ts);
            }
            None => open_scans.push(OpenScan {
                scan: Scan { timed_readings: vec![row], ..metadata },
                end_ms: ts + span_ms,
            }),
        }
    }
    let close_scan = |OpenScan { scan, .. }| {
        let readings = scan.timed_readings.iter().map(|row| row.reading).collect();
        Scan { readings: average_per_ap(readings), ..scan }
    };
    open_scans.into_iter().map(close_scan).collect()
}

pub(super) fn is_same_location(a: &Scan, b: &Scan) -> bool {
    if a.location.has_coordinates() || b.location.has_coordinates() {
        return a.location.distance_m(&b.location) < MAX_SCAN_RADIUS_M;
    }
    a.label.as_deref().map(canonicalize_label) == b.label.as_deref().map(canonicalize_label)
        && a.location.level() == b.location.level()
}
