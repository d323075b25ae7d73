//! Bounds librdkafka calls that have no timeout, or that can ignore theirs.

use std::ops::Deref;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs `call` on a new thread. Returns `None` at `deadline`, and leaves that thread running.
pub(super) fn call_with_deadline<T: Send + 'static>(
    deadline: Instant,
    call: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (result_sender, result_receiver) = mpsc::channel();
    thread::spawn(move || result_sender.send(call()).ok());
    result_receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
}

/// A client whose drop blocks for at most [`CLOSE_TIMEOUT`], and then continues in the background.
pub struct BoundedDrop<T: Send + 'static>(Option<T>);

impl<T: Send> BoundedDrop<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> Deref for BoundedDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the client")
    }
}

impl<T: Send> Drop for BoundedDrop<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        if call_with_deadline(Instant::now() + CLOSE_TIMEOUT, || drop(client)).is_none() {
            tracing::warn!("a Kafka client has not closed after {CLOSE_TIMEOUT:?}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_is_abandoned() {
        let (_sender, receiver) = mpsc::channel::<()>();
        assert_eq!(call_with_deadline(Instant::now(), move || receiver.recv()), None);
        assert_eq!(call_with_deadline(Instant::now() + Duration::from_secs(600), || 7), Some(7));
    }
}
