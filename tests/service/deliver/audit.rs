//! The audit log, through the API and the command line.

use itertools::Itertools;
use rssentry::wire::DAY_MS;

use super::site::WHOLE_FLOOR_ZONE;
use super::*;

/// Returns `ACTOR ROLE ACTION TARGET` of each entry that matches `query`, oldest first.
pub fn fetch_entries(service: &Service, query: &str) -> Vec<String> {
    let format_entry = |entry: &Value| {
        ["actor", "role", "action", "target"].map(|field| entry[field].as_str().unwrap()).join(" ")
    };
    service
        .get_array(&format!("/v1/audit?{query}"), "entries")
        .iter()
        .rev()
        .map(format_entry)
        .collect()
}

fn get_now_ms() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

#[test]
fn every_change_and_unmasking_is_recorded_and_survives_a_crash() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack(MAC));
    let alert = &service.get_json("/v1/alerts")["alerts"][0];
    let [alert_id, phone] = ["id", "phone"].map(|field| alert[field].as_str().unwrap());
    let start_ms = get_now_ms();

    let analyst = service.with_token(&service.create_token("triage", "analyst"));
    for path in [format!("/v1/alerts/{alert_id}/acknowledgement"), format!("/v1/silences/{phone}")]
    {
        analyst.apply_change(&format!("PUT {path}"), "");
        analyst.apply_change(&format!("DELETE {path}"), "");
    }
    analyst.get_json(&format!("/v1/phones/{phone}/mac"));
    analyst.get_json(&format!("/v1/phones/{MAC}"));
    assert_eq!(
        service.send_request(&format!("GET /v1/phones/{MAC}/readings"), &[], "").status(),
        200
    );
    for (path, body) in
        [("/v1/zones/hall", WHOLE_FLOOR_ZONE), ("/v1/points/door", r#"{"x":1,"y":2}"#)]
    {
        service.apply_change(&format!("PUT {path}"), body);
        service.apply_change(&format!("DELETE {path}"), "");
    }
    service.apply_change(&format!("DELETE /v1/phones/{phone}"), "");

    // Reads by pseudonym and rejected requests are not recorded.
    analyst.get_json(&format!("/v1/phones/{phone}/track"));
    analyst.expect_error("DELETE /v1/zones/eagle", "", 403);
    analyst.expect_error("PUT /v1/silences/p", r#"{"until":1}"#, 400);
    service.expect_error("DELETE /v1/zones/unknown", "", 404);
    service.apply_change("DELETE /v1/tokens/triage", "");
    let time_range = start_ms..=get_now_ms();
    drop(service);

    let service = directory.start_service();
    let expected = format!(
        "api.token admin create_token triage
         triage analyst acknowledge {alert_id}
         triage analyst unacknowledge {alert_id}
         triage analyst silence {phone}
         triage analyst unsilence {phone}
         triage analyst unmask {phone}
         triage analyst look_up_mac {phone}
         api.token admin tap {phone}
         api.token admin put_zone hall
         api.token admin delete_zone hall
         api.token admin put_point door
         api.token admin delete_point door
         api.token admin erase {phone}
         api.token admin revoke_token triage"
    );
    assert_eq!(fetch_entries(&service, ""), expected.lines().map(str::trim).collect_vec());
    for entry in service.get_array("/v1/audit", "entries") {
        assert!(time_range.contains(&entry["ts"].as_i64().unwrap()), "{entry}");
    }
    assert!(!is_on_disk(directory.path(), phone) && !is_on_disk(directory.path(), MAC));
}

#[test]
fn polling_a_phone_by_mac_address_is_recorded_once_an_hour() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let get_hour_index = || get_now_ms() / rssentry::wire::HOUR_MS;
    let first_hour_index = get_hour_index();
    for _ in 0..5 {
        service.get_json(&format!("/v1/phones/{MAC}/track"));
    }
    let hour_count = (get_hour_index() - first_hour_index + 1) as usize;
    assert!((1..=hour_count).contains(&fetch_entries(&service, "action=look_up_mac").len()));
}

#[test]
fn command_filters_entries_and_escapes_control_characters() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let analyst = service.with_token(&service.create_token("triage", "analyst"));
    analyst.apply_change("PUT /v1/silences/first", "");
    analyst.apply_change("DELETE /v1/silences/first", "");
    service.apply_change("PUT /v1/silences/second", "");
    let list_targets = |options: &[&str]| {
        let output =
            run_expecting_success(service.create_cli_command(&["audit", "--json"]).args(options));
        let parse_line = |line| serde_json::from_str::<Value>(line).unwrap();
        output.lines().map(|line| parse_line(line)["target"].as_str().unwrap().to_owned()).join(" ")
    };
    assert_eq!(list_targets(&[]), "triage first first second");
    assert_eq!(list_targets(&["--actor", "triage"]), "first first");
    assert_eq!(list_targets(&["--action", "silence"]), "first second");
    assert_eq!(list_targets(&["--limit", "1", "--from", "2020-01-01T00:00+01:00"]), "second");
    assert_eq!(list_targets(&["--to", "2020-01-01"]), "");
    let output =
        run_expecting_failure(&mut service.create_cli_command(&["audit", "--from", "soon"]));
    assert_contains(&output, "`from` and `to` must be");

    service.apply_change(&format!("PUT /v1/silences/{}", percent_encode("a\n\u{1b}[2J")), "");
    let table = run_expecting_success(&mut service.create_cli_command(&["audit", "--limit", "1"]));
    let [header, row] =
        table.lines().map(|line| line.split_whitespace().collect_vec()).collect_array().unwrap();
    assert_eq!(header, ["TIME", "ACTOR", "ROLE", "ACTION", "TARGET"]);
    assert!(row[0].parse::<jiff::Timestamp>().is_ok(), "{table}");
    assert_eq!(row[1..], ["api.token", "admin", "silence", r"a\n\u{1b}[2J"]);
}

#[test]
fn action_is_refused_if_its_entry_cannot_be_stored() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_stay(MAC, 0, 0..10));
    let phone = service.get_json("/v1/phones")["phones"][0][0].as_str().unwrap().to_owned();
    let trigger_sql = "CREATE TRIGGER fail_audit BEFORE INSERT ON notice WHEN new.key LIKE 'audit/%' \
        BEGIN SELECT RAISE(FAIL, 'write failed'); END";
    directory.open_shared_store().execute_batch(trigger_sql).unwrap();
    for route in [
        format!("GET /v1/phones/{phone}/mac"),
        format!("GET /v1/phones/{MAC}"),
        format!("PUT /v1/silences/{phone}"),
        format!("DELETE /v1/phones/{phone}"),
    ] {
        assert_contains(&service.expect_error(&route, "", 500), "cannot write to the audit log");
    }
    assert!(service.get_array("/v1/silences", "silences").is_empty());
    assert!(!service.get_array(&format!("/v1/phones/{phone}/track"), "track").is_empty());
}

#[test]
fn default_retention_is_400_days() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.apply_change("PUT /v1/silences/expired", "");
    service.apply_change("DELETE /v1/phones/retained", "");
    service.stop();
    for (action, age_days) in [("silence", 401), ("erase", 399)] {
        let time_ns = (get_now_ms() - age_days * DAY_MS) * 1_000_000;
        let key = format!("audit/{time_ns}/{action}/api.token");
        let backdate_sql = "UPDATE notice SET key = ? WHERE key LIKE 'audit/%/' || ? || '/%'";
        assert_eq!(directory.open_shared_store().execute(backdate_sql, [&key, action]), Ok(1));
    }
    let service = directory.start_service();
    wait_until("the expired entry to be deleted", || {
        fetch_entries(&service, "") == ["api.token admin erase retained"]
    });
}
