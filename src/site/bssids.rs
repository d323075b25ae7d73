//! Recognizes the frames that the inventory's APs transmitted.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::Site;
use crate::wire::{FIND3_PHONE_PREFIX, Mac, Record, format_bssid_id, parse_bssid_id};

/// Maps all addresses of an AP to one transmitter ID, which contains the AP's name.
///
/// A driver applies it before it partitions the records. One engine then tracks all BSSIDs of an AP
/// as one transmitter, and raises one alert however many of them are cloned.
#[derive(Default)]
pub struct BssidTable {
    /// By MAC address in canonical notation, and by its pseudonym.
    id_by_address: HashMap<CompactString, Arc<str>>,
    /// By AP name. A name may contain a MAC address, so its pseudonymized form is a key too.
    id_by_name: HashMap<CompactString, Arc<str>>,
}

impl BssidTable {
    /// `pseudonymize` is the function that the records' IDs have passed through. It returns `None`
    /// for text that it leaves unchanged.
    pub fn new(site: &Site, pseudonymize: impl Fn(&str) -> Option<String>) -> Self {
        let list_keys = |text: String| pseudonymize(&text).into_iter().chain([text]);
        let mut table = Self::default();
        for ap in &site.aps {
            let id: Arc<str> = format_bssid_id(&ap.name).into();
            let to_entry = |key: String| (key.into(), Arc::clone(&id));
            let addresses = ap.iter_names().filter_map(|name| Mac::parse(name));
            let address_keys = addresses.flat_map(|mac| list_keys(mac.to_string()));
            table.id_by_address.extend(address_keys.map(to_entry));
            table.id_by_name.extend(list_keys(ap.name.clone()).map(to_entry));
        }
        table
    }

    /// Returns the transmitter ID of the AP that sent `record`, if it is in the inventory. Many
    /// feeds cannot tell an AP from a phone, so the record's `phone` is looked up too.
    pub fn find_transmitter_id(&self, record: &Record<'_>) -> Option<&str> {
        let id = record.phone()?;
        let ap_id = match parse_bssid_id(id) {
            Some(bssid) => self.id_by_name.get(bssid).or_else(|| self.find_by_address(bssid)),
            None if self.id_by_address.is_empty() => None,
            None => self.find_by_address(id.strip_prefix(FIND3_PHONE_PREFIX).unwrap_or(id)),
        };
        ap_id.map(|ap_id| &**ap_id)
    }

    /// Replaces the record's ID with [`Self::find_transmitter_id`], and returns whether there is one.
    pub fn resolve_record(&self, record: &mut Record<'_>) -> bool {
        let Some(id) = self.find_transmitter_id(record) else { return false };
        record.set_phone(id.to_owned()).is_ok()
    }

    fn find_by_address(&self, address: &str) -> Option<&Arc<str>> {
        let canonical_address = Mac::parse(address).map(Mac::to_compact_string);
        self.id_by_address.get(canonical_address.as_deref().unwrap_or(address))
    }
}
