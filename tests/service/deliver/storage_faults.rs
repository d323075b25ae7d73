//! A full disk, a locked database and a damaged one.

use super::*;

#[track_caller]
fn wait_for_failure(service: &Service, file_name: &str) {
    wait_until("the failure to be reported", || service.get("/healthz").1.contains(file_name));
    assert_eq!(service.get("/healthz").0, 200);
    assert_eq!(service.fetch_metric(&format!("storage_failing{{file=\"{file_name}\"}}")), 1);
}

#[track_caller]
fn assert_history_catches_up(service: &Service) {
    wait_until("the recovery", || !service.get("/healthz").1.contains(".sqlite"));
    wait_until("the alert", || service.get_json("/v1/alerts?state=open")["total"] == 1);
    assert_eq!(service.get_array("/v1/phones/p/track", "visits").len(), 1);
    assert!(service.get_array("/v1/phones/p/track", "track").len() >= 25);
    assert_eq!(service.fetch_metric("history_dropped_total"), 0);
}

#[test]
fn locked_history_stops_neither_a_start_nor_positions_nor_alerts() {
    let directory = ServiceDirectory::new("");
    let service = directory.start_service();
    let history = directory.open_history();
    history.execute_batch("BEGIN IMMEDIATE").unwrap();
    service.send_readings(&simulate_stay("first", 1, 0..10));
    wait_for_failure(&service, "history.sqlite");
    drop(service);

    let service = directory.start_service();
    let mut events = service.subscribe_events();
    wait_for_failure(&service, "history.sqlite");
    service.send_readings(&simulate_attack("p"));
    assert!(events.any(|event| event["state"] == "open"));
    assert_eq!(service.get_json("/v1/phones/p")["position"]["ts"], to_timestamp(58));
    assert_eq!(service.get_json("/v1/alerts")["total"], 0);
    assert_eq!(service.get("/readyz").0, 200);
    drop(history);
    assert_history_catches_up(&service);
}

#[test]
fn full_disk_on_kafka_stops_neither_positions_nor_alerts() {
    let deployment = Deployment::new();
    let service =
        Service::spawn_for_disk_faults(&deployment.create_command("run", "a")).wait_until_ready();
    let mut events = service.subscribe_events();
    service.set_disk_full(true);
    deployment.send_readings(&simulate_stay("first", 1, 0..10));
    wait_for_failure(&service, "history.sqlite");

    deployment.send_readings(&simulate_attack("p"));
    assert!(events.any(|event| event["state"] == "open"));
    wait_until("the last position", || {
        service.request_json("GET /v1/phones/p", "").1["position"]["ts"] == to_timestamp(58)
            && service.get_json("/v1/phones/p")["zones"][0].is_object()
    });
    service.set_disk_full(false);
    assert_history_catches_up(&service);
}

#[test]
fn full_disk_in_embedded_mode_acknowledges_nothing_and_keeps_locating() {
    let directory = ServiceDirectory::new("");
    let service =
        Service::spawn_for_disk_faults(&directory.create_run_command()).wait_until_ready();
    let mut events = service.subscribe_events();
    let body = InputLine::to_json_lines(&simulate_attack("p"));
    service.set_disk_full(true);
    assert_contains(&service.expect_error("POST /v1/readings", &body, 503), "data directory");
    assert!(events.any(|event| event["state"] == "open"));
    assert_eq!(service.get_json("/v1/phones/p")["position"]["ts"], to_timestamp(58));
    wait_for_failure(&service, "journal.sqlite");
    wait_until("readiness to fail", || service.get("/readyz").0 == 503);

    service.set_disk_full(false);
    assert_history_catches_up(&service);
    // The sender's retry adds nothing.
    assert_eq!(service.post_readings(&body).0, 200);
    drop(service);
    let service = directory.start_service();
    assert_eq!(service.fetch_metric("open_alerts"), 1);
    assert_history_catches_up(&service);
}

#[test]
fn check_and_run_name_a_damaged_file_and_the_step_to_take() {
    const PAGE_BYTES: usize = 4096;
    for file_name in ["history.sqlite", "journal.sqlite", "board.sqlite"] {
        // From the header on, or only the tables.
        for first_damaged_byte in [0, PAGE_BYTES] {
            let directory = ServiceDirectory::new("");
            let service = directory.start_service();
            service.send_readings(&simulate_attack("p"));
            service.stop();
            let path = directory.path().join(file_name);
            // Closing the last connection moves the write-ahead log into the file.
            rusqlite::Connection::open(&path)
                .unwrap()
                .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
                .unwrap();
            let mut bytes = fs::read(&path).unwrap();
            bytes[first_damaged_byte..].fill(0x55);
            fs::write(&path, bytes).unwrap();

            let mut check = create_command();
            check
                .args(["check", "--data-dir"])
                .arg(directory.path())
                .arg("--model")
                .arg(get_model_directory());
            for mut command in [check, directory.create_run_command()] {
                let output = run_expecting_failure(&mut command);
                assert_contains(&output, &format!("{file_name} is damaged"));
                assert_contains(&output, "move it away");
            }
        }
    }
}
