//! The topic names, and the mapping of a phone to its key partition.

use anyhow::{Result, ensure};

use crate::config::KafkaConfig;
use crate::wire::Event;

/// The header that marks a forwarded record. Its value identifies the partition it came from.
pub const SOURCE_HEADER: &str = "rssentry-source";
const READINGS_TOPIC_INDEX: usize = 0;

pub struct Topics {
    /// The readings topic, followed by `kafka.extra_inputs`.
    pub inputs: Vec<String>,
    pub positions: String,
    pub zones: String,
    pub alerts: String,
    /// The dead-letter topic.
    pub rejected: String,
    /// The changelog of phone state. Partition N belongs to partition N of the readings topic.
    pub phone_state: String,
    pub deployment: String,
    pub shared_store: String,
    /// Carries AP statistics from the tasks to the AP monitor.
    pub ap_stats: String,
    /// The changelog of the AP monitor's state.
    pub monitor_state: String,
    /// A backup of the consumer groups' offsets, which Kafka deletes when a group is inactive.
    pub offset_backup: String,
}

impl Topics {
    pub fn new(config: &KafkaConfig) -> Result<Self> {
        let build_name = |suffix: &str| {
            let topic = format!("{}.{suffix}", config.prefix);
            ensure!(
                !config.extra_inputs.contains(&topic),
                "remove {topic} from kafka.extra_inputs: it is one of rssentry's own topics"
            );
            Ok(topic)
        };
        Ok(Self {
            inputs: [&[build_name("readings")?], &config.extra_inputs[..]].concat(),
            positions: build_name("positions")?,
            zones: build_name("zones")?,
            alerts: build_name("alerts")?,
            rejected: build_name("rejected")?,
            phone_state: build_name("state")?,
            deployment: build_name("deployment")?,
            shared_store: build_name("board")?,
            ap_stats: build_name("summaries")?,
            monitor_state: build_name("watch")?,
            offset_backup: build_name("offsets")?,
        })
    }

    pub fn readings(&self) -> &str {
        &self.inputs[READINGS_TOPIC_INDEX]
    }

    pub fn select_for_event(&self, event: &Event) -> &str {
        match event {
            Event::Position(_) => &self.positions,
            Event::Zone(_) => &self.zones,
            Event::Alert(_) => &self.alerts,
            Event::Verdict(_) => unreachable!("the service does not enable verdicts"),
        }
    }

    /// Returns the key of `input` in [`Offsets`](super::offsets::Offsets).
    pub fn to_offset_key(&self, input: InputPartition) -> (String, i32) {
        (self.inputs[input.topic_index].clone(), input.partition)
    }

    /// Panics unless `topic` is one of [`Self::inputs`].
    pub fn find_input_partition(&self, topic: &str, partition: i32) -> InputPartition {
        let topic_index = self.inputs.iter().position(|input| input == topic);
        InputPartition { topic_index: topic_index.expect("topic is an input topic"), partition }
    }
}

/// A partition of an input topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputPartition {
    /// An index into [`Topics::inputs`].
    pub topic_index: usize,
    pub partition: i32,
}

impl InputPartition {
    pub fn from_readings_partition(partition: i32) -> Self {
        Self { topic_index: READINGS_TOPIC_INDEX, partition }
    }

    /// Returns the key partition of `key`. It matches the default partitioner of the Java producer,
    /// and librdkafka's `murmur2_random`.
    pub fn for_key(key: &str, key_partition_count: u32) -> Self {
        let hash = murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED) & 0x7fff_ffff;
        Self::from_readings_partition((hash % key_partition_count) as i32)
    }

    /// Whether phones hash to this partition, so that it has state.
    pub fn is_key_partition(self, key_partition_count: u32) -> bool {
        self.topic_index == READINGS_TOPIC_INDEX && self.partition < key_partition_count as i32
    }
}
