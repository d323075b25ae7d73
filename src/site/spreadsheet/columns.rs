//! Assigns a role to each column of a CSV file, based on its header.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use itertools::Itertools;

/// What a column holds. The per-AP RSS columns of a wide survey have no role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ColumnRole {
    X,
    Y,
    Floor,
    Building,
    /// A position ID, published unchanged.
    Label,
    /// A room number within its floor, published as `building/floor/space`.
    Space,
    Phone,
    Time,
    Ap,
    Dbm,
    /// The AP's reporting period, in milliseconds.
    Period,
}

impl ColumnRole {
    /// Returns the recognized headers, normalized and in order of preference.
    fn known_headers(self) -> &'static [&'static str] {
        match self {
            Self::X => &["x", "ecoord", "easting", "longitude", "lon", "lng"],
            Self::Y => &["y", "ncoord", "northing", "latitude", "lat"],
            Self::Floor => &["floor", "floorid", "level"],
            Self::Building => &["building", "buildingid"],
            Self::Label => &["label", "positionid", "place", "location", "room"],
            Self::Space => &["spaceid", "space"],
            Self::Phone => &["phone", "phoneid", "walk", "track", "device"],
            Self::Time => &["ts", "timestamp", "timems", "times", "time", "datetime"],
            Self::Ap => &["ap", "bssid", "sensor", "apmac"],
            Self::Dbm => &["dbm", "rssi", "rss", "rssidbm"],
            Self::Period => &["periodms"],
        }
    }

    /// Returns the suffixes that may follow the header, each with its metres per unit if known.
    fn unit_suffixes(self) -> &'static [(&'static str, Option<f64>)] {
        match self {
            Self::X | Self::Y => &[
                ("", Some(1.0)),
                ("m", Some(1.0)),
                ("metres", Some(1.0)),
                ("meters", Some(1.0)),
                ("cm", Some(0.01)),
                ("mm", Some(0.001)),
                ("ft", Some(0.3048)),
                ("feet", Some(0.3048)),
                ("px", None),
                ("pixels", None),
            ],
            _ => &[("", Some(1.0))],
        }
    }
}

/// Normalized headers of columns that may hold negative numbers but are not APs.
const IGNORED_HEADERS: [&str; 6] = ["", "z", "height", "altitude", "heading", "noise"];

/// Overrides for files whose headers or units are not recognized.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// The header to use for a role.
    pub column_overrides: Vec<(ColumnRole, String)>,
    pub metres_per_unit: Option<f64>,
}

/// Converts `header` to lower case and removes everything but letters and digits.
pub fn normalize_header(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

struct RoleAssignment {
    role: ColumnRole,
    column: usize,
    /// `None` for a coordinate in pixels.
    metres_per_unit: Option<f64>,
}

/// A header row, and the role of each of its columns.
pub struct ColumnMap {
    pub headers: Vec<String>,
    /// If several columns match a role, the first assignment applies.
    assignments: Vec<RoleAssignment>,
    /// The columns that match no role, and so may be APs.
    pub unassigned_columns: Vec<usize>,
    /// Whether the time column's header ends with `ms`, as in `time_ms`.
    pub(super) is_time_in_ms: bool,
}

impl ColumnMap {
    pub fn new(headers: Vec<String>, options: &CsvOptions) -> Self {
        let normalized_headers =
            headers.iter().map(|header| normalize_header(header)).collect_vec();
        let mut matched_columns = Vec::new();
        let mut match_columns = |role: ColumnRole, name: &str| {
            let mut matches = Vec::new();
            for (suffix, metres_per_unit) in role.unit_suffixes() {
                let expected = format!("{name}{suffix}");
                if let Some(column) =
                    normalized_headers.iter().position(|header| *header == expected)
                    && !matched_columns.contains(&column)
                {
                    matched_columns.push(column);
                    let metres_per_unit = options.metres_per_unit.or(*metres_per_unit);
                    matches.push(RoleAssignment { role, column, metres_per_unit });
                }
            }
            matches
        };

        // Overrides are matched first, so that no other role can take their columns.
        let mut assignments = Vec::new();
        for (role, header) in &options.column_overrides {
            assignments.extend(match_columns(*role, &normalize_header(header)));
        }
        for &role in ColumnRole::value_variants() {
            let is_overridden = options.column_overrides.iter().any(|(other, _)| *other == role);
            for name in role.known_headers() {
                // The default columns of an overridden role are unused, but are still not APs.
                let matches = match_columns(role, name);
                if !is_overridden {
                    assignments.extend(matches);
                }
            }
        }

        let unassigned_columns = normalized_headers
            .iter()
            .positions(|header| !IGNORED_HEADERS.contains(&header.as_str()))
            .filter(|column| !matched_columns.contains(column))
            .collect();
        let is_time_in_ms = assignments
            .iter()
            .find(|assignment| assignment.role == ColumnRole::Time)
            .is_some_and(|assignment| normalized_headers[assignment.column].ends_with("ms"));
        Self { headers, assignments, unassigned_columns, is_time_in_ms }
    }

    pub fn has_role(&self, role: ColumnRole) -> bool {
        self.find_assignment(role).is_some()
    }

    pub fn find_column(&self, role: ColumnRole) -> Option<usize> {
        self.find_assignment(role).map(|assignment| assignment.column)
    }

    pub fn get_metres_per_unit(&self, role: ColumnRole) -> f64 {
        self.find_assignment(role).and_then(|assignment| assignment.metres_per_unit).unwrap_or(1.0)
    }

    /// Finds the header of a coordinate column whose scale is unknown.
    pub fn find_pixel_header(&self) -> Option<&str> {
        [ColumnRole::X, ColumnRole::Y]
            .into_iter()
            .filter_map(|role| self.find_assignment(role))
            .find(|assignment| assignment.metres_per_unit.is_none())
            .map(|assignment| self.headers[assignment.column].as_str())
    }

    /// Yields the headers that are not empty.
    pub fn iter_named_headers(&self) -> impl Iterator<Item = &String> {
        self.headers.iter().filter(|header| !header.is_empty())
    }

    /// Whether this row can be a survey's header, as opposed to a title above it.
    pub fn is_survey_header(&self) -> bool {
        let has_coordinates = self.has_role(ColumnRole::X) && self.has_role(ColumnRole::Y);
        let has_labels = self.has_role(ColumnRole::Label) || self.has_role(ColumnRole::Space);
        // A title such as `Location,East wing` has too few cells for a label and two APs.
        has_coordinates || has_labels && self.iter_named_headers().count() > 2
    }

    pub fn validate_survey_columns(&self, options: &CsvOptions) -> Result<()> {
        for (role, header) in &options.column_overrides {
            ensure!(self.has_role(*role), "no column is named {header:?}");
        }
        if let Some(header) = self.find_pixel_header() {
            bail!("column {header:?} is in pixels; give the scale with --metres-per-unit");
        }
        ensure!(
            self.has_role(ColumnRole::X) == self.has_role(ColumnRole::Y),
            "only one of x and y has a column; name them with --column x=HEADER --column y=HEADER"
        );
        let mut duplicates =
            self.iter_named_headers().duplicates_by(|header| header.to_lowercase());
        if let Some(header) = duplicates.next() {
            bail!("two columns are named {header:?}");
        }
        let is_long_format = self.has_role(ColumnRole::Dbm) || self.has_role(ColumnRole::Ap);
        if is_long_format {
            for (role, name) in
                [(ColumnRole::Ap, "ap"), (ColumnRole::Dbm, "dbm"), (ColumnRole::Time, "time")]
            {
                ensure!(
                    self.has_role(role),
                    "a file with a row per reading needs a column for `{name}`; \
                     name it with --column {name}=HEADER"
                );
            }
        }
        Ok(())
    }

    fn find_assignment(&self, role: ColumnRole) -> Option<&RoleAssignment> {
        self.assignments.iter().find(|assignment| assignment.role == role)
    }
}
