//! Helpers for the mutexes and watch channels that threads share.

use std::sync::{Mutex, MutexGuard};

use tokio::sync::watch;

/// # Panics
/// If `mutex` is poisoned. A panic in any thread stops the service anyway.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("mutex is not poisoned")
}

/// Stores `value` in `sender`, and wakes its receivers only if the value differs.
pub fn replace_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| {
        let is_changed = *current != value;
        *current = value;
        is_changed
    });
}
