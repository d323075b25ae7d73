//! Deletes history: rows past their retention period, and phones on request.

use anyhow::Result;
use foldhash::HashSet;
use rusqlite::Connection;

use super::{History, RollupBatch};
use crate::config::deliver::DeliverConfig;
use crate::deliver::calendar::SiteCalendar;
use crate::runtime::{get_wall_time, sqlite};
use crate::wire::{MINUTE_MS, Millis};

/// Bounds one transaction, so that the backlog after a long downtime does not block queries.
const MAX_TRACK_MINUTES_PER_DELETE: i64 = 15;

impl History {
    /// Deletes expired rows, and returns whether none remain. An open visit or alert is kept while
    /// `is_phone_live` holds for its phone.
    pub fn delete_expired(
        &mut self,
        config: &DeliverConfig,
        now_ms: Millis,
        is_phone_live: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        let transaction = self.database.transaction()?;
        transaction.execute("DELETE FROM live_position", ())?;
        let phone_cutoff_ms = now_ms - config.phone_history_ms();
        let is_complete = delete_expired_tracks(&transaction, phone_cutoff_ms)?;
        if is_complete {
            let alert_cutoff_ms = now_ms - config.alert_retention_ms();
            delete_expired_rows(&transaction, "visit", phone_cutoff_ms, &is_phone_live)?;
            delete_expired_rows(&transaction, "alert", alert_cutoff_ms, &is_phone_live)?;
            let rollup_cutoff_ms = now_ms - config.statistics_retention_ms();
            for table in ["zone_hour", "flow_hour", "heat_hour"] {
                let sql = format!("DELETE FROM {table} WHERE stored < ?");
                transaction.execute(&sql, [rollup_cutoff_ms])?;
            }
        }
        transaction.commit()?;
        // Another process may be reading. The next run then truncates the log.
        sqlite::truncate_wal(&self.database).ok();
        Ok(is_complete)
    }

    /// Deletes every row about `phone` that was published by `until_ms`. Open visits count in the
    /// rollups as if they had ended at `last_seen_ms`.
    pub fn erase_phone(
        &mut self,
        phone: &str,
        until_ms: Millis,
        last_seen_ms: Option<Millis>,
        calendar: &mut SiteCalendar,
    ) -> Result<()> {
        let transaction = self.database.transaction()?;
        let mut rollups = RollupBatch::new(calendar);
        let open_visits: Vec<(String, Millis, Millis, Option<Millis>)> = transaction
            .prepare("SELECT zone, since, max(heard, ?), resumed_since FROM visit WHERE phone = ? AND stored <= ? AND is_open")?
            .query_map((last_seen_ms.unwrap_or(0), phone, until_ms), |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        for (zone, start_ms, end_ms, resumed_since_ms) in open_visits {
            rollups.record_exit(&zone, start_ms..end_ms, resumed_since_ms);
        }
        rollups.merge_into(&transaction, get_wall_time().0)?;
        for sql in [
            "DELETE FROM visit WHERE phone = ? AND stored <= ?",
            "DELETE FROM alert WHERE phone = ? AND stored <= ?",
            "DELETE FROM live_position WHERE phone = ? AND stored <= ?",
            "DELETE FROM track WHERE minute IN track_minute AND phone = ? AND minute * 60000 <= ?",
        ] {
            transaction.execute(sql, (phone, until_ms))?;
        }
        Ok(transaction.commit()?)
    }

    /// Removes the remaining copies of deleted rows, and then records the request `token` as applied.
    pub fn complete_erasure(&self, token: &str) -> Result<()> {
        sqlite::truncate_wal(&self.database)?;
        self.database.execute("INSERT INTO erasure VALUES (?)", [token])?;
        Ok(())
    }

    /// Returns the tokens of the erasure requests that this database has applied.
    pub fn list_applied_erasures(&self) -> Result<HashSet<String>> {
        let mut select = self.database.prepare_cached("SELECT sealed FROM erasure")?;
        Ok(select.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn delete_applied_erasure(&self, token: &str) -> Result<()> {
        self.database.execute("DELETE FROM erasure WHERE sealed = ?", [token])?;
        Ok(())
    }
}

/// Deletes the oldest track points stored before `cutoff_ms`. Returns whether none remain.
fn delete_expired_tracks(database: &Connection, cutoff_ms: Millis) -> Result<bool> {
    let cutoff_minute = cutoff_ms / MINUTE_MS;
    database.execute(
        "DELETE FROM track WHERE minute < min(?, (SELECT min(minute) FROM track) + ?)",
        [cutoff_minute, MAX_TRACK_MINUTES_PER_DELETE],
    )?;
    let sql = "SELECT NOT EXISTS (SELECT * FROM track WHERE minute < ?)";
    Ok(database.query_one(sql, [cutoff_minute], |row| row.get(0))?)
}

/// Deletes the rows of `table` stored before `cutoff_ms`, except the open rows of live phones and
/// the open rows that have no phone.
fn delete_expired_rows(
    database: &Connection,
    table: &str,
    cutoff_ms: Millis,
    is_phone_live: impl Fn(&str) -> bool,
) -> Result<()> {
    database
        .execute(&format!("DELETE FROM {table} WHERE stored < ? AND NOT is_open"), [cutoff_ms])?;
    let phones: Vec<String> = database
        .prepare(&format!(
            "SELECT DISTINCT phone FROM {table} WHERE stored < ? AND phone NOT NULL"
        ))?
        .query_map([cutoff_ms], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let mut delete =
        database.prepare(&format!("DELETE FROM {table} WHERE phone = ? AND stored < ?"))?;
    for phone in phones.iter().filter(|phone| !is_phone_live(phone)) {
        delete.execute((phone, cutoff_ms))?;
    }
    Ok(())
}
