//! Restoring the AP monitor from its stored state.

use rssentry::engine::Engine;
use rssentry::engine::state::StateDecodeError;
use rssentry::model::Model;
use rssentry::site::ApTable;

use super::*;

fn restore_monitor(state: &[u8]) -> Result<ApMonitor, StateDecodeError> {
    ApMonitor::from_stored_state(state, Arc::clone(&MODEL), &Site::default())
}

fn rename_model_aps(get_name: impl Fn(ApIndex) -> String) -> Arc<Model> {
    let directory = tempfile::tempdir().unwrap();
    let model_path = directory.path().join("model");
    MODEL.save(&model_path).unwrap();
    let aps = ApTable::try_from(EXHIBITION.ap_indices().map(get_name).collect_vec()).unwrap();
    Arc::new(Model { aps, ..Model::load(&model_path).unwrap() })
}

#[test]
fn ap_that_fails_just_before_a_new_model_is_loaded_is_alerted() {
    let faults = vec![(to_time_range(0, 9..12), Fault::ApOutage(4..5))];
    let records = create_heartbeat_scenario(1, faults).build_records(&[], &EXHIBITION);
    let reload_index = records.partition_point(|record| record.ts() < to_scenario_time(0, 9, 1));
    let old_model =
        rename_model_aps(|ap| if ap == 0 { "old".into() } else { get_ap_names([ap]).remove(0) });
    let engine = Engine::new(Arc::clone(&old_model), Settings::default());
    let mut driver: OfflineDriver =
        OfflineDriver::new([engine], ApMonitor::new(old_model, &Site::default()));
    records[..reload_index].iter().for_each(|record| driver.push_record(record).unwrap());
    driver.finish();
    assert_eq!(driver.drain_events().count(), 0);

    let mut monitor = driver.into_monitor();
    monitor.reload(Arc::clone(&MODEL), &Site::default());
    let output = run_monitor(monitor, 1, &records[reload_index..]);
    assert_eq!(output.expect_single_alert("ap_outage").0.aps, get_ap_names([4]));
}

#[test]
fn restart_opens_no_alert_and_an_open_alert_closes_after_it() {
    let scenario =
        create_day_scenario([(to_time_range(0, 11..15), Fault::ApOutage(UPPER_FLOOR_APS))], 1);
    let scans = scenario.simulate_scans(&EXHIBITION);
    let records = scenario.build_records(&scans, &EXHIBITION);
    let select_records = |hours: Range<Millis>| {
        let time_range = to_time_range(0, hours);
        records.iter().filter(|record| time_range.contains(&record.ts())).cloned().collect_vec()
    };
    let before = run_records(&select_records(0..12));
    let restored_monitor = restore_monitor(&before.monitor.encode_state()).unwrap();
    let mut output = run_monitor(restored_monitor, 1, &select_records(14..24));
    output.alerts.splice(..0, before.alerts);
    let (_, closed) = output.expect_single_alert("ap_outage");
    assert!(closed.ts >= to_scenario_time(0, 15, 0));
}

#[test]
fn state_of_another_site_only_closes_its_open_alert() {
    let outage = (to_time_range(0, 11..24), Fault::ApOutage(UPPER_FLOOR_APS));
    let before = run_scenario(&create_day_scenario([outage], 1));
    let other_model = rename_model_aps(|index| format!("other-{index}"));

    let state = before.monitor.encode_state();
    let mut monitor = ApMonitor::from_stored_state(&state, other_model, &Site::default()).unwrap();
    monitor.advance_to(to_scenario_time(2, 0, 0));
    let alerts = monitor.take_alerts();
    assert_eq!(
        alerts.iter().map(|alert| (&alert.id, alert.state)).collect_vec(),
        [(&before.alerts[0].id, AlertState::Closed)]
    );
}

#[test]
fn corrupt_truncated_or_newer_state_is_rejected() {
    let state = run_scenario(&create_heartbeat_scenario(1, Vec::new())).monitor.encode_state();
    let is_corrupt =
        |bytes: &[u8]| restore_monitor(bytes).is_err_and(|error| !error.is_newer_version());
    assert!(restore_monitor(&state).is_ok());
    for offset in (1..state.len()).step_by(97) {
        let mut corrupt_state = state.clone();
        corrupt_state[offset] ^= 4;
        assert!(is_corrupt(&corrupt_state), "bit flipped at offset {offset}");
        assert!(is_corrupt(&state[..offset]), "truncated at offset {offset}");
    }
    let error = restore_monitor(&[9, 0, 0]).err().unwrap();
    assert!(error.is_newer_version());
    assert_eq!(error.version(), Some(9));
}
