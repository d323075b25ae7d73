//! The `outages` command: detects anomalies in a recorded history of the number of online APs.

mod history_file;
mod paper_methods;
mod plot;

use anyhow::Result;
use clap::ValueEnum;
use itertools::Itertools;

pub use self::history_file::read_samples;
pub use self::plot::render_plot;
use crate::ap_monitor::baseline::{self, AnomalyResult, CountSample};
use crate::ap_monitor::calendar::Calendar;

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum DetectionMethod {
    /// The AP monitor's model: a trend plus the time-of-day offset of similar days
    #[default]
    Baseline,
    /// The outage paper's 2-D model: DBSCAN clustering for each time of day
    Dbscan,
    /// The outage paper's 3-D model: the distance to a plane over date and time of day
    Plane,
}

impl DetectionMethod {
    /// Returns one result per sample, in the order of `samples`, which need not be sorted.
    pub fn detect_anomalies(
        self,
        samples: &[CountSample],
        calendar: &Calendar,
    ) -> Result<Vec<AnomalyResult>> {
        let (input_indexes, sorted_samples): (Vec<usize>, Vec<CountSample>) =
            samples.iter().copied().enumerate().sorted_by_key(|(_, sample)| sample.ts).unzip();
        let results = match self {
            Self::Baseline => baseline::detect_anomalies(&sorted_samples, calendar),
            Self::Dbscan => paper_methods::detect_with_dbscan(&sorted_samples, calendar)?,
            Self::Plane => paper_methods::detect_with_plane(&sorted_samples, calendar)?,
        };
        let in_input_order =
            input_indexes.into_iter().zip(results).sorted_by_key(|&(input_index, _)| input_index);
        Ok(in_input_order.map(|(_, result)| result).collect())
    }
}
