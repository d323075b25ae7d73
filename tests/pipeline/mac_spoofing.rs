//! Detection and filtering of attackers that transmit with a victim's phone ID.

use itertools::Itertools;
use rand::RngExt;
use rssentry::engine::{FilterMode, Settings};
use rssentry::sim::SeededRng;
use rssentry::site::Scan;
use rssentry::wire::{Alert, AlertState, Evidence, MacSpoofing, Millis, PositionStatus};

use crate::support::*;

const SEED_COUNT: u64 = 20;

/// The victim stays at the label `heron`, walks to `falcon`, and stays there.
fn simulate_victim(interval_ms: Millis, rng: &mut SeededRng) -> Vec<Scan> {
    let waypoints = [(0.0, 60.0), (40.0, 60.0), (70.0, 84.0), (130.0, 84.0)];
    simulate_walk(&waypoints.map(|(time_s, x)| (time_s, to_location(0, x))), interval_ms, rng)
}

/// The attacker stays at the label `eagle`.
fn simulate_attacker(
    start_s: f64,
    end_s: f64,
    interval_ms: Millis,
    rng: &mut SeededRng,
) -> Vec<Scan> {
    simulate_stay(to_location(0, 12.0), start_s, end_s, interval_ms, rng)
}

#[track_caller]
fn assert_attack_is_filtered(output: &ReplayOutput, victim: &[Scan], attackers: &[&[Scan]]) {
    assert_eq!(output.count_opened_alerts(), 1);
    let accuracy = output.compute_accuracy(victim);
    assert!(accuracy >= 0.9, "the victim's accuracy is {accuracy}");
    for attacker in attackers {
        assert!(!output.has_ok_position_near(attacker[0].location));
    }
}

fn get_evidence(alert: &Alert) -> &MacSpoofing {
    let Evidence::MacSpoofing(evidence) = &alert.evidence else { panic!("{alert:?}") };
    evidence
}

#[test]
fn alert_opens_with_evidence_and_closes_after_the_attack() {
    for_each_seed(SEED_COUNT, |rng| {
        let victim = simulate_victim(5000, rng);
        let attacker = simulate_attacker(21.5, 110.0, 1000, rng);
        let output = replay_scans(&[&victim, &attacker]);
        assert_attack_is_filtered(&output, &victim, &[&attacker]);

        let alerts: Vec<_> = output.iter_alerts().collect();
        let states: Vec<_> = alerts.iter().map(|alert| alert.state).collect();
        // The alert is updated every 5 s until it includes the last fake.
        let duration_ms = (attacker.last().unwrap().ts_or_zero() - alerts[0].ts) as usize;
        let update_count = duration_ms.div_ceil(5000);
        let updates = vec![AlertState::Updated; update_count];
        assert_eq!(states, [vec![AlertState::Open], updates, vec![AlertState::Closed]].concat());
        let closed = alerts[alerts.len() - 1];
        for alert in &alerts {
            assert_eq!(alert.id, alerts[0].id);
            assert_eq!(alert.phone.as_deref(), Some(PHONE_ID));
        }
        assert!((attacker[2].ts_or_zero()..=attacker[4].ts_or_zero()).contains(&alerts[0].ts));
        assert_eq!(closed.ts, attacker.last().unwrap().ts_or_zero() + 180_000);

        let evidence = get_evidence(alerts[0]);
        assert_eq!(&*evidence.victim.location.position_id, "heron");
        assert_eq!(evidence.victim.ts, to_timestamp(20.0));
        assert_eq!(&*evidence.attacker.location.position_id, "eagle");
        assert_eq!(evidence.attacker.ts, to_timestamp(21.5));
        let distance_m = evidence.distance_m.unwrap();
        assert!((evidence.implied_speed_mps.unwrap() - distance_m / 1.5).abs() < 0.02);
        assert!((40.0..56.0).contains(&distance_m));
        assert!(evidence.victim_known);
        assert_eq!(get_evidence(closed).fake_tuples as usize, attacker.len());
    });
}

#[test]
fn position_is_contested_if_the_attacker_transmits_first() {
    for_each_seed(SEED_COUNT, |rng| {
        let attacker = simulate_attacker(-1.3, 130.0, 2000, rng);
        let output = replay_scans(&[&simulate_victim(5000, rng), &attacker]);
        assert_eq!(output.count_opened_alerts(), 1);
        let alert = output.iter_alerts().next().unwrap();
        assert!((to_timestamp(0.0)..=to_timestamp(15.0)).contains(&alert.ts));
        assert!(!get_evidence(alert).victim_known);
        for time_s in 5..130 {
            let position = output.find_position_at(to_timestamp(time_s.into()));
            assert_eq!(position.status, PositionStatus::Contested, "at {time_s} s");
        }
    });
}

#[test]
fn attacker_is_not_accepted_after_the_victim_leaves() {
    for_each_seed(SEED_COUNT, |rng| {
        for interval_ms in [1000, 5000, 45_000] {
            let attacker = simulate_attacker(21.5, 1800.0, interval_ms, rng);
            let output = replay_scans(&[&simulate_victim(5000, rng), &attacker]);
            assert_eq!(output.count_opened_alerts(), 1);
            assert!(!output.has_ok_position_near(to_location(0, 12.0)));
            assert!(output.iter_alerts().last().unwrap().ts > to_timestamp(1800.0));
        }
    });
}

#[test]
fn victim_is_tracked_through_the_former_location_of_an_attacker() {
    for_each_seed(10, |rng| {
        let waypoints = [(0.0, 12.0), (100.0, 12.0), (148.0, 60.0), (170.0, 60.0), (206.0, 24.0)]
            .map(|(time_s, x)| (time_s, to_location(0, x)));
        let victim = simulate_walk(&waypoints, 3000, rng);
        let attacker = simulate_stay(to_location(0, 60.0), 20.5, 65.0, 900, rng);
        let output = replay_scans(&[&victim, &attacker]);
        assert_eq!(output.count_opened_alerts(), 1);
        assert!(output.compute_accuracy(&victim[33..]) >= 0.95);
    });
}

#[test]
fn attacker_that_starts_at_the_victim_is_detected_once_they_diverge() {
    let origin = to_location(0, 84.0);
    let destination = to_location(0, 12.0);
    for_each_seed(SEED_COUNT, |rng| {
        for (interval_ms, arrival_s) in [(300, 40.0), (1000, 120.0), (4000, 300.0)] {
            let victim = simulate_stay(origin, 0.0, 400.0, 5000, rng);
            let waypoints = [(21.7, origin), (arrival_s, destination), (400.0, destination)];
            let output = replay_scans(&[&victim, &simulate_walk(&waypoints, interval_ms, rng)]);
            assert_eq!(output.count_opened_alerts(), 1, "interval {interval_ms} ms");
            let opened_ms = output.iter_alerts().next().unwrap().ts;
            assert!((to_timestamp(22.0)..to_timestamp(arrival_s + 10.0)).contains(&opened_ms));
            let is_hijacked = output
                .iter_positions()
                .any(|position| position.ts >= opened_ms && is_ok_near(position, destination));
            assert!(!is_hijacked, "interval {interval_ms} ms");
        }
    });
}

#[test]
fn fakes_with_future_timestamps_do_not_make_the_victim_tuples_late() {
    for_each_seed(SEED_COUNT, |rng| {
        let victim = simulate_victim(5000, rng);
        let attacker = simulate_attacker(24.5, 130.0, 1000, rng);
        let mut records = build_tuple_records(&[&victim, &attacker]);
        // Only the victim transmits on whole seconds. Each fake arrives 4 s before its timestamp.
        records.sort_by_key(|record| record.ts() - if record.ts() % 1000 == 0 { 0 } else { 4000 });
        let output = replay_records(Settings::default(), &records);
        assert_eq!(output.iter_verdicts().count(), records.len());
        assert_eq!(output.count_opened_alerts(), 1);
    });
}

#[test]
fn two_attackers_open_one_alert() {
    for_each_seed(SEED_COUNT, |rng| {
        let victim = simulate_victim(5000, rng);
        let first_attacker = simulate_attacker(21.5, 130.0, 1000, rng);
        let second_attacker = simulate_stay(to_location(1, 30.0), 26.2, 130.0, 1500, rng);
        let output = replay_scans(&[&victim, &first_attacker, &second_attacker]);
        assert_attack_is_filtered(&output, &victim, &[&first_attacker, &second_attacker]);
    });
}

#[test]
fn attacker_with_the_same_interval_as_the_victim_is_filtered() {
    for_each_seed(SEED_COUNT, |rng| {
        for interval_ms in [2000, 10_000] {
            let victim = simulate_victim(interval_ms, rng);
            let start_s = 20.0 + interval_ms as f64 / 2000.0;
            let attacker = simulate_attacker(start_s, 130.0, interval_ms, rng);
            assert_attack_is_filtered(&replay_scans(&[&victim, &attacker]), &victim, &[&attacker]);
        }
    });
}

#[test]
fn victim_is_tracked_under_1000_fakes_per_second() {
    for_each_seed(2, |rng| {
        let victim = simulate_victim(5000, rng);
        let attacker = simulate_attacker(21.5, 90.0, 1, rng);
        assert_attack_is_filtered(&replay_scans(&[&victim, &attacker]), &victim, &[&attacker]);
    });
}

#[test]
fn victim_and_attacker_readings_of_one_instant_are_separated() {
    assert_passes_on_most_seeds(|rng| {
        let waypoints = [(0.0, to_location(0, 78.0)), (130.0, to_location(0, 92.0))];
        let victim = simulate_walk(&waypoints, 5000, rng);
        let attacker = simulate_stay(to_location(1, 8.0), 20.0, 130.0, 5000, rng);
        let records = build_reading_records(&[&victim, &attacker]);
        let output = replay_records(Settings::default(), &records);
        // A repeated AP splits an instant into two tuples, a millisecond apart.
        let seconds = output.iter_verdicts().map(|verdict| verdict.ts / 1000).dedup();
        assert_eq!(seconds.count(), victim.len());
        output.count_opened_alerts() == 1
            && output.compute_accuracy(&victim) >= 0.9
            && !output.has_ok_position_near(attacker[0].location)
    });
}

#[test]
fn flag_only_mode_alerts_and_drops_no_tuple() {
    for_each_seed(3, |rng| {
        let victim = simulate_victim(5000, rng);
        let attacker = simulate_attacker(21.5, 110.0, 1000, rng);
        let settings = Settings { mac_filter: FilterMode::FlagOnly, ..Settings::default() };
        let output = replay_records(settings, &build_tuple_records(&[&victim, &attacker]));
        assert_eq!(output.count_opened_alerts(), 1);
        assert_eq!(output.iter_positions().count(), victim.len() + attacker.len());
        assert_eq!(output.iter_verdicts().filter(|verdict| verdict.fake).count(), attacker.len());
        for fake in &attacker {
            assert!(is_near(output.find_position_at(fake.ts_or_zero()), fake.location));
        }
    });
}

#[test]
fn attacker_hijacks_the_position_if_the_filter_is_off() {
    let rng = &mut create_test_rng(1);
    let victim = simulate_victim(5000, rng);
    let attacker = simulate_attacker(21.5, 110.0, 1000, rng);
    let settings = Settings { mac_filter: FilterMode::Off, ..Settings::default() };
    let output = replay_records(settings, &build_tuple_records(&[&victim, &attacker]));
    assert!(output.has_ok_position_near(to_location(0, 12.0)));
    assert_eq!(output.count_opened_alerts(), 0);
}

#[test]
fn attacker_in_the_next_room_is_filtered_at_any_rate() {
    for_each_seed(10, |rng| {
        for interval_ms in [170, 1100] {
            let victim = simulate_stay(to_location(0, 36.0), 0.0, 120.0, 1000, rng);
            let attacker = simulate_stay(to_location(0, 56.0), 30.4, 120.0, interval_ms, rng);
            assert_attack_is_filtered(&replay_scans(&[&victim, &attacker]), &victim, &[&attacker]);
        }
    });
}

#[test]
fn last_fakes_of_a_burst_are_reported_within_5_s() {
    for_each_seed(4, |rng| {
        // The victim either goes on transmitting, or leaves the update to the timer.
        for victim_end_s in [23.0, 60.0] {
            let victim = simulate_stay(to_location(0, 60.0), 0.0, victim_end_s, 1000, rng);
            let attacker = simulate_attacker(20.3, 24.0, 200, rng);
            let output = replay_scans(&[&victim, &attacker]);
            let [opened, updated, _closed] = output.iter_alerts().collect::<Vec<_>>()[..] else {
                panic!("expected three alerts in {:?}", output.events);
            };
            assert_eq!((updated.state, updated.ts), (AlertState::Updated, opened.ts + 5000));
            assert_eq!(get_evidence(updated).fake_tuples as usize, attacker.len());
        }
    });
}

#[test]
fn distant_attacker_is_not_accepted_while_the_victim_sleeps() {
    for_each_seed(SEED_COUNT, |rng| {
        let victim = [(0.0, 30.0), (150.0, 170.0)]
            .map(|(start_s, end_s)| simulate_stay(to_location(0, 84.0), start_s, end_s, 1000, rng))
            .concat();
        let attacker = simulate_attacker(32.5, 170.0, 700, rng);
        assert_attack_is_filtered(&replay_scans(&[&victim, &attacker]), &victim, &[&attacker]);
    });
}

#[test]
fn alert_stays_open_and_current_while_the_victim_sleeps_for_minutes() {
    for_each_seed(4, |rng| {
        let victim = [(0.0, 30.0), (400.0, 420.0)]
            .map(|(start_s, end_s)| simulate_stay(to_location(0, 84.0), start_s, end_s, 1000, rng))
            .concat();
        let attacker = simulate_attacker(30.5, 420.0, 1000, rng);
        let output = replay_scans(&[&victim, &attacker]);
        assert_attack_is_filtered(&output, &victim, &[&attacker]);
        let alerts = output.iter_alerts().filter(|alert| alert.state != AlertState::Closed);
        let times_ms = alerts.map(|alert| alert.ts).collect_vec();
        assert!(times_ms[0] < to_timestamp(45.0) && times_ms.last() > Some(&to_timestamp(410.0)));
        assert!(times_ms.array_windows().all(|[previous, next]| next - previous <= 10_000));
    });
}

#[test]
fn flood_between_two_tuples_of_the_victim_does_not_pull_its_track_over() {
    for_each_seed(SEED_COUNT, |rng| {
        let victim = simulate_stay(to_location(0, 84.0), 0.0, 121.0, 30_000, rng);
        // The fakes alternate at random between three nearby locations, so no track fits them well.
        let sources =
            [6.0, 14.0, 22.0].map(|x| simulate_stay(to_location(0, x), 32.1, 120.0, 200, rng));
        let attacker = (0..sources[0].len())
            .map(|index| sources[rng.random_range(0..sources.len())][index].clone())
            .collect_vec();
        let output = replay_scans(&[&victim, &attacker]);
        assert_attack_is_filtered(&output, &victim, &sources.each_ref().map(Vec::as_slice));
    });
}

#[test]
fn scattered_fakes_open_an_alert_although_the_victim_is_silent() {
    for_each_seed(SEED_COUNT, |rng| {
        let victim = simulate_stay(to_location(0, 90.0), 0.0, 30.0, 5000, rng);
        let attacker = (0..20)
            .flat_map(|index| {
                let location =
                    to_location(index % 2, [4.0, 60.0, 4.0, 60.0, 60.0][index as usize % 5]);
                let time_s = 31.0 + f64::from(index);
                simulate_stay(location, time_s, time_s + 0.5, 1000, rng)
            })
            .collect_vec();
        assert_attack_is_filtered(&replay_scans(&[&victim, &attacker]), &victim, &[&attacker]);
    });
}
