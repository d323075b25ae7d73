//! A recording (the frames of one transmitter), and the attack that replays one as a second
//! transmitter.

use itertools::Itertools;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::{START_MS, SeededRng};
use crate::site::{Reading, Scan};
use crate::wire::Millis;

/// A sparse scan is repeated at this interval. It also bounds the interval that jitter applies to.
const REPEAT_INTERVAL_MS: Millis = 5000;
const NOISE_STANDARD_DEVIATION_DB: f32 = 2.0;
const READING_LOSS_PROBABILITY: f64 = 0.1;
/// The lower bound of a replay's mean interval between frames.
const MIN_REPLAY_INTERVAL_MS: f64 = 10.0;

/// At least one frame, with strictly increasing timestamps that start near [`START_MS`].
#[derive(Clone, Debug)]
pub struct Recording {
    frames: Vec<Scan>,
}

impl Recording {
    /// Shifts `frames` to [`START_MS`], and delays each by up to 3/4 of the interval to the next,
    /// so that regular timestamps do not distinguish a victim from an attacker. `frames` must not
    /// be empty, and their timestamps must be strictly increasing.
    pub fn from_frames(mut frames: Vec<Scan>, rng: &mut SeededRng) -> Self {
        let shift_ms = START_MS - frames[0].ts_or_zero();
        let intervals_ms = iter_intervals_ms(&frames).collect_vec();
        for (frame, interval_ms) in frames.iter_mut().zip(intervals_ms) {
            let jitter_ms = rng.random_range(0..interval_ms.min(REPEAT_INTERVAL_MS)) * 3 / 4;
            frame.ts = Some(frame.ts_or_zero() + shift_ms + jitter_ms);
        }
        Self { frames }
    }

    /// Like [`Self::from_frames`], for scans that are far apart in time: each is repeated with
    /// noise until the next one.
    pub fn from_sparse_scans(scans: &[Scan], rng: &mut SeededRng) -> Self {
        let mut frames = Vec::new();
        for (scan, interval_ms) in scans.iter().zip(iter_intervals_ms(scans)) {
            for delay_ms in (0..interval_ms).step_by(REPEAT_INTERVAL_MS as usize) {
                frames
                    .push(Scan { ts: Some(scan.ts_or_zero() + delay_ms), ..add_noise(scan, rng) });
            }
        }
        Self::from_frames(frames, rng)
    }

    pub fn frames(&self) -> &[Scan] {
        &self.frames
    }

    pub fn get_end_ms(&self) -> Millis {
        self.frames[self.frames.len() - 1].ts_or_zero()
    }

    /// Returns the last frame at or before `ts`, else the first frame.
    pub fn find_frame(&self, ts: Millis) -> &Scan {
        let count = self.frames.partition_point(|frame| frame.ts_or_zero() <= ts);
        &self.frames[count.saturating_sub(1)]
    }

    /// Plays the recording forwards and backwards without end, and yields the frames that a
    /// transmitter sends from `start_ms` on, each with its time. It sends at random intervals, on
    /// average `rate` times as often as recorded. The recording needs at least 2 frames.
    pub fn replay_frames(
        &self,
        start_ms: Millis,
        rate: u32,
        rng: &mut SeededRng,
    ) -> impl Iterator<Item = (Millis, &Scan)> {
        let duration_ms = self.get_end_ms() - START_MS;
        let recorded_interval_ms = duration_ms as f64 / (self.frames.len() - 1) as f64;
        let interval_ms = (recorded_interval_ms / f64::from(rate)).max(MIN_REPLAY_INTERVAL_MS);
        let first_ms = rng.random_range(0.0..interval_ms);
        let advance =
            move |elapsed_ms: &f64| Some(elapsed_ms + interval_ms * rng.random_range(0.5..1.5));
        std::iter::successors(Some(first_ms), advance).map(move |elapsed_ms| {
            let elapsed_ms = elapsed_ms.round() as Millis;
            let cycle_ms = elapsed_ms % (2 * duration_ms);
            let playback_ms = cycle_ms.min(2 * duration_ms - cycle_ms);
            (start_ms + elapsed_ms, self.find_frame(START_MS + playback_ms))
        })
    }
}

/// Yields the interval from each scan to the next, and 1 ms for the last.
fn iter_intervals_ms(scans: &[Scan]) -> impl Iterator<Item = Millis> {
    let times = scans.iter().map(Scan::ts_or_zero);
    times.tuple_windows().map(|(ts, next_ts)| next_ts - ts).chain([1])
}

/// Simulates another reception of `frame`: each reading gets Gaussian noise, and some are lost. If
/// all are lost, the result equals `frame`.
pub fn add_noise(frame: &Scan, rng: &mut SeededRng) -> Scan {
    let receive_again = |&Reading { ap, dbm }: &Reading| {
        let noise_db = NOISE_STANDARD_DEVIATION_DB * rng.sample::<f32, _>(StandardNormal);
        let dbm = (f32::from(dbm) + noise_db).round().min(-1.0) as i8;
        (!rng.random_bool(READING_LOSS_PROBABILITY)).then_some(Reading { ap, dbm })
    };
    let readings = frame.readings.iter().filter_map(receive_again).collect_vec();
    if readings.is_empty() { frame.clone() } else { Scan { readings, ..frame.clone() } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::create_rng;
    use crate::site::Location;

    /// One scan per `interval_ms`, with its index as x.
    fn build_scans(count: i64, interval_ms: Millis) -> Vec<Scan> {
        let build_scan = |index| Scan {
            ts: Some(index * interval_ms),
            location: Location { x: index as f64, ..Location::default() },
            readings: vec![Reading { ap: 0, dbm: -60 }],
            ..Scan::default()
        };
        (0..count).map(build_scan).collect()
    }

    #[test]
    fn sparse_scans_are_repeated_in_time_order() {
        let recording =
            Recording::from_sparse_scans(&build_scans(3, 12_000), &mut create_rng(1, ""));
        let frames = recording.frames();
        let x_values = frames.iter().map(|frame| frame.location.x).collect_vec();
        assert_eq!(x_values, [0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 2.0]);
        assert!(frames.is_sorted_by(|a, b| a.ts < b.ts));
        assert!(frames.iter().all(|frame| frame.readings.len() == 1));
        assert_eq!(recording.get_end_ms(), START_MS + 24_000);
    }

    #[test]
    fn replay_has_the_requested_rate_and_never_jumps() {
        let rng = &mut create_rng(1, "");
        let recording = Recording::from_frames(build_scans(11, 1000), rng);
        let frames = recording.replay_frames(0, 5, rng).take_while(|&(ts, _)| ts < 100_000);
        let x_values = frames.map(|(_, frame)| frame.location.x).collect_vec();
        assert!((475..525).contains(&x_values.len()), "{}", x_values.len());
        assert!(x_values.iter().tuple_windows().all(|(x, next_x)| (x - next_x).abs() <= 1.0));
        // In 100 s, a recording of 10 s returns to its start 5 times.
        assert_eq!(x_values.iter().dedup().filter(|&&x| x == 0.0).count(), 6);
    }
}
