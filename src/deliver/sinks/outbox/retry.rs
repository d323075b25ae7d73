//! Decides when a rejected message is sent again, and when it is dropped.
//!
//! A rejection alone does not distinguish an invalid message from a misconfigured receiver: a wrong
//! secret gets a 400 too. So a rejection is attributed to the message only if the receiver has
//! accepted other messages since the previous attempt.

use std::time::{Duration, Instant};

use crate::deliver::sinks::backoff::Backoff;
use crate::deliver::sinks::message::Message;

/// A message is dropped after this many attributed rejections, if the last one is permanent.
const MAX_PERMANENT_REJECTIONS: u32 = 3;
/// The same limit otherwise. With [`RETRY_BACKOFF`], it takes about 15 minutes.
const MAX_TRANSIENT_REJECTIONS: u32 = 24;
const RETRY_BACKOFF: Backoff =
    Backoff { initial_delay: Duration::from_secs(1), max_delay: Duration::from_secs(60) };

/// In each method, `delivered_count` is the number of messages that the receiver has accepted.
#[derive(Clone, Copy)]
pub struct RetryState {
    pub attempt_count: u32,
    /// How many of the rejections are attributed to the message.
    attributed_count: u32,
    /// Whether the last rejection was permanent.
    is_permanent: bool,
    /// `delivered_count` after the last attempt.
    last_delivered_count: u64,
    retry_at: Instant,
}

impl RetryState {
    pub fn new(now: Instant) -> Self {
        Self {
            attempt_count: 0,
            attributed_count: 0,
            is_permanent: false,
            last_delivered_count: 0,
            retry_at: now,
        }
    }

    /// `delivered_count` excludes the batch that was just sent. The first rejection is never
    /// attributed to the message. Once one is, every further permanent one is too.
    pub fn record_rejection(&mut self, is_permanent: bool, delivered_count: u64) {
        let has_accepted_others =
            self.attempt_count > 0 && delivered_count > self.last_delivered_count;
        if has_accepted_others || (is_permanent && self.has_attributed_rejection()) {
            self.attributed_count += 1;
        }
        self.attempt_count += 1;
        self.is_permanent = is_permanent;
    }

    /// `delivered_count` includes the batch that was just sent.
    pub fn schedule_attempt(&mut self, now: Instant, delivered_count: u64) {
        self.last_delivered_count = delivered_count;
        self.retry_at = now + RETRY_BACKOFF.compute_delay(self.attempt_count);
    }

    pub fn has_attributed_rejection(&self) -> bool {
        self.attributed_count > 0
    }

    pub fn is_exhausted(&self) -> bool {
        let limit =
            if self.is_permanent { MAX_PERMANENT_REJECTIONS } else { MAX_TRANSIENT_REJECTIONS };
        self.attributed_count >= limit
    }

    /// The backoff ends early if no rejection is attributed to the message and the receiver has
    /// accepted another since, because the receiver has then probably recovered.
    pub fn is_in_backoff(&self, now: Instant, delivered_count: u64) -> bool {
        let has_recovered =
            !self.has_attributed_rejection() && delivered_count > self.last_delivered_count;
        now < self.retry_at && !has_recovered
    }

    /// A notification is never overtaken: arriving after a newer one, it could reopen the alert.
    pub fn may_be_overtaken(&self, message: &Message) -> bool {
        self.is_permanent && message.notification().is_none()
    }
}
