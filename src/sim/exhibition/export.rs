//! Exports the exhibition in the product's input formats: survey CSV and site file.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use super::layout::{BUILDING_NAME, ROOM_SIZE_M};
use super::{EXHIBITS, Exhibition, FLOORS, floor_plan};
use crate::site::{Location, Scan};

/// The first lines of the site file.
pub const SITE_FILE_PREFIX: &str = "format = 1\nname = \"Birds in Flight\"\nlabel_zones = false\n";

const FLOOR_NAMES: [&str; FLOORS.len()] = ["Ground floor", "Upper floor"];
/// Each zone is its room, inset by 1 m.
const ZONE_HALF_SIZE_M: f64 = ROOM_SIZE_M / 2.0 - 1.0;

/// Writes `scans` as a wide CSV file, with one column per AP.
pub fn write_scans_csv(venue: &Exhibition, scans: &[Scan], output: impl Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(output);
    let metadata_headers = ["building", "floor", "x", "y", "label", "phone", "ts"];
    let ap_headers = venue.ap_indices().map(|ap| venue.aps.get_name(ap));
    writer.write_record(metadata_headers.into_iter().chain(ap_headers))?;
    for Scan { readings, location, label, phone, ts, .. } in scans {
        let metadata_cells = [
            Some(BUILDING_NAME.to_owned()),
            Some(location.floor.to_string()),
            Some(format!("{:.2}", location.x)),
            Some(format!("{:.2}", location.y)),
            label.as_ref().map(ToString::to_string),
            Some(phone.to_string()),
            ts.map(|ts| ts.to_string()),
        ];
        let rss_cells = venue.ap_indices().map(|ap| {
            readings.iter().find(|reading| reading.ap == ap).map(|reading| reading.dbm.to_string())
        });
        let cells = metadata_cells.into_iter().chain(rss_cells);
        writer.write_record(cells.map(Option::unwrap_or_default))?;
    }
    writer.flush()
}

/// Formats a site file with each floor and its plan, one zone per room, and each AP's location.
pub fn format_site_file(venue: &Exhibition) -> Result<String, fmt::Error> {
    let mut text = SITE_FILE_PREFIX.to_owned();
    for (floor, name) in FLOORS.into_iter().zip(FLOOR_NAMES) {
        write_entry_header(&mut text, "floor", floor, name)?;
        writeln!(text, "plan = {:?}", floor_plan::format_file_name(floor))?;
        writeln!(text, "metres_per_pixel = {}", floor_plan::METRES_PER_PIXEL)?;
        writeln!(text, "origin = {:?}", [-floor_plan::MARGIN_M; 2])?;
    }
    for (name, Location { floor, x, y, .. }) in EXHIBITS {
        let polygon = [[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]]
            .map(|[x_sign, y_sign]| [x + x_sign * ZONE_HALF_SIZE_M, y + y_sign * ZONE_HALF_SIZE_M]);
        write_entry_header(&mut text, "zone", floor, name)?;
        writeln!(text, "polygon = {polygon:?}")?;
    }
    for ap in venue.ap_indices() {
        let Location { floor, x, y, .. } = venue.ap_location(ap);
        write_entry_header(&mut text, "ap", floor, venue.aps.get_name(ap))?;
        writeln!(text, "x = {x:.1}\ny = {y:.1}")?;
    }
    Ok(text)
}

fn write_entry_header(text: &mut String, table: &str, floor: i16, name: &str) -> fmt::Result {
    writeln!(text, "\n[[{table}]]\nbuilding = {BUILDING_NAME:?}\nfloor = {floor}\nname = {name:?}")
}
