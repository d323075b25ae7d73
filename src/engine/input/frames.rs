//! Splits one phone's readings into frames: what all APs received of one transmission.
//!
//! The APs are aligned one at a time. Each takes the clock offset under which its readings best
//! match the frames of the APs before it. Each of its readings then joins the nearest frame, or
//! starts a new one.

use std::cmp::Reverse;

use itertools::Itertools;

use super::feed_profile::{ApProfile, ApProfiles, FeedProfile};
use super::pending_reading::PendingReading;
use crate::site::Reading;
use crate::wire::{Band, Millis};

/// The timestamps of one frame differ by less than this, which bounds the clock offsets.
pub const MAX_FRAME_SPREAD_MS: Millis = 700;
/// Corrected timestamps that differ by this little count as equal.
const RESOLUTION_MS: Millis = 2;
/// A reading joins a frame within this multiple of the timestamp jitter.
const TOLERANCE_JITTERS: Millis = 4;
/// Unless some AP has reported two frames, readings this close together are one frame.
const MAX_SIMULTANEOUS_GAP_MS: Millis = 100;
/// An offset with this much support is confirmed.
const CONFIRMED_SUPPORT: u8 = 2;
/// Caps the support, so that a changed offset is learned again within a few frames.
const MAX_SUPPORT: u8 = 4;
/// Bounds the work per AP: the readings that score an offset, and the frames that each may join.
const MAX_SAMPLE_COUNT: usize = 8;

pub struct Frame {
    /// The timestamps of its first and last reading, as the APs reported them.
    pub first_ts: Millis,
    pub last_ts: Millis,
    pub band: Option<Band>,
    /// One per AP. They omit the readings that may belong to another frame.
    pub readings: Vec<Reading>,
    /// The index of each of its readings in the input, including the omitted ones.
    pub input_indices: Vec<usize>,
    corrected_ts: Millis,
    seq: Option<u16>,
    has_confirmed_ap: bool,
}

fn is_compatible<T: PartialEq>(first: Option<T>, second: Option<T>) -> bool {
    first.zip(second).is_none_or(|(first, second)| first == second)
}

impl Frame {
    fn new(pending: &PendingReading, corrected_ts: Millis) -> Self {
        Self {
            first_ts: pending.ts,
            last_ts: pending.ts,
            band: pending.band,
            readings: Vec::new(),
            input_indices: Vec::new(),
            corrected_ts,
            seq: pending.seq,
            has_confirmed_ap: false,
        }
    }

    fn can_accept(&self, pending: &PendingReading) -> bool {
        is_compatible(self.seq, pending.seq)
            && is_compatible(self.band, pending.band)
            && self.last_ts.max(pending.ts) - self.first_ts.min(pending.ts) < MAX_FRAME_SPREAD_MS
    }

    fn add_reading(&mut self, input_index: usize, pending: &PendingReading, is_confirmed: bool) {
        self.first_ts = self.first_ts.min(pending.ts);
        self.last_ts = self.last_ts.max(pending.ts);
        self.band = self.band.or(pending.band);
        self.seq = self.seq.or(pending.seq);
        self.has_confirmed_ap |= is_confirmed;
        self.readings.push(pending.reading);
        self.input_indices.push(input_index);
    }

    /// Whether the two would be one frame under other clock offsets.
    fn complements(&self, other: &Self) -> bool {
        let is_in_other = |own: &Reading| other.readings.iter().any(|it| it.cmp_by_ap(own).is_eq());
        self.last_ts.max(other.last_ts) - self.first_ts.min(other.first_ts) < MAX_FRAME_SPREAD_MS
            && is_compatible(self.seq, other.seq)
            && is_compatible(self.band, other.band)
            && !self.readings.iter().any(is_in_other)
    }

    fn compute_gap_ms(&self, other: &Self) -> Millis {
        (self.corrected_ts - other.corrected_ts).abs()
    }

    /// Whether most of its known APs last received a frame together with an AP of `other`.
    fn shares_last_frame(&self, other: &Self, aps: &ApProfiles) -> bool {
        let get_tag = |reading: &Reading| aps.get_or_default(reading.ap).last_frame_tag;
        let tags = self.readings.iter().map(get_tag).filter(|&tag| tag != 0);
        let shared = tags.clone().filter(|tag| other.readings.iter().map(get_tag).contains(tag));
        2 * shared.count() > tags.count()
    }

    fn may_be_fragment_of(&self, other: &Self, tolerance_ms: Millis) -> bool {
        self.readings.len() < other.readings.len()
            && (!self.has_confirmed_ap || self.compute_gap_ms(other) <= 2 * tolerance_ms)
            && self.complements(other)
    }

    fn merge(&mut self, other: Self) {
        self.first_ts = self.first_ts.min(other.first_ts);
        self.last_ts = self.last_ts.max(other.last_ts);
        self.band = self.band.or(other.band);
        self.seq = self.seq.or(other.seq);
        self.has_confirmed_ap |= other.has_confirmed_ap;
        self.readings.extend(other.readings);
        self.input_indices.extend(other.input_indices);
    }
}

/// The negative log-likelihood of a time difference. It is scale-free, because the precision of
/// timestamps ranges from microseconds to tens of milliseconds.
fn compute_cost(difference_ms: Millis) -> f32 {
    ((RESOLUTION_MS + difference_ms.abs().min(MAX_FRAME_SPREAD_MS)) as f32).log2()
}

struct FrameSplitter<'a> {
    input: &'a [PendingReading],
    span_end_ms: Millis,
    tolerance_ms: Millis,
    /// Sorted by `corrected_ts`.
    frames: Vec<Frame>,
    /// The errors of the offsets that were learned earlier and still hold.
    residuals_ms: Vec<Millis>,
}

impl FrameSplitter<'_> {
    /// The indices of the frames around `corrected_ts`.
    fn find_nearby_frames(&self, corrected_ts: Millis) -> std::ops::Range<usize> {
        let index = self.frames.partition_point(|frame| frame.corrected_ts < corrected_ts);
        let radius = MAX_SAMPLE_COUNT / 2;
        index.saturating_sub(radius)..self.frames.len().min(index + radius)
    }

    /// Each frame that the reading could join, with the reading's lead over it under `offset_ms`.
    fn iter_residuals(
        &self,
        input_index: usize,
        offset_ms: Millis,
    ) -> impl Iterator<Item = (usize, Millis)> {
        let pending = &self.input[input_index];
        let corrected_ts = pending.ts - offset_ms;
        (self.find_nearby_frames(corrected_ts))
            .filter(move |&index| self.frames[index].can_accept(pending))
            .map(move |index| (index, corrected_ts - self.frames[index].corrected_ts))
    }

    fn find_nearest_frame(&self, input_index: usize, offset_ms: Millis) -> Option<(usize, Millis)> {
        self.iter_residuals(input_index, offset_ms).min_by_key(|(_, residual_ms)| residual_ms.abs())
    }

    fn is_match(&self, (_, residual_ms): (usize, Millis)) -> bool {
        residual_ms.abs() <= self.tolerance_ms
    }

    /// Returns the likeliest offset of the AP, and whether another one is about as likely.
    fn estimate_offset(&self, input_indices: &[usize], profile: ApProfile) -> (Millis, bool) {
        let samples = &input_indices[..input_indices.len().min(MAX_SAMPLE_COUNT)];
        let previous_ms = Millis::from(profile.offset_ms);
        let matches_frame = |&index: &usize| {
            self.find_nearest_frame(index, previous_ms).is_some_and(|it| self.is_match(it))
        };
        if profile.support >= CONFIRMED_SUPPORT && samples.iter().all(matches_frame) {
            return (previous_ms, false);
        }

        // The previous offset counts as `support` readings. Without support, it only breaks ties.
        let prior_weight = f32::from(profile.support) + 0.5;
        let compute_total_cost = |offset_ms: Millis| {
            let reading_costs = samples.iter().map(|&index| {
                let nearest = self.find_nearest_frame(index, offset_ms);
                compute_cost(nearest.map_or(MAX_FRAME_SPREAD_MS, |(_, residual_ms)| residual_ms))
            });
            prior_weight * compute_cost(offset_ms - previous_ms) + reading_costs.sum::<f32>()
        };
        let candidates = (samples.iter().take(MAX_SAMPLE_COUNT / 2))
            .flat_map(|&index| self.iter_residuals(index, previous_ms))
            .map(|(_, residual_ms)| previous_ms + residual_ms)
            .filter(|offset_ms| offset_ms.abs() < 2 * MAX_FRAME_SPREAD_MS)
            .chain([previous_ms])
            .map(|offset_ms| (compute_total_cost(offset_ms), offset_ms))
            .sorted_by(|left, right| left.0.total_cmp(&right.0))
            .collect_vec();
        let (best_cost, best_ms) = candidates[0];
        let is_ambiguous = candidates.iter().any(|&(cost, offset_ms)| {
            cost < best_cost + 1.0
                && offset_ms != previous_ms
                && samples.iter().any(|&index| {
                    let find_frame = |ms| self.find_nearest_frame(index, ms).map(|it| it.0);
                    find_frame(offset_ms) != find_frame(best_ms)
                })
        });
        (best_ms, is_ambiguous)
    }

    /// Pairs one AP's readings with frames. Returns the input index and the frame index of each pair.
    fn match_readings(&self, input_indices: &[usize], offset_ms: Millis) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        for &input_index in input_indices {
            let residuals = self.iter_residuals(input_index, offset_ms);
            let matching = residuals.filter(|&it| self.is_match(it));
            pairs.extend(
                matching.map(|(index, residual_ms)| (residual_ms.abs(), input_index, index)),
            );
        }
        pairs.sort_unstable();
        let mut matches: Vec<(usize, usize)> = Vec::with_capacity(input_indices.len());
        for (_, input_index, frame_index) in pairs {
            if matches.iter().all(|other| other.0 != input_index && other.1 != frame_index) {
                matches.push((input_index, frame_index));
            }
        }
        // Jitter does not change the order in which an AP receives two frames.
        matches.sort_unstable();
        for index in 1..matches.len() {
            let [(first_input, first_frame), (second_input, second_frame)] =
                [matches[index - 1], matches[index]];
            if first_frame > second_frame
                && self.frames[second_frame].can_accept(&self.input[first_input])
                && self.frames[first_frame].can_accept(&self.input[second_input])
            {
                (matches[index - 1].1, matches[index].1) = (second_frame, first_frame);
            }
        }
        matches
    }

    /// Adds all readings of one AP to the frames, and updates its `profile`.
    fn align_ap(&mut self, input_indices: &[usize], profile: &mut ApProfile) {
        let (offset_ms, is_ambiguous) = self.estimate_offset(input_indices, *profile);
        let matches = self.match_readings(input_indices, offset_ms);
        let is_confirmed = self.update_profile(profile, offset_ms, input_indices, &matches);
        for &(input_index, frame_index) in &matches {
            let frame = &mut self.frames[frame_index];
            frame.add_reading(input_index, &self.input[input_index], is_confirmed);
            if is_ambiguous {
                frame.readings.pop();
            }
        }
        for &input_index in input_indices {
            if matches.binary_search_by_key(&input_index, |&(index, _)| index).is_err() {
                let pending = &self.input[input_index];
                let mut frame = Frame::new(pending, pending.ts - offset_ms);
                frame.add_reading(input_index, pending, is_confirmed);
                let index = self.frames.partition_point(|it| it.corrected_ts <= frame.corrected_ts);
                self.frames.insert(index, frame);
            }
        }
    }

    /// Learns from the frames that start in the span. Later ones are aligned again with the next
    /// span. Returns whether `offset_ms` was already confirmed.
    fn update_profile(
        &mut self,
        profile: &mut ApProfile,
        offset_ms: Millis,
        input_indices: &[usize],
        matches: &[(usize, usize)],
    ) -> bool {
        let change_ms = offset_ms - Millis::from(profile.offset_ms);
        let prior_support = if change_ms.abs() > self.tolerance_ms { 0 } else { profile.support };
        let (mut support, mut residual_sum_ms) = (Millis::from(prior_support), 0);
        for &(input_index, frame_index) in matches {
            let (ts, frame) = (self.input[input_index].ts, &self.frames[frame_index]);
            if frame.first_ts.min(ts) < self.span_end_ms {
                let residual_ms = ts - offset_ms - frame.corrected_ts;
                support += 1;
                residual_sum_ms += residual_ms;
                if prior_support > 0 {
                    self.residuals_ms.push((residual_ms + change_ms).abs());
                }
            }
        }
        if support > prior_support.into() {
            profile.offset_ms = (offset_ms + residual_sum_ms / support) as i16;
            profile.support = support.min(MAX_SUPPORT.into()) as u8;
        } else if let Some((_, residual_ms)) = self.find_nearest_frame(input_indices[0], offset_ms)
            && matches.is_empty()
            && profile.support > 0
        {
            self.residuals_ms.push(residual_ms.abs());
            profile.support -= 1;
        }
        prior_support >= CONFIRMED_SUPPORT
    }

    /// Some feeds delay each AP's timestamp by a varying amount, which splits a frame. Its parts
    /// have different APs, as distant transmitters do, but these APs usually receive the same frames.
    fn join_split_frames(&mut self, aps: &ApProfiles, has_repeated_ap: bool) {
        let mut index = 1;
        while index < self.frames.len() {
            let (first, second) = (&self.frames[index - 1], &self.frames[index]);
            let is_simultaneous =
                !has_repeated_ap && first.compute_gap_ms(second) <= MAX_SIMULTANEOUS_GAP_MS;
            if first.complements(second)
                && (is_simultaneous
                    || first.shares_last_frame(second, aps)
                    || second.shares_last_frame(first, aps))
            {
                let second = self.frames.remove(index);
                self.frames[index - 1].merge(second);
            } else {
                index += 1;
            }
        }
    }

    /// A few readings with a wrong offset look like a transmission from the edge of the site.
    fn omit_fragments(&mut self) {
        for index in 0..self.frames.len() {
            let frame = &self.frames[index];
            let nearby_frames = &self.frames[self.find_nearby_frames(frame.corrected_ts)];
            let mut in_span = nearby_frames.iter().filter(|it| it.first_ts < self.span_end_ms);
            if in_span.any(|other| frame.may_be_fragment_of(other, self.tolerance_ms)) {
                self.frames[index].readings.clear();
            }
        }
    }
}

/// Returns the frames that start before `span_end_ms`, and updates the clock offsets in `profile`.
///
/// `input` is sorted by time, and extends far enough beyond the span to complete those frames.
/// Readings of unknown APs belong to no frame.
pub fn split_into_frames(
    input: &[PendingReading],
    span_end_ms: Millis,
    profile: &mut FeedProfile,
) -> Vec<Frame> {
    let get_ap = |index: usize| input[index].reading.ap;
    let mut indices = (0..input.len()).filter(|&index| input[index].has_known_ap()).collect_vec();
    indices.sort_by_key(|&index| get_ap(index));
    let mut indices_by_ap = indices.chunk_by(|&a, &b| get_ap(a) == get_ap(b)).collect_vec();
    let has_repeated_ap = indices_by_ap.iter().any(|own| own.len() > 1);
    // The first AP is the reference, so it should have a known offset and miss few frames.
    indices_by_ap.sort_by_cached_key(|own| {
        let support = profile.aps.get_or_default(get_ap(own[0])).support;
        Reverse((support.min(CONFIRMED_SUPPORT), own.len(), input[own[0]].reading.dbm))
    });

    let jitter_ms = Millis::from(profile.jitter_ms);
    let mut splitter = FrameSplitter {
        input,
        span_end_ms,
        tolerance_ms: TOLERANCE_JITTERS * (jitter_ms + RESOLUTION_MS),
        frames: Vec::new(),
        residuals_ms: Vec::new(),
    };
    for own in indices_by_ap {
        splitter.align_ap(own, profile.aps.get_or_insert(get_ap(own[0])));
    }
    splitter.join_split_frames(&profile.aps, has_repeated_ap);
    splitter.omit_fragments();

    let FrameSplitter { mut frames, mut residuals_ms, .. } = splitter;
    if !residuals_ms.is_empty() {
        let median_index = (residuals_ms.len() - 1) / 2;
        let median_ms = *residuals_ms.select_nth_unstable(median_index).1;
        profile.jitter_ms = jitter_ms.midpoint(median_ms.min(2 * jitter_ms + RESOLUTION_MS)) as u16;
    }
    frames.retain(|frame| frame.first_ts < span_end_ms);
    for frame in &frames {
        let tag = (frame.corrected_ts as u16).max(1);
        for reading in &frame.readings {
            profile.aps.get_or_insert(reading.ap).last_frame_tag = tag;
        }
    }
    frames
}
