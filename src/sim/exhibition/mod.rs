//! The simulated venue: a photo exhibition with two floors, eight rooms and 32 APs.

pub mod export;
pub mod floor_plan;
pub(super) mod layout;
mod radio;

use std::iter;
use std::ops::Range;

use itertools::Itertools;

use self::layout::{BUILDING_NAME, find_room_label, iter_grid_locations};
pub use self::layout::{EXHIBITS, FLOORS, make_location};
pub(super) use self::radio::PATH_LOSS_DB_PER_DECADE;
use self::radio::{Radio, sample_readings};
use super::visitor::interpolate_waypoints;
use super::{SeededRng, Waypoint, create_rng};
use crate::site::{ApIndex, ApTable, Location, Reading, Scan, Survey};
use crate::wire::Millis;

const AP_SPACING_M: f64 = 12.0;
const SURVEY_SPACING_M: f64 = 4.0;
const SURVEY_SCANS_PER_POINT: usize = 6;

/// The venue's APs. It simulates what they measure of a phone.
#[derive(Clone)]
pub struct Exhibition {
    pub aps: ApTable,
    /// By AP index.
    radios: Vec<Radio>,
}

impl Default for Exhibition {
    fn default() -> Self {
        let rng = &mut create_rng(0, "exhibition");
        let radios = iter_grid_locations(AP_SPACING_M)
            .map(|grid_location| Radio::sample_near(grid_location, rng))
            .collect_vec();
        let names = (1..=radios.len()).map(|number| format!("AP{number:02}")).collect_vec();
        Self { aps: names.try_into().expect("the AP names are unique"), radios }
    }
}

impl Exhibition {
    /// The APs on the upper floor.
    pub const UPPER_FLOOR_APS: Range<ApIndex> = 16..32;

    pub fn ap_indices(&self) -> Range<ApIndex> {
        0..self.aps.len() as ApIndex
    }

    pub fn ap_location(&self, ap: ApIndex) -> Location {
        self.radios[usize::from(ap)].location
    }

    /// Simulates one scan of a phone at `location`, labelled with its room.
    pub fn simulate_scan(
        &self,
        phone: &str,
        ts: Millis,
        location: Location,
        rng: &mut SeededRng,
    ) -> Scan {
        Scan {
            readings: sample_readings(&self.radios, location, rng),
            location,
            label: find_room_label(&location).map(Into::into),
            phone: phone.into(),
            ts: Some(ts),
            timed_readings: Vec::new(),
        }
    }

    /// Simulates a scan every `period_ms`, from the first waypoint's time to the last one's.
    pub fn simulate_walk(
        &self,
        phone: &str,
        waypoints: &[Waypoint],
        period_ms: Millis,
        rng: &mut SeededRng,
    ) -> Vec<Scan> {
        let (Some(&(start_ms, _)), Some(&(end_ms, _))) = (waypoints.first(), waypoints.last())
        else {
            return Vec::new();
        };
        (start_ms..=end_ms)
            .step_by(period_ms as usize)
            .map(|ts| self.simulate_scan(phone, ts, interpolate_waypoints(waypoints, ts), rng))
            .collect()
    }

    /// Simulates a grid survey of both floors. Its scans have no phone ID and no timestamp.
    pub fn simulate_survey(&self, rng: &mut SeededRng) -> Survey {
        let scans = iter_grid_locations(SURVEY_SPACING_M)
            .flat_map(|location| iter::repeat_n(location, SURVEY_SCANS_PER_POINT))
            .map(|location| Scan { ts: None, ..self.simulate_scan("", 0, location, rng) })
            .collect();
        Survey { aps: self.aps.clone(), buildings: vec![BUILDING_NAME.into()], scans }
    }

    /// Samples the reading of `ap` as if it were mounted at `ap_location`.
    pub(super) fn sample_relocated_reading(
        &self,
        ap: ApIndex,
        ap_location: Location,
        phone_location: Location,
        rng: &mut SeededRng,
    ) -> Option<Reading> {
        let mut radios = self.radios.clone();
        radios[usize::from(ap)].location = ap_location;
        sample_readings(&radios, phone_location, rng).into_iter().find(|reading| reading.ap == ap)
    }
}
