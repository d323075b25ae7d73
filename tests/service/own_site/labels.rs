//! Models trained on surveys that have labels and no coordinates.

use std::sync::Arc;

use indicatif::ProgressBar;
use itertools::Itertools;
use rand::RngExt;
use rssentry::engine::{Engine, Settings};
use rssentry::model::Model;
use rssentry::sim::{self, EXHIBITS, START_MS, SeededRng, sample_log_uniform};
use rssentry::site::{Location, Scan, Survey};
use rssentry::train::{TrainingOptions, ValidationMetrics, train_model};
use rssentry::wire::{Event, Evidence, Position, PositionStatus};

use crate::support::{EXHIBITION, simulate_scan_at};

const PHONE_COUNT: usize = 40;

/// Trains on `scan_count` scans per `(label, exhibit_index)`, without coordinates or floors.
fn train_on_labels(labels: &[(&str, usize)], scan_count: i64) -> (Arc<Model>, ValidationMetrics) {
    let rng = &mut sim::create_rng(1, "labels");
    let scans =
        labels.iter().cartesian_product(0..scan_count).map(|(&(label, exhibit_index), time_s)| {
            Scan {
                location: Location { x: f64::NAN, y: f64::NAN, ..Location::default() },
                label: Some(label.into()),
                ..simulate_scan_at("surveyor", exhibit_index, time_s * 1000, rng)
            }
        });
    let survey =
        Survey { aps: EXHIBITION.aps.clone(), buildings: vec!["0".into()], scans: scans.collect() };
    let options = TrainingOptions { seed: 1, step_count: Some(600) };
    let (model, metrics) = train_model(&survey, options, &ProgressBar::hidden()).unwrap();
    (model.into(), metrics)
}

/// Simulates a stationary phone within 2 m of the exhibit on each axis.
fn simulate_stay(
    phone: &str,
    exhibit_index: usize,
    seconds: [i64; 2],
    interval_ms: i64,
    rng: &mut SeededRng,
) -> Vec<Scan> {
    let Location { x, y, .. } = EXHIBITS[exhibit_index].1;
    let [x, y] = [x, y].map(|metres| metres + rng.random_range(-2.0..2.0));
    let waypoints = seconds
        .map(|time_s| (START_MS + time_s * 1000, Location { x, y, ..EXHIBITS[exhibit_index].1 }));
    EXHIBITION.simulate_walk(phone, &waypoints, interval_ms, rng)
}

/// Simulates a walk across the ground floor, including unsurveyed areas.
fn simulate_random_walk(phone: &str, rng: &mut SeededRng) -> Vec<Scan> {
    let mut waypoints: Vec<(i64, Location)> = Vec::new();
    for _ in 0..5 {
        let (x, y) = (rng.random_range(2.0..94.0), rng.random_range(2.0..22.0));
        let location = Location { x, y, ..Location::default() };
        let speed_mps: f32 = rng.random_range(0.5..1.6);
        let compute_arrival_ms = |&(ts, last): &(i64, Location)| {
            ts + (1000.0 * last.distance_m(&location) / speed_mps) as i64
        };
        let ts = waypoints.last().map_or(START_MS, compute_arrival_ms);
        waypoints.extend([(ts, location), (ts + 20_000, location)]);
    }
    EXHIBITION.simulate_walk(
        phone,
        &waypoints,
        sample_log_uniform(1000.0, 15_000.0, rng) as i64,
        rng,
    )
}

fn simulate_phones(mut simulate_phone: impl FnMut(&str, usize) -> Vec<Scan>) -> Vec<Scan> {
    (0..PHONE_COUNT).flat_map(|index| simulate_phone(&index.to_string(), index)).collect()
}

fn replay_scans(model: &Arc<Model>, scans: &[Scan]) -> Vec<Event> {
    let mut engine = Engine::new(Arc::clone(model), Settings::default());
    for scan in scans.iter().sorted_by_key(|scan| scan.ts) {
        engine.push(&sim::build_tuple_record(scan, &EXHIBITION.aps)).unwrap();
    }
    engine.finish();
    engine.drain().events.collect()
}

fn iter_positions(events: &[Event]) -> impl Iterator<Item = &Position> {
    events.iter().filter_map(|event| {
        if let Event::Position(position) = event { Some(position) } else { None }
    })
}

fn count_alerted_phones(events: &[Event]) -> usize {
    let alerts = events.iter().filter(|event| matches!(event, Event::Alert(_)));
    alerts.filter_map(Event::phone).unique().count()
}

/// Asserts accuracy and attack detection. `exhibit_indices[0]` must be far from exhibit 0.
fn assert_label_site_works(exhibit_indices: &[usize], scan_count: i64) {
    let labels = exhibit_indices
        .iter()
        .map(|&exhibit_index| (EXHIBITS[exhibit_index].0, exhibit_index))
        .collect_vec();
    let (model, metrics) = train_on_labels(&labels, scan_count);
    let rng = &mut sim::create_rng(2, "visitors");
    assert!(!model.has_coordinates());

    let get_exhibit_index = |index: usize| exhibit_indices[index % exhibit_indices.len()];
    let stationary_events = replay_scans(
        &model,
        &simulate_phones(|phone, index| {
            simulate_stay(phone, get_exhibit_index(index), [0, 30], 3000, rng)
        }),
    );
    let is_correct = iter_positions(&stationary_events).map(|position| {
        assert_eq!((position.x, position.y, position.radius_m), (None, None, None));
        let expected_label = EXHIBITS[get_exhibit_index(position.phone.parse().unwrap())].0;
        position.status == PositionStatus::Ok
            && position.position_id.as_deref() == Some(expected_label)
    });
    let counts = is_correct.counts();
    let walk_events =
        replay_scans(&model, &simulate_phones(|phone, _| simulate_random_walk(phone, rng)));
    let attack_events = replay_scans(
        &model,
        &simulate_phones(|phone, _| {
            let victim = simulate_stay(phone, exhibit_indices[0], [0, 90], 4000, rng);
            [victim, simulate_stay(phone, 0, [21, 90], 1700, rng)].concat()
        }),
    );
    let hijacked_positions = iter_positions(&attack_events).filter(|position| {
        position.status == PositionStatus::Ok
            && position.position_id.as_deref() == Some(EXHIBITS[0].0)
    });
    assert_eq!(metrics.label_accuracy_percent, Some(100.0));
    assert!(counts[&true] * 100 >= 98 * iter_positions(&stationary_events).count(), "{counts:?}");
    assert_eq!(
        [
            count_alerted_phones(&stationary_events),
            count_alerted_phones(&walk_events),
            count_alerted_phones(&attack_events)
        ],
        [0, 0, PHONE_COUNT]
    );
    assert_eq!(hijacked_positions.count(), 0);
    for event in &attack_events {
        if let Event::Alert(alert) = event
            && let Evidence::MacSpoofing(evidence) = &alert.evidence
        {
            assert_eq!((evidence.distance_m, evidence.implied_speed_mps), (None, None));
            assert_eq!((evidence.attacker.location.x, evidence.victim.location.y), (None, None));
        }
    }
}

#[test]
fn site_with_two_labels_gives_correct_labels_and_detects_spoofing() {
    assert_label_site_works(&[3, 0], 30);
}

#[test]
fn sparse_survey_of_three_labels_gives_correct_labels_and_detects_spoofing() {
    assert_label_site_works(&[3, 0, 1], 5);
}

#[test]
fn site_with_two_unnumbered_floors_gives_correct_labels_and_detects_spoofing() {
    assert_label_site_works(&[2, 0, 1, 3, 4, 5, 6, 7], 30);
}

#[test]
fn two_labels_at_one_location_are_reported_as_confused() {
    let (_, metrics) = train_on_labels(&[("door", 0), ("entrance", 0), ("falcon", 3)], 40);
    let pairs = metrics
        .confusions
        .iter()
        .map(|pair| [&pair.actual, &pair.predicted].into_iter().sorted().join(" "));
    assert_eq!(pairs.dedup().collect_vec(), [r#""door" "entrance""#]);
}
