//! Evidence of where each AP transmits: in its primary regions, and in regions with outliers.
//!
//! An AP's primary regions are those where the survey measured it reliably and near its strongest.
//! An outlier is a reading in a region where the radio map makes it implausible.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::inventory::ApInventory;
use super::liveness::{ApLiveness, MIN_REPORTING_PHONES};
use super::moving_ratio::MovingRatio;
use crate::engine::ap_stats::{
    ApCounters, ApWindowStats, LargeKmvSketch, OutlierStats, RegionId, SmallKmvSketch, WINDOW_MS,
    floor_to_window,
};
use crate::model::normalize_rss;
use crate::site::{ApIndex, Location};
use crate::wire::{DAY_MS, MINUTE_MS, Millis};

/// Detection and outlier rates are averaged over about this many of the latest tuples.
const RATE_WINDOW_TUPLES: f32 = 16.0;

/// A region's outlier rate includes the regions within this radius.
const NEIGHBOURHOOD_RADIUS_M: f32 = 8.0;
/// Outliers are discarded as noise if their rate over this many tuples is below the minimum.
const MIN_TUPLES_TO_DISCARD: f32 = 4.0;
const MIN_OUTLIER_RATE: f32 = 0.3;
/// Outliers within this radius of the strongest one are attributed to the same transmitter.
pub const TRANSMITTER_RADIUS_M: f32 = 30.0;

/// An AP is absent if its detection rate over this many expected readings is below the maximum.
const ABSENT_MIN_EXPECTED_READINGS: f32 = 5.0;
const ABSENT_MAX_DETECTION_RATE: f32 = 0.15;
/// An AP is present if all three of these limits hold.
const PRESENT_MIN_READINGS: f32 = 4.0;
const PRESENT_MIN_DETECTION_RATE: f32 = 0.5;
const PRESENT_MAX_CONSECUTIVE_MISSES: f32 = 3.0;
/// Without heartbeats, an AP may have been moved if its last primary reading is older than this.
const PRESENCE_TIMEOUT_MS: Millis = 15 * MINUTE_MS;

/// Drift is averaged over about this many readings.
const DRIFT_WINDOW_READINGS: f32 = 500.0;
const MIN_DRIFT_READINGS: f32 = 30.0;

/// The evidence for one AP.
#[derive(Clone, Default)]
pub struct LocationEvidence {
    /// Actual over expected readings in the primary regions. Weak readings do not count.
    pub detection_rate: MovingRatio,
    pub last_primary_reading_ms: Option<Millis>,
    /// The readings expected in the primary regions since `last_primary_reading_ms`.
    pub consecutive_misses: f32,
    /// The mean of measured minus surveyed RSS in the primary regions, in dB.
    pub rss_offset: MovingRatio,
    pub outlier_regions: BTreeMap<RegionId, OutlierRegion>,
}

/// An AP's outliers in one region.
#[derive(Clone)]
pub struct OutlierRegion {
    pub outliers: OutlierStats,
    /// Outliers per tuple within [`NEIGHBOURHOOD_RADIUS_M`].
    pub outlier_rate: MovingRatio,
    pub last_seen_ms: Millis,
}

/// A transmitter that uses an AP's name away from the AP's surveyed location: a clone, or the AP
/// itself after a relocation.
pub struct RemoteTransmitter {
    pub location: Location,
    pub first_seen_ms: Millis,
    pub last_seen_ms: Millis,
    pub phones: LargeKmvSketch,
    /// The phones whose RSS is too strong to be explained by a change of transmit power.
    pub strong_signal_phones: SmallKmvSketch,
}

impl LocationEvidence {
    /// Whether tuples in the primary regions rarely contain the AP at its usual strength.
    pub fn is_absent(&self) -> bool {
        self.detection_rate.weight >= ABSENT_MIN_EXPECTED_READINGS
            && self.detection_rate.ratio() < ABSENT_MAX_DETECTION_RATE
    }

    /// Whether tuples in the primary regions do not contain the AP at all. Unlike
    /// [`Self::is_absent`], this cannot be caused by phones with poor reception.
    pub fn is_undetected(&self) -> bool {
        self.consecutive_misses >= RATE_WINDOW_TUPLES
    }

    /// Whether the latest tuples in the primary regions contain the AP, however old they are.
    pub fn is_present(&self) -> bool {
        self.detection_rate.sum >= PRESENT_MIN_READINGS
            && self.detection_rate.ratio() >= PRESENT_MIN_DETECTION_RATE
            && self.consecutive_misses < PRESENT_MAX_CONSECUTIVE_MISSES
    }

    /// Whether the AP was still at its surveyed location when a remote transmitter appeared at
    /// `appeared_ms`.
    pub fn was_present_at(
        &self,
        appeared_ms: Millis,
        now_ms: Millis,
        liveness: &ApLiveness,
    ) -> bool {
        let Some(last_reading_ms) = self.last_primary_reading_ms else { return false };
        // The first two windows may contain tuples from just before a relocation.
        let transition_end_ms = floor_to_window(appeared_ms) + 2 * WINDOW_MS;
        let is_confirmed = last_reading_ms > transition_end_ms;
        let is_uncontradicted = now_ms > transition_end_ms && self.consecutive_misses < 1.0;
        let is_recent = last_reading_ms >= appeared_ms - PRESENCE_TIMEOUT_MS;
        let has_stayed_powered =
            liveness.powered_since_ms.is_some_and(|since_ms| since_ms <= last_reading_ms);
        self.is_present()
            && (is_confirmed || is_uncontradicted)
            && (is_recent || has_stayed_powered)
    }

    pub fn drift_db(&self) -> Option<f32> {
        (self.rss_offset.weight >= MIN_DRIFT_READINGS).then(|| self.rss_offset.ratio())
    }

    /// Clusters the outlier regions greedily, strongest first, and returns the clusters that at
    /// least [`MIN_REPORTING_PHONES`] phones have reported.
    pub fn find_remote_transmitters(&self, inventory: &ApInventory) -> Vec<RemoteTransmitter> {
        let regions = self
            .outlier_regions
            .iter()
            .map(|(&region_id, region)| (inventory.get_region_centre(region_id), region));
        let mut transmitters = Vec::new();
        let mut seeds: Vec<Location> = Vec::new();
        for (seed, _) in regions.clone().sorted_by_key(|(_, region)| -region.outliers.max_dbm) {
            let is_clustered = |centre: &Location| {
                seeds.iter().any(|earlier| earlier.distance_m(centre) <= TRANSMITTER_RADIUS_M)
            };
            if is_clustered(seed) {
                continue;
            }
            let members = regions.clone().filter(|(centre, _)| {
                centre.distance_m(seed) <= TRANSMITTER_RADIUS_M && !is_clustered(centre)
            });
            let transmitter = RemoteTransmitter::from_cluster(seed, members);
            seeds.push(*seed);
            if transmitter.phones.estimate_count() >= MIN_REPORTING_PHONES {
                transmitters.push(transmitter);
            }
        }
        transmitters
    }

    fn add_primary_readings(&mut self, counters: ApCounters, expected_count: f32, now_ms: Millis) {
        let detected_count = counters.primary_reading_count - counters.weak_reading_count;
        self.detection_rate.add(detected_count as f32, expected_count, RATE_WINDOW_TUPLES);
        self.rss_offset.add(
            counters.rss_offset_sum_db as f32,
            counters.primary_reading_count as f32,
            DRIFT_WINDOW_READINGS,
        );
        self.consecutive_misses += expected_count;
        if counters.primary_reading_count > 0 {
            self.last_primary_reading_ms = Some(now_ms);
            self.consecutive_misses = 0.0;
        }
    }
}

impl RemoteTransmitter {
    /// Merges `members`, which are outlier regions with their centres. The location is the
    /// RSS-weighted mean of the centres on the floor of `seed`.
    fn from_cluster<'a>(
        seed: &Location,
        members: impl Iterator<Item = (&'a Location, &'a OutlierRegion)>,
    ) -> Self {
        let mut transmitter = Self {
            location: *seed,
            first_seen_ms: Millis::MAX,
            last_seen_ms: Millis::MIN,
            phones: LargeKmvSketch::default(),
            strong_signal_phones: SmallKmvSketch::default(),
        };
        let mut total_weight = 0.0;
        for (centre, OutlierRegion { outliers, last_seen_ms, .. }) in members {
            transmitter.phones.merge(&outliers.phones);
            transmitter.strong_signal_phones.merge(&outliers.strong_signal_phones);
            transmitter.first_seen_ms = transmitter.first_seen_ms.min(outliers.first_seen_ms);
            transmitter.last_seen_ms = transmitter.last_seen_ms.max(*last_seen_ms);
            if centre.level() == seed.level() {
                let weight = normalize_rss(outliers.max_dbm).powi(3);
                total_weight += weight;
                transmitter.location =
                    transmitter.location.interpolate(centre, weight / total_weight);
            }
        }
        transmitter
    }
}

impl OutlierRegion {
    /// Adds the tuples of `stats` around `region`, and the outliers of `ap` among them.
    fn update_rate(
        &mut self,
        ap: ApIndex,
        region: RegionId,
        stats: &ApWindowStats,
        inventory: &ApInventory,
    ) {
        let centre = inventory.get_region_centre(region);
        let (mut outlier_count, mut tuple_count) = (0_u64, 0_u64);
        for (&other_region, counters) in &stats.regions {
            let other_centre = inventory.get_region_centre(other_region);
            if other_centre.level() == centre.level()
                && other_centre.distance_m(centre) <= NEIGHBOURHOOD_RADIUS_M
            {
                let outliers = stats.outliers.get(&(ap, other_region));
                outlier_count += outliers.map_or(0, |outliers| u64::from(outliers.reading_count));
                tuple_count += u64::from(counters.tuple_count);
            }
        }
        self.outlier_rate.add(outlier_count as f32, tuple_count as f32, RATE_WINDOW_TUPLES);
    }

    fn is_noise(&self) -> bool {
        self.outlier_rate.weight >= MIN_TUPLES_TO_DISCARD
            && self.outlier_rate.ratio() < MIN_OUTLIER_RATE
    }
}

/// The evidence for every AP, by the model's AP index.
#[derive(Default)]
pub struct LocationEvidenceTable(pub Vec<LocationEvidence>);

impl std::ops::Index<ApIndex> for LocationEvidenceTable {
    type Output = LocationEvidence;

    fn index(&self, ap: ApIndex) -> &LocationEvidence {
        &self.0[usize::from(ap)]
    }
}

impl LocationEvidenceTable {
    pub fn new(inventory: &ApInventory) -> Self {
        Self(vec![LocationEvidence::default(); inventory.model.aps.len()])
    }

    pub fn iter(&self) -> impl Iterator<Item = (ApIndex, &LocationEvidence)> {
        (0..).zip(&self.0)
    }

    /// Removes the outliers of `ap` that a transmitter at `location` can have caused.
    pub fn remove_outliers_near(
        &mut self,
        ap: ApIndex,
        location: &Location,
        inventory: &ApInventory,
    ) {
        self.0[usize::from(ap)].outlier_regions.retain(|&region, _| {
            inventory.get_region_centre(region).distance_m(location) > 2.0 * TRANSMITTER_RADIUS_M
        });
    }

    pub fn clear_outliers(&mut self, ap: ApIndex) {
        self.0[usize::from(ap)].outlier_regions.clear();
    }

    pub fn add_stats(&mut self, stats: &ApWindowStats, now_ms: Millis, inventory: &ApInventory) {
        if stats.regions.is_empty() {
            return;
        }
        for (&(ap, region_id), outliers) in &stats.outliers {
            let regions = &mut self.0[usize::from(ap)].outlier_regions;
            let region = regions.entry(region_id).or_insert_with(|| OutlierRegion {
                outliers: outliers.clone(),
                outlier_rate: MovingRatio::default(),
                last_seen_ms: now_ms,
            });
            region.outliers.merge(outliers);
            region.last_seen_ms = now_ms;
        }
        let percent_sums = self.sum_detection_percents(stats, inventory);
        for ((ap, evidence), percent_sum) in (0..).zip(&mut self.0).zip(percent_sums) {
            if percent_sum > 0 {
                let counters = stats.aps.get(&ap).copied().unwrap_or_default();
                evidence.add_primary_readings(counters, percent_sum as f32 / 100.0, now_ms);
            }
            // Fast path: most APs have no outliers.
            if !evidence.outlier_regions.is_empty() {
                evidence.outlier_regions.retain(|&region_id, region| {
                    region.update_rate(ap, region_id, stats, inventory);
                    !region.is_noise() && now_ms - region.last_seen_ms < DAY_MS
                });
            }
        }
    }

    /// By AP index: 100 times the number of readings expected in the AP's primary regions.
    fn sum_detection_percents(&self, stats: &ApWindowStats, inventory: &ApInventory) -> Vec<u64> {
        let mut sums = vec![0; self.0.len()];
        for (&region, counters) in &stats.regions {
            for (sum, signal) in sums.iter_mut().zip(inventory.get_expected_signals(region)) {
                let percent = signal.detection_percent * u8::from(signal.is_primary_region);
                *sum += u64::from(counters.tuple_count) * u64::from(percent);
            }
        }
        sums
    }
}
