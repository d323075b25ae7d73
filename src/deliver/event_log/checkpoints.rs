//! Stores each sink's checkpoint in the shared store. The sink defines the checkpoint's format.

use anyhow::Result;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::runtime::SharedStore;
use crate::runtime::shared_store::KeyPrefix;

/// By sink name.
pub const CHECKPOINT_KEYS: KeyPrefix<Box<RawValue>> = KeyPrefix::new("sink/");

pub fn read_checkpoint(shared_store: &SharedStore, sink_name: &str) -> Result<Option<Value>> {
    let json = shared_store.get_value(&CHECKPOINT_KEYS.to_key(sink_name));
    Ok(json.map(|json| serde_json::from_str(json.get())).transpose()?)
}

pub fn write_checkpoint(
    shared_store: &SharedStore,
    sink_name: &str,
    checkpoint: &RawValue,
) -> Result<()> {
    shared_store.set_value(&CHECKPOINT_KEYS.to_key(sink_name), &checkpoint.to_owned())
}

/// Deletes the checkpoint of every sink that is not in `sink_names`.
pub fn retain_checkpoints(shared_store: &SharedStore, sink_names: &[String]) -> Result<()> {
    for sink_name in shared_store.scan_suffixes(&CHECKPOINT_KEYS) {
        if !sink_names.contains(&sink_name) {
            shared_store.delete_value(&CHECKPOINT_KEYS.to_key(&sink_name))?;
        }
    }
    Ok(())
}
