//! Tests of the outbox's ordering and retry rules against a simulated receiver.

use std::time::Duration;

use itertools::Itertools;
use rand::RngExt;

use super::*;
use crate::deliver::sinks::notification::Notification;
use crate::deliver::sinks::test_messages::build_test_alert;
use crate::deliver::sinks::transport::SendOutcome::{Delivered, NotAttempted};
use crate::sim;
use crate::wire::{AlertState, Millis, ZoneChange, ZoneEvent};

fn build_zone_message(phone_index: i64, ts: Millis) -> Message {
    ZoneEvent::new(phone_index.to_string().into(), "z".into(), ZoneChange::Enter, ts, ts..ts).into()
}

fn reject_if(condition: bool, is_permanent: bool) -> SendOutcome {
    if condition { SendOutcome::Rejected { cause: String::new(), is_permanent } } else { Delivered }
}

struct Harness {
    outbox: Outbox,
    connection_count: usize,
    now: Instant,
    delivered: Vec<Message>,
    dropped: Vec<Message>,
}

impl Harness {
    fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        let mut outbox = Outbox::default();
        messages.into_iter().for_each(|message| outbox.push(message));
        Self {
            outbox,
            connection_count: usize::MAX,
            now: Instant::now(),
            delivered: Vec::new(),
            dropped: Vec::new(),
        }
    }

    /// Sends one batch, and advances the clock by 10 s. As in the webhook transport, a failure ends
    /// the batch for its key and for its connection.
    fn send_batch(&mut self, mut respond: impl FnMut(&Message) -> SendOutcome) {
        let mut failed_keys = HashSet::new();
        let mut outcomes = Vec::new();
        for (index, message) in self.outbox.select_batch(self.now) {
            let key = message.ordering_key();
            let is_blocked =
                failed_keys.len() >= self.connection_count || failed_keys.contains(key);
            let outcome = if is_blocked { NotAttempted } else { respond(message) };
            if outcome.is_delivered() {
                self.delivered.push(message.clone());
            } else {
                failed_keys.insert(key);
            }
            outcomes.push((index, outcome));
        }
        let report = self.outbox.apply_outcomes(&outcomes, self.now);
        self.dropped.extend(report.dropped.into_iter().map(|dropped| dropped.message));
        self.now += Duration::from_secs(10);
    }

    fn send_batches(&mut self, batch_count: usize, respond: impl Fn(&Message) -> SendOutcome) {
        for _ in 0..batch_count {
            self.send_batch(&respond);
        }
    }
}

#[test]
fn drops_nothing_while_receiver_rejects_every_message() {
    for is_permanent in [true, false] {
        let mut harness = Harness::new((0..40).map(|ts| build_zone_message(ts % 4, ts)));
        harness.send_batches(2000, |_| reject_if(true, is_permanent));
        harness.send_batches(40, |_| Delivered);
        assert_eq!((harness.delivered.len(), harness.dropped.len()), (40, 0));
    }
}

#[test]
fn preserves_order_per_phone_under_random_failures() {
    for seed in 0..20 {
        let rng = &mut sim::create_rng(seed, "failures");
        let mut harness = Harness::new((0..300).map(|ts| build_zone_message(ts % 7, ts)));
        while !harness.outbox.is_empty() {
            harness.send_batch(|_| reject_if(rng.random_bool(0.4), false));
        }
        assert_eq!(harness.delivered.len(), 300);
        let by_phone = harness.delivered.iter().into_group_map_by(|message| message.ordering_key());
        for messages in by_phone.values() {
            assert!(messages.is_sorted_by_key(|message| message.ts()));
        }
    }
}

#[test]
fn drops_invalid_message_while_others_are_delivered() {
    for is_permanent in [true, false] {
        let invalid = build_zone_message(0, 0);
        let successor = build_zone_message(0, 1);
        let mut harness = Harness::new([invalid.clone(), successor.clone()]);
        for ts in 0..200 {
            harness.outbox.push(build_zone_message(1, ts));
            harness.send_batch(|message| reject_if(*message == invalid, is_permanent));
        }
        assert_eq!(harness.delivered.len(), 201);
        assert_eq!(harness.dropped, [invalid]);
        assert!(harness.delivered.contains(&successor));
    }
}

#[test]
fn delivers_valid_message_behind_many_invalid_ones() {
    for phone_count in [1, 200] {
        let mut harness = Harness::new((0..200).map(|ts| build_zone_message(ts % phone_count, ts)));
        harness.connection_count = 1;
        harness.send_batches(5000, |message| reject_if(message.ts() < 199, true));
        assert_eq!((harness.delivered.len(), harness.dropped.len()), (1, 199));
    }
}

#[test]
fn never_delivers_open_notification_after_closed_one() {
    let notification = Notification::new(build_test_alert("p", 0));
    let [open, closed]: [Message; 2] =
        [AlertState::Open, AlertState::Closed].map(|state| notification.with_state(state).into());
    let mut harness = Harness::new([open.clone(), closed.clone()]);
    harness.send_batches(100, |message| reject_if(*message == open, true));
    harness.send_batches(10, |_| Delivered);
    assert_eq!(harness.delivered, [open, closed]);
}
