//! An isolated deployment on Kafka: its topics, config file and instances.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rssentry::runtime::{Pseudonymizer, Secret};
use serde_json::Value;
use tempfile::TempDir;

use super::{
    InputLine, Service, TEST_TIMEOUT, assert_same_events, create_command, get_model_directory,
    run_replay, wait_for, wait_until,
};

/// How a producer assigns records to partitions.
#[derive(Clone, Copy)]
pub enum Partitioning {
    /// Murmur2 of the phone ID, the Java producer's default.
    Murmur2,
    /// CRC32 of the phone ID, librdkafka's default.
    Crc32,
    /// No key; cycles through partitions 0 to 2.
    RoundRobin,
}

/// A topic prefix, pseudonym key and data directory that no other test shares.
pub struct Deployment {
    pub brokers: String,
    pub prefix: String,
    pub model: PathBuf,
    /// TOML appended to the config file, which ends inside the `[kafka]` table.
    pub kafka_settings: String,
    pub directory: TempDir,
}

impl Deployment {
    pub fn new() -> Self {
        Self::with_partitions(3)
    }

    pub fn with_partitions(partition_count: i32) -> Self {
        Self::with_brokers(
            env::var("TEST_BROKERS").unwrap_or_else(|_| "127.0.0.1:9092".into()),
            partition_count,
        )
    }

    pub fn with_brokers(brokers: String, partition_count: i32) -> Self {
        let prefix = format!("test-{:08x}", rand::random::<u32>());
        let deployment = Self {
            brokers,
            prefix,
            model: get_model_directory().into(),
            kafka_settings: String::new(),
            directory: TempDir::new().unwrap(),
        };
        deployment.create_topic("readings", partition_count);
        deployment
    }

    pub fn format_topic(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    pub fn load_pseudonymizer(&self) -> Pseudonymizer {
        Pseudonymizer::new(
            &Secret::read_or_create(&self.directory.path().join("pseudonym.key")).unwrap(),
        )
    }

    /// Writes the config file of `instance`, and returns `rssentry SUBCOMMAND --config FILE`.
    pub fn create_command(&self, subcommand: &str, instance: &str) -> Command {
        let Self { brokers, prefix, model, kafka_settings, directory } = self;
        let data_dir = directory.path();
        let config_file = data_dir.join(format!("{instance}.toml"));
        let config = format!(
            "model = {model:?}\ndata_dir = {data_dir:?}\nlisten = '127.0.0.1:0'\n\
             [kafka]\nbrokers = {brokers:?}\nprefix = {prefix:?}\ninstance = {instance:?}\n\
             partitions = 3\nsession_timeout_ms = 4000\n{kafka_settings}"
        );
        fs::write(&config_file, config).unwrap();
        let mut command = create_command();
        command.arg(subcommand).arg("--config").arg(config_file);
        command
    }

    pub fn start_instance(&self, instance: &str) -> Service {
        Service::spawn(&mut self.create_command("run", instance)).wait_until_ready()
    }

    pub fn build_client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("reconnect.backoff.max.ms", "200");
        config
    }

    pub fn create_topic(&self, name: &str, partition_count: i32) {
        self.create_topic_with_config(name, partition_count, &[]);
    }

    pub fn create_topic_with_config(
        &self,
        name: &str,
        partition_count: i32,
        config: &[(&str, &str)],
    ) {
        let admin: AdminClient<_> = self.build_client_config().create().unwrap();
        let topic = self.format_topic(name);
        let topic = NewTopic {
            config: config.to_vec(),
            ..NewTopic::new(&topic, partition_count, TopicReplication::Fixed(1))
        };
        block_on(admin.create_topics([&topic], &AdminOptions::new()))
            .expect("cannot reach the test broker; run `make test`, or `make kafka` first")
            .remove(0)
            .unwrap();
        wait_until("a new topic", || self.fetch_partition_count(name) == partition_count);
    }

    pub fn delete_topic(&self, name: &str) {
        let admin: AdminClient<_> = self.build_client_config().create().unwrap();
        let topic = self.format_topic(name);
        block_on(admin.delete_topics(&[&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// Deletes every record of the topic, as its retention does.
    pub fn delete_records(&self, name: &str) {
        let admin: AdminClient<_> = self.build_client_config().create().unwrap();
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_range(
            &self.format_topic(name),
            0,
            self.fetch_partition_count(name) - 1,
        );
        offsets.set_all_offsets(Offset::End).unwrap();
        block_on(admin.delete_records(&offsets, &AdminOptions::new())).unwrap();
    }

    /// Deletes the offsets of the group `<prefix><suffix>` once it is empty, as their expiry does.
    pub fn delete_group(&self, suffix: &str) {
        let admin: AdminClient<_> = self.build_client_config().create().unwrap();
        let group_id = format!("{}{suffix}", self.prefix);
        wait_until("the group to be deleted", || {
            block_on(admin.delete_groups(&[&group_id], &AdminOptions::new())).unwrap()[0].is_ok()
        });
    }

    pub fn add_partitions(&self, name: &str, partition_count: i32) {
        let admin: AdminClient<_> = self.build_client_config().create().unwrap();
        let topic = self.format_topic(name);
        let request = NewPartitions::new(&topic, partition_count as usize);
        block_on(admin.create_partitions([&request], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_until("new partitions", || self.fetch_partition_count(name) == partition_count);
    }

    fn fetch_partition_count(&self, name: &str) -> i32 {
        let consumer: BaseConsumer = self.build_client_config().create().unwrap();
        let metadata =
            consumer.fetch_metadata(Some(&self.format_topic(name)), TEST_TIMEOUT).unwrap();
        metadata.topics()[0].partitions().len() as i32
    }

    pub fn send_readings(&self, lines: &[InputLine]) {
        self.send_to_topic("readings", Partitioning::Murmur2, lines);
    }

    /// Returns once the broker has acknowledged all of `lines`.
    pub fn send_to_topic<'a>(
        &self,
        name: &str,
        partitioning: Partitioning,
        lines: impl IntoIterator<Item = &'a InputLine>,
    ) {
        let partitioner = if let Partitioning::Crc32 = partitioning {
            "consistent_random"
        } else {
            "murmur2_random"
        };
        let mut config = self.build_client_config();
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
        let producer: BaseProducer = config.set("partitioner", partitioner).create().unwrap();
        let topic = self.format_topic(name);
        for (line, partition) in lines.into_iter().zip((0..3).cycle()) {
            let record = BaseRecord::to(&topic).payload(&line.json);
            let record = if let Partitioning::RoundRobin = partitioning {
                record.partition(partition)
            } else {
                record.key(&line.phone)
            };
            producer.send(record).unwrap();
        }
        producer.flush(TEST_TIMEOUT).unwrap();
    }

    /// Creates a consumer that is assigned all partitions of the topic, from their beginning.
    pub fn create_consumer(&self, name: &str, isolation_level: &str) -> BaseConsumer {
        let mut config = self.build_client_config();
        config
            .set("group.id", "test")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "10");
        let consumer: BaseConsumer =
            config.set("isolation.level", isolation_level).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(
            &self.format_topic(name),
            0,
            self.fetch_partition_count(name) - 1,
        );
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        consumer
    }

    /// Reads each partition of the topic to its current end.
    pub fn read_topic(&self, name: &str, isolation_level: &str) -> Vec<OwnedMessage> {
        let consumer = self.create_consumer(name, isolation_level);
        let mut pending_partitions: Vec<i32> = (0..self.fetch_partition_count(name)).collect();
        let mut messages = Vec::new();
        while !pending_partitions.is_empty() {
            match consumer.poll(TEST_TIMEOUT).expect("timed out polling the broker") {
                Err(KafkaError::PartitionEOF(finished_partition)) => {
                    pending_partitions.retain(|&partition| partition != finished_partition)
                }
                message => messages.push(message.unwrap().detach()),
            }
        }
        messages
    }

    pub fn read_committed_json(&self, name: &str) -> Vec<Value> {
        let parse_payload =
            |message: OwnedMessage| serde_json::from_slice(message.payload().unwrap()).unwrap();
        self.read_topic(name, "read_committed").into_iter().map(parse_payload).collect()
    }

    /// Waits until at least `min_count` events are committed, and returns them all.
    pub fn wait_for_events(&self, min_count: usize) -> Vec<Value> {
        wait_for("the events", || {
            let events = ["positions", "zones", "alerts"]
                .map(|name| self.read_committed_json(name))
                .concat();
            (events.len() >= min_count).then_some(events)
        })
    }

    /// Returns the output of `replay` for `lines`, pseudonymized with this deployment's key.
    pub fn compute_expected_events(&self, model: &Path, lines: &[InputLine]) -> Vec<Value> {
        let pseudonymizer = self.load_pseudonymizer();
        let pseudonymize_line = |line: &InputLine| {
            pseudonymizer
                .decode_record(line.json.as_bytes())
                .ok()
                .as_ref()
                .map(InputLine::from_record)
        };
        run_replay(model, &lines.iter().filter_map(pseudonymize_line).collect::<Vec<_>>())
    }

    /// Waits until `services` have processed `lines`, stops them, and asserts that the committed
    /// events equal the output of `replay`. Returns that output.
    #[track_caller]
    pub fn assert_output_matches_replay(
        &self,
        services: impl IntoIterator<Item = Service>,
        lines: &[InputLine],
    ) -> Vec<Value> {
        let expected = self.compute_expected_events(&self.model, lines);
        let services = Vec::from_iter(services);
        wait_until("zero consumer lag", || self.fetch_lag() == 0);
        for service in services {
            service.assert_records_add_up();
            service.stop();
        }
        assert_same_events(&self.wait_for_events(0), &expected);
        expected
    }

    /// Returns the number of offsets in the readings topic that the group has not committed.
    pub fn fetch_lag(&self) -> i64 {
        let mut config = self.build_client_config();
        config.set("group.id", &self.prefix).set("enable.auto.commit", "false");
        let consumer: BaseConsumer =
            config.set("isolation.level", "read_uncommitted").create().unwrap();
        let topic = self.format_topic("readings");
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&topic, 0, self.fetch_partition_count("readings") - 1);
        let committed = wait_for("the group's offsets", || {
            consumer.committed_offsets(partitions.clone(), TEST_TIMEOUT).ok()
        });
        let fetch_partition_lag = |partition: &TopicPartitionListElem<'_>| {
            let (_, end_offset) = wait_for("the high watermark", || {
                consumer.fetch_watermarks(&topic, partition.partition(), TEST_TIMEOUT).ok()
            });
            end_offset - partition.offset().to_raw().unwrap().max(0)
        };
        committed.elements().iter().map(fetch_partition_lag).sum()
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
