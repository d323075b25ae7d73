//! A weighted mean with exponential forgetting.

/// The ratio `sum / weight` over recent observations.
#[derive(Clone, Copy, Default)]
pub struct MovingRatio {
    pub sum: f32,
    pub weight: f32,
}

impl MovingRatio {
    /// Adds an observation, then scales both totals so that the weight is at most `max_weight`.
    pub fn add(&mut self, sum: f32, weight: f32, max_weight: f32) {
        let decay = (max_weight / (self.weight + weight)).min(1.0);
        *self = Self { sum: (self.sum + sum) * decay, weight: (self.weight + weight) * decay };
    }

    /// 0 before the first observation.
    pub fn ratio(self) -> f32 {
        self.sum / self.weight.max(f32::MIN_POSITIVE)
    }
}
