//! Detection of cloned APs from the frames that other APs receive.

use std::path::Path;
use std::sync::Arc;

use indicatif::ProgressBar;
use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rssentry::ap_monitor::ApMonitor;
use rssentry::engine::{Engine, Settings};
use rssentry::eval::OfflineDriver;
use rssentry::model::Model;
use rssentry::sim::{self, START_MS, SeededRng};
use rssentry::site::survey::{CsvOptions, TimedReading};
use rssentry::site::{AccessPoint, ApIndex, ApTable, Location, Scan, Site, Survey};
use rssentry::train::{TrainingOptions, train_model};
use rssentry::wire::{
    Alert, AlertState, ApSpoofing, Event, Evidence, Millis, NamedLocation, Record, format_bssid_id,
};

use crate::data::find_data_set;
use crate::support::*;

const AP: ApIndex = 1;
const AP_NAME: &str = "AP02";
const BSSIDS: [&str; 3] = ["00:00:5e:00:53:10", "00:00:5e:00:53:11", "00:00:5e:00:53:12"];
const SEED_COUNT: u64 = 10;

/// Returns a site whose only AP has [`BSSIDS`].
fn build_site(building: &str, location: Option<Location>) -> Site {
    let ap = AccessPoint {
        name: AP_NAME.into(),
        macs: BSSIDS.map(String::from).into(),
        building: building.into(),
        floor: location.map_or(0, |location| location.floor),
        x: location.map(|location| location.x),
        y: location.map(|location| location.y),
    };
    Site { aps: vec![ap], ..Site::default() }
}

fn build_exhibition_site() -> Site {
    build_site(&MODEL.buildings[0], Some(EXHIBITION.ap_location(AP)))
}

fn get_clone_location() -> Location {
    to_location(0, 84.0)
}

/// Simulates one frame a second with `transmitter_id`, from `start_s` to 120 s.
fn simulate_frames(
    transmitter_id: &str,
    location: Location,
    start_s: f64,
    rng: &mut SeededRng,
) -> Vec<Scan> {
    let waypoints = [start_s, 120.0].map(|time_s| (to_timestamp(time_s), location));
    EXHIBITION.simulate_walk(transmitter_id, &waypoints, 1000, rng)
}

/// Like [`simulate_frames`] for the real AP, which does not receive itself.
fn simulate_real_ap(transmitter_id: &str, start_s: f64, rng: &mut SeededRng) -> Vec<Scan> {
    let mut frames = simulate_frames(transmitter_id, EXHIBITION.ap_location(AP), start_s, rng);
    frames.iter_mut().for_each(|frame| frame.readings.retain(|reading| reading.ap != AP));
    frames
}

/// Simulates the real AP from `real_start_s`, and its clone from `clone_start_s`.
fn simulate_attack(
    transmitter_id: &str,
    [real_start_s, clone_start_s]: [f64; 2],
    rng: &mut SeededRng,
) -> Vec<Scan> {
    let clone = simulate_frames(transmitter_id, get_clone_location(), clone_start_s, rng);
    [simulate_real_ap(transmitter_id, real_start_s, rng), clone].concat()
}

fn create_site_engine(model: &Arc<Model>, site: &Site) -> Engine {
    let mut engine = Engine::new(Arc::clone(model), Settings::default());
    engine.set_site(Arc::new(site.clone()));
    engine
}

/// Replays `records` on three engines, and returns the finished driver.
fn replay_on_site(model: &Arc<Model>, site: &Site, records: &[Record<'_>]) -> OfflineDriver {
    let engines = [(); 3].map(|()| create_site_engine(model, site));
    let mut driver = OfflineDriver::new(engines, ApMonitor::new(Arc::clone(model), site));
    records.iter().for_each(|record| driver.push_record(record).unwrap());
    driver.finish();
    driver
}

/// Panics on any other event than an `ap_spoofing` alert.
fn drain_ap_alerts(events: impl Iterator<Item = Event>) -> Vec<Alert> {
    let to_alert = |event| match event {
        Event::Alert(alert) if alert.kind() == "ap_spoofing" => *alert,
        event => panic!("unexpected event: {event:?}"),
    };
    events.map(to_alert).collect()
}

fn get_evidence(alert: &Alert) -> &ApSpoofing {
    let Evidence::ApSpoofing(evidence) = &alert.evidence else { panic!("{alert:?}") };
    evidence
}

fn measure_distance_m(named: &NamedLocation, location: Location) -> f32 {
    let (x, y) = named.x.zip(named.y).unwrap();
    Location { floor: named.floor, x, y, ..location }.distance_m(&location)
}

/// Asserts that `alerts` are those of one incident, which names the AP and locates its clone.
#[track_caller]
fn assert_single_incident(alerts: &[Alert]) {
    let [opened, updates @ .., closed] = alerts else { panic!("{alerts:?}") };
    assert_eq!([opened.state, closed.state], [AlertState::Open, AlertState::Closed]);
    assert!(updates.iter().all(|alert| alert.state == AlertState::Updated));
    for alert in alerts {
        assert_eq!((&alert.id, &alert.phone), (&opened.id, &None));
        assert_eq!(alert.aps, [AP_NAME]);
        let error_m = measure_distance_m(&get_evidence(alert).heard_at, get_clone_location());
        assert!(f64::from(error_m) < POSITION_TOLERANCE_M, "{alert:?}");
    }
}

#[track_caller]
fn assert_clone_is_located(site: &Site, records: &[Record<'_>]) -> Vec<Alert> {
    let alerts = drain_ap_alerts(replay_on_site(&MODEL, site, records).drain_events());
    assert_single_incident(&alerts);
    alerts
}

#[test]
fn alert_locates_the_clone_whichever_transmitter_started_first() {
    let site = build_exhibition_site();
    for start_times_s in [[0.0, 30.5], [30.5, 0.0]] {
        for_each_seed(SEED_COUNT, |rng| {
            let frames = simulate_attack(&format_bssid_id(BSSIDS[0]), start_times_s, rng);
            let alerts = assert_clone_is_located(&site, &build_tuple_records(&[&frames]));
            assert!((to_timestamp(30.5)..to_timestamp(45.0)).contains(&alerts[0].ts));
            let [belongs_at] = &get_evidence(&alerts[0]).belongs_at[..] else { panic!() };
            assert_eq!(measure_distance_m(belongs_at, EXHIBITION.ap_location(AP)), 0.0);
        });
    }
}

#[test]
fn radio_map_locates_an_ap_without_coordinates() {
    let site = build_site(&MODEL.buildings[0], None);
    for_each_seed(SEED_COUNT, |rng| {
        let frames = simulate_attack(&format_bssid_id(BSSIDS[0]), [30.5, 0.0], rng);
        assert_clone_is_located(&site, &build_tuple_records(&[&frames]));
    });
}

#[test]
fn all_bssids_of_an_ap_share_one_alert_in_any_notation() {
    let ids = [format_bssid_id("0000.5E00.5310"), BSSIDS[1].into(), format!("wifi-{}", BSSIDS[2])];
    for_each_seed(SEED_COUNT, |rng| {
        let frames = (ids.iter().zip([0.0, 0.1, 0.2]))
            .flat_map(|(id, offset_s)| simulate_attack(id, [offset_s, 30.5 + offset_s], rng))
            .collect_vec();
        assert_clone_is_located(&build_exhibition_site(), &build_tuple_records(&[&frames]));
    });
}

#[test]
fn clone_of_one_bssid_among_several_is_located() {
    let ids = BSSIDS.map(format_bssid_id);
    for_each_seed(SEED_COUNT, |rng| {
        let mut frames = simulate_attack(&ids[0], [0.0, 30.5], rng);
        frames.extend(simulate_real_ap(&ids[1], 0.1, rng));
        frames.extend(simulate_real_ap(&ids[2], 0.2, rng));
        assert_clone_is_located(&build_exhibition_site(), &build_tuple_records(&[&frames]));
    });
}

#[test]
fn no_ap_of_the_exhibition_causes_an_event_or_location_evidence() {
    let rng = &mut create_test_rng(0);
    for ap in EXHIBITION.ap_indices() {
        let location = EXHIBITION.ap_location(ap);
        let mut engine = create_site_engine(&MODEL, &build_site("hall", Some(location)));
        let mut frames = simulate_frames(&format_bssid_id(AP_NAME), location, 0.0, rng);
        frames.iter_mut().for_each(|frame| frame.readings.retain(|reading| reading.ap != ap));
        for record in build_reading_records(&[&frames]) {
            engine.push(&record).unwrap();
        }
        assert_eq!(finish_replay(&mut engine).events, [], "AP {ap}");
        assert!(engine.counts().used > 0);
        for stats in engine.drain().ap_stats {
            assert!(stats.regions.is_empty() && stats.outliers.is_empty());
            assert!(stats.aps.values().all(|counters| counters.primary_reading_count == 0));
        }
    }
}

/// Simulates ten minutes of a slow feed, on which each AP reports its latest reading of each BSSID.
/// With `has_clone`, the first BSSID is cloned after two minutes.
fn simulate_slow_feed(has_clone: bool, rng: &mut SeededRng) -> Vec<Record<'static>> {
    const PERIOD_MS: Millis = 30_000;
    let mut records = Vec::new();
    for receiver in EXHIBITION.ap_indices().filter(|&receiver| receiver != AP) {
        let report_times_ms = (rng.random_range(0..PERIOD_MS)..600_000).step_by(PERIOD_MS as usize);
        for (time_ms, bssid) in report_times_ms.cartesian_product(BSSIDS) {
            let is_cloned = has_clone && bssid == BSSIDS[0] && time_ms > 120_000;
            let locations = [EXHIBITION.ap_location(AP), get_clone_location()];
            let readings = (locations[..=usize::from(is_cloned)].iter())
                .flat_map(|&location| EXHIBITION.simulate_scan("", 0, location, rng).readings)
                .filter(|reading| reading.ap == receiver)
                .collect_vec();
            records.extend(readings.choose(rng).map(|reading| Record::Reading {
                phone: format_bssid_id(bssid).into(),
                ts: START_MS + time_ms,
                ap: EXHIBITION.aps.get_name(receiver).into(),
                dbm: reading.dbm,
                period_ms: Some(PERIOD_MS as u32),
                seq: None,
                band: None,
            }));
        }
    }
    records.sort_by_key(Record::ts);
    records
}

#[test]
fn slow_feed_alerts_only_with_a_clone() {
    let site = build_exhibition_site();
    assert_passes_on_most_seeds(|rng| {
        let [lone_alerts, clone_alerts] = [false, true].map(|has_clone| {
            let records = simulate_slow_feed(has_clone, rng);
            drain_ap_alerts(replay_on_site(&MODEL, &site, &records).drain_events())
        });
        assert_eq!(lone_alerts, []);
        clone_alerts.first().is_some_and(|alert| {
            let error_m = measure_distance_m(&get_evidence(alert).heard_at, get_clone_location());
            f64::from(error_m) < POSITION_TOLERANCE_M
        })
    });
}

#[test]
fn bssid_outside_the_inventory_is_only_counted() {
    let id = format_bssid_id("02:00:5e:00:53:99");
    let frames = simulate_attack(&id, [0.0, 30.5], &mut create_test_rng(0));
    let records = build_reading_records(&[&frames]);
    let mut engine = create_site_engine(&MODEL, &build_exhibition_site());
    records.iter().for_each(|record| engine.push(record).unwrap());
    assert_eq!(engine.phone_count(), 0);
    assert_eq!(finish_replay(&mut engine).events, []);
    assert_eq!(engine.drain().ap_stats.count(), 0);
    let counts = engine.counts();
    assert_eq!([counts.unknown_bssids, counts.sum_records()], [records.len() as u64; 2]);
}

#[test]
fn open_alert_closes_after_a_restart_without_its_ap() {
    let frames = simulate_attack(&format_bssid_id(AP_NAME), [0.0, 30.5], &mut create_test_rng(0));
    let mut engine = create_site_engine(&MODEL, &build_exhibition_site());
    build_tuple_records(&[&frames]).iter().for_each(|record| engine.push(record).unwrap());
    let states = engine.snapshot_states().map(|(id, state)| (id.to_owned(), state)).collect_vec();
    let mut alerts = drain_ap_alerts(engine.drain().events);

    let mut restarted_engine = create_site_engine(&MODEL, &Site::default());
    assert!(restarted_engine.restore_states(states).is_empty());
    alerts.extend(drain_ap_alerts(finish_replay(&mut restarted_engine).events.into_iter()));
    assert_single_incident(&alerts);
}

fn load_survey(path: &Path) -> Survey {
    Survey::load(&[path.into()], &CsvOptions::default()).unwrap()
}

/// Converts `recording` to readings of a BSSID, from `offset_ms` on.
fn build_beacon_records<'a>(
    recording: &[Scan],
    offset_ms: Millis,
    transmitter_id: &'a str,
    aps: &'a ApTable,
) -> Vec<Record<'a>> {
    let shift_ms = START_MS + offset_ms - recording[0].ts_or_zero();
    let readings = recording.iter().flat_map(|scan| &scan.timed_readings);
    readings
        .map(|&TimedReading { ts, reading, .. }| {
            sim::build_reading_record(transmitter_id, ts + shift_ms, reading, aps)
        })
        .collect()
}

/// Each recording is a real transmitter at one location, and serves as the beacons of an AP.
#[test]
#[ignore = "needs the data set cu-wifi-monitors"]
fn clone_of_a_recorded_transmitter_is_alerted_from_20_metres() {
    const CLONES_PER_AP: usize = 5;
    let directory = find_data_set("cu-wifi-monitors");
    let survey = load_survey(&directory.join("survey.csv.gz"));
    let options = TrainingOptions { seed: 1, step_count: None };
    let model = Arc::new(train_model(&survey, options, &ProgressBar::hidden()).unwrap().0);
    let mut walks = load_survey(&directory.join("walks.csv.gz"));
    walks.scans.sort_by_key(|scan| (scan.phone.clone(), scan.ts));
    let recordings = walks.scans.chunk_by(|a, b| a.phone == b.phone).collect_vec();
    assert_eq!(recordings.len(), 45);

    let id = format_bssid_id(BSSIDS[0]);
    let rng = &mut create_test_rng(0);
    let [mut attack_count, mut alerted_count, mut located_count] = [0; 3];
    for real in &recordings {
        let real_location = real[0].location;
        let site = build_site(&model.buildings[0], Some(real_location));
        let replay = |records: &[Record<'_>]| {
            drain_ap_alerts(replay_on_site(&model, &site, records).drain_events())
        };
        let real_records = build_beacon_records(real, 0, &id, &walks.aps);
        assert_eq!(replay(&real_records), [], "false alert for {}", real[0].phone);

        let is_distant = |clone: &&&[Scan]| clone[0].location.distance_m(&real_location) >= 20.0;
        for clone in recordings.iter().filter(is_distant).collect_vec().sample(rng, CLONES_PER_AP) {
            let clone_records = build_beacon_records(clone, 30_500, &id, &walks.aps);
            let records = (real_records.iter().cloned().chain(clone_records))
                .filter(|record| record.ts() < START_MS + 180_000);
            let alerts = replay(&records.sorted_by_key(Record::ts).collect_vec());
            attack_count += 1;
            let Some(alert) = alerts.first() else { continue };
            let [to_clone_m, to_real_m] = [clone[0].location, real_location]
                .map(|location| measure_distance_m(&get_evidence(alert).heard_at, location));
            alerted_count += 1;
            located_count += usize::from(to_clone_m < to_real_m);
        }
    }
    println!("{attack_count} clones, {alerted_count} alerted, {located_count} located");
    assert!(100 * alerted_count >= 95 * attack_count);
    assert!(100 * located_count >= 90 * alerted_count);
}
