//! Invariants of the engine, checked on random record streams.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::RngExt;
use rssentry::engine::{Engine, Settings};
use rssentry::sim::{SeededRng, sample_log_uniform};
use rssentry::site::Scan;
use rssentry::wire::ZoneChange::{Dwell, Enter, Exit};
use rssentry::wire::{AlertState, Event, Millis, Record};

use crate::support::*;

/// Simulates 40 transmitters with random paths and intervals. Five of them share each phone ID.
fn simulate_random_transmitters(rng: &mut SeededRng) -> Vec<Vec<Scan>> {
    let simulate_transmitter = |index: usize| {
        let floor = rng.random_range(0..2);
        let mut ts = to_timestamp(rng.random_range(0.0..900.0));
        let waypoints = [(); 3].map(|()| {
            ts += rng.random_range(10_000..90_000);
            (ts, to_location(floor, rng.random_range(2.0..94.0)))
        });
        let interval_ms = sample_log_uniform(700.0, 20_000.0, rng) as Millis;
        EXHIBITION.simulate_walk(&format!("phone-{}", index % 8), &waypoints, interval_ms, rng)
    };
    (0..40).map(simulate_transmitter).collect()
}

/// Runs `check` on four random streams of tuples.
fn for_each_tuple_stream(check: impl Fn(&[Record<'_>], &mut SeededRng)) {
    for_each_seed(4, |rng| {
        let transmitters = simulate_random_transmitters(rng);
        check(&build_tuple_records(&transmitters.iter().map(Vec::as_slice).collect_vec()), rng);
    });
}

/// Runs `check` on four random streams, each once as tuples and once as single readings.
fn for_each_stream(check: impl Fn(&[Record<'_>], &mut SeededRng)) {
    for_each_seed(4, |rng| {
        let transmitters = simulate_random_transmitters(rng);
        let transmitters = transmitters.iter().map(Vec::as_slice).collect_vec();
        check(&build_tuple_records(&transmitters), rng);
        check(&build_reading_records(&transmitters), rng);
    });
}

fn group_by_phone(events: Vec<Event>) -> BTreeMap<String, Vec<Event>> {
    let groups = events.into_iter().into_group_map_by(|event| event.partition_key().to_owned());
    groups.into_iter().collect()
}

/// Asserts that calling `after_record` after each record leaves the events of every phone
/// unchanged. `after_record` must append the events that it drains to its second argument.
fn assert_events_unchanged_by(
    records: &[Record<'_>],
    mut after_record: impl FnMut(&mut Engine, &mut Vec<Event>),
) {
    let expected_output = replay_records(Settings::default(), records);
    assert!(expected_output.count_opened_alerts() > 0);
    let mut engine = create_engine(Settings::default());
    let mut events = Vec::new();
    for record in records {
        engine.push(record).unwrap();
        after_record(&mut engine, &mut events);
    }
    events.extend(finish_replay(&mut engine).events);
    let [actual_events, expected_events] = [events, expected_output.events]
        .map(|events| group_by_phone(events).into_values().flatten());
    for (actual, expected) in actual_events.zip_eq(expected_events) {
        assert_eq!(actual, expected);
    }
}

#[test]
fn events_are_independent_of_the_batch_size() {
    for_each_stream(|records, rng| {
        let flush_probability = f64::from(sample_log_uniform(0.01, 1.0, rng));
        assert_events_unchanged_by(records, |engine, _| {
            if rng.random_bool(flush_probability) {
                engine.flush();
            }
        });
    });
}

#[test]
fn snapshot_and_restore_after_any_record_preserve_the_events() {
    for_each_stream(|records, rng| {
        assert_events_unchanged_by(records, |engine, events| {
            if rng.random_ratio(200, records.len() as u32) {
                let mut restored_engine = create_engine(Settings::default());
                assert!(restored_engine.restore_states(engine.snapshot_states()).is_empty());
                events.extend(engine.drain().events);
                *engine = restored_engine;
            }
        });
    });
}

#[test]
fn events_of_a_phone_are_independent_of_other_phones() {
    for_each_stream(|records, _| {
        let phone_records = records
            .iter()
            .filter(|record| record.phone() == Some("phone-0"))
            .cloned()
            .collect_vec();
        let events_by_phone = group_by_phone(replay_records(Settings::default(), records).events);
        let isolated_events = replay_records(Settings::default(), &phone_records).events;
        assert_eq!(isolated_events, events_by_phone["phone-0"]);
    });
}

#[test]
fn positions_and_verdicts_are_independent_of_later_tuples() {
    for_each_tuple_stream(|records, rng| {
        let prefix_length = rng.random_range(100..records.len());
        let partial = replay_records(Settings::default(), &records[..prefix_length]);
        let complete = replay_records(Settings::default(), records);
        assert!(partial.iter_positions().zip(complete.iter_positions()).all(|(a, b)| a == b));
        assert!(partial.iter_verdicts().zip(complete.iter_verdicts()).all(|(a, b)| a == b));
        assert!(partial.iter_verdicts().count() >= 100);
    });
}

#[test]
fn each_tuple_has_one_verdict_and_each_alert_closes() {
    for_each_tuple_stream(|records, _| {
        let output = replay_records(Settings::default(), records);
        let verdict_keys =
            output.iter_verdicts().map(|verdict| (Some(&*verdict.phone), verdict.ts));
        assert!(verdict_keys.eq(records.iter().map(|record| (record.phone(), record.ts()))));
        let position_counts =
            output.iter_positions().map(|position| (&position.phone, position.ts)).counts();
        for verdict in output.iter_verdicts() {
            assert!(verdict.fake || position_counts.contains_key(&(&verdict.phone, verdict.ts)));
        }
        for alerts in output.iter_alerts().into_group_map_by(|alert| &alert.id).values() {
            let [first, updates @ .., last] = &alerts[..] else { panic!("{alerts:?}") };
            assert_eq!((first.state, last.state), (AlertState::Open, AlertState::Closed));
            assert!(updates.iter().all(|alert| alert.state == AlertState::Updated));
        }
    });
}

#[test]
fn each_visit_has_one_enter_and_one_exit() {
    for_each_stream(|records, _| {
        let output = replay_records(Settings::default(), records);
        let visits = output
            .iter_zone_events()
            .into_group_map_by(|event| (&event.phone, &event.zone, event.since));
        assert!(visits.len() > 10);
        for visit in visits.values() {
            let changes = visit.iter().map(|event| event.change).collect_vec();
            assert!(matches!(changes[..], [Enter, Exit] | [Enter, Dwell, Exit]), "{visit:?}");
            assert!(visit.is_sorted_by_key(|event| event.ts), "{visit:?}");
        }
    });
}

#[test]
fn window_is_limited_by_tuples_and_seconds_and_reduces_jitter() {
    let scans = simulate_stay(to_location(0, 30.0), 0.0, 600.0, 2000, &mut create_test_rng(1));
    let replay_with_window = |window_tuples, window_seconds| {
        let settings = Settings { window_tuples, window_seconds, ..Settings::default() };
        replay_records(settings, &build_tuple_records(&[&scans]))
    };
    let measure_jitter_m = |window_tuples| -> f64 {
        let output = replay_with_window(window_tuples, 60);
        let pairs = output.iter_positions().tuple_windows();
        pairs.map(|(a, b)| (a.x.unwrap() - b.x.unwrap()).abs()).sum()
    };
    assert_eq!(replay_with_window(3, 1).events, replay_with_window(1, 60).events);
    assert!(measure_jitter_m(3) < 0.8 * measure_jitter_m(1));
    assert!(measure_jitter_m(8) < measure_jitter_m(3));
}
