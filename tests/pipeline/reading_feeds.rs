//! Single readings as APs send them: with clock offsets, or once per period without `period_ms`.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::RngExt;
use rssentry::engine::Settings;
use rssentry::sim::{self, SeededRng};
use rssentry::site::{ApIndex, Location, Scan};
use rssentry::wire::{Band, Millis, Record};

use crate::support::*;

fn sample_per_ap(limit_ms: Millis, rng: &mut SeededRng) -> BTreeMap<ApIndex, Millis> {
    EXHIBITION.ap_indices().map(|ap| (ap, rng.random_range(0..limit_ms))).collect()
}

/// Each AP reports every scan, by a clock that is up to 600 ms ahead. The result is in time order.
fn build_frame_records<'a>(scans: &[Scan], rng: &mut SeededRng) -> Vec<Record<'a>> {
    let offsets_ms = sample_per_ap(600, rng);
    let mut records = Vec::new();
    for scan in scans {
        records.extend(scan.readings.iter().map(|&reading| {
            let ts = scan.ts_or_zero() + offsets_ms[&{ reading.ap }];
            sim::build_reading_record(PHONE_ID, ts, reading, &EXHIBITION.aps)
        }));
    }
    records.sort_by_key(Record::ts);
    records
}

/// Like [`build_stamped_reports`], with each frame's time in whole seconds.
fn build_periodic_records<'a>(
    scans: &[Scan],
    period_ms: Millis,
    rng: &mut SeededRng,
) -> Vec<Record<'a>> {
    build_stamped_reports(scans, period_ms, |frame_ms, _| frame_ms / 1000 * 1000, rng)
}

/// Each AP reports its last reading once per `period_ms`, without `period_ms`. `select_ts` receives the
/// times of the frame and of the report. The result is in arrival order.
fn build_stamped_reports<'a>(
    scans: &[Scan],
    period_ms: Millis,
    select_ts: fn(Millis, Millis) -> Millis,
    rng: &mut SeededRng,
) -> Vec<Record<'a>> {
    let phases_ms = sample_per_ap(period_ms, rng);
    let mut reports = BTreeMap::new();
    for scan in scans {
        let ts = scan.ts_or_zero();
        for &reading in &scan.readings {
            let sent_ms = ts + (phases_ms[&{ reading.ap }] - ts).rem_euclid(period_ms);
            let record = sim::build_reading_record(
                PHONE_ID,
                select_ts(ts, sent_ms),
                reading,
                &EXHIBITION.aps,
            );
            reports.insert((sent_ms, reading.ap), record);
        }
    }
    reports.into_values().collect()
}

fn declare_period(mut records: Vec<Record<'_>>, declared_ms: u32) -> Vec<Record<'_>> {
    for record in &mut records {
        if let Record::Reading { period_ms, .. } = record {
            *period_ms = Some(declared_ms);
        }
    }
    records
}

#[test]
fn phone_is_located_without_alert_on_a_periodic_feed_that_omits_its_period() {
    let location = to_location(0, 30.0);
    for_each_seed(4, |rng| {
        for (period_ms, interval_ms) in [10_000, 30_000].into_iter().cartesian_product([900, 4700])
        {
            let scans = simulate_stay(location, 0.0, 300.0, interval_ms, rng);
            let mut engine = create_engine(Settings::default());
            for record in build_periodic_records(&scans, period_ms, rng) {
                engine.push(&record).unwrap();
            }
            assert_eq!(engine.skewed_ap_count(), 0);
            let output = finish_replay(&mut engine);
            let context = format!("period {period_ms} ms, interval {interval_ms} ms");
            assert_eq!(output.count_opened_alerts(), 0, "{context}");
            let accuracy = output.compute_accuracy(&scans[scans.len() / 5..]);
            assert!(accuracy >= 0.9, "accuracy {accuracy}, {context}");
        }
    });
}

/// A silence longer than the phone's timeout removes its state only if a timer fires in between.
#[test]
fn learned_offsets_and_periods_do_not_depend_on_timers_or_restarts() {
    for_each_seed(3, |rng| {
        let scans = [(30.0, 0.0, 60.0, 730), (70.0, 20.1, 60.0, 410), (30.0, 800.0, 900.0, 730)]
            .map(|(x, start_s, end_s, interval_ms)| {
                simulate_stay(to_location(0, x), start_s, end_s, interval_ms, rng)
            })
            .concat();
        let mut labelled = build_frame_records(&scans, rng);
        for record in &mut labelled {
            if let Record::Reading { seq, band, dbm, .. } = record {
                (*seq, *band) = (Some(7), (*dbm > -70).then_some(Band::Ghz5));
            }
        }
        let mut periodic = build_periodic_records(&scans, 10_000, rng);
        periodic.sort_by_key(Record::ts);

        for records in [build_frame_records(&scans, rng), labelled, periodic] {
            let mut engine = create_engine(Settings::default());
            let mut events = Vec::new();
            for record in &records {
                if rng.random_ratio(1, 10) || record.ts() >= to_timestamp(799.0) {
                    let heartbeat = Record::Heartbeat { ap: "AP01".into(), ts: record.ts() };
                    (0..256).for_each(|_| engine.push(&heartbeat).unwrap());
                }
                engine.push(record).unwrap();
                if rng.random_ratio(1, 50) {
                    let mut restored_engine = create_engine(Settings::default());
                    assert!(restored_engine.restore_states(engine.snapshot_states()).is_empty());
                    events.extend(engine.drain().events);
                    engine = restored_engine;
                }
            }
            events.extend(finish_replay(&mut engine).events);
            let expected_events = replay_records(Settings::default(), &records).events;
            for (actual, expected) in events.into_iter().zip_eq(expected_events) {
                assert_eq!(actual, expected);
            }
        }
    });
}

#[test]
fn victim_is_kept_when_its_readings_interleave_with_those_of_an_attacker() {
    let [victim_location, attacker_location] = [to_location(0, 30.0), to_location(0, 62.0)];
    for_each_seed(6, |rng| {
        let victim = simulate_stay(victim_location, 0.0, 400.0, 1000, rng);
        let attacker = simulate_stay(attacker_location, 100.3, 400.0, 730, rng);
        let scans =
            [victim, attacker].concat().into_iter().sorted_by_key(|scan| scan.ts).collect_vec();
        let feeds = [
            ("frames", 110.0, build_frame_records(&scans, rng)),
            ("10 s", 150.0, build_periodic_records(&scans, 10_000, rng)),
            ("30 s", 250.0, build_periodic_records(&scans, 30_000, rng)),
        ];
        for (feed, max_alert_s, records) in feeds {
            let output = replay_records(Settings::default(), &records);
            assert_eq!(output.count_opened_alerts(), 1, "{feed}");
            let opened_ms = output.iter_alerts().next().unwrap().ts;
            assert!(
                (to_timestamp(100.0)..=to_timestamp(max_alert_s)).contains(&opened_ms),
                "{feed}"
            );
            let mut positions = output.iter_positions().filter(|position| position.ts >= opened_ms);
            let wrong_position = positions.find(|position| !is_ok_near(position, victim_location));
            assert_eq!(wrong_position, None, "{feed}");
        }
    });
}

#[test]
fn frames_that_one_ap_reports_alone_raise_no_alert_and_do_not_move_the_phone() {
    let location = to_location(0, 12.0);
    for_each_seed(10, |rng| {
        let mut fragments = simulate_stay(location, 3.45, 120.0, 700, rng);
        for fragment in &mut fragments {
            let weakest = fragment.readings.iter().min_by_key(|reading| reading.dbm);
            fragment.readings = weakest.into_iter().copied().collect();
        }
        let scans = simulate_stay(location, 0.0, 120.0, 1000, rng);
        let output =
            replay_records(Settings::default(), &build_reading_records(&[&scans, &fragments]));
        assert_eq!(output.count_opened_alerts(), 0);
        assert!(output.iter_positions().all(|position| is_near(position, location)));
    });
}

/// A sniffer reports the first beacon that it receives, whether or not the others select that one.
#[test]
fn fragments_around_the_first_full_frame_raise_no_alert() {
    let location = to_location(0, 12.0);
    for_each_seed(20, |rng| {
        for first_frame_s in [0.0, 0.5] {
            let mut fragments = simulate_stay(location, 0.1, 6.0, 210, rng);
            for fragment in &mut fragments {
                fragment.readings.sort_by_key(|reading| reading.dbm);
                fragment.readings.truncate(rng.random_range(1..=2));
            }
            let scans = simulate_stay(location, first_frame_s, 30.0, 500, rng);
            let mut records = Vec::new();
            for (scan, frame_index) in scans.iter().chain(&fragments).zip(0..) {
                for mut record in build_reading_records(&[std::slice::from_ref(scan)]) {
                    if let Record::Reading { seq, .. } = &mut record {
                        *seq = Some(frame_index);
                    }
                    records.push(record);
                }
            }
            records.sort_by_key(Record::ts);
            let output = replay_records(Settings::default(), &records);
            assert_eq!(output.count_opened_alerts(), 0);
            for position in output.iter_positions().skip(1) {
                assert!(is_near(position, location), "{position:?}");
            }
        }
    });
}

#[test]
fn periodic_feed_with_timestamps_in_milliseconds_raises_no_alert() {
    let selectors: [fn(Millis, Millis) -> Millis; 2] =
        [|frame_ms, _| frame_ms, |_, sent_ms| sent_ms];
    for_each_seed(40, |rng| {
        for (period_ms, select_ts) in [10_000, 30_000].into_iter().cartesian_product(selectors) {
            let location = to_location(0, rng.random_range(5.0..90.0));
            let scans = simulate_stay(location, 0.1, 300.0, 2013, rng);
            let records = build_stamped_reports(&scans, period_ms, select_ts, rng);
            assert_eq!(replay_records(Settings::default(), &records).count_opened_alerts(), 0);
        }
    });
}

#[test]
fn walker_on_a_periodic_feed_raises_no_alert() {
    for_each_seed(60, |rng| {
        let mut waypoints = Vec::new();
        let (mut time_s, mut location) = (0.0, to_location(0, 20.0));
        while time_s < 300.0 {
            let departure_s = time_s + rng.random_range(10.0..60.0);
            waypoints.extend([time_s, departure_s].map(|time_s| (time_s, location)));
            let [x, y] = [2.0..94.0, 2.0..22.0].map(|range| rng.random_range(range));
            let next = Location { x, y, ..location };
            (time_s, location) = (departure_s + f64::from(next.distance_m(&location)) / 1.2, next);
        }
        let scans = simulate_walk(&waypoints, 2000, rng);
        let records = declare_period(build_periodic_records(&scans, 10_000, rng), 10_000);
        assert_eq!(replay_records(Settings::default(), &records).count_opened_alerts(), 0);
    });
}

/// The moved APs' readings fit another location, but always have the timestamps of the others.
#[test]
fn group_of_moved_aps_raises_no_alert_on_a_periodic_feed() {
    for_each_seed(10, |rng| {
        let [mut scans, remote_scans] =
            [12.0, 84.0].map(|x| simulate_stay(to_location(0, x), 0.0, 300.0, 4300, rng));
        for (scan, remote_scan) in scans.iter_mut().zip(remote_scans) {
            let readings = scan.readings.iter().chain(&remote_scan.readings).copied();
            scan.readings = readings.unique_by(|reading| reading.ap).sorted().collect();
        }
        let records = declare_period(build_periodic_records(&scans, 10_000, rng), 10_000);
        assert_eq!(replay_records(Settings::default(), &records).count_opened_alerts(), 0);
    });
}
