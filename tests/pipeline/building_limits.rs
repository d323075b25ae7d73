//! Phones outside the building or in a pocket, and the radius on a site that has lost APs.

use itertools::Itertools;
use rssentry::site::{Location, Scan};
use rssentry::wire::PositionStatus;

use crate::support::*;

/// Weakens each reading by `loss_db`, and removes those that no AP receives any more.
fn attenuate_scans(mut scans: Vec<Scan>, loss_db: i8) -> Vec<Scan> {
    scans.retain_mut(|scan| {
        scan.readings.retain_mut(|reading| {
            reading.dbm -= loss_db;
            reading.dbm >= -88
        });
        !scan.readings.is_empty()
    });
    scans
}

/// Replays 20 walks along the hall at `y`. Returns the fraction of `ok` positions, and the entry count.
fn replay_walks(y: f64, loss_db: i8) -> (f64, usize) {
    let waypoints =
        [(0.0, 4.0), (70.0, 92.0)].map(|(time_s, x)| (time_s, Location { y, ..to_location(0, x) }));
    let outputs = (0..20).map(|seed| {
        let scans = simulate_walk(&waypoints, 2000, &mut create_test_rng(seed));
        replay_scans(&[&attenuate_scans(scans, loss_db)])
    });
    let outputs = outputs.collect_vec();
    let statuses =
        outputs.iter().flat_map(|output| output.iter_positions()).map(|it| it.status).collect_vec();
    assert!(statuses.len() > 200);
    let ok_count = statuses.iter().filter(|&&status| status == PositionStatus::Ok).count();
    let visit_starts =
        outputs.iter().map(|output| output.iter_zone_events().unique_by(|it| it.since).count());
    (ok_count as f64 / statuses.len() as f64, visit_starts.sum())
}

#[test]
fn passers_by_behind_a_wall_are_not_placed() {
    let (ok_fraction, entry_count) = replay_walks(-20.0, 6);
    assert!(ok_fraction <= 0.1 && entry_count <= 2, "{ok_fraction}, {entry_count} entries");
}

#[test]
fn phone_in_a_pocket_is_still_placed() {
    for (loss_db, min_ok_fraction) in [(10, 0.99), (15, 0.95), (20, 0.75)] {
        let (ok_fraction, entry_count) = replay_walks(12.0, loss_db);
        assert!(
            ok_fraction >= min_ok_fraction && entry_count >= 60,
            "{loss_db} dB: {ok_fraction}, {entry_count} entries"
        );
    }
}

#[test]
fn radius_widens_when_aps_are_gone() {
    let waypoints = [(0.0, to_location(0, 4.0)), (300.0, to_location(0, 92.0))];
    let mut scans = simulate_walk(&waypoints, 2000, &mut create_test_rng(1));
    let [before_m, after_m] = [false, true].map(|has_drifted| {
        for scan in &mut scans {
            scan.readings.retain(|reading| !has_drifted || reading.ap % 5 >= 2);
        }
        let output = replay_scans(&[&scans]);
        let measure = |scan: &Scan| {
            let position = output.find_position_at(scan.ts_or_zero());
            let error_m = (position.x? - scan.location.x).hypot(position.y? - scan.location.y);
            Some((error_m, f64::from(position.radius_m?)))
        };
        let samples = scans.iter().filter_map(measure).collect_vec();
        let within_count = samples.iter().filter(|(error_m, radius_m)| error_m <= radius_m).count();
        assert!(within_count >= scans.len() * 9 / 10);
        samples.iter().map(|(_, radius_m)| radius_m).sum::<f64>() / samples.len() as f64
    });
    assert!(after_m > 1.6 * before_m, "{before_m} m, then {after_m} m");
}
