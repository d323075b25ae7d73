//! Commits a worker's batches on a second thread, one at a time, so that processing continues.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::consumer::Consumer;

use super::ThreadContext;
use super::commit_batch::CommitBatch;
use crate::kafka::client::KafkaConsumer;
use crate::kafka::listener::RebalanceGuard;
use crate::kafka::transaction::TransactionalProducer;
use crate::runtime::get_wall_time;
use crate::telemetry::{Metrics, Stage};

struct CommitRequest<'a> {
    batch: CommitBatch<'a>,
    /// Keeps the assignment unchanged during the commit, although the worker continues to poll.
    rebalance_guard: RebalanceGuard,
}

pub struct Committer<'a> {
    consumer: &'a KafkaConsumer,
    request_sender: Sender<CommitRequest<'a>>,
    result_receiver: Receiver<Result<()>>,
    is_committing: bool,
}

impl<'a> Committer<'a> {
    /// Spawns the thread, which exits when the returned handle is dropped.
    pub fn spawn<'scope>(
        scope: &'scope Scope<'scope, '_>,
        producer: &'a TransactionalProducer,
        consumer: &'a KafkaConsumer,
        context: ThreadContext<'a>,
    ) -> Self
    where
        'a: 'scope,
    {
        let (request_sender, request_receiver) = mpsc::channel();
        let (result_sender, result_receiver) = mpsc::channel();
        let metrics = &context.runtime.metrics;
        scope.spawn(move || {
            for CommitRequest { batch, rebalance_guard } in request_receiver {
                let started_at = Instant::now();
                let result = batch.commit(context, producer, consumer);
                if result.is_ok() {
                    metrics.add_stage_time(Stage::Commit, started_at.elapsed());
                    observe_latencies(&batch, metrics);
                }
                result_sender.send(result).ok();
                drop(rebalance_guard);
            }
        });
        Self { consumer, request_sender, result_receiver, is_committing: false }
    }

    /// True from [`Self::start_commit`] until [`Self::poll_completion`] reports the result.
    pub fn is_committing(&self) -> bool {
        self.is_committing
    }

    /// The previous commit must have succeeded, because `batch` depends on its state and offsets.
    pub fn start_commit(&mut self, batch: CommitBatch<'a>) {
        assert!(!self.is_committing, "a commit is already in flight");
        self.is_committing = true;
        let rebalance_guard = self.consumer.context().block_rebalances();
        // This fails only if the thread has panicked, which `poll_completion` reports.
        self.request_sender.send(CommitRequest { batch, rebalance_guard }).ok();
    }

    /// Waits up to `timeout` for the commit in flight. Returns `true` once for each successful
    /// commit, and the error of a failed one. Returns at once if no commit is in flight.
    pub fn poll_completion(&mut self, timeout: Duration) -> Result<bool> {
        if !self.is_committing {
            return Ok(false);
        }
        let result = match self.result_receiver.recv_timeout(timeout) {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            Err(RecvTimeoutError::Disconnected) => Err(anyhow!("the committer thread has exited")),
        };
        self.is_committing = false;
        result.map(|()| true)
    }
}

/// Observes the time from each input record's Kafka timestamp until now.
fn observe_latencies(batch: &CommitBatch<'_>, metrics: &Metrics) {
    let committed_ms = get_wall_time().0;
    let histogram = metrics.latency.local();
    for timestamp_ms in &batch.input_timestamps_ms {
        histogram.observe((committed_ms - timestamp_ms).max(0) as f64 / 1000.0);
    }
}
