//! An open-ended scenario that is generated span by span, for the live demo.

use std::ops::Range;

use itertools::iproduct;

use crate::sim::crowd::Crowd;
use crate::sim::feed::{Feed, iter_periodic_times};
use crate::sim::{Exhibition, ScheduledFault, SeededRng, create_rng};
use crate::site::Scan;
use crate::wire::{Millis, Record};

const HEARTBEAT_PERIOD_MS: Millis = 10_000;

pub struct LiveScenario {
    venue: Exhibition,
    crowd: Crowd,
    rng: SeededRng,
    /// The scans of the latest span, which its records borrow from.
    scans: Vec<Scan>,
}

impl LiveScenario {
    pub fn new(venue: Exhibition) -> Self {
        Self { venue, crowd: Crowd::default(), rng: create_rng(1, "live"), scans: Vec::new() }
    }

    /// Simulates the tuples and heartbeats of `span`, in time order. Successive spans must be
    /// contiguous.
    pub fn simulate_span(
        &mut self,
        span: Range<Millis>,
        visitor_count: usize,
        scan_period_ms: Millis,
        faults: &[ScheduledFault],
    ) -> Vec<Record<'_>> {
        let Self { venue, crowd, rng, scans } = self;
        let feed = Feed { venue, faults };
        crowd.update_visitors(span.start, visitor_count, rng);
        scans.clear();
        for visitor in &crowd.visitors {
            for ts in iter_periodic_times(&span, scan_period_ms, visitor.scan_phase_ms) {
                let location = visitor.get_location(ts);
                let mut scan = venue.simulate_scan(&visitor.phone, ts, location, rng);
                feed.apply_ap_faults(&mut scan, rng);
                scans.push(scan);
            }
        }
        scans.extend(feed.simulate_fake_scans(&crowd.visitors, &span, rng));
        let heartbeat_times = iter_periodic_times(&span, HEARTBEAT_PERIOD_MS, 0);
        let heartbeats = iproduct!(heartbeat_times, venue.ap_indices()).map(|(ts, ap)| (ap, ts));
        feed.build_records(scans, heartbeats)
    }
}
