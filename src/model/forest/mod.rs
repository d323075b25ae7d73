//! The random forest that scores whether two tuples come from the same transmitter.

mod stored;

use anyhow::Result;
use smartcore::ensemble::random_forest_regressor::{
    RandomForestRegressor, RandomForestRegressorParameters,
};
use smartcore::linalg::basic::matrix::DenseMatrix;

use super::pair_features::{PAIR_FEATURE_COUNT, PairFeatures};

const TREE_COUNT: usize = 16;
const MAX_DEPTH: u16 = 14;
const MIN_PAIRS_PER_LEAF: usize = 40;
/// Bounds the log-odds. Tens of thousands of training pairs cannot support a lower probability.
const MIN_PROBABILITY: f32 = 0.0002;

/// A regressor on targets 0 and 1, because smartcore's classifier returns no probabilities.
pub struct Forest {
    regressor: RandomForestRegressor<f32, f32, DenseMatrix<f32>, Vec<f32>>,
    /// How many of the leading [`PairFeatures`] it was fitted on. Model format 3 has only nine.
    feature_count: usize,
}

fn build_feature_matrix(pairs: &[PairFeatures], feature_count: usize) -> DenseMatrix<f32> {
    let values = pairs.iter().flat_map(|pair| &pair[..feature_count]).copied().collect();
    DenseMatrix::new(pairs.len(), feature_count, values, false)
        .expect("each pair has `feature_count` values")
}

impl Forest {
    /// The two classes must be balanced, so that the predicted odds are a likelihood ratio.
    pub fn fit(pairs: Vec<PairFeatures>, is_same_transmitter: &[bool], seed: u64) -> Result<Self> {
        let parameters = RandomForestRegressorParameters::default()
            .with_n_trees(TREE_COUNT)
            .with_max_depth(MAX_DEPTH)
            .with_min_samples_leaf(MIN_PAIRS_PER_LEAF)
            .with_m(PAIR_FEATURE_COUNT / 2)
            .with_seed(seed);
        let targets = is_same_transmitter.iter().copied().map(f32::from).collect();
        let features = build_feature_matrix(&pairs, PAIR_FEATURE_COUNT);
        let regressor = RandomForestRegressor::fit(&features, &targets, parameters)?;
        Ok(Self { regressor, feature_count: PAIR_FEATURE_COUNT })
    }

    /// For each pair, the log-odds of one moving transmitter against two anywhere on the site.
    pub fn predict_log_odds(&self, pairs: Vec<PairFeatures>) -> Vec<f32> {
        if pairs.is_empty() {
            return Vec::new();
        }
        let features = build_feature_matrix(&pairs, self.feature_count);
        let mut scores = self.regressor.predict(&features).expect("the forest is fitted");
        for score in &mut scores {
            *score = ((*score + MIN_PROBABILITY) / (1.0 - *score + MIN_PROBABILITY)).ln();
        }
        scores
    }
}
