//! The table of phones by ID, with their timers, eviction order and change tracking.

use std::cell::Cell;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Index;

use compact_str::CompactString;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::entry::{PhoneEntry, PhoneHandle, PhoneKey, PhoneSlab};
use super::phone::Phone;
use super::timers::{Timer, TimerQueues};
use crate::engine::input::{Source, WallTime};
use crate::engine::settings::Settings;

#[derive(Default)]
pub struct PhoneStore {
    /// Hashed by ID. To save memory, only the slab holds the IDs.
    keys: HashTable<PhoneKey>,
    hasher: RandomState,
    slab: PhoneSlab,
    timers: TimerQueues,
    /// In order of insertion. Phones that are no longer tentative are removed lazily.
    eviction_queue: VecDeque<PhoneHandle>,
    /// The IDs of changed and removed phones, or `None` if changes are not tracked.
    changed_ids: Option<Vec<CompactString>>,
    /// Identifies the phone that has caused a panic.
    last_accessed_key: Cell<Option<PhoneKey>>,
}

impl Index<PhoneKey> for PhoneStore {
    type Output = PhoneEntry;

    fn index(&self, key: PhoneKey) -> &PhoneEntry {
        self.last_accessed_key.set(Some(key));
        &self.slab[key]
    }
}

/// A tentative phone is not yet established and has no open incident. It may be evicted.
fn is_tentative(slab: &PhoneSlab, handle: PhoneHandle) -> bool {
    slab.resolve_handle(handle)
        .is_some_and(|entry| !entry.phone.is_established && entry.phone.incident.is_none())
}

impl PhoneStore {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &PhoneEntry> {
        self.slab.iter()
    }

    pub fn list_keys(&self) -> Vec<PhoneKey> {
        self.keys.iter().copied().collect()
    }

    pub fn find(&self, id: &str) -> Option<PhoneKey> {
        self.iter_candidate_keys(id).find(|&key| self.slab[key].id == id)
    }

    /// Prefetches the entry that most likely belongs to `id`.
    pub fn prefetch(&self, id: &str) {
        self.iter_candidate_keys(id).next();
    }

    /// The keys whose hash matches that of `id`. Each one's whole entry is prefetched.
    fn iter_candidate_keys(&self, id: &str) -> impl Iterator<Item = PhoneKey> {
        let keys = self.keys.iter_hash(self.hasher.hash_one(id)).copied();
        keys.inspect(|&key| self.slab.prefetch(key))
    }

    /// The source of an arbitrary phone, or `None` if the store is empty.
    pub fn find_any_source(&self) -> Option<Source> {
        self.iter().next().map(|entry| entry.phone.source)
    }

    /// Marks the phone as changed. Every change of stored state goes through this method.
    pub fn get_mut(&mut self, key: PhoneKey) -> &mut PhoneEntry {
        self.last_accessed_key.set(Some(key));
        let entry = &mut self.slab[key];
        if let Some(changed_ids) = &mut self.changed_ids
            && !entry.is_dirty
        {
            entry.is_dirty = true;
            changed_ids.push(entry.id.clone());
        }
        entry
    }

    pub fn get_last_accessed_id(&self) -> Option<&str> {
        Some(&self.slab.get(self.last_accessed_key.get()?)?.id)
    }

    pub fn clear_last_accessed(&mut self) {
        self.last_accessed_key.set(None);
    }

    /// Replaces a phone by its conversion to another model, which leaves its stored state valid.
    pub fn replace_untracked(&mut self, key: PhoneKey, phone: Phone) {
        self.slab[key].phone = phone;
    }

    /// `id` must not be in the store.
    pub fn insert(&mut self, id: &str, phone: Phone, now: Option<WallTime>) -> PhoneKey {
        let key = self.slab.insert(id, phone);
        self.slab[key].set_arrival_time(now);
        let rehash = |&key: &PhoneKey| self.hasher.hash_one(self.slab[key].id.as_str());
        self.keys.insert_unique(self.hasher.hash_one(id), key, rehash);
        if self.eviction_queue.len() > 2 * self.keys.len() {
            self.eviction_queue.retain(|&handle| is_tentative(&self.slab, handle));
        }
        self.eviction_queue.push_back(self.slab.get_handle(key));
        key
    }

    pub fn remove(&mut self, key: PhoneKey) {
        self.get_mut(key);
        let hash = self.hasher.hash_one(self.slab[key].id.as_str());
        let bucket = self.keys.find_entry(hash, |&other_key| other_key == key);
        bucket.expect("every phone's key is in the hash table").remove();
        self.slab.remove(key);
    }

    pub fn find_oldest_tentative(&mut self) -> Option<PhoneKey> {
        while !is_tentative(&self.slab, *self.eviction_queue.front()?) {
            self.eviction_queue.pop_front();
        }
        self.eviction_queue.front().map(|handle| handle.key)
    }

    /// See [`TimerQueues::schedule`].
    pub fn schedule_timers(&mut self, key: PhoneKey, settings: &Settings) {
        self.timers.schedule(&mut self.slab, key, settings);
    }

    /// See [`TimerQueues::take_due_keys`].
    pub fn take_due_keys(&mut self, timer: Timer, now_ms: i64) -> Vec<PhoneKey> {
        self.timers.take_due_keys(&mut self.slab, timer, now_ms)
    }

    pub fn enable_change_tracking(&mut self) {
        self.changed_ids.get_or_insert_default();
    }

    /// See [`Engine::mark_states_changed`](crate::engine::Engine::mark_states_changed).
    pub fn mark_changed(&mut self, start_index: usize, count: usize) -> Option<usize> {
        let keys: Vec<PhoneKey> = self.slab.iter_keys_from(start_index).take(count).collect();
        for &key in &keys {
            self.get_mut(key);
        }
        keys.last().map(|&key| key as usize + 1)
    }

    /// The change is a removal unless the store has phone `id` by then.
    pub fn mark_id_changed(&mut self, id: &str) {
        if let Some(changed_ids) = &mut self.changed_ids {
            changed_ids.push(id.into());
        }
    }

    pub fn is_tracking_changes(&self) -> bool {
        self.changed_ids.is_some()
    }

    /// Makes [`Self::pop_change`] yield each changed ID once, in ascending order.
    pub fn sort_changes(&mut self) {
        if let Some(changed_ids) = &mut self.changed_ids {
            changed_ids.sort_unstable_by(|left, right| right.cmp(left));
            // An ID is listed again if its phone is removed and then reappears.
            changed_ids.dedup();
        }
    }

    /// Removes one change, and returns the ID with its phone, or with `None` if that was removed.
    pub fn pop_change(&mut self) -> Option<(CompactString, Option<&Phone>)> {
        let changed_ids = self.changed_ids.as_mut()?;
        let id = changed_ids.pop()?;
        if changed_ids.is_empty() {
            // After a burst of changes the list may take tens of megabytes.
            changed_ids.shrink_to_fit();
        }
        let Some(key) = self.find(&id) else { return Some((id, None)) };
        self.last_accessed_key.set(Some(key));
        let entry = &mut self.slab[key];
        entry.is_dirty = false;
        Some((id, Some(&entry.phone)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insert_phone(store: &mut PhoneStore, id: &str) -> PhoneKey {
        let key = store.insert(id, Phone::default(), None);
        store.get_mut(key);
        key
    }

    /// Each changed ID, and whether its phone still exists.
    fn pop_changes(store: &mut PhoneStore, max_count: usize) -> Vec<(CompactString, bool)> {
        store.sort_changes();
        let pop_change = || store.pop_change().map(|(id, phone)| (id, phone.is_some()));
        std::iter::from_fn(pop_change).take(max_count).collect()
    }

    #[test]
    fn changes_are_sorted_unique_and_kept_until_consumed() {
        let mut store = PhoneStore::default();
        store.enable_change_tracking();
        let [key_c, key_a, key_b] = ["c", "a", "b"].map(|id| insert_phone(&mut store, id));
        store.remove(key_b);
        store.remove(key_c);
        insert_phone(&mut store, "c");

        assert_eq!(pop_changes(&mut store, 1), [("a".into(), true)]);
        assert_eq!(pop_changes(&mut store, 9), [("b".into(), false), ("c".into(), true)]);
        assert_eq!(pop_changes(&mut store, 9), []);
        store.get_mut(key_a);
        assert_eq!(pop_changes(&mut store, 9), [("a".into(), true)]);
    }
}
