//! Reads an AP inventory from a CSV file, as exported by a spreadsheet or a WLAN controller.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::aps::validate_ap_count;
use super::spreadsheet::{ColumnMap, ColumnRole, CsvOptions, CsvTable, Row, normalize_header};
use super::validation::{SiteEntry, validate_total_mac_count};
use super::{AccessPoint, BuildingNames, Location};
use crate::wire::Mac;

/// The normalized headers of the name column, in order of preference.
const NAME_HEADERS: [&str; 7] =
    ["apname", "name", "devicename", "hostname", "ap", "accesspoint", "sensor"];
const MAC_HEADER_SUFFIXES: [&str; 4] = ["mac", "macs", "macaddress", "macaddresses"];

/// Returns the APs, sorted by name. Rows with the same name are merged into one AP, because some
/// exports have a row for each BSSID.
pub(super) fn read_inventory(path: &Path) -> Result<Vec<AccessPoint>> {
    let table = CsvTable::open(path, &CsvOptions::default(), is_inventory_header)?
        .context("no header row found; expected the columns `name`, and `mac` or `x` and `y`")?;
    if let Some(header) = table.columns.find_pixel_header() {
        bail!("column {header:?} is in pixels; give the coordinates in metres");
    }
    let name_column = find_name_column(&table.columns);
    let mac_columns = find_mac_columns(&table.columns);

    let mut ap_by_name: BTreeMap<String, AccessPoint> = BTreeMap::new();
    let mut mac_count = 0;
    table.for_each_row(|row| {
        let mut ap = parse_access_point(row, name_column, &mac_columns)?;
        // Repeated addresses count too, which bounds the time to merge the rows.
        mac_count += ap.macs.len();
        validate_total_mac_count(mac_count)?;
        let key = ap.name.to_lowercase();
        if let Some(earlier) = ap_by_name.remove(&key) {
            ap = merge_access_points(earlier, ap)?;
        }
        ap_by_name.insert(key, ap);
        validate_ap_count(ap_by_name.len())
    })?;

    let locations = ap_by_name
        .values()
        .filter_map(|ap| Some(Location { x: ap.x?, y: ap.y?, ..Location::default() }));
    ensure!(
        !Location::are_likely_degrees(locations),
        "the coordinates appear to be degrees; give them in metres, or delete the x and y columns"
    );
    Ok(ap_by_name.into_values().collect())
}

/// Expands a trailing `*` to all 16 hex digits. A radio numbers its BSSIDs in the last digit.
pub(super) fn expand_mac_wildcard(mac: &str) -> Vec<String> {
    match mac.strip_suffix('*').filter(|prefix| Mac::parse(&format!("{prefix}0")).is_some()) {
        Some(prefix) => (0..16).map(|digit| format!("{prefix}{digit:x}")).collect(),
        None => vec![mac.into()],
    }
}

fn is_inventory_header(columns: &ColumnMap) -> bool {
    let is_title = columns.iter_named_headers().count() < 2;
    let has_macs = !find_mac_columns(columns).is_empty();
    let has_named_locations =
        find_name_column(columns).is_some() && columns.has_role(ColumnRole::X);
    !is_title && (has_macs || has_named_locations)
}

fn find_name_column(columns: &ColumnMap) -> Option<usize> {
    NAME_HEADERS.iter().find_map(|&name| {
        columns.headers.iter().position(|header| normalize_header(header) == name)
    })
}

fn find_mac_columns(columns: &ColumnMap) -> Vec<usize> {
    let is_mac_header = |header: String| {
        header.contains("bssid")
            || MAC_HEADER_SUFFIXES.iter().any(|suffix| header.ends_with(suffix))
    };
    columns.headers.iter().positions(|header| is_mac_header(normalize_header(header))).collect()
}

/// Splits a cell that lists several addresses. Whitespace separates too, except within one address.
fn split_macs(cell: &str) -> Vec<&str> {
    cell.split([',', ';', '|', '\n'])
        .map(str::trim)
        .flat_map(|item| match Mac::parse(item) {
            Some(_) => vec![item],
            None => item.split_whitespace().collect(),
        })
        .collect()
}

fn parse_access_point(
    row: Row<'_>,
    name_column: Option<usize>,
    mac_columns: &[usize],
) -> Result<AccessPoint> {
    let macs: Vec<String> = mac_columns
        .iter()
        .filter_map(|&column| row.get_cell(column))
        .flat_map(split_macs)
        .flat_map(expand_mac_wildcard)
        .collect();
    let name = name_column
        .and_then(|column| row.get_cell(column))
        .or(macs.first().map(String::as_str))
        .context("the row has neither an AP name nor a MAC address")?
        .to_owned();
    let is_totals_row = macs.is_empty() && ["total", "sum"].contains(&&*normalize_header(&name));
    ensure!(!is_totals_row, "{name:?} is a row of totals, not an AP; delete the row");

    let mut buildings = BuildingNames::new();
    let location = row.parse_location(&mut buildings)?;
    let ap = AccessPoint {
        name,
        macs,
        building: buildings.remove(0),
        floor: location.floor,
        x: location.has_coordinates().then_some(location.x),
        y: location.has_coordinates().then_some(location.y),
    };
    ap.validate()?;
    Ok(ap)
}

/// Merges two rows of one AP. If both have coordinates, their locations must be equal.
fn merge_access_points(earlier: AccessPoint, later: AccessPoint) -> Result<AccessPoint> {
    let is_same_location = earlier.building == later.building
        && earlier.floor == later.floor
        && (earlier.x, earlier.y) == (later.x, later.y);
    ensure!(
        earlier.x.is_none() || later.x.is_none() || is_same_location,
        "AP {:?} has a different location in an earlier row",
        later.name
    );
    let macs = earlier.macs.iter().chain(&later.macs).unique().cloned().collect();
    let merged = AccessPoint { macs, ..if earlier.x.is_some() { earlier } else { later } };
    merged.validate()?;
    Ok(merged)
}
