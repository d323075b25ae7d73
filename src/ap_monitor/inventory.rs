//! The site's APs and their locations, combined from the model and the site file.

use std::cell::OnceCell;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::calendar::Calendar;
use crate::engine::ap_stats::{RegionId, compute_model_fingerprint};
use crate::engine::describe::{describe_ap_location, describe_location, find_surveyed_location};
use crate::model::{ExpectedSignal, Model, TrainingSource};
use crate::site::{AccessPoint, ApIndex, ApTable, Location, Site, format_floor};
use crate::wire::NamedLocation;

/// If an AP's strongest surveyed RSS is below this, the survey missed the AP's own room.
const MIN_LOCATABLE_DBM: i8 = -72;
/// How far such an AP may be from the region where its RSS was strongest.
const MAX_AP_RANGE_M: f32 = 100.0;

pub struct ApInventory {
    pub model: Arc<Model>,
    pub model_fingerprint: u32,
    pub calendar: Calendar,
    /// The model's APs at the model's indexes, followed by those that only the site file lists.
    pub aps: ApTable,
    site_file_entries: HashMap<ApIndex, AccessPoint>,
    /// By the model's AP index: the centre of the region with the strongest surveyed RSS.
    surveyed_locations: Vec<Option<Location>>,
    /// By AP index: the cached results of [`Self::get_expected_location`].
    expected_locations: Vec<OnceCell<Option<NamedLocation>>>,
}

impl ApInventory {
    pub fn new(model: Arc<Model>, site: &Site) -> Self {
        // Only the monitoring of APs that the model lacks depends on room in the table.
        let aps = model.aps.with_all_aps(site).unwrap_or_else(|_| model.aps.with_aliases(site));
        let site_file_entries = site
            .aps
            .iter()
            .filter_map(|entry| Some((aps.find_index(&entry.name)?, entry.clone())))
            .collect();
        Self {
            model_fingerprint: compute_model_fingerprint(&model),
            calendar: Calendar::from_site(site).expect("the site's time zone was validated"),
            expected_locations: vec![OnceCell::new(); aps.len()],
            aps,
            site_file_entries,
            surveyed_locations: (0..model.aps.len() as ApIndex)
                .map(|ap| find_surveyed_location(ap, &model))
                .collect(),
            model,
        }
    }

    /// The AP names in index order.
    pub fn iter_names(&self) -> impl Iterator<Item = &str> {
        (0..self.aps.len() as ApIndex).map(|ap| self.aps.get_name(ap))
    }

    /// Whether the radio map comes from a survey. A simulated one may expect an AP at locations
    /// where it is out of range.
    pub fn has_measured_radio_map(&self) -> bool {
        self.model.training_source != TrainingSource::ApPositions
    }

    pub fn get_region_centre(&self, region: RegionId) -> &Location {
        self.model.radio_map.get_region_centre(region.into())
    }

    /// The signals expected in `region`, by the model's AP index.
    pub fn get_expected_signals(&self, region: RegionId) -> &[ExpectedSignal] {
        self.model.radio_map.get_expected_signals(region.into())
    }

    /// Where the survey measured the AP's strongest RSS. `None` if the survey has no reading of it.
    pub fn get_surveyed_location(&self, ap: ApIndex) -> Option<&Location> {
        self.surveyed_locations.get(usize::from(ap))?.as_ref()
    }

    /// Whether the survey rules out that the real `ap` is at `location`, where it has outliers.
    pub fn is_implausible_location(&self, ap: ApIndex, location: &Location) -> bool {
        let radio_map = &self.model.radio_map;
        let region = radio_map.find_strongest_region(ap);
        radio_map.get_expected_signals(region)[usize::from(ap)].mean_dbm >= MIN_LOCATABLE_DBM
            || radio_map.get_region_centre(region).distance_m(location) > MAX_AP_RANGE_M
    }

    pub fn describe_location(&self, location: Location) -> NamedLocation {
        describe_location(location, &self.model)
    }

    /// Where the AP should be, according to the site file or else the survey.
    pub fn get_expected_location(&self, ap: ApIndex) -> Option<NamedLocation> {
        let describe =
            || describe_ap_location(self.site_file_entries.get(&ap), Some(ap), &self.model);
        self.expected_locations[usize::from(ap)].get_or_init(describe).clone()
    }

    /// The floor of the AP named `ap_name`, as `building/floor`.
    pub fn find_floor(&self, ap_name: &str) -> Option<CompactString> {
        let location = self.get_expected_location(self.aps.find_index(ap_name)?)?;
        Some(format_floor(&location.building, location.floor))
    }
}
