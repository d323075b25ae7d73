//! Model reload on SIGHUP.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use rssentry::sim::START_MS;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// The event time from which records are sent after the reload.
const RELOAD_TS: i64 = START_MS + 60_000;

/// Omits single readings, so that no tuple spans the reload.
fn build_tuple_lines() -> Vec<InputLine> {
    Workload::default()
        .generate_lines()
        .into_iter()
        .filter(|line| !line.json.contains("dbm"))
        .collect()
}

fn copy_model(destination: &Path) {
    fs::create_dir_all(destination).unwrap();
    for file in fs::read_dir(get_model_directory()).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), destination.join(file.file_name())).unwrap();
    }
}

/// Reloads a corrupt model, which is rejected, and then one with its AP columns reversed.
fn reload_corrupt_then_valid_model(service: &Service, model_directory: &Path) {
    fs::write(model_directory.join("network.bpk"), "corrupt").unwrap();
    service.send_signal("HUP");
    wait_until("the model to be rejected", || service.fetch_metric("models_refused_total") == 1);

    let survey = fs::read_to_string(get_model_directory().with_file_name("survey.csv")).unwrap();
    let reversed = survey.lines().map(|row| row.split(',').rev().join(",")).join("\n");
    let survey_file = model_directory.with_file_name("reversed.csv");
    fs::write(&survey_file, reversed).unwrap();
    run_expecting_success(
        create_command()
            .args(["train", "--steps", "1500", "--seed", "2", "--out"])
            .arg(model_directory)
            .arg(survey_file),
    );
    service.send_signal("HUP");
    wait_until("the new model", || service.fetch_metric("models_loaded_total") == 1);
}

fn assert_model_switched(events: &[Value], new_model: &Path, lines: &[InputLine]) {
    let select_positions = |events: &[Value], is_after_reload: bool| {
        let is_selected = |event: &&Value| {
            event["type"] == "position"
                && (event["ts"].as_i64() >= Some(RELOAD_TS)) == is_after_reload
        };
        events.iter().filter(is_selected).cloned().collect_vec()
    };
    let old_events = run_replay(get_model_directory(), lines);
    let new_events = run_replay(new_model, lines);
    assert_ne!(select_positions(&old_events, true), select_positions(&new_events, true));
    assert_same_events(&select_positions(events, false), &select_positions(&old_events, false));
    // The first windows after the reload include tuples from before it.
    assert_same_events(&select_positions(events, true), &select_positions(&new_events, true));
    let list_alert_transitions = |events: &[Value]| {
        let alerts =
            events.iter().filter(|event| event["state"] == "open" || event["state"] == "closed");
        alerts.map(|alert| format!("{} {}", alert["id"], alert["state"])).sorted().collect_vec()
    };
    assert!(!list_alert_transitions(&old_events).is_empty());
    assert_eq!(list_alert_transitions(events), list_alert_transitions(&old_events));
}

#[test]
fn embedded_reload_switches_the_model_and_keeps_phone_state() {
    let directory = TempDir::new().unwrap();
    let lines = build_tuple_lines();
    let model = directory.path().join("model");
    copy_model(&model);
    let (before, after) = lines.split_at(lines.partition_point(|line| line.ts < RELOAD_TS));
    let service = Service::start_embedded(&model, "127.0.0.1:0");
    let events = service.subscribe_events();
    service.post_readings(&InputLine::to_json_lines(before));
    reload_corrupt_then_valid_model(&service, &model);
    service.post_readings(&InputLine::to_json_lines(after));
    service.stop();
    assert_model_switched(&events.collect_vec(), &model, &lines);
}

#[test]
fn kafka_reload_switches_the_model_and_keeps_phone_state() {
    let mut deployment = Deployment::new();
    let lines = build_tuple_lines();
    deployment.model = deployment.directory.path().join("model");
    copy_model(&deployment.model);
    let (before, after) = lines.split_at(lines.partition_point(|line| line.ts < RELOAD_TS));
    let service = deployment.start_instance("a");
    for batch in [before, after] {
        deployment.send_readings(batch);
        wait_until("zero consumer lag", || deployment.fetch_lag() == 0);
        if service.fetch_metric("models_loaded_total") == 0 {
            reload_corrupt_then_valid_model(&service, &deployment.model);
        }
    }
    service.stop();
    assert_model_switched(&deployment.wait_for_events(0), &deployment.model, &lines);
}
