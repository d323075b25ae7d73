//! Refreshing a survey from recent traffic.

use itertools::Itertools;
use rssentry::sim::{self, Fault, MultiDayScenario};
use rssentry::site::{ApIndex, Scan};
use rssentry::train::{ApChange, RecentTraffic, refresh_survey};

use crate::support::*;

fn simulate_day(faults: &[Fault], seed: u64) -> Vec<Scan> {
    let day = MultiDayScenario::to_timestamp(0, 0, 0)..MultiDayScenario::to_timestamp(1, 0, 0);
    let faults = faults.iter().map(|fault| (day.clone(), fault.clone())).collect();
    MultiDayScenario { faults, ..MultiDayScenario::without_faults(1, seed) }
        .simulate_scans(&EXHIBITION)
}

fn to_json_lines(records: &[rssentry::wire::Record<'_>]) -> String {
    records.iter().map(|record| serde_json::to_string(record).unwrap()).join("\n")
}

/// Returns the changes by the exhibition's AP index, and checks that the survey reflects them.
fn find_changes(json_lines: &str) -> Vec<(ApIndex, ApChange)> {
    let mut survey = EXHIBITION.simulate_survey(&mut sim::create_rng(1, "survey"));
    let traffic = RecentTraffic::read(json_lines.as_bytes(), &survey.aps).unwrap();
    let changes = refresh_survey(&mut survey, &traffic).unwrap();
    let resolve_change = |(name, change): (String, ApChange)| {
        assert_eq!(
            survey.aps.find_index(&name).is_some(),
            matches!(change, ApChange::Power { .. })
        );
        (EXHIBITION.aps.find_index(&name).unwrap(), change)
    };
    changes.into_iter().map(resolve_change).collect()
}

fn list_faults() -> [Fault; 3] {
    [Fault::ApOutage(2..3), Fault::MovedAp(7, to_location(1, 80.0)), Fault::PowerIncrease(20, 8.0)]
}

#[test]
fn dead_moved_and_stronger_aps_are_found_in_tuples_and_in_single_readings() {
    for seed in 1..=3 {
        let scans = simulate_day(&list_faults(), seed);
        for records in [build_tuple_records(&[&scans]), build_reading_records(&[&scans])] {
            let changes = find_changes(&to_json_lines(&records));
            let [(2, ApChange::Absent), (7, ApChange::Moved), (20, ApChange::Power { offset_db })] =
                changes[..]
            else {
                panic!("seed {seed}: {changes:?}");
            };
            assert!((5..=10).contains(&offset_db), "{offset_db} dB");
        }
    }
}

#[test]
fn neither_one_phone_nor_a_flood_of_ids_changes_an_ap() {
    let honest = simulate_day(&[], 1);
    let lies = [2, 3, 4].map(|seed| simulate_day(&list_faults(), seed)).concat();
    let start_ms = MultiDayScenario::to_timestamp(0, 12, 0);
    let relabel_lies = |get_id_and_ts: &dyn Fn(i64) -> (i64, i64)| {
        let relabel = |(scan, index): (&Scan, i64)| {
            let (id, offset_ms) = get_id_and_ts(index);
            Scan {
                phone: format!("liar-{id}").into(),
                ts: Some(start_ms + offset_ms),
                ..scan.clone()
            }
        };
        lies.iter().zip(0..).map(relabel).collect_vec()
    };
    // One phone that sends for days, single-use IDs, and a burst of IDs that each last two minutes.
    for lies in [
        relabel_lies(&|index| (0, index * 30_000)),
        relabel_lies(&|index| (index, index * 30_000)),
        relabel_lies(&|index| (index / 6, index % 6 * 20_000)),
    ] {
        assert_eq!(find_changes(&to_json_lines(&build_tuple_records(&[&honest, &lies]))), []);
    }
}

#[test]
fn one_lasting_phone_among_short_lived_ids_is_refused() {
    let mut scans = simulate_day(&[], 1);
    let lasting_phone = scans[0].phone.clone();
    for (index, scan) in scans.iter_mut().enumerate().filter(|(_, it)| it.phone != lasting_phone) {
        scan.phone = format!("random-{index}").into();
    }
    let json_lines = to_json_lines(&build_tuple_records(&[&scans]));
    let error = RecentTraffic::read(json_lines.as_bytes(), &EXHIBITION.aps).err().unwrap();
    assert!(error.to_string().starts_with("only 1 of the"), "{error}");
}

#[test]
fn periodic_feed_without_a_declared_period_changes_no_ap() {
    // Each AP reports at its own phase of a 10 s period.
    let readings = simulate_day(&[], 1).into_iter().flat_map(|scan| {
        scan.readings.clone().into_iter().map(move |reading| Scan {
            ts: Some(scan.ts_or_zero() + i64::from(reading.ap) * 3_701 % 10_000),
            readings: vec![reading],
            ..scan.clone()
        })
    });
    let readings = readings.sorted_by_key(|scan| scan.ts).collect_vec();
    assert_eq!(find_changes(&to_json_lines(&build_reading_records(&[&readings]))), []);
}

#[test]
fn train_reports_the_changes_and_rejects_a_file_without_usable_phones() {
    let directory = tempfile::tempdir().unwrap();
    let write_file =
        |name: &str, text: &[u8]| std::fs::write(directory.path().join(name), text).unwrap();
    let mut csv = Vec::new();
    let survey = EXHIBITION.simulate_survey(&mut sim::create_rng(1, "survey"));
    sim::exhibition::export::write_scans_csv(&EXHIBITION, &survey.scans, &mut csv).unwrap();
    write_file("survey.csv", &csv);
    let scans = simulate_day(&list_faults(), 1);
    write_file("recent.jsonl", to_json_lines(&build_tuple_records(&[&scans])).as_bytes());
    let run_train = |file| {
        run_rssentry(
            directory.path(),
            &format!("train survey.csv --recent {file} --steps 100 --out model"),
        )
    };

    let report = run_train("recent.jsonl").stdout;
    for expected in [
        "AP03 is left out: it is no longer heard",
        "AP08 is left out: it has moved",
        "AP21 is corrected by +",
    ] {
        assert!(report.contains(expected), "{report}");
    }
    let model = rssentry::model::Model::load(&directory.path().join("model")).unwrap();
    assert_eq!(model.aps.len(), EXHIBITION.aps.len() - 2);
    run_train("survey.csv").assert_fails_with(&["survey.csv", "no phone has", "invalid lines"]);
}
