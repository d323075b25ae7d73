//! A scenario of whole days, with heartbeats, visitors during opening hours and scheduled faults.

use std::ops::Range;

use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::sim::exhibition::layout::ROOMS_PER_FLOOR;
use crate::sim::feed::{Feed, iter_periodic_times};
use crate::sim::visitor::Visitor;
use crate::sim::{EXHIBITS, Exhibition, Fault, ScheduledFault, SeededRng, Waypoint, create_rng};
use crate::site::{Location, Scan};
use crate::wire::{DAY_MS, MINUTE_MS, Millis, Record};

/// Visitors arrive during these minutes of the day, except on Sundays.
const OPENING_MINUTES: Range<Millis> = 10 * 60..17 * 60;
const SUNDAY_INDEX: Millis = 6;
const SCAN_PERIOD_MS: Millis = 20_000;
const HEARTBEAT_LOSS_PROBABILITY: f64 = 0.01;
const DWELL_RANGE_MS: Range<Millis> = MINUTE_MS..4 * MINUTE_MS;
const ROOM_TRANSIT_MS: Millis = MINUTE_MS / 2;
/// A visitor stands up to this far from an exhibit, on each axis.
const MAX_VIEWING_OFFSET_M: f64 = 8.0;

#[derive(Clone)]
pub struct MultiDayScenario {
    pub day_count: Millis,
    pub visitors_per_day: usize,
    /// `None` simulates a feed without heartbeats.
    pub heartbeat_period_ms: Option<Millis>,
    pub faults: Vec<ScheduledFault>,
    pub seed: u64,
}

impl MultiDayScenario {
    /// The start of day 0: a Monday, 00:00 UTC.
    pub const START_MS: Millis = 1_699_833_600_000;

    pub const fn to_timestamp(day_index: Millis, hour: Millis, minute: Millis) -> Millis {
        Self::START_MS + day_index * DAY_MS + (hour * 60 + minute) * MINUTE_MS
    }

    pub fn without_faults(day_count: Millis, seed: u64) -> Self {
        Self {
            day_count,
            visitors_per_day: 120,
            heartbeat_period_ms: Some(2 * MINUTE_MS),
            faults: Vec::new(),
            seed,
        }
    }

    /// Six of the seven faults must raise an alert. The power increase must not.
    pub fn with_two_weeks_of_faults(seed: u64) -> Self {
        let make_span = |day_index, hour, duration_minutes| {
            Self::to_timestamp(day_index, hour, 0)
                ..Self::to_timestamp(day_index, hour, duration_minutes)
        };
        let (_, falcon) = EXHIBITS[3];
        let (_, kestrel) = EXHIBITS[7];
        let faults = vec![
            (make_span(0, 14, 40), Fault::ApOutage(Exhibition::UPPER_FLOOR_APS)),
            (make_span(4, 0, 24 * 60), Fault::PowerIncrease(9, 10.0)),
            (make_span(8, 12, 60), Fault::ClonedAp(0, kestrel)),
            (make_span(9, 3, 90), Fault::ApOutage(0..16)),
            (make_span(10, 6, 60), Fault::ApOutage(17..18)),
            (make_span(10, 7, 4 * 24 * 60), Fault::MovedAp(17, falcon)),
            (make_span(12, 13, 30), Fault::FeedOutage),
        ];
        Self { faults, ..Self::without_faults(14, seed) }
    }

    /// Simulates every scan that has at least one reading, in time order.
    pub fn simulate_scans(&self, venue: &Exhibition) -> Vec<Scan> {
        let rng = &mut create_rng(self.seed, "visitors");
        let feed = Feed { venue, faults: &self.faults };
        let mut visitors = Vec::new();
        let mut scans = Vec::new();
        let open_days = (0..self.day_count).filter(|day_index| day_index % 7 != SUNDAY_INDEX);
        for (day_index, visitor_number) in open_days.cartesian_product(0..self.visitors_per_day) {
            let arrival_ms = Self::to_timestamp(day_index, 0, rng.random_range(OPENING_MINUTES))
                + rng.random_range(0..MINUTE_MS);
            let phone = format!("visitor-{day_index}-{visitor_number}");
            let route = sample_floor_tour(arrival_ms, rng);
            scans.extend(venue.simulate_walk(&phone, &route, SCAN_PERIOD_MS, rng));
            visitors.push(Visitor { phone, route, scan_phase_ms: arrival_ms });
        }
        scans.iter_mut().for_each(|scan| feed.apply_ap_faults(scan, rng));
        scans.extend(feed.simulate_fake_scans(&visitors, &self.get_time_span(), rng));
        scans.retain(|scan| !scan.readings.is_empty());
        scans.sort_by_key(|scan| scan.ts);
        scans
    }

    /// Builds the tuples of `scans` and every AP's heartbeats, in time order.
    pub fn build_records<'a>(&self, scans: &'a [Scan], venue: &'a Exhibition) -> Vec<Record<'a>> {
        let rng = &mut create_rng(self.seed, "heartbeats");
        let mut heartbeats = Vec::new();
        if let Some(period_ms) = self.heartbeat_period_ms {
            for ap in venue.ap_indices() {
                let phase_ms = Self::START_MS + rng.random_range(0..period_ms);
                let delivered_times =
                    iter_periodic_times(&self.get_time_span(), period_ms, phase_ms)
                        .filter(|_| !rng.random_bool(HEARTBEAT_LOSS_PROBABILITY));
                heartbeats.extend(delivered_times.map(|ts| (ap, ts)));
            }
        }
        Feed { venue, faults: &self.faults }.build_records(scans, heartbeats)
    }

    fn get_time_span(&self) -> Range<Millis> {
        Self::START_MS..Self::to_timestamp(self.day_count, 0, 0)
    }
}

/// Samples a route along one floor, in either direction, with a stop at each exhibit.
fn sample_floor_tour(arrival_ms: Millis, rng: &mut SeededRng) -> Vec<Waypoint> {
    let (exhibits_by_floor, _) = EXHIBITS.as_chunks::<ROOMS_PER_FLOOR>();
    let mut exhibits = *exhibits_by_floor.choose(rng).expect("the exhibition has two floors");
    if rng.random() {
        exhibits.reverse();
    }
    let mut route = Vec::new();
    let mut stop_start_ms = arrival_ms;
    for (_, exhibit) in exhibits {
        let [x, y] = [exhibit.x, exhibit.y]
            .map(|centre| centre + rng.random_range(-MAX_VIEWING_OFFSET_M..MAX_VIEWING_OFFSET_M));
        let stop_end_ms = stop_start_ms + rng.random_range(DWELL_RANGE_MS);
        route.extend([stop_start_ms, stop_end_ms].map(|ts| (ts, Location { x, y, ..exhibit })));
        stop_start_ms = stop_end_ms + ROOM_TRANSIT_MS;
    }
    route
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::MacAttack;

    #[test]
    fn mac_spoofing_adds_fakes_and_leaves_genuine_scans_unchanged() {
        let venue = Exhibition::default();
        let clean =
            MultiDayScenario { visitors_per_day: 2, ..MultiDayScenario::without_faults(1, 1) };
        // The attack ends before the first visitor arrives.
        let attack_span =
            MultiDayScenario::to_timestamp(0, 9, 0)..MultiDayScenario::to_timestamp(0, 9, 13);
        let fault = Fault::MacSpoofing { attack: MacAttack::Parked, victim_index: 1 };
        let attacked = MultiDayScenario { faults: vec![(attack_span, fault)], ..clean.clone() };

        let attacked_scans = attacked.simulate_scans(&venue);
        let (fake_scans, genuine_scans) = attacked_scans.split_at(600);
        assert!(fake_scans.iter().all(|scan| scan.phone == "visitor-0-1"));
        let clean_scans = clean.simulate_scans(&venue);
        itertools::assert_equal(
            genuine_scans.iter().map(|scan| (scan.ts, &scan.readings)),
            clean_scans.iter().map(|scan| (scan.ts, &scan.readings)),
        );
    }
}
