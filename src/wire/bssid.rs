//! Transmitter IDs of APs.
//!
//! A record with `bssid` in place of `phone` takes the same path as a phone's: it is pseudonymized,
//! partitioned and tracked by its ID. A marker at the start of that ID tells the two kinds apart.

/// A control character, so that a phone ID does not start with it by accident.
const MARKER: char = '\u{1f}';

/// Returns the transmitter ID for the value of a record's `bssid` field.
pub fn format_bssid_id(bssid: &str) -> String {
    format!("{MARKER}{bssid}")
}

/// The inverse of [`format_bssid_id`]. Returns `None` for a phone's ID.
pub fn parse_bssid_id(transmitter_id: &str) -> Option<&str> {
    transmitter_id.strip_prefix(MARKER)
}

pub fn is_bssid_id(transmitter_id: &str) -> bool {
    transmitter_id.starts_with(MARKER)
}
