//! The exponential backoff schedule of failed deliveries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Every schedule has reached its maximum delay after this many failures.
const MAX_BACKOFF_STEPS: usize = 32;

pub struct Backoff {
    pub initial_delay: Duration,
    pub max_delay: Duration,
}

impl Backoff {
    /// Doubles `initial_delay` for each failure after the first, up to `max_delay`, and returns 50
    /// to 100% of that at random, so that senders do not retry in lockstep.
    pub fn compute_delay(&self, failure_count: u32) -> Duration {
        // The jitter of `backon` multiplies a delay by 1 to 2, so its bounds are half of ours.
        let schedule = ExponentialBuilder::new()
            .with_min_delay(self.initial_delay / 2)
            .with_max_delay(self.max_delay / 2)
            .with_max_times(MAX_BACKOFF_STEPS)
            .with_jitter();
        schedule.build().take(failure_count as usize).last().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_delay_up_to_maximum_with_jitter() {
        let backoff =
            Backoff { initial_delay: Duration::from_secs(1), max_delay: Duration::from_secs(60) };
        for (failure_count, max_s) in [(1, 1.0), (2, 2.0), (6, 32.0), (7, 60.0), (u32::MAX, 60.0)] {
            let delay_s = backoff.compute_delay(failure_count).as_secs_f64();
            assert!((max_s / 2.0..=max_s).contains(&delay_s), "{failure_count}: {delay_s} s");
        }
    }
}
