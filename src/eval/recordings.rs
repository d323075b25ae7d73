//! Builds the phones of the `clean` and `pair` scenarios from a test set's recordings.

use compact_str::format_compact;
use itertools::Itertools;
use rand::seq::index;

use super::walks::Walks;
use super::{PairAttack, SentScan};
use crate::sim::{Recording, START_MS, SeededRng, add_noise, create_rng};
use crate::site::{Scan, Survey};
use crate::stats::median;
use crate::wire::Millis;

/// The victim transmits alone until this time.
const ATTACK_START_MS: Millis = START_MS + 60_000;
const MIN_ATTACK_DURATION_MS: Millis = 60_000;
const MIN_REPLAYED_FRAMES: usize = 4;
const MAX_PAIR_COUNT: usize = 100;
/// At most this many combinations of two recordings are tested for their distance.
const MAX_CANDIDATE_COUNT: usize = 50_000;
/// A walk of sparse scans is split at a longer step, which repetition would turn into a jump.
const MAX_SPARSE_STEP_M: f32 = 15.0;

/// Returns each recording of `survey` as a phone.
pub fn build_clean_phones(survey: &Survey, seed: u64) -> Vec<Vec<SentScan>> {
    let recordings = extract_recordings(survey, seed);
    assign_phone_ids(recordings.iter().map(|recording| merge_frames(recording, Vec::new())))
}

/// Returns up to `MAX_PAIR_COUNT` phones, each with the frames of a victim and of an attacker.
pub fn build_attacked_phones(survey: &Survey, attack: PairAttack, seed: u64) -> Vec<Vec<SentScan>> {
    let recordings = extract_recordings(survey, seed);
    let victims = (recordings.iter())
        .filter(|victim| victim.get_end_ms() >= ATTACK_START_MS + MIN_ATTACK_DURATION_MS)
        .collect_vec();
    let sources = (recordings.iter())
        .filter(|source| source.frames().len() >= MIN_REPLAYED_FRAMES)
        .collect_vec();
    // The label has no feed, so every feed gets the same pairs.
    let rng = &mut create_rng(seed, &attack.to_string());
    let combination_count = victims.len() * sources.len();
    let candidates =
        index::sample(rng, combination_count, combination_count.min(MAX_CANDIDATE_COUNT))
            .into_iter()
            .map(|index| (victims[index / sources.len()], sources[index % sources.len()]))
            .filter(|&(victim, source)| !std::ptr::eq(victim, source));
    let phones = candidates.filter_map(|(victim, source)| {
        Some(merge_frames(victim, build_fakes(victim, source, attack, rng)?))
    });
    assign_phone_ids(phones.take(MAX_PAIR_COUNT))
}

/// A long file has real frames. The scans of a wide file are repeated to stand for frames.
fn extract_recordings(survey: &Survey, seed: u64) -> Vec<Recording> {
    let rng = &mut create_rng(seed, "recordings");
    let frames = survey.split_into_frames();
    if !frames.is_empty() {
        let walks = Walks::from_scans(&frames, seed).single_person;
        return walks.into_iter().map(|walk| Recording::from_frames(walk, rng)).collect();
    }
    let walks = Walks::from_scans(&survey.scans, seed).single_person;
    let is_short_step =
        |a: &Scan, b: &Scan| a.location.distance_m(&b.location) <= MAX_SPARSE_STEP_M;
    (walks.iter())
        .flat_map(|walk| walk.chunk_by(is_short_step))
        .filter(|segment| segment.len() > 1)
        .map(|segment| Recording::from_sparse_scans(segment, rng))
        .collect()
}

/// Replays `source` until the end of `victim`. Returns `None` if their distance is ever below the
/// minimum of `attack`, or if its median exceeds the maximum.
fn build_fakes(
    victim: &Recording,
    source: &Recording,
    attack: PairAttack,
    rng: &mut SeededRng,
) -> Option<Vec<Scan>> {
    let replayed: Vec<(Millis, &Scan, f32)> = source
        .replay_frames(ATTACK_START_MS, attack.rate, rng)
        .take_while(|&(ts, _)| ts < victim.get_end_ms())
        .map(|(ts, frame)| {
            let distance_m = frame.location.distance_m(&victim.find_frame(ts).location);
            (distance_m >= attack.min_distance_m as f32).then_some((ts, frame, distance_m))
        })
        .collect::<Option<_>>()?;
    if median(replayed.iter().map(|&(.., distance_m)| distance_m))? > attack.max_distance_m as f32 {
        return None;
    }
    // Above the recorded rate, each frame is sent several times. Exact copies would identify it.
    let build_fake = |(ts, frame, _): (Millis, &Scan, f32)| Scan {
        ts: Some(ts),
        ..if attack.rate > 1 { add_noise(frame, rng) } else { frame.clone() }
    };
    Some(replayed.into_iter().map(build_fake).collect())
}

fn merge_frames(victim: &Recording, fakes: Vec<Scan>) -> Vec<SentScan> {
    let genuine = victim.frames().iter().cloned().map(SentScan::from_genuine);
    genuine
        .merge_by(fakes.into_iter().map(SentScan::from_fake), |a, b| a.scan.ts <= b.scan.ts)
        .collect()
}

fn assign_phone_ids(phones: impl Iterator<Item = Vec<SentScan>>) -> Vec<Vec<SentScan>> {
    let mut phones = phones.collect_vec();
    for (index, phone) in phones.iter_mut().enumerate() {
        let phone_id = format_compact!("recording-{index}");
        phone.iter_mut().for_each(|sent| sent.scan.phone.clone_from(&phone_id));
    }
    phones
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::survey::TimedReading;
    use crate::site::{Location, Reading};

    /// Stationary transmitters at x = 0, 15, 30 and 70 m, each with one frame a second for 150 s.
    fn build_survey() -> Survey {
        let reading = Reading { ap: 0, dbm: -60 };
        let scans =
            [0.0, 15.0, 30.0, 70.0].into_iter().cartesian_product(0..150).map(|(x, second)| {
                let row = TimedReading { ts: second * 1000, reading, coordinates: [x, 0.0] };
                Scan {
                    location: Location { x, ..Location::default() },
                    phone: format_compact!("{x}"),
                    timed_readings: vec![row],
                    ..Scan::default()
                }
            });
        Survey { scans: scans.collect(), ..Survey::default() }
    }

    #[test]
    fn pairs_have_the_requested_distance_and_rate() {
        let attack = PairAttack { min_distance_m: 20, max_distance_m: 40, rate: 3 };
        let phones = build_attacked_phones(&build_survey(), attack, 1);
        let pairs = phones.iter().map(|phone| {
            assert!(phone.is_sorted_by_key(|sent| sent.scan.ts));
            assert!(phone.iter().map(|sent| &sent.scan.phone).all_equal());
            let (fakes, genuine): (Vec<_>, Vec<_>) = phone.iter().partition(|sent| sent.is_fake);
            assert_eq!(genuine.len(), 150);
            assert!((250..285).contains(&fakes.len()), "{}", fakes.len());
            assert!(fakes[0].scan.ts_or_zero() >= ATTACK_START_MS);
            (genuine[0].scan.location.x as i32, fakes[0].scan.location.x as i32)
        });
        assert_eq!(pairs.sorted().collect_vec(), [(0, 30), (30, 0), (30, 70), (70, 30)]);
    }

    #[test]
    fn recording_is_never_paired_with_itself() {
        let attack = PairAttack { min_distance_m: 0, max_distance_m: 10, rate: 1 };
        assert!(build_attacked_phones(&build_survey(), attack, 1).is_empty());
    }
}
