//! The audit log: which token changed or unmasked what, and when.
//!
//! Entries are in the shared store, so every instance has the whole log. The key is
//! `audit/NANOSECONDS/ACTION/ACTOR`, so that filters and retention parse no values. The target is
//! encrypted, so that an erased phone's ID does not stay readable on disk or in Kafka.

use std::collections::{BinaryHeap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use itertools::Itertools;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::query::Page;
use crate::http::{Caller, TokenRole};
use crate::role::RoleContext;
use crate::runtime::shared_store::KeyPrefix;
use crate::runtime::token_cipher::{Claim, TokenPurpose};
use crate::runtime::{Runtime, get_wall_time};
use crate::sync::lock;
use crate::wire::{HOUR_MS, Millis};

const ENTRY_KEYS: KeyPrefix<StoredEntry> = KeyPrefix::new("audit/");
/// Every instance holds the log in memory.
const MAX_ENTRIES: usize = 100_000;
const RETENTION_INTERVAL: Duration = Duration::from_secs(60);
const NANOSECONDS_PER_MS: i64 = 1_000_000;

/// What a caller did.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum AuditAction {
    Acknowledge,
    Unacknowledge,
    Silence,
    Unsilence,
    Unmask,
    LookUpMac,
    Tap,
    Erase,
    PutZone,
    DeleteZone,
    PutPoint,
    DeletePoint,
    ExcludeDevice,
    IncludeDevice,
    CreateToken,
    RevokeToken,
    SignIn,
}

impl AuditAction {
    /// Returns the name in the API and in store keys.
    pub fn to_name(self) -> String {
        self.to_possible_value().expect("no variant is skipped").get_name().into()
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub ts: Millis,
    /// The name of the caller's token.
    pub actor: String,
    pub role: TokenRole,
    pub action: AuditAction,
    /// The alert ID, phone ID, zone, survey point or token name. Never a phone's MAC address.
    pub target: String,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    role: TokenRole,
    encrypted_target: String,
}

/// The fields of a key, after the prefix.
struct EntryKey<'a> {
    suffix: &'a str,
    time_ms: Millis,
    action_name: &'a str,
    actor: &'a str,
}

impl<'a> EntryKey<'a> {
    fn parse(suffix: &'a str) -> Option<Self> {
        let (time_ns, action_name, actor) = suffix.split('/').collect_tuple()?;
        let time_ms = time_ns.parse::<i64>().ok()? / NANOSECONDS_PER_MS;
        Some(Self { suffix, time_ms, action_name, actor })
    }
}

/// `None` matches any value.
pub struct AuditFilter {
    pub time_range: Range<Millis>,
    pub actor: Option<String>,
    pub action: Option<AuditAction>,
}

/// The actors and phone IDs of the lookups that this instance recorded in one clock hour.
#[derive(Default)]
struct RecordedLookups {
    hour_index: i64,
    actors_and_phones: HashSet<(String, String)>,
}

pub struct AuditLog {
    runtime: Arc<Runtime>,
    recorded_lookups: Mutex<RecordedLookups>,
}

impl AuditLog {
    pub(crate) fn new(context: &RoleContext) -> Self {
        Self { runtime: Arc::clone(&context.runtime), recorded_lookups: Mutex::default() }
    }

    /// Blocks until the entry is durable. Call it before the action, so that none goes unrecorded.
    pub fn record_action(&self, caller: &Caller, action: AuditAction, target: &str) -> Result<()> {
        let now = Timestamp::now();
        let suffix = format!("{:019}/{}/{}", now.as_nanosecond(), action.to_name(), caller.name);
        let claim = Claim { phone: target.into(), time_ms: now.as_millisecond() };
        let encrypted_target = self.runtime.cipher.encrypt(TokenPurpose::Audit, &claim);
        let entry = StoredEntry { role: caller.role, encrypted_target };
        (self.runtime.shared_store.set_value(&ENTRY_KEYS.to_key(&suffix), &entry))
            .context("cannot write to the audit log, so the request was not carried out")
    }

    /// Records that `caller` named `phone` by its MAC address. Clients poll, so a repetition within
    /// the same clock hour is not recorded.
    pub fn record_mac_lookup(&self, caller: &Caller, phone: &str) -> Result<()> {
        let mut recorded = lock(&self.recorded_lookups);
        let hour_index = get_wall_time().0 / HOUR_MS;
        if recorded.hour_index != hour_index {
            *recorded = RecordedLookups { hour_index, ..RecordedLookups::default() };
        }
        let lookup = (caller.name.clone(), phone.to_owned());
        if !recorded.actors_and_phones.contains(&lookup) {
            self.record_action(caller, AuditAction::LookUpMac, phone)?;
            recorded.actors_and_phones.insert(lookup);
        }
        Ok(())
    }

    /// Returns the newest `limit` entries that match `filter`, newest first.
    pub(super) fn list_entries(&self, filter: &AuditFilter, limit: usize) -> Page<AuditEntry> {
        let suffixes = self.runtime.shared_store.scan_suffixes(&ENTRY_KEYS);
        let action_name = filter.action.map(AuditAction::to_name);
        let keys = suffixes.iter().rev().filter_map(|suffix| EntryKey::parse(suffix));
        let matching_keys = keys.filter(|key| {
            filter.time_range.contains(&key.time_ms)
                && filter.actor.as_ref().is_none_or(|actor| actor == key.actor)
                && action_name.as_ref().is_none_or(|name| name == key.action_name)
        });
        let page = Page::from_matches(matching_keys, limit, |key| self.load_entry(&key));
        Page { items: page.items.into_iter().flatten().collect(), total_count: page.total_count }
    }

    /// The target is empty if another pseudonym key encrypted it.
    fn load_entry(&self, key: &EntryKey<'_>) -> Option<AuditEntry> {
        let stored = self.runtime.shared_store.get_value(&ENTRY_KEYS.to_key(key.suffix))?;
        let claim = self.runtime.cipher.decrypt(TokenPurpose::Audit, &stored.encrypted_target);
        Some(AuditEntry {
            ts: key.time_ms,
            actor: key.actor.into(),
            role: stored.role,
            action: AuditAction::from_str(key.action_name, false).ok()?,
            target: claim.map(|claim| claim.phone).unwrap_or_default(),
        })
    }
}

/// Deletes the entries older than `retention_ms` or beyond [`MAX_ENTRIES`], until the service stops.
pub fn run_retention(runtime: &Runtime, retention_ms: Millis) -> Result<()> {
    while !runtime.is_stopping() {
        let suffixes = runtime.shared_store.scan_suffixes(&ENTRY_KEYS);
        let cutoff_ms = get_wall_time().0 - retention_ms;
        let keys = suffixes.iter().filter_map(|suffix| EntryKey::parse(suffix));
        let (expired_keys, current_keys): (Vec<_>, _) =
            keys.partition(|key| key.time_ms < cutoff_ms);
        let surplus_keys = select_surplus_keys(current_keys, MAX_ENTRIES);
        if let Some(EntryKey { actor, action_name, .. }) = surplus_keys.first() {
            tracing::warn!(
                "the audit log exceeds {MAX_ENTRIES} entries; deleting {}, starting with the \
                 oldest {action_name} entries of {actor}",
                surplus_keys.len()
            );
        }
        let result = (expired_keys.iter().chain(&surplus_keys))
            .take_while(|_| !runtime.is_stopping())
            .try_for_each(|key| runtime.shared_store.delete_value(&ENTRY_KEYS.to_key(key.suffix)));
        if let Err(error) = result {
            tracing::warn!("cannot delete expired audit log entries, will retry: {error:#}");
        }
        runtime.sleep_unless_stopping(RETENTION_INTERVAL);
    }
    Ok(())
}

/// Selects keys until `max_count` remain, each time the oldest of the most frequent combination of
/// actor and action. A flood of requests therefore displaces only its own entries.
fn select_surplus_keys(keys: Vec<EntryKey<'_>>, max_count: usize) -> Vec<EntryKey<'_>> {
    let surplus_count = keys.len().saturating_sub(max_count);
    if surplus_count == 0 {
        return Vec::new();
    }
    let groups = keys.into_iter().into_group_map_by(|key| (key.actor, key.action_name));
    let mut groups = groups.into_values().map(VecDeque::from).collect_vec();
    let mut sizes_and_indices: BinaryHeap<_> = groups.iter().map(VecDeque::len).zip(0..).collect();
    let pop_oldest_of_largest = || {
        let (size, group_index): (usize, usize) = sizes_and_indices.pop()?;
        sizes_and_indices.push((size - 1, group_index));
        groups[group_index].pop_front()
    };
    std::iter::from_fn(pop_oldest_of_largest).take(surplus_count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_displaces_only_its_own_oldest_entries() {
        let suffixes = [
            "1/erase/flooder",
            "2/unmask/other",
            "3/unmask/flooder",
            "4/unmask/flooder",
            "5/unmask/flooder",
            "6/unmask/flooder",
        ];
        let select_suffixes = |max_count| {
            let keys = suffixes.into_iter().filter_map(EntryKey::parse).collect();
            select_surplus_keys(keys, max_count).iter().map(|key| key.suffix).collect_vec()
        };
        assert_eq!(select_suffixes(3), suffixes[2..5]);
        assert_eq!(select_suffixes(6), [""; 0]);
    }

    #[test]
    fn an_action_has_the_same_name_in_keys_and_in_json() {
        for &action in AuditAction::value_variants() {
            assert_eq!(serde_json::to_value(action).unwrap(), action.to_name());
        }
    }
}
