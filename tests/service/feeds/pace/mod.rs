//! Accuracy and latency from each vendor's messages to positions, at the vendor's reporting
//! interval and with default settings.
//!
//! The tests drive the engine's wall clock, so the 15 simulated minutes do not run in real time.
//! `cargo test --release --test service feeds::pace -- --nocapture` prints the scores.

mod traffic;

use std::sync::Arc;

use itertools::Itertools;
use rssentry::engine::{Counts, Settings, WallTime};
use rssentry::ingest::RecordBatch;
use rssentry::sim::{self, EXHIBITS, START_MS};
use rssentry::site::{Location, Site};
use rssentry::wire::{AlertState, Event, LineReader, MINUTE_MS, Millis, PositionStatus, Record};

use self::traffic::*;
use super::payloads::{make_ap_mac, make_phone_mac};
use crate::support::*;

/// The transmit intervals of a phone that is in use, awake but idle, and asleep.
const TRANSMIT_INTERVALS_MS: [Millis; 3] = [3000, 15_000, 60_000];

/// Builds a site that maps each simulated AP's MAC address to its name in the model.
fn build_site() -> Site {
    let format_ap_table = |index| {
        let name = EXHIBITION.aps.get_name(index);
        format!("[[ap]]\nname = '{name}'\nmacs = ['{}']\n", make_ap_mac(index))
    };
    toml::from_str(&(0..EXHIBITION.aps.len() as u16).map(format_ap_table).join("")).unwrap()
}

/// Pushes each batch at its arrival time. Returns each event with the wall time of its emission.
fn run_engine(batches: &[(Millis, RecordBatch)]) -> (Vec<(Millis, Event)>, Counts) {
    let mut engine = create_engine(Settings::default());
    engine.set_site(Arc::new(build_site()));
    let mut events = Vec::new();
    let mut batches = batches.iter().peekable();
    for now_ms in (START_MS..END_MS + 4 * MINUTE_MS).step_by(500) {
        while let Some((arrival_ms, batch)) =
            batches.next_if(|(arrival_ms, _)| *arrival_ms <= now_ms)
        {
            engine.set_wall_time(WallTime(*arrival_ms));
            let mut lines = LineReader::new(&*batch.json_lines);
            while let Some((_, line)) = lines.next_line().unwrap() {
                engine.push(&Record::parse(line).unwrap()).unwrap();
            }
        }
        engine.tick(WallTime(now_ms));
        events.extend(engine.drain().events.map(|event| (now_ms, event)));
    }
    assert_eq!(engine.skewed_ap_count(), 0, "every simulated skew is below the grace period");
    (events, engine.counts())
}

/// Each phone is sampled every 5 s from minute 6 on, using its latest position at that time.
#[derive(Debug)]
struct Score {
    /// Samples whose position is in the correct room and less than 3 minutes old.
    correct_room_percent: usize,
    /// Samples whose position has status `ok` in a room that the phone never visits.
    spoofed_percent: usize,
    alerted_phone_percent: usize,
    late_record_percent: u64,
    /// From a position's timestamp to its emission.
    median_latency_s: Millis,
}

/// Returns the label of the exhibit nearest to the phone at `ts`, preferring its floor.
fn find_true_label(path: &[(Millis, Location)], ts: Millis) -> &'static str {
    let location = interpolate_path(path, ts);
    let nearest = EXHIBITS.iter().min_by_key(|(_, exhibit)| {
        (exhibit.floor != location.floor, exhibit.distance_m(&location).to_bits())
    });
    nearest.unwrap().0
}

fn compute_score(vendor: Vendor, transmit_interval_ms: Millis, is_attacked: bool) -> Score {
    let rng = &mut sim::create_rng(2, "pace");
    let readings = simulate_readings(transmit_interval_ms, is_attacked, rng);
    let (events, counts) = run_engine(&simulate_feed(vendor, &readings, rng));
    let mut sample_count = 0;
    let mut correct_count = 0;
    let mut spoofed_count = 0;
    let mut alerted_count = 0;
    let mut latencies_ms = Vec::new();
    for phone_index in 0..PHONE_COUNT {
        let phone = make_phone_mac(phone_index).to_compact_string();
        let phone_events =
            events.iter().filter(|(_, event)| event.partition_key().ends_with(&*phone));
        let mut positions = Vec::new();
        let mut is_alerted = false;
        for (emitted_ms, event) in phone_events {
            match event {
                Event::Position(position) => {
                    latencies_ms.push(emitted_ms - position.ts);
                    positions.push(position);
                }
                Event::Alert(alert) => is_alerted |= alert.state == AlertState::Open,
                _ => {}
            }
        }
        alerted_count += usize::from(is_alerted);
        let path = build_path(phone_index);
        for sample_ms in (START_MS + 6 * MINUTE_MS..END_MS).step_by(5000) {
            sample_count += 1;
            let Some(position) = positions.iter().rfind(|position| position.ts <= sample_ms) else {
                continue;
            };
            let matches_room_at =
                |ts| position.position_id.as_deref() == Some(find_true_label(&path, ts));
            let is_correct = matches_room_at(sample_ms) || matches_room_at(position.ts);
            let is_visited = path.iter().any(|&(ts, _)| matches_room_at(ts));
            correct_count += usize::from(is_correct && sample_ms - position.ts < 3 * MINUTE_MS);
            spoofed_count += usize::from(position.status == PositionStatus::Ok && !is_visited);
        }
    }
    latencies_ms.sort_unstable();
    Score {
        correct_room_percent: 100 * correct_count / sample_count,
        spoofed_percent: 100 * spoofed_count / sample_count,
        alerted_phone_percent: 100 * alerted_count / PHONE_COUNT,
        late_record_percent: 100 * counts.late / counts.sum_records(),
        median_latency_s: latencies_ms[latencies_ms.len() / 2] / 1000,
    }
}

fn assert_scores_within(vendor: Vendor, transmit_intervals_ms: &[Millis], max_latency_s: Millis) {
    for &interval_ms in transmit_intervals_ms {
        let [baseline, attacked] =
            [false, true].map(|is_attacked| compute_score(vendor, interval_ms, is_attacked));
        println!(
            "{vendor:?}, every {interval_ms} ms:\n  baseline {baseline:?}\n  attacked {attacked:?}"
        );
        assert!(baseline.correct_room_percent >= 80, "{baseline:?}");
        assert_eq!(baseline.alerted_phone_percent, 0, "{baseline:?}");
        assert_eq!(baseline.spoofed_percent, 0, "{baseline:?}");
        assert!(baseline.late_record_percent < 5, "{baseline:?}");
        assert!(baseline.median_latency_s <= max_latency_s, "{baseline:?}");
        assert!(attacked.alerted_phone_percent >= 50, "{attacked:?}");
        assert!(attacked.spoofed_percent <= 20, "{attacked:?}");
        assert!(attacked.correct_room_percent >= 80, "{attacked:?}");
    }
}

#[test]
fn meraki_v2_meets_bounds_with_one_report_per_ap_per_minute() {
    assert_scores_within(Vendor::MerakiV2, &TRANSMIT_INTERVALS_MS, 150);
}

#[test]
fn meraki_v3_meets_bounds_with_one_unsorted_report_per_minute() {
    assert_scores_within(Vendor::MerakiV3, &TRANSMIT_INTERVALS_MS[1..], 45);
}

#[test]
fn mist_meets_bounds_without_timestamps() {
    assert_scores_within(Vendor::Mist, &TRANSMIT_INTERVALS_MS, 10);
}

#[test]
fn aruba_meets_bounds_with_one_report_per_ap_every_30_s() {
    assert_scores_within(Vendor::Aruba, &TRANSMIT_INTERVALS_MS, 75);
}

#[test]
fn find3_meets_bounds_with_passive_scanners() {
    assert_scores_within(Vendor::Find3Passive, &TRANSMIT_INTERVALS_MS, 100);
}

#[test]
fn sniffers_meet_bounds_with_probe_bursts() {
    assert_scores_within(Vendor::Sniffers, &TRANSMIT_INTERVALS_MS[1..], 4);
}
