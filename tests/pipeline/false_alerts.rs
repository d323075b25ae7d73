//! Legitimate phones that resemble MAC spoofing and must raise no alert.

use itertools::{Itertools, iproduct};
use rand::RngExt;
use rssentry::sim::SeededRng;
use rssentry::site::Scan;
use rssentry::wire::PositionStatus;

use crate::support::*;

const SEED_COUNT: u64 = 20;

/// Asserts that `scans` raise no alert, and that the final position is correct.
#[track_caller]
fn assert_tracked_without_alert(scans: &[Scan]) {
    let output = replay_scans(&[scans]);
    assert_eq!(output.iter_alerts().count(), 0);
    let last_scan = scans.last().unwrap();
    let position = output.find_position_at(last_scan.ts_or_zero());
    assert_eq!(position.status, PositionStatus::Ok);
    assert!(is_near(position, last_scan.location));
}

#[test]
fn floor_change_by_elevator_raises_no_alert() {
    for_each_seed(SEED_COUNT, |rng| {
        for interval_ms in [1000, 5000] {
            let lower_scans = simulate_stay(to_location(0, 48.0), 0.0, 30.0, interval_ms, rng);
            let upper_scans = simulate_stay(to_location(1, 48.0), 35.0, 70.0, interval_ms, rng);
            assert_tracked_without_alert(&[lower_scans, upper_scans].concat());
        }
    });
}

#[test]
fn running_speed_raises_no_alert() {
    let waypoints = [(0.0, 6.0), (30.0, 6.0), (47.0, 90.0), (80.0, 90.0)]
        .map(|(time_s, x)| (time_s, to_location(0, x)));
    for_each_seed(SEED_COUNT, |rng| {
        for interval_ms in [1000, 3000, 8000] {
            assert_tracked_without_alert(&simulate_walk(&waypoints, interval_ms, rng));
        }
    });
}

#[test]
fn bursts_of_frames_raise_no_alert() {
    for_each_seed(SEED_COUNT, |rng| {
        for (interval_ms, burst_s) in [(20, 0.6), (1000, 10.0)] {
            let mut scans = simulate_stay(to_location(0, 10.0), 0.0, 60.0, 30_000, rng);
            for (start_s, x) in [(90.0, 10.0), (130.0, 45.0), (170.0, 80.0)] {
                let end_s = start_s + burst_s;
                scans.extend(simulate_stay(to_location(0, x), start_s, end_s, interval_ms, rng));
            }
            assert_tracked_without_alert(&scans);
        }
    });
}

#[test]
fn new_location_after_a_long_gap_raises_no_alert() {
    for_each_seed(SEED_COUNT, |rng| {
        for gap_s in [150.0, 400.0, 3600.0] {
            let before = simulate_stay(to_location(0, 12.0), 0.0, 30.0, 2000, rng);
            let after = simulate_stay(to_location(1, 84.0), 30.0 + gap_s, 60.0 + gap_s, 2000, rng);
            let accuracy = replay_scans(&[&before, &after]).compute_accuracy(&after);
            assert!(accuracy > 0.9, "accuracy {accuracy} after a gap of {gap_s} s");
            assert_tracked_without_alert(&[before, after].concat());
        }
    });
}

#[test]
fn stationary_phone_with_noisy_rss_raises_no_alert() {
    assert_passes_on_most_seeds(|rng| {
        let location = to_location(0, rng.random_range(5.0..90.0));
        let mut scans = simulate_stay(location, 0.0, 900.0, 1000, rng);
        for scan in &mut scans {
            scan.readings.retain(|_| rng.random_bool(0.7));
            for reading in &mut scan.readings {
                reading.dbm += rng.random_range(-10..=10);
            }
        }
        replay_scans(&[&scans]).iter_alerts().count() == 0
    });
}

#[test]
fn track_recovers_from_one_outlier_within_three_tuples() {
    for_each_seed(SEED_COUNT, |rng| {
        for (interval_ms, outlier_index) in iproduct!([1000, 5000, 30_000], [0, 1, 5]) {
            let end_s = 12.0 * interval_ms as f64 / 1000.0;
            let mut scans = simulate_stay(to_location(0, 84.0), 0.0, end_s, interval_ms, rng);
            let outlier_ts = scans[outlier_index].ts_or_zero();
            scans[outlier_index] =
                EXHIBITION.simulate_scan(PHONE_ID, outlier_ts, to_location(1, 12.0), rng);
            let output = replay_scans(&[&scans]);
            let case = format!("interval {interval_ms} ms, outlier at index {outlier_index}");
            assert_eq!(output.iter_alerts().count(), 0, "{case}");
            assert_eq!(output.compute_accuracy(&scans[outlier_index + 3..]), 1.0, "{case}");
        }
    });
}

/// The two signal modes form two tracks, of which one then follows the phone.
#[test]
fn phone_with_two_signal_modes_raises_no_alert_when_it_moves() {
    for_each_seed(2 * SEED_COUNT, |rng| {
        let mut scans = simulate_stay(to_location(0, 12.0), 0.0, 90.0, 3000, rng);
        let offsets_db = EXHIBITION.ap_indices().map(|_| rng.random_range(-10..=10)).collect_vec();
        for reading in scans.iter_mut().step_by(2).flat_map(|scan| &mut scan.readings) {
            reading.dbm += offsets_db[usize::from(reading.ap)];
        }
        scans.extend(simulate_stay(to_location(0, 40.0), 96.0, 180.0, 3000, rng));
        assert_tracked_without_alert(&scans);
    });
}

#[test]
fn cached_scans_of_a_walker_raise_no_alert_and_are_not_dropped() {
    for_each_seed(SEED_COUNT, |rng| {
        let waypoints = [(0.0, 6.0), (65.0, 90.0), (130.0, 6.0), (195.0, 90.0)]
            .map(|(time_s, x)| (time_s, to_location(0, x)));
        // The OS scans every 30 s, and repeats the result every 5 s.
        let scans = iproduct!(simulate_walk(&waypoints, 30_000, rng), 0..6)
            .map(|(scan, index)| Scan { ts: Some(scan.ts_or_zero() + 5000 * index), ..scan })
            .collect_vec();
        let output = replay_scans(&[&scans]);
        assert_eq!(output.iter_alerts().count(), 0);
        let accuracy = output.compute_accuracy(&scans);
        assert!(accuracy >= 0.9, "accuracy {accuracy}");
    });
}

/// Asserts that a stationary phone is tracked while `select_mode` chooses, by scan index, among
/// three signal modes. Each mode has a gain, and at each AP an offset of up to `max_offset_db`.
#[track_caller]
fn assert_modes_are_one_phone(
    gains_db: [i8; 3],
    max_offset_db: i8,
    select_mode: impl Fn(usize, &mut SeededRng) -> usize,
) {
    for_each_seed(SEED_COUNT, |rng| {
        let offsets_db = gains_db.map(|gain_db| {
            let sample_offset = |_| gain_db + rng.random_range(-max_offset_db..=max_offset_db);
            EXHIBITION.ap_indices().map(sample_offset).collect_vec()
        });
        let location = to_location(0, rng.random_range(5.0..90.0));
        let mut scans = simulate_stay(location, 0.0, 200.0, 1000, rng);
        for (index, scan) in scans.iter_mut().enumerate().skip(20) {
            let mode_offsets_db = &offsets_db[select_mode(index, rng)];
            for reading in &mut scan.readings {
                reading.dbm += mode_offsets_db[usize::from(reading.ap)];
            }
            scan.readings.retain(|reading| reading.dbm >= -88);
        }
        let output = replay_scans(&[&scans]);
        assert_eq!(output.iter_alerts().count(), 0);
        let accuracy = output.compute_accuracy(&scans);
        assert!(accuracy >= 0.9, "accuracy {accuracy}");
    });
}

#[test]
fn turning_raises_no_alert() {
    assert_modes_are_one_phone([0; 3], 7, |index, _| index / 15 % 3);
}

#[test]
fn alternating_transmit_power_raises_no_alert() {
    assert_modes_are_one_phone([0, -10, 0], 0, |index, _| index % 2);
}

#[test]
fn channel_hopping_raises_no_alert() {
    assert_modes_are_one_phone([0; 3], 5, |_, rng| rng.random_range(0..3));
}

#[test]
fn second_band_without_a_label_raises_no_alert() {
    assert_modes_are_one_phone([0, -7, 0], 4, |_, rng| rng.random_range(0..2));
}
