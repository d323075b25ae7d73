//! The queue of undelivered messages, with each one's retry schedule.

mod retry;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::time::Instant;

use self::retry::RetryState;
use super::message::Message;
use super::transport::SendOutcome;

const MAX_BATCH_MESSAGES: usize = 2000;

#[derive(Default)]
pub struct Outbox {
    /// The notifications, and then the zone events, each in the order of arrival.
    entries: Vec<Entry>,
    delivered_count: u64,
    /// The number of consecutive batches with a rejection and no delivery.
    consecutive_failure_count: u32,
}

struct Entry {
    message: Message,
    /// Whether the checkpoint must contain the message, because the event log will not replay it.
    is_checkpointed: bool,
    /// Set once the message has been rejected.
    retry: Option<RetryState>,
}

/// The result of one batch.
#[derive(Default)]
pub struct BatchReport {
    pub delivered_count: u64,
    /// Whether a message was rejected for the first time.
    pub has_new_rejection: bool,
    pub dropped: Vec<DroppedMessage>,
}

pub struct DroppedMessage {
    pub message: Message,
    pub attempt_count: u32,
    pub cause: String,
}

impl Outbox {
    pub fn push(&mut self, message: Message) {
        // The notifier's state already reflects a notification, so a replay would not recreate it.
        let is_checkpointed = message.notification().is_some();
        let index = if is_checkpointed { self.count_notifications() } else { self.entries.len() };
        self.entries.insert(index, Entry { message, is_checkpointed, retry: None });
    }

    pub fn count_notifications(&self) -> usize {
        self.entries.partition_point(|entry| entry.message.notification().is_some())
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.entries.iter().map(|entry| &entry.message)
    }

    pub fn retain_mut(&mut self, mut predicate: impl FnMut(&mut Message) -> bool) {
        self.entries.retain_mut(|entry| predicate(&mut entry.message));
    }

    pub fn mark_all_checkpointed(&mut self) {
        for entry in &mut self.entries {
            entry.is_checkpointed = true;
        }
    }

    pub fn checkpointed_messages(&self) -> impl Iterator<Item = &Message> {
        self.entries.iter().filter(|entry| entry.is_checkpointed).map(|entry| &entry.message)
    }

    /// Returns the messages to send at `now`, each with its index. The batch is a single probe
    /// after every second failed batch, and when no message is due.
    pub fn select_batch(&self, now: Instant) -> Vec<(usize, &Message)> {
        let due_messages = self.find_due_messages(now);
        if (self.consecutive_failure_count % 2 == 1 || due_messages.is_empty())
            && let Some(index) = self.find_probe_index()
        {
            return vec![(index, &self.entries[index].message)];
        }
        due_messages
    }

    /// A message in backoff blocks the later ones with its key, unless a rejection is attributed to
    /// it and it may be overtaken.
    fn find_due_messages(&self, now: Instant) -> Vec<(usize, &Message)> {
        let mut blocked_keys = HashSet::new();
        let mut due_messages = Vec::new();
        for (index, Entry { message, retry, .. }) in self.entries.iter().enumerate() {
            if let Some(retry) = retry
                && retry.is_in_backoff(now, self.delivered_count)
            {
                if !retry.has_attributed_rejection() || !retry.may_be_overtaken(message) {
                    blocked_keys.insert(message.ordering_key());
                }
            } else if !blocked_keys.contains(message.ordering_key()) {
                due_messages.push((index, message));
                if due_messages.len() == MAX_BATCH_MESSAGES {
                    break;
                }
            }
        }
        due_messages
    }

    /// Finds a message that was never rejected, to test whether the receiver accepts any. One that
    /// overtakes messages with its key is chosen only if there is no other.
    fn find_probe_index(&self) -> Option<usize> {
        let mut may_overtake_by_key = HashMap::new();
        let mut fallback_index = None;
        for (index, Entry { message, retry, .. }) in self.entries.iter().enumerate() {
            match (retry, may_overtake_by_key.get(message.ordering_key())) {
                (None, None) => return Some(index),
                (None, Some(true)) => fallback_index = fallback_index.or(Some(index)),
                (_, Some(false)) => {}
                (Some(retry), _) => {
                    may_overtake_by_key
                        .insert(message.ordering_key(), retry.may_be_overtaken(message));
                }
            }
        }
        fallback_index
    }

    /// Removes delivered messages, and schedules or drops rejected ones. `outcomes` has the indices
    /// that [`Self::select_batch`] returned, in the same order.
    pub fn apply_outcomes(
        &mut self,
        outcomes: &[(usize, SendOutcome)],
        now: Instant,
    ) -> BatchReport {
        let delivered_count =
            outcomes.iter().filter(|(_, outcome)| outcome.is_delivered()).count() as u64;
        let has_rejection =
            outcomes.iter().any(|(_, outcome)| matches!(outcome, SendOutcome::Rejected { .. }));
        if has_rejection && delivered_count == 0 {
            self.consecutive_failure_count += 1;
        } else {
            self.consecutive_failure_count = 0;
        }
        let delivered_before_batch = self.delivered_count;
        self.delivered_count += delivered_count;

        let mut report = BatchReport { delivered_count, ..BatchReport::default() };
        let mut outcomes = outcomes.iter().peekable();
        for (index, mut entry) in mem::take(&mut self.entries).into_iter().enumerate() {
            match outcomes.next_if(|(sent_index, _)| *sent_index == index) {
                Some((_, SendOutcome::Delivered)) => continue,
                Some(&(_, SendOutcome::Rejected { ref cause, is_permanent })) => {
                    report.has_new_rejection |= entry.retry.is_none();
                    let mut retry = entry.retry.unwrap_or_else(|| RetryState::new(now));
                    retry.record_rejection(is_permanent, delivered_before_batch);
                    if retry.is_exhausted() {
                        report.dropped.push(DroppedMessage {
                            message: entry.message,
                            attempt_count: retry.attempt_count,
                            cause: cause.clone(),
                        });
                        continue;
                    }
                    retry.schedule_attempt(now, self.delivered_count);
                    entry.retry = Some(retry);
                }
                _ => {}
            }
            self.entries.push(entry);
        }
        report
    }
}
