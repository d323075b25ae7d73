//! The embedded engine's changelog: the state changes that Kafka would store in its state topic.
//!
//! Each row has the changes of one commit, so writes are sequential however many phones there are.
//! To compact the log, the engine reports every phone as changed. All earlier rows are then obsolete.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::Result;
use compact_str::CompactString;
use foldhash::HashMap;
use rusqlite::Connection;

use crate::engine::state::{self, StateDecodeError, StoredForm};

/// Bounds the size of a row.
const MAX_CHANGES_PER_ROW: usize = 100;
/// Bounds how long a deletion blocks the engine's next commit.
const MAX_ROWS_PER_DELETE: i64 = 16;

/// By phone ID: its latest encoded state, or `None` if it was removed.
pub type PhoneChanges = HashMap<CompactString, Option<Vec<u8>>>;

#[derive(Default)]
pub struct StoredPhones {
    /// The latest state of each phone that has not been removed.
    pub states: HashMap<CompactString, Vec<u8>>,
    /// One for each row that was skipped. Its phones have an earlier state, or none.
    pub errors: Vec<StateDecodeError>,
}

impl StoredPhones {
    pub fn apply_changes<Id: Into<CompactString>, State: Into<Vec<u8>>>(
        &mut self,
        changes: impl IntoIterator<Item = (Id, Option<State>)>,
    ) {
        for (id, state) in changes {
            match state {
                Some(state) => self.states.insert(id.into(), state.into()),
                None => self.states.remove(&id.into()),
            };
        }
    }
}

/// The value of `phone_changes.changes`.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct ChangesV1<'a>(Vec<(CompactString, Option<Cow<'a, [u8]>>)>);

impl StoredForm for ChangesV1<'_> {
    const NAME: &'static str = "phone state changes";
    const VERSION: u8 = 1;
    const HAS_CHECKSUM: bool = true;
    type Previous = Self;
}

/// Returns the number of bytes that it has appended.
pub fn insert_changes(database: &Connection, changes: &PhoneChanges) -> Result<usize> {
    let mut insert = database.prepare_cached("INSERT INTO phone_changes (changes) VALUES (?)")?;
    let mut changes = changes
        .iter()
        .map(|(id, state)| (id.clone(), state.as_deref().map(Cow::Borrowed)))
        .peekable();
    let mut byte_count = 0;
    while changes.peek().is_some() {
        let row = state::encode(&ChangesV1(changes.by_ref().take(MAX_CHANGES_PER_ROW).collect()));
        insert.execute([&row])?;
        byte_count += row.len();
    }
    Ok(byte_count)
}

pub fn read_states(database: &Connection) -> Result<StoredPhones> {
    let mut select = database.prepare("SELECT changes FROM phone_changes ORDER BY number")?;
    let mut rows = select.query(())?;
    let mut phones = StoredPhones::default();
    while let Some(row) = rows.next()? {
        match state::decode(row.get_ref(0)?.as_blob()?) {
            Ok(ChangesV1(changes)) => phones.apply_changes(changes),
            Err(error) => phones.errors.push(error),
        }
    }
    Ok(phones)
}

/// Later rows have higher numbers. Returns 0 if there is no row.
pub fn find_last_row_number(database: &Connection) -> Result<i64> {
    let sql = "SELECT coalesce(max(number), 0) FROM phone_changes";
    Ok(database.query_one(sql, (), |row| row.get(0))?)
}

/// Deletes some of the rows up to `max_row_number`, and returns whether there were any. The oldest go
/// first, so that no state outlives the record of its removal.
pub fn delete_oldest_rows(database: &Connection, max_row_number: i64) -> Result<bool> {
    let mut delete = database.prepare_cached(
        "DELETE FROM phone_changes
         WHERE number <= min(?, (SELECT min(number) FROM phone_changes) + ? - 1)",
    )?;
    Ok(delete.execute([max_row_number, MAX_ROWS_PER_DELETE])? > 0)
}

/// Removes every change of `phone_ids`, including the record of a removal, in one scan.
pub fn erase_phones(database: &Connection, phone_ids: &BTreeSet<CompactString>) -> Result<()> {
    if phone_ids.is_empty() {
        return Ok(());
    }
    let mut select = database.prepare("SELECT number, changes FROM phone_changes")?;
    let mut update = database.prepare("UPDATE phone_changes SET changes = ? WHERE number = ?")?;
    let mut rows = select.query(())?;
    while let Some(row) = rows.next()? {
        // A corrupt row may have one of the phones, so it is emptied.
        let decoded = state::decode(row.get_ref(1)?.as_blob()?).ok();
        let is_erased = |(id, _): &(CompactString, _)| phone_ids.contains(id);
        if decoded.as_ref().is_none_or(|ChangesV1(changes)| changes.iter().any(is_erased)) {
            let mut changes = decoded.unwrap_or_default();
            changes.0.retain(|change| !is_erased(change));
            update.execute((state::encode(&changes), row.get::<_, i64>(0)?))?;
        }
    }
    Ok(())
}
