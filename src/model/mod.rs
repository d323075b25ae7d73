//! The trained model of one site: its components, inference, and storage.

mod cells;
mod clustering;
mod directory;
mod expectations;
mod forest;
mod inference;
mod network;
mod pair_features;
mod radio_map;
mod refinement;
mod score_filter;
mod signal;
mod signal_map;
mod site_mismatch;
mod sparse_block;

use serde::{Deserialize, Serialize};

pub use self::cells::{Cells, Estimate};
pub use self::clustering::{
    MIN_CLUSTER_READINGS, MIN_PREFERENCE_NATS, OUTLIER_NATS, ReadingCluster, TupleSplit,
    compute_split_gain, split_tuple,
};
pub use self::directory::check_replaceable;
pub use self::expectations::{Expectations, TupleFit};
pub use self::forest::Forest;
pub use self::inference::{Inference, compute_embeddings, run_inference};
pub use self::network::{
    BATCH_SIZE, EMBEDDING_SIZE, Embedding, Network, PoolingInput, build_linear_layer, build_matrix,
    tensor_to_vec,
};
pub use self::pair_features::{
    LocatedTuple, PAIR_FEATURE_COUNT, PairFeatures, compute_pair_features,
    compute_shape_difference_db,
};
pub use self::radio_map::{BAND_COUNT, BAND_MIN_DBM, ExpectedSignal, RadioMap, RegionIndex};
pub use self::refinement::{Distances, Fingerprint, LocalRegression, Query, Refinement};
pub use self::signal::normalize_rss;
pub use self::signal_map::{RegionSignal, SignalMap};
pub use self::site_mismatch::format_examples;
use crate::site::{ApTable, BuildingNames, Location};

pub struct Model {
    pub training_source: TrainingSource,
    pub aps: ApTable,
    pub buildings: BuildingNames,
    pub cells: Cells,
    pub network: Network,
    pub forest: Forest,
    pub radio_map: RadioMap,
    pub calibration: Calibration,
    pub signal_map: SignalMap,
    pub expectations: Expectations,
    pub signal_statistics: SignalStatistics,
    /// How far the fixes of a stationary phone are apart, or `None` if the survey does not tell.
    pub stationary_spread_m: Option<f32>,
    /// `None` for a site that does not gain from it.
    pub refinement: Option<Refinement>,
}

/// The kind of data that a model was trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TrainingSource {
    /// Scans at known coordinates.
    Coordinates,
    /// Scans that have only labels. The model's coordinates are a synthetic embedding of the
    /// labels, so its x, y and distances have no meaning outside the model.
    Labels,
    /// AP coordinates without any scans. The radio map comes from a propagation model.
    ApPositions,
}

impl Model {
    /// Whether coordinates and distances may be published, or compared with a floor plan.
    pub fn has_coordinates(&self) -> bool {
        self.training_source != TrainingSource::Labels
    }

    /// The index of the building with this name. In a model with one building, any name matches.
    pub fn find_building(&self, name: &str) -> Option<u16> {
        let index = self.buildings.iter().position(|known| known.eq_ignore_ascii_case(name));
        index.or((self.buildings.len() == 1).then_some(0)).map(|index| index as u16)
    }
}

/// Maps an estimate's spread to an error radius. It is fitted on validation scans.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Calibration {
    /// The radius is `base_m + spread_factor * spread_m`.
    pub base_m: f32,
    pub spread_factor: f32,
    /// The radius of a fix with the median spread. The engine measures distances in this unit.
    pub typical_radius_m: f32,
}

/// The typical RMS difference between two of the survey's frames, without their common gain.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SignalStatistics {
    /// Between consecutive frames at one reference point.
    pub noise_db: f32,
    /// Between neighbouring reference points.
    pub fading_db: f32,
    /// Between any two reference points.
    pub site_db: f32,
}

/// For model format 3, and for a survey that is too small to measure them.
impl Default for SignalStatistics {
    fn default() -> Self {
        Self { noise_db: 3.0, fading_db: 5.0, site_db: 12.0 }
    }
}

/// A location estimate with a calibrated error radius, for one tuple or one window.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fix {
    pub location: Location,
    pub radius_m: f32,
    /// Whether the building and floor have a probability of at least 0.5.
    pub is_level_confident: bool,
    pub cell_index: u16,
}

impl Calibration {
    pub fn compute_fix(&self, estimate: Estimate) -> Fix {
        Fix {
            location: estimate.location,
            radius_m: self.base_m + self.spread_factor * estimate.spread_m,
            is_level_confident: estimate.level_probability >= 0.5,
            cell_index: estimate.cell_index,
        }
    }
}
