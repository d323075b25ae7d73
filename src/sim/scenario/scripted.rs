//! A fixed scenario of 130 seconds: three visitors and one parked MAC spoofer.

use itertools::Itertools;

use crate::sim::feed::Feed;
use crate::sim::{EXHIBITS, Exhibition, START_MS, create_rng};
use crate::site::Scan;
use crate::wire::{Millis, Record};

pub struct ScriptedScenario {
    /// Grouped by visitor.
    pub genuine_scans: Vec<Scan>,
    /// The genuine scans followed by the fakes.
    all_scans: Vec<Scan>,
}

impl ScriptedScenario {
    /// This visitor walks from the heron to the falcon, while the attacker is at the eagle.
    pub const VICTIM_PHONE: &str = "visitor-1";

    pub fn new(venue: &Exhibition) -> Self {
        let rng = &mut create_rng(1, "afternoon");
        // Each stop is a time in seconds after `START_MS` and an index of `EXHIBITS`.
        let mut simulate_tour = |phone, stops: &[(Millis, usize)], period_ms| {
            let route = stops.iter().map(|&(offset_s, exhibit_index)| {
                (START_MS + offset_s * 1000, EXHIBITS[exhibit_index].1)
            });
            venue.simulate_walk(phone, &route.collect_vec(), period_ms, rng)
        };
        let genuine_scans = [
            simulate_tour(Self::VICTIM_PHONE, &[(0, 2), (40, 2), (70, 3), (130, 3)], 5000),
            simulate_tour(
                "visitor-2",
                &[(1, 4), (20, 4), (45, 5), (80, 5), (105, 6), (130, 6)],
                3000,
            ),
            simulate_tour("visitor-3", &[(2, 1), (60, 1), (90, 0), (130, 0)], 8000),
        ]
        .concat();
        let fake_scans = simulate_tour(Self::VICTIM_PHONE, &[(27, 0), (110, 0)], 900);
        let all_scans = genuine_scans.iter().cloned().chain(fake_scans).collect();
        Self { genuine_scans, all_scans }
    }

    pub fn count_fakes(&self) -> usize {
        self.all_scans.len() - self.genuine_scans.len()
    }

    /// Builds the genuine and fake tuples, in time order. There are no heartbeats.
    pub fn build_records<'a>(&'a self, venue: &'a Exhibition) -> Vec<Record<'a>> {
        Feed { venue, faults: &[] }.build_records(&self.all_scans, [])
    }
}
