//! Averages the frames of a span that are clearly the same signal, and keeps the others apart.

use itertools::{EitherOrBoth, Itertools};

use super::frames::Frame;
use super::tuple::{Tuple, TupleHeader};
use crate::site::{Reading, average_per_ap};
use crate::wire::{Band, Millis};

/// Bounds the work that one phone causes in the later stages.
pub const MAX_TUPLES_PER_SPAN: usize = 8;
/// Two signals are the same up to this RMS difference.
const MAX_RMS_DIFFERENCE_DB: f32 = 3.0;
/// A gain that all APs share counts as the difference at one AP, scaled by this.
const GAIN_WEIGHT: f32 = 1.0 / 3.0;
/// An AP that is in only one of two signals counts as a difference of this size.
const MISSING_AP_DIFFERENCE_DB: f32 = 4.5;

/// Frames with the same signal.
struct FrameGroup {
    last_ts: Millis,
    band: Option<Band>,
    /// The readings of all its frames.
    readings: Vec<Reading>,
    /// Sorted by AP.
    mean_readings: Vec<Reading>,
}

impl FrameGroup {
    fn new(Frame { last_ts, band, readings, .. }: Frame) -> Self {
        let mean_readings = average_per_ap(readings.clone());
        Self { last_ts, band, readings, mean_readings }
    }

    fn merge(&mut self, other: Self) {
        self.last_ts = self.last_ts.max(other.last_ts);
        self.readings.extend(other.readings);
        self.mean_readings = average_per_ap(self.readings.clone());
    }

    /// The RMS difference between the two signals, after removing their common gain.
    fn compute_difference_db(&self, other: &Self) -> f32 {
        let (mut shared_count, mut missing_count, mut sum_db, mut square_sum) = (0., 0., 0., 0.);
        let own_readings = self.mean_readings.iter();
        for pair in own_readings.merge_join_by(&other.mean_readings, |a, b| a.cmp_by_ap(b)) {
            if let EitherOrBoth::Both(own, other) = pair {
                let difference_db = f32::from(own.dbm) - f32::from(other.dbm);
                shared_count += 1.0;
                sum_db += difference_db;
                square_sum += difference_db * difference_db;
            } else {
                missing_count += 1.0;
            }
        }
        if self.band != other.band || shared_count == 0.0 {
            return f32::INFINITY;
        }
        let gain_db: f32 = sum_db / shared_count;
        let square_sum = square_sum - gain_db * sum_db
            + (GAIN_WEIGHT * gain_db).powi(2)
            + missing_count * MISSING_AP_DIFFERENCE_DB.powi(2);
        (square_sum / (shared_count + missing_count)).sqrt()
    }
}

/// Of the two most similar groups, removes the smaller. The one whose signal differs most from the
/// rest stays, so that a flood of frames does not displace another transmitter.
fn remove_redundant_group(groups: &mut Vec<FrameGroup>) {
    let pairs = (0..groups.len()).array_combinations();
    let differences = pairs.map(|[a, b]| (groups[a].compute_difference_db(&groups[b]), a, b));
    if let Some((_, a, b)) = differences.min_by(|left, right| left.0.total_cmp(&right.0)) {
        groups.remove(if groups[a].readings.len() <= groups[b].readings.len() { a } else { b });
    }
}

/// Returns one tuple per signal, in time order. Each has the timestamp of its last reading, and a
/// `record_count` equal to the number of its readings before averaging.
pub fn average_similar_frames(frames: Vec<Frame>) -> Vec<Tuple> {
    let mut groups: Vec<FrameGroup> = Vec::new();
    for frame in frames.into_iter().filter(|frame| !frame.readings.is_empty()) {
        let new = FrameGroup::new(frame);
        let differences = groups.iter_mut().map(|group| (group.compute_difference_db(&new), group));
        match differences.min_by(|left, right| left.0.total_cmp(&right.0)) {
            Some((difference_db, group)) if difference_db <= MAX_RMS_DIFFERENCE_DB => {
                group.merge(new);
            }
            _ => groups.push(new),
        }
        if groups.len() > MAX_TUPLES_PER_SPAN {
            remove_redundant_group(&mut groups);
        }
    }
    groups.sort_by_key(|group| group.last_ts);
    let to_tuple = |group: FrameGroup| Tuple {
        header: TupleHeader {
            record_count: group.readings.len() as u32,
            is_assembled: true,
            ..TupleHeader::new(group.last_ts, group.band)
        },
        readings: group.mean_readings,
        reports: Vec::new(),
    };
    groups.into_iter().map(to_tuple).collect()
}
