//! The site's zones, resolved against one model's buildings and labels.

use std::collections::BTreeMap;

use compact_str::CompactString;
use foldhash::HashMap;
use itertools::Itertools;

use super::polygon::{Vertex, compute_area, compute_boundary_distance_m, contains_point};
use crate::model::{Cells, Fix, Model};
use crate::site::{Location, Site, Zone, canonicalize_label};
use crate::wire::Millis;

/// An index into a [`ZoneMap`].
pub type ZoneId = u32;

/// A building index and a floor.
type Level = (u16, i16);

struct ResolvedZone {
    name: CompactString,
    dwell_ms: Option<Millis>,
    shape: Shape,
}

enum Shape {
    Polygon {
        level: Level,
        vertices: Vec<Vertex>,
    },
    /// Every point whose nearest labelled location is one of these.
    VoronoiCells(Vec<Location>),
}

#[derive(Default)]
pub struct ZoneMap {
    zones: Vec<ResolvedZone>,
    ids_by_name: HashMap<CompactString, ZoneId>,
    /// Smallest area first.
    polygons_by_level: BTreeMap<Level, Vec<ZoneId>>,
    /// Parallel to the model's labels.
    ids_by_label: Vec<Option<ZoneId>>,
    /// Whether any of `ids_by_label` is set. If not, no search for the nearest label is needed.
    has_label_zones: bool,
}

fn get_dwell_override_ms(zone: &Zone) -> Option<Millis> {
    zone.dwell_seconds.map(|seconds| Millis::from(seconds) * 1000)
}

impl ZoneMap {
    pub fn new(site: &Site, model: &Model) -> Self {
        let mut map = Self::default();
        if model.has_coordinates() {
            map.add_polygon_zones(site, model);
        }
        map.add_label_zones(site, &model.cells);
        map
    }

    fn add_polygon_zones(&mut self, site: &Site, model: &Model) {
        let zones =
            site.zones.iter().filter(|zone| !zone.polygon.is_empty()).sorted_by(|left, right| {
                compute_area(&left.polygon).total_cmp(&compute_area(&right.polygon))
            });
        for zone in zones {
            let Some(building) = model.find_building(&zone.building) else { continue };
            let level = (building, zone.floor);
            let shape = Shape::Polygon { level, vertices: zone.polygon.clone() };
            let id = self.find_or_add_zone(&zone.name, get_dwell_override_ms(zone), shape);
            self.polygons_by_level.entry(level).or_default().push(id);
        }
    }

    /// A label belongs to the zone that lists it, or else, with `label_zones`, to a zone of its name.
    fn add_label_zones(&mut self, site: &Site, cells: &Cells) {
        let zones_by_label: HashMap<CompactString, &Zone> = (site.zones.iter())
            .flat_map(|zone| zone.labels.iter().map(move |label| (canonicalize_label(label), zone)))
            .collect();
        for (location, label) in &cells.labels {
            let zone = zones_by_label.get(&canonicalize_label(label)).copied();
            let name = zone.map(|zone| &zone.name).or(site.label_zones.then_some(label));
            let id = name.and_then(|name| {
                let dwell_ms = zone.and_then(get_dwell_override_ms);
                let id = self.find_or_add_zone(name, dwell_ms, Shape::VoronoiCells(Vec::new()));
                // A polygon with the same name takes precedence over the label.
                let Shape::VoronoiCells(locations) = &mut self.zones[id as usize].shape else {
                    return None;
                };
                locations.push(*location);
                Some(id)
            });
            self.ids_by_label.push(id);
            self.has_label_zones |= id.is_some();
        }
    }

    fn find_or_add_zone(
        &mut self,
        name: &CompactString,
        dwell_ms: Option<Millis>,
        shape: Shape,
    ) -> ZoneId {
        *self.ids_by_name.entry(name.clone()).or_insert_with(|| {
            self.zones.push(ResolvedZone { name: name.clone(), dwell_ms, shape });
            self.zones.len() as ZoneId - 1
        })
    }

    pub fn find_zone(&self, name: &str) -> Option<ZoneId> {
        self.ids_by_name.get(name).copied()
    }

    pub fn get_name(&self, zone: ZoneId) -> &CompactString {
        &self.zones[zone as usize].name
    }

    /// The zone's override of the `dwell_seconds` setting.
    pub fn get_dwell_ms(&self, zone: ZoneId) -> Option<Millis> {
        self.zones[zone as usize].dwell_ms
    }

    /// The polygons that contain `fix`, smallest first, and then the zone of its nearest label.
    pub fn find_containing_zones(&self, fix: &Fix, cells: &Cells) -> impl Iterator<Item = ZoneId> {
        let polygons = self.polygons_by_level.get(&fix.location.level()).into_iter().flatten();
        let contains_fix = |&zone: &ZoneId| {
            matches!(&self.zones[zone as usize].shape,
                Shape::Polygon { vertices, .. } if contains_point(vertices, &fix.location))
        };
        let label_index = if self.has_label_zones { cells.find_nearest_label(fix) } else { None };
        let label_zone = label_index.and_then(|index| self.ids_by_label[index]);
        polygons.copied().filter(contains_fix).chain(label_zone)
    }

    /// The signed distance from `fix` to the zone's boundary: positive inside, negative outside,
    /// and negative infinity on another floor.
    pub fn compute_depth_m(&self, zone: ZoneId, fix: &Fix, cells: &Cells) -> f32 {
        let location = &fix.location;
        match &self.zones[zone as usize].shape {
            Shape::Polygon { level, .. } if *level != location.level() => f32::NEG_INFINITY,
            Shape::Polygon { vertices, .. } => {
                let distance_m = compute_boundary_distance_m(vertices, location);
                if contains_point(vertices, location) { distance_m } else { -distance_m }
            }
            Shape::VoronoiCells(members) => {
                let members = members.iter().filter(|member| member.level() == location.level());
                let member_distance_m = compute_min_distance_m(members, location);
                if !member_distance_m.is_finite() {
                    return f32::NEG_INFINITY;
                }
                let non_members = (cells.candidate_labels[usize::from(fix.cell_index)].iter())
                    .filter(|&&index| self.ids_by_label[index as usize] != Some(zone))
                    .map(|&index| &cells.labels[index as usize].0);
                (compute_min_distance_m(non_members, location) - member_distance_m) / 2.0
            }
        }
    }
}

/// Infinite if `points` is empty.
fn compute_min_distance_m<'a>(
    points: impl Iterator<Item = &'a Location>,
    location: &Location,
) -> f32 {
    points.map(|point| point.horizontal_distance_m(location)).fold(f32::INFINITY, f32::min)
}
