//! What an embedded service, and an instance on Kafka, keep across a stop or a crash.

use std::process::Command;

use itertools::Itertools;

use super::kafka::start_deliver_instance;
use super::*;

fn count_stored_state_rows(directory: &ServiceDirectory, max_row_number: i64) -> i64 {
    let sql = "SELECT count(*) FROM phone_changes WHERE number <= ?";
    directory.open_journal().query_one(sql, [max_row_number], |row| row.get(0)).unwrap()
}

#[test]
fn five_crashes_or_stops_during_attacks_change_no_event() {
    // Tuples only, because a restart's delay would close a span of single readings early.
    let mut lines = Workload::default().generate_lines();
    lines.retain(|line| line.json.contains("rss"));
    let is_durable = |event: &Value| event["type"] != "position";
    let expected =
        run_replay(get_model_directory(), &lines).into_iter().filter(is_durable).collect_vec();
    assert_eq!(expected.iter().filter(|event| event["state"] == "open").count(), 4);
    for is_crash in [true, false] {
        let directory = ServiceDirectory::new("");
        let mut actual = Vec::new();
        for batch in lines.chunks(lines.len().div_ceil(6)) {
            let service = directory.start_service();
            let events = service.subscribe_events();
            // The stream has delivered the batch's events once it has this tuple's position.
            let marker = format!("marker-{}", batch[0].ts);
            service.send_readings(&[batch, &simulate_stay(&marker, 0, 0..1)].concat());
            actual.extend(events.take_while(|event| event["phone"] != *marker).filter(is_durable));
            if !is_crash {
                service.stop();
            }
        }
        assert_same_events(&actual, &expected);
    }
}

#[test]
fn api_shows_the_same_phones_visits_and_alerts_after_a_restart() {
    let fetch_snapshot = |service: &Service| {
        ["/v1/phones", "/v1/phones/p", "/v1/zones", "/v1/alerts?state=open"]
            .map(|path| service.get_json(path))
    };
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack("p"));
    let expected = fetch_snapshot(&service);
    assert_eq!([&expected[0]["total"], &expected[3]["total"]], [1, 1]);
    service.stop();
    let service = directory.start_service();
    assert_eq!(fetch_snapshot(&service), expected);
    drop(service);
    assert_eq!(fetch_snapshot(&directory.start_service()), expected);
}

#[test]
fn instance_on_kafka_lists_its_phones_after_a_clean_restart() {
    let deployment = Deployment::new();
    let _locate = Service::spawn(deployment.create_command("run", "a").args(["--role", "locate"]));
    let service = start_deliver_instance(&deployment, "b");
    deployment
        .send_readings(&[simulate_stay("p", 0, 0..10), simulate_stay("once", 1, 0..1)].concat());
    let fetch_phones = |service: &Service| {
        service
            .get_array("/v1/phones", "phones")
            .into_iter()
            .sorted_by_key(Value::to_string)
            .collect_vec()
    };
    let expected = wait_for("both phones' last positions", || {
        Some(fetch_phones(&service))
            .filter(|phones| phones.len() == 2 && phones[1][1] == to_timestamp(8))
    });
    service.stop();
    assert_eq!(fetch_phones(&start_deliver_instance(&deployment, "b")), expected);
}

#[test]
fn compaction_discards_old_changes_and_keeps_every_phone() {
    const PHONE_COUNT: usize = 1300;
    let directory = ServiceDirectory::new("");
    let lines = (0..PHONE_COUNT)
        .flat_map(|index| simulate_stay(&format!("p{index}"), 0, 0..1))
        .collect_vec();
    directory.start_service().send_readings(&lines);
    let sql = "SELECT max(number) FROM phone_changes";
    let last_row_number = directory.open_journal().query_one(sql, (), |row| row.get(0)).unwrap();

    let service = directory.start_service();
    wait_until("the compaction", || count_stored_state_rows(&directory, last_row_number) == 0);
    drop(service);
    assert_eq!(directory.start_service().fetch_metric("phones"), PHONE_COUNT);
}

#[test]
fn open_visits_and_alerts_return_after_history_is_moved_away() {
    let fetch_snapshot = |service: &Service| {
        let alerts = service.get_array("/v1/alerts?state=open", "alerts");
        let alert_ids = alerts.iter().map(|alert| &alert["id"]).collect_vec();
        json!([
            service.get_json("/v1/zones"),
            service.get_json("/v1/phones/p/track")["visits"],
            alert_ids
        ])
    };
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    service.send_readings(&simulate_attack("p"));
    let expected = fetch_snapshot(&service);
    assert!(expected[1][0].is_object() && expected[2][0].is_string());
    service.stop();
    for suffix in ["", "-wal", "-shm"] {
        fs::remove_file(directory.path().join(format!("history.sqlite{suffix}"))).ok();
    }
    assert_eq!(fetch_snapshot(&directory.start_service()), expected);
}

#[test]
fn corrupt_state_row_is_skipped_and_counted() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    for phone in ["intact", "corrupt"] {
        service.send_readings(&simulate_stay(phone, 0, 0..10));
    }
    service.stop();
    let sql = "UPDATE phone_changes SET changes = substr(changes, 1, 40) WHERE instr(changes, x'636f7272757074')";
    let row_count = directory.open_journal().execute(sql, ()).unwrap();
    let service = directory.start_service();
    assert_eq!(service.fetch_metric("damaged_states_total"), row_count);
    assert!(row_count > 0 && service.fetch_metric("phones") < 2);
    service.send_readings(&simulate_stay("intact", 0, 10..14));
    assert_eq!(service.get_json("/v1/phones/intact")["position"]["ts"], to_timestamp(12));
}

/// Each start listens on another port.
fn assert_history_follows_a_change_of_port(create_run_command: impl Fn() -> Command) {
    let start_service = || Service::spawn(&mut create_run_command()).wait_until_ready();
    let is_renamed = |service: &Service| service.read_log().contains("the address has changed");
    let first = start_service();
    first.send_readings(&simulate_attack("p"));
    wait_until("the alert", || first.get_json("/v1/alerts")["total"] == 1);
    first.stop();

    let second = start_service();
    assert!(is_renamed(&second));
    assert_eq!(second.get_json("/v1/alerts")["total"], 1);
    assert!(!is_renamed(&start_service()), "the directory is in use");
}

#[test]
fn embedded_history_follows_a_change_of_port_but_not_another_service() {
    let home = TempDir::new().unwrap();
    let create_run_command = |model: &Path| {
        let mut command = create_command();
        command.args(["run", "--listen", "127.0.0.1:0", "--model"]).arg(model);
        command.env("HOME", home.path());
        command
    };
    assert_history_follows_a_change_of_port(|| create_run_command(get_model_directory()));
    let mut commands =
        ["tests/fixtures/0.1.0/model".as_ref(), get_model_directory(), get_model_directory()]
            .map(create_run_command);
    commands[1].env("RSSENTRY_SITE", get_model_directory().with_file_name("site.toml"));
    commands[2].env("RSSENTRY_SINKS__SIEM__TYPE", "syslog");
    commands[2].env("RSSENTRY_SINKS__SIEM__URL", format!("tcp://127.0.0.1:{}", find_free_port()));
    for command in &mut commands {
        let log = Service::spawn(command).read_log();
        assert!(!log.contains("the address has changed"));
        assert_contains(&log, "has another history");
    }
}

#[test]
fn history_on_kafka_follows_a_change_of_port() {
    let deployment = Deployment::new();
    assert_history_follows_a_change_of_port(|| {
        let mut command = create_command();
        command.args(["run", "--listen", "127.0.0.1:0", "--brokers", &deployment.brokers]);
        command.arg("--model").arg(get_model_directory());
        command.arg("--data-dir").arg(deployment.directory.path());
        command.env("RSSENTRY_KAFKA__PREFIX", &deployment.prefix);
        command
    });
}
