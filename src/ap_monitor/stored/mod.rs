//! Encodes and decodes the monitor's state, and the AP statistics that engines send it over Kafka.
//!
//! The stored types are separate from the working structs, so a new field in a working struct or
//! a wire type does not change the format. To store more, add format 2:
//!
//! 1. Create `v2.rs` with the types that change, and re-export the others from [`v1`].
//! 2. There, implement `From<v1::MonitorState>` for the new `MonitorState`. This is the migration.
//! 3. Implement `StoredForm` for it, with `VERSION = 2` and `Previous = v1::MonitorState`.
//! 4. Point `current` at `v2`, and update [`to_stored`] and [`from_stored`].
//!
//! The same steps apply to `ApStatsRecord`.

mod from_stored;
mod to_stored;
mod v1;

use self::v1 as current;
use super::state::MonitorState;
use crate::engine::ap_stats::ApWindowStats;
use crate::engine::state::{StateDecodeError, decode, encode};

pub fn encode_state(state: &MonitorState) -> Vec<u8> {
    encode(&current::MonitorState::from(state))
}

pub fn decode_state(bytes: &[u8]) -> Result<MonitorState, StateDecodeError> {
    decode::<current::MonitorState>(bytes).map(MonitorState::from)
}

/// Encodes `windows` as one record of the `summaries` topic.
pub fn encode_window_stats(windows: &[ApWindowStats]) -> Vec<u8> {
    encode(&current::ApStatsRecord(convert_items(windows)))
}

/// Decodes one record of the `summaries` topic.
pub fn decode_window_stats(bytes: &[u8]) -> Result<Vec<ApWindowStats>, StateDecodeError> {
    decode(bytes).map(|current::ApStatsRecord(windows)| convert_items(windows))
}

fn convert_items<Source, Target: From<Source>>(
    items: impl IntoIterator<Item = Source>,
) -> Vec<Target> {
    items.into_iter().map(Target::from).collect()
}
