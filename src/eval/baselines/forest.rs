//! The MAC-spoofing paper's random forest, which classifies one tuple from its RSS alone.

use anyhow::Result;
use itertools::Itertools;
use rand::seq::SliceRandom;
use smartcore::ensemble::random_forest_classifier::{
    RandomForestClassifier, RandomForestClassifierParameters,
};
use smartcore::linalg::basic::matrix::DenseMatrix;

use super::cnn::build_mean_row;
use crate::eval::ScenarioStream;
use crate::sim::create_rng;
use crate::site::Scan;

const TREE_COUNT: u16 = 100;
/// smartcore takes minutes to train on more rows.
const MAX_TRAINING_ROWS: usize = 4000;

pub struct TupleForest {
    /// Class 0 is genuine, and class 1 is fake.
    classifier: RandomForestClassifier<f32, u8, DenseMatrix<f32>, Vec<u8>>,
    ap_count: usize,
}

impl TupleForest {
    /// `stream` must contain fakes.
    pub fn train_on_stream(stream: &ScenarioStream, seed: u64) -> Result<Self> {
        let mut examples = stream.sent_scans().collect_vec();
        examples.shuffle(&mut create_rng(seed, "papers"));
        examples.truncate(MAX_TRAINING_ROWS);
        let ap_count = stream.aps.len();
        let features = build_feature_matrix(examples.iter().map(|sent| &sent.scan), ap_count)?;
        let classes = examples.iter().map(|sent| u8::from(sent.is_fake)).collect();
        let parameters =
            RandomForestClassifierParameters::default().with_n_trees(TREE_COUNT).with_seed(seed);
        let classifier = RandomForestClassifier::fit(&features, &classes, parameters)?;
        Ok(Self { classifier, ap_count })
    }

    pub fn filter_genuine<'a>(&self, scans: Vec<&'a Scan>) -> Result<Vec<&'a Scan>> {
        let features = build_feature_matrix(scans.iter().copied(), self.ap_count)?;
        let classes = self.classifier.predict(&features)?;
        let classified_scans = scans.into_iter().zip(classes);
        Ok(classified_scans.filter_map(|(scan, class)| (class == 0).then_some(scan)).collect())
    }
}

fn build_feature_matrix<'a>(
    scans: impl ExactSizeIterator<Item = &'a Scan>,
    ap_count: usize,
) -> Result<DenseMatrix<f32>> {
    let row_count = scans.len();
    let values = scans.flat_map(|scan| build_mean_row(&[scan], ap_count)).collect();
    Ok(DenseMatrix::new(row_count, ap_count, values, false)?)
}
