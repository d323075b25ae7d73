//! Opens the service's SQLite files with common settings, migrates their schemas, and detects corruption.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

/// Opens or creates `path`, and applies the `migrations` that it lacks. Never edit a released
/// migration; append a new one. A file with a newer schema is rejected.
pub fn open_database(path: &Path, migrations: &[&str], pragmas: &str) -> Result<Connection> {
    let open = || {
        // SQLite copies this mode to its other files. An existing file is not opened here, since
        // closing it would release this process's POSIX locks on it.
        File::options().write(true).create_new(true).mode(0o600).open(path).ok();
        let mut connection = Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(32);
        // Without this, a statement with a range condition is recompiled for each set of parameters.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // `secure_delete` overwrites expired and erased rows.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;",
        )?;
        connection.execute_batch(pragmas)?;
        apply_migrations(&mut connection, migrations)?;
        anyhow::Ok(connection)
    };
    open().map_err(|error| add_file_context(error, path))
}

fn is_corruption(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

fn describe_corruption(path: &Path) -> String {
    format!(
        "{} is damaged; stop the service, and restore the file from a backup, or move it away \
         together with its -wal and -shm files to start without its data (docs/operating.md lists it)",
        path.display()
    )
}

/// Names the file at `path` in `error`, with the step to take if it is corrupt.
pub fn add_file_context(error: anyhow::Error, path: &Path) -> anyhow::Error {
    if is_corruption(&error) {
        // The cause is flattened, so that `explain_corruption` leaves this error as it is.
        anyhow::anyhow!("{}: {error:#}", describe_corruption(path))
    } else {
        error.context(format!("cannot access {}", path.display()))
    }
}

/// Replaces a corruption `error` by one that names the damaged file in `directory`.
pub fn explain_corruption(error: anyhow::Error, directory: &Path) -> anyhow::Error {
    let check_error = is_corruption(&error).then(|| check_databases(directory).err());
    check_error.flatten().unwrap_or(error)
}

/// Reads every page of the SQLite files in `directory`, and returns the number of files.
pub fn check_databases(directory: &Path) -> Result<usize> {
    let mut file_count = 0;
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "sqlite") {
            let result: String =
                Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)
                    .and_then(|database| {
                        database.query_one("PRAGMA quick_check(1)", (), |row| row.get(0))
                    })
                    .map_err(|error| add_file_context(error.into(), &path))?;
            ensure!(
                result == "ok",
                "{}: {}",
                describe_corruption(&path),
                result.replace('\n', " ")
            );
            file_count += 1;
        }
    }
    Ok(file_count)
}

/// `user_version` counts the migrations that have been applied.
fn apply_migrations(connection: &mut Connection, migrations: &[&str]) -> Result<()> {
    // Deferred, so that a file with a current schema is opened without a write lock.
    let transaction = connection.transaction()?;
    let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let pending = migrations.get(version as usize..).with_context(|| {
        format!(
            "schema version {version} is newer than the supported version {}; upgrade rssentry, \
             or move the file away",
            migrations.len()
        )
    })?;
    for (new_version, sql) in (version + 1..).zip(pending) {
        transaction.execute_batch(sql)?;
        transaction.pragma_update(None, "user_version", new_version)?;
    }
    Ok(transaction.commit()?)
}

/// Empties the write-ahead log, which still contains copies of deleted rows.
pub fn truncate_wal(connection: &Connection) -> Result<()> {
    let is_busy: bool =
        connection.query_one("PRAGMA wal_checkpoint(TRUNCATE)", (), |row| row.get(0))?;
    ensure!(!is_busy, "another process is using {}", connection.path().unwrap_or_default());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIGRATIONS: [&str; 2] =
        ["CREATE TABLE item (id INTEGER)", "ALTER TABLE item ADD COLUMN name TEXT DEFAULT 'none'"];

    #[test]
    fn an_older_schema_is_migrated_and_a_newer_one_is_rejected() {
        let directory = tempfile::TempDir::new().unwrap();
        let path = directory.path().join("test.sqlite");
        let first = open_database(&path, &MIGRATIONS[..1], "").unwrap();
        first.execute("INSERT INTO item VALUES (7)", ()).unwrap();

        let second = open_database(&path, &MIGRATIONS, "").unwrap();
        let row = second.query_one("SELECT id, name FROM item", (), |row| row.try_into());
        assert_eq!(row, Ok((7, String::from("none"))));

        // Opening a current schema does not wait for another connection's write lock.
        second.execute_batch("BEGIN IMMEDIATE").unwrap();
        open_database(&path, &MIGRATIONS, "").unwrap();

        let error = open_database(&path, &MIGRATIONS[..1], "").unwrap_err();
        assert!(format!("{error:#}").contains("schema version 2 is newer"), "{error:#}");
    }
}
