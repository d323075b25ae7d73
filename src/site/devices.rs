//! Matches phone IDs against the site's excluded devices.

use compact_str::CompactString;
use foldhash::HashSet;

use super::Site;
use crate::wire::{FIND3_PHONE_PREFIX, Mac};

#[derive(Default)]
pub struct ExcludedDevices(HashSet<CompactString>);

/// Gives every spelling of a MAC address, with or without FIND3's prefix, the same form.
fn canonicalize_device_id(id: &str) -> CompactString {
    let id = id.strip_prefix(FIND3_PHONE_PREFIX).unwrap_or(id);
    Mac::parse(id).map_or_else(|| id.into(), Mac::to_compact_string)
}

impl ExcludedDevices {
    pub fn new(site: &Site) -> Self {
        Self(site.excluded_devices.iter().map(|it| canonicalize_device_id(&it.id)).collect())
    }

    pub fn contains(&self, phone_id: &str) -> bool {
        !self.0.is_empty() && self.0.contains(&canonicalize_device_id(phone_id))
    }
}
