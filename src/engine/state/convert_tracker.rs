//! Converts the MAC filter's tracker to and from its stored form.

use std::sync::Arc;

use super::stored_tracker as stored;
use crate::engine::mac_filter::{
    Arrivals, Attacker, Conflict, Hypothesis, HypothesisTracker, Level, LocationHistory,
    Observation, PositionFilter, Row, SignalProfile, Suspicion, Track, list_distinct_tracks,
};
use crate::engine::positioning::CacheKey;
use crate::model::Fix;
use crate::site::{ApIndex, Location, Reading};

pub fn encode_tracker(tracker: &HypothesisTracker, model_fingerprint: u32) -> stored::Tracker {
    let tracks = list_distinct_tracks(&tracker.hypotheses);
    let find_index = |track| {
        let index = tracks.iter().position(|other| Arc::ptr_eq(other, track));
        index.expect("every track is listed") as u8
    };
    let hypotheses = tracker.hypotheses.iter().map(|hypothesis| stored::Hypothesis {
        score: hypothesis.score,
        victim_index: find_index(&hypothesis.victim),
        attacker: hypothesis.attacker.as_ref().map(|attacker| stored::Attacker {
            track_index: find_index(&attacker.track),
            first_fake_ms: attacker.first_fake_ms,
            victim_seen_ms: attacker.victim_seen_ms,
            seen_ms: attacker.seen_ms,
            simultaneous_fraction: attacker.simultaneous_fraction,
            is_reachable: attacker.is_reachable,
            relocation_probability: attacker.relocation_probability,
        }),
    });
    let history = &tracker.location_history;
    stored::Tracker {
        model_fingerprint: Some(model_fingerprint),
        hypotheses: hypotheses.collect(),
        tracks: tracks.iter().map(|track| encode_track(track)).collect(),
        suspicion: tracker.suspicion.as_deref().map(encode_suspicion),
        last_sample_ms: history.last_sample_ms,
        location_samples: history.samples.each_ref().map(|sample| sample.as_ref().map(Into::into)),
        first_seen_ms: tracker.first_seen_ms,
        last_seen_ms: tracker.last_seen_ms,
        attack_log_odds: tracker.attack_log_odds,
        elsewhere_probability: tracker.elsewhere_probability,
    }
}

fn encode_track(Track { window, position, profile, arrivals, .. }: &Track) -> stored::Track {
    let encode_level = |&Level { ap, band, dbm, ts }: &Level| stored::Level {
        ap,
        band: band.map(Into::into),
        dbm,
        offset_ms: ts - arrivals.last_ms,
    };
    stored::Track {
        window: window.iter().map(encode_row).collect(),
        position: position.map(|PositionFilter { fix, variance_m2, ts }| stored::Position {
            fix: encode_fix(fix),
            variance_m2,
            ts,
        }),
        levels: profile.levels.iter().map(encode_level).collect(),
        noise_db: profile.noise_db,
        move_probability: profile.move_probability,
        last_arrival_ms: arrivals.last_ms,
        typical_interval_s: arrivals.typical_interval_s,
        arrival_count: arrivals.count,
    }
}

fn encode_row(row: &Row) -> stored::Row {
    stored::Row { ts: row.ts, readings: row.readings.iter().copied().map(Into::into).collect() }
}

fn encode_fix(Fix { location, radius_m, is_level_confident, cell_index }: Fix) -> stored::Fix {
    let Location { building, floor, x, y } = location;
    stored::Fix { building, floor, x, y, radius_m, is_level_confident, cell_index }
}

fn encode_suspicion(suspicion: &Suspicion) -> Box<stored::Suspicion> {
    let encode_observation = |Observation { row, fix }: &Observation| stored::Observation {
        row: encode_row(row),
        fix: encode_fix(*fix),
    };
    Box::new(stored::Suspicion {
        first_fake_ms: suspicion.first_fake_ms,
        evidence: suspicion.evidence,
        genuine_count: suspicion.genuine_count,
        is_victim_known: suspicion.is_victim_known,
        conflict_genuine: encode_observation(&suspicion.worst_conflict.genuine),
        conflict_fake: encode_observation(&suspicion.worst_conflict.fake),
        latest_fake: encode_observation(&suspicion.latest_fake),
    })
}

/// Decodes trackers under one model.
pub struct TrackerDecoder<F> {
    /// Translates a stored AP index. Readings of APs for which it returns `None` are dropped.
    pub find_ap: F,
    /// Whether another model computed the fixes. Each then becomes [`Fix::default`].
    pub has_stale_fixes: bool,
}

impl<F: Fn(ApIndex) -> Option<ApIndex>> TrackerDecoder<F> {
    /// Returns `None` if a hypothesis refers to a track that does not exist.
    pub fn decode_tracker(&self, tracker: &stored::Tracker) -> Option<HypothesisTracker> {
        let tracks: Vec<_> =
            tracker.tracks.iter().map(|track| Arc::new(self.decode_track(track))).collect();
        let get_track = |index: u8| tracks.get(usize::from(index)).cloned();
        let decode_hypothesis = |hypothesis: &stored::Hypothesis| {
            let attacker = match &hypothesis.attacker {
                Some(attacker) => Some(Attacker {
                    track: get_track(attacker.track_index)?,
                    is_latest_outlier: false,
                    simultaneous_fraction: attacker.simultaneous_fraction,
                    first_fake_ms: attacker.first_fake_ms,
                    victim_seen_ms: attacker.victim_seen_ms,
                    seen_ms: attacker.seen_ms,
                    is_reachable: attacker.is_reachable,
                    relocation_probability: attacker.relocation_probability,
                }),
                None => None,
            };
            let victim = get_track(hypothesis.victim_index)?;
            Some(Hypothesis { score: hypothesis.score, victim, attacker })
        };
        let samples =
            tracker.location_samples.each_ref().map(|sample| sample.as_ref().map(Into::into));
        Some(HypothesisTracker {
            hypotheses: tracker.hypotheses.iter().map(decode_hypothesis).collect::<Option<_>>()?,
            suspicion: tracker.suspicion.as_ref().map(|it| self.decode_suspicion(it)),
            location_history: LocationHistory { last_sample_ms: tracker.last_sample_ms, samples },
            first_seen_ms: tracker.first_seen_ms,
            last_seen_ms: tracker.last_seen_ms,
            attack_log_odds: tracker.attack_log_odds,
            elsewhere_probability: tracker.elsewhere_probability,
        })
    }

    fn decode_track(&self, track: &stored::Track) -> Track {
        let levels = track.levels.iter().filter_map(|level| {
            Some(Level {
                ap: (self.find_ap)(level.ap)?,
                band: level.band.map(Into::into),
                dbm: level.dbm,
                ts: track.last_arrival_ms + level.offset_ms,
            })
        });
        let mut profile = SignalProfile {
            levels: levels.collect(),
            noise_db: track.noise_db,
            move_probability: track.move_probability,
        };
        profile.levels.sort_unstable_by_key(Level::sort_key);
        Track {
            window: track.window.iter().map(|row| self.decode_row(row)).collect(),
            position: track.position.as_ref().map(|position| PositionFilter {
                fix: self.decode_fix(&position.fix),
                variance_m2: position.variance_m2,
                ts: position.ts,
            }),
            profile,
            row_record_count: 0,
            arrivals: Arrivals {
                last_ms: track.last_arrival_ms,
                typical_interval_s: track.typical_interval_s,
                count: track.arrival_count,
            },
        }
    }

    fn decode_row(&self, row: &stored::Row) -> Row {
        let mut readings: Vec<Reading> = (row.readings.iter())
            .filter_map(|reading| {
                Some(Reading { ap: (self.find_ap)(reading.ap)?, dbm: reading.dbm })
            })
            .collect();
        readings.sort_unstable();
        Row { ts: row.ts, readings: readings.into(), cache_key: CacheKey::default() }
    }

    fn decode_suspicion(&self, suspicion: &stored::Suspicion) -> Box<Suspicion> {
        let decode_observation = |stored::Observation { row, fix }: &stored::Observation| {
            Observation { row: self.decode_row(row), fix: self.decode_fix(fix) }
        };
        Box::new(Suspicion {
            first_fake_ms: suspicion.first_fake_ms,
            evidence: suspicion.evidence,
            genuine_count: suspicion.genuine_count,
            is_victim_known: suspicion.is_victim_known,
            worst_conflict: Conflict {
                genuine: decode_observation(&suspicion.conflict_genuine),
                fake: decode_observation(&suspicion.conflict_fake),
            },
            latest_fake: decode_observation(&suspicion.latest_fake),
        })
    }

    fn decode_fix(&self, fix: &stored::Fix) -> Fix {
        if self.has_stale_fixes {
            return Fix::default();
        }
        let &stored::Fix { building, floor, x, y, radius_m, is_level_confident, cell_index } = fix;
        Fix {
            location: Location { building, floor, x, y },
            radius_m,
            is_level_confident,
            cell_index,
        }
    }
}
