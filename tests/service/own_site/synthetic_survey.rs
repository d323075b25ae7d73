//! Training from AP coordinates, without a survey.

use std::fs::File;
use std::io::read_to_string;

use flate2::read::GzDecoder;
use serde_json::Value;

use super::create_directory_with;
use crate::data::find_data_set;
use crate::support::{
    assert_contains, create_command, run_expecting_failure, run_expecting_success,
};

const TRAIN_ARGUMENTS: [&str; 7] =
    ["train", "--site", "site.toml", "--out", "model", "--steps", "600"];

#[test]
#[ignore = "needs the data set sod-cetc331"]
fn model_from_ap_coordinates_is_accurate_and_its_radius_is_calibrated() {
    let data_directory = find_data_set("sod-cetc331");
    let aps = GzDecoder::new(File::open(data_directory.join("access_points.csv.gz")).unwrap());
    let aps = read_to_string(aps).unwrap().replacen("ID", "name", 1);
    // Each AP has two radios, which have separate columns in the scans.
    let aps = aps.replace("Attribute_2.4", "MAC").replace("Attribute_5", "second MAC");
    let aps = aps.replace('\n', "\n1,").replacen("name", "building,name", 1);
    let aps = aps.trim_end_matches("1,");
    let directory = create_directory_with(&[
        ("site.toml", b"inventory = 'aps.csv'"),
        ("aps.csv", aps.as_bytes()),
    ]);
    assert_contains(
        &run_expecting_success(create_command().args(TRAIN_ARGUMENTS).current_dir(&directory)),
        "26 APs",
    );

    // No `--site` is needed, because the model stores the aliases of each AP.
    let mut evaluate = create_command();
    evaluate.args(["evaluate", "--model", "model", "--scenario", "scans", "--json"]);
    let metrics = run_expecting_success(
        evaluate
            .arg(data_directory.canonicalize().unwrap().join("Training_CETC331.csv.gz"))
            .current_dir(&directory),
    );
    let metrics: Value = serde_json::from_str(&metrics).unwrap();
    let get_metric = |name: &str| metrics[name].as_f64().unwrap();
    assert!(get_metric("mean_m") < 6.0 && get_metric("floor") > 95.0, "{metrics}");
    assert!(get_metric("within_radius") > 88.0, "{metrics}");
}

#[test]
fn too_few_ap_coordinates_are_rejected() {
    let directory = create_directory_with(&[(
        "site.toml",
        b"[[ap]]\nname = 'a'\nx = 1\ny = 1\n[[ap]]\nname = 'b'",
    )]);
    assert_contains(
        &run_expecting_failure(create_command().args(TRAIN_ARGUMENTS).current_dir(&directory)),
        "but 1 have them",
    );
}
