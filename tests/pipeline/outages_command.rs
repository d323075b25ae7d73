//! Runs `rssentry outages` on simulated histories of the online AP count.

use std::fs;
use std::ops::Range;

use itertools::{Itertools, iproduct};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rand::RngExt;
use rand_distr::StandardNormal;
use rssentry::sim;
use serde_json::Value;

use crate::support::{CommandOutput, run_rssentry};

/// One sample every five minutes.
const SAMPLES_PER_DAY: usize = 288;
/// The sample indices of each outage, and its number of offline APs.
const OUTAGES: [(Range<usize>, f64); 5] = [
    (0..9, 30.0),
    (3000..3001, 40.0),
    (7630..7660, 20.0),
    (9000..9500, 60.0),
    (20_100..20_160, 25.0),
];
const HOLIDAYS: [&str; 2] = ["2025-10-15", "2025-11-11"];
const METHODS: [&str; 3] = ["baseline", "dbscan", "plane"];

struct Sample {
    time: Timestamp,
    online_count: i64,
    is_outage: bool,
}

fn get_time_zone() -> TimeZone {
    TimeZone::get("Europe/Paris").unwrap()
}

/// Simulates ten weeks in Paris that include the end of daylight saving time. A tenth of the APs
/// are off outside opening hours, 80 APs are added at once, and five consecutive days and every
/// seventh sample are missing.
fn simulate_history(seed: u64) -> Vec<Sample> {
    let rng = &mut sim::create_rng(seed, "counts");
    let indices = (0..70 * SAMPLES_PER_DAY)
        .filter(|index| index % 7 != 3 && !(12_000..13_500).contains(index));
    let simulate_sample = |index: usize| {
        let time = Timestamp::from_second(1_758_499_200 + 300 * index as i64).unwrap();
        let local_time = get_time_zone().to_datetime(time);
        let installed_count =
            1000.0 + index as f64 / 200.0 + if index > 15_000 { 80.0 } else { 0.0 };
        let is_closed = local_time.weekday().to_monday_one_offset() == 7
            || HOLIDAYS.contains(&&*local_time.date().to_string())
            || !(7..21).contains(&local_time.hour());
        let scheduled_off_count = if is_closed { 100.0 } else { 0.0 };
        let offline_count =
            OUTAGES.iter().find(|(range, _)| range.contains(&index)).map(|&(_, count)| count);
        let noise = 2.0 * rng.sample::<f64, _>(StandardNormal);
        let online_count =
            installed_count - scheduled_off_count - offline_count.unwrap_or(0.0) + noise;
        Sample {
            time,
            online_count: online_count.round() as i64,
            is_outage: offline_count.is_some(),
        }
    };
    indices.map(simulate_sample).collect()
}

/// Runs the command on `csv`. If `arguments` request a plot, also asserts its contents.
fn run_outages(csv: &str, arguments: &str) -> CommandOutput {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("online.csv"), csv).unwrap();
    let output = run_rssentry(directory.path(), format!("outages online.csv {arguments}").trim());
    if arguments.contains("--plot online.svg") {
        let svg = fs::read_to_string(directory.path().join("online.svg")).unwrap();
        assert!(svg.matches("<circle").count() > 20);
        // One line before the missing days, one after them, and one in the legend.
        assert_eq!(svg.matches("stroke=\"#0072B2\"").count(), 3);
        assert!(svg.contains("2025-11-") && !svg.contains(":00"), "expected ticks at midnight");
    }
    output
}

fn format_csv(history: &[Sample], format_time: fn(Timestamp) -> String) -> String {
    let format_row =
        |sample: &Sample| format!("{},{}\n", format_time(sample.time), sample.online_count);
    format!("time,online\n{}", history.iter().map(format_row).join(""))
}

fn format_utc_time(time: Timestamp) -> String {
    time.to_string()
}

fn format_local_time(time: Timestamp) -> String {
    get_time_zone().to_datetime(time).to_string()
}

/// Returns the number of false positives and the number of false negatives in `rows`.
fn count_errors(rows: &[Value], history: &[Sample]) -> [usize; 2] {
    let outcomes = rows
        .iter()
        .zip_eq(history)
        .map(|(row, sample)| (row["anomalous"] == true, sample.is_outage));
    [(true, false), (false, true)]
        .map(|error| outcomes.clone().filter(|&outcome| outcome == error).count())
}

#[test]
fn growth_gaps_daylight_saving_time_and_holidays_are_not_outages() {
    let calendar_options = format!("--time-zone Europe/Paris --closed-days {}", HOLIDAYS.join(","));
    for seed in 0..3 {
        let history = simulate_history(seed);
        let csv = format_csv(&history, format_utc_time);
        let rows = run_outages(&csv, &calendar_options).parse_json_lines();
        let [false_positives, false_negatives] = count_errors(&rows, &history);
        assert!(false_positives <= 5, "seed {seed}: {false_positives} false positives");
        assert_eq!(false_negatives, 0, "seed {seed}");

        let rows_without_calendar = run_outages(&csv, "").parse_json_lines();
        let [false_positives, _] = count_errors(&rows_without_calendar, &history);
        assert!(false_positives > 200);
    }
}

#[test]
fn result_is_independent_of_time_format_and_row_order() {
    let mut history = simulate_history(1);
    let detect_outages = |csv: &str| {
        run_outages(csv, "--time-zone Europe/Paris --plot online.svg").parse_json_lines()
    };
    let mut expected = detect_outages(&format_csv(&history, format_utc_time));
    assert_eq!(detect_outages(&format_csv(&history, format_local_time)), expected);

    let compact_csv = format_csv(&history[..500], format_local_time).replace(['-', ':'], "");
    let rows = run_outages(&compact_csv, "--time-zone Europe/Paris").parse_json_lines();
    assert_eq!(rows[0]["ts"], expected[0]["ts"]);

    history.reverse();
    expected.reverse();
    assert_eq!(detect_outages(&format_csv(&history, format_utc_time)), expected);
}

#[test]
fn every_method_detects_a_large_outage_in_a_steady_network() {
    let format_row = |index: usize| {
        let offline_count = if index / 10 == 100 { 90 } else { 0 };
        format!("{},{}\n", 1_700_000_000 + 300 * index, 500 + index % 3 - offline_count)
    };
    let csv = format!("time,online\n{}", (0..10 * SAMPLES_PER_DAY).map(format_row).join(""));
    for method in METHODS {
        let rows = run_outages(&csv, &format!("--method {method}")).parse_json_lines();
        let anomalous_indices = rows.iter().positions(|row| row["anomalous"] == true);
        assert_eq!(anomalous_indices.collect_vec(), (1000..1010).collect_vec(), "{method}");
        assert_eq!(rows[1000]["ts"], 1_700_300_000_000_i64);
        assert_eq!(rows[1000]["online"], 411);
        assert!((rows[1000]["expected"].as_f64().unwrap() - 501.0).abs() < 2.0, "{method}");
    }
}

#[test]
fn short_constant_history_has_no_outage() {
    let sample_counts = [100, SAMPLES_PER_DAY + 100, 3 * SAMPLES_PER_DAY];
    for (sample_count, method) in iproduct!(sample_counts, METHODS) {
        let format_row = |index| format!("{},500\n", 1_700_000_000 + 300 * index);
        let csv = format!("time,online\n{}", (0..sample_count).map(format_row).join(""));
        let rows = run_outages(&csv, &format!("--method {method}")).parse_json_lines();
        let normal_count = rows.iter().filter(|row| row["anomalous"] == false).count();
        assert_eq!(normal_count, sample_count, "{method}");
    }
}

#[test]
fn invalid_input_is_rejected_with_its_cause() {
    for (csv, arguments, expected_fragment) in [
        ("when,how many\n1,2\n", "", "`time` and `online`"),
        ("time,online\n", "", "no row has a count"),
        ("time,online\n1700000000,-1\n", "", "line 2"),
        ("time;online\n1700000000;1.200\n", "", "thousands separator"),
        ("time,online\n01/02/2024,5\n", "", "is not a time"),
        ("time,online\n45943.25,5\n", "", "is not a time in this century"),
        ("time,online\n20251013060000,5\n", "", "is not a time in this century"),
        ("time,online\n1700000000,5\n", "--plot online.png", ".svg"),
        ("time,online\n1700000000,5\n", "--time-zone Mars/Olympus", "Mars/Olympus"),
        ("time,online\n1700000000,5\n", "--method plane", "at least 30"),
    ] {
        let output = run_outages(csv, arguments);
        assert!(
            !output.succeeded && output.stderr.contains(expected_fragment),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn row_without_a_count_is_skipped() {
    let output = run_outages("time,online\n1700000000,5\n1700000300,\n", "");
    assert_eq!(output.parse_json_lines().len(), 1);
}
