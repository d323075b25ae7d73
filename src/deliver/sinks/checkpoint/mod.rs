//! Encodes and decodes a sink's checkpoint: its notifier's state and its undelivered messages.
//!
//! A checkpoint is JSON with a `format` number. Each format has its own stored types, so the
//! working types can change freely. To change what is stored:
//! 1. Copy `v1.rs` to `v2.rs`, edit the copy, and import it here as `current`.
//! 2. In `v1.rs`, replace the conversions with one from its `StoredCheckpoint` to that of `v2`.
//! 3. Add an arm for `v1::FORMAT` to [`decode_checkpoint`] that applies this conversion.

#[cfg(test)]
mod tests;
mod v1;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use self::v1 as current;
use super::message::Message;
use super::notifier::Notifier;

#[derive(Default)]
pub struct Checkpoint {
    pub notifier: Notifier,
    pub messages: Vec<Message>,
}

pub fn encode_checkpoint<'a>(
    notifier: &Notifier,
    messages: impl IntoIterator<Item = &'a Message>,
) -> Result<Box<RawValue>> {
    Ok(to_raw_value(&current::StoredCheckpoint::new(notifier, messages))?)
}

pub fn decode_checkpoint(json: Value) -> Result<Checkpoint> {
    let format = json["format"]
        .as_u64()
        .context("cannot decode sink checkpoint: it has no format number")?;
    let stored: serde_json::Result<current::StoredCheckpoint> = match format {
        current::FORMAT => serde_json::from_value(json),
        _ if format > current::FORMAT => bail!(
            "sink checkpoint format {format} is newer than format {}; upgrade rssentry",
            current::FORMAT
        ),
        _ => bail!("cannot decode sink checkpoint: unknown format {format}"),
    };
    Ok(stored.with_context(|| format!("cannot decode sink checkpoint (format {format})"))?.into())
}
