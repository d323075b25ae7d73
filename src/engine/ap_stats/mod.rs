//! The interface between engines and the AP monitor: statistics go out, and exclusions come back.

mod collector;
mod kmv_sketch;
mod window_stats;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

pub(super) use self::collector::ApStatsCollector;
pub use self::kmv_sketch::{KmvSketch, LargeKmvSketch, SmallKmvSketch};
pub use self::window_stats::{
    ApCounters, ApWindowStats, OutlierStats, RegionCounters, RegionId, UnknownApStats, WINDOW_MS,
    floor_to_window, group_into_records,
};
use crate::model::Model;
use crate::site::ApIndex;
use crate::wire::Millis;

/// A hash that distinguishes models whose AP indices or regions differ.
pub fn compute_model_fingerprint(model: &Model) -> u32 {
    let names = (0..model.aps.len() as ApIndex).map(|ap| model.aps.get_name(ap).as_bytes());
    names.fold(model.radio_map.compute_fingerprint(), |hash, name| murmur2::murmur2(name, hash))
}

/// Removes a relocated AP's readings from the tuples in a range of event time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApExclusion {
    pub ap: CompactString,
    #[serde(rename = "from")]
    pub from_ms: Millis,
    /// Exclusive. `None` while the exclusion is open-ended.
    #[serde(rename = "until")]
    pub until_ms: Option<Millis>,
}

/// All current exclusions. They apply only under one model. The shared store holds them as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApExclusions {
    #[serde(rename = "model")]
    pub model_fingerprint: u32,
    #[serde(rename = "ignore")]
    pub excluded_aps: Vec<ApExclusion>,
}
