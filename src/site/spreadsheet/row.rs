//! Parses the cells of one CSV row.

use std::borrow::Cow;

use anyhow::{Result, anyhow, ensure};
use compact_str::{CompactString, format_compact};
use csv::StringRecord;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::columns::{ColumnMap, ColumnRole};
use crate::site::location::DEFAULT_BUILDING;
use crate::site::validation::{is_valid_coordinate, is_valid_floor};
use crate::site::{BuildingNames, Location, Scan, intern_building};
use crate::wire::Millis;

/// The exclusive limit on timestamps. It rejects `YYYYMMDDhhmmss` misread as milliseconds.
const YEAR_2100_MS: Millis = 4_102_444_800_000;
const TIME_FORMAT_HINT: &str = "use Unix time or ISO 8601, as in 2025-09-01T12:00:00Z";
/// A spreadsheet evaluates a cell that starts with one of these, unless an apostrophe precedes it.
const FORMULA_PREFIXES: [char; 4] = ['=', '+', '-', '@'];
const MISSING_VALUE_MARKERS: [&str; 8] = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none"];

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub cells: &'a StringRecord,
    pub columns: &'a ColumnMap,
    pub line_number: u64,
}

impl<'a> Row<'a> {
    /// Returns the trimmed and unescaped text, or `None` if the cell is empty.
    pub fn get_cell(self, column: usize) -> Option<&'a str> {
        let text = self.cells[column].trim();
        let text = text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text);
        Some(text).filter(|text| !text.is_empty())
    }

    /// Returns the text for `role`, or `None` if the column is absent or the cell is empty.
    pub fn get_text(self, role: ColumnRole) -> Option<&'a str> {
        self.get_cell(self.columns.find_column(role)?)
    }

    /// Returns an error that names the cell's value and column, followed by `problem`.
    pub fn build_cell_error(self, column: usize, problem: &str) -> anyhow::Error {
        anyhow!("{:?} in column {} {problem}", &self.cells[column], self.columns.headers[column])
    }

    /// Returns `None` for a missing value, such as an empty cell or `n/a`.
    pub fn parse_number(self, column: usize) -> Result<Option<f64>> {
        parse_number(self.cells[column].trim())
            .map_err(|NotANumber| self.build_cell_error(column, "is not a number"))
    }

    /// Parses the building, floor and coordinates. Appends a new building to `buildings`.
    pub fn parse_location(self, buildings: &mut BuildingNames) -> Result<Location> {
        Ok(Location {
            building: intern_building(buildings, self.parse_building_name()?)?,
            floor: self.parse_required_number(
                ColumnRole::Floor,
                is_valid_floor,
                "a floor number",
            )? as i16,
            x: self.parse_coordinate(ColumnRole::X)?,
            y: self.parse_coordinate(ColumnRole::Y)?,
        })
    }

    /// Returns `None` if the time column is absent or the cell is empty.
    pub fn parse_timestamp(self) -> Result<Option<Millis>> {
        let Some(column) = self.columns.find_column(ColumnRole::Time) else { return Ok(None) };
        let Some(cell) = self.get_cell(column) else { return Ok(None) };
        let is_in_ms = self.columns.is_time_in_ms;
        let is_digit_grouping = |(high, low): (&str, &str)| high.len() <= 3 && low.len() == 3;
        let problem = if is_in_ms && cell.split_once([',', '.']).is_some_and(is_digit_grouping) {
            "may have a thousands separator; write milliseconds as plain digits".to_owned()
        } else {
            match parse_timestamp_ms(cell, is_in_ms) {
                Some(ts @ ..YEAR_2100_MS) => return Ok(Some(ts)),
                Some(_) => format!("is not a time in this century; {TIME_FORMAT_HINT}"),
                None => format!("is not a time; {TIME_FORMAT_HINT}"),
            }
        };
        Err(self.build_cell_error(column, &problem))
    }

    /// Parses a scan without its readings.
    pub fn parse_scan_metadata(self, buildings: &mut BuildingNames) -> Result<Scan> {
        let location = self.parse_location(buildings)?;
        let building = self.parse_building_name()?;
        let label = self.get_text(ColumnRole::Label).map(CompactString::from).or_else(|| {
            let space = self.get_id(ColumnRole::Space)?;
            Some(format_compact!("{building}/{}/{space}", location.floor))
        });
        ensure!(
            location.has_coordinates() || label.is_some(),
            "the row has neither x and y nor a label"
        );
        Ok(Scan {
            location,
            label,
            phone: self.get_id(ColumnRole::Phone).unwrap_or_default().into(),
            ts: self.parse_timestamp()?,
            ..Scan::default()
        })
    }

    /// Returns the text without a trailing `.0`, which spreadsheets append to numeric IDs.
    fn get_id(self, role: ColumnRole) -> Option<&'a str> {
        self.get_text(role).map(|id| id.strip_suffix(".0").unwrap_or(id))
    }

    fn parse_building_name(self) -> Result<&'a str> {
        let Some(column) = self.columns.find_column(ColumnRole::Building) else {
            return Ok(DEFAULT_BUILDING);
        };
        self.get_id(ColumnRole::Building).ok_or_else(|| self.build_cell_error(column, "is empty"))
    }

    /// Returns metres, or NaN if the row has neither x nor y.
    fn parse_coordinate(self, role: ColumnRole) -> Result<f64> {
        if self.get_text(ColumnRole::X).or(self.get_text(ColumnRole::Y)).is_none() {
            return Ok(f64::NAN);
        }
        ensure!(self.columns.has_role(role), "only one of x and y has a column");
        let value = self.parse_required_number(role, is_valid_coordinate, "a coordinate")?;
        Ok(value * self.columns.get_metres_per_unit(role))
    }

    /// Returns 0 if the column is absent. If it is present, every row must have a valid value.
    fn parse_required_number(
        self,
        role: ColumnRole,
        is_valid: fn(f64) -> bool,
        expected: &str,
    ) -> Result<f64> {
        let Some(column) = self.columns.find_column(role) else { return Ok(0.0) };
        let value = self.parse_number(column)?.filter(|&value| is_valid(value));
        value.ok_or_else(|| self.build_cell_error(column, &format!("is not {expected}")))
    }
}

/// Escapes `text` so that a spreadsheet does not evaluate it. [`Row::get_cell`] reverses this.
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    if is_formula(text) { format!("'{text}").into() } else { text.into() }
}

fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_PREFIXES)
}

struct NotANumber;

/// Accepts a decimal comma, a Unicode minus sign and a `dBm` suffix. `None` is a missing value.
fn parse_number(cell: &str) -> Result<Option<f64>, NotANumber> {
    let value = cell.parse().or_else(|_| {
        cell.trim_end_matches("dBm").trim().replace(',', ".").replace('\u{2212}', "-").parse()
    });
    match value {
        Ok(value) if f64::is_finite(value) => Ok(Some(value)),
        _ if MISSING_VALUE_MARKERS.iter().any(|marker| cell.eq_ignore_ascii_case(marker)) => {
            Ok(None)
        }
        _ => Err(NotANumber),
    }
}

/// Accepts Unix seconds or milliseconds, ISO 8601, and `YYYYMMDDhhmmssSSS`. A number below 1e11 is
/// in seconds unless `is_in_ms`. A time without an offset is in UTC.
fn parse_timestamp_ms(cell: &str, is_in_ms: bool) -> Option<Millis> {
    let from_utc =
        |time: DateTime| TimeZone::UTC.to_timestamp(time).ok().map(Timestamp::as_millisecond);
    match parse_number(cell) {
        Ok(Some(seconds @ 0.0..1e11)) if !is_in_ms => Some((seconds * 1000.0).round() as Millis),
        Ok(Some(millis @ 0.0..1e14)) => Some(millis.round() as Millis),
        Ok(_) => from_utc(DateTime::strptime("%Y%m%d%H%M%S%f", cell).ok()?),
        Err(NotANumber) => match cell.parse::<Timestamp>() {
            Ok(timestamp) => Some(timestamp.as_millisecond()),
            Err(_) => from_utc(cell.parse().ok()?),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_timestamp_formats_parse_to_the_same_value() {
        for cell in [
            "1464882737.232",
            "1464882737,232",
            "1464882737232",
            "20160602155217232",
            "2016-06-02T15:52:17.232Z",
            "2016-06-02 15:52:17.232",
            "2016-06-02T17:52:17.232+02:00",
        ] {
            assert_eq!(parse_timestamp_ms(cell, false), Some(1_464_882_737_232), "{cell}");
        }
        assert_eq!(parse_timestamp_ms("01/02/2024 10:00", false), None);
    }
}
