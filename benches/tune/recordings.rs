//! Builds tuning sets from recordings, each of which is the frames of one stationary transmitter.
//! Every phone in these sets is honest.

use std::collections::HashMap;

use compact_str::format_compact;
use itertools::Itertools;
use rand::RngExt;
use rand_distr::StandardNormal;
use rssentry::sim::{START_MS, SeededRng};
use rssentry::site::survey::TimedReading;
use rssentry::site::{ApIndex, Reading, Scan};

/// The cu survey has a frame a second, and its transmitter turns every `FRAMES_PER_FACING` frames.
const FRAME_INTERVAL_MS: usize = 1000;
const FRAMES_PER_FACING: usize = 50;
/// The weakest RSS that each data set can contain.
const CU_MIN_DBM: i8 = -94;
const BLE_MIN_DBM: i8 = -104;
const RAMP_INITIAL_GAIN_DB: f32 = -6.0;
const RAMP_FRAMES_PER_DB: usize = 18;
const LOW_POWER_GAIN_DB: f32 = -8.0;
const SECOND_BAND_MEAN_GAIN_DB: f32 = -6.0;
/// The standard deviation of an AP's gain, on the second band and after sensor drift.
const AP_GAIN_SIGMA_DB: f32 = 3.0;

/// Doubles each recording's duration, by playing each facing forwards and then backwards.
pub fn build_long_set(recordings: &[Vec<Scan>]) -> Vec<Scan> {
    to_long_format(recordings.iter().map(|frames| {
        let facings = frames.chunks(FRAMES_PER_FACING);
        assign_timestamps(facings.flat_map(|facing| facing.iter().chain(facing.iter().rev())))
    }))
}

/// Builds three phones from each recording: one with a power ramp, one that alternates at random
/// between two power levels, and one that alternates at random with an unlabelled second band.
pub fn build_stress_set(recordings: &[Vec<Scan>], rng: &mut SeededRng) -> Vec<Scan> {
    to_long_format(recordings.iter().flat_map(|frames| {
        let frames = assign_timestamps(frames);
        let power_ramp = apply_gain(&frames, CU_MIN_DBM, |frame_index, _| {
            RAMP_INITIAL_GAIN_DB + (frame_index / RAMP_FRAMES_PER_DB) as f32
        });
        let is_low_power = frames.iter().map(|_| rng.random_bool(0.5)).collect_vec();
        let alternating_power = apply_gain(&frames, CU_MIN_DBM, |frame_index, _| {
            if is_low_power[frame_index] { LOW_POWER_GAIN_DB } else { 0.0 }
        });
        let is_second_band = frames.iter().map(|_| rng.random_bool(0.5)).collect_vec();
        let gains_db = sample_ap_gains_db(&frames, SECOND_BAND_MEAN_GAIN_DB, rng);
        let second_band = apply_gain(&frames, CU_MIN_DBM, |frame_index, ap| {
            if is_second_band[frame_index] { gains_db[&ap] } else { 0.0 }
        });
        [power_ramp, alternating_power, second_band]
    }))
}

/// Adds a constant gain per recording and AP, which simulates sensor drift since the survey.
pub fn build_drift_set(recordings: &[Vec<Scan>], rng: &mut SeededRng) -> Vec<Scan> {
    to_long_format(recordings.iter().map(|frames| {
        let gains_db = sample_ap_gains_db(frames, 0.0, rng);
        apply_gain(frames, BLE_MIN_DBM, |_, ap| gains_db[&ap])
    }))
}

/// Gives each recording a phone ID, and each frame the `timed_readings` of a long file. Without
/// them, the `clean` and `pair` scenarios would repeat each frame as a sparse scan.
pub fn to_long_format(recordings: impl IntoIterator<Item = Vec<Scan>>) -> Vec<Scan> {
    let convert_recording = |(phone_index, frames): (usize, Vec<Scan>)| {
        frames.into_iter().map(move |frame| {
            let (ts, coordinates) = (frame.ts_or_zero(), [frame.location.x, frame.location.y]);
            let timed_readings = (frame.readings.iter())
                .map(|&reading| TimedReading { ts, reading, coordinates })
                .collect();
            Scan { phone: format_compact!("phone-{phone_index}"), timed_readings, ..frame }
        })
    };
    recordings.into_iter().enumerate().flat_map(convert_recording).collect()
}

fn assign_timestamps<'a>(frames: impl IntoIterator<Item = &'a Scan>) -> Vec<Scan> {
    let timed_frames = frames.into_iter().zip((START_MS..).step_by(FRAME_INTERVAL_MS));
    timed_frames.map(|(frame, ts)| Scan { ts: Some(ts), ..frame.clone() }).collect()
}

fn sample_ap_gains_db(frames: &[Scan], mean_db: f32, rng: &mut SeededRng) -> HashMap<ApIndex, f32> {
    let aps = frames.iter().flat_map(|frame| &frame.readings).map(|reading| reading.ap).unique();
    aps.map(|ap| (ap, mean_db + AP_GAIN_SIGMA_DB * rng.sample::<f32, _>(StandardNormal))).collect()
}

/// Adds `get_gain_db(frame_index, ap)` to each reading. Omits the readings that fall below
/// `min_dbm`, and the frames that have no reading left.
fn apply_gain(
    frames: &[Scan],
    min_dbm: i8,
    get_gain_db: impl Fn(usize, ApIndex) -> f32,
) -> Vec<Scan> {
    let adjust_frame = |(frame_index, frame): (usize, &Scan)| {
        let readings = frame.readings.iter().filter_map(|&Reading { ap, dbm }| {
            let dbm = dbm.saturating_add(get_gain_db(frame_index, ap).round() as i8).min(-1);
            (dbm >= min_dbm).then_some(Reading { ap, dbm })
        });
        Scan { readings: readings.collect(), ..frame.clone() }
    };
    frames.iter().enumerate().map(adjust_frame).filter(|frame| !frame.readings.is_empty()).collect()
}
