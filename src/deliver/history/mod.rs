//! The history database in SQLite: each phone's track and visits, alerts, and hourly rollups.

mod alerts;
mod heat;
mod live_positions;
mod retention;
mod rollups;
mod tracks;
mod visits;

use std::path::{Path, PathBuf};

use anyhow::Result;
use compact_str::CompactString;
use foldhash::HashMap;
use rusqlite::{Connection, Row};
use serde::de::DeserializeOwned;

pub use self::alerts::AlertFilter;
pub use self::heat::{HeatCells, HeatKey};
pub use self::rollups::{RollupBatch, ZoneHourKey, ZoneHourStats, ZonePair};
pub use self::tracks::TrackPoint;
pub use self::visits::{OpenVisit, VisitRecord};
use super::calendar::SiteCalendar;
use super::event_log::LoggedEvent;
use crate::kafka::offsets::Offsets;
use crate::runtime::{get_wall_time, sqlite};
use crate::wire::{Event, Millis};

const MIGRATIONS: [&str; 3] = [
    include_str!("schema-1.sql"),
    "CREATE TABLE live_position (phone TEXT NOT NULL, stored INTEGER NOT NULL, point BLOB NOT NULL) STRICT",
    // For a visit that resumes an earlier one: that one's start, and whether its dwell is counted.
    "ALTER TABLE visit ADD COLUMN resumed_since INTEGER;
    ALTER TABLE visit ADD COLUMN had_dwelt INTEGER NOT NULL DEFAULT false;",
];
/// The event log deletes the events that history has committed, so each commit must be synced.
/// Queries wait for the writer, so it must not wait long for a lock.
const PRAGMAS: &str = "PRAGMA synchronous = FULL; PRAGMA cache_size = -16384;
    PRAGMA journal_size_limit = 16777216; PRAGMA busy_timeout = 250;";

/// What history stores of the position events.
#[derive(Default)]
pub struct PositionSamples {
    pub track_points: Vec<TrackPoint>,
    pub heat: HashMap<HeatKey, HeatCells>,
    /// The track points that did not fit in memory since the previous samples.
    pub dropped_point_count: usize,
}

/// The contents of one write transaction.
#[derive(Default)]
pub struct HistoryBatch {
    /// Zone events and alerts.
    pub events: Vec<LoggedEvent>,
    /// The events that did not fit in memory since the previous batch.
    pub dropped_event_count: usize,
    pub samples: PositionSamples,
    /// Where to resume reading each event log partition that the batch has advanced.
    pub offsets: Offsets,
}

pub struct History {
    path: PathBuf,
    database: Connection,
    offsets: Offsets,
    /// A batch whose write failed. It must precede any later batch, whose offsets would skip it.
    failed_batch: Option<HistoryBatch>,
}

impl History {
    pub fn open(path: &Path) -> Result<Self> {
        let database = sqlite::open_database(path, &MIGRATIONS, PRAGMAS)?;
        let offsets = database
            .prepare("SELECT topic, partition, next FROM place")?
            .query_map((), |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))?
            .collect::<Result<_, _>>()?;
        Ok(Self { path: path.into(), database, offsets, failed_batch: None })
    }

    /// The committed event log offsets.
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// Whether each committed offset is at or after its partition's entry in `end_offsets`.
    pub fn has_reached(&self, end_offsets: &Offsets) -> bool {
        (end_offsets.iter())
            .all(|(partition, end)| self.offsets.get(partition).unwrap_or(&0) >= end)
    }

    /// Writes the batch whose write last failed, if there is one. Call it before reading the event
    /// log from [`Self::offsets`].
    pub fn retry_failed_batch(&mut self, calendar: &mut SiteCalendar) -> Result<()> {
        self.failed_batch.take().map_or(Ok(()), |batch| self.write_batch(batch, calendar))
    }

    /// Commits `batch`. On failure, keeps it for [`Self::retry_failed_batch`].
    pub fn write_batch(&mut self, batch: HistoryBatch, calendar: &mut SiteCalendar) -> Result<()> {
        let result = self.commit_batch(&batch, calendar);
        match result {
            Ok(()) => self.offsets.extend(batch.offsets),
            Err(_) => self.failed_batch = Some(batch),
        }
        result.map_err(|error| sqlite::add_file_context(error, &self.path))
    }

    fn commit_batch(&mut self, batch: &HistoryBatch, calendar: &mut SiteCalendar) -> Result<()> {
        let transaction = self.database.transaction()?;
        let now_ms = get_wall_time().0;
        let mut rollups = RollupBatch::new(calendar);
        for LoggedEvent { published_ms, event } in &batch.events {
            match event {
                Event::Zone(event) => {
                    visits::apply_zone_event(&transaction, event, *published_ms, &mut rollups)?;
                }
                Event::Alert(alert) => alerts::upsert_alert(&transaction, alert, *published_ms)?,
                Event::Position(_) | Event::Verdict(_) => {}
            }
        }
        rollups.merge_into(&transaction, now_ms)?;
        tracks::insert_points(&transaction, &batch.samples.track_points)?;
        heat::merge_heat(&transaction, &batch.samples.heat, now_ms)?;
        for ((topic, partition), offset) in &batch.offsets {
            transaction
                .prepare_cached("REPLACE INTO place VALUES (?, ?, ?)")?
                .execute((topic, partition, offset))?;
        }
        Ok(transaction.commit()?)
    }

    /// Builds the events that end each open visit and each open alert about a phone.
    pub fn build_closing_events(&self, silence_timeout_ms: Millis) -> Result<Vec<Event>> {
        let exits = self.build_exit_events(silence_timeout_ms)?.into_iter().map(Event::Zone);
        let closures = self.build_alert_closures()?.into_iter().map(Event::from);
        Ok(exits.chain(closures).collect())
    }
}

fn get_text(row: &Row<'_>, column_index: usize) -> rusqlite::Result<CompactString> {
    Ok(row.get_ref(column_index)?.as_str()?.into())
}

fn decode_postcard<T: DeserializeOwned>(row: &Row<'_>, column_index: usize) -> Result<T> {
    Ok(postcard::from_bytes(row.get_ref(column_index)?.as_blob()?)?)
}
