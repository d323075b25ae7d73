//! Polls a consumer, ignoring the errors from which librdkafka recovers by itself.

use std::time::Duration;

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;

use super::client::KafkaConsumer;

/// Returns `None` after a timeout, a rebalance or a transient error.
pub(super) fn poll_record(
    consumer: &KafkaConsumer,
    timeout: Duration,
) -> KafkaResult<Option<BorrowedMessage<'_>>> {
    match consumer.poll(timeout) {
        Some(Err(error)) if is_transient_error(&error) => Ok(None),
        polled => polled.transpose(),
    }
}

/// Whether librdkafka recovers from this `poll` error by itself, by reconnecting or rejoining.
pub fn is_transient_error(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{
        AllBrokersDown, BrokerTransportFailure, OperationTimedOut, PollExceeded, Resolve,
    };
    matches!(
        error,
        KafkaError::PartitionEOF(_)
            | KafkaError::MessageConsumption(
                AllBrokersDown
                    | BrokerTransportFailure
                    | OperationTimedOut
                    | PollExceeded
                    | Resolve
            )
    )
}
