//! Describes a site: its APs, floors and zones, and the survey that maps RSS to locations.

mod aps;
mod bssids;
mod devices;
mod file;
mod inventory;
mod label;
mod location;
mod reading;
pub(crate) mod spreadsheet;
pub mod survey;
mod validation;

pub use self::aps::{ApIndex, ApTable};
pub use self::bssids::BssidTable;
pub use self::devices::ExcludedDevices;
pub use self::file::{AccessPoint, ExcludedDevice, Floor, Site, SurveyPoint, Zone};
pub use self::label::canonicalize_label;
pub use self::location::{BuildingNames, Location, format_floor, intern_building};
pub use self::reading::{Reading, TUPLE_SPAN_MS, average_per_ap};
pub use self::spreadsheet::escape_formula;
pub use self::survey::{Scan, Survey};
pub use self::validation::{is_valid_coordinate, validate_name};
