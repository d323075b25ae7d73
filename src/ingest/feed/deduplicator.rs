//! Detects retransmitted and replayed messages by their digests.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use foldhash::HashSet;

use crate::ingest::IngestError;
use crate::sync::lock;

/// Within the TTL, between one and two times this many of the latest digests are retained.
const MAX_DIGESTS_PER_GENERATION: usize = 900_000;

pub struct Deduplicator {
    /// Randomly keyed, so that a client cannot construct a collision.
    hasher: RandomState,
    ttl: Duration,
    digests: Mutex<DigestSets>,
}

struct DigestSets {
    in_flight: HashSet<u64>,
    current_generation: HashSet<u64>,
    previous_generation: HashSet<u64>,
    rotated_at: Instant,
}

/// The exclusive right to write one message. If it is dropped uncommitted, the client can retry.
pub struct Reservation {
    deduplicator: Arc<Deduplicator>,
    digest: u64,
}

impl Deduplicator {
    /// A digest expires between one and two `ttl` after its commit.
    pub fn new(ttl: Duration) -> Self {
        let digests = DigestSets {
            in_flight: HashSet::default(),
            current_generation: HashSet::default(),
            previous_generation: HashSet::default(),
            rotated_at: Instant::now(),
        };
        Self { hasher: RandomState::new(), ttl, digests: Mutex::new(digests) }
    }

    /// Returns `None` if `message` was already committed, and an error if it is in flight.
    pub fn reserve_message(
        self: &Arc<Self>,
        message: &[u8],
        now: Instant,
    ) -> Result<Option<Reservation>, IngestError> {
        let digest = self.hasher.hash_one(message);
        let mut digests = self.lock_digests();
        digests.rotate_if_due(self.ttl, now);
        if digests.is_committed(digest) {
            return Ok(None);
        }
        if !digests.in_flight.insert(digest) {
            return Err(IngestError::Unavailable("an identical message is in flight".into()));
        }
        Ok(Some(Reservation { deduplicator: Arc::clone(self), digest }))
    }

    fn lock_digests(&self) -> MutexGuard<'_, DigestSets> {
        lock(&self.digests)
    }
}

impl DigestSets {
    fn rotate_if_due(&mut self, ttl: Duration, now: Instant) {
        let generation_age = now - self.rotated_at;
        // After two TTLs without a rotation, the current generation has expired too.
        if generation_age / 2 >= ttl {
            self.current_generation.clear();
        }
        if self.current_generation.len() >= MAX_DIGESTS_PER_GENERATION || generation_age >= ttl {
            self.previous_generation = mem::take(&mut self.current_generation);
            self.rotated_at = now;
        }
    }

    fn is_committed(&self, digest: u64) -> bool {
        self.current_generation.contains(&digest) || self.previous_generation.contains(&digest)
    }
}

impl Reservation {
    /// Marks the message as written, so that later copies are duplicates.
    pub fn commit(self) {
        self.deduplicator.lock_digests().current_generation.insert(self.digest);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.deduplicator.lock_digests().in_flight.remove(&self.digest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_duplicate_from_commit_until_expiry() {
        let ttl = Duration::from_secs(600);
        let deduplicator = Arc::new(Deduplicator::new(ttl));
        let start = Instant::now();
        let reserve_after =
            |ttl_count| deduplicator.reserve_message(b"message", start + ttl * ttl_count);

        let uncommitted = reserve_after(0).unwrap().unwrap();
        assert!(reserve_after(0).is_err());
        drop(uncommitted);

        reserve_after(0).unwrap().unwrap().commit();
        let is_reserved = [0, 1, 2].map(|ttl_count| reserve_after(ttl_count).unwrap().is_some());
        assert_eq!(is_reserved, [false, false, true]);

        reserve_after(2).unwrap().unwrap().commit();
        assert!(reserve_after(4).unwrap().is_some());
    }
}
