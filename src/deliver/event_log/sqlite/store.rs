//! `journal.sqlite`: numbered batches of zone events and alerts, each sink's position, and the
//! engine's [`phone_states`].
//!
//! The engine blocks on each append, so a whole batch is one row, and the file is separate from
//! history's. A commit survives a process crash at once, and a power failure after the next
//! [`EventStore::trim_batches`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use compact_str::CompactString;
use itertools::Itertools;
use prometheus::IntCounter;
use rusqlite::{Connection, Params, Row, TransactionBehavior};

use super::phone_states::{self, PhoneChanges, StoredPhones};
use crate::config::sinks::EventCategory;
use crate::deliver::event_log::LoggedEvent;
use crate::runtime::sqlite;
use crate::sync::lock;
use crate::wire::{Event, Millis};

/// `batch.stored` is the publication time, and `batch.size` the length of the JSON array `events`.
/// `place` has the number of the last batch whose zone events, and whose alerts, a sink has committed.
const MIGRATIONS: [&str; 3] = [
    "
    CREATE TABLE batch (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        stored INTEGER NOT NULL,
        size INTEGER NOT NULL,
        events TEXT NOT NULL
    ) STRICT;
    CREATE TABLE place (sink TEXT PRIMARY KEY, batch INTEGER NOT NULL) STRICT;",
    "CREATE TABLE phone_changes (number INTEGER PRIMARY KEY AUTOINCREMENT, changes BLOB NOT NULL) STRICT",
    "ALTER TABLE place ADD COLUMN alert_batch INTEGER NOT NULL DEFAULT 0;
    UPDATE place SET alert_batch = batch;",
];
/// The engine's thread runs a WAL checkpoint only if [`EventStore::trim_batches`] falls behind.
const PRAGMAS: &str = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 32768;
    PRAGMA journal_size_limit = 67108864; PRAGMA busy_timeout = 250;";
const MAX_EVENTS_PER_BATCH: usize = 500;
/// Bounds how long a deletion blocks the engine's next append.
const MAX_BATCHES_PER_DELETE: i64 = 16;
const DELETE_PAUSE: Duration = Duration::from_millis(1);
const ENGINE_ERASURE_TIMEOUT: Duration = Duration::from_secs(10);

/// A batch number for each `EventCategory as usize`.
pub type SinkPositions = [i64; 2];

/// What the engine commits atomically.
#[derive(Default)]
pub struct EngineCommit {
    /// Zone events and alerts.
    pub events: Vec<Event>,
    pub changes: PhoneChanges,
    /// Their stored changes are removed before `changes` are appended.
    pub erased_phone_ids: BTreeSet<CompactString>,
}

pub struct EventStore {
    path: PathBuf,
    write_connection: Mutex<Connection>,
    /// For reads and WAL checkpoints, so that neither blocks the engine.
    read_connection: Mutex<Connection>,
    end: Mutex<LogEnd>,
    end_changed: Condvar,
    /// The wall time up to which the engine has applied erasure requests. `None` while it is not running.
    engine_erased_until_ms: Mutex<Option<Millis>>,
    engine_erasure_changed: Condvar,
    /// The rows of [`phone_states`] up to this number are obsolete.
    obsolete_row_number: AtomicI64,
    max_bytes: i64,
    dropped_event_count: IntCounter,
}

#[derive(Clone, Copy)]
pub struct LogEnd {
    pub last_batch_number: i64,
    /// Whether no more batches will be appended.
    pub is_closed: bool,
}

impl EventStore {
    pub fn open(path: &Path, max_bytes: i64, dropped_event_count: IntCounter) -> Result<Self> {
        let write_connection = sqlite::open_database(path, &MIGRATIONS, PRAGMAS)?;
        let read_connection = sqlite::open_database(path, &MIGRATIONS, PRAGMAS)?;
        let sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence";
        let last_batch_number = write_connection.query_one(sql, (), |row| row.get(0))?;
        Ok(Self {
            path: path.into(),
            write_connection: Mutex::new(write_connection),
            read_connection: Mutex::new(read_connection),
            end: Mutex::new(LogEnd { last_batch_number, is_closed: false }),
            end_changed: Condvar::new(),
            engine_erased_until_ms: Mutex::default(),
            engine_erasure_changed: Condvar::new(),
            obsolete_row_number: AtomicI64::new(0),
            max_bytes,
            dropped_event_count,
        })
    }

    pub fn get_last_batch_number(&self) -> i64 {
        lock(&self.end).last_batch_number
    }

    /// Raises the last batch number to at least `batch_number`.
    pub fn advance_end(&self, batch_number: i64) {
        let mut end = lock(&self.end);
        end.last_batch_number = end.last_batch_number.max(batch_number);
    }

    /// Waits up to `timeout` until a batch follows `batch_number` or the store is closed.
    pub fn wait_for_batch_after(&self, batch_number: i64, timeout: Duration) -> LogEnd {
        let is_idle = |end: &mut LogEnd| end.last_batch_number <= batch_number && !end.is_closed;
        let result = self.end_changed.wait_timeout_while(lock(&self.end), timeout, is_idle);
        *result.expect("mutex is not poisoned").0
    }

    /// Returns the size of the state changes, in bytes. Only one thread may commit.
    pub fn commit_engine_output(
        &self,
        commit: &EngineCommit,
        published_ms: Millis,
    ) -> Result<usize> {
        let EngineCommit { events, changes, erased_phone_ids } = commit;
        if events.is_empty() && changes.is_empty() && erased_phone_ids.is_empty() {
            return Ok(0);
        }
        let mut connection = lock(&self.write_connection);
        let mut write = || {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            phone_states::erase_phones(&transaction, erased_phone_ids)?;
            let byte_count = phone_states::insert_changes(&transaction, changes)?;
            let last_batch_number =
                insert_batches(&transaction, self.get_last_batch_number(), events, published_ms)?;
            transaction.commit()?;
            anyhow::Ok((byte_count, last_batch_number))
        };
        let (byte_count, last_batch_number) =
            write().map_err(|error| sqlite::add_file_context(error, &self.path))?;
        if !events.is_empty() {
            self.advance_end(last_batch_number);
            self.end_changed.notify_all();
        }
        Ok(byte_count)
    }

    pub fn read_phone_states(&self) -> Result<StoredPhones> {
        phone_states::read_states(&lock(&self.read_connection))
            .map_err(|error| sqlite::add_file_context(error, &self.path))
    }

    pub fn find_changelog_end(&self) -> Result<i64> {
        phone_states::find_last_row_number(&lock(&self.write_connection))
    }

    /// The next [`Self::trim_batches`] deletes the state changes up to `row_number`.
    pub fn discard_changes_until(&self, row_number: i64) {
        self.obsolete_row_number.store(row_number, Ordering::Relaxed);
    }

    pub fn set_engine_erased_until(&self, time_ms: Option<Millis>) {
        let mut until_ms = lock(&self.engine_erased_until_ms);
        if std::mem::replace(&mut *until_ms, time_ms) != time_ms {
            self.engine_erasure_changed.notify_all();
        }
    }

    pub fn wait_for_engine_erasure(&self, time_ms: Millis) -> Result<()> {
        let is_behind =
            |until_ms: &mut Option<Millis>| until_ms.is_some_and(|until_ms| until_ms < time_ms);
        let until_ms = lock(&self.engine_erased_until_ms);
        let result = self.engine_erasure_changed.wait_timeout_while(
            until_ms,
            ENGINE_ERASURE_TIMEOUT,
            is_behind,
        );
        let is_timed_out = result.expect("mutex is not poisoned").1.timed_out();
        ensure!(!is_timed_out, "the engine has not yet erased the phone's state");
        Ok(())
    }

    pub fn close(&self) {
        lock(&self.end).is_closed = true;
        self.end_changed.notify_all();
    }

    /// Reads whole batches after `batch_number` until it has `target_count` events or reaches the
    /// end. Advances `batch_number` past them. With a `category`, it skips the other events.
    pub fn read_events(
        &self,
        batch_number: &mut i64,
        category: Option<EventCategory>,
        target_count: usize,
    ) -> Result<Vec<LoggedEvent>> {
        let end_number = self.get_last_batch_number();
        let connection = lock(&self.read_connection);
        let mut select = connection.prepare_cached(
            "SELECT number, stored, events FROM batch WHERE number > ? AND instr(events, ?)
             ORDER BY number",
        )?;
        // Most batches have no alert, and need not be parsed.
        let marker = if category == Some(EventCategory::Alerts) { r#""alert""# } else { "[" };
        let mut rows = select.query((*batch_number, marker))?;
        let mut events = Vec::new();
        while events.len() < target_count {
            let Some(row) = rows.next()? else {
                // Skip the numbers of batches that were deleted, skipped or never written.
                *batch_number = end_number.max(*batch_number);
                break;
            };
            let published_ms = row.get(1)?;
            let mut batch = parse_events(row, 2)?;
            batch.retain(|event| category.is_none_or(|it| it == EventCategory::of_event(event)));
            events.extend(batch.into_iter().map(|event| LoggedEvent { published_ms, event }));
            *batch_number = row.get(0)?;
        }
        Ok(events)
    }

    /// Deletes the position of every sink that is not in `sink_names`.
    pub fn retain_sinks(&self, sink_names: &[String]) -> Result<()> {
        let sql = "DELETE FROM place WHERE sink NOT IN (SELECT value FROM json_each(?))
            RETURNING sink";
        let connection = lock(&self.write_connection);
        let mut delete = connection.prepare(sql)?;
        for name in delete.query_map([serde_json::to_string(sink_names)?], |row| row.get(0))? {
            let name: String = name?;
            tracing::warn!(
                "sink {name} is no longer configured; discarding its undelivered events"
            );
        }
        Ok(())
    }

    /// Returns the positions that the sink has committed. A new sink starts at the end of the log.
    pub fn register_sink(&self, sink_name: &str) -> Result<SinkPositions> {
        let sql = "INSERT INTO place VALUES (?1, ?2, ?2)
            ON CONFLICT DO UPDATE SET batch = min(batch, ?2), alert_batch = min(alert_batch, ?2)
            RETURNING batch, alert_batch";
        let parameters = (sink_name, self.get_last_batch_number());
        Ok(lock(&self.write_connection)
            .query_one(sql, parameters, |row| Ok([row.get(0)?, row.get(1)?]))?)
    }

    pub fn commit_sink_positions(&self, sink_name: &str, positions: SinkPositions) -> Result<()> {
        let [zone_batch_number, alert_batch_number] = positions;
        lock(&self.write_connection)
            .prepare_cached("UPDATE place SET batch = ?, alert_batch = ? WHERE sink = ?")?
            .execute((zone_batch_number, alert_batch_number, sink_name))?;
        Ok(())
    }

    /// Deletes the obsolete state changes, and the batches that history and every sink have committed.
    /// Then syncs the file. While the batches exceed `max_bytes`, also deletes the oldest that only history has committed.
    pub fn trim_batches(&self, history_batch_number: i64) -> Result<()> {
        let obsolete_row_number = self.obsolete_row_number.load(Ordering::Relaxed);
        while phone_states::delete_oldest_rows(&lock(&self.write_connection), obsolete_row_number)?
        {
            // The mutex is not fair, so the engine needs a pause to get it.
            std::thread::sleep(DELETE_PAUSE);
        }
        let slowest_sink_number = self.query_integer(
            "SELECT coalesce(min(min(batch, alert_batch)), ?1) FROM place",
            [history_batch_number],
        )?;
        let committed_number = slowest_sink_number.min(history_batch_number);
        while self.delete_oldest_batches(committed_number)?.is_some() {}
        let mut dropped_count = 0;
        let mut excess_bytes = self.query_used_bytes()? - self.max_bytes;
        while excess_bytes > 0
            && let Some((event_count, byte_count)) =
                self.delete_oldest_batches(history_batch_number)?
        {
            dropped_count += event_count;
            excess_bytes -= byte_count;
        }
        if dropped_count > 0 {
            self.dropped_event_count.inc_by(dropped_count);
            tracing::error!(
                "event log exceeds deliver.journal_mib: dropped {dropped_count} events that a sink \
                 had not delivered"
            );
        }
        self.checkpoint_wal()
    }

    /// The log is reused only after a checkpoint that no commit has overtaken. Each pass copies what
    /// arrived during the previous one, so the last, which blocks the engine, has little to do.
    fn checkpoint_wal(&self) -> Result<()> {
        const SQL: &str = "PRAGMA wal_checkpoint(PASSIVE)";
        let connection = lock(&self.read_connection);
        connection.execute_batch(SQL)?;
        connection.execute_batch(SQL)?;
        let _write_guard = lock(&self.write_connection);
        Ok(connection.execute_batch(SQL)?)
    }

    fn query_used_bytes(&self) -> Result<i64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let file_bytes = self.query_integer(sql, ())?;
        // The exact size excludes the phone states, but takes a scan.
        if file_bytes <= self.max_bytes {
            return Ok(file_bytes);
        }
        self.query_integer("SELECT coalesce(sum(octet_length(events)), 0) FROM batch", ())
    }

    pub(super) fn query_integer(&self, sql: &str, parameters: impl Params) -> Result<i64> {
        let connection = lock(&self.read_connection);
        Ok(connection.prepare_cached(sql)?.query_one(parameters, |row| row.get(0))?)
    }

    /// Deletes some of the oldest batches up to `max_batch_number`. Returns how many events and bytes they
    /// held, or `None` if there was no such batch.
    fn delete_oldest_batches(&self, max_batch_number: i64) -> Result<Option<(u64, i64)>> {
        let connection = lock(&self.write_connection);
        let mut delete = connection.prepare_cached(
            "DELETE FROM batch WHERE number <= min(?, (SELECT min(number) FROM batch) + ? - 1)
             RETURNING size, octet_length(events)",
        )?;
        let sizes = delete.query_map([max_batch_number, MAX_BATCHES_PER_DELETE], |row| {
            Ok((u64::from(row.get::<_, u32>(0)?), row.get::<_, i64>(1)?))
        })?;
        Ok(sizes
            .process_results(|sizes| sizes.reduce(|sum, size| (sum.0 + size.0, sum.1 + size.1)))?)
    }

    /// Removes the events of `phone` from every batch that was published by `until_ms`.
    pub fn erase_phone(&self, phone: &str, until_ms: Millis) -> Result<()> {
        let connection = lock(&self.read_connection);
        let mut select = connection
            .prepare("SELECT number, events FROM batch WHERE instr(events, ?) AND stored <= ?")?;
        let mut rows = select.query((serde_json::to_string(phone)?, until_ms))?;
        while let Some(row) = rows.next()? {
            let batch_number: i64 = row.get(0)?;
            let mut events = parse_events(row, 1)?;
            events.retain(|event| event.phone() != Some(phone));
            let parameters = (events.len() as i64, serde_json::to_string(&events)?, batch_number);
            lock(&self.write_connection)
                .execute("UPDATE batch SET size = ?, events = ? WHERE number = ?", parameters)?;
        }
        Ok(())
    }

    pub fn truncate_wal(&self) -> Result<()> {
        // An open read transaction would block the truncation.
        let _read_guard = lock(&self.read_connection);
        sqlite::truncate_wal(&lock(&self.write_connection))
    }
}

/// Inserts `events` in batches numbered after `batch_number`, and returns the last number used.
fn insert_batches(
    connection: &Connection,
    mut batch_number: i64,
    events: &[Event],
    published_ms: Millis,
) -> Result<i64> {
    for batch in events.chunks(MAX_EVENTS_PER_BATCH) {
        batch_number += 1;
        let row = (batch_number, published_ms, batch.len() as i64, serde_json::to_string(batch)?);
        connection.prepare_cached("INSERT INTO batch VALUES (?, ?, ?, ?)")?.execute(row)?;
    }
    Ok(batch_number)
}

fn parse_events(row: &Row<'_>, column_index: usize) -> Result<Vec<Event>> {
    Ok(serde_json::from_str(row.get_ref(column_index)?.as_str()?)?)
}
