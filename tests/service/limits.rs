//! The engine's limits under a flood of phone IDs, of records on one ID, and of AP names.

use std::sync::Arc;

use itertools::Itertools;
use rssentry::ap_monitor::ApMonitor;
use rssentry::engine::{Engine, Settings};
use rssentry::model::Model;
use rssentry::sim::{self, START_MS};
use rssentry::site::Site;
use rssentry::wire::{PositionStatus, Record, RecordError};
use serde_json::Value;

use crate::support::*;

#[test]
fn one_shot_ids_evict_only_each_other() {
    let rng = &mut sim::create_rng(1, "flood");
    let legitimate_scans = (0..4)
        .cartesian_product(0..50)
        .map(|(round, index)| simulate_scan_at(&format!("p{index}"), 0, round * 5000, rng))
        .collect_vec();
    let [mut flooded_engine, mut control_engine] =
        [(); 2].map(|()| create_engine(Settings { max_phones: 100, ..Settings::default() }));
    for (scan_index, scan) in legitimate_scans.iter().enumerate() {
        assert!(push_tuple(&mut flooded_engine, scan) && push_tuple(&mut control_engine, scan));
        // The flood starts once each legitimate phone has sent two tuples.
        if scan_index < 100 {
            continue;
        }
        for fake_index in 0..100 {
            let phone = format!("x{scan_index}-{fake_index}");
            let fake_scan = simulate_scan_at(&phone, 3, scan.ts_or_zero() - START_MS, rng);
            assert!(push_tuple(&mut flooded_engine, &fake_scan));
            assert!(flooded_engine.phone_count() <= 100);
        }
    }
    assert_eq!(flooded_engine.counts().evicted_phones, 10_000 - 50);
    let drain_legitimate_positions = |engine: &mut Engine| -> Vec<Value> {
        drain_positions(engine)
            .into_iter()
            .filter(|position| position.phone.starts_with('p'))
            .map(|position| serde_json::to_value(position).unwrap())
            .collect()
    };
    assert_same_events(
        &drain_legitimate_positions(&mut flooded_engine),
        &drain_legitimate_positions(&mut control_engine),
    );
}

#[test]
fn store_full_of_established_phones_rejects_a_new_phone() {
    let mut engine = create_engine(Settings { max_phones: 1, ..Settings::default() });
    let rng = &mut sim::create_rng(1, "full");
    for offset_ms in [0, 5000] {
        assert!(push_tuple(&mut engine, &simulate_scan_at("p", 0, offset_ms, rng)));
    }
    let new_phone_scan = simulate_scan_at("q", 0, 6000, rng);
    assert_eq!(
        engine.push(&sim::build_tuple_record(&new_phone_scan, &EXHIBITION.aps)),
        Err(RecordError::TooManyPhones(1))
    );
}

/// The victim stays at the first exhibit and transmits every 5 s, in the last millisecond of a
/// second. From 15 s on, the attacker sends a tuple in each remaining millisecond.
#[test]
fn tuple_flood_on_one_id_does_not_rate_limit_the_victim() {
    for attacker_exhibits in [&[3][..], &[2, 3, 5, 6, 7]] {
        let mut engine = create_engine(Settings::default());
        let rng = &mut sim::create_rng(1, "flood");
        let mut victim_timestamps = Vec::new();
        for offset_ms in 0..40_000 {
            if offset_ms % 5000 == 4999 {
                let scan = simulate_scan_at("p", 0, offset_ms, rng);
                assert!(push_tuple(&mut engine, &scan), "victim rejected at {offset_ms} ms");
                victim_timestamps.push(START_MS + offset_ms);
            } else if offset_ms >= 15_000 {
                let exhibit_index = attacker_exhibits[offset_ms as usize % attacker_exhibits.len()];
                push_tuple(&mut engine, &simulate_scan_at("p", exhibit_index, offset_ms, rng));
            }
        }
        let positions = drain_positions(&mut engine);
        let counts = engine.counts();
        assert!(
            counts.tuples <= 25 * (200 + 64) && counts.rejected >= 25 * (999 - 200 - 64),
            "{counts:?}"
        );
        assert_eq!((engine.open_alert_count(), counts.sum_records()), (1, 25_003));
        let victim_labels = positions
            .iter()
            .filter(|position| victim_timestamps.contains(&position.ts))
            .filter(|position| position.status != PositionStatus::Unknown)
            .map(|position| position.position_id.as_deref().unwrap())
            .collect_vec();
        assert_eq!(victim_labels, ["eagle"; 8], "attacker at exhibits {attacker_exhibits:?}");
    }
}

#[test]
fn reading_flood_on_one_id_does_not_rate_limit_other_aps() {
    let mut engine = create_engine(Settings::default());
    let rng = &mut sim::create_rng(1, "flood");
    let victim_scan = simulate_scan_at("p", 0, 999, rng);
    let attacker_scan = simulate_scan_at("p", 7, 0, rng);
    let mut push_reading =
        |ts, &reading| engine.push(&sim::build_reading_record("p", ts, reading, &EXHIBITION.aps));
    let accepted_count = (START_MS..START_MS + 999)
        .cartesian_product(&attacker_scan.readings)
        .filter(|&(ts, reading)| push_reading(ts, reading) != Err(RecordError::RateLimited))
        .count();
    assert!(accepted_count <= 200 + 8 * attacker_scan.readings.len(), "{accepted_count}");
    let results = victim_scan
        .readings
        .iter()
        .filter(|reading| attacker_scan.readings.iter().all(|fake| fake.ap != reading.ap))
        .map(|reading| push_reading(victim_scan.ts_or_zero(), reading));
    assert_eq!(results.dedup().collect_vec(), [Ok(())]);
}

fn push_heartbeat(engine: &mut Engine, ap_name: &str, ts: i64) {
    let json = format!(r#"{{"ap":"{ap_name}","ts":{ts}}}"#);
    engine.push(&Record::parse(json.as_bytes()).unwrap()).unwrap();
}

#[test]
fn undrained_engine_keeps_a_bounded_number_of_unknown_ap_names() {
    let mut engine = create_engine(Settings::default());
    for _ in 0..2 {
        for index in 0..300_000 {
            push_heartbeat(&mut engine, &format!("new{index}"), START_MS + index % 300 * 10_000);
        }
        let name_count: usize = engine.drain().ap_stats.map(|stats| stats.unknown_aps.len()).sum();
        assert_eq!(name_count, 131_072);
    }
}

#[test]
fn flood_of_ap_names_neither_grows_the_monitor_nor_hides_a_monitored_ap() {
    let mut engine = create_engine(Settings::default());
    let model = Arc::new(Model::load(get_model_directory()).unwrap());
    let mut monitor = ApMonitor::new(model, &Site::default());
    let mut send_heartbeats = |monitor: &mut ApMonitor, ap_names: Vec<String>, ts| {
        ap_names.iter().for_each(|ap_name| push_heartbeat(&mut engine, ap_name, ts));
        engine.drain().ap_stats.for_each(|stats| monitor.add_stats(stats));
    };
    let flood_ms = START_MS + 600_000;
    for ts in (START_MS..flood_ms).step_by(10_000) {
        send_heartbeats(&mut monitor, vec!["monitored".into()], ts);
    }
    monitor.advance_to(flood_ms);

    let mut state_sizes = Vec::new();
    for batch_index in 100..200 {
        let ap_names = (1000..5000).map(|index| format!("new{batch_index}-{index}")).collect();
        send_heartbeats(&mut monitor, ap_names, flood_ms + 20_000);
        state_sizes.push(monitor.encode_state().len());
    }
    assert!(state_sizes[99] < state_sizes[20] + 100, "{state_sizes:?}");

    send_heartbeats(&mut monitor, vec!["monitored".into()], flood_ms + 20_000);
    monitor.advance_to(flood_ms + 60_000);
    let health = monitor.get_health().aps.into_iter().find(|ap| ap.name == "monitored").unwrap();
    assert!(health.last_heard > Some(flood_ms + 20_000), "{:?}", health.last_heard);
}
