//! Extracts the recorded walks from labelled scans, or synthesizes walks if there are none.

use compact_str::format_compact;
use itertools::Itertools;

use crate::sim::{ReferencePoints, START_MS, create_rng, sample_log_uniform};
use crate::site::Scan;
use crate::wire::Millis;

/// A longer gap between two scans of a phone ends its walk.
const MAX_WALK_GAP_MS: Millis = 120_000;
/// One person moves at most this distance between two scans, plus `MAX_SPEED_MPS` times the gap.
const MAX_JUMP_M: f32 = 15.0;
const MAX_SPEED_MPS: f32 = 2.5;
const SYNTHETIC_WALK_COUNT: usize = 200;
const SCANS_PER_SYNTHETIC_WALK: usize = 10;

/// Each walk has a unique phone ID and strictly increasing timestamps.
pub struct Walks {
    pub single_person: Vec<Vec<Scan>>,
    /// Walks whose true locations jump too far for one person, so several people shared the ID.
    pub shared_id: Vec<Vec<Scan>>,
}

impl Walks {
    /// If any scan has a timestamp, the scans without one are ignored. Otherwise the walks are
    /// synthesized from `seed`.
    pub fn from_scans(scans: &[Scan], seed: u64) -> Self {
        let has_timestamps = scans.iter().any(|scan| scan.ts.is_some());
        let mut walks = if has_timestamps {
            split_recorded_walks(scans)
        } else {
            synthesize_walks(scans, seed)
        };
        for (walk_index, walk) in walks.iter_mut().enumerate() {
            walk.iter_mut().for_each(|scan| scan.phone = format_compact!("walk-{walk_index}"));
            make_timestamps_unique(walk.iter_mut());
        }
        let (single_person, shared_id) =
            walks.into_iter().partition(|walk| !has_timestamps || is_single_person(walk));
        Self { single_person, shared_id }
    }
}

/// Delays each scan to at least 1 ms after its predecessor, so that a prediction's timestamp
/// identifies one scan.
pub fn make_timestamps_unique<'a>(sorted_scans: impl Iterator<Item = &'a mut Scan>) {
    let mut min_ts = Millis::MIN;
    for scan in sorted_scans {
        let ts = scan.ts_or_zero().max(min_ts);
        scan.ts = Some(ts);
        min_ts = ts + 1;
    }
}

fn split_recorded_walks(scans: &[Scan]) -> Vec<Vec<Scan>> {
    let sorted_scans = scans
        .iter()
        .filter(|scan| scan.ts.is_some())
        .sorted_by_key(|scan| (&scan.phone, scan.ts))
        .cloned()
        .collect_vec();
    sorted_scans
        .chunk_by(|previous, next| {
            previous.phone == next.phone
                && next.ts_or_zero() - previous.ts_or_zero() <= MAX_WALK_GAP_MS
        })
        .map(<[Scan]>::to_vec)
        .collect()
}

fn synthesize_walks(scans: &[Scan], seed: u64) -> Vec<Vec<Scan>> {
    let points = ReferencePoints::new(scans);
    let rng = &mut create_rng(seed, "walks");
    let sample_walk = |_| {
        let mut point_index = points.sample_point(rng);
        let mut ts = START_MS;
        let median_interval_s = sample_log_uniform(3.0, 30.0, rng);
        let sample_next_scan = |_| {
            let interval_s = median_interval_s * sample_log_uniform(0.5, 2.0, rng);
            point_index = points.sample_next_point(point_index, interval_s, rng);
            ts += (interval_s * 1000.0) as Millis;
            Scan { ts: Some(ts), ..points.sample_scan(point_index, rng).clone() }
        };
        (0..SCANS_PER_SYNTHETIC_WALK).map(sample_next_scan).collect()
    };
    (0..SYNTHETIC_WALK_COUNT).map(sample_walk).collect()
}

fn is_single_person(walk: &[Scan]) -> bool {
    walk.iter().tuple_windows().all(|(previous, next)| {
        let gap_ms = next.ts_or_zero() - previous.ts_or_zero();
        let max_distance_m = MAX_JUMP_M + MAX_SPEED_MPS * gap_ms as f32 / 1000.0;
        previous.location.distance_m(&next.location) <= max_distance_m
    })
}
