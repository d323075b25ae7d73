//! Alert acknowledgements and phone silences. The shared store applies them to every instance.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::runtime::shared_store::{Key, KeyPrefix};
use crate::runtime::{SharedStore, get_wall_time};
use crate::wire::{Alert, Millis};

/// By alert ID.
pub const ACKNOWLEDGEMENT_KEYS: KeyPrefix<Suppression> = KeyPrefix::new("ack/");
/// By phone ID.
pub const SILENCE_KEYS: KeyPrefix<Suppression> = KeyPrefix::new("silence/");

/// An acknowledgement or a silence.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Mark")]
pub struct Suppression {
    /// When it was created.
    #[serde(rename = "at")]
    pub created_ms: Millis,
    /// When it expires. Null if it never does.
    #[serde(rename = "until")]
    pub expires_ms: Option<Millis>,
    pub note: Option<String>,
}

impl Suppression {
    pub fn is_active(&self) -> bool {
        self.expires_ms.is_none_or(|expires_ms| get_wall_time().0 < expires_ms)
    }
}

/// Finds the active acknowledgement of `alert`.
pub fn find_acknowledgement(shared_store: &SharedStore, alert: &Alert) -> Option<Suppression> {
    shared_store.get_value(&ACKNOWLEDGEMENT_KEYS.to_key(&alert.id)).filter(Suppression::is_active)
}

/// Finds the active silence of `alert`'s phone.
pub fn find_silence(shared_store: &SharedStore, alert: &Alert) -> Option<Suppression> {
    let key = SILENCE_KEYS.to_key(alert.phone.as_ref()?);
    shared_store.get_value(&key).filter(Suppression::is_active)
}

/// Finds the keys of expired silences, and of acknowledgements that are older than `retention_ms`
/// and for whose alert ID `has_alert` is false.
pub fn find_expired_keys(
    shared_store: &SharedStore,
    retention_ms: Millis,
    has_alert: impl Fn(&str) -> Result<bool>,
) -> Result<Vec<Key<Suppression>>> {
    let mut keys = Vec::new();
    for (phone, silence) in shared_store.scan_values(&SILENCE_KEYS) {
        if !silence.is_active() {
            keys.push(SILENCE_KEYS.to_key(&phone));
        }
    }
    let cutoff_ms = get_wall_time().0 - retention_ms;
    for (alert_id, acknowledgement) in shared_store.scan_values(&ACKNOWLEDGEMENT_KEYS) {
        if acknowledgement.created_ms < cutoff_ms && !has_alert(&alert_id)? {
            keys.push(ACKNOWLEDGEMENT_KEYS.to_key(&alert_id));
        }
    }
    Ok(keys)
}
