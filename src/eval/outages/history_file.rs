//! Reads a CSV history of timestamps and online AP counts.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::ap_monitor::baseline::CountSample;
use crate::site::spreadsheet::{
    ColumnMap, ColumnRole, CsvOptions, CsvTable, Row, normalize_header,
};
use crate::wire::Millis;

const MAX_ONLINE_COUNT: f64 = 1e6;
/// The years 2000 to 2099. Other numbers are probably spreadsheet serial dates or `YYYYMMDD`.
const TS_RANGE: Range<Millis> = 946_684_800_000..4_102_444_800_000;
/// Normalized, in order of preference.
const COUNT_HEADERS: [&str; 4] = ["online", "onlineaps", "apsonline", "count"];

/// Reads the samples in file order, and skips rows without a count. A time without a UTC offset is
/// in `time_zone`.
pub fn read_samples(path: &Path, time_zone: &TimeZone) -> Result<Vec<CountSample>> {
    parse_file(path, time_zone).with_context(|| format!("cannot read {}", path.display()))
}

fn parse_file(path: &Path, time_zone: &TimeZone) -> Result<Vec<CountSample>> {
    let is_header = |columns: &ColumnMap| {
        columns.has_role(ColumnRole::Time) && find_count_column(columns).is_some()
    };
    let table = CsvTable::open(path, &CsvOptions::default(), is_header)?
        .context("no header with the columns `time` and `online` was found")?;
    let count_column = find_count_column(&table.columns).expect("the header has a count column");
    let mut samples: Vec<CountSample> = Vec::new();
    table.for_each_row(|row| {
        let Some(count) = parse_count(row, count_column)? else { return Ok(()) };
        let ts = parse_time(row, time_zone, samples.last().map(|previous| previous.ts))?;
        ensure!(
            TS_RANGE.contains(&ts),
            "{:?} is not a time in this century; use Unix time or ISO 8601, as in 2025-09-01T12:00:00Z",
            row.get_text(ColumnRole::Time).unwrap_or_default()
        );
        samples.push(CountSample { ts, count });
        Ok(())
    })?;
    ensure!(!samples.is_empty(), "no row has a count");
    Ok(samples)
}

fn find_count_column(columns: &ColumnMap) -> Option<usize> {
    COUNT_HEADERS.into_iter().find_map(|expected| {
        columns.headers.iter().position(|header| normalize_header(header) == expected)
    })
}

/// Returns `None` for an empty cell.
fn parse_count(row: Row<'_>, column: usize) -> Result<Option<u32>> {
    let Some(count) = row.parse_number(column)? else { return Ok(None) };
    let cell = row.get_cell(column).unwrap_or_default();
    // "1,000" would be parsed as 1.
    let has_thousands_separator =
        cell.rsplit_once([',', '.']).is_some_and(|(_, last_group)| last_group.len() == 3);
    ensure!(
        (0.0..=MAX_ONLINE_COUNT).contains(&count)
            && count.fract() == 0.0
            && !has_thousands_separator,
        "{cell:?} is not a valid AP count; write a whole number, with no thousands separator"
    );
    Ok(Some(count as u32))
}

/// `previous_ts` is the time of the previous sample. It disambiguates the hour that repeats when
/// daylight saving time ends.
fn parse_time(row: Row<'_>, time_zone: &TimeZone, previous_ts: Option<Millis>) -> Result<Millis> {
    let local_datetime = row
        .get_text(ColumnRole::Time)
        .filter(|cell| cell.contains(['-', 'T']) && cell.parse::<Timestamp>().is_err())
        .and_then(|cell| cell.parse::<DateTime>().ok());
    let Some(local_datetime) = local_datetime else {
        return row.parse_timestamp()?.context("the row has no time");
    };
    let ambiguous = time_zone.to_ambiguous_timestamp(local_datetime);
    let earlier_ts = ambiguous.compatible()?.as_millisecond();
    let later_ts = ambiguous.later()?.as_millisecond();
    Ok(if previous_ts >= Some(earlier_ts) { later_ts } else { earlier_ts })
}
