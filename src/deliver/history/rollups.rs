//! The `zone_hour` and `flow_hour` tables: visits aggregated by zone and hour.

use std::ops::Range;

use anyhow::Result;
use compact_str::CompactString;
use foldhash::HashMap;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{History, decode_postcard, get_text};
use crate::deliver::calendar::SiteCalendar;
use crate::wire::{HOUR_MS, MINUTE_MS, Millis};

/// Of a longer visit, only this much before its end counts towards occupancy.
const MAX_VISIT_DURATION_MS: Millis = 400 * 24 * HOUR_MS;

#[derive(PartialEq, Eq, Hash)]
pub struct ZoneHourKey {
    pub hour_start_ms: Millis,
    pub zone: CompactString,
}

/// The zone that a phone left, and the zone that it entered next.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ZonePair {
    pub source: CompactString,
    pub target: CompactString,
}

/// The statistics of one zone in one hour. A visit is counted in the hour of its entry, and its
/// occupancy in each hour that it overlaps.
///
/// Stored as postcard in `zone_hour.tally`, so the fields must keep their order.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ZoneHourStats {
    pub visit_count: u64,
    pub dwell_count: u64,
    pub ended_visit_count: u64,
    /// The total duration of the ended visits.
    pub ended_visit_ms: u64,
    /// The total time that phones spent in the zone in each minute, up to the last occupied minute.
    /// Unlike a running count, it does not depend on the order of different phones' events.
    pub occupancy_ms_by_minute: Vec<u64>,
}

impl ZoneHourStats {
    fn merge(&mut self, other: &Self) {
        self.visit_count += other.visit_count;
        self.dwell_count += other.dwell_count;
        self.ended_visit_count += other.ended_visit_count;
        self.ended_visit_ms += other.ended_visit_ms;
        for (minute_index, &duration_ms) in other.occupancy_ms_by_minute.iter().enumerate() {
            self.add_occupancy(minute_index, duration_ms);
        }
    }

    fn add_occupancy(&mut self, minute_index: usize, duration_ms: u64) {
        if self.occupancy_ms_by_minute.len() <= minute_index {
            self.occupancy_ms_by_minute.resize(minute_index + 1, 0);
        }
        self.occupancy_ms_by_minute[minute_index] += duration_ms;
    }
}

/// Accumulates increments to the stored rollups.
pub struct RollupBatch<'a> {
    calendar: &'a mut SiteCalendar,
    zone_stats: HashMap<ZoneHourKey, ZoneHourStats>,
    /// By hour start and zone pair.
    flow_counts: HashMap<(Millis, ZonePair), i64>,
}

impl<'a> RollupBatch<'a> {
    pub fn new(calendar: &'a mut SiteCalendar) -> Self {
        Self { calendar, zone_stats: HashMap::default(), flow_counts: HashMap::default() }
    }

    fn get_stats_mut(&mut self, zone: &str, ts: Millis) -> &mut ZoneHourStats {
        let hour_start_ms = self.calendar.find_hour_start(ts);
        self.zone_stats.entry(ZoneHourKey { hour_start_ms, zone: zone.into() }).or_default()
    }

    pub(super) fn record_entry(
        &mut self,
        zone: &str,
        since_ms: Millis,
        previous_zone: Option<CompactString>,
    ) {
        self.get_stats_mut(zone, since_ms).visit_count += 1;
        if let Some(source) = previous_zone.filter(|source| source != zone) {
            let hour_start_ms = self.calendar.find_hour_start(since_ms);
            let zones = ZonePair { source, target: zone.into() };
            *self.flow_counts.entry((hour_start_ms, zones)).or_default() += 1;
        }
    }

    pub(super) fn record_dwell(&mut self, zone: &str, since_ms: Millis) {
        self.get_stats_mut(zone, since_ms).dwell_count += 1;
    }

    /// With `resumed_since_ms`, `visit_range` extends the visit that began then and has already ended.
    pub(super) fn record_exit(
        &mut self,
        zone: &str,
        visit_range: Range<Millis>,
        resumed_since_ms: Option<Millis>,
    ) {
        let stats = self.get_stats_mut(zone, resumed_since_ms.unwrap_or(visit_range.start));
        stats.ended_visit_count += u64::from(resumed_since_ms.is_none());
        stats.ended_visit_ms += visit_range.end.abs_diff(visit_range.start);
        self.record_occupancy(zone, visit_range);
    }

    /// Distributes `visit_range` over the minutes that it overlaps.
    pub fn record_occupancy(&mut self, zone: &str, visit_range: Range<Millis>) {
        let end_ms = visit_range.end;
        let mut cursor_ms = visit_range.start.max(end_ms - MAX_VISIT_DURATION_MS);
        while cursor_ms < end_ms {
            let hour_start_ms = self.calendar.find_hour_start(cursor_ms);
            let stats = self.get_stats_mut(zone, cursor_ms);
            while cursor_ms < end_ms.min(hour_start_ms + HOUR_MS) {
                let minute_index = (cursor_ms - hour_start_ms) / MINUTE_MS;
                let next_ms = end_ms.min(hour_start_ms + (minute_index + 1) * MINUTE_MS);
                stats.add_occupancy(minute_index as usize, next_ms.abs_diff(cursor_ms));
                cursor_ms = next_ms;
            }
        }
    }

    /// Adds the increments to the rows in `database`.
    pub(super) fn merge_into(self, database: &Connection, now_ms: Millis) -> Result<()> {
        for (ZoneHourKey { hour_start_ms, zone }, mut stats) in self.zone_stats {
            let time_range = hour_start_ms..hour_start_ms + 1;
            scan_rows(database, &time_range, Some(&zone), |_, stored| stats.merge(&stored))?;
            let mut replace =
                database.prepare_cached("REPLACE INTO zone_hour VALUES (?, ?, ?, ?)")?;
            replace.execute((hour_start_ms, zone.as_str(), now_ms, postcard::to_vec(&stats)?))?;
        }
        for ((hour_start_ms, ZonePair { source, target }), count) in self.flow_counts {
            let mut upsert = database.prepare_cached(
                "INSERT INTO flow_hour VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET stored = ?4, count = count + ?5",
            )?;
            upsert.execute((hour_start_ms, source.as_str(), target.as_str(), now_ms, count))?;
        }
        Ok(())
    }
}

fn scan_rows(
    database: &Connection,
    time_range: &Range<Millis>,
    zone: Option<&str>,
    mut on_row: impl FnMut(ZoneHourKey, ZoneHourStats),
) -> Result<()> {
    let is_key_lookup = zone.is_some() && time_range.end - time_range.start == 1;
    let mut select = database.prepare_cached(if is_key_lookup {
        "SELECT hour, zone, tally FROM zone_hour WHERE hour = ?1 AND hour < ?2 AND zone = ?3"
    } else {
        "SELECT hour, zone, tally FROM zone_hour
         WHERE hour >= ?1 AND hour < ?2 AND (?3 IS NULL OR zone = ?3)"
    })?;
    let mut rows = select.query((time_range.start, time_range.end, zone))?;
    while let Some(row) = rows.next()? {
        let key = ZoneHourKey { hour_start_ms: row.get(0)?, zone: get_text(row, 1)? };
        on_row(key, decode_postcard(row, 2)?);
    }
    Ok(())
}

impl History {
    /// Calls `on_row` for each hour starting in `time_range`, for `zone` or else for every zone.
    /// The statistics are the stored ones plus those in `open_visits`.
    pub fn scan_zone_hours(
        &self,
        time_range: &Range<Millis>,
        zone: Option<&str>,
        open_visits: RollupBatch<'_>,
        mut on_row: impl FnMut(ZoneHourKey, ZoneHourStats),
    ) -> Result<()> {
        let mut open_stats = open_visits.zone_stats;
        open_stats.retain(|key, _| {
            time_range.contains(&key.hour_start_ms) && zone.is_none_or(|zone| key.zone == zone)
        });
        scan_rows(&self.database, time_range, zone, |key, mut stats| {
            if let Some(increment) = open_stats.remove(&key) {
                stats.merge(&increment);
            }
            on_row(key, stats);
        })?;
        for (key, stats) in open_stats {
            on_row(key, stats);
        }
        Ok(())
    }

    /// Counts the moves between each pair of zones, in the hours starting in `time_range`.
    pub fn count_flows(&self, time_range: &Range<Millis>) -> Result<HashMap<ZonePair, i64>> {
        let mut select = self.database.prepare_cached(
            "SELECT source, target, count FROM flow_hour WHERE hour >= ? AND hour < ?",
        )?;
        let mut rows = select.query((time_range.start, time_range.end))?;
        let mut counts = HashMap::default();
        while let Some(row) = rows.next()? {
            let zones = ZonePair { source: get_text(row, 0)?, target: get_text(row, 1)? };
            *counts.entry(zones).or_default() += row.get::<_, i64>(2)?;
        }
        Ok(counts)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use jiff::tz::TimeZone;
    use rand::RngExt;

    use super::*;

    #[test]
    fn occupancy_sums_to_visit_duration_across_daylight_saving_transitions() {
        let mut rng = crate::sim::create_rng(1, "tally");
        // Each start is a day before a transition. Lord Howe's offset changes by half an hour.
        for (time_zone, start) in [
            ("Europe/Paris", "2026-10-24T00:00Z"),
            ("America/St_Johns", "2026-03-07T00:00Z"),
            ("Australia/Lord_Howe", "2026-04-03T12:00Z"),
        ] {
            let start_ms = start.parse::<Timestamp>().unwrap().as_millisecond();
            let mut calendar = SiteCalendar::new(TimeZone::get(time_zone).unwrap());
            let mut rollups = RollupBatch::new(&mut calendar);
            let mut expected_ms = 0;
            for _ in 0..500 {
                let since_ms = start_ms + rng.random_range(0..48 * HOUR_MS);
                let duration_ms = rng.random_range(0..5 * HOUR_MS);
                rollups.record_exit("z", since_ms..since_ms + duration_ms, None);
                expected_ms += duration_ms as u64;
            }
            let hours: Vec<_> = rollups.zone_stats.values().collect();
            let minutes = hours.iter().flat_map(|stats| &stats.occupancy_ms_by_minute);
            assert_eq!(minutes.sum::<u64>(), expected_ms);
            assert_eq!(hours.iter().map(|stats| stats.ended_visit_ms).sum::<u64>(), expected_ms);
            assert!(hours.iter().all(|stats| stats.occupancy_ms_by_minute.len() <= 60));
        }
    }
}
