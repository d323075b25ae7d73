//! Converts fixes, locations and distances to the wire format's types and precision.

use compact_str::CompactString;

use crate::model::{Fix, Model};
use crate::site::{AccessPoint, ApIndex, Location, format_floor};
use crate::wire::{Millis, NamedLocation, Position, PositionStatus};

pub fn round_to_centimetres(metres: f64) -> f64 {
    (metres * 100.0).round() / 100.0
}

/// Rounds a coordinate. Returns `None` if the model's coordinates are synthetic.
fn describe_coordinate(metres: f64, model: &Model) -> Option<f64> {
    model.has_coordinates().then(|| round_to_centimetres(metres))
}

/// Rounds a distance or a speed. Returns `None` if the model's coordinates are synthetic.
pub fn round_measurement(value: f32, model: &Model) -> Option<f32> {
    describe_coordinate(value.into(), model).map(|rounded| rounded as f32)
}

pub fn describe_fix(fix: &Fix, model: &Model) -> NamedLocation {
    NamedLocation {
        position_id: model.cells.find_position_id(fix, &model.buildings),
        building: model.buildings[usize::from(fix.location.building)].clone(),
        floor: fix.location.floor,
        x: describe_coordinate(fix.location.x, model),
        y: describe_coordinate(fix.location.y, model),
    }
}

/// Names `location` by the nearest cell, preferring cells on the same floor.
pub fn describe_location(location: Location, model: &Model) -> NamedLocation {
    let cells = model.cells.centres.iter().zip(0..);
    let nearest_cell = cells.min_by_key(|(centre, _)| {
        (centre.level() != location.level(), centre.distance_m(&location).to_bits())
    });
    let cell_index = nearest_cell.map_or(0, |(_, cell_index)| cell_index);
    describe_fix(&Fix { location, cell_index, ..Fix::default() }, model)
}

/// Where the survey measured the AP's strongest RSS. `None` if the survey has no reading of it.
pub fn find_surveyed_location(ap: ApIndex, model: &Model) -> Option<Location> {
    let radio_map = &model.radio_map;
    (usize::from(ap) < model.aps.len() && radio_map.is_surveyed(ap))
        .then(|| *radio_map.get_region_centre(radio_map.find_strongest_region(ap)))
}

/// Where an AP should be. Its `site_file_entry` takes precedence if it has coordinates, or if the
/// survey has no reading of `ap`.
pub fn describe_ap_location(
    site_file_entry: Option<&AccessPoint>,
    ap: Option<ApIndex>,
    model: &Model,
) -> Option<NamedLocation> {
    let surveyed = (ap.and_then(|ap| find_surveyed_location(ap, model)))
        .map(|location| describe_location(location, model));
    let Some(AccessPoint { building, floor, x, y, .. }) = site_file_entry.cloned() else {
        return surveyed;
    };
    if x.zip(y).is_none() && surveyed.is_some() {
        return surveyed;
    }
    let position_id = surveyed
        .filter(|surveyed| surveyed.building == building && surveyed.floor == floor)
        .map_or_else(|| format_floor(&building, floor), |surveyed| surveyed.position_id);
    let (x, y) = if model.has_coordinates() { (x, y) } else { (None, None) };
    Some(NamedLocation { position_id, building, floor, x, y })
}

pub fn build_position(
    phone_id: CompactString,
    ts: Millis,
    status: PositionStatus,
    position_id: CompactString,
    fix: &Fix,
    model: &Model,
) -> Position {
    Position {
        status,
        position_id: Some(position_id),
        building: Some(model.buildings[usize::from(fix.location.building)].clone()),
        floor: Some(fix.location.floor),
        x: describe_coordinate(fix.location.x, model),
        y: describe_coordinate(fix.location.y, model),
        radius_m: round_measurement(fix.radius_m, model),
        ..Position::unknown(phone_id, ts)
    }
}
