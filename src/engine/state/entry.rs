//! A phone with its in-memory bookkeeping, and the slab that gives each entry a stable key.

use std::ops::{Index, IndexMut};

use compact_str::CompactString;

use super::phone::Phone;
use super::timers::NEVER;
use crate::engine::input::{Source, WallTime};
use crate::engine::prefetch::prefetch;

/// An index into the slab. It is reused after its phone is removed.
pub type PhoneKey = u32;

/// A key with a generation. Unlike a plain key, it may safely outlive its phone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PhoneHandle {
    pub key: PhoneKey,
    generation: u32,
}

/// Only `id` and `phone` are stored.
pub struct PhoneEntry {
    pub id: CompactString,
    pub phone: Phone,
    /// The block of its source's watermark that contains its last record.
    pub last_block_index: u32,
    /// Its tuples that wait in the batch.
    pub queued_tuple_count: u32,
    /// Wall time minus event time at its last record, or [`NEVER`] without a wall clock.
    lag_ms: i64,
    /// When its event timer and its wall timer are scheduled. The true deadline is never earlier.
    pub(super) scheduled_ms: [i64; 2],
    /// The source that its event timer is scheduled on.
    pub(super) scheduled_source: Source,
    /// Whether its ID is in the store's list of changes.
    pub(super) is_dirty: bool,
    generation: u32,
}

// A million phones must fit in 1 GiB, with their readings, visits and timers.
const _: () = assert!(size_of::<Option<PhoneEntry>>() <= 440);

impl PhoneEntry {
    /// Wall time minus event time, for the wall timer. An open tuple gets its full time from the
    /// arrival of its first reading, so a later reading from a fast clock cannot close it early.
    pub fn compute_max_lag_ms(&self) -> Option<i64> {
        let lag_ms = Some(self.lag_ms).filter(|&lag_ms| lag_ms != NEVER)?;
        let oldest = self.phone.assembler.get_oldest_reading();
        Some(oldest.map_or(lag_ms, |oldest| lag_ms.max(oldest.arrival_ms - oldest.ts)))
    }

    /// Sets the wall time at which the phone's last record arrived.
    pub fn set_arrival_time(&mut self, now: Option<WallTime>) {
        self.lag_ms = now.map_or(NEVER, |now| now.0 - self.phone.last_seen_ms);
    }
}

/// Indexing panics on a key whose phone has been removed.
#[derive(Default)]
pub struct PhoneSlab {
    slots: Vec<Option<PhoneEntry>>,
    free_keys: Vec<PhoneKey>,
    last_generation: u32,
}

impl Index<PhoneKey> for PhoneSlab {
    type Output = PhoneEntry;

    fn index(&self, key: PhoneKey) -> &PhoneEntry {
        self.get(key).expect("the key belongs to a phone")
    }
}

impl IndexMut<PhoneKey> for PhoneSlab {
    fn index_mut(&mut self, key: PhoneKey) -> &mut PhoneEntry {
        self.slots[key as usize].as_mut().expect("the key belongs to a phone")
    }
}

impl PhoneSlab {
    pub fn len(&self) -> usize {
        self.slots.len() - self.free_keys.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &PhoneEntry> {
        self.slots.iter().flatten()
    }

    pub fn iter_keys_from(&self, start_index: usize) -> impl Iterator<Item = PhoneKey> {
        let indices = start_index..self.slots.len();
        indices.filter(|&index| self.slots[index].is_some()).map(|index| index as PhoneKey)
    }

    pub fn get(&self, key: PhoneKey) -> Option<&PhoneEntry> {
        self.slots[key as usize].as_ref()
    }

    pub fn prefetch(&self, key: PhoneKey) {
        prefetch(&self.slots[key as usize]);
    }

    pub fn get_handle(&self, key: PhoneKey) -> PhoneHandle {
        PhoneHandle { key, generation: self[key].generation }
    }

    /// Returns `None` if the handle's phone has been removed.
    pub fn resolve_handle(&self, handle: PhoneHandle) -> Option<&PhoneEntry> {
        self.get(handle.key).filter(|entry| entry.generation == handle.generation)
    }

    pub fn insert(&mut self, id: &str, phone: Phone) -> PhoneKey {
        let key = self.free_keys.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as PhoneKey - 1
        });
        self.last_generation = self.last_generation.wrapping_add(1);
        self.slots[key as usize] = Some(PhoneEntry {
            id: id.into(),
            last_block_index: 0,
            queued_tuple_count: 0,
            lag_ms: NEVER,
            scheduled_ms: [NEVER; 2],
            scheduled_source: phone.source,
            is_dirty: false,
            generation: self.last_generation,
            phone,
        });
        key
    }

    pub fn remove(&mut self, key: PhoneKey) {
        self.slots[key as usize] = None;
        self.free_keys.push(key);
    }
}
