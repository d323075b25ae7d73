//! The victim's last locations before any suspicion. If a second transmitter appears at one of them, the track has
//! forked, and either branch may be the victim.

use crate::site::Location;
use crate::wire::Millis;

const SAMPLE_INTERVAL_MS: Millis = 30_000;

/// It has no building, because building indices depend on the model. `f32` gives a precision of at
/// least 0.5 m, which suffices.
#[derive(Clone, Copy, Debug)]
pub struct LocationSample {
    pub floor: i16,
    pub x: f32,
    pub y: f32,
}

#[derive(Clone, Debug, Default)]
pub struct LocationHistory {
    pub last_sample_ms: Millis,
    /// Newest first.
    pub samples: [Option<LocationSample>; 2],
}

impl LocationHistory {
    /// Keeps `location` if a sample is due at `ts`.
    pub fn record_location(&mut self, ts: Millis, location: &Location) {
        if self.samples[0].is_none() || ts - self.last_sample_ms >= SAMPLE_INTERVAL_MS {
            let sample = LocationSample {
                floor: location.floor,
                x: location.x as f32,
                y: location.y as f32,
            };
            self.last_sample_ms = ts;
            self.samples = [Some(sample), self.samples[0]];
        }
    }

    /// Whether a sample from before `until_ms` is less than half as far from `location` as from
    /// `other`.
    pub fn is_nearer_to(&self, location: &Location, other: &Location, until_ms: Millis) -> bool {
        self.samples.iter().skip(usize::from(self.last_sample_ms >= until_ms)).flatten().any(
            |&LocationSample { floor, x, y }| {
                let sampled = Location { floor, x: x.into(), y: y.into(), ..*location };
                floor == location.floor
                    && sampled.distance_m(location) < 0.5 * sampled.distance_m(other)
            },
        )
    }
}
