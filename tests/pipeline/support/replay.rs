//! Replays records through an engine, and queries the resulting events.

use std::sync::Arc;

use rssentry::engine::{Engine, Settings};
use rssentry::site::{Location, Scan};
use rssentry::wire::{
    Alert, AlertState, Event, Millis, Position, PositionStatus, Record, RecordError, Verdict,
    ZoneEvent,
};

use super::{MODEL, build_tuple_records};

/// Half the width of a room.
pub const POSITION_TOLERANCE_M: f64 = 12.0;

pub fn create_engine(settings: Settings) -> Engine {
    Engine::new(Arc::clone(&MODEL), settings).with_verdicts(true)
}

/// Panics if a record is rejected for any reason other than the rate limit.
pub fn replay_records(settings: Settings, records: &[Record<'_>]) -> ReplayOutput {
    let mut engine = create_engine(settings);
    let mut errors = records.iter().filter_map(|record| engine.push(record).err());
    assert_eq!(errors.find(|error| *error != RecordError::RateLimited), None);
    finish_replay(&mut engine)
}

/// Replays the scans of `transmitters` as tuples, with the default settings.
pub fn replay_scans(transmitters: &[&[Scan]]) -> ReplayOutput {
    replay_records(Settings::default(), &build_tuple_records(transmitters))
}

pub fn finish_replay(engine: &mut Engine) -> ReplayOutput {
    engine.finish();
    ReplayOutput { events: engine.drain().events.collect() }
}

/// Whether `position` is on the floor of `location` and within [`POSITION_TOLERANCE_M`] of it.
pub fn is_near(position: &Position, location: Location) -> bool {
    let is_within_tolerance =
        |(x, y): (f64, f64)| (x - location.x).hypot(y - location.y) < POSITION_TOLERANCE_M;
    position.floor == Some(location.floor)
        && position.x.zip(position.y).is_some_and(is_within_tolerance)
}

pub fn is_ok_near(position: &Position, location: Location) -> bool {
    position.status == PositionStatus::Ok && is_near(position, location)
}

pub struct ReplayOutput {
    pub events: Vec<Event>,
}

impl ReplayOutput {
    pub fn iter_positions(&self) -> impl DoubleEndedIterator<Item = &Position> {
        self.events.iter().filter_map(|event| match event {
            Event::Position(position) => Some(position),
            _ => None,
        })
    }

    pub fn iter_alerts(&self) -> impl Iterator<Item = &Alert> {
        self.events.iter().filter_map(|event| match event {
            Event::Alert(alert) => Some(&**alert),
            _ => None,
        })
    }

    pub fn iter_zone_events(&self) -> impl Iterator<Item = &ZoneEvent> {
        self.events.iter().filter_map(|event| match event {
            Event::Zone(zone_event) => Some(zone_event),
            _ => None,
        })
    }

    pub fn iter_verdicts(&self) -> impl Iterator<Item = &Verdict> {
        self.events.iter().filter_map(|event| match event {
            Event::Verdict(verdict) => Some(verdict),
            _ => None,
        })
    }

    pub fn count_opened_alerts(&self) -> usize {
        self.iter_alerts().filter(|alert| alert.state == AlertState::Open).count()
    }

    /// Returns the last position at or before `ts`, which is what a subscriber has at that time.
    pub fn find_position_at(&self, ts: Millis) -> &Position {
        self.iter_positions().rfind(|position| position.ts <= ts).unwrap()
    }

    pub fn has_ok_position_near(&self, location: Location) -> bool {
        self.iter_positions().any(|position| is_ok_near(position, location))
    }

    /// Returns the fraction of `scans` after which the position is `ok` and near the true location.
    pub fn compute_accuracy(&self, scans: &[Scan]) -> f64 {
        let is_correct =
            |scan: &&Scan| is_ok_near(self.find_position_at(scan.ts_or_zero()), scan.location);
        scans.iter().filter(is_correct).count() as f64 / scans.len() as f64
    }
}
