//! The `clean` and `pair` scenarios, on simulated recordings in long format.

use std::fmt::Write;
use std::sync::LazyLock;
use std::{fs, thread};

use itertools::Itertools;
use rssentry::engine::{FilterMode, Settings};
use rssentry::eval::{EvaluationData, ScenarioMetrics, ScenarioStream};
use rssentry::sim::START_MS;
use rssentry::site::survey::CsvOptions;
use rssentry::site::{Site, Survey};
use rssentry::wire::Record;

use crate::support::{EXHIBITION, MODEL, create_engine, create_test_rng, to_location};

const FRAME_COUNT: i64 = 260;
const FRAME_INTERVAL_MS: i64 = 500;
const TRANSMITTER_X_M: [f64; 2] = [10.0, 55.0];

/// Two stationary transmitters, 45 m apart.
static RECORDINGS: LazyLock<Survey> = LazyLock::new(|| {
    let rng = &mut create_test_rng(1);
    let mut csv = String::from("time_ms,phone,ap,dbm,building,floor,x,y\n");
    for (x, frame_index) in TRANSMITTER_X_M.into_iter().cartesian_product(0..FRAME_COUNT) {
        let (ts, location) = (START_MS + frame_index * FRAME_INTERVAL_MS, to_location(0, x));
        for reading in EXHIBITION.simulate_scan("", ts, location, rng).readings {
            let (ap, dbm) = (EXHIBITION.aps.get_name(reading.ap), reading.dbm);
            writeln!(csv, "{ts},at-{x},{ap},{dbm},hall,0,{x},{}", location.y).unwrap();
        }
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("recordings.csv");
    fs::write(&path, csv).unwrap();
    let data = EvaluationData::load(&path, None, &CsvOptions::default(), &MODEL, &Site::default());
    data.unwrap().test_set
});

fn build_stream(name: &str) -> ScenarioStream {
    ScenarioStream::new(&RECORDINGS, name.parse().unwrap(), 1)
}

fn score_stream(stream: &ScenarioStream, mac_filter: FilterMode) -> ScenarioMetrics {
    stream.score_engine(create_engine(Settings { mac_filter, ..Settings::default() }), &MODEL)
}

#[test]
fn each_feed_sends_its_own_kind_of_record() {
    let tuples = build_stream("clean@tuples");
    let records = tuples.build_records();
    assert_eq!(records.len(), 2 * FRAME_COUNT as usize);
    assert!(records.iter().all(|record| matches!(record, Record::Tuple { .. })));

    let reading_count: usize = RECORDINGS.scans.iter().map(|scan| scan.timed_readings.len()).sum();
    for (name, expected_period_ms, is_every_reading_sent) in [
        ("clean", None, true),
        ("clean@period:10", Some(10_000), false),
        ("clean@bare-period:10", None, false),
    ] {
        let stream = build_stream(name);
        let records = stream.build_records();
        assert_eq!(records.len() == reading_count, is_every_reading_sent, "{name}");
        for record in records {
            let Record::Reading { period_ms, .. } = record else { panic!("{name}: {record:?}") };
            assert_eq!(period_ms, expected_period_ms, "{name}");
        }
    }
}

#[test]
fn max_clock_offset_bounds_the_timestamps() {
    let last_frame_ms = START_MS + (FRAME_COUNT - 1) * FRAME_INTERVAL_MS;
    for (max_offset_ms, expected_range) in [(0, 0..=0), (400, 200..=400)] {
        let stream = build_stream("clean").with_max_clock_offset(max_offset_ms);
        let offset_ms = stream.build_records().last().unwrap().ts() - last_frame_ms;
        assert!(expected_range.contains(&offset_ms), "{offset_ms}");
    }
}

#[test]
fn pair_metrics_separate_a_filtered_engine_from_an_unfiltered_one() {
    let stream = build_stream("pair:40-50x3@tuples");
    let filtered = score_stream(&stream, Settings::default().mac_filter);
    let unfiltered = score_stream(&stream, FilterMode::Off);
    let control = score_stream(&stream.without_fakes(), Settings::default().mac_filter);
    for (metrics, name, expected_range) in [
        (&filtered, "pairs", 2.0..=2.0),
        (&filtered, "alerted", 100.0..=100.0),
        (&filtered, "delay_s", 0.0..=15.0),
        (&filtered, "hijacked", 0.0..=10.0),
        (&unfiltered, "alerted", 0.0..=0.0),
        (&unfiltered, "hijacked", 50.0..=100.0),
        (&control, "alerted", 0.0..=0.0),
        (&control, "ok_and_right", 95.0..=100.0),
    ] {
        let value = metrics.get_value(name).unwrap();
        assert!(expected_range.contains(&value), "{name} in {:?}", metrics.values);
    }
    assert_eq!(control.sample_count, filtered.sample_count);
}

#[test]
fn one_stream_gives_the_same_metrics_on_every_thread() {
    for name in ["tracks", "mac-parked:5-10", "pair:40-50@period:10"] {
        let stream = build_stream(name);
        let compute_values = || score_stream(&stream, Settings::default().mac_filter).values;
        let other_thread_values =
            thread::scope(|scope| scope.spawn(compute_values).join().unwrap());
        assert!(other_thread_values.iter().any(|&(key, _)| key == "mean_m"), "{name}");
        assert_eq!(compute_values(), other_thread_values, "{name}");
    }
}
