//! Advances the monitor's event time, deciding which window is processed next.

use super::calendar::SLOT_MS;
use super::liveness::ApLiveness;
use super::watermark::MAX_TIME_STEP_MS;
use super::{ApMonitor, GAP_THRESHOLD_MS, LIVENESS_CHECK_INTERVAL_MS};
use crate::engine::ap_stats::{ApWindowStats, WINDOW_MS, floor_to_window};
use crate::wire::{DAY_MS, MINUTE_MS, Millis};

/// Once the feed has been idle for this long, liveness is checked only once per slot.
const SLOW_CHECKS_AFTER_MS: Millis = 15 * MINUTE_MS;
/// Once the feed has been idle for this long, liveness is no longer checked.
const STOP_CHECKS_AFTER_MS: Millis = 3 * DAY_MS;
/// Above this many buffered entries, the oldest windows are processed before they are complete.
/// No AP becomes overdue in such a window.
const MAX_PENDING_ENTRIES: usize = 4_000_000;

/// The smallest multiple of `interval_ms` that is greater than `after_ms`.
fn find_next_multiple(after_ms: Millis, interval_ms: Millis) -> Millis {
    after_ms - after_ms.rem_euclid(interval_ms) + interval_ms
}

impl ApMonitor {
    /// The end of the last processed window, or `None` before the first.
    pub fn processed_until(&self) -> Option<Millis> {
        Some(self.state.now_ms).filter(|&now_ms| now_ms != 0)
    }

    /// Buffers `stats` until their window is complete.
    pub fn add_stats(&mut self, mut stats: ApWindowStats) {
        let window_end_ms = stats.window_start_ms() + WINDOW_MS;
        if stats.model_fingerprint != self.state.model_fingerprint {
            // The sending engine uses another model, as it does during a rolling reload.
            self.mark_incomplete(window_end_ms.min(self.state.now_ms + SLOT_MS) + GAP_THRESHOLD_MS);
            return;
        }
        self.state.pending_windows.remove_excess_unknown_aps(window_end_ms, &mut stats, |name| {
            let liveness = self.state.liveness.find_by_name(name, &self.inventory);
            liveness.is_some_and(ApLiveness::is_monitored)
        });
        self.state.pending_windows.insert(window_end_ms, stats);
        while self.state.pending_windows.entry_count() > MAX_PENDING_ENTRIES
            && let Some(oldest_end_ms) = self.find_next_pending_window()
        {
            self.mark_incomplete(oldest_end_ms);
            self.advance_to(oldest_end_ms);
        }
    }

    /// Processes every window that ends at or before `watermark_ms`.
    pub fn advance_to(&mut self, watermark_ms: Millis) {
        while let Some(window_end_ms) = self.schedule_next_window(watermark_ms) {
            self.process_window(window_end_ms);
        }
    }

    /// At the end of the input, processes the buffered windows that end at or before `until_ms`.
    /// A time jump among these last records does not count as an outage.
    pub(crate) fn flush_until(&mut self, until_ms: Millis) {
        while self.state.pending_windows.first_end_ms().is_some_and(|end_ms| end_ms <= until_ms)
            && let Some(window_end_ms) = self.find_next_pending_window()
        {
            if window_end_ms - self.state.now_ms > MAX_TIME_STEP_MS {
                self.mark_interrupted();
            }
            self.advance_to(window_end_ms);
        }
    }

    /// Declares that records after the processed ones may have been lost for a reason other than
    /// the APs, so that the next gap in the feed is not an outage.
    pub fn mark_interrupted(&mut self) {
        self.state.interrupted_at_ms = Some(self.state.now_ms);
    }

    /// Moves event time back to `ts`, for a feed whose timestamps have jumped back.
    pub fn rewind_to(&mut self, ts: Millis) {
        self.jump_to(floor_to_window(ts));
    }

    fn mark_incomplete(&mut self, until_ms: Millis) {
        self.state.incomplete_until_ms = self.state.incomplete_until_ms.max(until_ms);
    }

    /// Sets event time to `now_ms` without processing the windows in between.
    fn jump_to(&mut self, now_ms: Millis) {
        self.state.now_ms = now_ms;
        self.state.interrupted_at_ms = None;
        self.state.reset_timeouts();
    }

    /// The end of the next window with buffered statistics. Late ones count towards the window
    /// after the last processed one.
    fn find_next_pending_window(&self) -> Option<Millis> {
        let first_end_ms = self.state.pending_windows.first_end_ms()?;
        Some(first_end_ms.max(self.state.now_ms + WINDOW_MS))
    }

    fn find_next_liveness_check(&self) -> Option<Millis> {
        let now_ms = self.processed_until()?;
        let interval_ms = match self.state.feed_idle_ms() {
            ..SLOW_CHECKS_AFTER_MS => LIVENESS_CHECK_INTERVAL_MS,
            SLOW_CHECKS_AFTER_MS..STOP_CHECKS_AFTER_MS => SLOT_MS,
            _ => return None,
        };
        Some(find_next_multiple(now_ms, interval_ms))
    }

    /// Returns the end of the next window with statistics or a liveness check, unless it is after
    /// `watermark_ms`. At the start, and after an interruption, it jumps over the gap before it.
    fn schedule_next_window(&mut self, watermark_ms: Millis) -> Option<Millis> {
        let pending_end_ms = self.find_next_pending_window();
        let is_interrupted = self.state.interrupted_at_ms.is_some();
        if let Some(end_ms) = pending_end_ms
            && end_ms - watermark_ms <= MAX_TIME_STEP_MS
            && self
                .processed_until()
                .is_none_or(|now_ms| is_interrupted && end_ms - now_ms > GAP_THRESHOLD_MS)
        {
            if end_ms > watermark_ms {
                return None;
            }
            self.jump_to(end_ms - WINDOW_MS);
            return Some(end_ms);
        }
        let candidates = self.find_next_liveness_check().into_iter().chain(pending_end_ms);
        candidates.min().filter(|&end_ms| end_ms <= watermark_ms)
    }
}
