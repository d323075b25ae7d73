//! Records the callbacks that librdkafka runs inside `poll`, for the caller to handle afterwards.

use std::convert::Infallible;
use std::mem;
use std::sync::{Mutex, mpsc};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, TopicPartitionList};

use super::LoggingContext;
use super::client::KafkaConsumer;
use crate::sync::lock;

/// One step of a cooperative rebalance. It lists only the partitions that change, and may be empty.
pub enum AssignmentChange {
    Assigned(TopicPartitionList),
    Revoked(TopicPartitionList),
}

impl AssignmentChange {
    /// For a group whose leader is the member with partition 0 of `topic`. Returns whether this
    /// member is now the leader, or `None` if the change does not affect that partition.
    pub fn to_leadership(&self, topic: &str) -> Option<bool> {
        let (Self::Assigned(partitions) | Self::Revoked(partitions)) = self;
        partitions.find_partition(topic, 0).map(|_| matches!(self, Self::Assigned(_)))
    }
}

/// An error that librdkafka reports for a client as a whole, not for one request.
#[derive(Clone)]
pub struct ClientError {
    pub code: RDKafkaErrorCode,
    pub reason: String,
}

/// The context of every consumer.
#[derive(Default)]
pub struct RebalanceListener {
    logging: LoggingContext,
    assignment_changes: Mutex<Vec<AssignmentChange>>,
    /// Disconnects when the current [`RebalanceGuard`] is dropped.
    guard_receiver: Mutex<Option<mpsc::Receiver<Infallible>>>,
    last_error: Mutex<Option<ClientError>>,
}

/// While this exists, a `poll` that encounters a rebalance blocks, so the assignment cannot change.
pub struct RebalanceGuard {
    _sender: mpsc::Sender<Infallible>,
}

impl RebalanceListener {
    /// Returns a guard that supersedes any earlier one. Another thread must drop it.
    pub fn block_rebalances(&self) -> RebalanceGuard {
        let (sender, receiver) = mpsc::channel();
        *lock(&self.guard_receiver) = Some(receiver);
        RebalanceGuard { _sender: sender }
    }

    /// Returns the changes since the previous call, in order.
    pub fn take_assignment_changes(&self) -> Vec<AssignmentChange> {
        mem::take(&mut lock(&self.assignment_changes))
    }

    /// Returns the latest error that names a cause, which `AllBrokersDown` does not.
    pub fn last_error(&self) -> Option<ClientError> {
        lock(&self.last_error).clone()
    }
}

impl ClientContext for RebalanceListener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logging.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(code) = error.rdkafka_error_code()
            && !matches!(code, RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        {
            *lock(&self.last_error) = Some(ClientError { code, reason: reason.to_owned() });
        }
    }
}

impl ConsumerContext for RebalanceListener {
    fn pre_rebalance(&self, _: &KafkaConsumer, rebalance: &Rebalance<'_>) {
        let guard_receiver = lock(&self.guard_receiver).take();
        if let Some(receiver) = guard_receiver {
            // Blocks until the guard is dropped.
            let Err(mpsc::RecvError) = receiver.recv();
        }
        let change = match *rebalance {
            Rebalance::Assign(partitions) => AssignmentChange::Assigned(partitions.clone()),
            Rebalance::Revoke(partitions) => AssignmentChange::Revoked(partitions.clone()),
            Rebalance::Error(_) => return,
        };
        lock(&self.assignment_changes).push(change);
    }
}
