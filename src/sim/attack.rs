//! MAC spoofing and AP spoofing attacks that are built from surveyed scans.
//!
//! Fakes are real scans from other locations, because no model can detect those by RSS alone.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::SeededRng;
use crate::site::{ApIndex, Reading, Scan};

/// A parked attacker uses the scans within this distance of one location.
const PARKED_RADIUS_M: f32 = 8.0;
/// A walking attacker replays a walk of at least this many scans.
const MIN_REPLAYED_WALK_SCANS: usize = 4;
/// An AP replay picks its source among this many random scans.
const REPLAY_CANDIDATE_COUNT: usize = 32;

/// How an attacker moves while it transmits under a victim's phone ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MacAttack {
    /// Each fake comes from an independent random location.
    Scattered,
    /// All fakes come from one location.
    Parked,
    /// The fakes follow a walk.
    Walker,
}

impl MacAttack {
    /// Selects `fake_count` scans from `walks`, in sending order. Each is more than
    /// `min_distance_m` from every scan of `victim_walk`. The result is empty if no scan qualifies.
    pub fn select_source_scans<'a>(
        self,
        fake_count: usize,
        victim_walk: &[Scan],
        walks: &[&'a [Scan]],
        min_distance_m: f32,
        rng: &mut SeededRng,
    ) -> Vec<&'a Scan> {
        let is_distant = |scan: &Scan| {
            victim_walk
                .iter()
                .all(|victim_scan| victim_scan.location.distance_m(&scan.location) > min_distance_m)
        };
        if self == Self::Walker {
            let distant_walks = walks
                .iter()
                .copied()
                .filter(|walk| walk.len() >= MIN_REPLAYED_WALK_SCANS && walk.iter().all(is_distant))
                .collect_vec();
            let Some(&walk) = distant_walks.choose(rng) else { return Vec::new() };
            return (0..fake_count).map(|index| &walk[index * walk.len() / fake_count]).collect();
        }
        let mut candidates =
            walks.iter().copied().flatten().filter(|scan| is_distant(scan)).collect_vec();
        let centre = candidates.choose(rng).map(|scan| scan.location);
        if let (Self::Parked, Some(centre)) = (self, centre) {
            candidates.retain(|scan| {
                scan.location.level() == centre.level()
                    && scan.location.distance_m(&centre) < PARKED_RADIUS_M
            });
        }
        (0..fake_count).filter_map(|_| candidates.choose(rng).copied()).collect()
    }
}

/// How an attacker alters the readings of a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ApAttack {
    /// Injects random APs at -70 to -30 dBm.
    Random,
    /// Injects readings of a scan from another building or, failing that, from a distant location.
    Replay,
    /// Jams a percentage of the readings. At least one remains.
    Silent,
}

impl ApAttack {
    /// Alters `scan` and returns the injected APs. `strength` is the number of APs to inject, or
    /// the percentage of readings to jam.
    pub fn apply_to_scan(
        self,
        strength: usize,
        scan: &mut Scan,
        survey_scans: &[Scan],
        surveyed_aps: &[ApIndex],
        rng: &mut SeededRng,
    ) -> Vec<ApIndex> {
        let injected: Vec<Reading> = match self {
            Self::Random => {
                let cloned_aps = surveyed_aps.sample(rng, strength).copied().collect_vec();
                cloned_aps
                    .into_iter()
                    .map(|ap| Reading { ap, dbm: rng.random_range(-70..=-30) })
                    .collect()
            }
            Self::Replay => {
                let source = select_replay_source(scan, survey_scans, rng);
                let source_readings = source.map_or(&[][..], |source| &source.readings);
                source_readings.sample(rng, strength).copied().collect()
            }
            Self::Silent => {
                let fallback = scan.readings.choose(rng).copied();
                scan.readings.retain(|_| rng.random_range(0..100) >= strength);
                scan.readings.extend(fallback.filter(|_| scan.readings.is_empty()));
                Vec::new()
            }
        };
        // An injected reading replaces the genuine reading of the same AP.
        let readings_by_ap: BTreeMap<ApIndex, Reading> =
            scan.readings.iter().chain(&injected).map(|&reading| (reading.ap, reading)).collect();
        scan.readings = readings_by_ap.into_values().collect();
        injected.iter().map(|reading| reading.ap).collect()
    }
}

fn select_replay_source<'a>(
    target: &Scan,
    survey_scans: &'a [Scan],
    rng: &mut SeededRng,
) -> Option<&'a Scan> {
    let candidates =
        (0..REPLAY_CANDIDATE_COUNT).filter_map(|_| survey_scans.choose(rng)).collect_vec();
    let in_other_building =
        candidates.iter().find(|scan| scan.location.building != target.location.building);
    let farthest =
        candidates.iter().max_by_key(|scan| scan.location.distance_m(&target.location).to_bits());
    in_other_building.or(farthest).copied()
}
