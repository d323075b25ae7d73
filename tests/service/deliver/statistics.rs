//! The zone, flow and heatmap statistics.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;

use super::*;

fn to_f64(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn visits_dwell_times_and_flows_match_the_replayed_events() {
    let directory = ServiceDirectory::new("");
    let lines = Workload::default().generate_lines();
    let service = directory.start_service();
    service.send_readings(&lines);
    let mut visits = BTreeMap::new();
    let mut flows = BTreeMap::new();
    let mut last_zones = BTreeMap::new();
    for event in
        run_replay(get_model_directory(), &lines).iter().filter(|event| event["change"] == "exit")
    {
        let zone = event["zone"].to_string();
        visits.entry(zone.clone()).or_insert_with(Vec::new).push(to_f64(&event["duration_ms"]));
        if let Some(from) = last_zones
            .insert(event["phone"].to_string(), zone.clone())
            .filter(|previous| *previous != zone)
        {
            *flows.entry([from, zone]).or_insert(0.0) += 1.0;
        }
    }
    let rows =
        service.get_array(&format!("/v1/statistics/zones?by=total&{FULL_TIME_RANGE}"), "rows");
    assert!(rows.len() == visits.len() && rows.len() >= 4);
    for row in rows {
        let durations_ms = &visits[&row["zone"].to_string()];
        assert_eq!(row["visits"], durations_ms.len());
        let mean_s = durations_ms.iter().sum::<f64>() / durations_ms.len() as f64 / 1000.0;
        assert!((to_f64(&row["mean_dwell_seconds"]) - mean_s).abs() < 0.002, "{row}");
    }
    let rows = service.get_array(&format!("/v1/statistics/flows?{FULL_TIME_RANGE}"), "rows");
    let actual_flows = rows
        .iter()
        .map(|row| ([row["from"].to_string(), row["to"].to_string()], to_f64(&row["count"])));
    assert!(!flows.is_empty());
    assert_eq!(actual_flows.collect::<BTreeMap<_, _>>(), flows);
}

#[test]
fn return_to_the_same_zone_within_ten_minutes_counts_as_one_visit() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    // The second stay resumes the first. The fourth follows another zone, and the fifth a long absence.
    for (exhibit_index, start_s) in [(0, 0), (0, 300), (1, 500), (0, 700), (0, 2000)] {
        service.send_readings(&simulate_stay("p", exhibit_index, start_s..start_s + 71));
    }
    service.send_readings(&build_flush_lines(&simulate_stay("p", 0, 2070..2071)));
    let mut visits = service.get_array("/v1/phones/p/track", "visits");
    visits.retain(|visit| visit["zone"] == get_exhibit_name(0));
    assert_eq!(visits.len(), 4);
    let total_ms: f64 =
        visits.iter().map(|visit| to_f64(&visit["until"]) - to_f64(&visit["since"])).sum();
    let path =
        format!("/v1/statistics/zones?by=total&zone={}&{FULL_TIME_RANGE}", get_exhibit_name(0));
    let row = service.get_array(&path, "rows").remove(0);
    assert_eq!([&row["visits"], &row["dwells"]], [3, 3]);
    assert!((to_f64(&row["mean_dwell_seconds"]) - total_ms / 3000.0).abs() < 0.002, "{row}");
}

#[test]
fn open_visit_is_split_at_hour_boundaries_in_the_site_time_zone() {
    let directory = ServiceDirectory::with_site("time_zone = 'Asia/Kathmandu'");
    let service = directory.start_service();
    let midnight_ms = "2026-05-02T00:00+05:45".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let midnight_s = (midnight_ms - START_MS) / 1000;
    // The second tuple starts the visit, so it has 36 s before midnight and 72 s after.
    service.send_readings(&simulate_stay("p", 0, midnight_s - 38..midnight_s + 73));
    let fetch_rows = |query: &str| {
        let rows = service.get_array(&format!("/v1/statistics/zones?{query}"), "rows");
        let fields = ["local_time", "visits", "mean_occupancy", "peak_occupancy"];
        Value::from_iter(
            rows.iter().map(|row| Value::from_iter(fields.map(|field| row[field].clone()))),
        )
    };
    let before = json!(["2026-05-01 23:00", 1, 0.01, 0.6]);
    let after = json!(["2026-05-02 00:00", 0, 0.02, 1.0]);
    assert_eq!(fetch_rows(FULL_TIME_RANGE), json!([before, after]));
    assert_eq!(fetch_rows("from=2026-05-01&to=2026-05-02"), json!([before]));
    assert_eq!(fetch_rows("from=2026-05-02T00:30+05:45&to=2026-05-02T00:31"), json!([after]));
    assert_eq!(
        fetch_rows(&format!("by=day&{FULL_TIME_RANGE}"))[0],
        json!(["2026-05-01 00:00", 1, 0.0, 0.6])
    );
    assert_eq!(fetch_rows(&format!("zone=elsewhere&{FULL_TIME_RANGE}")), json!([]));
    for (query, expected_fragment) in [
        ("from=1700000000", "milliseconds"),
        ("from=soon", "2026-05-01"),
        ("from=2026-05-02&to=2026-05-01", "before"),
        ("by=week", "hour"),
    ] {
        assert_contains(
            &service.expect_error(&format!("GET /v1/statistics/zones?{query}"), "", 400),
            expected_fragment,
        );
    }
}

#[test]
fn mean_occupancy_excludes_the_future_part_of_a_period() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let now_s = (now_ms - START_MS) / 1000;
    service.send_readings(&simulate_stay("p", 0, now_s - 7200..now_s));
    let query =
        format!("by=total&zone={}&from={}&to=2100-01-01", get_exhibit_name(0), now_ms - 3_600_000);
    let row = &service.get_array(&format!("/v1/statistics/zones?{query}"), "rows")[0];
    assert!((0.8..=1.0).contains(&to_f64(&row["mean_occupancy"])), "{row}");
}

#[test]
fn statistics_exclude_fakes_and_single_tuple_phones() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack("p"));
    service.send_readings(
        &(0..100)
            .flat_map(|index| simulate_stay(&format!("once-{index}"), 6, 60..61))
            .collect_vec(),
    );
    let rows = service.get_array(&format!("/v1/statistics/zones?{FULL_TIME_RANGE}"), "rows");
    assert_eq!(
        rows.iter().map(|row| json!([row["zone"], row["visits"]])).collect_vec(),
        [json!([get_exhibit_name(0), 1])]
    );
    assert!(
        service.get_array(&format!("/v1/statistics/flows?{FULL_TIME_RANGE}"), "rows").is_empty()
    );

    let ok_intervals = service.get_array("/v1/phones/p/track", "track").into_iter().tuple_windows();
    let ok_intervals = ok_intervals.filter(|(point, _)| point["status"] == "ok");
    let expected_duration_s: f64 = ok_intervals
        .map(|(point, next)| (to_f64(&next["ts"]) - to_f64(&point["ts"])) / 1000.0)
        .sum();
    assert!(expected_duration_s > 40.0);
    let rssentry::site::Location { x, y, .. } = sim::EXHIBITS[0].1;
    for cell_m in [1, 4] {
        let heatmap = service
            .get_array(&format!("/v1/statistics/heat?cell_m={cell_m}&{FULL_TIME_RANGE}"), "rows");
        assert_eq!(
            heatmap.iter().map(|row| to_f64(&row["seconds"])).sum::<f64>(),
            expected_duration_s
        );
        assert!(
            heatmap.iter().all(|row| (to_f64(&row["x"]) - x).hypot(to_f64(&row["y"]) - y) < 8.0),
            "{heatmap:?}"
        );
    }
    // Only the engine's state has these phones, until they time out.
    for file_name in ["history.sqlite", "history.sqlite-wal"] {
        let contents = fs::read(directory.path().join(file_name)).unwrap();
        assert_eq!(memchr::memmem::find(&contents, b"once-"), None);
    }
}

#[test]
fn csv_matches_json_and_escapes_formulas() {
    let directory = ServiceDirectory::with_site("label_zones = false");
    let name = r#"=HYPERLINK("é","b")"#;
    let service = directory.start_service();
    service.apply_change(
        &format!("PUT /v1/zones/{}", percent_encode(name)),
        super::site::WHOLE_FLOOR_ZONE,
    );
    service.send_readings(&simulate_stay("p", 0, 0..30));
    for (report, row_count_range) in [("zones", 1..2), ("flows", 0..1), ("heat", 1..15)] {
        let path = format!("/v1/statistics/{report}?{FULL_TIME_RANGE}");
        let rows = service.get_array(&path, "rows");
        let text = service.get(&format!("{path}&format=csv")).1;
        let mut reader =
            csv::Reader::from_reader(text.strip_prefix('\u{feff}').unwrap().as_bytes());
        assert!(row_count_range.contains(&rows.len()) && reader.headers().unwrap().len() >= 3);
        let lines = reader.deserialize::<BTreeMap<String, String>>().map(Result::unwrap);
        for (line, row) in lines.zip_eq(rows) {
            let to_csv_cell = |(column, value): (&String, &Value)| match value {
                Value::Null => (column.clone(), String::new()),
                Value::String(text) => (column.clone(), text.replace('=', "'=")),
                other => (column.clone(), other.to_string()),
            };
            assert_eq!(line, row.as_object().unwrap().iter().map(to_csv_cell).collect());
        }
    }
}
