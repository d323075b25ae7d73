//! Owns a worker's tasks: restores and closes them on a rebalance, and commits them together.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};
use foldhash::HashMap;
use itertools::Itertools;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::commit_batch::CommitBatch;
use super::offset_backup::fetch_start_offsets;
use super::task::Task;
use super::{ThreadContext, dependency};
use crate::engine::WallTime;
use crate::kafka::changelog;
use crate::kafka::consumer::MonitoredConsumer;
use crate::kafka::offsets::{Offsets, build_partition_list};
use crate::kafka::topics::InputPartition;
use crate::telemetry::Stage;

/// Encoded states by phone ID.
type PhoneStates = HashMap<String, Vec<u8>>;

pub struct TaskManager<'a> {
    context: ThreadContext<'a>,
    tasks: BTreeMap<InputPartition, Task<'a>>,
}

impl<'a> TaskManager<'a> {
    pub fn new(context: ThreadContext<'a>) -> Self {
        Self { context, tasks: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn process_record(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        let (topic, partition) = (message.topic(), message.partition());
        let input = self.context.cluster.topics.find_input_partition(topic, partition);
        let task = self.tasks.get_mut(&input).with_context(|| {
            let offset = message.offset();
            format!("received offset {offset} from unassigned partition {topic}/{partition}")
        })?;
        task.process_record(message);
        Ok(())
    }

    /// Advances every task to `watermark`, and collects its output and its offset in `positions`.
    /// Returns `None` if there is nothing to commit.
    pub fn prepare_commit(
        &mut self,
        watermark: WallTime,
        positions: &Offsets,
    ) -> Result<Option<CommitBatch<'a>>> {
        // One phone's records may arrive on several partitions. Merging restores their time order.
        let forwards = self.tasks.values_mut().map(Task::take_forwards);
        let records = forwards.kmerge_by(|a, b| a.ts < b.ts).map(|forward| forward.record);
        let mut batch = CommitBatch { records: records.collect(), ..CommitBatch::default() };
        for task in self.tasks.values_mut() {
            task.prepare_commit(watermark, positions, &mut batch)?;
        }
        if batch.offsets.count() == 0 {
            return Ok(None);
        }
        self.tasks.values_mut().for_each(|task| task.stage_metrics(&mut batch));
        Ok(Some(batch))
    }

    /// Call it after the batch of the last [`Self::prepare_commit`] has been committed.
    pub fn publish_metrics(&mut self) {
        self.tasks.values_mut().for_each(|task| task.engine.publish_metrics());
    }

    /// Drops the tasks of revoked `partitions`, with their uncommitted work.
    pub fn close_tasks(&mut self, partitions: &TopicPartitionList) {
        for input in self.to_input_partitions(partitions) {
            self.tasks.remove(&input);
        }
        tracing::info!("closed the tasks of {} revoked partitions", partitions.count());
        self.distribute_phone_limit();
    }

    /// Creates the tasks of newly assigned `partitions`, and restores them from the changelog.
    pub fn restore_tasks(
        &mut self,
        consumer: &MonitoredConsumer,
        partitions: &TopicPartitionList,
    ) -> Result<()> {
        if partitions.count() == 0 {
            return Ok(());
        }
        let ThreadContext { runtime, cluster, heartbeat, .. } = self.context;
        let started_at = Instant::now();
        heartbeat.report_waiting(dependency::RESTORE);
        // This must come first: the changelog is final only once the offsets are stable.
        let committed_offsets = fetch_start_offsets(self.context, consumer, partitions)?;
        let inputs = self.to_input_partitions(partitions);
        let describe_failure =
            || format!("cannot restore from topic {}", cluster.topics.phone_state);
        let mut states_by_input = self.read_changelog(&inputs).with_context(describe_failure)?;
        let phone_count: usize = states_by_input.values().map(PhoneStates::len).sum();

        for input in inputs {
            let mut task = Task::new(self.context, input, &committed_offsets);
            let states = states_by_input.remove(&input).unwrap_or_default();
            task.engine.restore_states(states).with_context(describe_failure)?;
            self.tasks.insert(input, task);
            heartbeat.report_waiting(dependency::RESTORE);
        }
        let elapsed = started_at.elapsed();
        runtime.metrics.add_stage_time(Stage::Restore, elapsed);
        tracing::info!(
            "restored {} partitions with {phone_count} phones in {elapsed:.1?}",
            partitions.count()
        );
        self.distribute_phone_limit();
        Ok(())
    }

    /// Reads the latest state of each phone whose key partition is one of `inputs`.
    fn read_changelog(
        &self,
        inputs: &[InputPartition],
    ) -> Result<BTreeMap<InputPartition, PhoneStates>> {
        let cluster = self.context.cluster;
        let changelog_partitions = inputs
            .iter()
            .filter(|input| input.is_key_partition(cluster.key_partition_count))
            .map(|input| (cluster.topics.phone_state.as_str(), input.partition));
        let partitions = build_partition_list(changelog_partitions, Offset::Beginning)?;
        let check_cancelled = || {
            self.context.heartbeat.report_waiting(dependency::RESTORE);
            self.context.check_cancelled()
        };
        let mut states_by_input = BTreeMap::<_, PhoneStates>::new();
        changelog::read_to_end(&cluster.clients, &partitions, check_cancelled, |message| {
            let input = InputPartition::from_readings_partition(message.partition());
            let states = states_by_input.entry(input).or_default();
            let phone_id = String::from_utf8_lossy(message.key().unwrap_or_default());
            match message.payload() {
                Some(state) => states.insert(phone_id.into_owned(), state.to_vec()),
                None => states.remove(&*phone_id),
            };
        })?;
        Ok(states_by_input)
    }

    /// Divides `engine.max_phones` equally among the workers, and then among their stateful tasks.
    fn distribute_phone_limit(&mut self) {
        let ThreadContext { runtime, cluster, .. } = self.context;
        let stateful_tasks = self
            .tasks
            .iter_mut()
            .filter(|(input, _)| input.is_key_partition(cluster.key_partition_count))
            .collect_vec();
        let share_count = cluster.config.workers as usize * stateful_tasks.len();
        for (_, task) in stateful_tasks {
            task.engine.set_max_phones((runtime.engine_settings.max_phones / share_count).max(1));
        }
    }

    fn to_input_partitions(&self, partitions: &TopicPartitionList) -> Vec<InputPartition> {
        let topics = &self.context.cluster.topics;
        partitions
            .elements()
            .iter()
            .map(|element| topics.find_input_partition(element.topic(), element.partition()))
            .collect()
    }
}
