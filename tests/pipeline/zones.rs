//! The enter, dwell and exit events of zones.

use std::sync::Arc;

use itertools::Itertools;
use rssentry::engine::{Settings, Source};
use rssentry::site::{Scan, Site};
use rssentry::wire::Record;
use rssentry::wire::ZoneChange::{self, Dwell, Enter, Exit};

use crate::support::*;

/// Two adjacent polygons in the middle of the ground floor.
const TWO_ZONE_SITE: &str = "label_zones = false
    [[zone]]
    name = 'west'
    polygon = [[20, -5], [48, -5], [48, 30], [20, 30]]
    [[zone]]
    name = 'east'
    polygon = [[48, -5], [76, -5], [76, 30], [48, 30]]";

fn replay_with_site(site_toml: &str, scans: &[Scan]) -> ReplayOutput {
    let mut engine = create_engine(Settings::default());
    engine.set_site(Arc::new(toml::from_str::<Site>(site_toml).unwrap()));
    for record in build_tuple_records(&[scans]) {
        engine.push(&record).unwrap();
    }
    finish_replay(&mut engine)
}

/// Returns the change and the zone name of each enter and exit event.
fn list_transitions(output: &ReplayOutput) -> Vec<(ZoneChange, &str)> {
    let transitions = output.iter_zone_events().filter(|event| event.change != Dwell);
    transitions.map(|event| (event.change, &*event.zone)).collect()
}

#[test]
fn each_label_is_a_zone_and_a_timeout_ends_the_visit() {
    let waypoints = [(0.0, 12.0), (30.0, 12.0), (54.0, 36.0), (60.0, 36.0)]
        .map(|(time_s, x)| (time_s, to_location(0, x)));
    for_each_seed(10, |rng| {
        let output = replay_scans(&[&simulate_walk(&waypoints, 2000, rng)]);
        let events = output.iter_zone_events().collect_vec();
        let [enter, dwell, exit, next_enter, next_exit] = events[..] else { panic!("{events:?}") };
        assert_eq!((enter.change, &*enter.zone, enter.ts), (Enter, "eagle", to_timestamp(2.0)));
        assert_eq!(
            (dwell.change, dwell.ts, dwell.duration_ms),
            (Dwell, to_timestamp(22.0), 20_000)
        );
        assert_eq!((exit.change, exit.since, exit.ts), (Exit, enter.ts, next_enter.ts));
        assert_eq!(&*next_enter.zone, "owl");
        assert!((to_timestamp(38.0)..=to_timestamp(48.0)).contains(&next_enter.ts));
        assert_eq!((next_exit.change, next_exit.ts), (Exit, to_timestamp(210.0)));
        assert_eq!(next_exit.duration_ms, to_timestamp(60.0) - next_enter.ts);
        assert!(events.iter().map(|event| &event.id).all_unique());
    });
}

#[test]
fn watermark_of_a_previous_source_does_not_expire_a_phone() {
    let scans = simulate_stay(to_location(0, 4.0), 0.0, 12.0, 2000, &mut create_test_rng(0));
    let records = build_tuple_records(&[&scans]);
    let (last_record, earlier_records) = records.split_last().unwrap();
    let mut engine = create_engine(Settings::default());
    for record in earlier_records {
        engine.push_from(Source(1), record).unwrap();
    }
    engine.flush();
    // `last_record` is still in the pending batch while source 1 advances by an hour.
    engine.push_from(Source(2), last_record).unwrap();
    let heartbeat = Record::Heartbeat { ap: "AP01".into(), ts: to_timestamp(3600.0) };
    for _ in 0..1000 {
        engine.push_from(Source(1), &heartbeat).unwrap();
    }
    assert_eq!(engine.phone_count(), 1);
}

#[test]
fn polygons_nest_and_the_innermost_gives_the_position_id() {
    let site_toml = format!(
        "{TWO_ZONE_SITE}\n[[zone]]\nname = 'case'\npolygon = [[28, 0], [40, 0], [40, 24], [28, 24]]"
    );
    for_each_seed(10, |rng| {
        let waypoints = [(0.0, to_location(0, 4.0)), (88.0, to_location(0, 92.0))];
        let output = replay_with_site(&site_toml, &simulate_walk(&waypoints, 2000, rng));
        let expected = [
            (Enter, "west"),
            (Enter, "case"),
            (Exit, "case"),
            (Exit, "west"),
            (Enter, "east"),
            (Exit, "east"),
        ];
        assert_eq!(list_transitions(&output), expected);
        let position_ids = [0.0, 30.0, 58.0].map(|time_s| {
            output.find_position_at(to_timestamp(time_s)).position_id.clone().unwrap()
        });
        assert_eq!(position_ids, ["eagle", "case", "east"]);

        let scans = simulate_stay(to_location(0, 34.0), 0.0, 2.0, 2000, rng);
        let output = replay_with_site(&site_toml, &scans);
        assert_eq!(list_transitions(&output)[..2], [(Enter, "west"), (Enter, "case")]);
    });
}

#[test]
fn zone_groups_labels_and_overrides_the_dwell_time() {
    let site_toml = "[[zone]]\nname = 'wing'\nlabels = ['Eagle', 'OWL']\ndwell_seconds = 4";
    for_each_seed(5, |rng| {
        let waypoints = [(0.0, to_location(0, 8.0)), (52.0, to_location(0, 60.0))];
        let output = replay_with_site(site_toml, &simulate_walk(&waypoints, 2000, rng));
        assert_eq!(
            list_transitions(&output),
            [(Enter, "wing"), (Exit, "wing"), (Enter, "heron"), (Exit, "heron")]
        );
        let dwell = output.iter_zone_events().nth(1).unwrap();
        assert_eq!((dwell.change, dwell.ts), (Dwell, to_timestamp(6.0)));
    });
}

#[test]
fn stationary_phone_on_a_zone_boundary_does_not_flap() {
    for (site_toml, x) in [(TWO_ZONE_SITE, 48.0), (TWO_ZONE_SITE, 76.0), ("", 24.0)] {
        for interval_ms in [1000, 5000, 20_000] {
            for_each_seed(5, |rng| {
                let scans = simulate_stay(to_location(0, x), 0.0, 300.0, interval_ms, rng);
                let output = replay_with_site(site_toml, &scans);
                let entry_count =
                    output.iter_zone_events().filter(|event| event.change == Enter).count();
                assert!(
                    entry_count <= 3,
                    "{entry_count} entries at x = {x}, interval {interval_ms} ms"
                );
            });
        }
    }
}

#[test]
fn settled_phone_stays_in_its_zone_after_a_small_shift_and_exits_after_a_walk() {
    let waypoints =
        [(0.0, 45.5), (90.0, 45.5), (91.0, 49.5), (200.0, 49.5), (210.0, 62.0), (230.0, 62.0)]
            .map(|(time_s, x)| (time_s, to_location(0, x)));
    assert_passes_on_most_seeds(|rng| {
        let output = replay_with_site(TWO_ZONE_SITE, &simulate_walk(&waypoints, 1000, rng));
        let last_entry =
            output.iter_zone_events().filter(|event| event.change == Enter).last().unwrap();
        last_entry.zone == "east"
            && (to_timestamp(200.0)..to_timestamp(212.0)).contains(&last_entry.ts)
    });
}

#[test]
fn sleeping_phone_makes_one_visit_once_its_interval_is_known_and_exits_promptly_once_awake() {
    for (interval_s, awake_s, expected_timeout_s) in
        [(300.0, 3.0, 445.5), (580.0, 3.0, 865.5), (300.0, 90.0, 150.0)]
    {
        let rng = &mut create_test_rng(1);
        let simulate_wake = |index: u8| {
            let start_s = f64::from(index) * interval_s;
            let duration_s = if index == 11 { awake_s } else { 3.0 };
            simulate_stay(to_location(0, 12.0), start_s, start_s + duration_s, 1500, rng)
        };
        let output = replay_scans(&[&(0..12).flat_map(simulate_wake).collect_vec()]);
        let changes = output.iter_zone_events().map(|event| event.change).collect_vec();
        assert_eq!(changes, [Enter, Exit, Enter, Dwell, Exit]);
        let expected_ms = to_timestamp(11.0 * interval_s + awake_s + expected_timeout_s);
        assert_eq!(output.iter_zone_events().last().unwrap().ts, expected_ms);
    }
}

#[test]
fn phone_that_wakes_in_another_zone_keeps_the_usual_timeout() {
    let rng = &mut create_test_rng(1);
    let scans = [(0.0, 12.0), (300.0, 60.0)]
        .map(|(start_s, x)| simulate_stay(to_location(0, x), start_s, start_s + 10.0, 2000, rng));
    let output = replay_scans(&[&scans.concat()]);
    assert_eq!(output.iter_zone_events().last().unwrap().ts, to_timestamp(460.0));
}

#[test]
fn fake_tuples_neither_start_nor_extend_a_visit() {
    for_each_seed(20, |rng| {
        let victim = simulate_stay(to_location(0, 12.0), 0.0, 60.0, 5000, rng);
        let attacker = simulate_stay(to_location(0, 84.0), 21.0, 400.0, 900, rng);
        let output = replay_scans(&[&victim, &attacker]);
        assert_eq!(list_transitions(&output), [(Enter, "eagle"), (Exit, "eagle")]);
        assert!(output.iter_zone_events().last().unwrap().ts < to_timestamp(300.0));
    });
}

#[test]
fn single_tuple_starts_no_visit() {
    let scans = simulate_stay(to_location(0, 12.0), 0.0, 0.0, 1000, &mut create_test_rng(0));
    let output = replay_scans(&[&scans]);
    assert_eq!(output.iter_positions().count(), 1);
    assert_eq!(output.iter_zone_events().count(), 0);
}

#[test]
fn floor_change_and_zone_deletion_each_end_a_visit() {
    for_each_seed(5, |rng| {
        let lower_scans = simulate_stay(to_location(0, 12.0), 0.0, 30.0, 2000, rng);
        let upper_scans = simulate_stay(to_location(1, 12.0), 50.0, 80.0, 2000, rng);
        assert_eq!(
            list_transitions(&replay_scans(&[&lower_scans, &upper_scans])),
            [(Enter, "eagle"), (Exit, "eagle"), (Enter, "swift"), (Exit, "swift")]
        );

        let mut engine = create_engine(Settings::default());
        for (index, record) in build_tuple_records(&[&lower_scans]).iter().enumerate() {
            if index == 5 {
                engine.set_site(Arc::new(Site { label_zones: false, ..Site::default() }));
            }
            engine.push(record).unwrap();
        }
        let output = finish_replay(&mut engine);
        assert_eq!(list_transitions(&output), [(Enter, "eagle"), (Exit, "eagle")]);
        assert_eq!(output.iter_zone_events().nth(1).unwrap().ts, to_timestamp(10.0));
    });
}
