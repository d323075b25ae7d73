//! Durability, erasure and retention of the history database.

use std::os::unix::fs::MetadataExt;

use itertools::Itertools;
use serde_json::json;

use super::*;

#[test]
fn restart_without_phone_state_closes_the_alerts_and_visits_left_open() {
    let directory = ServiceDirectory::new("");
    let lines = simulate_attack("p");
    let replayed_events = run_replay(get_model_directory(), &lines);
    let find_last_event =
        |kind: &str| replayed_events.iter().rfind(|event| event["type"] == kind).unwrap();
    let service = directory.start_service();
    service.send_readings(&lines);
    // Tracks are written asynchronously, and give the phone's last-seen time. A query flushes them.
    service.get_json("/v1/alerts");
    drop(service);
    directory.open_journal().execute("DELETE FROM phone_changes", ()).unwrap();

    let service = directory.start_service();
    let alerts = service.get_array("/v1/alerts", "alerts");
    assert_eq!(
        alerts.iter().map(|alert| [&alert["id"], &alert["state"]]).collect_vec(),
        [[&find_last_event("alert")["id"], &"closed".into()]]
    );
    let visit = json!({
        "zone": get_exhibit_name(0),
        "since": find_last_event("zone")["since"],
        "until": to_timestamp(58),
    });
    assert_eq!(service.get_array("/v1/phones/p/track", "visits"), [visit]);
    assert_eq!(service.get_json("/v1/phones")["total"], 0);
}

#[test]
fn acknowledged_request_is_durable_and_a_duplicate_counts_once() {
    let directory = ServiceDirectory::new("");
    let lines = simulate_attack("p");
    for _ in 0..2 {
        directory.start_service().send_readings(&lines);
    }
    let service = directory.start_service();
    assert_eq!(service.get_json("/v1/alerts?state=open")["total"], 1);
    let rows =
        service.get_array(&format!("/v1/statistics/zones?by=total&{FULL_TIME_RANGE}"), "rows");
    let counts = rows.iter().map(|row| json!([row["zone"], row["visits"], row["dwells"]]));
    assert_eq!(counts.collect_vec(), [json!([get_exhibit_name(0), 1, 1])]);
}

#[test]
fn erasure_removes_a_phone_from_responses_and_files_and_keeps_statistics() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&[simulate_attack("forget-me"), simulate_attack("keep-me")].concat());
    let statistics_path = format!("/v1/statistics/zones?{FULL_TIME_RANGE}");
    let occupancy = service.get_json(&statistics_path)["rows"][0]["mean_occupancy"].clone();
    assert!(is_on_disk(directory.path(), "forget-me"));
    service.apply_change("DELETE /v1/phones/forget-me", "");

    assert!(!is_on_disk(directory.path(), "forget-me") && is_on_disk(directory.path(), "keep-me"));
    service.expect_error("GET /v1/phones/forget-me", "", 404);
    let row = &service.get_json(&statistics_path)["rows"][0];
    assert_eq!([&row["visits"], &row["mean_occupancy"]], [&2.into(), &occupancy]);
    // The timeouts of the erased phone's visit and alert must not store them again.
    service.send_readings(&build_time_advance(to_timestamp(3600)));
    service.stop();
    assert!(!is_on_disk(directory.path(), "forget-me"));
    let service = directory.start_service();
    let empty_track = json!({ "phone": "forget-me", "track": [], "visits": [] });
    assert_eq!(service.get_json("/v1/phones/forget-me/track"), empty_track);
    assert_eq!(
        service.get_array("/v1/alerts", "alerts").iter().map(|alert| &alert["phone"]).collect_vec(),
        ["keep-me"]
    );
    assert!(!service.get_array("/v1/phones/keep-me/track", "track").is_empty());
}

#[test]
fn default_retention_is_1_day_for_tracks_30_for_alerts_and_400_for_statistics() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(
        &[simulate_attack("passer-by"), build_time_advance(to_timestamp(3600))].concat(),
    );
    let id = service.get_json("/v1/alerts")["alerts"][0]["id"].as_str().unwrap().to_owned();
    service.apply_change(&format!("PUT /v1/alerts/{id}/acknowledgement"), "");
    service.stop();
    let mut previous_age_hours = 0;
    for (age_hours, expected) in [
        (23, [true; 6]),
        (25, [false, false, true, true, true, true]),
        (31 * 24, [false, false, false, false, true, true]),
        (401 * 24, [false; 6]),
    ] {
        let shift_minutes = 60 * (age_hours - previous_age_hours);
        previous_age_hours = age_hours;
        let history = directory.open_history();
        history.execute("UPDATE track SET minute = minute - ?", [shift_minutes]).unwrap();
        for table in ["visit", "alert", "zone_hour", "heat_hour"] {
            history
                .execute(
                    &format!("UPDATE {table} SET stored = stored - 60000 * ?"),
                    [shift_minutes],
                )
                .unwrap();
        }
        let shared_store = directory.open_shared_store();
        let backdate_sql = "UPDATE notice SET json = json_set(json, '$.at', (json ->> 'at') - 60000 * ?) \
             WHERE key LIKE 'ack/%'";
        shared_store.execute(backdate_sql, [shift_minutes]).unwrap();
        drop((history, shared_store));
        let service = directory.start_service();
        let has_rows = |path: &str, field| {
            !service.get_array(&format!("/v1/{path}?{FULL_TIME_RANGE}"), field).is_empty()
        };
        let list_retained = || {
            [
                has_rows("phones/passer-by/track", "track"),
                has_rows("phones/passer-by/track", "visits"),
                has_rows("alerts", "alerts"),
                is_on_disk(directory.path(), &format!("ack/{id}")),
                has_rows("statistics/zones", "rows"),
                has_rows("statistics/heat", "rows"),
            ]
        };
        wait_until("expired rows to be deleted", || list_retained() == expected);
        wait_until("the phone's state to be deleted", || {
            directory
                .open_journal()
                .query_one("SELECT count(*) FROM phone_changes", (), |row| row.get(0))
                == Ok(0)
        });
        service.stop();
        assert_eq!(
            is_on_disk(directory.path(), "passer-by"),
            expected[2],
            "after {age_hours} hours"
        );
    }
}

#[test]
fn database_files_have_mode_600() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack("p"));
    for file in ["history.sqlite", "history.sqlite-wal", "journal.sqlite", "journal.sqlite-wal"] {
        assert_eq!(
            fs::metadata(directory.path().join(file)).unwrap().mode() & 0o777,
            0o600,
            "{file}"
        );
    }
}

#[test]
fn newer_or_corrupt_database_is_reported_and_left_unchanged() {
    let directory = ServiceDirectory::new("");
    directory.start_service().stop();
    directory.open_history().pragma_update(None, "user_version", 99).unwrap();
    let error_output = run_expecting_failure(&mut directory.create_run_command());
    assert_contains(&error_output, "history.sqlite");
    assert_contains(&error_output, "schema version 99 is newer than the supported version");
    let file = directory.path().join("history.sqlite");
    let corrupt_contents = "junk".repeat(1000);
    fs::write(&file, &corrupt_contents).unwrap();
    assert_contains(&run_expecting_failure(&mut directory.create_run_command()), "not a database");
    assert_eq!(fs::read_to_string(file).unwrap(), corrupt_contents);
}

#[test]
fn history_continues_after_the_event_log_is_deleted() {
    let directory = ServiceDirectory::new("");
    for (phone, expected_visit_count) in [("first", 1), ("second", 2)] {
        let service = directory.start_service();
        service.send_readings(&simulate_stay(phone, 0, 0..10));
        let statistics = service.get_json(&format!("/v1/statistics/zones?{FULL_TIME_RANGE}"));
        assert_eq!(statistics["rows"][0]["visits"], expected_visit_count);
        service.stop();
        for suffix in ["", "-wal", "-shm"] {
            fs::remove_file(directory.path().join(format!("journal.sqlite{suffix}"))).ok();
        }
    }
}
