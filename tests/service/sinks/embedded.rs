//! Delivery from posted readings to a webhook in embedded mode, without Kafka.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;

use super::harness::*;
use crate::support::*;

fn start_service(directory: &TempDir, config: &str) -> Service {
    let config_file = directory.path().join("rssentry.toml");
    fs::write(&config_file, config).unwrap();
    let mut command = create_command();
    command
        .args(["run", "--listen", "127.0.0.1:0", "--config"])
        .arg(config_file)
        .arg("--model")
        .arg(get_model_directory());
    Service::spawn(set_webhook_secret(command.arg("--data-dir").arg(directory.path())))
        .wait_until_ready()
}

/// Returns `workload` as JSON Lines without the flush records, so that its alerts stay open.
fn build_open_attack_body(workload: &Workload) -> String {
    InputLine::to_json_lines(&workload.generate_unflushed_lines())
}

/// Advances event time beyond the timeouts of a workload's visits and alerts.
fn end_all_phones(service: &Service) {
    let lines = build_time_advance(rssentry::sim::START_MS + 3_600_000);
    assert_eq!(service.post_readings(&InputLine::to_json_lines(&lines)).0, 200);
}

/// Returns the content of the shared store's SQLite file, lossily decoded.
fn read_shared_store(directory: &TempDir) -> String {
    String::from_utf8_lossy(&fs::read(directory.path().join("board.sqlite")).unwrap()).into_owned()
}

fn select_spoofing_alerts(receiver: &WebhookReceiver, state: &str) -> Vec<Value> {
    let is_match = |event: &Value| event["kind"] == "mac_spoofing" && event["state"] == state;
    receiver.get_unique_events().into_iter().filter(is_match).collect()
}

#[test]
fn events_undelivered_at_a_crash_are_delivered_after_restart_and_match_replay() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let config = receiver.format_config("hook") + "roll_up_after = 25";
    let lines = Workload::default().generate_lines();
    receiver.set_responder(|_| 503);
    let first_service = start_service(&directory, &config);
    assert_eq!(first_service.post_readings(&InputLine::to_json_lines(&lines)).0, 200);
    wait_until("a failed delivery", || fetch_sink_metric(&first_service, "failing", "hook") == 1);
    drop(first_service);

    receiver.set_responder(|_| 200);
    let _second_service = start_service(&directory, &config);
    let is_phone_event = |event: &Value| event["type"] != "position" && event["phone"].is_string();
    let replayed =
        run_replay(get_model_directory(), &lines).into_iter().filter(is_phone_event).collect_vec();
    // A sink sends an alert's first update that is at least a minute after its previous message.
    let mut sent_ms_by_id = HashMap::new();
    let mut expected = replayed.clone();
    expected.retain(|event| {
        let (id, ts) = (event["id"].to_string(), event["ts"].as_i64().unwrap());
        let is_sent = event["state"] != "updated" || ts - sent_ms_by_id[&id] >= 60_000;
        if is_sent {
            sent_ms_by_id.insert(id, ts);
        }
        is_sent
    });
    assert!(expected.len() < replayed.len());
    assert!(expected.iter().any(|event| event["type"] == "alert"));
    let mut actual = wait_for("every event", || {
        let actual = receiver.get_unique_events().into_iter().filter(is_phone_event).collect_vec();
        (actual.len() >= expected.len()).then_some(actual)
    });
    // The sink adds fields that `replay` does not output.
    let is_replay_field = |key: &String| expected.iter().any(|event| event.get(key).is_some());
    actual
        .iter_mut()
        .for_each(|event| event.as_object_mut().unwrap().retain(|key, _| is_replay_field(key)));
    assert_same_events(&actual, &expected);
}

#[test]
fn alert_overtakes_a_backlog_of_zone_events() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::from_millis(200));
    let service = start_service(&directory, &(receiver.format_config("hook") + "connections = 1"));
    let crowd = Workload {
        phone_count: 3000,
        duration_s: 12,
        format_phone_id: |index| format!("c{index}"),
    };
    for lines in crowd.generate_unflushed_lines().chunks(5000) {
        assert_eq!(service.post_readings(&InputLine::to_json_lines(lines)).0, 200);
    }
    assert!(service.fetch_metric("events_total{type=\"zone\"}") > 1000);
    service.post_readings(&build_open_attack_body(&Workload {
        phone_count: 1,
        ..Workload::default()
    }));
    wait_until("the alert", || {
        select_spoofing_alerts(&receiver, "open").iter().any(|alert| alert["phone"] == "p0")
    });
    assert!(receiver.get_accepted_requests().len() < 500);
}

#[test]
fn acknowledgements_and_silences_are_delivered_and_alerts_close_after_a_crash() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let first_service = start_service(&directory, &receiver.format_config("hook"));
    let send_put = |path: String| {
        let response = first_service
            .create_client()
            .put(first_service.format_url(&path))
            .send_empty()
            .unwrap();
        assert!(response.status().is_success(), "PUT {path}: {}", response.status());
    };
    send_put("/v1/silences/p0".into());
    first_service.post_readings(&build_open_attack_body(&Workload {
        phone_count: 12,
        ..Workload::default()
    }));
    wait_until("three open alerts", || select_spoofing_alerts(&receiver, "open").len() == 3);
    let [alert_to_acknowledge, alert_to_silence, _] =
        &select_spoofing_alerts(&receiver, "open")[..]
    else {
        unreachable!()
    };
    let id = alert_to_acknowledge["id"].as_str().unwrap();
    wait_until("the alert to be queryable", || {
        first_service.get(&format!("/v1/alerts/{id}")).0 == 200
    });
    send_put(format!("/v1/alerts/{id}/acknowledgement"));
    send_put(format!("/v1/silences/{}", alert_to_silence["phone"].as_str().unwrap()));
    let is_acknowledged = |alert: &Value| alert["id"] == id && alert["acknowledged"] == true;
    wait_until("the acknowledgement", || {
        select_spoofing_alerts(&receiver, "updated").iter().any(is_acknowledged)
    });
    let closed = wait_for("the silence", || select_spoofing_alerts(&receiver, "closed").pop());
    assert_eq!(
        [&closed["id"], &closed["closed_as"]],
        [&alert_to_silence["id"], &"silenced".into()]
    );
    drop(first_service);

    let second_service = start_service(&directory, &receiver.format_config("hook"));
    end_all_phones(&second_service);
    let list_phones = |state| {
        select_spoofing_alerts(&receiver, state)
            .iter()
            .map(|alert| alert["phone"].to_string())
            .sorted()
            .join(" ")
    };
    wait_until("the remaining alerts to close", || list_phones("closed") == list_phones("open"));
    assert_eq!(list_phones("open"), r#""p3" "p6" "p9""#);
}

#[test]
fn visit_left_open_by_a_crash_gets_an_exit_event() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let config = receiver.format_config("hook");
    let workload = Workload::default();
    let collect_zone_event_ids = |events: Vec<Value>| -> BTreeSet<_> {
        let zone_events = events.into_iter().filter(|event| event["type"] == "zone");
        zone_events.map(|event| event["id"].to_string()).collect()
    };
    start_service(&directory, &config).post_readings(&build_open_attack_body(&workload));
    let second_service = start_service(&directory, &config);
    end_all_phones(&second_service);
    let expected =
        collect_zone_event_ids(run_replay(get_model_directory(), &workload.generate_lines()));
    wait_until("every exit", || collect_zone_event_ids(receiver.get_unique_events()) == expected);
}

#[test]
fn closing_events_of_phones_without_state_have_no_future_timestamp() {
    let get_now_ms = || jiff::Timestamp::now().as_millisecond();
    for is_crash in [false, true] {
        let directory = TempDir::new().unwrap();
        let receiver = WebhookReceiver::start(Duration::ZERO);
        let lines = Workload { phone_count: 1, ..Workload::default() }.generate_unflushed_lines();
        let shift_ms = get_now_ms() - lines.last().unwrap().ts;
        let shift_timestamp = |line: &InputLine| {
            line.json.replace(&line.ts.to_string(), &(line.ts + shift_ms).to_string())
        };
        let service = start_service(&directory, &receiver.format_config("hook"));
        service.post_readings(&lines.iter().map(shift_timestamp).join("\n"));
        if is_crash {
            drop(service);
        } else {
            service.stop();
        }
        let journal = rusqlite::Connection::open(directory.path().join("journal.sqlite")).unwrap();
        journal.execute("DELETE FROM phone_changes", ()).unwrap();
        let _second_service = start_service(&directory, &receiver.format_config("hook"));
        let count_changes = |change| {
            receiver.get_unique_events().iter().filter(|event| event["change"] == change).count()
        };
        wait_until("the exits and the closed alert", || {
            count_changes("enter") == count_changes("exit")
                && !select_spoofing_alerts(&receiver, "closed").is_empty()
        });
        assert!(
            receiver
                .get_unique_events()
                .iter()
                .all(|event| event["ts"].as_i64().unwrap() <= get_now_ms())
        );
    }
}

#[test]
fn erased_phone_is_removed_from_the_sink_checkpoint() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let is_stored = |text: &str| read_shared_store(&directory).contains(text);
    receiver.set_responder(|_| 503);
    let service = start_service(&directory, &receiver.format_config("hook"));
    service.post_readings(&build_open_attack_body(&Workload {
        phone_count: 1,
        format_phone_id: |_| "forget-me".into(),
        ..Workload::default()
    }));
    wait_until("the alert to be checkpointed", || is_stored("forget-me is impersonated"));
    service.create_client().delete(service.format_url("/v1/phones/forget-me")).call().unwrap();
    wait_until("the phone to be erased", || !is_stored("forget-me"));
    receiver.set_responder(|_| 200);
    let alert = wait_for("the alert", || select_spoofing_alerts(&receiver, "open").pop());
    assert!(alert["evidence"]["distance_m"].to_string().len() <= "99.99".len(), "{alert}");
    assert_contains(alert["title"].as_str().unwrap(), "An erased phone");
    assert!(
        receiver.get_unique_events().iter().all(|event| !event.to_string().contains("forget-me"))
    );
}

#[test]
fn sink_reconfigured_without_zone_events_drops_the_checkpointed_ones() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    receiver.set_responder(|_| 503);
    let first_service = start_service(&directory, &receiver.format_config("hook"));
    first_service.post_readings(&build_open_attack_body(&Workload {
        phone_count: 1,
        ..Workload::default()
    }));
    wait_until("a zone entry to be checkpointed", || {
        read_shared_store(&directory).contains(r#""change":"enter""#)
    });
    first_service.stop();

    receiver.set_responder(|_| 200);
    let second_service =
        start_service(&directory, &(receiver.format_config("hook") + "events = ['alerts']"));
    end_all_phones(&second_service);
    wait_until("the alert to close", || !select_spoofing_alerts(&receiver, "closed").is_empty());
    assert!(receiver.get_unique_events().iter().all(|event| event["type"] == "alert"));
}

#[test]
fn mac_address_is_in_alerts_only_with_show_macs_and_never_on_disk() {
    const MAC: &str = "a4:c3:f0:85:ac:02";
    for shows_macs in [false, true] {
        let directory = TempDir::new().unwrap();
        let receiver = WebhookReceiver::start(Duration::ZERO);
        let config =
            format!("deliver.show_macs = {shows_macs}\n{}", receiver.format_config("hook"));
        let service = start_service(&directory, &config);
        service.post_readings(&build_open_attack_body(&Workload {
            phone_count: 1,
            format_phone_id: |_| MAC.into(),
            ..Workload::default()
        }));
        let alert = wait_for("the alert", || select_spoofing_alerts(&receiver, "open").pop());
        assert_eq!(alert["mac"] == MAC, shows_macs);
        let stored = read_shared_store(&directory);
        assert_contains(&stored, alert["phone"].as_str().unwrap());
        assert!(!stored.contains(MAC) && !service.stop().contains(MAC));
        for event in receiver.get_unique_events() {
            assert!(!event.to_string().contains(MAC) || shows_macs && event["type"] == "alert");
        }
    }
}
