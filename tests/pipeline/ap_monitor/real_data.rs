//! The AP monitor on real surveys that were recorded months before their test scans.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use indicatif::ProgressBar;
use itertools::Itertools;
use jiff::Timestamp;
use rssentry::engine::{Engine, Settings};
use rssentry::eval::{OfflineDriver, Scenario, ScenarioStream};
use rssentry::model::Model;
use rssentry::site::survey::CsvOptions;
use rssentry::site::{Location, Scan, Survey};
use rssentry::train::{TrainingOptions, train_model};
use rssentry::wire::{Alert, Event};

use crate::data::find_data_set;

struct MonitorOutcome {
    alerts: Vec<Alert>,
    /// The number of tuples with at least one suspect AP.
    flagged_count: usize,
    resurvey_reason: Option<String>,
}

fn load_survey(path: &Path) -> Survey {
    Survey::load(&[path.into()], &CsvOptions::default()).unwrap()
}

/// Trains the network for only 50 steps, because the monitor uses the radio map.
fn train_minimal_model(survey: &Survey) -> Arc<Model> {
    let options = TrainingOptions { seed: 1, step_count: Some(50) };
    let (model, _metrics) = train_model(survey, options, &ProgressBar::hidden()).unwrap();
    Arc::new(model)
}

fn create_engine(model: &Arc<Model>) -> Engine {
    Engine::new(Arc::clone(model), Settings::default()).with_verdicts(true)
}

fn has_suspect_aps(event: &Event) -> bool {
    matches!(event, Event::Verdict(verdict) if !verdict.suspect_aps.is_empty())
}

fn count_flagged_without_monitor(model: &Arc<Model>, stream: &ScenarioStream) -> usize {
    let mut engine = create_engine(model);
    for record in stream.build_records() {
        engine.push(&record).ok();
    }
    engine.finish();
    engine.drain().events.filter(has_suspect_aps).count()
}

fn replay_with_monitor(model: &Arc<Model>, stream: &ScenarioStream) -> MonitorOutcome {
    let mut driver = OfflineDriver::with_default_site(create_engine(model), model);
    for record in stream.build_records() {
        driver.push_record(&record).ok();
    }
    driver.finish();
    let mut alerts = Vec::new();
    let mut flagged_count = 0;
    for event in driver.drain_events() {
        match event {
            Event::Alert(alert) if alert.phone.is_none() => alerts.push(*alert),
            event => flagged_count += usize::from(has_suspect_aps(&event)),
        }
    }
    MonitorOutcome {
        alerts,
        flagged_count,
        resurvey_reason: driver.monitor().get_resurvey_reason(),
    }
}

/// Returns, by AP name, the centroid of the true locations of the readings above -70 dBm.
fn compute_ap_centroids(survey: &Survey) -> HashMap<String, Location> {
    let named_locations = survey.scans.iter().flat_map(|scan| {
        let strong_readings = scan.readings.iter().filter(|reading| reading.dbm > -70);
        strong_readings.map(|reading| (survey.aps.get_name(reading.ap).to_owned(), scan.location))
    });
    let update_mean = |(centroid, count): (Location, f32), _: &_, location: Location| {
        (centroid.interpolate(&location, count.recip()), count + 1.0)
    };
    let means = named_locations.into_grouping_map().fold((Location::default(), 1.0), update_mean);
    means.into_iter().map(|(name, (centroid, _))| (name, centroid)).collect()
}

/// Returns the APs whose centroids in `before` and `after` are more than 25 m apart.
fn find_moved_aps(before: &Survey, after: &Survey) -> Vec<String> {
    let old_centroids = compute_ap_centroids(before);
    let has_moved = |(name, new_centroid): &(String, Location)| {
        let old_centroid = old_centroids.get(name);
        old_centroid.is_some_and(|centroid| centroid.horizontal_distance_m(new_centroid) > 25.0)
    };
    compute_ap_centroids(after).into_iter().filter(has_moved).map(|(name, _)| name).collect()
}

#[test]
#[ignore = "needs the data set ujiindoorloc"]
fn moved_aps_of_ujiindoorloc_are_not_reported_as_clones() {
    let data_directory = find_data_set("ujiindoorloc");
    let training_survey = load_survey(&data_directory.join("trainingData.csv.gz"));
    let test_survey = load_survey(&data_directory.join("validationData.csv.gz"));
    let model = train_minimal_model(&training_survey);
    let moved_aps = find_moved_aps(&training_survey, &test_survey);
    assert!(!moved_aps.is_empty());
    for scenario in [Scenario::Scans, Scenario::Tracks] {
        let stream = ScenarioStream::new(&test_survey, scenario, 1);
        let baseline_flagged_count = count_flagged_without_monitor(&model, &stream);
        let MonitorOutcome { alerts, flagged_count, .. } = replay_with_monitor(&model, &stream);
        let kinds_and_aps =
            alerts.iter().map(|alert| (alert.kind(), &alert.aps)).unique().collect_vec();
        println!(
            "{scenario}: {baseline_flagged_count} scans flagged without the monitor, \
             {flagged_count} with it; alerts: {kinds_and_aps:?}"
        );
        let mut reported_clones = alerts
            .iter()
            .filter(|alert| alert.kind() == "ap_spoofing")
            .flat_map(|alert| &alert.aps);
        assert_eq!(reported_clones.find(|name| moved_aps.contains(name)), None);
        assert!(flagged_count <= baseline_flagged_count);
    }
}

#[test]
#[ignore = "needs the data set uji-library-months"]
fn uji_library_needs_a_resurvey_in_month_12_and_not_in_month_6() {
    let data_directory = find_data_set("uji-library-months");
    let model = train_minimal_model(&load_survey(&data_directory.join("train.csv.gz")));
    let test_survey = load_survey(&data_directory.join("test.csv.gz"));
    let [month_6, month_12] = ["2016-11".."2017-01", "2017-05".."2017-06-20"].map(|dates| {
        let is_in_month = |scan: &&Scan| {
            dates.contains(&&*Timestamp::from_millisecond(scan.ts_or_zero()).unwrap().to_string())
        };
        let month_survey =
            test_survey.with_scans(test_survey.scans.iter().filter(is_in_month).cloned().collect());
        assert_eq!(month_survey.scans.len(), 3120);
        replay_with_monitor(&model, &ScenarioStream::new(&month_survey, Scenario::Scans, 1))
    });
    assert_eq!(month_6.resurvey_reason, None);
    assert_eq!(month_6.alerts, []);
    assert!(month_12.resurvey_reason.unwrap().contains("does not know"));
}
