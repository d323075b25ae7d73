//! Phone state, format 3: the MAC filter's tracker, and its migration from format 2.
//!
//! The field order and field types are the format. Times are Unix milliseconds.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::v2::{self, LocationSample, Reading};
use super::v3::Band;

#[derive(Default, Serialize, Deserialize)]
pub struct Tracker {
    /// Identifies the model that computed each [`Fix`]. Under another model they are recomputed.
    pub model_fingerprint: Option<u32>,
    pub tracks: SmallVec<Track, 1>,
    pub hypotheses: SmallVec<Hypothesis, 1>,
    pub suspicion: Option<Box<Suspicion>>,
    pub last_sample_ms: i64,
    pub location_samples: [Option<LocationSample>; 2],
    pub first_seen_ms: i64,
    pub last_seen_ms: i64,
    pub attack_log_odds: f32,
    pub elsewhere_probability: f32,
}

#[derive(Serialize, Deserialize)]
pub struct Hypothesis {
    pub score: f32,
    /// An index into [`Tracker::tracks`].
    pub victim_index: u8,
    pub attacker: Option<Attacker>,
}

#[derive(Serialize, Deserialize)]
pub struct Attacker {
    /// An index into [`Tracker::tracks`].
    pub track_index: u8,
    pub first_fake_ms: i64,
    pub victim_seen_ms: i64,
    pub seen_ms: i64,
    pub simultaneous_fraction: f32,
    pub is_reachable: bool,
    pub relocation_probability: f32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Track {
    pub window: SmallVec<Row, 2>,
    pub position: Option<Position>,
    pub levels: Vec<Level>,
    pub noise_db: f32,
    pub move_probability: f32,
    pub last_arrival_ms: i64,
    pub typical_interval_s: f32,
    pub arrival_count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub ts: i64,
    pub readings: Vec<Reading>,
}

#[derive(Serialize, Deserialize)]
pub struct Position {
    pub fix: Fix,
    pub variance_m2: f32,
    pub ts: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Fix {
    pub building: u16,
    pub floor: i16,
    pub x: f64,
    pub y: f64,
    pub radius_m: f32,
    pub is_level_confident: bool,
    pub cell_index: u16,
}

#[derive(Serialize, Deserialize)]
pub struct Level {
    pub ap: u16,
    pub band: Option<Band>,
    pub dbm: f32,
    /// Relative to [`Track::last_arrival_ms`].
    pub offset_ms: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Observation {
    pub row: Row,
    pub fix: Fix,
}

#[derive(Serialize, Deserialize)]
pub struct Suspicion {
    pub first_fake_ms: i64,
    pub evidence: f32,
    pub genuine_count: u32,
    pub is_victim_known: bool,
    pub conflict_genuine: Observation,
    pub conflict_fake: Observation,
    pub latest_fake: Observation,
}

/// Format 2's typical interval until one had been measured.
const V2_DEFAULT_INTERVAL_MS: f32 = 30_000.0;
/// Initial values for what format 2 lacks. A few tuples replace them.
const V2_VARIANCE_M2: f32 = 25.0;
const V2_NOISE_DB: f32 = 3.0;

impl Tracker {
    /// The scores of format 2 have another meaning, so only its best hypothesis is kept.
    pub fn from_v2(tracker: v2::Tracker, has_incident: bool) -> Self {
        let mut migrated = Self {
            last_sample_ms: tracker.last_sample_ms,
            last_seen_ms: tracker.last_seen_ms,
            ..Self::default()
        };
        if let Some(best) = tracker.hypotheses.first() {
            migrated.first_seen_ms = best.first_genuine_ms;
            // An invalid index leaves an invalid tracker, which the decoder then reports.
            if migrated.add_v2_hypothesis(best, &tracker.observations).is_none() {
                migrated.tracks.clear();
            }
        }
        // Until an alert opens, the beam needs a hypothesis without an attacker.
        if migrated.suspicion.is_some() && !has_incident {
            migrated.hypotheses.push(Hypothesis { score: 0.0, victim_index: 0, attacker: None });
        }
        Self { location_samples: tracker.location_samples, ..migrated }
    }

    fn add_v2_hypothesis(
        &mut self,
        hypothesis: &v2::Hypothesis,
        observations: &[v2::Observation],
    ) -> Option<()> {
        let get_row = |index: u8| {
            let v2::Observation { ts, readings } = observations.get(usize::from(index))?;
            Some(Row { ts: *ts, readings: readings.clone() })
        };
        let build_track = |indices: &[u8], interval_ms: f32, arrival_count| {
            let window: SmallVec<Row, 2> =
                indices.iter().copied().map(get_row).collect::<Option<_>>()?;
            let last_arrival_ms = window.first()?.ts;
            let typical_interval_s = interval_ms.max(1.0) / 1000.0;
            let position =
                Position { fix: Fix::default(), variance_m2: V2_VARIANCE_M2, ts: last_arrival_ms };
            Some(Track {
                window,
                position: Some(position),
                noise_db: V2_NOISE_DB,
                last_arrival_ms,
                typical_interval_s,
                arrival_count,
                ..Track::default()
            })
        };
        let attacker = hypothesis.attacker.as_ref().map(|attacker| Attacker {
            track_index: 1,
            first_fake_ms: attacker.first_fake_ms,
            victim_seen_ms: self.last_seen_ms,
            seen_ms: self.last_seen_ms,
            simultaneous_fraction: 0.0,
            is_reachable: true,
            relocation_probability: 0.5,
        });
        self.hypotheses.push(Hypothesis { score: 0.0, victim_index: 0, attacker });
        let interval_ms = hypothesis.interval_ms.unwrap_or(V2_DEFAULT_INTERVAL_MS);
        self.tracks.push(build_track(&hypothesis.window, interval_ms, hypothesis.genuine_count)?);

        let Some(attacker) = &hypothesis.attacker else { return Some(()) };
        let get_observation =
            |index| Some(Observation { row: get_row(index)?, fix: Fix::default() });
        let latest_index = attacker.tracks.first()?.last_index;
        let latest_fake = get_observation(latest_index)?;
        let duration_ms = latest_fake.row.ts.abs_diff(attacker.first_fake_ms) as f32;
        let interval_ms = duration_ms / attacker.fake_count.max(1) as f32;
        self.tracks.push(build_track(&[latest_index], interval_ms, attacker.fake_count)?);
        self.suspicion = Some(Box::new(Suspicion {
            first_fake_ms: attacker.first_fake_ms,
            evidence: 0.0,
            genuine_count: 0,
            is_victim_known: attacker.is_victim_known,
            conflict_genuine: get_observation(attacker.conflict_victim_index)?,
            conflict_fake: get_observation(attacker.conflict_fake_index)?,
            latest_fake,
        }));
        Some(())
    }
}
