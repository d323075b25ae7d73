//! Closes the oldest span of one phone's pending readings into tuples.

use itertools::Itertools;
use thin_vec::ThinVec;

use super::feed_profile::FeedProfile;
use super::frame_groups::{MAX_TUPLES_PER_SPAN, average_similar_frames};
use super::frames::{MAX_FRAME_SPREAD_MS, split_into_frames};
use super::pending_reading::{PendingReading, slice_before};
use super::tuple::{Tuple, TupleHeader};
use crate::site::{TUPLE_SPAN_MS, average_per_ap};
use crate::wire::Millis;

/// On a periodic feed, simultaneous readings form a tuple of their own if they reach this count and
/// this fraction of their period's readings. Fewer would omit too many of the APs in range.
const MIN_BURST_READINGS: usize = 6;
const MIN_BURST_FRACTION: f32 = 0.35;
/// Longer than one second, because periodic feeds report timestamps in whole seconds.
const BURST_SPAN_MS: Millis = TUPLE_SPAN_MS + 100;

/// The time from a phone's oldest pending reading on, whose readings are processed together.
#[derive(Clone, Copy)]
pub struct Span {
    pub start_ms: Millis,
    /// The feed's reporting period, or 0.
    pub period_ms: u32,
}

impl Span {
    /// On a periodic feed it takes a whole period for each AP to report once.
    pub fn end_ms(self) -> Millis {
        self.start_ms + TUPLE_SPAN_MS.max(self.period_ms.into())
    }

    /// The end of the readings that closing the span may depend on. Any later ones may or may not
    /// have arrived, depending on when the timer fires.
    pub fn compute_window_end_ms(self, pending: &[PendingReading]) -> Millis {
        if self.period_ms > 0 {
            // Every AP has reported by the end of the span, so waiting a second full period would
            // mostly add latency.
            return self.end_ms() + Millis::from(self.period_ms / 2);
        }
        let last_ms = slice_before(pending, self.end_ms()).last().map_or(self.start_ms, |it| it.ts);
        // Making the tuples' timestamps distinct may add a millisecond to each.
        self.end_ms().max(last_ms + MAX_FRAME_SPREAD_MS + MAX_TUPLES_PER_SPAN as Millis)
    }

    /// Removes a periodic span's readings from `pending`, and averages them into one tuple.
    pub fn close_periodic(
        self,
        pending: &mut ThinVec<PendingReading>,
        mut profile: Option<&mut FeedProfile>,
    ) -> Tuple {
        let mut readings = Vec::new();
        if let Some(profile) = &mut profile {
            readings = std::mem::take(&mut profile.early_reports);
            readings.retain(|early| early.ts >= self.start_ms && early.ts < pending[0].ts);
        }
        let early_count = readings.len();
        readings.extend(slice_before(pending, self.end_ms()));
        readings.truncate(self.count_periodic_readings(&readings));
        let record_count = readings.len() - early_count;
        pending.drain(..record_count);

        let ts = readings[readings.len() - 1].ts;
        let band = readings.iter().map(|pending| pending.band).all_equal_value().ok().flatten();
        let header = TupleHeader {
            record_count: record_count as u32,
            period_ms: self.period_ms,
            is_assembled: true,
            ..TupleHeader::new(ts, band)
        };
        if let Some(FeedProfile { period, aps, .. }) = profile {
            period.record_span(&readings[early_count..], aps);
        }
        let known = readings.into_iter().filter(PendingReading::has_known_ap);
        let reports = known.map(|pending| (pending.ts, pending.reading)).collect_vec();
        let readings = average_per_ap(reports.iter().map(|&(_, reading)| reading).collect());
        Tuple { header, readings, reports }
    }

    /// Most APs report a rarely transmitting phone with the same timestamp. Such a burst becomes a
    /// tuple of its own, which is neither blurred by movement nor mixed with another transmitter.
    fn count_periodic_readings(self, readings: &[PendingReading]) -> usize {
        let burst_count = slice_before(readings, self.start_ms + BURST_SPAN_MS).len();
        let span_count = readings.len();
        let is_separate_burst = burst_count >= MIN_BURST_READINGS
            && burst_count as f32 >= MIN_BURST_FRACTION * span_count as f32;
        if is_separate_burst { burst_count } else { span_count }
    }

    /// Removes the frames that start in the span from `pending`, and returns at least one tuple.
    /// `previous_ts` is the timestamp of the phone's last tuple.
    pub fn close_frames(
        self,
        pending: &mut ThinVec<PendingReading>,
        profile: &mut FeedProfile,
        previous_ts: Millis,
    ) -> Vec<Tuple> {
        let window_end_ms = self.compute_window_end_ms(pending) - MAX_TUPLES_PER_SPAN as Millis;
        let window = slice_before(pending, window_end_ms.max(self.end_ms()));
        let frames = split_into_frames(window, self.end_ms(), profile);

        // A reading of an unknown AP may belong to any frame, and must not start a span alone.
        let mut is_closed = window.iter().map(|pending| !pending.has_known_ap()).collect_vec();
        for &index in frames.iter().flat_map(|frame| &frame.input_indices) {
            is_closed[index] = true;
        }
        let closed = window.iter().zip(&is_closed).filter(|(_, is_closed)| **is_closed);
        let closed = closed.map(|(pending, _)| *pending).collect_vec();
        let mut is_closed = is_closed.into_iter();
        pending.retain(|_| !is_closed.next().unwrap_or(false));
        profile.period.record_span(&closed, &mut profile.aps);

        let mut tuples = average_similar_frames(frames);
        if tuples.is_empty() {
            let header = TupleHeader::new(closed[closed.len() - 1].ts, None);
            let header = TupleHeader { record_count: 0, is_assembled: true, ..header };
            tuples.push(Tuple { header, readings: Vec::new(), reports: Vec::new() });
        }
        complete_headers(&mut tuples, closed.len() as u32, previous_ts.min(window_end_ms - 1));
        for Tuple { header, readings, .. } in &mut tuples {
            header.may_be_partial =
                readings.len() < MIN_BURST_READINGS && !profile.period.is_frame_feed();
        }
        let may_start_period =
            closed.len() < MIN_BURST_READINGS && profile.period.may_be_periodic(&closed[0]);
        profile.early_reports = if may_start_period { closed } else { Vec::new() };
        tuples
    }
}

/// Marks the ends of the span, makes the timestamps increase, and adds the records that are in no
/// tuple to the last one.
fn complete_headers(tuples: &mut [Tuple], mut record_count: u32, mut previous_ts: Millis) {
    let mut span_start_ms = None;
    let last_index = tuples.len() - 1;
    for (index, Tuple { header, .. }) in tuples.iter_mut().enumerate() {
        header.ends_span = index == last_index;
        header.ts = header.ts.max(previous_ts + 1);
        header.span_start_ms = *span_start_ms.get_or_insert(header.ts);
        previous_ts = header.ts;
        if header.ends_span {
            header.record_count = record_count;
        }
        record_count -= header.record_count;
    }
}
