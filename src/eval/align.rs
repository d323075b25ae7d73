//! Loads labelled scans and aligns them with a model's APs, buildings, labels and coordinates.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::model::Model;
use crate::site::survey::CsvOptions;
use crate::site::{Scan, Site, Survey, canonicalize_label};

/// Two sets of scans that use the same AP indices and building indices.
pub struct EvaluationData {
    pub test_set: Survey,
    /// The baselines' training set. It has no scans if no file was given.
    pub baseline_survey: Survey,
}

impl EvaluationData {
    pub fn load(
        test_file: &Path,
        baseline_survey_file: Option<&Path>,
        csv_options: &CsvOptions,
        model: &Model,
        site: &Site,
    ) -> Result<Self> {
        let mut survey = Survey { buildings: model.buildings.clone(), ..Survey::default() };
        if let Some(file) = baseline_survey_file {
            survey.add_file(file, csv_options)?;
        }
        let baseline_scan_count = survey.scans.len();
        survey.add_file(test_file, csv_options)?;
        align_survey(&mut survey, model, site)?;
        let test_scans = survey.scans.split_off(baseline_scan_count);
        let test_set = survey.with_scans(test_scans);

        let has_known_ap = test_set
            .scans
            .iter()
            .flat_map(|scan| &scan.readings)
            .any(|reading| model.aps.find_index(test_set.aps.get_name(reading.ap)).is_some());
        ensure!(
            has_known_ap,
            "{} has no reading from any of the model's APs; is it from another site?",
            test_file.display()
        );
        Ok(Self { test_set, baseline_survey: survey })
    }
}

/// `survey.buildings` must start with `model.buildings`.
fn align_survey(survey: &mut Survey, model: &Model, site: &Site) -> Result<()> {
    survey.merge_ap_aliases(&model.aps.with_aliases(site))?;
    if model.has_coordinates() && !survey.has_coordinates() {
        survey.resolve_label_locations(site)?;
        ensure!(
            survey.has_coordinates(),
            "the model has coordinates, so every scan needs x and y, \
             or a label that is a point in the --site file"
        );
    }
    if let Some(unknown) = survey.buildings.iter().find(|name| !model.buildings.contains(name)) {
        bail!(
            "the model has no building {unknown:?}; \
             the file needs a building column with one of {:?}",
            model.buildings
        );
    }
    if survey.has_coordinates() {
        match_label_case(&mut survey.scans, model);
        return Ok(());
    }
    assign_label_locations(&mut survey.scans, model)
}

/// Replaces each label with the model's label that differs from it only in case.
fn match_label_case(scans: &mut [Scan], model: &Model) {
    let model_labels: HashMap<_, _> =
        model.cells.labels.iter().map(|(_, label)| (canonicalize_label(label), label)).collect();
    for label in scans.iter_mut().filter_map(|scan| scan.label.as_mut()) {
        if let Some(model_label) = model_labels.get(&canonicalize_label(label)) {
            label.clone_from(model_label);
        }
    }
}

/// Gives scans without coordinates the model's location and spelling of their label, because walks
/// and attacks need distances. A label on the scan's own floor takes precedence.
fn assign_label_locations(scans: &mut [Scan], model: &Model) -> Result<()> {
    let mut by_level_and_label = HashMap::new();
    let mut by_label = HashMap::new();
    for entry @ (location, label) in &model.cells.labels {
        by_level_and_label.insert((location.level(), canonicalize_label(label)), entry);
        by_label.insert(canonicalize_label(label), entry);
    }
    for scan in scans {
        let label = scan.label.take().unwrap_or_default();
        let (location, model_label) = by_level_and_label
            .get(&(scan.location.level(), canonicalize_label(&label)))
            .or_else(|| by_label.get(&canonicalize_label(&label)))
            .with_context(|| format!("the model has no label {label:?}"))?;
        scan.location = *location;
        scan.label = Some(model_label.clone());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use indicatif::ProgressBar;

    use super::*;
    use crate::sim::{self, EXHIBITS, Exhibition};
    use crate::site::{Location, SurveyPoint};
    use crate::train::{TrainingOptions, train_model};

    #[test]
    fn label_gets_location_from_site_and_case_from_model() {
        let survey = Exhibition::default().simulate_survey(&mut sim::create_rng(1, "survey"));
        let options = TrainingOptions { seed: 1, step_count: Some(20) };
        let (model, _) = train_model(&survey, options, &ProgressBar::hidden()).unwrap();
        // A file with only labels has no building column, so its scans are in building "0".
        let location = Location { building: 1, floor: 0, x: f64::NAN, y: f64::NAN };
        let scan = Scan { location, label: Some("SWIFT".into()), ..survey.scans[0].clone() };
        let mut test_set = survey.with_scans(vec![scan]);
        test_set.buildings.push("0".into());
        let error = align_survey(&mut test_set.clone(), &model, &Site::default()).unwrap_err();
        assert!(error.to_string().contains("--site"), "{error}");

        let (name, expected_location @ Location { floor, x, y, .. }) = EXHIBITS[4];
        let point = SurveyPoint { name: name.into(), building: "hall".into(), floor, x, y };
        let site = Site { points: vec![point], ..Site::default() };
        align_survey(&mut test_set, &model, &site).unwrap();
        assert_eq!(test_set.scans[0].location, expected_location);
        assert_eq!(test_set.scans[0].label.as_deref(), Some(name));
        assert_eq!(test_set.buildings, ["hall"]);
    }
}
