//! Accumulates one engine's AP statistics, by window of event time.

use std::collections::BTreeMap;

use super::compute_model_fingerprint;
use super::kmv_sketch::KmvSketch;
use super::window_stats::{ApWindowStats, OutlierStats, RegionId, UnknownApStats, floor_to_window};
use crate::model::{ExpectedSignal, Model, OUTLIER_NATS, RadioMap, RegionIndex};
use crate::site::{ApIndex, Reading};
use crate::wire::{Millis, is_bssid_id};

/// The maximum number of unknown APs that are counted in one window.
const MAX_UNKNOWN_APS: usize = 4096;
/// The maximum over all windows that have not been drained. Heartbeats have twice this limit, so
/// that a flood of readings cannot displace them.
const MAX_BUFFERED_UNKNOWN_APS: usize = 65_536;
/// A tuple's outliers count only if it has this percentage of its region's primary APs, weighted by
/// their detection probability.
const MIN_PRIMARY_AP_PERCENT: u32 = 50;
/// A reading in a primary region that is this far below the surveyed mean may come from elsewhere.
const WEAK_READING_MARGIN_DB: i8 = 14;
/// An outlier is strong if it reaches this RSS, and would still be an outlier at
/// [`MAX_POWER_CHANGE_DB`] less.
const MIN_STRONG_OUTLIER_DBM: i8 = -75;
const MAX_POWER_CHANGE_DB: i8 = 10;

pub struct ApStatsCollector {
    model_fingerprint: u32,
    /// By the start of the window.
    windows: BTreeMap<Millis, ApWindowStats>,
    /// The number of entries for unknown APs in all `windows`.
    unknown_ap_count: usize,
}

fn hash_phone_id(phone_id: &str) -> u32 {
    murmur2::murmur2(phone_id.as_bytes(), 0)
}

/// False for a phone in an unsurveyed area: it is assigned to a region whose primary APs it lacks.
fn has_primary_aps(readings: &[Reading], expected_signals: &[ExpectedSignal]) -> bool {
    let get_weight = |signal: &ExpectedSignal| {
        u32::from(signal.detection_percent) * u32::from(signal.is_primary_region)
    };
    let present_weight: u32 =
        readings.iter().map(|reading| get_weight(&expected_signals[usize::from(reading.ap)])).sum();
    let total_weight: u32 = expected_signals.iter().map(get_weight).sum();
    100 * present_weight >= MIN_PRIMARY_AP_PERCENT * total_weight
}

impl ApStatsCollector {
    pub fn new(model: &Model) -> Self {
        Self {
            model_fingerprint: compute_model_fingerprint(model),
            windows: BTreeMap::new(),
            unknown_ap_count: 0,
        }
    }

    pub fn model_fingerprint(&self) -> u32 {
        self.model_fingerprint
    }

    pub fn pop_oldest_window(&mut self) -> Option<ApWindowStats> {
        let (_, window) = self.windows.pop_first()?;
        self.unknown_ap_count -= window.unknown_aps.len();
        Some(window)
    }

    /// Finds or creates the window that contains `ts`, and advances its `latest_ms`.
    fn open_window(&mut self, ts: Millis) -> &mut ApWindowStats {
        let window = self.windows.entry(floor_to_window(ts)).or_insert_with(|| ApWindowStats {
            model_fingerprint: self.model_fingerprint,
            latest_ms: ts,
            ..ApWindowStats::default()
        });
        window.latest_ms = window.latest_ms.max(ts);
        window
    }

    /// Finds or creates the entry of `ap_name` in the window that contains `ts`. Returns `None` for
    /// a new name if that window is full, or if all windows have `max_total_count` entries.
    fn open_unknown_ap(
        &mut self,
        ap_name: &str,
        ts: Millis,
        max_total_count: usize,
    ) -> Option<&mut UnknownApStats> {
        let unknown_aps = &self.open_window(ts).unknown_aps;
        if !unknown_aps.contains_key(ap_name) {
            if unknown_aps.len() >= MAX_UNKNOWN_APS || self.unknown_ap_count >= max_total_count {
                return None;
            }
            self.unknown_ap_count += 1;
        }
        Some(self.open_window(ts).unknown_aps.entry(ap_name.into()).or_default())
    }

    /// `ap` is `None` if `ap_name` is not in the model.
    pub fn record_heartbeat(&mut self, ap: Option<ApIndex>, ap_name: &str, ts: Millis) {
        let window = self.open_window(ts);
        window.record_count += 1;
        if let Some(ap) = ap {
            window.aps.entry(ap).or_default().has_heartbeat = true;
        } else if let Some(stats) = self.open_unknown_ap(ap_name, ts, 2 * MAX_BUFFERED_UNKNOWN_APS)
        {
            stats.has_heartbeat = true;
        }
    }

    /// Call it on arrival, because the reading's tuple may take minutes to close.
    pub fn record_periodic_report(&mut self, ap: ApIndex, ts: Millis) {
        self.open_window(ts).aps.entry(ap).or_default().has_periodic_report = true;
    }

    pub fn record_unknown_ap(&mut self, ap_name: &str, phone_id: &str, ts: Millis) {
        if let Some(stats) = self.open_unknown_ap(ap_name, ts, MAX_BUFFERED_UNKNOWN_APS) {
            stats.reading_count += 1;
            stats.phones.insert(hash_phone_id(phone_id));
        }
    }

    /// `readings` is the whole tuple, before filtering. Without an unambiguous `region`, the
    /// readings are only counted. So are those of an AP's frames: an AP does not receive itself, and
    /// its power and mounting differ from a surveyed phone's, which would resemble a fault.
    pub fn record_tuple(
        &mut self,
        phone_id: &str,
        ts: Millis,
        readings: &[Reading],
        region: Option<RegionIndex>,
        map: &RadioMap,
    ) {
        let window = self.open_window(ts);
        window.record_count += 1;
        let Some(region) = region.filter(|_| !is_bssid_id(phone_id)) else {
            for reading in readings {
                window.aps.entry(reading.ap).or_default().reading_count += 1;
            }
            return;
        };

        let phone_hash = hash_phone_id(phone_id);
        let region_counters = window.regions.entry(region as RegionId).or_default();
        region_counters.tuple_count += 1;
        region_counters.phones.insert(phone_hash);

        let expected_signals = map.get_expected_signals(region);
        // Computed at the first outlier, because most tuples have none.
        let mut is_in_surveyed_area = None;
        for &Reading { ap, dbm } in readings {
            let is_outlier =
                |dbm| map.get_negative_log_likelihood(Reading { ap, dbm }, region) >= OUTLIER_NATS;
            let expected = expected_signals[usize::from(ap)];
            let counters = window.aps.entry(ap).or_default();
            counters.reading_count += 1;
            if expected.is_primary_region {
                let offset_db = RadioMap::quantize_rss(dbm) - expected.mean_dbm;
                counters.primary_reading_count += 1;
                counters.rss_offset_sum_db += i32::from(offset_db);
                counters.weak_reading_count += u32::from(offset_db <= -WEAK_READING_MARGIN_DB);
            } else if is_outlier(dbm)
                && *is_in_surveyed_area
                    .get_or_insert_with(|| has_primary_aps(readings, expected_signals))
            {
                let is_strong =
                    dbm >= MIN_STRONG_OUTLIER_DBM && is_outlier(dbm - MAX_POWER_CHANGE_DB);
                let outlier = OutlierStats {
                    reading_count: 1,
                    first_seen_ms: ts,
                    max_dbm: dbm,
                    phones: KmvSketch::from_hashes([phone_hash]),
                    strong_signal_phones: KmvSketch::from_hashes(is_strong.then_some(phone_hash)),
                };
                window.add_outliers(ap, region as RegionId, outlier);
            }
        }
    }
}
