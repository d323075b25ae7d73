//! Event-time handling: out-of-order, duplicate and late readings, and AP clock skew.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::RngExt;
use rand::seq::SliceRandom;
use rssentry::engine::{Engine, Settings, Source, WallTime};
use rssentry::sim::{self, START_MS};
use rssentry::site::{ApIndex, Reading};
use rssentry::wire::{DAY_MS, Event, Millis, Record, RecordError};

use crate::support::*;

const SCAN_COUNT: Millis = 40;
const SCAN_INTERVAL_MS: Millis = 5000;
/// APs near the first exhibit, so that every scan includes them.
const NEAR_APS: [ApIndex; 2] = [0, 1];

/// A reading with its timestamp.
type TimedReading = (Millis, Reading);

/// Simulates one phone's scans. The APs of a scan report in random order, within 100 ms.
fn simulate_readings() -> Vec<TimedReading> {
    let rng = &mut sim::create_rng(1, "readings");
    let mut readings = Vec::new();
    for scan_index in 0..SCAN_COUNT {
        let mut scan = simulate_scan_at("p", 0, scan_index * SCAN_INTERVAL_MS, rng);
        scan.readings.shuffle(rng);
        readings.extend((scan.ts_or_zero()..).step_by(3).zip(scan.readings));
    }
    readings
}

fn push_reading(engine: &mut Engine, (ts, reading): TimedReading) {
    engine.push(&sim::build_reading_record("p", ts, reading, &EXHIBITION.aps)).unwrap();
}

fn collect_events(mut engine: Engine) -> Vec<Event> {
    engine.finish();
    engine.drain().events.collect()
}

/// Pushes `readings` into a new engine that has no wall clock, as `replay` does.
fn run_offline(readings: impl IntoIterator<Item = TimedReading>) -> Engine {
    let mut engine = create_engine(Settings::default());
    readings.into_iter().for_each(|reading| push_reading(&mut engine, reading));
    engine
}

/// Pushes each simulated reading at its true wall time, with `get_skew_ms` added to its timestamp.
fn run_with_clock_skew(get_skew_ms: impl Fn(TimedReading) -> Millis) -> Engine {
    let mut engine = create_engine(Settings::default());
    let mut now_ms = START_MS;
    for (ts, reading) in simulate_readings() {
        while now_ms < ts {
            now_ms = ts.min(now_ms + 100);
            engine.tick(WallTime(now_ms));
        }
        engine.set_wall_time(WallTime(now_ms));
        push_reading(&mut engine, (ts + get_skew_ms((ts, reading)), reading));
    }
    engine.tick(WallTime(now_ms + 3000));
    engine
}

#[test]
fn duplicates_and_reordering_within_the_grace_period_do_not_change_events() {
    let rng = &mut sim::create_rng(1, "delays");
    let readings = simulate_readings();
    let duplicated = readings.iter().chain(&readings).copied();
    let engine =
        run_offline(duplicated.sorted_by_cached_key(|(ts, _)| ts + rng.random_range(0..2000)));
    assert_eq!((engine.counts().duplicate, engine.counts().late), (readings.len() as u64, 0));
    assert_eq!(collect_events(engine), collect_events(run_offline(readings)));
}

#[test]
fn reading_after_the_grace_period_is_counted_as_late() {
    let mut readings = simulate_readings();
    let late_reading = readings.remove(100);
    let expected = collect_events(run_offline(readings.clone()));
    readings.insert(160, late_reading);
    let engine = run_offline(readings.clone());
    assert_eq!((engine.counts().late, engine.counts().sum_records()), (1, readings.len() as u64));
    assert_eq!(collect_events(engine), expected);
}

/// Asserts that each scan from `first_scan_index` on yields exactly one position.
///
/// Earlier scans are exempt. Until an AP's skew is estimated, its reading looks like a separate
/// scan if it arrives last with a later timestamp, or first with an earlier one.
#[track_caller]
fn assert_one_tuple_per_scan(first_scan_index: Millis, engine: &mut Engine, context: &str) {
    const BUCKET_MS: Millis = 200;
    let positions = drain_positions(engine);
    let buckets = positions.iter().map(|position| (position.ts - START_MS) / BUCKET_MS);
    let expected = (first_scan_index..SCAN_COUNT)
        .map(|scan_index| scan_index * SCAN_INTERVAL_MS / BUCKET_MS)
        .collect_vec();
    let actual = buckets.skip_while(|&bucket| bucket != expected[0]).collect_vec();
    assert_eq!(actual, expected, "{context}");
}

#[test]
fn estimated_clock_skew_splits_no_tuple() {
    for skew_ms in [2_500, 4_000, 30_000, 1_800_000, -2_500, -4_000, -30_000, -DAY_MS] {
        for skewed_aps in [&NEAR_APS[..1], &NEAR_APS] {
            let mut engine =
                run_with_clock_skew(
                    |(_, reading)| {
                        if skewed_aps.contains(&{ reading.ap }) { skew_ms } else { 0 }
                    },
                );
            let counts = engine.counts();
            let context = format!("APs {skewed_aps:?} skewed by {skew_ms} ms: {counts:?}");
            assert_eq!(
                (engine.skewed_ap_count(), counts.pending, engine.open_alert_count()),
                (skewed_aps.len(), 0, 0),
                "{context}"
            );
            assert!(counts.late <= 5 * skewed_aps.len() as u64, "{context}");
            assert_one_tuple_per_scan(10, &mut engine, &context);
        }
    }
}

#[test]
fn clock_skews_are_state_changes_so_a_restart_changes_no_event() {
    let mut readings = simulate_readings();
    for (ts, reading) in &mut readings {
        *ts -= if reading.ap == NEAR_APS[0] { 30_000 } else { 0 };
    }
    let mut states = BTreeMap::new();
    let mut events = Vec::new();
    let restore_engine = |states: &BTreeMap<_, _>| {
        let mut engine = create_engine(Settings::default());
        engine.enable_change_tracking();
        assert!(engine.restore_states(states).is_empty());
        engine
    };
    for chunk in readings.chunks(7) {
        let mut engine = restore_engine(&states);
        chunk.iter().for_each(|&reading| push_reading(&mut engine, reading));
        let output = engine.drain();
        events.extend(output.events);
        for change in output.state_changes {
            match change.state {
                Some(state) => states.insert(change.key, state),
                None => states.remove(&change.key),
            };
        }
    }
    let engine = restore_engine(&states);
    assert_eq!(engine.skewed_ap_count(), 1);
    events.extend(collect_events(engine));
    assert_eq!(events, collect_events(run_offline(readings)));
}

#[test]
fn next_instance_on_kafka_restores_the_clock_skews() {
    let deployment = Deployment::new();
    let build_line = |(ts, reading): TimedReading| {
        let ts = ts - if reading.ap == NEAR_APS[0] { 30_000 } else { 0 };
        InputLine::from_record(&sim::build_reading_record("p", ts, reading, &EXHIBITION.aps))
    };
    deployment.send_readings(&simulate_readings().into_iter().map(build_line).collect_vec());
    for instance in ["a", "b"] {
        let service = deployment.start_instance(instance);
        wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
        wait_until("the skewed AP", || service.fetch_metric("skewed_aps") == 1);
        service.stop();
    }
}

#[test]
fn skew_estimate_is_cleared_after_the_clock_is_corrected() {
    let mut engine = run_with_clock_skew(|(ts, reading)| {
        let is_skewed = reading.ap == NEAR_APS[0] && ts < START_MS + 100_000;
        if is_skewed { 30_000 } else { 0 }
    });
    assert_eq!(engine.skewed_ap_count(), 0);
    assert_one_tuple_per_scan(30, &mut engine, "after the clock was corrected");
}

#[test]
fn future_timestamp_does_not_advance_the_wall_clock_timer() {
    let mut engine = create_engine(Settings::default());
    let readings = simulate_readings();
    engine.set_wall_time(WallTime(START_MS));
    push_reading(&mut engine, readings[0]);
    push_reading(&mut engine, (START_MS + 60_000, readings[1].1));
    engine.tick(WallTime(START_MS + 2999));
    assert_eq!(engine.counts().tuples, 0);
    engine.tick(WallTime(START_MS + 3000));
    assert_eq!(drain_positions(&mut engine)[0].ts, START_MS);
}

#[test]
fn far_future_record_is_rejected_live_and_makes_nothing_late_offline() {
    let future_record = Record::Tuple {
        phone: "q".into(),
        ts: START_MS + 365 * DAY_MS,
        rss: Vec::new(),
        band: None,
    };
    let mut engine = create_engine(Settings::default());
    for reading in simulate_readings() {
        push_reading(&mut engine, reading);
        engine.push(&future_record).unwrap();
    }
    engine.set_wall_time(WallTime(START_MS));
    assert!(matches!(engine.push(&future_record), Err(RecordError::TsInFuture(_))));
    let mut events = collect_events(engine);
    events.retain(|event| event.partition_key() == "p");
    assert_eq!(events, collect_events(run_offline(simulate_readings())));
}

#[test]
fn source_that_is_a_day_ahead_does_not_advance_the_watermark_of_another() {
    let mut engine = create_engine(Settings::default());
    let future_heartbeat = Record::Heartbeat { ap: "AP01".into(), ts: START_MS + DAY_MS };
    for reading in simulate_readings() {
        push_reading(&mut engine, reading);
        (0..600).for_each(|_| engine.push_from(Source(1), &future_heartbeat).unwrap());
    }
    assert_eq!(collect_events(engine), collect_events(run_offline(simulate_readings())));
}
