//! Replacing, renaming and retiring an AP in the site file.

use std::fs;

use rssentry::model::Model;
use rssentry::sim;

use super::*;
use crate::support::{create_test_rng, run_rssentry, simulate_stay, to_location};

fn parse_site(toml: &str) -> Site {
    let site: Site = toml::from_str(toml).unwrap();
    site.validate().unwrap();
    site
}

/// AP05 is down from 9:00 to the end. Loads one site file at the start, and another at 10:00.
fn run_outage(site_before: &str, site_after: &str) -> MonitorOutput {
    let faults = vec![(to_time_range(0, 9..24), Fault::ApOutage(4..5))];
    let records = create_heartbeat_scenario(1, faults).build_records(&[], &EXHIBITION);
    let (before, after) = records
        .split_at(records.partition_point(|record| record.ts() < to_scenario_time(0, 10, 0)));
    let monitor = ApMonitor::new(Arc::clone(&MODEL), &parse_site(site_before));
    let MonitorOutput { alerts, mut monitor, .. } = run_monitor(monitor, 1, before);
    monitor.reload(Arc::clone(&MODEL), &parse_site(site_after));
    let mut output = run_monitor(monitor, 1, after);
    output.alerts.splice(..0, alerts);
    output
}

fn list_health_names(output: &MonitorOutput) -> Vec<String> {
    output.monitor.get_health().aps.into_iter().map(|health| health.name).collect()
}

#[test]
fn retiring_an_ap_closes_its_alert_and_removes_it_from_the_health_report() {
    let output = run_outage("", "retired_aps = ['ap05']");
    let (_, closed) = output.expect_single_alert("ap_outage");
    assert!(closed.ts <= to_scenario_time(0, 10, 2));
    assert_eq!(
        list_health_names(&output),
        get_ap_names(EXHIBITION.ap_indices().filter(|&ap| ap != 4))
    );
}

#[test]
fn renamed_ap_keeps_its_alert_and_has_its_new_name() {
    let name_site = |name| format!("[former_ap_names]\nAP05 = '{name}'");
    for site_before in [String::new(), name_site("foyer")] {
        let output = run_outage(&site_before, &name_site("lobby"));
        assert_eq!(output.alerts.iter().map(|alert| alert.state).collect_vec(), [AlertState::Open]);
        let health = output.monitor.get_health().aps;
        assert_eq!((health.len(), &*health[4].name), (EXHIBITION.aps.len(), "lobby"));
        assert_eq!(health[4].state, rssentry::wire::ApState::Down);
    }
    assert_eq!(run_outage(&name_site("lobby"), &name_site("lobby")).alerts[0].aps, ["lobby"]);
}

#[test]
fn engine_ignores_a_retired_ap_and_names_the_others_as_the_site_does() {
    let rng = &mut create_test_rng(1);
    let victim = simulate_stay(to_location(0, 12.0), 0.0, 60.0, 2000, rng);
    let attacker = simulate_stay(to_location(0, 84.0), 21.0, 60.0, 2000, rng);
    let names = get_ap_names(EXHIBITION.ap_indices());
    let entries = names.iter().map(|name| format!("{name} = 'new-{name}'")).join("\n");
    let mut engine = create_engine(Settings::default());
    engine.set_site(Arc::new(parse_site(&format!(
        "retired_aps = ['AP01']\n[former_ap_names]\n{entries}"
    ))));
    for record in crate::support::build_tuple_records(&[&victim, &attacker]) {
        engine.push(&record).unwrap();
    }
    let output = crate::support::finish_replay(&mut engine);
    let alert_aps = output.iter_alerts().flat_map(|alert| &alert.aps).collect_vec();
    assert!(
        !alert_aps.is_empty() && alert_aps.iter().all(|name| name.starts_with("new-")),
        "{alert_aps:?}"
    );
    assert_eq!(engine.counts().unknown_aps, 0);
    let mut only_retired = victim[0].clone();
    only_retired.phone = "other".into();
    only_retired.ts = Some(crate::support::to_timestamp(61.0));
    only_retired.readings = vec![rssentry::site::Reading { ap: 0, dbm: -50 }];
    engine.push(&crate::support::build_tuple_records(&[&[only_retired]])[0]).unwrap();
    let output = crate::support::finish_replay(&mut engine);
    let statuses = output.iter_positions().map(|position| position.status).collect_vec();
    assert_eq!(statuses, [rssentry::wire::PositionStatus::Unknown]);
}

#[test]
fn address_that_has_moved_to_another_ap_no_longer_stands_for_its_old_one() {
    let format_ap =
        |name, mac| format!("[[ap]]\nname = '{name}'\nmacs = ['00:00:5e:00:53:0{mac}']\n");
    let model_aps =
        MODEL.aps.with_aliases(&parse_site(&(format_ap("AP01", 1) + &format_ap("AP02", 2))));
    let site =
        parse_site(&[format_ap("AP01", 2), format_ap("AP02", 3), format_ap("annex", 1)].concat());
    let aps = model_aps.with_aliases(&site);
    let indices = [1, 2, 3].map(|mac| aps.find_index(&format!("00:00:5e:00:53:0{mac}")));
    assert_eq!(indices, [None, Some(0), Some(1)]);
}

#[test]
fn retiring_a_replaced_address_keeps_the_ap() {
    let format_ap = |mac| format!("[[ap]]\nname = 'AP01'\nmacs = ['00:00:5e:00:53:0{mac}']\n");
    let model_aps = MODEL.aps.with_aliases(&parse_site(&format_ap(1)));
    for (retired_mac, is_retired) in [(1, false), (2, true)] {
        let site = parse_site(&format!(
            "retired_aps = ['00:00:5e:00:53:0{retired_mac}']\n{}",
            format_ap(2)
        ));
        for aps in [model_aps.with_aliases(&site), model_aps.with_all_aps(&site).unwrap()] {
            assert_eq!([aps.is_retired(0), aps.is_retired_name("ap01")], [is_retired; 2]);
        }
    }
}

#[test]
fn train_refuses_a_changed_address_until_the_site_file_has_the_former_one() {
    let directory = tempfile::tempdir().unwrap();
    let format_mac = |prefix: u8, ap: ApIndex| format!("00:00:5e:00:{prefix}:{ap:02x}");
    let mut csv = Vec::new();
    let survey = EXHIBITION.simulate_survey(&mut sim::create_rng(1, "survey"));
    sim::exhibition::export::write_scans_csv(&EXHIBITION, &survey.scans, &mut csv).unwrap();
    let (mut csv, mut inventory) = (String::from_utf8(csv).unwrap(), String::new());
    for (ap, name) in EXHIBITION.ap_indices().zip(get_ap_names(EXHIBITION.ap_indices())) {
        csv = csv.replacen(&name, &format_mac(53, ap), 1);
        let mac = format_mac(if ap < 2 { 54 } else { 53 }, ap);
        inventory += &format!("[[ap]]\nname = '{name}'\nmacs = ['{mac}']\n");
    }
    fs::write(directory.path().join("survey.csv"), csv).unwrap();
    let run_train = |site_prefix: &str, flag: &str| {
        fs::write(directory.path().join("site.toml"), format!("{site_prefix}\n{inventory}"))
            .unwrap();
        run_rssentry(
            directory.path(),
            &format!("train survey.csv --site site.toml --steps 100 --out model{flag}"),
        )
    };

    run_train("", "").assert_fails_with(&["AP01, AP02", &format_mac(53, 1), "[former_ap_names]"]);
    assert!(run_train("", " --allow-unlisted-aps").succeeded);
    run_train(&format!("[former_ap_names]\n'{}' = 'AP1'", format_mac(53, 0)), "")
        .assert_fails_with(&["\"AP1\", which is not the name of an AP"]);
    let site_prefix = format!(
        "retired_aps = ['{}']\n[former_ap_names]\n'{}' = 'AP01'",
        format_mac(53, 1),
        format_mac(53, 0)
    );
    assert!(run_train(&site_prefix, "").succeeded);
    let aps = Model::load(&directory.path().join("model")).unwrap().aps;
    assert_eq!(aps.len(), EXHIBITION.aps.len() - 1);
    assert_eq!(aps.resolve_name(&format_mac(54, 0)), "AP01");
}
