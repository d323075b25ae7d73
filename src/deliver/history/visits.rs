//! The `visit` table: each phone's zone visits. It also deduplicates redelivered zone events.

use std::ops::Range;

use anyhow::Result;
use compact_str::CompactString;
use rusqlite::{Connection, OptionalExtension, Row};
use schemars::JsonSchema;
use serde::Serialize;

use super::{History, RollupBatch, get_text};
use crate::wire::{MINUTE_MS, Millis, ZoneChange, ZoneEvent};

/// The longest time between an exit and the next entry that still counts as a flow.
const MAX_FLOW_GAP_MS: Millis = 10 * MINUTE_MS;

pub struct OpenVisit {
    pub phone: CompactString,
    pub zone: CompactString,
    pub since_ms: Millis,
    pub has_dwelt: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PastVisit")]
pub struct VisitRecord {
    zone: String,
    since: Millis,
    /// Null while the visit is open.
    until: Option<Millis>,
}

/// Applies `event` to its visit, and records it in `rollups` unless it is a duplicate. A dwell or
/// exit without a stored entry is ignored, so that an erased visit stays erased.
pub fn apply_zone_event(
    database: &Connection,
    event: &ZoneEvent,
    published_ms: Millis,
    rollups: &mut RollupBatch<'_>,
) -> Result<()> {
    let ZoneEvent { phone, zone, since, change, .. } = event;
    let last_seen_ms = since + event.duration_ms;
    let parameters = (phone.as_str(), since, zone.as_str(), last_seen_ms, published_ms);
    let mut statement = database.prepare_cached(match change {
        ZoneChange::Enter => {
            "INSERT OR IGNORE INTO visit VALUES (?1, ?2, ?3, ?4, false, true, ?5, NULL, false)
             RETURNING resumed_since, had_dwelt"
        }
        ZoneChange::Dwell => {
            "UPDATE visit SET heard = ?4, has_dwelt = true, stored = ?5
             WHERE phone = ?1 AND since = ?2 AND zone = ?3 AND is_open AND NOT has_dwelt
             RETURNING resumed_since, had_dwelt"
        }
        ZoneChange::Exit => {
            "UPDATE visit SET heard = ?4, is_open = false, stored = ?5
             WHERE phone = ?1 AND since = ?2 AND zone = ?3 AND is_open
             RETURNING resumed_since, had_dwelt"
        }
    })?;
    let changed_row: Option<(Option<Millis>, bool)> =
        statement.query_one(parameters, |row| row.try_into()).optional()?;
    let Some((resumed_since_ms, had_dwelt)) = changed_row else { return Ok(()) };
    match change {
        ZoneChange::Enter if link_resumed_visit(database, event)? => {}
        ZoneChange::Enter => {
            rollups.record_entry(zone, *since, find_previous_zone(database, event)?)
        }
        ZoneChange::Dwell if had_dwelt => {}
        ZoneChange::Dwell => rollups.record_dwell(zone, resumed_since_ms.unwrap_or(*since)),
        ZoneChange::Exit => rollups.record_exit(zone, *since..last_seen_ms, resumed_since_ms),
    }
    Ok(())
}

/// Returns whether `entry` resumes a visit, and if so links the two. It does if the phone left the same
/// zone at most [`MAX_FLOW_GAP_MS`] before, and has entered no other zone since.
fn link_resumed_visit(database: &Connection, entry: &ZoneEvent) -> Result<bool> {
    let mut update = database.prepare_cached(
        "UPDATE visit SET resumed_since = previous.first_since, had_dwelt = previous.has_dwelt
         FROM (
             SELECT coalesce(resumed_since, since) AS first_since, has_dwelt OR had_dwelt AS has_dwelt, heard
             FROM (SELECT * FROM visit WHERE phone = ?1 AND since < ?2 ORDER BY since DESC LIMIT 8)
             WHERE zone = ?3 AND NOT is_open ORDER BY since DESC LIMIT 1
         ) AS previous
         WHERE phone = ?1 AND since = ?2 AND zone = ?3 AND previous.heard >= ?2 - ?4 AND NOT EXISTS (
             SELECT * FROM visit AS other
             WHERE other.phone = ?1 AND other.zone != ?3 AND other.since >= previous.heard AND other.since < ?2
         )",
    )?;
    let parameters = (entry.phone.as_str(), entry.since, entry.zone.as_str(), MAX_FLOW_GAP_MS);
    Ok(update.execute(parameters)? > 0)
}

/// Finds the zone that the phone left before `entry`. Of nested zones that it left at the same
/// time, returns the innermost.
fn find_previous_zone(database: &Connection, entry: &ZoneEvent) -> Result<Option<CompactString>> {
    let mut select = database.prepare_cached(
        "SELECT zone FROM (
             SELECT * FROM visit WHERE phone = ?1 AND since < ?2 ORDER BY since DESC LIMIT 8
         ) WHERE NOT is_open AND heard BETWEEN ?2 - ?3 AND ?2
         ORDER BY heard DESC, since DESC LIMIT 1",
    )?;
    let parameters = (entry.phone.as_str(), entry.since, MAX_FLOW_GAP_MS);
    Ok(select.query_one(parameters, |row| get_text(row, 0)).optional()?)
}

impl History {
    /// Lists each phone's open visits in order of entry.
    pub fn list_open_visits(&self) -> Result<Vec<OpenVisit>> {
        let mut select = self.database.prepare(
            "SELECT phone, zone, since, has_dwelt FROM visit WHERE is_open ORDER BY phone, since",
        )?;
        let parse_visit = |row: &Row<'_>| {
            Ok(OpenVisit {
                phone: get_text(row, 0)?,
                zone: get_text(row, 1)?,
                since_ms: row.get(2)?,
                has_dwelt: row.get(3)?,
            })
        };
        Ok(select.query_map((), parse_visit)?.collect::<Result<_, _>>()?)
    }

    /// Builds an exit for each open visit, dated `silence_timeout_ms` after its phone's last track
    /// point or zone event.
    pub(super) fn build_exit_events(&self, silence_timeout_ms: Millis) -> Result<Vec<ZoneEvent>> {
        let last_points = self.find_last_track_points()?;
        let mut select = self.database.prepare(
            "SELECT phone, zone, since,
                 (SELECT max(heard) FROM visit AS other WHERE other.phone = visit.phone)
             FROM visit WHERE is_open",
        )?;
        let build_exit = |row: &Row<'_>| {
            let phone = get_text(row, 0)?;
            let zone = get_text(row, 1)?;
            let since_ms = row.get(2)?;
            let last_track_ms = last_points.get(&phone).map_or(since_ms, |point| point.position.ts);
            let last_seen_ms = last_track_ms.max(row.get(3)?);
            let exit_ms = last_seen_ms + silence_timeout_ms;
            Ok(ZoneEvent::new(phone, zone, ZoneChange::Exit, exit_ms, since_ms..last_seen_ms))
        };
        Ok(select.query_map((), build_exit)?.collect::<Result<_, _>>()?)
    }

    /// Lists the latest `limit` visits of `phone` that overlap `time_range`, oldest first.
    pub fn list_visits(
        &self,
        phone: &str,
        time_range: &Range<Millis>,
        limit: u32,
    ) -> Result<Vec<VisitRecord>> {
        let mut select = self.database.prepare_cached(
            "SELECT * FROM (
                 SELECT zone, since, iif(is_open, NULL, heard) FROM visit
                 WHERE phone = ? AND (is_open OR heard >= ?) AND since < ?
                 ORDER BY since DESC LIMIT ?
             ) ORDER BY since",
        )?;
        let parse_visit = |row: &Row<'_>| {
            Ok(VisitRecord { zone: row.get(0)?, since: row.get(1)?, until: row.get(2)? })
        };
        let parameters = (phone, time_range.start, time_range.end, limit);
        Ok(select.query_map(parameters, parse_visit)?.collect::<Result<_, _>>()?)
    }
}
