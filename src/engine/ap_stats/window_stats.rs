//! AP statistics for one window of event time.
//!
//! Merging is commutative and associative, so the total does not depend on the order of the parts
//! or on how the phones are partitioned among engines.

use std::collections::BTreeMap;

use compact_str::CompactString;
use foldhash::HashMap;

use super::kmv_sketch::{LargeKmvSketch, SmallKmvSketch};
use crate::site::ApIndex;
use crate::wire::Millis;

pub const WINDOW_MS: Millis = 10_000;
/// This many entries of the maximum size fit in one Kafka record.
const MAX_ENTRIES_PER_RECORD: usize = 2000;

/// The index of a region of the radio map.
pub type RegionId = u8;

/// The start of the window that contains `ts`.
pub fn floor_to_window(ts: Millis) -> Millis {
    ts - ts.rem_euclid(WINDOW_MS)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApWindowStats {
    /// Identifies the model that the AP indices and regions refer to.
    pub model_fingerprint: u32,
    /// The highest timestamp of any record.
    pub latest_ms: Millis,
    /// Tuples and heartbeats.
    pub record_count: u32,
    pub aps: HashMap<ApIndex, ApCounters>,
    /// Counts only tuples whose region is unambiguous.
    pub regions: HashMap<RegionId, RegionCounters>,
    pub outliers: BTreeMap<(ApIndex, RegionId), OutlierStats>,
    /// By name.
    pub unknown_aps: HashMap<CompactString, UnknownApStats>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ApCounters {
    pub has_heartbeat: bool,
    /// Whether the AP sent a reading with `period_ms`. Some APs send those instead of heartbeats.
    pub has_periodic_report: bool,
    pub reading_count: u32,
    /// The readings from the AP's primary regions.
    pub primary_reading_count: u32,
    /// The sum, over those readings, of the RSS minus the surveyed mean.
    pub rss_offset_sum_db: i32,
    /// Those among them that are so weak that the AP may be far away.
    pub weak_reading_count: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RegionCounters {
    pub tuple_count: u32,
    pub phones: SmallKmvSketch,
}

/// The readings of one AP in one region where they are outliers.
#[derive(Clone, Debug, PartialEq)]
pub struct OutlierStats {
    pub reading_count: u32,
    pub first_seen_ms: Millis,
    pub max_dbm: i8,
    pub phones: LargeKmvSketch,
    /// The phones with a reading that is too strong for a change of transmit power to explain.
    pub strong_signal_phones: SmallKmvSketch,
}

/// An AP that is not in the model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnknownApStats {
    pub has_heartbeat: bool,
    pub reading_count: u32,
    pub phones: SmallKmvSketch,
}

impl ApCounters {
    fn merge(&mut self, other: &Self) {
        self.has_heartbeat |= other.has_heartbeat;
        self.has_periodic_report |= other.has_periodic_report;
        self.reading_count = self.reading_count.saturating_add(other.reading_count);
        self.primary_reading_count =
            self.primary_reading_count.saturating_add(other.primary_reading_count);
        self.rss_offset_sum_db = self.rss_offset_sum_db.saturating_add(other.rss_offset_sum_db);
        self.weak_reading_count = self.weak_reading_count.saturating_add(other.weak_reading_count);
    }
}

impl RegionCounters {
    fn merge(&mut self, other: &Self) {
        self.tuple_count = self.tuple_count.saturating_add(other.tuple_count);
        self.phones.merge(&other.phones);
    }
}

impl OutlierStats {
    pub fn merge(&mut self, other: &Self) {
        self.reading_count = self.reading_count.saturating_add(other.reading_count);
        self.first_seen_ms = self.first_seen_ms.min(other.first_seen_ms);
        self.max_dbm = self.max_dbm.max(other.max_dbm);
        self.phones.merge(&other.phones);
        self.strong_signal_phones.merge(&other.strong_signal_phones);
    }
}

impl UnknownApStats {
    fn merge(&mut self, other: &Self) {
        self.has_heartbeat |= other.has_heartbeat;
        self.reading_count = self.reading_count.saturating_add(other.reading_count);
        self.phones.merge(&other.phones);
    }
}

impl ApWindowStats {
    pub fn window_start_ms(&self) -> Millis {
        floor_to_window(self.latest_ms)
    }

    /// A proxy for the size in memory and on the wire.
    pub fn count_entries(&self) -> usize {
        1 + self.aps.len() + self.regions.len() + self.outliers.len() + self.unknown_aps.len()
    }

    /// Splits into parts that each fit in one Kafka record, and that merge back into the whole.
    pub fn split_to_record_size(mut self) -> Vec<Self> {
        const MAX_ENTRIES_PER_MAP: usize = MAX_ENTRIES_PER_RECORD / 4;
        let mut parts = Vec::new();
        while self.count_entries() > MAX_ENTRIES_PER_RECORD {
            parts.push(Self {
                model_fingerprint: self.model_fingerprint,
                latest_ms: self.latest_ms,
                aps: self.aps.extract_if(|_, _| true).take(MAX_ENTRIES_PER_MAP).collect(),
                outliers: self
                    .outliers
                    .extract_if(.., |_, _| true)
                    .take(MAX_ENTRIES_PER_MAP)
                    .collect(),
                unknown_aps: self
                    .unknown_aps
                    .extract_if(|_, _| true)
                    .take(MAX_ENTRIES_PER_MAP)
                    .collect(),
                ..Self::default()
            });
        }
        parts.push(self);
        parts
    }

    pub fn merge(&mut self, other: Self) {
        self.latest_ms = self.latest_ms.max(other.latest_ms);
        self.record_count = self.record_count.saturating_add(other.record_count);
        for (ap, counters) in other.aps {
            self.aps.entry(ap).or_default().merge(&counters);
        }
        for (region, counters) in other.regions {
            self.regions.entry(region).or_default().merge(&counters);
        }
        for ((ap, region), stats) in other.outliers {
            self.add_outliers(ap, region, stats);
        }
        for (name, stats) in other.unknown_aps {
            self.unknown_aps.entry(name).or_default().merge(&stats);
        }
    }

    pub(super) fn add_outliers(&mut self, ap: ApIndex, region: RegionId, stats: OutlierStats) {
        self.outliers
            .entry((ap, region))
            .and_modify(|existing| existing.merge(&stats))
            .or_insert(stats);
    }
}

/// Groups consecutive `parts` into runs that each fit in one Kafka record. Each part must fit on its
/// own: see [`ApWindowStats::split_to_record_size`].
pub fn group_into_records(parts: &[ApWindowStats]) -> impl Iterator<Item = &[ApWindowStats]> {
    let mut entry_count = 0;
    parts.chunk_by(move |previous, next| {
        entry_count += previous.count_entries();
        let fits = entry_count + next.count_entries() <= MAX_ENTRIES_PER_RECORD;
        if !fits {
            entry_count = 0;
        }
        fits
    })
}
