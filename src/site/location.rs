//! A location: a point on a floor of a building.

use anyhow::{Result, ensure};
use compact_str::{CompactString, format_compact};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The building's name where a site file or a survey gives none.
pub(super) const DEFAULT_BUILDING: &str = "0";
const MAX_BUILDINGS: usize = 1000;
const FLOOR_HEIGHT_M: f32 = 4.0;
/// Every site fits within 0.2 degrees, and no site fits within 0.2 metres.
const MAX_EXTENT_DEGREES: f64 = 0.2;

/// The names that [`Location::building`] indexes.
pub type BuildingNames = Vec<CompactString>;

/// Returns the index of `name`, ignoring ASCII case, and appends the name if it is new.
pub fn intern_building(buildings: &mut BuildingNames, name: &str) -> Result<u16> {
    let existing_index = buildings.iter().position(|building| building.eq_ignore_ascii_case(name));
    let index = existing_index.unwrap_or(buildings.len());
    ensure!(
        index < MAX_BUILDINGS,
        "cannot add building {name:?}: a site may have at most {MAX_BUILDINGS} buildings"
    );
    if existing_index.is_none() {
        buildings.push(name.into());
    }
    Ok(index as u16)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// An index into [`BuildingNames`].
    pub building: u16,
    pub floor: i16,
    /// In metres. Projected map coordinates reach millions, which exceeds the precision of `f32`.
    /// `x` and `y` are NaN for a scan that has only a label, until its location is resolved.
    pub x: f64,
    pub y: f64,
}

impl Location {
    /// Returns the building and the floor.
    pub fn level(&self) -> (u16, i16) {
        (self.building, self.floor)
    }

    pub fn has_coordinates(&self) -> bool {
        !self.x.is_nan()
    }

    /// Whether the extent of `locations` suggests longitude and latitude instead of metres.
    pub fn are_likely_degrees(locations: impl Iterator<Item = Self> + Clone) -> bool {
        let measure_extent = |axis: fn(Self) -> f64| {
            let bounds = locations.clone().filter(Self::has_coordinates).map(axis).minmax();
            bounds.into_option().map_or(0.0, |(min, max)| max - min)
        };
        let extent =
            measure_extent(|location| location.x).max(measure_extent(|location| location.y));
        extent > 0.0 && extent < MAX_EXTENT_DEGREES
    }

    /// Returns the distance in x and y, ignoring the floors.
    pub fn horizontal_distance_m(&self, other: &Self) -> f32 {
        let (dx, dy) = ((self.x - other.x) as f32, (self.y - other.y) as f32);
        (dx * dx + dy * dy).sqrt()
    }

    /// Returns the absolute difference of the floor numbers.
    pub fn floor_difference(&self, other: &Self) -> f32 {
        f32::from(self.floor.abs_diff(other.floor))
    }

    /// Returns the 3D distance, assuming a fixed floor height.
    pub fn distance_m(&self, other: &Self) -> f32 {
        let horizontal_m = self.horizontal_distance_m(other);
        let vertical_m = self.floor_difference(other) * FLOOR_HEIGHT_M;
        (horizontal_m * horizontal_m + vertical_m * vertical_m).sqrt()
    }

    /// Interpolates x and y linearly towards `other`. The building and floor are those of `self`.
    pub fn interpolate(&self, other: &Self, fraction: f32) -> Self {
        let fraction = f64::from(fraction);
        Self {
            x: self.x + (other.x - self.x) * fraction,
            y: self.y + (other.y - self.y) * fraction,
            ..*self
        }
    }
}

/// Formats a floor's ID, such as `hall/1`.
pub fn format_floor(building: &str, floor: i16) -> CompactString {
    format_compact!("{building}/{floor}")
}
