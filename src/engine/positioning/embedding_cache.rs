//! Caches recent tuples' embeddings, so that a tuple is convolved once for all of its windows.

use crate::model::Embedding;

const MIN_CAPACITY: usize = 1024;
/// 32 MiB of embeddings.
const MAX_CAPACITY: usize = 1 << 17;

/// The sequence number of a cached embedding. The default key matches none.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheKey(u64);

/// A ring buffer that overwrites its oldest entry. A miss only costs a recomputation.
#[derive(Default)]
pub struct EmbeddingCache {
    /// Grows entry by entry, because touching all pages of a new buffer at once would stall input.
    embeddings: Vec<Embedding>,
    /// A power of two.
    capacity: usize,
    /// The first sequence number since the capacity last changed.
    first_key: u64,
    last_key: u64,
}

impl EmbeddingCache {
    /// Grows to hold `working_set_size` embeddings, up to [`MAX_CAPACITY`]. From three times that,
    /// every entry would be overwritten before its next use, so the cache shrinks to
    /// [`MIN_CAPACITY`]. Any change of capacity empties it.
    pub fn adjust_capacity(&mut self, working_set_size: usize) {
        let capacity = match working_set_size / MAX_CAPACITY {
            0 | 1 => working_set_size.next_power_of_two().min(MAX_CAPACITY).max(self.capacity),
            2 => self.capacity,
            _ => 0,
        };
        let capacity = capacity.max(MIN_CAPACITY);
        if capacity != self.capacity {
            self.embeddings = Vec::with_capacity(capacity);
            self.capacity = capacity;
            self.first_key = self.last_key + 1;
        }
    }

    fn compute_index(&self, key: CacheKey) -> usize {
        (key.0 - self.first_key) as usize & (self.capacity - 1)
    }

    /// [`Self::adjust_capacity`] must have been called.
    pub fn insert(&mut self, embedding: &Embedding) -> CacheKey {
        self.last_key += 1;
        let key = CacheKey(self.last_key);
        let index = self.compute_index(key);
        match self.embeddings.get_mut(index) {
            Some(oldest) => *oldest = *embedding,
            None => self.embeddings.push(*embedding),
        }
        key
    }

    pub fn get(&self, key: CacheKey) -> Option<&Embedding> {
        let is_cached =
            key.0 >= self.first_key && self.last_key - key.0 < self.embeddings.len() as u64;
        is_cached.then(|| &self.embeddings[self.compute_index(key)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_returns_its_own_embedding_until_evicted() {
        let mut cache = EmbeddingCache::default();
        let mut keys = Vec::new();
        for (capacity, insert_count) in [(1024, 700), (2048, 5000), (4096, 100)] {
            cache.adjust_capacity(capacity);
            for _ in 0..insert_count {
                keys.push(cache.insert(&[keys.len() as f32; _]));
            }
            let cached_indices = keys.len() - insert_count.min(capacity)..;
            for (index, &key) in keys.iter().enumerate() {
                let expected = cached_indices.contains(&index).then_some(index as f32);
                assert_eq!(cache.get(key).map(|embedding| embedding[0]), expected);
            }
        }
    }
}
