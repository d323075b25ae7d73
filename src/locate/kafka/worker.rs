//! The poll loop of one consumer group member: process records, handle rebalances, and commit.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use rdkafka::consumer::Consumer;

use super::committer::Committer;
use super::task_manager::TaskManager;
use super::{ThreadContext, dependency};
use crate::kafka::consumer::MonitoredConsumer;
use crate::kafka::listener::AssignmentChange;
use crate::kafka::offsets::collect_offsets;
use crate::kafka::transaction::TransactionalProducer;

/// The commit interval is extended up to this while there is a backlog.
const MAX_BACKLOG_COMMIT_INTERVAL: Duration = Duration::from_millis(800);
/// The commit interval is at least this while no record arrives, and only timers produce output.
const MIN_IDLE_COMMIT_INTERVAL: Duration = Duration::from_millis(250);
/// Bounds the memory of a commit batch.
const MAX_RECORDS_PER_COMMIT: usize = 50_000;
/// The number of records between two checks of the commit interval.
const RECORDS_PER_CLOCK_CHECK: usize = 32;
const MIN_POLL_TIMEOUT: Duration = Duration::from_millis(2);

/// Runs until the service stops or an error occurs.
pub fn run(context: ThreadContext<'_>, transactional_id: &str) -> Result<()> {
    context.heartbeat.report_waiting(dependency::BROKERS);
    let cluster = context.cluster;
    let producer = &TransactionalProducer::new(cluster, transactional_id)?;
    let client = cluster.clients.create_group_consumer(&cluster.config.prefix)?;
    let consumer = &MonitoredConsumer::new(client, "locate", cluster, context.runtime);
    consumer.subscribe(&cluster.topics.inputs.iter().map(String::as_str).collect_vec())?;
    thread::scope(|scope| {
        let mut worker = Worker {
            context,
            consumer,
            committer: Committer::spawn(scope, producer, consumer, context),
            tasks: TaskManager::new(context),
            has_joined_group: false,
        };
        let result = worker.run_poll_loop().map_err(|error| {
            context.heartbeat.report_waiting(dependency::BROKERS);
            context.log_restart(error)
        });
        // Wait for the in-flight transaction, so that its metrics are published if it commits.
        let last_commit_result = worker.await_commit();
        result.and(last_commit_result).map_err(|error| context.log_restart(error))
    })
}

struct Worker<'a> {
    context: ThreadContext<'a>,
    consumer: &'a MonitoredConsumer,
    committer: Committer<'a>,
    tasks: TaskManager<'a>,
    /// False until the first assignment, and from the loss of all partitions until the next. An
    /// assignment is empty if the group has more workers than partitions.
    has_joined_group: bool,
}

impl Worker<'_> {
    fn run_poll_loop(&mut self) -> Result<()> {
        while !self.context.runtime.is_stopping() {
            if self.has_joined_group {
                self.context.heartbeat.report_ready();
            } else {
                self.context.heartbeat.report_waiting(dependency::CONSUMER_GROUP);
            }
            self.process_until_commit_is_due()?;
            self.start_commit()?;
        }
        Ok(())
    }

    /// Processes records for one commit interval, and until the previous commit has completed.
    ///
    /// A backlog extends the interval. Each commit writes the state of every phone that changed, so
    /// fewer and larger commits catch up faster.
    fn process_until_commit_is_due(&mut self) -> Result<()> {
        let commit_interval = self.context.cluster.config.commit_interval();
        let started_at = Instant::now();
        let mut blocked_time = Duration::ZERO;
        let mut record_count = 0;
        while record_count < MAX_RECORDS_PER_COMMIT {
            self.poll_commit(Duration::ZERO)?;
            let is_committing = self.committer.is_committing();
            let interval = if record_count == 0 && !is_committing {
                commit_interval.max(MIN_IDLE_COMMIT_INTERVAL)
            } else {
                commit_interval
            };
            let elapsed = started_at.elapsed();
            let has_backlog = blocked_time < elapsed / 4;
            let is_extended = has_backlog && elapsed < MAX_BACKLOG_COMMIT_INTERVAL;
            if elapsed >= interval && !is_extended && !is_committing {
                break;
            }

            let prefetched_count = self.process_prefetched_records()?;
            record_count += prefetched_count;
            if prefetched_count == 0 {
                // librdkafka blocks for whole milliseconds, and rust-rdkafka spins for the rest.
                let remaining_ms = interval.saturating_sub(elapsed).as_millis() as u64;
                let blocked_since = Instant::now();
                self.poll_and_process(Duration::from_millis(remaining_ms).max(MIN_POLL_TIMEOUT))?;
                blocked_time += blocked_since.elapsed();
            }
        }
        Ok(())
    }

    /// Processes up to [`RECORDS_PER_CLOCK_CHECK`] records without blocking. Returns their count.
    fn process_prefetched_records(&mut self) -> Result<usize> {
        let mut record_count = 0;
        while record_count < RECORDS_PER_CLOCK_CHECK && self.poll_and_process(Duration::ZERO)? {
            record_count += 1;
        }
        Ok(record_count)
    }

    /// Returns whether a record was processed. A rebalance ends a poll without a record, so it is
    /// always handled before the first record of the new assignment.
    fn poll_and_process(&mut self, timeout: Duration) -> Result<bool> {
        let polled = self.consumer.poll_record(timeout).context("cannot read the input topics")?;
        if let Some(message) = polled {
            self.tasks.process_record(&message)?;
            return Ok(true);
        }
        for change in self.consumer.context().take_assignment_changes() {
            self.handle_rebalance(change)?;
        }
        Ok(false)
    }

    fn handle_rebalance(&mut self, change: AssignmentChange) -> Result<()> {
        self.await_commit()?;
        match change {
            AssignmentChange::Revoked(partitions) => {
                self.tasks.close_tasks(&partitions);
                self.has_joined_group = !self.tasks.is_empty();
            }
            AssignmentChange::Assigned(partitions) => {
                self.tasks.restore_tasks(self.consumer, &partitions)?;
                self.has_joined_group = true;
            }
        }
        Ok(())
    }

    /// Passes all uncommitted work, if there is any, to the committer.
    fn start_commit(&mut self) -> Result<()> {
        self.await_commit()?;
        let watermark = self.context.watermark.get();
        // Unlike the offset of the last record, the position advances past transaction markers.
        let positions = collect_offsets(self.consumer.position())?;
        if let Some(batch) = self.tasks.prepare_commit(watermark, &positions)? {
            self.committer.start_commit(batch);
        }
        Ok(())
    }

    fn await_commit(&mut self) -> Result<()> {
        self.poll_commit(Duration::MAX)
    }

    /// Waits up to `timeout` for the commit in flight, if any, and publishes its metrics.
    fn poll_commit(&mut self, timeout: Duration) -> Result<()> {
        if self.committer.poll_completion(timeout)? {
            self.tasks.publish_metrics();
        }
        Ok(())
    }
}
