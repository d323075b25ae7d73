//! Startup checks: connects to the brokers, creates missing topics, and verifies that this instance
//! is compatible with the deployment.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backon::{BlockingRetryable, ConstantBuilder};
use itertools::Itertools;
use pollster::block_on;
use rdkafka::admin::{
    AdminOptions, NewTopic, OwnedResourceSpecifier, ResourceSpecifier, TopicReplication,
};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::Metadata;

use super::client::{
    ClientFactory, KafkaConsumer, REQUEST_TIMEOUT, RETRY_INTERVAL, close_in_background,
    drain_client_events, retry_until_timeout,
};
use super::deployment::Deployment;
use super::listener::ClientError;
use super::topic_spec::{TopicSettings, TopicSpec, list_topic_specs};
use super::topics::Topics;
use crate::config::Config;

/// Short, so that a TLS or SASL error is reported without waiting for [`REQUEST_TIMEOUT`].
const CONNECT_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const TOPIC_CREATION_TIMEOUT: Duration = Duration::from_secs(30);
const REPLICATION_FACTOR_HINT: &str =
    "set kafka.replication_factor to at most the number of live brokers";
const MAX_DEFAULT_REPLICATION_FACTOR: usize = 3;

pub struct Admin<'a> {
    config: &'a Config,
    clients: &'a ClientFactory,
    topics: Topics,
    metadata_client: KafkaConsumer,
    metadata: Metadata,
}

impl<'a> Admin<'a> {
    pub fn connect(config: &'a Config, clients: &'a ClientFactory) -> Result<Self> {
        let topics = Topics::new(&config.kafka)?;
        let metadata_client = clients.create_offset_client()?;
        let metadata = fetch_first_metadata(&metadata_client).map_err(|error| {
            let brokers = config.kafka.brokers.as_deref().unwrap_or_default();
            let hint = find_security_hint(&error)
                .unwrap_or("check the address, and whether the broker requires TLS or SASL");
            anyhow!("cannot reach Kafka at {brokers} ({}); {hint}", error.reason)
        })?;
        clients.validate_producer_options()?;
        Ok(Self { config, clients, topics, metadata_client, metadata })
    }

    /// A dry run of [`Self::prepare_deployment`]. Returns the topics that it would create.
    pub fn check_deployment(&self, key_fingerprint: Option<&str>) -> Result<Vec<&str>> {
        self.check_prerequisites()?;
        self.check_topic_settings()?;
        if self.topic_exists(&self.topics.deployment)
            && let Some(deployment) = Deployment::read(self.clients, &self.topics.deployment)?
        {
            self.check_compatibility(&deployment, key_fingerprint)?;
        } else {
            self.check_key_partitions(self.get_planned_partition_count(&self.topics.phone_state))?;
        }
        Ok(self.list_missing_topics().into_iter().map(|topic| topic.name).collect())
    }

    /// Creates the missing topics and the deployment record. Returns the key partition count.
    pub fn prepare_deployment(mut self, key_fingerprint: &str) -> Result<u32> {
        self.check_prerequisites()?;
        self.create_missing_topics()?;
        self.check_topic_settings()?;
        let topic = &self.topics.deployment;
        let deployment = match Deployment::read(self.clients, topic)? {
            Some(deployment) => deployment,
            None => {
                let key_partition_count = self
                    .get_partition_count(&self.topics.phone_state)
                    .expect("all missing topics were created");
                self.check_key_partitions(key_partition_count)?;
                Deployment::new(key_fingerprint, key_partition_count)
                    .propose(self.clients, topic)?
            }
        };
        self.check_compatibility(&deployment, Some(key_fingerprint))?;
        close_in_background(self.metadata_client);
        Ok(deployment.key_partition_count)
    }

    /// Checks that the extra inputs exist, and that there are enough brokers to create topics.
    fn check_prerequisites(&self) -> Result<()> {
        let kafka = &self.config.kafka;
        for topic in &kafka.extra_inputs {
            ensure!(
                self.topic_exists(topic),
                "cannot find topic {topic} of kafka.extra_inputs; \
                 check its spelling and this user's ACLs, or create it"
            );
        }
        let broker_count = self.metadata.brokers().len();
        let has_enough_brokers =
            kafka.replication_factor.is_none_or(|factor| usize::from(factor) <= broker_count);
        ensure!(
            has_enough_brokers || self.list_missing_topics().is_empty(),
            "{REPLICATION_FACTOR_HINT}, which is {broker_count}"
        );
        Ok(())
    }

    fn check_compatibility(
        &self,
        deployment: &Deployment,
        key_fingerprint: Option<&str>,
    ) -> Result<()> {
        ensure!(
            key_fingerprint == Some(&deployment.key_fingerprint),
            "this deployment uses a different pseudonym key, with fingerprint {}; \
             copy pseudonym.key from the data directory of another instance to {}. \
             If that key is lost, {}",
            deployment.key_fingerprint,
            self.config.key_file()?.display(),
            self.format_reset_hint(),
        );
        self.check_key_partitions(deployment.key_partition_count)
    }

    /// Checks the partition counts of the readings topic and its changelog.
    fn check_key_partitions(&self, key_partition_count: u32) -> Result<()> {
        let changelog = &self.topics.phone_state;
        for topic in [self.topics.readings(), changelog] {
            let partition_count = self.get_planned_partition_count(topic);
            ensure!(
                partition_count >= key_partition_count,
                "topic {topic} has {partition_count} partitions, but phones are hashed over \
                 {key_partition_count}; add partitions, or {}",
                self.format_reset_hint()
            );
        }
        Ok(())
    }

    /// Fails with one line for each setting of an existing topic that must change.
    fn check_topic_settings(&self) -> Result<()> {
        let specs =
            self.list_topic_specs().filter(|spec| self.topic_exists(spec.name)).collect_vec();
        if specs.is_empty() {
            return Ok(());
        }
        let all_settings = retry_until_timeout(|| self.fetch_topic_settings(&specs))?;
        let key_partition_count = self.get_planned_partition_count(&self.topics.phone_state);
        let readings_count = self.get_planned_partition_count(self.topics.readings());
        if readings_count > key_partition_count {
            tracing::warn!(
                "phones are hashed over only {key_partition_count} of the {readings_count} \
                 partitions of {}; to use all, {}",
                self.topics.readings(),
                self.format_reset_hint()
            );
        }
        let mut error_lines = Vec::new();
        for (spec, settings) in specs.iter().zip(&all_settings) {
            let format_line = |text| format!("topic {} {text}", spec.name);
            error_lines.extend(spec.list_errors(settings).into_iter().map(format_line));
            for warning in spec.list_warnings(settings) {
                tracing::warn!("{}", format_line(warning));
            }
        }
        ensure!(
            error_lines.is_empty(),
            "these topic settings would lose or repeat data:\n  {}",
            error_lines.join("\n  ")
        );
        Ok(())
    }

    fn format_reset_hint(&self) -> String {
        let Topics { phone_state, deployment, .. } = &self.topics;
        format!(
            "stop every instance and delete the topics {phone_state} and {deployment}, \
             which discards all phone state"
        )
    }

    fn topic_exists(&self, name: &str) -> bool {
        self.get_partition_count(name).is_some()
    }

    /// Returns `None` if the topic does not exist or is not visible to this user.
    fn get_partition_count(&self, name: &str) -> Option<u32> {
        let topic = self.metadata.topics().iter().find(|topic| topic.name() == name)?;
        Some(topic.partitions().len() as u32).filter(|&count| count > 0)
    }

    /// Returns the partition count that the readings topic or its changelog has, or will be created
    /// with. A new changelog matches the readings topic.
    fn get_planned_partition_count(&self, name: &str) -> u32 {
        self.get_partition_count(name)
            .or_else(|| self.get_partition_count(self.topics.readings()))
            .unwrap_or(self.config.kafka.partitions)
    }

    fn list_topic_specs(&self) -> impl Iterator<Item = TopicSpec<'_>> {
        let key_partition_count = self.get_planned_partition_count(&self.topics.phone_state);
        list_topic_specs(&self.topics, self.config, key_partition_count).into_iter()
    }

    fn list_missing_topics(&self) -> Vec<TopicSpec<'_>> {
        self.list_topic_specs().filter(|spec| !self.topic_exists(spec.name)).collect()
    }

    /// Repeats until every topic is in the metadata, which is updated asynchronously.
    fn create_missing_topics(&mut self) -> Result<()> {
        let deadline = Instant::now() + TOPIC_CREATION_TIMEOUT;
        loop {
            let missing_topics = self.list_missing_topics();
            let Some(first_missing) = missing_topics.first() else { return Ok(()) };
            ensure!(
                Instant::now() < deadline,
                "topic {} is not visible after {TOPIC_CREATION_TIMEOUT:?}; check this user's ACLs",
                first_missing.name
            );
            self.create_topics(&missing_topics)?;
            thread::sleep(RETRY_INTERVAL);
            self.metadata = self.metadata_client.fetch_metadata(None, REQUEST_TIMEOUT)?;
        }
    }

    fn create_topics(&self, specs: &[TopicSpec<'_>]) -> Result<()> {
        let default_factor = self.metadata.brokers().len().min(MAX_DEFAULT_REPLICATION_FACTOR);
        let factor = self.config.kafka.replication_factor.map_or(default_factor, usize::from);
        let configs = specs.iter().map(|spec| spec.build_config(factor)).collect_vec();
        let topics = specs.iter().zip(&configs).map(|(spec, config)| NewTopic {
            name: spec.name,
            num_partitions: spec.get_partition_count() as i32,
            replication: TopicReplication::Fixed(factor as i32),
            config: config.iter().map(|(key, value)| (*key, value.as_str())).collect(),
        });
        let topics = topics.collect_vec();
        let admin_client = self.clients.create_admin_client()?;
        for result in block_on(admin_client.create_topics(&topics, &build_admin_options()))? {
            match result {
                Ok(name) => tracing::info!("created topic {name} with replication factor {factor}"),
                // Another instance may be creating the topics too.
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err((name, code @ RDKafkaErrorCode::InvalidReplicationFactor)) => {
                    bail!("cannot create topic {name} ({code}); {REPLICATION_FACTOR_HINT}")
                }
                Err((name, code)) => bail!(
                    "cannot create topic {name} ({code}); \
                     create it manually, or allow this user to create topics"
                ),
            }
        }
        close_in_background(admin_client);
        Ok(())
    }

    /// Returns the settings in the order of `specs`, whose topics must exist.
    fn fetch_topic_settings(&self, specs: &[TopicSpec<'_>]) -> Result<Vec<TopicSettings>> {
        let admin_client = self.clients.create_admin_client()?;
        let resources = specs.iter().map(|spec| ResourceSpecifier::Topic(spec.name)).collect_vec();
        let results = block_on(admin_client.describe_configs(&resources, &build_admin_options()))
            .context("cannot describe the topics")?;
        close_in_background(admin_client);
        let parse_settings = |name: &str| {
            let specifier = OwnedResourceSpecifier::Topic(name.into());
            let config = results.iter().flatten().find(|config| config.specifier == specifier)?;
            let get_value = |key| config.get(key)?.value.clone();
            Some(TopicSettings {
                partition_count: self.get_partition_count(name)?,
                cleanup_policy: get_value("cleanup.policy")?,
                retention_ms: get_value("retention.ms")?.parse().ok()?,
                // Some hosted brokers do not report it.
                retention_bytes: get_value("retention.bytes")
                    .map_or(Ok(-1), |it| it.parse())
                    .ok()?,
            })
        };
        specs
            .iter()
            .map(|&TopicSpec { name, .. }| {
                parse_settings(name).with_context(|| {
                    format!("cannot describe topic {name}; check this user's ACLs")
                })
            })
            .collect()
    }
}

/// Retries for up to [`REQUEST_TIMEOUT`], except after a TLS or SASL error.
fn fetch_first_metadata(client: &KafkaConsumer) -> Result<Metadata, ClientError> {
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    let fetch_metadata = || {
        client.fetch_metadata(None, CONNECT_ATTEMPT_TIMEOUT).map_err(|error| {
            // The request's own error is generic. The cause arrives through the error callback.
            drain_client_events(client);
            client.context().last_error().unwrap_or_else(|| ClientError {
                code: RDKafkaErrorCode::Unknown,
                reason: error.to_string(),
            })
        })
    };
    fetch_metadata
        .retry(ConstantBuilder::new().with_delay(Duration::ZERO).without_max_times())
        .when(|error| find_security_hint(error).is_none() && Instant::now() < deadline)
        .call()
}

/// Returns the settings to check if `error` is a TLS or SASL error.
fn find_security_hint(error: &ClientError) -> Option<&'static str> {
    match error.code {
        RDKafkaErrorCode::Authentication => Some("check [kafka.sasl] and the password"),
        RDKafkaErrorCode::SSL => Some("check [kafka.tls]"),
        _ => None,
    }
}

fn build_admin_options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(2 * REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT))
}
