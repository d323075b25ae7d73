//! Validates a site, whether it was loaded from a file or edited in the console.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use imagesize::{ImageSize, ImageType};
use itertools::Itertools;

use super::aps::{canonicalize_ap_name, validate_ap_count};
use super::file::FORMAT_VERSION;
use super::location::format_floor;
use super::{
    AccessPoint, ApTable, ExcludedDevice, Floor, Site, SurveyPoint, Zone, canonicalize_label,
};
use crate::wire::Mac;

const MAX_FLOORS: usize = 1000;
const MAX_ZONES: usize = 2000;
const MAX_SURVEY_POINTS: usize = 10_000;
const MAX_EXCLUDED_DEVICES: usize = 10_000;
const MAX_CLOSED_DAYS: usize = 10_000;
const MAX_POLYGON_VERTICES: usize = 256;
const MIN_POLYGON_AREA_M2: f64 = 0.01;
const MAX_LABELS_PER_ZONE: usize = 2000;
const MAX_MACS_PER_AP: usize = 256;
const MAX_MACS_PER_SITE: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 128;
const MAX_DWELL_SECONDS: u32 = 86_400;
const MAX_PLAN_BYTES: u64 = 32 << 20;
/// The browser of each console user decodes a plan to 4 bytes per pixel.
const MAX_PLAN_PIXELS: usize = 150_000_000;
const MAX_PLAN_SIDE_PIXELS: usize = 32_767;
const METRES_PER_PIXEL_RANGE: RangeInclusive<f64> = 1e-4..=100.0;

/// Fails unless `name` is preserved by a CSV cell, a URL and a log line.
pub fn validate_name(name: &str) -> Result<()> {
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&name.len()),
        "a name must be 1 to {MAX_NAME_BYTES} bytes long, not {}",
        name.len()
    );
    ensure!(!name.chars().any(char::is_control), "name {name:?} contains a control character");
    ensure!(name.trim() == name, "name {name:?} starts or ends with whitespace");
    Ok(())
}

pub fn is_valid_floor(floor: f64) -> bool {
    floor.fract() == 0.0 && floor.abs() < 1000.0
}

pub fn is_valid_coordinate(coordinate_m: f64) -> bool {
    coordinate_m.abs() < 1e9
}

impl Site {
    /// Returns the first error. Reads the header of each floor plan image.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.format == FORMAT_VERSION,
            "unsupported format {}: this version of rssentry reads format {FORMAT_VERSION}",
            self.format
        );
        if !self.name.is_empty() {
            validate_name(&self.name).context("`name`")?;
        }
        self.resolve_time_zone().context("`time_zone`")?;
        validate_count(self.closed_days.len(), MAX_CLOSED_DAYS, "closed days")?;
        validate_entries(&self.floors)?;
        validate_entries(&self.zones)?;
        validate_entries(&self.points)?;
        validate_entries(&self.aps)?;
        validate_total_mac_count(self.aps.iter().map(|ap| ap.macs.len()).sum())?;
        validate_excluded_devices(&self.excluded_devices)?;
        validate_count(self.retired_aps.len(), ApTable::MAX_LEN, "retired APs")?;
        self.retired_aps.iter().try_for_each(|name| validate_ap_name(name, "`retired_aps`"))?;
        let mut former_names = self.former_ap_names.iter().flat_map(<[_; 2]>::from);
        former_names.try_for_each(|name| validate_ap_name(name, "`former_ap_names`"))?;

        let name_lists = self.list_ap_names();
        validate_ap_count(name_lists.len())?;
        // The lists after those of `aps` are for names that only `former_ap_names` has.
        if let Some(names) = name_lists.get(self.aps.len()).filter(|_| !self.aps.is_empty()) {
            bail!(
                "`former_ap_names` maps {:?} to {:?}, which is not the name of an AP",
                names[1],
                names[0]
            );
        }
        let ap_names = (name_lists.iter())
            .flat_map(|names| names.iter().map(|name| (canonicalize_ap_name(name), names[0])));
        if let Some((name, [first, second])) = find_key_with_two_owners(ap_names) {
            bail!("{name} is listed under two APs, {first:?} and {second:?}");
        }
        let zone_labels = self.zones.iter().flat_map(|zone| {
            zone.labels.iter().map(|label| (canonicalize_label(label).into(), zone.name.as_str()))
        });
        if let Some((label, [first, second])) = find_key_with_two_owners(zone_labels) {
            bail!("label {label:?} is in two zones, {first:?} and {second:?}");
        }
        Ok(())
    }
}

/// An element of one of the site file's arrays of tables.
pub(super) trait SiteEntry {
    /// The entry's kind in error messages.
    const KIND: &str;
    const MAX_COUNT: usize;

    /// Returns the ID, which must be unique within the kind, ignoring case.
    fn format_id(&self) -> String;

    fn validate(&self) -> Result<()>;
}

impl SiteEntry for Floor {
    const KIND: &str = "floor";
    const MAX_COUNT: usize = MAX_FLOORS;

    fn format_id(&self) -> String {
        format_floor(&self.building, self.floor).into()
    }

    fn validate(&self) -> Result<()> {
        validate_level(&self.building, self.floor)?;
        if let Some(name) = &self.name {
            validate_name(name)?;
        }
        validate_coordinates(&self.origin)?;
        if let Some(scale) = self.metres_per_pixel {
            ensure!(
                METRES_PER_PIXEL_RANGE.contains(&scale),
                "`metres_per_pixel` must be between {} and {}, not {scale}",
                METRES_PER_PIXEL_RANGE.start(),
                METRES_PER_PIXEL_RANGE.end()
            );
        }
        let Some(plan) = &self.plan else { return Ok(()) };
        ensure!(self.metres_per_pixel.is_some(), "`plan` requires `metres_per_pixel`");
        let file_name = plan.file_name().unwrap_or_default().display();
        validate_plan_image(plan).with_context(|| format!("plan {file_name}"))
    }
}

impl SiteEntry for Zone {
    const KIND: &str = "zone";
    const MAX_COUNT: usize = MAX_ZONES;

    fn format_id(&self) -> String {
        self.name.to_string()
    }

    fn validate(&self) -> Result<()> {
        validate_name(&self.name)?;
        validate_level(&self.building, self.floor)?;
        if let Some(seconds) = self.dwell_seconds {
            ensure!(
                (1..=MAX_DWELL_SECONDS).contains(&seconds),
                "`dwell_seconds` must be between 1 and {MAX_DWELL_SECONDS}, not {seconds}"
            );
        }
        validate_count(self.labels.len(), MAX_LABELS_PER_ZONE, "labels")?;
        self.labels.iter().try_for_each(|label| validate_name(label)).context("`labels`")?;
        ensure!(
            self.polygon.is_empty() != self.labels.is_empty(),
            "expected either a `polygon` or `labels`, and not both"
        );
        if self.polygon.is_empty() { Ok(()) } else { validate_polygon(&self.polygon) }
    }
}

impl SiteEntry for SurveyPoint {
    const KIND: &str = "point";
    const MAX_COUNT: usize = MAX_SURVEY_POINTS;

    fn format_id(&self) -> String {
        self.name.to_string()
    }

    fn validate(&self) -> Result<()> {
        validate_name(&self.name)?;
        validate_level(&self.building, self.floor)?;
        validate_coordinates(&[self.x, self.y])
    }
}

impl SiteEntry for AccessPoint {
    const KIND: &str = "AP";
    const MAX_COUNT: usize = ApTable::MAX_LEN;

    fn format_id(&self) -> String {
        self.name.clone()
    }

    fn validate(&self) -> Result<()> {
        validate_name(&self.name)?;
        validate_level(&self.building, self.floor)?;
        validate_count(self.macs.len(), MAX_MACS_PER_AP, "MAC addresses")?;
        self.macs.iter().try_for_each(|mac| validate_ap_name(mac, "`macs`"))?;
        match (self.x, self.y) {
            (Some(x), Some(y)) => validate_coordinates(&[x, y]),
            (None, None) => Ok(()),
            _ => bail!("expected both `x` and `y`, or neither"),
        }
    }
}

/// An error has the entry's number, because its ID may be a MAC address, which logs must not have.
fn validate_excluded_devices(devices: &[ExcludedDevice]) -> Result<()> {
    validate_count(devices.len(), MAX_EXCLUDED_DEVICES, "excluded devices")?;
    for (device, number) in devices.iter().zip(1..) {
        ensure!(
            device.note.iter().chain([&device.id]).all(|text| validate_name(text).is_ok()),
            "excluded device {number}: `id` and `note` must be 1 to {MAX_NAME_BYTES} bytes long, \
             without control characters or surrounding whitespace"
        );
    }
    Ok(())
}

/// `name` is an AP's name or MAC address, from the site file's `key`.
fn validate_ap_name(name: &str, key: &'static str) -> Result<()> {
    validate_name(name).context(key)?;
    ensure!(!is_malformed_mac(name), "{name:?} is not a MAC address: expected 12 hex digits");
    Ok(())
}

fn validate_entries<T: SiteEntry>(entries: &[T]) -> Result<()> {
    validate_count(entries.len(), T::MAX_COUNT, &format!("{}s", T::KIND))?;
    for entry in entries {
        // The ID of an invalid entry may be of any length and contain any character.
        entry.validate().with_context(|| {
            format!("{} \"{:.130}\"", T::KIND, entry.format_id().escape_debug().to_string())
        })?;
    }
    match entries.iter().map(T::format_id).duplicates_by(|id| id.to_lowercase()).next() {
        Some(id) => bail!("{} {id:?} is listed twice", T::KIND),
        None => Ok(()),
    }
}

/// Returns the first key that the `(key, owner)` pairs give to two owners, and those owners.
fn find_key_with_two_owners<'a>(
    mut pairs: impl Iterator<Item = (String, &'a str)>,
) -> Option<(String, [&'a str; 2])> {
    let mut owner_by_key = HashMap::new();
    pairs.find_map(|(key, owner)| {
        let previous_owner = owner_by_key.insert(key.clone(), owner)?;
        (previous_owner != owner).then_some((key, [previous_owner, owner]))
    })
}

pub(super) fn validate_total_mac_count(mac_count: usize) -> Result<()> {
    ensure!(
        mac_count <= MAX_MACS_PER_SITE,
        "a site may have at most {MAX_MACS_PER_SITE} MAC addresses"
    );
    Ok(())
}

fn validate_count(count: usize, max_count: usize, plural_noun: &str) -> Result<()> {
    ensure!(count <= max_count, "found {count} {plural_noun}, but the maximum is {max_count}");
    Ok(())
}

fn validate_level(building: &str, floor: i16) -> Result<()> {
    ensure!(is_valid_floor(floor.into()), "`floor` must be between -999 and 999, not {floor}");
    validate_name(building).context("`building`")
}

fn validate_coordinates(coordinates_m: &[f64]) -> Result<()> {
    for &coordinate_m in coordinates_m {
        ensure!(
            is_valid_coordinate(coordinate_m),
            "coordinate {coordinate_m:?} is out of range: expected metres between -1e9 and 1e9"
        );
    }
    Ok(())
}

fn validate_plan_image(path: &Path) -> Result<()> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "not a regular file");
    ensure!(
        metadata.len() <= MAX_PLAN_BYTES,
        "the file has {} bytes, but the maximum is {} MiB",
        metadata.len(),
        MAX_PLAN_BYTES >> 20
    );
    let image_type = imagesize::reader_type(BufReader::new(File::open(path)?));
    let ImageSize { width, height } = imagesize::size(path)
        .ok()
        .filter(|size| size.width.min(size.height) > 0)
        .filter(|_| matches!(image_type, Ok(ImageType::Png | ImageType::Jpeg)))
        .context("not a PNG or JPEG image")?;
    ensure!(
        width.max(height) <= MAX_PLAN_SIDE_PIXELS && width * height <= MAX_PLAN_PIXELS,
        "the image has {width} x {height} pixels, but the maximum is {MAX_PLAN_SIDE_PIXELS} per \
         side and {} million in total",
        MAX_PLAN_PIXELS / 1_000_000
    );
    Ok(())
}

fn validate_polygon(vertices: &[[f64; 2]]) -> Result<()> {
    let vertex_count = vertices.len();
    validate_count(vertex_count, MAX_POLYGON_VERTICES, "vertices")?;
    validate_coordinates(vertices.as_flattened())?;
    ensure!(vertex_count >= 3, "`polygon` needs at least three vertices, not {vertex_count}");

    let edges =
        (0..vertex_count).map(|index| (vertices[index], vertices[(index + 1) % vertex_count]));
    let separates = |(a, b), (c, d)| cross_product(a, b, c) * cross_product(a, b, d) < 0.0;
    let crosses_another_edge =
        |edge| edges.clone().any(|other| separates(edge, other) && separates(other, edge));
    // A common mistake is a rectangle with its vertices in reading order, which covers half of it.
    ensure!(
        !edges.clone().any(crosses_another_edge),
        "the polygon's edges cross; list the vertices in order along the perimeter"
    );

    let area_m2 = edges.map(|(a, b)| cross_product(vertices[0], a, b)).sum::<f64>().abs() / 2.0;
    ensure!(
        area_m2 >= MIN_POLYGON_AREA_M2,
        "the polygon has no area (less than {MIN_POLYGON_AREA_M2} square metres); \
         the vertices must be in metres and not collinear"
    );
    Ok(())
}

/// Returns (b - a) x (c - a), which is positive if `c` is to the left of the line from `a` to `b`.
fn cross_product([ax, ay]: [f64; 2], [bx, by]: [f64; 2], [cx, cy]: [f64; 2]) -> f64 {
    (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
}

/// Whether `text` is a mistyped MAC address, or one that a spreadsheet converted to a number.
/// Other text is valid, because some feeds identify an AP by a name.
fn is_malformed_mac(text: &str) -> bool {
    let is_numeric = text.chars().all(|c| c.is_ascii_hexdigit() || ":-.,+".contains(c));
    let resembles_mac =
        is_numeric && (text.len() >= 8 || text.contains('+')) || text.matches(':').count() >= 4;
    resembles_mac && Mac::parse(text).is_none()
}
