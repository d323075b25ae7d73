//! Resolves a survey's AP names and labels against the site file.

use std::collections::HashMap;
use std::mem;

use anyhow::{Result, bail, ensure};
use compact_str::CompactString;
use itertools::Itertools;

use super::Survey;
use crate::site::{
    ApIndex, ApTable, BuildingNames, Location, Reading, Site, average_per_ap, intern_building,
};

/// A neighbour's AP is rarely this strong.
const MIN_ON_SITE_DBM: i8 = -65;

impl Survey {
    /// Whether every scan has coordinates. False for a labels-only survey.
    pub fn has_coordinates(&self) -> bool {
        self.scans.iter().all(|scan| scan.location.has_coordinates())
    }

    /// Merges the APs that are aliases of one AP in `inventory`, such as the BSSIDs of one radio.
    /// The merged AP takes its name from `inventory`. Removes the retired APs.
    pub fn merge_ap_aliases(&mut self, inventory: &ApTable) -> Result<()> {
        self.map_aps(|_, name| {
            let is_retired = inventory.find_index(name).is_some_and(|ap| inventory.is_retired(ap));
            (!is_retired).then(|| inventory.resolve_name(name).into())
        })?;
        for (alias, inventory_ap) in inventory.list_aliases() {
            if let Some(ap) = self.aps.find_index(inventory.get_name(inventory_ap)) {
                self.aps.add_alias(alias, ap);
            }
        }
        Ok(())
    }

    /// Gives each AP the name that `to_new_name` returns, or removes it. APs with the same new name
    /// are merged, and a scan that has no reading left is removed.
    pub fn map_aps(&mut self, to_new_name: impl Fn(ApIndex, &str) -> Option<String>) -> Result<()> {
        let mut new_aps = ApTable::default();
        let new_indices = (0..self.aps.len() as ApIndex)
            .map(|ap| {
                to_new_name(ap, self.aps.get_name(ap)).map(|name| new_aps.intern(&name)).transpose()
            })
            .collect::<Result<Vec<_>>>()?;
        for (alias, ap) in self.aps.list_aliases() {
            if let Some(new_ap) = new_indices[usize::from(ap)] {
                new_aps.add_alias(alias, new_ap);
            }
        }
        let remap_reading = |reading: &mut Reading| {
            new_indices[usize::from(reading.ap)].map(|ap| reading.ap = ap).is_some()
        };
        self.scans.retain_mut(|scan| {
            scan.timed_readings.retain_mut(|row| remap_reading(&mut row.reading));
            scan.readings.retain_mut(remap_reading);
            scan.readings = average_per_ap(mem::take(&mut scan.readings));
            !scan.readings.is_empty()
        });
        ensure!(!self.scans.is_empty(), "no AP of the survey is left");
        self.aps = new_aps;
        Ok(())
    }

    /// Lists the APs that `inventory` lacks, although they are so strong that they must be on the site.
    pub fn list_unlisted_aps(&self, inventory: &ApTable) -> Vec<String> {
        let readings = self.scans.iter().flat_map(|scan| &scan.readings);
        (readings
            .filter(|reading| reading.dbm >= MIN_ON_SITE_DBM)
            .map(|reading| reading.ap)
            .unique())
        .map(|ap| self.aps.get_name(ap).to_owned())
        .filter(|name| inventory.find_index(name).is_none())
        .sorted()
        .collect()
    }

    /// Gives each scan without coordinates the location of the survey point that its label names.
    /// Fails unless, afterwards, either all scans or none have coordinates.
    pub fn resolve_label_locations(&mut self, site: &Site) -> Result<()> {
        let mut location_by_label: HashMap<CompactString, Option<Location>> = HashMap::new();
        for scan in self.scans.iter_mut().filter(|scan| !scan.location.has_coordinates()) {
            let label = scan.label.clone().unwrap_or_default();
            if !location_by_label.contains_key(&label) {
                let location = find_point_location(site, &label, &mut self.buildings)?;
                location_by_label.insert(label.clone(), location);
            }
            scan.location = location_by_label[&label].unwrap_or(scan.location);
        }
        let first_unresolved_label = (location_by_label.iter())
            .filter_map(|(label, location)| location.is_none().then_some(label))
            .min();
        if let Some(label) = first_unresolved_label
            && !self.scans.iter().map(|scan| scan.location.has_coordinates()).all_equal()
        {
            bail!(
                "some scans have coordinates, but some with label {label:?} have none; \
                 fill in their x and y, add a [[point]] of that name to the site file, \
                 or train with --labels-only"
            );
        }
        // Survey points may have moved all scans out of the building that their rows name.
        self.remove_unused_buildings();
        Ok(())
    }

    /// Converts to a labels-only survey. Removes the scans without a label and returns their count.
    pub fn discard_coordinates(&mut self) -> usize {
        let original_count = self.scans.len();
        self.scans.retain(|scan| scan.label.is_some());
        for scan in &mut self.scans {
            (scan.location.x, scan.location.y) = (f64::NAN, f64::NAN);
        }
        original_count - self.scans.len()
    }

    fn remove_unused_buildings(&mut self) {
        let used_indices =
            self.scans.iter().map(|scan| scan.location.building).unique().sorted().collect_vec();
        for Location { building, .. } in self.scans.iter_mut().map(|scan| &mut scan.location) {
            *building = used_indices.partition_point(|index| index < building) as u16;
        }
        self.buildings =
            used_indices.iter().map(|&index| self.buildings[usize::from(index)].clone()).collect();
    }
}

/// Finds the location of the survey point named `label`, and interns its building.
fn find_point_location(
    site: &Site,
    label: &str,
    buildings: &mut BuildingNames,
) -> Result<Option<Location>> {
    let Some(point) = site.find_point(label) else { return Ok(None) };
    let building = intern_building(buildings, &point.building)?;
    Ok(Some(Location { building, floor: point.floor, x: point.x, y: point.y }))
}
