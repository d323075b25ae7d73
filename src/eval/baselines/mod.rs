//! The methods of the MAC-spoofing and AP-spoofing papers, as baselines. None of them is tuned.

mod cnn;
mod forest;
mod knn;
mod published;

use std::cell::OnceCell;

use anyhow::Result;
use itertools::Itertools;

use self::cnn::FloorCnn;
use self::forest::TupleForest;
use self::knn::{Knn, KnnVariant};
pub use self::published::{build_comparison_table, list_published_runs};
use super::predictions::Predictions;
use super::{Scenario, ScenarioStream};
use crate::sim::MacAttack;
use crate::site::{Location, Scan, Survey};
use crate::wire::{Event, Position, PositionStatus};

/// The training scenario of the methods that learn from fakes.
const ATTACKED_TRAINING_SCENARIO: Scenario = Scenario::Mac(MacAttack::Scattered, 0, 50);
const MOVING_AVERAGE_SCANS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BaselineMethod {
    Cnn3,
    Cnn4,
    CnnAfterForest,
    CnnNoiseTrained,
    CnnAfterAverage,
    Knn,
    KnnSap,
    KnnUap,
    Sfknn,
}

impl BaselineMethod {
    pub const ALL: [Self; 9] = [
        Self::Cnn3,
        Self::Cnn4,
        Self::CnnAfterForest,
        Self::CnnNoiseTrained,
        Self::CnnAfterAverage,
        Self::Knn,
        Self::KnnSap,
        Self::KnnUap,
        Self::Sfknn,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cnn3 => "CNN, T = 3",
            Self::Cnn4 => "CNN, T = 4",
            Self::CnnAfterForest => "CNN + per-tuple forest",
            Self::CnnNoiseTrained => "CNN + noise training",
            Self::CnnAfterAverage => "CNN + moving average",
            Self::Knn => "KNN",
            Self::KnnSap => "KNNSAP",
            Self::KnnUap => "KNNUAP",
            Self::Sfknn => "SFKNN",
        }
    }
}

/// The baselines' models. Each is trained on `survey` at its first use.
pub struct Baselines<'a> {
    survey: &'a Survey,
    epoch_count: usize,
    seed: u64,
    cnn3: OnceCell<FloorCnn>,
    cnn4: OnceCell<FloorCnn>,
    noise_trained_cnn: OnceCell<FloorCnn>,
    forest: OnceCell<TupleForest>,
    knn: OnceCell<Knn<'a>>,
}

impl<'a> Baselines<'a> {
    pub fn new(survey: &'a Survey, epoch_count: usize, seed: u64) -> Self {
        Self {
            survey,
            epoch_count,
            seed,
            cnn3: OnceCell::new(),
            cnn4: OnceCell::new(),
            noise_trained_cnn: OnceCell::new(),
            forest: OnceCell::new(),
            knn: OnceCell::new(),
        }
    }

    /// `stream` must use the same AP indices and building indices as the training survey.
    pub(super) fn predict_stream(
        &self,
        method: BaselineMethod,
        stream: &ScenarioStream,
    ) -> Result<Predictions> {
        let mut events = Vec::new();
        for phone in stream.iter_phones() {
            let mut scans = phone.iter().map(|sent| &sent.scan).collect_vec();
            if method == BaselineMethod::CnnAfterForest {
                scans = self.get_or_train_forest()?.filter_genuine(scans)?;
            }
            let locations = self.predict_locations(method, &scans)?;
            let positions = scans
                .iter()
                .zip(locations)
                .map(|(scan, location)| self.build_position(scan, location));
            events.extend(positions.map(Event::Position));
        }
        Ok(Predictions::from_iter(events))
    }

    /// Predicts one location for each of a phone's `scans`.
    fn predict_locations(
        &self,
        method: BaselineMethod,
        scans: &[&Scan],
    ) -> Result<Vec<Option<Location>>> {
        let get_cnn3 = || self.get_or_train_cnn(&self.cnn3, 3, Scenario::Tracks);
        let predict_with_knn = |variant| {
            let knn = self.knn.get_or_init(|| Knn::from_survey(self.survey));
            scans.iter().map(|scan| knn.predict_location(&scan.readings, variant)).collect()
        };
        Ok(match method {
            BaselineMethod::Cnn3 | BaselineMethod::CnnAfterForest => {
                get_cnn3()?.predict_floors(scans, 1)
            }
            BaselineMethod::CnnAfterAverage => {
                get_cnn3()?.predict_floors(scans, MOVING_AVERAGE_SCANS)
            }
            BaselineMethod::Cnn4 => {
                self.get_or_train_cnn(&self.cnn4, 4, Scenario::Tracks)?.predict_floors(scans, 1)
            }
            BaselineMethod::CnnNoiseTrained => self
                .get_or_train_cnn(&self.noise_trained_cnn, 3, ATTACKED_TRAINING_SCENARIO)?
                .predict_floors(scans, 1),
            BaselineMethod::Knn => predict_with_knn(KnnVariant::Plain),
            BaselineMethod::KnnSap => predict_with_knn(KnnVariant::SharedAps),
            BaselineMethod::KnnUap => predict_with_knn(KnnVariant::UnsharedAps),
            BaselineMethod::Sfknn => predict_with_knn(KnnVariant::SpatialFilter),
        })
    }

    fn get_or_train_cnn<'cell>(
        &self,
        cell: &'cell OnceCell<FloorCnn>,
        window_rows: usize,
        training_scenario: Scenario,
    ) -> Result<&'cell FloorCnn> {
        get_or_try_init(cell, || {
            let stream = ScenarioStream::new(self.survey, training_scenario, self.seed);
            FloorCnn::train_on_stream(
                self.survey,
                &stream,
                window_rows,
                self.epoch_count,
                self.seed,
            )
        })
    }

    fn get_or_train_forest(&self) -> Result<&TupleForest> {
        get_or_try_init(&self.forest, || {
            let stream = ScenarioStream::new(self.survey, ATTACKED_TRAINING_SCENARIO, self.seed);
            TupleForest::train_on_stream(&stream, self.seed)
        })
    }

    /// The CNNs predict only a floor. Their x and y are NaN, and are omitted from the position.
    fn build_position(&self, scan: &Scan, location: Option<Location>) -> Position {
        let unknown = Position::unknown(scan.phone.clone(), scan.ts_or_zero());
        let Some(location) = location else { return unknown };
        Position {
            status: PositionStatus::Ok,
            building: Some(self.survey.buildings[usize::from(location.building)].clone()),
            floor: Some(location.floor),
            x: Some(location.x).filter(|x| x.is_finite()),
            y: Some(location.y).filter(|y| y.is_finite()),
            ..unknown
        }
    }
}

/// Stands in for `OnceCell::get_or_try_init`, which is unstable.
fn get_or_try_init<T>(cell: &OnceCell<T>, create_value: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => create_value().map(|value| cell.get_or_init(|| value)),
    }
}
