//! The input stage's output.

use crate::site::Reading;
use crate::wire::{Band, Millis};

/// What the APs received from one transmitter at one time, or during one reporting period.
pub struct Tuple {
    pub header: TupleHeader,
    /// Sorted by AP, with one reading per AP and no unknown AP.
    pub readings: Vec<Reading>,
    /// On a periodic feed, the known APs' readings before averaging, in time order. Otherwise empty.
    pub reports: Vec<(Millis, Reading)>,
}

#[derive(Clone, Copy)]
pub struct TupleHeader {
    pub ts: Millis,
    /// How many input records the tuple accounts for.
    pub record_count: u32,
    /// The feed's reporting period, given or inferred, or 0 if the feed is not periodic.
    pub period_ms: u32,
    /// The band of all its readings, if the feed reports one.
    pub band: Option<Band>,
    /// The `ts` of the first of the tuples that its span closes into.
    pub span_start_ms: Millis,
    /// Whether it is the last of them.
    pub ends_span: bool,
    /// Whether the APs reported its readings separately, so that it may mix two transmitters.
    pub is_assembled: bool,
    /// Whether it may be a few APs' share of a period that has not been inferred yet.
    pub may_be_partial: bool,
}

impl TupleHeader {
    /// The header of a tuple record, which is a span of its own.
    pub fn new(ts: Millis, band: Option<Band>) -> Self {
        Self {
            ts,
            record_count: 1,
            period_ms: 0,
            band,
            span_start_ms: ts,
            ends_span: true,
            is_assembled: false,
            may_be_partial: false,
        }
    }
}
