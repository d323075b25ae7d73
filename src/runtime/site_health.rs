//! The site's health in the shared store. The AP monitor writes it, and the API reads it.

use anyhow::Result;

use super::shared_store::{Key, KeyPrefix, SharedStore};
use crate::wire::{ApHealth, SiteHealth};

/// An entry must fit in a Kafka record, so the APs are stored in chunks of this size.
const MAX_APS_PER_ENTRY: usize = 1000;
/// Holds the first chunk.
const HEALTH_KEY: Key<SiteHealth> = Key::new("health");
/// The remaining chunks, by two-digit index.
const CHUNK_KEYS: KeyPrefix<Vec<ApHealth>> = KeyPrefix::new("health/");

impl SharedStore {
    pub fn get_site_health(&self) -> Option<SiteHealth> {
        let mut health = self.get_value(&HEALTH_KEY)?;
        health.aps.extend(self.scan_values(&CHUNK_KEYS).into_iter().flat_map(|(_, aps)| aps));
        Some(health)
    }

    pub fn put_site_health(&self, health: &SiteHealth) -> Result<()> {
        let mut chunks = health.aps.chunks(MAX_APS_PER_ENTRY);
        let first_chunk = chunks.next().unwrap_or_default().to_vec();
        for stale_suffix in self.scan_suffixes(&CHUNK_KEYS).iter().skip(chunks.len()) {
            self.delete_value(&CHUNK_KEYS.to_key(stale_suffix))?;
        }
        for (index, chunk) in chunks.enumerate() {
            self.set_value(&CHUNK_KEYS.to_key(&format!("{index:02}")), &chunk.to_vec())?;
        }
        let resurvey = health.resurvey.clone();
        self.set_value(&HEALTH_KEY, &SiteHealth { ts: health.ts, aps: first_chunk, resurvey })
    }
}
