//! The `track` table: each phone's downsampled positions.

use std::ops::Range;

use anyhow::Result;
use compact_str::CompactString;
use foldhash::HashMap;
use rusqlite::{Connection, Row};

use super::{History, decode_postcard, get_text};
use crate::deliver::live::PositionView;
use crate::wire::{MINUTE_MS, Millis};

/// The largest configurable silence timeout. A phone that was silent for longer has no open visit.
const MAX_SILENCE_TIMEOUT_MINUTES: i64 = 10;

pub struct TrackPoint {
    pub phone: CompactString,
    pub published_ms: Millis,
    pub position: PositionView,
}

pub fn insert_points(database: &Connection, points: &[TrackPoint]) -> Result<()> {
    let mut replace = database.prepare_cached("REPLACE INTO track VALUES (?, ?, ?, ?)")?;
    for TrackPoint { phone, published_ms, position } in points {
        let minute = published_ms / MINUTE_MS;
        replace.execute((minute, phone.as_str(), position.ts, postcard::to_vec(position)?))?;
    }
    Ok(())
}

impl History {
    /// Lists the latest `limit` positions of `phone` in `time_range`, oldest first.
    pub fn list_track_points(
        &self,
        phone: &str,
        time_range: &Range<Millis>,
        limit: u32,
    ) -> Result<Vec<PositionView>> {
        let mut select = self.database.prepare_cached(
            "SELECT DISTINCT ts, point FROM track
             WHERE minute IN track_minute AND phone = ? AND ts >= ? AND ts < ?
             ORDER BY ts DESC LIMIT ?",
        )?;
        let parameters = (phone, time_range.start, time_range.end, limit);
        let mut positions: Vec<PositionView> = select
            .query_and_then(parameters, |row| decode_postcard(row, 1))?
            .collect::<Result<_>>()?;
        positions.reverse();
        Ok(positions)
    }

    /// Returns the last track point of each phone that may still have been live when history was last
    /// written. Its `published_ms` is rounded down to a minute.
    pub(super) fn find_last_track_points(&self) -> Result<HashMap<CompactString, TrackPoint>> {
        let mut select = self.database.prepare(
            "SELECT phone, minute * ?, point FROM track
             WHERE minute >= (SELECT max(minute) FROM track) - ?",
        )?;
        // Rows come in primary key order, so a phone's later points overwrite its earlier ones.
        let points =
            select.query_and_then([MINUTE_MS, MAX_SILENCE_TIMEOUT_MINUTES], parse_track_point)?;
        points.map(|point| point.map(|point| (point.phone.clone(), point))).collect()
    }
}

/// The columns are the phone, the time of publication and the position.
pub fn parse_track_point(row: &Row<'_>) -> Result<TrackPoint> {
    Ok(TrackPoint {
        phone: get_text(row, 0)?,
        published_ms: row.get(1)?,
        position: decode_postcard(row, 2)?,
    })
}
