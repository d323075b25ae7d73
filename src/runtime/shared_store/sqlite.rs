//! The shared store's backend in embedded mode: one SQLite table.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use rusqlite::Connection;

use super::{SharedStore, StoreBackend};
use crate::runtime::sqlite::{add_file_context, open_database};
use crate::sync::lock;

const MIGRATIONS: [&str; 1] =
    ["CREATE TABLE notice (key TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT"];
/// A write-ahead log would keep a copy of deleted entries. Without one, only `EXTRA` syncs the
/// deletion of the rollback journal, which is what commits. The engine's thread writes too, so it
/// must not wait long for a lock.
const PRAGMAS: &str =
    "PRAGMA journal_mode = DELETE; PRAGMA synchronous = EXTRA; PRAGMA busy_timeout = 1000;";

struct SqliteBackend(Mutex<Connection>);

impl SharedStore {
    pub fn open_sqlite(path: &Path) -> Result<Self> {
        let connection = open_database(path, &MIGRATIONS, PRAGMAS)?;
        let entries = (connection.prepare("SELECT key, json FROM notice"))
            .and_then(|mut select| select.query_map((), |row| row.try_into())?.collect())
            .map_err(|error| add_file_context(error.into(), path))?;
        Ok(Self::new(entries, SqliteBackend(Mutex::new(connection))))
    }
}

impl StoreBackend for SqliteBackend {
    fn write_entry(&self, key: &str, json: Option<&str>, apply: &dyn Fn()) -> Result<()> {
        let connection = lock(&self.0);
        match json {
            Some(json) => connection.execute("REPLACE INTO notice VALUES (?, ?)", (key, json))?,
            None => connection.execute("DELETE FROM notice WHERE key = ?", [key])?,
        };
        apply();
        Ok(())
    }
}
