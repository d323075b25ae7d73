//! Estimates a feed's event time in a way that a few wrong timestamps cannot move.

use crate::wire::{MINUTE_MS, Millis};

/// A larger step of the watermark needs [`MonitorWatermark::JUMP_SAMPLE_COUNT`] samples.
pub const MAX_TIME_STEP_MS: Millis = 3 * MINUTE_MS;
/// How far out of order the records of a window may arrive, in event time.
pub const ALLOWED_LATENESS_MS: Millis = 4_000;
/// A feed that is further behind the monitor than this has jumped back in time.
pub const REWIND_THRESHOLD_MS: Millis = 10 * MINUTE_MS;

/// The lower quartile of the most recent timestamps.
#[derive(Default)]
pub struct MonitorWatermark {
    /// The timestamps since the last update.
    samples: Vec<Millis>,
    watermark_ms: Option<Millis>,
}

impl MonitorWatermark {
    /// The watermark is updated once per this many samples.
    pub(super) const STEP_SAMPLE_COUNT: usize = 16;
    const JUMP_SAMPLE_COUNT: usize = 128;

    /// Adds a record's timestamp, and returns the watermark if this updated it.
    pub fn observe_timestamp(&mut self, ts: Millis) -> Option<Millis> {
        self.samples.push(ts);
        let sample_count = self.samples.len();
        if !sample_count.is_multiple_of(Self::STEP_SAMPLE_COUNT) {
            return None;
        }
        let recent = &mut self.samples[sample_count - Self::STEP_SAMPLE_COUNT..];
        recent.sort_unstable();
        let recent_quartile_ms = recent[recent.len() / 4];
        let spread_ms = recent[recent.len() / 2] - recent_quartile_ms;
        // A sparse feed takes larger steps, but its timestamps are also further apart.
        let max_step_ms = MAX_TIME_STEP_MS + (4 * spread_ms).min(REWIND_THRESHOLD_MS);
        let is_within_step = |candidate_ms: Millis| {
            self.watermark_ms
                .is_none_or(|current_ms| (candidate_ms - current_ms).abs() <= max_step_ms)
        };
        let is_jump = !is_within_step(recent_quartile_ms);
        if is_jump && sample_count < Self::JUMP_SAMPLE_COUNT {
            return None;
        }
        let overall_quartile_ms = select_lower_quartile(&mut self.samples);
        let is_jump_refuted = is_jump && is_within_step(overall_quartile_ms);
        self.watermark_ms =
            Some(if is_jump_refuted { overall_quartile_ms } else { recent_quartile_ms });
        self.samples.clear();
        self.watermark_ms
    }

    /// The watermark or, before its first update, the lower quartile of the samples so far.
    pub(super) fn estimate_watermark(&mut self) -> Option<Millis> {
        self.watermark_ms.or_else(|| {
            (!self.samples.is_empty()).then(|| select_lower_quartile(&mut self.samples))
        })
    }
}

fn select_lower_quartile(timestamps: &mut [Millis]) -> Millis {
    *timestamps.select_nth_unstable(timestamps.len() / 4).1
}
