//! Dense tables that hold a million phones in little memory.

use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::phone::LivePhone;

/// A vector of phones with a hash index by ID, so that an empty hash bucket costs only four bytes.
#[derive(Default)]
pub struct PhoneTable {
    phones: Vec<LivePhone>,
    indices: HashTable<u32>,
    hasher: RandomState,
}

impl PhoneTable {
    pub fn len(&self) -> usize {
        self.phones.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &LivePhone> {
        self.phones.iter()
    }

    pub fn find_index(&self, id: &str) -> Option<usize> {
        let hash = self.hasher.hash_one(id);
        let index = self.indices.find(hash, |&index| self.phones[index as usize].id == id)?;
        Some(*index as usize)
    }

    /// Returns the index of `phone`, whose ID must not be in the table.
    pub fn insert(&mut self, phone: LivePhone) -> usize {
        let Self { phones, indices, hasher } = self;
        let index = phones.len() as u32;
        phones.push(phone);
        let hash_id = |&index: &u32| hasher.hash_one(phones[index as usize].id.as_str());
        indices.insert_unique(hash_id(&index), index, hash_id);
        index as usize
    }

    /// Removes the phone at `index`, and moves the last phone to that index.
    pub fn swap_remove(&mut self, index: usize) -> LivePhone {
        let Self { phones, indices, hasher } = self;
        let hash_id = |index: usize| hasher.hash_one(phones[index].id.as_str());
        indices
            .find_entry(hash_id(index), |&entry| entry as usize == index)
            .expect("every phone has a hash index entry")
            .remove();
        let last_index = phones.len() - 1;
        if let Some(entry) =
            indices.find_mut(hash_id(last_index), |&entry| entry as usize == last_index)
        {
            *entry = index as u32;
        }
        phones.swap_remove(index)
    }
}

impl Index<usize> for PhoneTable {
    type Output = LivePhone;

    fn index(&self, index: usize) -> &LivePhone {
        &self.phones[index]
    }
}

impl IndexMut<usize> for PhoneTable {
    fn index_mut(&mut self, index: usize) -> &mut LivePhone {
        &mut self.phones[index]
    }
}

/// Assigns an index to each distinct value, such as a zone name, that many phones share.
pub struct Interner<T> {
    values: Vec<T>,
    indices: HashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indices: HashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn as_slice(&self) -> &[T] {
        &self.values
    }

    pub fn find_index(&self, value: &T) -> Option<u32> {
        self.indices.get(value).copied()
    }

    pub fn intern(&mut self, value: T) -> u32 {
        *self.indices.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        &self.values[index as usize]
    }
}
