//! Records that jump far beyond their phone's time, and wait until the jump is confirmed.

use std::collections::BTreeMap;

use super::time::Source;
use crate::engine::state::PhoneKey;
use crate::wire::{Millis, Record, RecordError, limits};

/// One phone's records from about the same time.
///
/// They are kept as JSON, so that they have no effect until they are released, and do not depend on
/// the model.
#[derive(Clone, Debug)]
pub struct HeldRecords {
    /// The corrected timestamp and the source of the first record.
    pub ts: Millis,
    pub source: Source,
    /// In order of arrival. Each line ends with a newline.
    pub json_lines: Vec<u8>,
}

impl HeldRecords {
    pub fn new(ts: Millis, source: Source) -> Self {
        Self { ts, source, json_lines: Vec::new() }
    }

    pub fn push(&mut self, record: &Record<'_>) {
        serde_json::to_writer(&mut self.json_lines, record)
            .expect("a record serializes into a Vec");
        self.json_lines.push(b'\n');
    }

    pub fn is_full(&self) -> bool {
        self.json_lines.len() >= limits::MAX_RECORD_BYTES
    }

    pub fn count_records(&self) -> usize {
        memchr::memchr_iter(b'\n', &self.json_lines).count()
    }

    pub fn iter_records(&self) -> impl Iterator<Item = Result<Record<'_>, RecordError>> {
        self.json_lines.split(|&byte| byte == b'\n').take(self.count_records()).map(Record::parse)
    }
}

/// The phones that hold records, ordered by [`HeldRecords::ts`].
#[derive(Default)]
pub struct HoldingPhones(BTreeMap<(Millis, PhoneKey), Source>);

impl HoldingPhones {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, key: PhoneKey, held: &HeldRecords) {
        self.0.insert((held.ts, key), held.source);
    }

    pub fn remove(&mut self, key: PhoneKey, held: &HeldRecords) {
        self.0.remove(&(held.ts, key));
    }

    /// The phones whose records are dated up to `ts`, from `source` or from any source.
    pub fn list_until(&self, ts: Millis, source: Option<Source>) -> Vec<PhoneKey> {
        let until_ts = self.0.range(..=(ts, PhoneKey::MAX));
        let matching = until_ts.filter(|&(_, &own)| source.is_none_or(|source| source == own));
        matching.map(|(&(_, key), _)| key).collect()
    }
}
