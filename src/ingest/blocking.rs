//! Keeps CPU-bound work on large inputs off the async worker threads.

use tokio::task::block_in_place;

/// Processing more than this on an async worker would delay other requests.
const MAX_INLINE_BYTES: usize = 64 << 10;

/// Calls `process` on `bytes`, through `block_in_place` if they exceed [`MAX_INLINE_BYTES`].
pub fn block_if_large<T>(bytes: &[u8], process: impl FnOnce(&[u8]) -> T) -> T {
    if bytes.len() > MAX_INLINE_BYTES { block_in_place(|| process(bytes)) } else { process(bytes) }
}
