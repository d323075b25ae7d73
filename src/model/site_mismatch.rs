//! Finds the zones, floors, labels and APs of a site file that a model does not cover.

use std::collections::HashSet;

use itertools::Itertools;

use super::Model;
use crate::site::{Site, Zone, canonicalize_label, format_floor};

const MAX_EXAMPLES: usize = 5;

/// Joins the first [`MAX_EXAMPLES`] items and counts the rest. Returns `None` if there are none.
pub fn format_examples(items: impl IntoIterator<Item = String>) -> Option<String> {
    let mut items = items.into_iter();
    let examples = items.by_ref().take(MAX_EXAMPLES).join(", ");
    match items.count() {
        0 => Some(examples).filter(|examples| !examples.is_empty()),
        omitted_count => Some(format!("{examples} and {omitted_count} more")),
    }
}

impl Model {
    /// One warning for each reason why a part of `site` has no effect under this model.
    pub fn find_site_mismatches(&self, site: &Site) -> Vec<String> {
        let levels: HashSet<_> = self.cells.centres.iter().map(|centre| centre.level()).collect();
        let find_level = |building: &str, floor| {
            Some((self.find_building(building)?, floor)).filter(|level| levels.contains(level))
        };
        let labels: HashSet<_> =
            self.cells.labels.iter().map(|(_, label)| canonicalize_label(label)).collect();
        let aps = self.aps.with_aliases(site);
        let is_surveyed = |ap_name: &String| {
            aps.find_index(ap_name).is_some_and(|ap| self.radio_map.is_surveyed(ap))
        };

        let polygon_zones = site.zones.iter().filter(|zone| !zone.polygon.is_empty());
        let (usable_zones, unusable_zones): (Vec<_>, Vec<_>) =
            polygon_zones.partition(|_| self.has_coordinates());
        let zones_on_unknown_floors =
            usable_zones.iter().filter(|zone| find_level(&zone.building, zone.floor).is_none());
        let uncovered_zones = usable_zones.iter().filter(|zone| {
            find_level(&zone.building, zone.floor)
                .is_some_and(|level| !self.covers_polygon(level, &zone.polygon))
        });
        let unknown_labels = (site.zones.iter().flat_map(|zone| &zone.labels))
            .filter(|label| !labels.contains(&canonicalize_label(label)));
        let unknown_floors =
            site.floors.iter().filter(|floor| find_level(&floor.building, floor.floor).is_none());
        let unknown_aps = (site.aps.iter())
            .filter(|ap| !ap.iter_names().any(is_surveyed) && !aps.is_retired_name(&ap.name));
        let reassigned_aps = site.aps.iter().filter(|ap| {
            let index = self.aps.find_index(&ap.name);
            let mut address_owners = ap.macs.iter().filter_map(|mac| self.aps.find_index(mac));
            index.is_some_and(|index| address_owners.any(|owner| owner != index))
        });

        let quote_name = |zone: &&Zone| format!("{:?}", zone.name);
        [
            (
                "the model has no coordinates, so these zones need `labels` for their `polygon`",
                format_examples(unusable_zones.iter().map(quote_name)),
            ),
            (
                "these zones are on a floor that the model lacks",
                format_examples(zones_on_unknown_floors.map(quote_name)),
            ),
            (
                "these zones lie outside the area that the model covers",
                format_examples(uncovered_zones.map(quote_name)),
            ),
            (
                "zones name these labels, which the model lacks",
                format_examples(unknown_labels.map(|label| format!("{label:?}"))),
            ),
            (
                "the model lacks these floors",
                format_examples(
                    unknown_floors
                        .map(|floor| format_floor(&floor.building, floor.floor).to_string()),
                ),
            ),
            ("the model lacks these APs", format_examples(unknown_aps.map(|ap| ap.name.clone()))),
("these APs have an address that the model has for another AP; that is correct if the hardware \
 was moved, but if names were swapped, train again", format_examples(reassigned_aps.map(|ap| ap.name.clone()))),
        ]
        .into_iter()
        .filter_map(|(warning, examples)| Some(format!("{warning}: {}", examples?)))
        .collect()
    }

    /// Whether a cell on `level` is within one cell spacing of the polygon's bounding box.
    fn covers_polygon(&self, level: (u16, i16), vertices: &[[f64; 2]]) -> bool {
        let margin_m = f64::from(self.cells.spacing_m);
        let [x_range, y_range] = [0, 1].map(|axis| {
            let bounds = vertices.iter().map(|vertex| vertex[axis]).minmax().into_option();
            bounds.map_or(0.0..0.0, |(min, max)| min - margin_m..max + margin_m)
        });
        self.cells.centres.iter().any(|centre| {
            centre.level() == level && x_range.contains(&centre.x) && y_range.contains(&centre.y)
        })
    }
}
