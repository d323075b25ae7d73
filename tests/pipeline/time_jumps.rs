//! Records that are dated minutes ahead of their phone's other records.

use itertools::Itertools;
use rssentry::engine::{Engine, Settings, WallTime};
use rssentry::site::Scan;
use rssentry::wire::{DAY_MS, Event, Millis, Record};

use crate::support::*;

/// A record with its arrival time.
type Arrival<'a> = (Millis, Record<'a>);
type EngineAction<'a> = &'a dyn Fn(&mut Engine);
type RecordBuilder = for<'a> fn(&[&'a [Scan]]) -> Vec<Record<'a>>;

const RECORD_BUILDERS: [RecordBuilder; 2] = [build_tuple_records, build_reading_records];

fn arrive_on_time(records: Vec<Record<'_>>) -> Vec<Arrival<'_>> {
    records.into_iter().map(|record| (record.ts(), record)).collect()
}

fn simulate_scan(time_s: f64, x: f64) -> Vec<Scan> {
    simulate_stay(to_location(0, x), time_s, time_s + 0.5, 1000, &mut create_test_rng(1))
}

/// Runs without a wall clock if `lag_ms` is `None`, and otherwise with one that is this far ahead.
fn push_arrivals(engine: &mut Engine, arrivals: &[Arrival<'_>], lag_ms: Option<Millis>) {
    for (arrival_ms, record) in arrivals {
        lag_ms.inspect(|lag_ms| engine.set_wall_time(WallTime(arrival_ms + lag_ms)));
        engine.push(record).unwrap();
    }
}

fn count_positions(engine: &mut Engine) -> usize {
    engine.flush();
    engine.drain().events.filter(|event| matches!(event, Event::Position(_))).count()
}

#[test]
fn transmission_dated_minutes_ahead_changes_no_event() {
    let rng = &mut create_test_rng(1);
    let victim = simulate_stay(to_location(0, 10.0), 0.1, 120.0, 5000, rng);
    let attacker = simulate_stay(to_location(0, 80.0), 22.5, 120.0, 2000, rng);
    let cases = RECORD_BUILDERS.into_iter().cartesian_product([300.0, 1800.0]);
    for ((build_records, jump_s), lag_ms) in cases.cartesian_product([None, Some(0), Some(DAY_MS)])
    {
        let records = build_records(&[&victim, &attacker]);
        let expected = replay_records(Settings::default(), &records);
        assert_eq!(expected.count_opened_alerts(), 1);

        let future_scan = simulate_scan(71.5 + jump_s, 80.0);
        // A duplicate does not confirm the jump.
        let future_records = build_records(&[&future_scan, &future_scan]);
        let mut arrivals = arrive_on_time(records);
        arrivals.extend(future_records.iter().map(|it| (to_timestamp(71.5), it.clone())));
        arrivals.sort_by_key(|&(arrival_ms, _)| arrival_ms);
        let mut engine = create_engine(Settings::default());
        push_arrivals(&mut engine, &arrivals, lag_ms);

        let counts = engine.counts();
        assert_eq!(counts.late, future_records.len() as u64);
        assert_eq!((counts.sum_records(), engine.skewed_ap_count()), (arrivals.len() as u64, 0));
        assert_eq!(finish_replay(&mut engine).events, expected.events);
    }
}

#[test]
fn phone_that_returns_on_a_live_feed_is_located_without_delay() {
    let [first, second] = [0.0, 300.0].map(|time_s| simulate_scan(time_s, 10.0));
    for lag_ms in [0, DAY_MS, -600_000] {
        let mut engine = create_engine(Settings::default());
        let arrivals = arrive_on_time(build_tuple_records(&[&first, &second]));
        push_arrivals(&mut engine, &arrivals, Some(lag_ms));
        assert_eq!(count_positions(&mut engine), 2, "lag {lag_ms} ms");
    }
}

#[test]
fn held_tuple_survives_a_restart_and_is_released_when_time_reaches_it() {
    let [first, held, later] = [0.0, 1800.0, 1805.0].map(|time_s| simulate_scan(time_s, 10.0));
    let records = build_tuple_records(&[&first, &held, &later]);
    let heartbeat = Record::Heartbeat { ap: "AP01".into(), ts: records[2].ts() };
    let mut other_phone_scan = later.clone();
    other_phone_scan[0].phone = "other".into();
    let other_phone_record = &build_tuple_records(&[&other_phone_scan])[0];
    let confirmations: [(EngineAction<'_>, usize); 5] = [
        (&|engine| engine.push(&records[2]).unwrap(), 2),
        (&|engine| engine.push(other_phone_record).unwrap(), 2),
        (&|engine| (0..256).for_each(|_| engine.push(&heartbeat).unwrap()), 1),
        (&|engine| engine.tick(WallTime(records[1].ts())), 1),
        (&Engine::finish, 1),
    ];
    for (index, (confirm, expected_count)) in confirmations.into_iter().enumerate() {
        let mut engine = create_engine(Settings::default());
        records[..2].iter().for_each(|record| engine.push(record).unwrap());
        assert_eq!((count_positions(&mut engine), engine.counts().pending), (1, 1));

        let mut restored_engine = create_engine(Settings::default());
        assert!(restored_engine.restore_states(engine.snapshot_states()).is_empty());
        // The phone's timeout passes.
        let early_heartbeat = Record::Heartbeat { ap: "AP01".into(), ts: to_timestamp(1000.0) };
        (0..256).for_each(|_| restored_engine.push(&early_heartbeat).unwrap());
        assert_eq!(count_positions(&mut restored_engine), 0);
        confirm(&mut restored_engine);
        assert_eq!(count_positions(&mut restored_engine), expected_count, "confirmation {index}");
        assert_eq!(restored_engine.counts().pending, 0);
    }
}

#[test]
fn repeated_stale_tuple_does_not_refute_a_jump() {
    let [first, second] = [0.0, 300.0].map(|time_s| simulate_scan(time_s, 10.0));
    let records = build_tuple_records(&[&first, &second]);
    let with_stale = [0, 1, 0].map(|index| records[index].clone()).into_iter().collect_vec();
    let [actual, expected] =
        [with_stale, records].map(|it| replay_records(Settings::default(), &it));
    assert_eq!(actual.events, expected.events);
    assert_eq!(actual.iter_positions().count(), 2);
}

#[test]
fn burst_beyond_the_wall_clock_does_not_confirm_itself() {
    let rng = &mut create_test_rng(1);
    let victim = simulate_stay(to_location(0, 10.0), 0.1, 120.0, 5000, rng);
    let attacker = simulate_stay(to_location(0, 80.0), 22.5, 120.0, 2000, rng);
    let records = build_tuple_records(&[&victim, &attacker]);
    let expected = replay_records(Settings::default(), &records);
    let mut arrivals = arrive_on_time(records);
    let future_scans = simulate_stay(to_location(0, 80.0), 1871.0, 1876.0, 1000, rng);
    let future_records = build_tuple_records(&[&future_scans]);
    arrivals.extend(future_records.into_iter().map(|record| (to_timestamp(71.5), record)));
    arrivals.sort_by_key(|&(arrival_ms, _)| arrival_ms);
    let mut engine = create_engine(Settings::default());
    push_arrivals(&mut engine, &arrivals, Some(0));
    assert_eq!(finish_replay(&mut engine).events, expected.events);
}

#[test]
fn first_tuple_from_a_fast_clock_does_not_pin_the_position() {
    let location = to_location(0, 10.0);
    for_each_seed(5, |rng| {
        for jump_s in [120.0, 300.0] {
            let future_scan = simulate_scan(jump_s, 80.0);
            let scans = simulate_stay(location, 0.0, 100.0, 1000, rng);
            let records =
                [&future_scan, &scans].map(|scans| build_tuple_records(&[scans])).concat();
            let output = replay_records(Settings::default(), &records);
            let correct_count =
                output.iter_positions().filter(|it| is_ok_near(it, location)).count();
            assert_eq!(correct_count, scans.len());
        }
    });
}
