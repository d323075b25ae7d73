//! One AP's liveness: its learned heartbeat period, its missed readings and its timeout.

use super::MIN_REPORTING_PHONES;
use crate::engine::ap_stats::SmallKmvSketch;
use crate::wire::{MINUTE_MS, Millis};

/// An AP with heartbeats times out after this many periods, but not before the minimum.
const TIMEOUT_PERIODS: i64 = 3;
const MIN_HEARTBEAT_TIMEOUT_MS: Millis = MINUTE_MS;
/// The period is known after this many heartbeats.
const MIN_HEARTBEATS: u8 = 4;
/// Heartbeats that are further apart do not count as periodic.
pub(super) const MAX_HEARTBEAT_PERIOD_MS: Millis = 30 * MINUTE_MS;
/// An AP without heartbeats times out after this long, if enough readings of it were missed.
const READING_TIMEOUT_MS: Millis = 4 * MINUTE_MS;
/// Also the number of readings in its primary regions after which such an AP is monitored.
const MIN_MISSED_READINGS: u32 = 30;
/// The survey may be wrong in any single region.
const MIN_MISSED_REGIONS: u32 = 4;

#[derive(Default)]
pub struct ApLiveness {
    pub last_seen_ms: Option<Millis>,
    /// The start of the running timeout: `last_seen_ms`, or a later reset.
    pub idle_since_ms: Millis,
    pub last_heartbeat_ms: Millis,
    /// Consecutive heartbeats, up to [`MIN_HEARTBEATS`].
    pub heartbeat_count: u8,
    pub heartbeat_period_ms: Millis,
    /// Whether the AP was overdue when its last heartbeat arrived.
    pub was_last_heartbeat_late: bool,
    /// All readings of the AP in its primary regions.
    pub primary_reading_count: u32,
    pub missed_readings: MissedReadings,
    /// The phones that reported the AP. Tracked only if the model does not know it.
    pub reporting_phones: SmallKmvSketch,
    pub overdue_since_ms: Option<Millis>,
    /// The start of the current uninterrupted series of heartbeats.
    pub powered_since_ms: Option<Millis>,
}

/// The readings that the radio map expected since the AP was last seen.
#[derive(Default)]
pub struct MissedReadings {
    pub count: u32,
    pub phones: SmallKmvSketch,
    pub regions: SmallKmvSketch,
}

impl MissedReadings {
    fn is_significant(&self) -> bool {
        self.count >= MIN_MISSED_READINGS
            && self.phones.estimate_count() >= MIN_REPORTING_PHONES
            && self.regions.estimate_count() >= MIN_MISSED_REGIONS
    }
}

impl ApLiveness {
    pub fn has_heartbeat_period(&self) -> bool {
        self.heartbeat_count >= MIN_HEARTBEATS
    }

    /// Whether a failure of the AP can be distinguished from an empty building.
    pub fn is_monitored(&self) -> bool {
        self.has_heartbeat_period() || self.primary_reading_count >= MIN_MISSED_READINGS
    }

    /// Whether an unknown AP is part of the site. A name that few phones report may be a personal
    /// hotspot.
    pub(super) fn is_confirmed(&self) -> bool {
        self.heartbeat_count > 0 || self.reporting_phones.estimate_count() >= MIN_REPORTING_PHONES
    }

    pub fn is_overdue(&self) -> bool {
        self.overdue_since_ms.is_some()
    }

    pub fn overdue_duration_ms(&self, now_ms: Millis) -> Option<Millis> {
        self.overdue_since_ms.map(|since_ms| now_ms - since_ms)
    }

    /// How much later other APs that failed at the same time may become overdue.
    pub fn grouping_delay_ms(&self) -> Millis {
        if self.has_heartbeat_period() { self.heartbeat_period_ms } else { MINUTE_MS }
    }

    pub fn timeout_ms(&self) -> Millis {
        if self.has_heartbeat_period() {
            MIN_HEARTBEAT_TIMEOUT_MS.max(TIMEOUT_PERIODS * self.heartbeat_period_ms)
        } else {
            READING_TIMEOUT_MS
        }
    }

    /// `has_recent_failure` says that an AP has just become overdue. A common cause is then likely,
    /// so the timeout is a quarter shorter.
    pub(super) fn has_timed_out(&self, now_ms: Millis, has_recent_failure: bool) -> bool {
        let timeout_ms =
            if has_recent_failure { self.timeout_ms() * 3 / 4 } else { self.timeout_ms() };
        self.is_monitored()
            && now_ms - self.idle_since_ms >= timeout_ms
            && (self.has_heartbeat_period() || self.missed_readings.is_significant())
    }

    /// Records that the AP sent a heartbeat or appeared in a reading.
    pub(super) fn record_activity(&mut self, now_ms: Millis, is_heartbeat: bool) {
        if is_heartbeat {
            self.record_heartbeat(now_ms);
        } else if self.is_overdue() {
            // The AP has recovered, and its next heartbeat is still to come.
            self.last_heartbeat_ms = now_ms;
            self.powered_since_ms = None;
        } else if now_ms - self.last_heartbeat_ms > MAX_HEARTBEAT_PERIOD_MS {
            // The AP is online, so its heartbeats have been disabled.
            self.heartbeat_count = 0;
            self.powered_since_ms = None;
        }
        self.last_seen_ms = Some(now_ms);
        self.idle_since_ms = now_ms;
        self.overdue_since_ms = None;
        self.missed_readings = MissedReadings::default();
    }

    fn record_heartbeat(&mut self, now_ms: Millis) {
        let gap_ms = now_ms - self.last_heartbeat_ms;
        self.update_heartbeat_period(gap_ms);
        self.last_heartbeat_ms = now_ms;
        self.was_last_heartbeat_late = self.is_overdue();
        let is_uninterrupted = gap_ms <= 2 * self.heartbeat_period_ms;
        self.powered_since_ms = self.powered_since_ms.filter(|_| is_uninterrupted).or(Some(now_ms));
    }

    /// The period follows the longest recent gap between heartbeats. Once it is known, each
    /// heartbeat can raise it by 25% or lower it by 5%.
    fn update_heartbeat_period(&mut self, gap_ms: Millis) {
        let is_periodic_gap = gap_ms <= MAX_HEARTBEAT_PERIOD_MS;
        if self.has_heartbeat_period() {
            // One late heartbeat ends an outage, but consecutive late ones mean a longer period.
            if !self.is_overdue() || (self.was_last_heartbeat_late && is_periodic_gap) {
                let max_period_ms = (self.heartbeat_period_ms * 5 / 4).min(MAX_HEARTBEAT_PERIOD_MS);
                let min_period_ms = self.heartbeat_period_ms * 19 / 20;
                self.heartbeat_period_ms = gap_ms.min(max_period_ms).max(min_period_ms);
            }
        } else if self.heartbeat_count > 0 && is_periodic_gap {
            self.heartbeat_count += 1;
            self.heartbeat_period_ms = self.heartbeat_period_ms.max(gap_ms);
        } else {
            self.heartbeat_count = 1;
            self.heartbeat_period_ms = 0;
        }
    }

    pub(super) fn reset_timeout(&mut self, now_ms: Millis) {
        if !self.is_overdue() {
            self.idle_since_ms = now_ms;
            self.missed_readings = MissedReadings::default();
        }
        self.last_heartbeat_ms = now_ms - self.heartbeat_period_ms;
        self.powered_since_ms = None;
    }
}
