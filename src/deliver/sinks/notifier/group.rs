//! Many alerts of one kind, reported as a single alert. Receivers know it as a `storm`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::UPDATE_INTERVAL_MS;
use crate::deliver::sinks::notification::{GroupSummary, Notification, truncate_ap_lists};
use crate::wire::{Alert, AlertState, Millis, derive_event_id};

const ID_HASH_DOMAIN: &[u8] = b"storm";
/// Limits the checkpoint's size. Further alerts are counted, and are added with a later update.
const MAX_MEMBERS: usize = 20_000;
const MAX_COUNTED_POSITIONS: usize = 64;
const MAX_REPORTED_POSITIONS: usize = 5;
/// An update is immediate once the incident count has grown by this factor since the last one.
const IMMEDIATE_UPDATE_FACTOR: usize = 10;

pub struct AlertGroup {
    pub id: String,
    /// The event time at which a member was last added.
    pub last_added_ms: Millis,
    /// The event time at which a member was last added or removed.
    pub last_changed_ms: Millis,
    /// The alert that was added last, without its phone.
    pub latest_alert: Alert,
    /// The hashed IDs of the open members.
    pub member_hashes: BTreeSet<u64>,
    pub incident_count: usize,
    pub counts_by_position: BTreeMap<CompactString, usize>,
    /// The wall time of the last update to the receiver. It is not stored.
    pub last_notified_ms: Option<Millis>,
}

impl AlertGroup {
    /// Creates an empty group whose ID derives from `first_alert`.
    pub fn new(first_alert: &Alert) -> Self {
        Self {
            id: derive_event_id(ID_HASH_DOMAIN, first_alert.ts, &[&first_alert.id]),
            last_added_ms: first_alert.ts,
            last_changed_ms: first_alert.ts,
            latest_alert: first_alert.clone(),
            member_hashes: BTreeSet::new(),
            incident_count: 0,
            counts_by_position: BTreeMap::new(),
            last_notified_ms: None,
        }
    }

    /// Derives a new ID, for a group that a replay of the event log has recreated after it closed.
    pub fn regenerate_id(&mut self) {
        self.id = derive_event_id(ID_HASH_DOMAIN, self.last_changed_ms, &[&self.id]);
    }

    pub fn contains(&self, alert: &Alert) -> bool {
        self.member_hashes.contains(&hash_alert_id(alert))
    }

    pub fn is_empty(&self) -> bool {
        self.member_hashes.is_empty()
    }

    pub fn add_member(&mut self, mut alert: Alert) {
        if self.member_hashes.len() < MAX_MEMBERS {
            self.member_hashes.insert(hash_alert_id(&alert));
        } else if alert.state != AlertState::Open {
            // It was counted when it opened.
            return;
        }
        self.incident_count += 1;
        if let Some(location) = alert.source_location() {
            self.count_position(&location.position_id);
        }
        self.last_added_ms = self.last_added_ms.max(alert.ts);
        self.last_changed_ms = self.last_changed_ms.max(alert.ts);
        alert.phone = None;
        truncate_ap_lists(&mut alert);
        self.latest_alert = alert;
    }

    pub fn remove_member(&mut self, alert: &Alert) {
        self.member_hashes.remove(&hash_alert_id(alert));
        self.last_changed_ms = self.last_changed_ms.max(alert.ts);
    }

    /// Returns whether an update is due for a receiver that has `last_summary`, and if so, restarts
    /// the update interval at the wall time `now_ms`.
    pub fn poll_update(&mut self, last_summary: Option<&GroupSummary>, now_ms: Millis) -> bool {
        let elapsed_ms = now_ms - *self.last_notified_ms.get_or_insert(now_ms);
        let is_due = last_summary.is_none_or(|summary| {
            self.incident_count >= IMMEDIATE_UPDATE_FACTOR * summary.incident_count
                || (elapsed_ms >= UPDATE_INTERVAL_MS
                    && self.incident_count > summary.incident_count)
        });
        if is_due {
            self.last_notified_ms = Some(now_ms);
        }
        is_due
    }

    pub fn to_notification(&self, state: AlertState) -> Notification {
        let summary = self.to_summary();
        let mut title =
            format!("Storm of {}: {} rolled up", self.latest_alert.kind(), self.incident_count);
        if let Some(position_id) = summary.top_position_ids.first() {
            title += &format!(", most near {position_id}");
        }
        let alert = Alert {
            id: self.id.clone(),
            state,
            ts: self.last_changed_ms,
            ..self.latest_alert.clone()
        };
        Notification { title, group: Some(summary), ..Notification::new(alert) }
    }

    fn to_summary(&self) -> GroupSummary {
        let top_position_ids = (self.counts_by_position.iter())
            .sorted_by_key(|&(_, count)| Reverse(count))
            .take(MAX_REPORTED_POSITIONS)
            .map(|(position_id, _)| position_id.clone())
            .collect();
        GroupSummary {
            incident_count: self.incident_count,
            open_count: self.member_hashes.len(),
            top_position_ids,
        }
    }

    fn count_position(&mut self, position_id: &CompactString) {
        let counts = &mut self.counts_by_position;
        if counts.len() < MAX_COUNTED_POSITIONS || counts.contains_key(position_id) {
            *counts.entry(position_id.clone()).or_default() += 1;
        }
    }
}

/// Returns the first 48 bits of the ID's SHA-256. Checkpoints store these values.
fn hash_alert_id(alert: &Alert) -> u64 {
    let digest = Sha256::digest(&alert.id);
    u64::from_be_bytes(*digest.first_chunk().expect("a SHA-256 digest has 32 bytes")) >> 16
}
