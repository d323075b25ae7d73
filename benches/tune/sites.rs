//! Splits each site's training survey into a model and tuning sets. No test file is used.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use itertools::Itertools;
use rssentry::model::Model;
use rssentry::sim::{Exhibition, create_rng};
use rssentry::site::survey::{ColumnRole, CsvOptions};
use rssentry::site::{Location, Scan, Survey};
use rssentry::train::{TrainingOptions, train_model};

use crate::{recordings, walks};

/// The seed of the models, the tuning sets and the attacks.
pub const DATA_SEED: u64 = 1;
const HALL_TRAINING_STEP_COUNT: usize = 2000;
/// A user can be held out if more than `MIN_COVERED_FRACTION` of their locations are within
/// `COVERAGE_RADIUS_M` of another user's.
const MIN_COVERED_FRACTION: f32 = 0.85;
const COVERAGE_RADIUS_M: f32 = 6.0;

pub struct TuningSite {
    pub model: Arc<Model>,
    /// The tuning sets by name. The model was trained on none of their scans.
    pub sets: HashMap<&'static str, Survey>,
}

struct SurveySplit {
    training: Survey,
    step_count: Option<usize>,
    sets: Vec<(&'static str, Vec<Scan>)>,
}

impl TuningSite {
    /// Trains the model unless `work_directory` has it.
    pub fn load(name: &str, sites_directory: &Path, work_directory: &Path) -> Result<Self> {
        let SurveySplit { training, step_count, sets } = match name {
            "cu" => split_cu_survey(sites_directory)?,
            "ble" => split_ble_survey(sites_directory)?,
            "uji" => split_uji_survey(sites_directory)?,
            "hall" => simulate_hall(),
            _ => bail!("unknown site {name:?}; expected cu, ble, uji or hall"),
        };
        let model_directory = work_directory.join(name);
        if !model_directory.exists() {
            eprintln!("training {} on {} scans", model_directory.display(), training.scans.len());
            let options = TrainingOptions { seed: DATA_SEED, step_count };
            let (model, _) = train_model(&training, options, &ProgressBar::hidden())?;
            model.save(&model_directory)?;
        }
        let sets = sets.into_iter().map(|(name, scans)| (name, training.with_scans(scans)));
        Ok(Self { model: Arc::new(Model::load(&model_directory)?), sets: sets.collect() })
    }
}

fn split_cu_survey(sites_directory: &Path) -> Result<SurveySplit> {
    let mut training = load_survey(sites_directory, "cu-wifi-monitors/survey.csv.gz", "phone")?;
    let held_out = hold_out_locations(&mut training);
    let rng = &mut create_rng(DATA_SEED, "cu");
    let sets = vec![
        ("long", recordings::build_long_set(&held_out)),
        ("stress", recordings::build_stress_set(&held_out, rng)),
    ];
    Ok(SurveySplit { training, step_count: None, sets })
}

fn split_ble_survey(sites_directory: &Path) -> Result<SurveySplit> {
    let mut training = load_survey(sites_directory, "ble-tracks/survey.csv.gz", "set")?;
    // Set 2 is the test file still.csv.gz.
    training.scans.retain(|scan| scan.phone == "1");
    let held_out = hold_out_locations(&mut training);
    let scans = recordings::build_drift_set(&held_out, &mut create_rng(DATA_SEED, "ble"));
    Ok(SurveySplit { training, step_count: None, sets: vec![("drift", scans)] })
}

fn split_uji_survey(sites_directory: &Path) -> Result<SurveySplit> {
    let mut training = load_survey(sites_directory, "ujiindoorloc/trainingData.csv.gz", "USERID")?;
    let held_out = hold_out_users(&mut training);
    let rng = &mut create_rng(DATA_SEED, "uji");
    let sets = vec![
        ("visits", walks::sample_visits(&held_out, rng)),
        ("walks", walks::resample_walks(held_out, rng)),
    ];
    Ok(SurveySplit { training, step_count: None, sets })
}

fn simulate_hall() -> SurveySplit {
    let exhibition = Exhibition::default();
    let training = exhibition.simulate_survey(&mut create_rng(DATA_SEED, "survey"));
    let rng = &mut create_rng(DATA_SEED, "walks");
    let sets = [("2s", 2000, 40_000), ("15s", 15_000, 240_000), ("60s", 60_000, 300_000)].map(
        |(name, period_ms, dwell_ms)| {
            let walks = walks::simulate_walks(&exhibition, period_ms, dwell_ms, rng);
            (name, recordings::to_long_format(walks))
        },
    );
    SurveySplit { training, step_count: Some(HALL_TRAINING_STEP_COUNT), sets: sets.into() }
}

/// Each scan's `phone` is its cell in the column `phone_header`.
fn load_survey(sites_directory: &Path, file: &str, phone_header: &str) -> Result<Survey> {
    let column_overrides = vec![(ColumnRole::Phone, phone_header.to_owned())];
    let options = CsvOptions { column_overrides, ..CsvOptions::default() };
    Survey::load(&[sites_directory.join(file)], &options)
}

/// Removes every third location from `survey`, and returns the frames of each phone at each.
fn hold_out_locations(survey: &mut Survey) -> Vec<Vec<Scan>> {
    let locations = list_locations(&survey.scans).into_iter().skip(1).step_by(3).collect_vec();
    let scans = survey.scans.extract_if(.., |scan| locations.contains(&scan.location)).collect();
    let frames = survey.with_scans(scans).split_into_frames();
    let recordings = frames.chunk_by(|a, b| a.phone == b.phone && a.location == b.location);
    recordings.map(<[Scan]>::to_vec).collect()
}

/// Removes one user's scans from each floor of `survey`, and returns them.
fn hold_out_users(survey: &mut Survey) -> Vec<Scan> {
    let scans_by_level = survey.scans.iter().into_group_map_by(|scan| scan.location.level());
    let user_by_level: HashMap<_, _> = (scans_by_level.into_iter())
        .filter_map(|(level, scans)| Some((level, select_held_out_user(&scans)?.to_owned())))
        .collect();
    let is_held_out = |scan: &mut Scan| {
        user_by_level.get(&scan.location.level()).is_some_and(|user| scan.phone == *user)
    };
    survey.scans.extract_if(.., is_held_out).collect()
}

/// Selects the user with the most locations among those that the other users cover. Otherwise the
/// tuning set would be in an area that the model has no scans of.
fn select_held_out_user<'a>(floor_scans: &[&'a Scan]) -> Option<&'a str> {
    let users = floor_scans.iter().map(|scan| scan.phone.as_str()).unique();
    let candidates = users.filter_map(|user| {
        let (own_scans, other_scans): (Vec<&Scan>, Vec<&Scan>) =
            floor_scans.iter().partition(|scan| scan.phone == user);
        let is_covered = |location: &&Location| {
            other_scans.iter().any(|scan| scan.location.distance_m(location) < COVERAGE_RADIUS_M)
        };
        let locations = list_locations(own_scans);
        let covered_count = locations.iter().filter(is_covered).count();
        (covered_count as f32 > MIN_COVERED_FRACTION * locations.len() as f32)
            .then_some((locations.len(), user))
    });
    candidates.max().map(|(_, user)| user)
}

/// Returns the distinct locations of scans on one floor, sorted by x and then y.
fn list_locations<'a>(scans: impl IntoIterator<Item = &'a Scan>) -> Vec<Location> {
    let locations = scans.into_iter().map(|scan| scan.location);
    locations.sorted_by(|a, b| a.x.total_cmp(&b.x).then(a.y.total_cmp(&b.y))).dedup().collect()
}
