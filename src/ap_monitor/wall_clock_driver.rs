//! Advances the monitor of a running service from wall-clock times that the caller supplies.

use std::collections::VecDeque;

use super::ApMonitor;
use super::watermark::{ALLOWED_LATENESS_MS, MonitorWatermark, REWIND_THRESHOLD_MS};
use crate::engine::WallTime;
use crate::engine::ap_stats::ApWindowStats;
use crate::wire::Millis;

/// How far apart records that were sent together may arrive on different partitions.
const MAX_PARTITION_SKEW_MS: Millis = 2_000;
/// A service that has not caught up with its input for this long counts as interrupted.
const STALL_TIMEOUT_MS: Millis = 30_000;
/// One offset estimate is kept per interval of this length.
const OFFSET_SAMPLE_INTERVAL_MS: Millis = 250;

/// Tracks the offset between the feed's event time and the wall clock, so that event time keeps
/// advancing when records stop, and the service's own lag does not count as an outage.
#[derive(Default)]
pub struct WallClockDriver {
    /// Filters offsets here, not timestamps.
    offset_filter: MonitorWatermark,
    /// Oldest first. The first one is in effect.
    offsets: VecDeque<ClockOffset>,
    last_complete_until: Option<WallTime>,
    /// Since when the feed has been more than [`REWIND_THRESHOLD_MS`] behind the monitor.
    behind_since: Option<WallTime>,
}

#[derive(Clone, Copy)]
struct ClockOffset {
    measured_at: WallTime,
    /// Event time minus wall-clock time.
    offset_ms: Millis,
}

impl WallClockDriver {
    /// If `monitor` was restored, its event time continues from where it stopped.
    pub fn new(monitor: &ApMonitor, now: WallTime) -> Self {
        let restored_offset = monitor
            .processed_until()
            .map(|until_ms| ClockOffset { measured_at: now, offset_ms: until_ms - now.0 });
        Self { offsets: restored_offset.into_iter().collect(), ..Self::default() }
    }

    /// Adds `stats`, which arrived at `now`, to `monitor`.
    pub fn add_stats(&mut self, monitor: &mut ApMonitor, stats: ApWindowStats, now: WallTime) {
        for _ in 0..(stats.record_count as usize).min(MonitorWatermark::STEP_SAMPLE_COUNT) {
            self.offset_filter.observe_timestamp(stats.latest_ms - now.0);
        }
        monitor.add_stats(stats);
        let Some(offset_ms) = self.offset_filter.estimate_watermark() else { return };
        let is_in_current_interval = |offset: &ClockOffset| {
            offset.measured_at.0 / OFFSET_SAMPLE_INTERVAL_MS == now.0 / OFFSET_SAMPLE_INTERVAL_MS
        };
        if self.offsets.len() > 1 && self.offsets.back().is_some_and(is_in_current_interval) {
            self.offsets.pop_back();
        }
        self.offsets.push_back(ClockOffset { measured_at: now, offset_ms });
    }

    /// Advances `monitor`. All statistics sent before `complete_until` must have been added.
    pub fn advance_monitor(&mut self, monitor: &mut ApMonitor, complete_until: WallTime) {
        let complete_until = WallTime(complete_until.0 - MAX_PARTITION_SKEW_MS);
        if let Some(previous) = self.last_complete_until.replace(complete_until)
            && complete_until.0 - previous.0 > STALL_TIMEOUT_MS
        {
            monitor.mark_interrupted();
            self.discount_stall(previous, complete_until);
        }
        let Some(offset_ms) = self.select_offset(complete_until) else { return };
        let watermark_ms = complete_until.0 + offset_ms - ALLOWED_LATENESS_MS;
        // Event time oscillates while partitions catch up one after another, but only briefly.
        let is_behind = monitor
            .processed_until()
            .is_some_and(|until_ms| until_ms - watermark_ms > REWIND_THRESHOLD_MS);
        self.behind_since = is_behind.then(|| self.behind_since.unwrap_or(complete_until));
        if self.behind_since.is_some_and(|since| complete_until.0 - since.0 > STALL_TIMEOUT_MS) {
            monitor.rewind_to(watermark_ms);
        }
        monitor.advance_to(watermark_ms);
    }

    /// Reduces the offsets so that event time does not advance during a stall.
    fn discount_stall(&mut self, stall_start: WallTime, stall_end: WallTime) {
        self.offset_filter = MonitorWatermark::default();
        for offset in self.offsets.iter_mut().filter(|offset| offset.measured_at < stall_end) {
            offset.offset_ms -= stall_end.0 - stall_start.max(offset.measured_at).0;
        }
    }

    /// Returns the last offset measured at or before `until`, and discards the older ones.
    fn select_offset(&mut self, until: WallTime) -> Option<Millis> {
        while self.offsets.get(1).is_some_and(|next| next.measured_at <= until) {
            self.offsets.pop_front();
        }
        let offset = self.offsets.front().filter(|offset| offset.measured_at <= until)?;
        Some(offset.offset_ms)
    }
}
