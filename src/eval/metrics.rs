//! The result of one method on one scenario, and its JSON form.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Scenario;
use crate::site::Location;

#[derive(Clone, Debug)]
pub struct ScenarioMetrics {
    pub method: &'static str,
    pub scenario: Scenario,
    /// Distances in metres, percentages and counts, by their JSON key. A metric that does not apply
    /// is omitted.
    pub values: Vec<(&'static str, f32)>,
    /// The number of instants at which a position was compared with the ground truth.
    pub sample_count: usize,
    /// The true location of each predicted position, and its error in metres.
    pub errors: Vec<(Location, f32)>,
}

impl ScenarioMetrics {
    pub fn iter_errors_m(&self) -> impl Iterator<Item = f32> {
        self.errors.iter().map(|&(_, error_m)| error_m)
    }

    pub fn get_value(&self, name: &str) -> Option<f32> {
        self.values.iter().find(|&&(key, _)| key == name).map(|&(_, value)| value)
    }
}

/// One flat object. Values are rounded to two decimals, and whole numbers are written as integers.
impl Serialize for ScenarioMetrics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let labels =
            [("method", Value::from(self.method)), ("scenario", self.scenario.to_string().into())];
        let values = self.values.iter().map(|&(name, value)| {
            let rounded = (f64::from(value) * 100.0).round() / 100.0;
            (name, if rounded.fract() == 0.0 { (rounded as i64).into() } else { rounded.into() })
        });
        serializer.collect_map(labels.into_iter().chain(values))
    }
}
