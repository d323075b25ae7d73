//! Combines the site file and the model into the data that a client needs to draw a map.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::engine::describe::round_to_centimetres;
use crate::model::Model;
use crate::site::{AccessPoint, Floor, Location, Site, SurveyPoint, Zone};

/// The site. Building names are spelled as in position events.
#[derive(Serialize, JsonSchema)]
pub struct SiteMap {
    name: String,
    time_zone: String,
    /// False if the site was surveyed with labels only.
    has_coordinates: bool,
    floors: Vec<FloorMap>,
    zones: Vec<Zone>,
    /// The survey labels that each act as a zone.
    label_zones: BTreeSet<String>,
    aps: Vec<AccessPoint>,
    points: Vec<SurveyPoint>,
}

#[derive(Default, Serialize, JsonSchema)]
struct FloorMap {
    building: String,
    floor: i16,
    name: Option<String>,
    /// The bounding box of everything on the floor: minimum x and y, then maximum x and y.
    extent: Option<[f64; 4]>,
    plan: Option<FloorPlan>,
    /// The centres of the model's cells.
    survey: Vec<[f64; 2]>,
    labels: Vec<MapLabel>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Plan")]
struct FloorPlan {
    url: String,
    width_px: usize,
    height_px: usize,
    metres_per_pixel: f64,
    /// The x and y of the image's bottom left corner.
    origin: [f64; 2],
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Label")]
struct MapLabel {
    name: String,
    x: Option<f64>,
    y: Option<f64>,
}

/// Lists the survey labels that act as zones: those that no zone includes or is named after.
pub fn list_label_zones(site: &Site, model: Option<&Model>) -> BTreeSet<String> {
    let Some(model) = model.filter(|_| site.label_zones) else { return BTreeSet::new() };
    let used_names: BTreeSet<_> =
        site.zones.iter().flat_map(|zone| zone.labels.iter().chain([&zone.name])).collect();
    let labels = model.cells.labels.iter().map(|(_, label)| label);
    labels.filter(|label| !used_names.contains(label)).map(ToString::to_string).collect()
}

impl SiteMap {
    pub fn new(mut site: Site, model: Option<&Model>) -> Self {
        let mut builder = FloorMapBuilder { model, floors: BTreeMap::new() };
        if let Some(model) = model {
            builder.add_cells(model);
            builder.add_labels(model);
        }
        builder.add_site(&mut site);
        Self {
            label_zones: list_label_zones(&site, model),
            name: site.name,
            time_zone: site.time_zone.unwrap_or_else(|| "UTC".into()),
            has_coordinates: model.is_none_or(Model::has_coordinates),
            floors: builder.floors.into_values().collect(),
            zones: site.zones,
            aps: site.aps,
            points: site.points,
        }
    }
}

struct FloorMapBuilder<'a> {
    model: Option<&'a Model>,
    /// By building name and floor number.
    floors: BTreeMap<(CompactString, i16), FloorMap>,
}

impl FloorMapBuilder<'_> {
    /// Also changes `building` to the model's spelling of it.
    fn get_or_insert_floor(&mut self, building: &mut CompactString, floor: i16) -> &mut FloorMap {
        if let Some(model) = self.model
            && let Some(building_index) = model.find_building(building)
        {
            *building = get_building_name(model, building_index);
        }
        self.floors.entry((building.clone(), floor)).or_insert_with(|| FloorMap {
            building: building.to_string(),
            floor,
            ..FloorMap::default()
        })
    }

    fn add_cells(&mut self, model: &Model) {
        for centre in &model.cells.centres {
            let mut building = get_building_name(model, centre.building);
            let floor_map = self.get_or_insert_floor(&mut building, centre.floor);
            let point = to_map_point(model, centre.x, centre.y);
            floor_map.survey.extend(point);
            floor_map.extend_extent(point);
        }
    }

    /// Adds each label at the centroid of its locations on each floor.
    fn add_labels(&mut self, model: &Model) {
        let mut locations_by_label = BTreeMap::<_, Vec<&Location>>::new();
        for (location, label) in &model.cells.labels {
            locations_by_label.entry((location.level(), label)).or_default().push(location);
        }
        for (((building_index, floor), label), locations) in locations_by_label {
            let location_count = locations.len() as f64;
            let mean_x = locations.iter().map(|location| location.x).sum::<f64>() / location_count;
            let mean_y = locations.iter().map(|location| location.y).sum::<f64>() / location_count;
            let centroid = to_map_point(model, mean_x, mean_y);
            let (x, y) = centroid.map(Into::into).unzip();
            let mut building = get_building_name(model, building_index);
            let floor_map = self.get_or_insert_floor(&mut building, floor);
            floor_map.labels.push(MapLabel { name: label.to_string(), x, y });
            floor_map.extend_extent(centroid);
        }
    }

    fn add_site(&mut self, site: &mut Site) {
        for floor in &site.floors {
            let floor_map = self.get_or_insert_floor(&mut floor.building.clone(), floor.floor);
            let plan = FloorPlan::from_floor(floor);
            floor_map.extend_extent(plan.iter().flat_map(FloorPlan::compute_corners));
            floor_map.name.clone_from(&floor.name);
            floor_map.plan = plan;
        }
        for zone in site.zones.iter_mut().filter(|zone| !zone.polygon.is_empty()) {
            let floor_map = self.get_or_insert_floor(&mut zone.building, zone.floor);
            floor_map.extend_extent(zone.polygon.iter().copied());
        }
        for ap in &mut site.aps {
            if let Some((x, y)) = ap.x.zip(ap.y) {
                self.get_or_insert_floor(&mut ap.building, ap.floor).extend_extent([[x, y]]);
            }
        }
        for point in &mut site.points {
            let floor_map = self.get_or_insert_floor(&mut point.building, point.floor);
            floor_map.extend_extent([[point.x, point.y]]);
        }
    }
}

fn get_building_name(model: &Model, building_index: u16) -> CompactString {
    model.buildings[usize::from(building_index)].clone()
}

/// Returns `None` if `model` has no real coordinates.
fn to_map_point(model: &Model, x: f64, y: f64) -> Option<[f64; 2]> {
    model.has_coordinates().then(|| [x, y].map(round_to_centimetres))
}

impl FloorMap {
    fn extend_extent(&mut self, points: impl IntoIterator<Item = [f64; 2]>) {
        for [x, y] in points {
            let [left, bottom, right, top] = self.extent.unwrap_or([x, y, x, y]);
            self.extent = Some([left.min(x), bottom.min(y), right.max(x), top.max(y)]);
        }
    }
}

impl FloorPlan {
    /// Returns `None` unless `floor` has a readable image and a scale.
    fn from_floor(floor: &Floor) -> Option<Self> {
        let size = imagesize::size(floor.plan.as_ref()?).ok()?;
        let building = utf8_percent_encode(&floor.building, NON_ALPHANUMERIC);
        Some(Self {
            url: format!("/v1/plans/{building}/{}", floor.floor),
            width_px: size.width,
            height_px: size.height,
            metres_per_pixel: floor.metres_per_pixel?,
            origin: floor.origin,
        })
    }

    /// Returns the bottom left and top right corners, in metres.
    fn compute_corners(&self) -> [[f64; 2]; 2] {
        let [x, y] = self.origin;
        let width_m = self.width_px as f64 * self.metres_per_pixel;
        let height_m = self.height_px as f64 * self.metres_per_pixel;
        [[x, y], [x + width_m, y + height_m]]
    }
}
