//! The forest's stored form, which does not change with smartcore's releases.
//!
//! smartcore keeps its trees private, and its serde layout differs between releases. A forest is
//! therefore converted through postcard and the `Library*` types, which mirror the layout of the
//! smartcore release in `Cargo.toml`. Only those types change on an upgrade.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Forest;
use crate::model::PAIR_FEATURE_COUNT;

/// `forest.bin` of model formats 3 and 4, as postcard.
type ForestV3 = Option<Ensemble<TreeV3>>;
type LibraryForest = Option<Ensemble<LibraryTree>>;

#[derive(Serialize, Deserialize)]
struct Ensemble<Tree> {
    trees: Option<Vec<Tree>>,
    feature_count: Option<usize>,
    /// Always `None`.
    out_of_bag: Option<()>,
}

#[derive(Serialize, Deserialize)]
struct TreeParameters {
    max_depth: Option<u16>,
    min_samples_leaf: usize,
    min_samples_split: usize,
    seed: Option<u64>,
    splitter_index: u32,
}

#[derive(Serialize, Deserialize)]
struct TreeV3 {
    nodes: Vec<NodeV3>,
    parameters: Option<TreeParameters>,
    depth: u16,
    root_mass: f64,
}

/// A leaf has no children. Prediction reads `output` only from leaves.
#[derive(Default, Serialize, Deserialize)]
struct NodeV3 {
    output: f64,
    split_feature: u32,
    split_value: Option<f64>,
    split_score: Option<f64>,
    true_child: Option<u32>,
    false_child: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct LibraryTree {
    nodes: Vec<LibraryNode>,
    parameters: Option<TreeParameters>,
    depth: u16,
    root_mass: f64,
    /// Empty in a regressor.
    leaf_probabilities: Vec<f32>,
    leaf_count: u32,
}

#[derive(Serialize, Deserialize)]
enum LibraryNode {
    /// The false child's index is `true_child + 1`.
    Inner {
        split_feature: u32,
        split_value: f64,
        split_score: f64,
        true_child: u32,
    },
    Leaf {
        output: f64,
    },
}

impl Forest {
    /// Returns the contents of `forest.bin`.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let library: LibraryForest =
            postcard::from_bytes_exact(&postcard::to_vec(&self.regressor)?)?;
        let stored: ForestV3 = convert_trees(library, |tree| Ok(tree.into()))?;
        Ok(postcard::to_vec(&stored)?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let stored: ForestV3 = postcard::from_bytes_exact(bytes)?;
        let feature_count = stored.as_ref().and_then(|ensemble| ensemble.feature_count);
        let feature_count = (feature_count.filter(|&count| count <= PAIR_FEATURE_COUNT))
            .context("the forest has an invalid number of features")?;
        let library: LibraryForest = convert_trees(stored, LibraryTree::try_from)?;
        let regressor = postcard::from_bytes_exact(&postcard::to_vec(&library)?)?;
        Ok(Self { regressor, feature_count })
    }
}

fn convert_trees<Source, Target>(
    forest: Option<Ensemble<Source>>,
    convert: impl Fn(Source) -> Result<Target>,
) -> Result<Option<Ensemble<Target>>> {
    let Some(Ensemble { trees: Some(trees), feature_count, out_of_bag }) = forest else {
        bail!("the forest has no trees");
    };
    let trees = Some(trees.into_iter().map(convert).try_collect()?);
    Ok(Some(Ensemble { trees, feature_count, out_of_bag }))
}

impl From<LibraryTree> for TreeV3 {
    fn from(LibraryTree { nodes, parameters, depth, root_mass, .. }: LibraryTree) -> Self {
        let nodes = nodes.into_iter().map(|node| match node {
            LibraryNode::Leaf { output } => NodeV3 { output, ..NodeV3::default() },
            LibraryNode::Inner { split_feature, split_value, split_score, true_child } => NodeV3 {
                output: 0.0,
                split_feature,
                split_value: Some(split_value),
                split_score: Some(split_score),
                true_child: Some(true_child),
                false_child: Some(true_child + 1),
            },
        });
        Self { nodes: nodes.collect(), parameters, depth, root_mass }
    }
}

impl TryFrom<TreeV3> for LibraryTree {
    type Error = anyhow::Error;

    fn try_from(TreeV3 { nodes, parameters, depth, root_mass }: TreeV3) -> Result<Self> {
        let node_count = u32::try_from(nodes.len())?;
        let leaf_count = nodes.iter().filter(|node| node.true_child.is_none()).count() as u32;
        let convert_node = |(index, node): (u32, NodeV3)| {
            let Some(true_child) = node.true_child else {
                return Ok(LibraryNode::Leaf { output: node.output });
            };
            ensure!(
                (index + 1..node_count - 1).contains(&true_child)
                    && node.false_child == Some(true_child + 1)
                    && (node.split_feature as usize) < PAIR_FEATURE_COUNT,
                "tree node {index} has an invalid child or feature index"
            );
            let (split_value, split_score) = (node.split_value.zip(node.split_score))
                .with_context(|| format!("tree node {index} has children but no split"))?;
            let split_feature = node.split_feature;
            Ok(LibraryNode::Inner { split_feature, split_value, split_score, true_child })
        };
        let nodes = (0..).zip(nodes).map(convert_node).try_collect()?;
        Ok(Self { nodes, parameters, depth, root_mass, leaf_probabilities: Vec::new(), leaf_count })
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;
    use crate::model::PairFeatures;

    #[test]
    fn a_decoded_forest_predicts_like_the_fitted_one() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let pairs: Vec<PairFeatures> = (0..2000).map(|_| rng.random()).collect();
        let labels = pairs.iter().map(|pair| pair[0] > pair[3]).collect_vec();
        let fitted = Forest::fit(pairs.clone(), &labels, 1).unwrap();
        let expected = fitted.predict_log_odds(pairs.clone());
        assert!(
            expected.iter().any(|&odds| odds > 2.0) && expected.iter().any(|&odds| odds < -2.0)
        );

        let decoded = Forest::decode(&fitted.encode().unwrap()).unwrap();
        assert_eq!(decoded.predict_log_odds(pairs), expected);
    }
}
