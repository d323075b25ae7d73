//! The `heat_hour` table: the time that phones spent in each square metre, per floor and hour.

use std::ops::Range;

use anyhow::Result;
use compact_str::CompactString;
use foldhash::HashMap;
use rusqlite::Connection;

use super::{History, decode_postcard, get_text};
use crate::deliver::query::FloorFilter;
use crate::wire::Millis;

/// Identifies one row.
#[derive(PartialEq, Eq, Hash)]
pub struct HeatKey {
    pub hour_start_ms: Millis,
    pub building: CompactString,
    pub floor: i16,
}

/// Pairs of a 1 m cell's minimum `[x, y]` and the milliseconds spent in it. Stored as postcard.
pub type HeatCells = Vec<([i32; 2], u64)>;

/// Adds `heat` to the stored rows.
pub fn merge_heat(
    database: &Connection,
    heat: &HashMap<HeatKey, HeatCells>,
    now_ms: Millis,
) -> Result<()> {
    for (HeatKey { hour_start_ms, building, floor }, new_cells) in heat {
        let mut totals_ms = HashMap::<_, u64>::default();
        let mut add_cells = |cells: &HeatCells| {
            for &(cell, duration_ms) in cells {
                *totals_ms.entry(cell).or_default() += duration_ms;
            }
        };
        let filter = FloorFilter { building: Some(building), floor: Some(*floor) };
        let time_range = *hour_start_ms..hour_start_ms + 1;
        scan_rows(database, &time_range, filter, |_, stored_cells| add_cells(&stored_cells))?;
        add_cells(new_cells);
        let encoded_cells = postcard::to_vec(&HeatCells::from_iter(totals_ms))?;
        let mut replace =
            database.prepare_cached("REPLACE INTO heat_hour VALUES (?, ?, ?, ?, ?)")?;
        replace.execute((hour_start_ms, building.as_str(), floor, now_ms, encoded_cells))?;
    }
    Ok(())
}

fn scan_rows(
    database: &Connection,
    time_range: &Range<Millis>,
    filter: FloorFilter<'_>,
    mut on_row: impl FnMut(HeatKey, HeatCells),
) -> Result<()> {
    let mut select = database.prepare_cached(
        "SELECT hour, building, floor, squares FROM heat_hour WHERE hour >= ?1 AND hour < ?2
         AND (?3 IS NULL OR building = ?3) AND (?4 IS NULL OR floor = ?4)",
    )?;
    let mut rows =
        select.query((time_range.start, time_range.end, filter.building, filter.floor))?;
    while let Some(row) = rows.next()? {
        let key =
            HeatKey { hour_start_ms: row.get(0)?, building: get_text(row, 1)?, floor: row.get(2)? };
        on_row(key, decode_postcard(row, 3)?);
    }
    Ok(())
}

impl History {
    /// Calls `on_row` for each floor that matches `filter` and each hour starting in `time_range`.
    pub fn scan_heat(
        &self,
        time_range: &Range<Millis>,
        filter: FloorFilter<'_>,
        on_row: impl FnMut(HeatKey, HeatCells),
    ) -> Result<()> {
        scan_rows(&self.database, time_range, filter, on_row)
    }
}
