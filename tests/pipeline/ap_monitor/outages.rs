//! Detection of AP and feed outages.

use rssentry::wire::{ApOutage, ApState, DAY_MS, Evidence, HOUR_MS, MINUTE_MS};

use super::*;

fn get_evidence(alert: &Alert) -> &ApOutage {
    let Evidence::ApOutage(evidence) = &alert.evidence else { panic!("{alert:?}") };
    evidence
}

fn get_day_index(alert: &Alert) -> Millis {
    (alert.ts - MultiDayScenario::START_MS) / DAY_MS
}

/// Returns an outage of the first 8 APs during `hours` on each of `day_indices`.
fn create_nightly_shutdowns(
    day_indices: Range<Millis>,
    hours: Range<Millis>,
) -> Vec<(Range<Millis>, Fault)> {
    day_indices
        .map(|day_index| (to_time_range(day_index, hours.clone()), Fault::ApOutage(0..8)))
        .collect()
}

#[test]
fn floor_outage_on_the_first_day_opens_one_alert() {
    for (seed, hour) in [(1, 2), (2, 11), (3, 15), (4, 21)] {
        let outage_range = to_time_range(0, hour..hour + 1);
        let outage = (outage_range.clone(), Fault::ApOutage(UPPER_FLOOR_APS));
        let output = run_scenario(&create_day_scenario([outage], seed));
        let (opened, closed) = output.expect_single_alert("ap_outage");
        assert_eq!(opened.aps, get_ap_names(UPPER_FLOOR_APS));
        assert_eq!(closed.aps, get_ap_names(UPPER_FLOOR_APS));
        assert!((0..=10 * MINUTE_MS).contains(&(opened.ts - outage_range.start)), "{opened:?}");
        assert!((0..=5 * MINUTE_MS).contains(&(closed.ts - outage_range.end)), "{closed:?}");
        let evidence = get_evidence(opened);
        assert_eq!(evidence.floors, ["hall/1"]);
        assert_eq!((evidence.online, evidence.expected), (16, 32));
        assert!(!evidence.whole_feed);
    }
}

#[test]
fn single_ap_outage_names_the_ap_and_marks_it_down() {
    let faults = vec![(to_time_range(0, 9..24), Fault::ApOutage(4..5))];
    let output = run_scenario(&create_heartbeat_scenario(1, faults));
    assert_eq!(output.alerts.iter().map(|alert| &alert.aps).collect_vec(), [&get_ap_names([4])]);
    assert_eq!([4, 5].map(|ap| output.get_ap_health(ap).state), [ApState::Down, ApState::Online]);
}

#[test]
fn outage_stays_open_for_as_long_as_its_ap_is_down() {
    let recovery_ms = to_scenario_time(9, 12, 0);
    let faults = vec![(to_scenario_time(0, 9, 0)..recovery_ms, Fault::ApOutage(4..5))];
    let output = run_scenario(&create_heartbeat_scenario(10, faults));
    assert!(output.expect_single_alert("ap_outage").1.ts >= recovery_ms);
}

#[test]
fn without_heartbeats_offline_aps_raise_an_alert_and_an_empty_building_does_not() {
    let output = run_scenario(&MultiDayScenario {
        heartbeat_period_ms: None,
        faults: vec![(to_time_range(2, 12..14), Fault::ApOutage(0..4))],
        ..MultiDayScenario::without_faults(3, 1)
    });
    let (_, closed) = output.expect_single_alert("ap_outage");
    assert_eq!(closed.aps, get_ap_names(0..4));
}

#[test]
fn feed_outage_opens_one_alert() {
    let output =
        run_scenario(&create_day_scenario([(to_time_range(0, 12..14), Fault::FeedOutage)], 1));
    let (opened, _) = output.expect_single_alert("ap_outage");
    assert!(get_evidence(opened).whole_feed, "{opened:?}");
    assert!(opened.ts <= to_scenario_time(0, 12, 10), "{opened:?}");
    assert_eq!(output.alerts.len(), 2);
}

#[test]
fn without_heartbeats_a_feed_outage_is_detected_from_history_except_on_a_closed_day() {
    let scenario = MultiDayScenario {
        heartbeat_period_ms: None,
        visitors_per_day: 150,
        faults: vec![(to_time_range(9, 13..15), Fault::FeedOutage)],
        ..MultiDayScenario::without_faults(10, 1)
    };
    let scans = scenario.simulate_scans(&EXHIBITION);
    let records = scenario.build_records(&scans, &EXHIBITION);
    let output = run_records(&records);
    let (opened, _) = output.expect_single_alert("ap_outage");
    assert!(get_evidence(opened).whole_feed);

    let site = Site { closed_days: vec!["2023-11-22".parse().unwrap()], ..Site::default() };
    assert_eq!(run_monitor(ApMonitor::new(Arc::clone(&MODEL), &site), 1, &records).alerts, []);
}

#[test]
fn nightly_shutdown_is_learned_and_masks_no_outage() {
    let mut faults = create_nightly_shutdowns(-1..6, 22..30);
    faults.push((to_time_range(4, 1..2), Fault::ApOutage(UPPER_FLOOR_APS)));
    // On the last day, the APs stay offline after the shutdown ends.
    faults.push((to_time_range(5, 6..9), Fault::ApOutage(0..8)));
    let output = run_scenario(&create_heartbeat_scenario(6, faults));
    let hours_and_aps = output
        .list_opened_alerts()
        .into_iter()
        .map(|alert| ((alert.ts - MultiDayScenario::START_MS) / HOUR_MS, alert.aps.clone()));
    let expected = [
        (22, get_ap_names(0..8)),
        (4 * 24 + 1, get_ap_names(UPPER_FLOOR_APS)),
        (5 * 24 + 6, get_ap_names(0..8)),
    ];
    assert_eq!(hours_and_aps.collect_vec(), expected);
}

#[test]
fn new_shutdown_schedule_is_learned_after_two_nights() {
    let output =
        run_scenario(&create_heartbeat_scenario(26, create_nightly_shutdowns(21..30, 1..4)));
    assert_eq!(output.list_opened_alerts().into_iter().map(get_day_index).collect_vec(), [21, 22]);
}

#[test]
fn records_with_future_timestamps_cause_no_outage() {
    let scenario =
        create_day_scenario([(to_time_range(0, 15..16), Fault::ApOutage(UPPER_FLOOR_APS))], 1);
    let scans = scenario.simulate_scans(&EXHIBITION);
    let original_records = scenario.build_records(&scans, &EXHIBITION);
    let expected = run_records(&original_records);
    for (index, heartbeat_count, skew_minutes) in
        [(0, 1, 9_000_000), (2000, 1, 50), (2000, 40, 50), (9000, 60, 900_000), (2000, 40, 2)]
    {
        let mut records = original_records.clone();
        let ts = records[index].ts() + skew_minutes * MINUTE_MS;
        let heartbeats = (0..heartbeat_count).map(|_| Record::Heartbeat { ap: "AP01".into(), ts });
        records.splice(index..index, heartbeats);
        let output = run_records(&records);
        let case = format!("{heartbeat_count} heartbeats at index {index}");
        assert_eq!(output.alerts, expected.alerts, "{case}");
        assert_eq!(output.get_ap_health(5), expected.get_ap_health(5), "{case}");
    }
}

#[test]
fn clock_skew_of_one_ap_does_not_time_out_the_others() {
    let mut records = create_heartbeat_scenario(1, Vec::new()).build_records(&[], &EXHIBITION);
    for record in &mut records {
        if let Record::Heartbeat { ap, ts } = record
            && *ap == "AP05".into()
        {
            *ts += HOUR_MS;
        }
    }
    assert_eq!(run_records(&records).alerts, []);
}

#[test]
fn shutdown_schedule_is_learned_after_a_forward_time_jump() {
    let scenario = create_heartbeat_scenario(5, create_nightly_shutdowns(1..5, 1..4));
    let mut records = scenario.build_records(&[], &EXHIBITION);
    let create_future_heartbeat = |index: Millis| Record::Heartbeat {
        ap: "AP01".into(),
        ts: to_scenario_time(400, 0, 0) + index * 3000,
    };
    records.splice(2000..2000, (0..400).map(create_future_heartbeat));
    let output = run_records(&records);
    assert!(output.alerts[0].ts <= output.alerts[1].ts, "{:#?}", output.alerts);
    let shutdown_alerts =
        output.list_opened_alerts().into_iter().filter(|alert| alert.aps == get_ap_names(0..8));
    assert_eq!(shutdown_alerts.map(get_day_index).collect_vec(), [1, 2]);
}

#[test]
fn flapping_ap_is_debounced_and_masks_no_outage() {
    let get_failure_range =
        |index: Millis| to_scenario_time(0, 9, 20 * index)..to_scenario_time(0, 9, 20 * index + 15);
    let mut faults =
        (0..12).map(|index| (get_failure_range(index), Fault::ApOutage(4..5))).collect_vec();
    faults.push((to_time_range(0, 11..12), Fault::ApOutage(UPPER_FLOOR_APS)));
    let output = run_scenario(&create_heartbeat_scenario(1, faults));

    let flapping_aps = get_ap_names([4]);
    let opened_aps = output.list_opened_alerts().into_iter().map(|alert| &alert.aps).collect_vec();
    assert_eq!(opened_aps, [&flapping_aps, &flapping_aps, &get_ap_names(UPPER_FLOOR_APS)]);
    let last_alert = output.alerts.last().unwrap();
    assert_eq!((last_alert.state, &last_alert.aps), (AlertState::Closed, &flapping_aps));
    let close_delay_minutes = (last_alert.ts - get_failure_range(11).end) / MINUTE_MS;
    assert!((25..35).contains(&close_delay_minutes), "{last_alert:?}");
    assert_eq!(output.alerts.iter().filter(|alert| alert.aps == flapping_aps).count(), 4);
}
