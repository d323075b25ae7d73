//! Advances the AP monitor by the timestamps of a recorded stream, with no wall clock.

use std::mem;

use crate::ap_monitor::ApMonitor;
use crate::ap_monitor::watermark::{
    ALLOWED_LATENESS_MS, MAX_TIME_STEP_MS, MonitorWatermark, REWIND_THRESHOLD_MS,
};
use crate::engine::ap_stats::floor_to_window;
use crate::wire::{Alert, Millis};

pub struct OfflineMonitor {
    pub ap_monitor: ApMonitor,
    watermark: MonitorWatermark,
    /// The statistics windows that end by this time are complete.
    complete_until_ms: Millis,
    /// The timestamps of the last three records, oldest first.
    last_timestamps: Option<[Millis; 3]>,
}

impl OfflineMonitor {
    pub fn new(ap_monitor: ApMonitor) -> Self {
        Self {
            ap_monitor,
            watermark: MonitorWatermark::default(),
            complete_until_ms: 0,
            last_timestamps: None,
        }
    }

    /// Returns whether `ts` moved the watermark to another window. If so, the caller must add the
    /// engines' statistics and call [`Self::evaluate_complete_windows`] before the next record.
    pub fn observe_timestamp(&mut self, ts: Millis) -> bool {
        let [_, second, third] = self.last_timestamps.unwrap_or([ts; 3]);
        self.last_timestamps = Some([second, third, ts]);
        let Some(watermark_ms) = self.watermark.observe_timestamp(ts) else { return false };
        let complete_until_ms = floor_to_window(watermark_ms - ALLOWED_LATENESS_MS);
        mem::replace(&mut self.complete_until_ms, complete_until_ms) != complete_until_ms
    }

    pub fn evaluate_complete_windows(&mut self) -> Vec<Alert> {
        let has_stream_rewound = self.ap_monitor.processed_until().is_some_and(|processed_ms| {
            processed_ms - self.complete_until_ms > REWIND_THRESHOLD_MS
        });
        if has_stream_rewound {
            self.ap_monitor.rewind_to(self.complete_until_ms);
        }
        self.ap_monitor.advance_to(self.complete_until_ms);
        self.ap_monitor.take_alerts()
    }

    /// Evaluates the remaining windows, up to the end of the stream.
    pub fn finish(&mut self) -> Vec<Alert> {
        // Take the median, so that one sender whose clock is ahead does not define the end.
        let mut timestamps = self.last_timestamps.unwrap_or_default();
        timestamps.sort_unstable();
        let [_, end_ms, _] = timestamps;
        self.ap_monitor.flush_until(end_ms.max(self.complete_until_ms) + MAX_TIME_STEP_MS);
        self.ap_monitor.take_alerts()
    }
}
