//! A single reading that waits for its span to close.

use super::UNKNOWN_AP;
use super::time::Source;
use crate::site::Reading;
use crate::wire::{Band, Millis};

#[derive(Clone, Copy, Debug)]
pub struct PendingReading {
    pub ts: Millis,
    pub reading: Reading,
    /// The frame's 802.11 sequence number.
    pub seq: Option<u16>,
    pub band: Option<Band>,
    /// The reporting period that the record gave, or 0.
    pub period_ms: u32,
    pub source: Source,
    /// In wall time, or 0 if unknown. It is not stored.
    pub arrival_ms: i64,
}

impl PendingReading {
    pub fn sort_key(&self) -> (Millis, Reading, Option<u16>, Option<Band>) {
        (self.ts, self.reading, self.seq, self.band)
    }

    pub fn has_known_ap(&self) -> bool {
        self.reading.ap != UNKNOWN_AP
    }
}

/// The readings before `end_ms`. `readings` is sorted by time.
pub fn slice_before(readings: &[PendingReading], end_ms: Millis) -> &[PendingReading] {
    &readings[..readings.partition_point(|pending| pending.ts < end_ms)]
}

#[cfg(test)]
impl PendingReading {
    /// A reading without optional fields.
    pub fn new(ts: Millis, ap: crate::site::ApIndex, dbm: i8) -> Self {
        let reading = Reading { ap, dbm };
        Self { ts, reading, seq: None, band: None, period_ms: 0, source: Source(0), arrival_ms: 0 }
    }
}
