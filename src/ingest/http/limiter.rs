//! Limits the request rate of each client address, and the memory that request bodies use.
//!
//! The limits apply before authentication: a vendor's secret is in the body or signs it, so the
//! body of an unauthenticated client is read too.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::quality::RandomState;

use crate::ingest::IngestError;
use crate::sync::lock;
use crate::wire::Millis;

/// Addresses map to buckets by a randomly keyed hash, so the table never grows.
const BUCKET_COUNT: usize = 4096;
const MAX_BYTES_PER_CLIENT: usize = 128 << 20;
const MAX_TOTAL_BYTES: usize = 512 << 20;

pub struct ClientLimiter {
    max_requests_per_second: u32,
    hasher: RandomState,
    state: Mutex<LimiterState>,
}

struct LimiterState {
    buckets: Vec<ClientBucket>,
    total_bytes: usize,
}

#[derive(Clone, Default)]
struct ClientBucket {
    /// The Unix second to which `request_count` applies.
    window_s: i64,
    request_count: u32,
    reserved_bytes: usize,
}

/// The memory reserved for one request. Dropping it releases the reservation.
pub struct RequestPermit {
    limiter: Arc<ClientLimiter>,
    bucket_index: usize,
    reserved_bytes: usize,
}

impl ClientLimiter {
    pub fn new(max_requests_per_second: u32) -> Self {
        let buckets = vec![ClientBucket::default(); BUCKET_COUNT];
        let state = Mutex::new(LimiterState { buckets, total_bytes: 0 });
        Self { max_requests_per_second, hasher: RandomState::default(), state }
    }

    pub fn admit_request(
        self: &Arc<Self>,
        client: IpAddr,
        now_ms: Millis,
    ) -> Result<RequestPermit, IngestError> {
        let bucket_index = self.hasher.hash_one(client) as usize % BUCKET_COUNT;
        let bucket = &mut self.lock_state().buckets[bucket_index];
        let now_s = now_ms / 1000;
        if bucket.window_s != now_s {
            bucket.window_s = now_s;
            bucket.request_count = 0;
        }
        if bucket.request_count == self.max_requests_per_second {
            return Err(IngestError::Throttled("feeds.max_requests_per_second"));
        }
        bucket.request_count += 1;
        Ok(RequestPermit { limiter: Arc::clone(self), bucket_index, reserved_bytes: 0 })
    }

    fn lock_state(&self) -> MutexGuard<'_, LimiterState> {
        lock(&self.state)
    }
}

impl RequestPermit {
    pub fn reserve_bytes(&mut self, byte_count: usize) -> Result<(), IngestError> {
        let mut state = self.limiter.lock_state();
        if state.buckets[self.bucket_index].reserved_bytes + byte_count > MAX_BYTES_PER_CLIENT {
            return Err(IngestError::Throttled("the memory limit for concurrent request bodies"));
        }
        if state.total_bytes + byte_count > MAX_TOTAL_BYTES {
            return Err(IngestError::overloaded());
        }
        state.buckets[self.bucket_index].reserved_bytes += byte_count;
        state.total_bytes += byte_count;
        self.reserved_bytes += byte_count;
        Ok(())
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        let mut state = self.limiter.lock_state();
        state.buckets[self.bucket_index].reserved_bytes -= self.reserved_bytes;
        state.total_bytes -= self.reserved_bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    #[test]
    fn resets_request_count_each_second() {
        let limiter = Arc::new(ClientLimiter::new(2));
        let is_admitted =
            [0, 1, 999, 1000].map(|now_ms| limiter.admit_request(CLIENT, now_ms).is_ok());
        assert_eq!(is_admitted, [true, true, false, true]);
    }

    #[test]
    fn releases_reserved_bytes_when_permit_is_dropped() {
        let limiter = Arc::new(ClientLimiter::new(2));
        let mut first = limiter.admit_request(CLIENT, 0).unwrap();
        let mut second = limiter.admit_request(CLIENT, 0).unwrap();
        first.reserve_bytes(MAX_BYTES_PER_CLIENT).unwrap();
        assert!(matches!(second.reserve_bytes(1), Err(IngestError::Throttled(_))));
        drop(first);
        assert_eq!(second.reserve_bytes(MAX_BYTES_PER_CLIENT), Ok(()));
    }
}
