//! The shared store: a small, durable map of JSON values that every instance of a deployment sees.
//!
//! It holds what one instance decides and all must apply, such as an edited zone or a silenced
//! alert. Reads come from memory. The module that owns an entry declares its [`Key`] or
//! [`KeyPrefix`].

mod key;
mod sqlite;

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use self::key::{Key, KeyPrefix};
use crate::sync::lock;

/// JSON values by key.
pub type Entries = BTreeMap<String, String>;

/// Is marked as changed whenever an entry under one of the subscribed prefixes changes.
pub type Subscription = watch::Receiver<()>;

/// Durable storage for the entries.
pub trait StoreBackend: Send + Sync {
    /// Blocks until the change is durable. A `json` of `None` deletes the entry.
    ///
    /// Then calls `apply` to update the copy in memory, unless that already has a later change of
    /// `key`. So concurrent changes take effect in the order in which they were stored.
    fn write_entry(&self, key: &str, json: Option<&str>, apply: &dyn Fn()) -> Result<()>;
}

pub struct SharedStore {
    entries: Mutex<Entries>,
    subscribers: Mutex<Vec<Subscriber>>,
    backend: Box<dyn StoreBackend>,
}

struct Subscriber {
    prefixes: Vec<String>,
    sender: watch::Sender<()>,
}

impl SharedStore {
    pub fn new(entries: Entries, backend: impl StoreBackend + 'static) -> Self {
        Self { entries: entries.into(), subscribers: Mutex::default(), backend: Box::new(backend) }
    }

    /// Returns `None` if the entry is missing, or if its JSON is not a `T`, which is logged.
    pub fn get_value<T: DeserializeOwned>(&self, key: &Key<T>) -> Option<T> {
        parse_value(key.as_str(), lock(&self.entries).get(key.as_str())?)
    }

    /// Returns the entries under `prefix` in key order, each with the suffix of its key.
    pub fn scan_values<T: DeserializeOwned>(&self, prefix: &KeyPrefix<T>) -> Vec<(String, T)> {
        let prefix = prefix.as_str();
        (lock(&self.entries).range(prefix.to_owned()..))
            .map_while(|(key, json)| Some((key.strip_prefix(prefix)?, json)))
            .filter_map(|(suffix, json)| Some((suffix.into(), parse_value(prefix, json)?)))
            .collect()
    }

    /// Returns the suffixes of the keys under `prefix` in order, without parsing their values.
    pub fn scan_suffixes<T>(&self, prefix: &KeyPrefix<T>) -> Vec<String> {
        let prefix = prefix.as_str();
        (lock(&self.entries).range(prefix.to_owned()..))
            .map_while(|(key, _)| key.strip_prefix(prefix).map(String::from))
            .collect()
    }

    /// Blocks until the entry is durable.
    pub fn set_value<T: Serialize>(&self, key: &Key<T>, value: &T) -> Result<()> {
        self.write_entry(key.as_str(), Some(&serde_json::to_string(value)?))
    }

    /// Blocks until the deletion is durable.
    pub fn delete_value<T>(&self, key: &Key<T>) -> Result<()> {
        self.write_entry(key.as_str(), None)
    }

    /// Subscribes to the keys that start with one of `prefixes`, from now on.
    pub fn subscribe_to(&self, prefixes: &[&str]) -> Subscription {
        let (sender, subscription) = watch::channel(());
        let prefixes = prefixes.iter().copied().map(String::from).collect();
        let mut subscribers = lock(&self.subscribers);
        subscribers.retain(|subscriber| !subscriber.sender.is_closed());
        subscribers.push(Subscriber { prefixes, sender });
        subscription
    }

    /// Applies a change that is already durable, and notifies its subscribers if the value differs.
    pub fn apply_change(&self, key: &str, json: Option<&str>) {
        let previous_json = match json {
            Some(json) => lock(&self.entries).insert(key.into(), json.into()),
            None => lock(&self.entries).remove(key),
        };
        if previous_json.as_deref() == json {
            return;
        }
        for Subscriber { prefixes, sender } in &*lock(&self.subscribers) {
            if prefixes.iter().any(|prefix| key.starts_with(prefix)) {
                sender.send_replace(());
            }
        }
    }

    fn write_entry(&self, key: &str, json: Option<&str>) -> Result<()> {
        self.backend.write_entry(key, json, &|| self.apply_change(key, json))
    }
}

fn parse_value<T: DeserializeOwned>(key: &str, json: &str) -> Option<T> {
    // The parser's error may quote the value, which may name a phone.
    let log_error = |_: &_| tracing::warn!("ignoring shared store entry {key}: invalid value");
    serde_json::from_str(json).inspect_err(log_error).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONES: KeyPrefix<u32> = KeyPrefix::new("zone/");
    const CHECKPOINT: Key<String> = Key::new("zones-checkpoint");

    #[test]
    fn a_subscription_sees_only_changes_under_its_prefixes() {
        let directory = tempfile::TempDir::new().unwrap();
        let store = SharedStore::open_sqlite(&directory.path().join("store.sqlite")).unwrap();
        let mut subscription = store.subscribe_to(&[ZONES.as_str()]);

        store.set_value(&CHECKPOINT, &"other".into()).unwrap();
        assert!(!subscription.has_changed().unwrap());

        store.set_value(&ZONES.to_key("hall"), &1).unwrap();
        assert!(subscription.has_changed().unwrap());
        assert_eq!(store.scan_values(&ZONES), [("hall".into(), 1)]);

        subscription.mark_unchanged();
        store.set_value(&ZONES.to_key("hall"), &1).unwrap();
        assert!(!subscription.has_changed().unwrap());

        store.delete_value(&ZONES.to_key("hall")).unwrap();
        assert!(subscription.has_changed().unwrap());
        assert_eq!(store.get_value(&ZONES.to_key("hall")), None);
    }
}
