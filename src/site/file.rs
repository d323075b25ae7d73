//! The site file: the part of a site's description that people write, and `train` does not learn.
//!
//! The doc comments on these types are the descriptions in `schemas/site.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use compact_str::CompactString;
use itertools::Itertools;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::aps::canonicalize_ap_name;
use super::canonicalize_label;
use super::inventory::{expand_mac_wildcard, read_inventory};
use super::location::DEFAULT_BUILDING;
use super::validation::validate_total_mac_count;
use crate::toml_file;

pub(super) const FORMAT_VERSION: u32 = 1;

/// A site's floors, zones, APs and survey points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    /// The version of the site file format.
    pub format: u32,
    /// The site's display name.
    pub name: String,
    /// An IANA time zone name, such as `Europe/Paris`. The default is UTC.
    pub time_zone: Option<String>,
    /// Holidays, such as `2025-12-25`, on which the AP monitor expects the site's lowest activity.
    #[serde(deserialize_with = "deserialize_dates")]
    #[schemars(with = "Vec<String>")]
    pub closed_days: Vec<Date>,
    /// Whether each surveyed label that belongs to no zone becomes a zone of its own.
    pub label_zones: bool,
    /// A CSV file that lists more APs. The path is relative to the site file.
    #[serde(skip_serializing)]
    pub inventory: Option<PathBuf>,
    /// The names or addresses of APs that are gone for good. They are ignored, and raise no alert.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retired_aps: Vec<String>,
    /// Maps the former address or name of an AP, as surveys and models have it, to its present name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub former_ap_names: BTreeMap<String, String>,
    /// The floors, with their floor plans.
    #[serde(rename = "floor")]
    pub floors: Vec<Floor>,
    /// The areas for which zone events are emitted.
    #[serde(rename = "zone")]
    pub zones: Vec<Zone>,
    /// The AP inventory.
    #[serde(rename = "ap")]
    pub aps: Vec<AccessPoint>,
    /// The named locations to survey.
    #[serde(rename = "point")]
    pub points: Vec<SurveyPoint>,
    /// The devices that are not visitors.
    #[serde(rename = "excluded_device", skip_serializing_if = "Vec::is_empty")]
    pub excluded_devices: Vec<ExcludedDevice>,
}

/// A device, such as a printer, that visits no zone and is in no statistics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExcludedDevice {
    /// Its MAC address, its pseudonym or another phone ID.
    pub id: String,
    /// What it is.
    pub note: Option<String>,
}

/// One floor of a building.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Floor {
    /// The building's name or number.
    #[serde(default = "default_building", deserialize_with = "deserialize_string_or_integer")]
    #[schemars(with = "String")]
    pub building: CompactString,
    /// The floor number, from -999 to 999.
    #[serde(default)]
    pub floor: i16,
    /// The floor's display name.
    pub name: Option<String>,
    /// A PNG or JPEG floor plan, with x to the right and y up. Relative to the site file.
    pub plan: Option<PathBuf>,
    /// The scale of `plan`, which requires it.
    pub metres_per_pixel: Option<f64>,
    /// The x and y of the plan's bottom left corner, in metres.
    #[serde(default)]
    pub origin: [f64; 2],
}

/// An area that phones enter and leave: either a polygon on one floor, or a set of labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Zone {
    /// The zone's name in events. It must be unique, ignoring case.
    #[schemars(with = "String")]
    pub name: CompactString,
    /// The name or number of the building that contains `polygon`.
    #[serde(default = "default_building", deserialize_with = "deserialize_string_or_integer")]
    #[schemars(with = "String")]
    pub building: CompactString,
    /// The number of the floor that contains `polygon`.
    #[serde(default)]
    pub floor: i16,
    /// The vertices in order along the perimeter, each as x and y in metres.
    #[serde(default)]
    pub polygon: Vec<[f64; 2]>,
    /// The surveyed labels that make up the zone. A label can belong to only one zone.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub labels: Vec<CompactString>,
    /// The visit duration that triggers a `dwell` event. The default is `engine.dwell_seconds`.
    pub dwell_seconds: Option<u32>,
}

/// An AP or a sensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AccessPoint {
    /// The AP's name. It must be unique, ignoring case.
    pub name: String,
    /// Every address under which feeds report the AP. A trailing `*` matches any last hex digit.
    #[serde(default)]
    pub macs: Vec<String>,
    /// The building's name or number.
    #[serde(default = "default_building", deserialize_with = "deserialize_string_or_integer")]
    #[schemars(with = "String")]
    pub building: CompactString,
    /// The floor number.
    #[serde(default)]
    pub floor: i16,
    /// The x coordinate in metres. Give both `x` and `y`, or neither.
    pub x: Option<f64>,
    /// The y coordinate in metres.
    pub y: Option<f64>,
}

/// A named location to survey.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SurveyPoint {
    /// The label of the scans that are taken at this point. It must be unique, ignoring case.
    #[schemars(with = "String")]
    pub name: CompactString,
    /// The building's name or number.
    #[serde(default = "default_building", deserialize_with = "deserialize_string_or_integer")]
    #[schemars(with = "String")]
    pub building: CompactString,
    /// The floor number.
    #[serde(default)]
    pub floor: i16,
    /// The x coordinate in metres.
    pub x: f64,
    /// The y coordinate in metres.
    pub y: f64,
}

impl AccessPoint {
    /// Yields the AP's MAC addresses, then its name.
    pub fn iter_names(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.macs.iter().chain([&self.name])
    }
}

impl Default for Site {
    fn default() -> Self {
        Self {
            format: FORMAT_VERSION,
            name: String::new(),
            time_zone: None,
            closed_days: Vec::new(),
            label_zones: true,
            inventory: None,
            retired_aps: Vec::new(),
            former_ap_names: BTreeMap::new(),
            floors: Vec::new(),
            zones: Vec::new(),
            aps: Vec::new(),
            points: Vec::new(),
            excluded_devices: Vec::new(),
        }
    }
}

impl Site {
    /// Loads and validates a site file. Without a `path`, returns the empty site, so that only the
    /// model describes it.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        Self::from_file(path).with_context(|| format!("cannot load site file {}", path.display()))
    }

    fn from_file(path: &Path) -> Result<Self> {
        let mut site: Self = toml::from_str(&toml_file::read_text(path)?)?;
        let directory = path.with_file_name("");
        for plan in site.floors.iter_mut().filter_map(|floor| floor.plan.as_mut()) {
            *plan = directory.join(&plan);
        }
        let mut mac_count = 0;
        for ap in &mut site.aps {
            ap.macs = ap.macs.iter().flat_map(|mac| expand_mac_wildcard(mac.trim())).collect();
            mac_count += ap.macs.len();
            validate_total_mac_count(mac_count)?;
        }
        site.former_ap_names = (site.former_ap_names.iter())
            .flat_map(|(former, name)| {
                expand_mac_wildcard(former).into_iter().map(|it| (it, name.clone()))
            })
            .collect();
        if let Some(inventory) = site.inventory.take() {
            let inventory = directory.join(inventory);
            let aps =
                read_inventory(&inventory).with_context(|| inventory.display().to_string())?;
            site.aps.extend(aps);
        }
        site.validate()?;
        Ok(site)
    }

    /// Lists each AP that the site names: its present name, and then its addresses and former names.
    pub fn list_ap_names(&self) -> Vec<Vec<&str>> {
        let mut former_by_name =
            (self.former_ap_names.iter()).into_group_map_by(|(_, name)| canonicalize_ap_name(name));
        let mut lists = Vec::new();
        for ap in &self.aps {
            let former = former_by_name.remove(&canonicalize_ap_name(&ap.name)).unwrap_or_default();
            let names =
                [&ap.name].into_iter().chain(&ap.macs).chain(former.into_iter().map(|it| it.0));
            lists.push(names.map(String::as_str).collect());
        }
        for entries in former_by_name.into_values().sorted() {
            let names = [entries[0].1].into_iter().chain(entries.into_iter().map(|it| it.0));
            lists.push(names.map(String::as_str).collect());
        }
        lists
    }

    /// Finds the survey point whose name is `label`, ignoring case.
    pub fn find_point(&self, label: &str) -> Option<&SurveyPoint> {
        let label = canonicalize_label(label);
        self.points.iter().find(|point| canonicalize_label(&point.name) == label)
    }

    pub fn resolve_time_zone(&self) -> Result<TimeZone> {
        Ok(self.time_zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get)?)
    }
}

fn default_building() -> CompactString {
    DEFAULT_BUILDING.into()
}

/// Accepts both `building = 2` and `building = "2"`.
fn deserialize_string_or_integer<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<CompactString, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a quoted name or an integer")]
    enum StringOrInteger {
        String(CompactString),
        Integer(i64),
    }
    Ok(match StringOrInteger::deserialize(deserializer)? {
        StringOrInteger::String(text) => text,
        StringOrInteger::Integer(number) => number.to_string().into(),
    })
}

/// Accepts both strings and TOML's unquoted dates.
fn deserialize_dates<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Date>, D::Error> {
    let parse_date = |value: toml::Value| {
        let text = match value {
            toml::Value::String(text) => text,
            toml::Value::Datetime(date) => date.to_string(),
            other => other.to_string(),
        };
        text.parse().map_err(|_| {
            serde::de::Error::custom(format!("{text:?} is not a date such as 2025-12-25"))
        })
    };
    Vec::deserialize(deserializer)?.into_iter().map(parse_date).collect()
}
