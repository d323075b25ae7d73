//! The two clocks that fire timers: wall time, and each source's event-time watermark.

use crate::wire::Millis;

/// The driver's clock, in Unix milliseconds. It only closes what event time would have closed if
/// more records had arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime(pub i64);

/// Identifies an independently ordered input stream. One source may be hours ahead of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source(pub u8);

const RECORDS_PER_BLOCK: usize = 256;

/// The event time that one source has reached: the lower quartile of its last block of records.
///
/// A few future timestamps cannot advance it, a few stale ones cannot stall it, and it recovers
/// from any number of either.
#[derive(Default)]
pub struct EventTimeWatermark {
    block_timestamps: Vec<Millis>,
    block_index: u32,
}

impl EventTimeWatermark {
    /// The wrapping sequence number of the incomplete block.
    pub fn block_index(&self) -> u32 {
        self.block_index
    }

    /// Returns the new watermark if this record completes a block.
    pub fn observe_record(&mut self, ts: Millis) -> Option<Millis> {
        self.block_timestamps.push(ts);
        if self.block_timestamps.len() < RECORDS_PER_BLOCK {
            return None;
        }
        let (_, &mut quartile_ms, _) =
            self.block_timestamps.select_nth_unstable(RECORDS_PER_BLOCK / 4);
        self.block_timestamps.clear();
        self.block_index = self.block_index.wrapping_add(1);
        Some(quartile_ms)
    }
}
