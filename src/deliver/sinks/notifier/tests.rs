//! Tests of the notifier against a model of the receiver.

use std::collections::HashSet;

use rand::RngExt;
use rand::seq::SliceRandom;

use super::*;
use crate::deliver::sinks::checkpoint::{decode_checkpoint, encode_checkpoint};
use crate::deliver::sinks::test_messages::build_test_alert;
use crate::sim;
use crate::wire::AlertState::{Closed, Open, Updated};
use crate::wire::{ApOutage, ApSpoofing, Evidence};

/// The IDs of the acknowledged alerts and of the silenced phones.
impl Suppressions for HashSet<String> {
    fn is_acknowledged(&self, alert: &Alert) -> bool {
        self.contains(&alert.id)
    }

    fn is_silenced(&self, alert: &Alert) -> bool {
        alert.phone.as_deref().is_some_and(|phone| self.contains(phone))
    }
}

#[derive(Default)]
struct Harness {
    notifier: Notifier,
    suppressions: HashSet<String>,
    now_ms: Millis,
    /// The alerts that are open at the receiver.
    open_ids: HashSet<String>,
}

impl Harness {
    /// Returns the resulting notifications, and asserts that each is a valid state transition.
    fn process_alerts(&mut self, alerts: impl IntoIterator<Item = Alert>) -> Vec<Notification> {
        let mut context = NotifyContext {
            suppressions: &self.suppressions,
            roll_up_after: 5,
            now_ms: self.now_ms,
            notifications: Vec::new(),
        };
        for alert in alerts {
            self.notifier.process_alert(alert, &mut context);
        }
        self.notifier.refresh_notifications(true, &mut context);
        for Notification { alert, .. } in &context.notifications {
            let is_valid = match alert.state {
                Open => self.open_ids.insert(alert.id.clone()),
                Updated => self.open_ids.contains(&alert.id),
                Closed => self.open_ids.remove(&alert.id),
            };
            assert!(is_valid, "invalid transition of {} to {:?}", alert.id, alert.state);
        }
        context.notifications
    }

    /// Returns the checkpoint's size in bytes.
    fn restart_from_checkpoint(&mut self) -> usize {
        let json = encode_checkpoint(&self.notifier, []).unwrap();
        let checkpoint = decode_checkpoint(serde_json::from_str(json.get()).unwrap()).unwrap();
        self.notifier = checkpoint.notifier;
        json.get().len()
    }
}

/// Builds a `mac_spoofing` alert for the phone `p{index}`.
fn build_spoofing(index: usize, state: AlertState, ts: Millis) -> Alert {
    Alert { state, ts, ..build_test_alert(&format!("p{index}"), 0) }
}

/// Builds the alert `outage{index}`, which is critical if `whole_feed` is set.
fn build_outage(index: usize, state: AlertState, ts: Millis, whole_feed: bool) -> Alert {
    let outage = ApOutage { since: 0, floors: Vec::new(), online: 0, expected: 9, whole_feed };
    let evidence = Evidence::ApOutage(outage);
    Alert { id: format!("outage{index}"), state, ts, phone: None, aps: Vec::new(), evidence }
}

#[test]
fn groups_alert_flood_without_suppressing_other_kinds() {
    let mut harness = Harness::default();
    let mut notifications = Vec::new();
    for (state, ts) in [(Open, 0), (Updated, 60_000), (Closed, 240_000)] {
        for start in (0..10_000).step_by(100) {
            let alerts = (start..start + 100).map(|index| build_spoofing(index, state, ts));
            notifications.extend(harness.process_alerts(alerts));
        }
        assert_eq!(harness.process_alerts([build_outage(0, state, ts, false)]).len(), 1);
        assert!(harness.restart_from_checkpoint() < 200_000);
    }
    assert_eq!(notifications.len(), 3 * 5 + 4);
    let summary = notifications.last().unwrap().group.as_ref().unwrap();
    assert_eq!((summary.incident_count, summary.open_count), (9995, 0));
    assert!(harness.open_ids.is_empty());
}

#[test]
fn counts_alerts_beyond_member_limit_and_closes_group_with_last_one() {
    let mut harness = Harness::default();
    let notifications =
        harness.process_alerts((0..60_000).map(|index| build_spoofing(index, Open, 0)));
    assert_eq!(notifications[5].group.as_ref().unwrap().incident_count, 59_995);
    assert!(harness.restart_from_checkpoint() < 400_000);

    let closings = (0..59_999).map(|index| build_spoofing(index, Closed, 1));
    harness.process_alerts(closings.chain([build_spoofing(59_999, Updated, 1)]));
    assert_eq!(harness.open_ids.len(), 1);
    harness.process_alerts([build_spoofing(59_999, Closed, 2)]);
    assert!(harness.open_ids.is_empty());
}

#[test]
fn does_not_group_critical_alert_or_alert_outside_window() {
    let mut harness = Harness::default();
    let outages = (0..20).map(|index| build_outage(index, Open, 0, false));
    assert_eq!(harness.process_alerts(outages).len(), 6);
    let critical = build_outage(19, Updated, 1, true);
    let outside_window = build_outage(20, Open, GROUPING_WINDOW_MS, false);
    for alert in [critical, outside_window] {
        let expected_id = alert.id.clone();
        assert_eq!(harness.process_alerts([alert])[0].alert.id, expected_id);
    }
}

#[test]
fn suppresses_acknowledged_alert_until_it_escalates_or_closes() {
    let mut harness = Harness::default();
    harness.process_alerts([build_outage(0, Open, 0, false)]);
    harness.suppressions.insert("outage0".into());
    assert!(harness.process_alerts([])[0].is_acknowledged);
    assert_eq!(harness.process_alerts([build_outage(0, Updated, 1, false)]), []);
    let escalation = harness.process_alerts([build_outage(0, Updated, 2, true)]);
    assert_eq!(escalation[0].severity(), Severity::Critical);
    assert!(harness.process_alerts([build_outage(0, Closed, 3, true)])[0].is_closed());
}

#[test]
fn closes_silenced_alert_and_reopens_it_after_silence_ends() {
    let mut harness = Harness::default();
    harness.process_alerts([build_spoofing(0, Open, 0)]);
    harness.suppressions.extend(["p0".into(), "p1".into()]);
    assert_eq!(harness.process_alerts([])[0].close_reason, Some(CloseReason::Silenced));
    let silenced_alerts =
        [build_spoofing(0, Updated, 1), build_spoofing(1, Open, 1), build_spoofing(1, Closed, 2)];
    assert_eq!(harness.process_alerts(silenced_alerts), []);
    harness.suppressions.clear();
    assert_eq!(harness.process_alerts([build_spoofing(0, Updated, 2)])[0].alert.state, Open);
}

#[test]
fn sends_one_spoofing_update_a_minute_across_restarts_and_replays() {
    let mut harness = Harness::default();
    let mut sent = harness.process_alerts([build_spoofing(0, Open, 0)]);
    for ts in (5000..=200_000).step_by(5000) {
        harness.restart_from_checkpoint();
        let replayed = (5000..=ts).step_by(5000).map(|ts| build_spoofing(0, Updated, ts));
        sent.extend(harness.process_alerts(replayed));
    }
    sent.extend(harness.process_alerts([build_spoofing(0, Closed, 201_000)]));
    let sent_times: Vec<_> = sent.iter().map(|notification| notification.alert.ts).collect();
    assert_eq!(sent_times, [0, 60_000, 120_000, 180_000, 201_000]);
}

#[test]
fn rate_limit_delays_no_acknowledgement_or_outage_update() {
    let mut harness = Harness::default();
    harness.process_alerts([build_spoofing(0, Open, 0), build_outage(0, Open, 0, false)]);
    assert_eq!(harness.process_alerts([build_outage(0, Updated, 1, false)]).len(), 1);
    harness.suppressions.insert(build_spoofing(0, Open, 0).id);
    assert!(harness.process_alerts([build_spoofing(0, Updated, 5000)])[0].is_acknowledged);
}

#[test]
fn clone_alert_is_rate_limited_and_expires_only_if_it_is_from_beacons() {
    for (phones, expected_counts) in [(0, [1, 0, 1]), (3, [1, 1, 0])] {
        let build_clone_alert = |state, ts| {
            let alert = build_spoofing(0, state, ts);
            let heard_at = alert.source_location().unwrap().clone();
            let evidence = ApSpoofing { since: 0, heard_at, belongs_at: Vec::new(), phones };
            Alert { phone: None, evidence: Evidence::ApSpoofing(evidence), ..alert }
        };
        let mut harness = Harness::default();
        let [open_count, update_count] = [(Open, 0), (Updated, 5000)]
            .map(|(state, ts)| harness.process_alerts([build_clone_alert(state, ts)]).len());
        harness.now_ms += STALE_TIMEOUT_MS;
        assert_eq!([open_count, update_count, harness.process_alerts([]).len()], expected_counts);
    }
}

#[test]
fn rate_limited_update_restarts_the_stale_timeout() {
    let mut harness = Harness::default();
    harness.process_alerts([build_spoofing(0, Open, 0)]);
    for ts in [5000, 10_000] {
        harness.now_ms += STALE_TIMEOUT_MS;
        assert_eq!(harness.process_alerts([build_spoofing(0, Updated, ts)]), []);
    }
}

#[test]
fn closes_spoofing_alerts_after_stale_timeout() {
    let mut harness = Harness::default();
    let spoofing_alerts = (0..9).map(|index| build_spoofing(index, Open, 0));
    harness.process_alerts(spoofing_alerts.chain([build_outage(0, Open, 0, false)]));
    harness.now_ms += STALE_TIMEOUT_MS - 1;
    assert_eq!(harness.process_alerts([]), []);
    harness.now_ms += 1;
    for notification in harness.process_alerts([]) {
        assert_eq!(notification.close_reason, Some(CloseReason::Stale));
    }
    assert_eq!(harness.open_ids, ["outage0".into()].into());
}

/// Each restart rewinds to the last committed position, and reads the partitions in a new order.
#[test]
fn closes_every_opened_alert_across_crashes_and_suppressions() {
    for seed in 0..100 {
        let rng = &mut sim::create_rng(seed, "triage");
        let incident_count = rng.random_range(1..60);
        let build_lifecycle = |index: usize| {
            let start_ms = rng.random_range(0..2 * GROUPING_WINDOW_MS);
            let transitions = [Open, Updated, Updated, Closed].into_iter().zip(start_ms..);
            let build_alert = |(state, ts)| match index % 3 {
                0 => build_outage(index, state, ts, (index + ts as usize).is_multiple_of(9)),
                _ => build_spoofing(index, state, ts),
            };
            transitions.map(build_alert).collect()
        };
        let mut unread: Vec<VecDeque<Alert>> = (0..incident_count).map(build_lifecycle).collect();
        let mut unread_at_commit = unread.clone();
        let mut harness = Harness::default();
        while unread.iter().any(|lifecycle| !lifecycle.is_empty()) {
            unread.shuffle(rng);
            let batch = unread.iter_mut().take(rng.random_range(0..20));
            harness.process_alerts(batch.filter_map(VecDeque::pop_front));
            harness.now_ms += rng.random_range(0..60_000);
            let index = rng.random_range(0..incident_count);
            match rng.random_range(0..8) {
                0 => {
                    harness.restart_from_checkpoint();
                    unread.clone_from(&unread_at_commit);
                }
                1 | 2 => unread_at_commit.clone_from(&unread),
                3 => harness.suppressions.extend([format!("p{index}"), format!("outage{index}")]),
                4 => harness.suppressions.clear(),
                _ => {}
            }
        }
        assert_eq!(harness.open_ids, HashSet::new(), "seed {seed}");
    }
}
