//! The deployment record: the settings on which all instances must agree.
//!
//! It is the first record of the deployment topic. If several instances start a new deployment at
//! once, each appends a proposal, and the log's order decides which one applies.

use anyhow::{Context, Result};
use rdkafka::Message;
use rdkafka::producer::{BaseRecord, Producer};
use serde::{Deserialize, Serialize};

use super::changelog;
use super::client::{ClientFactory, REQUEST_TIMEOUT};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Deployment {
    format: u32,
    /// The fingerprint of the pseudonym key.
    pub key_fingerprint: String,
    /// The number of partitions over which phones are hashed.
    #[serde(rename = "homes")]
    pub key_partition_count: u32,
}

impl Deployment {
    pub fn new(key_fingerprint: &str, key_partition_count: u32) -> Self {
        Self {
            format: FORMAT_VERSION,
            key_fingerprint: key_fingerprint.into(),
            key_partition_count,
        }
    }

    /// Returns `None` if `topic` is empty.
    pub fn read(clients: &ClientFactory, topic: &str) -> Result<Option<Self>> {
        let mut first_payload = None;
        changelog::read_topic_with_retries(clients, topic, REQUEST_TIMEOUT, |message| {
            first_payload.get_or_insert_with(|| message.payload().unwrap_or_default().to_vec());
        })?;
        let Some(json) = first_payload else { return Ok(None) };
        Self::parse(&json).map(Some).with_context(|| {
            format!(
                "the first record of topic {topic} is not a deployment record of format \
                 {FORMAT_VERSION}; upgrade rssentry, or change kafka.prefix"
            )
        })
    }

    /// Appends this record to `topic`, and returns the first one, which may be another instance's.
    pub fn propose(&self, clients: &ClientFactory, topic: &str) -> Result<Self> {
        let producer = clients.create_producer(None)?;
        let json = serde_json::to_vec(self)?;
        let record = BaseRecord::to(topic).partition(0).key("deployment").payload(&json);
        producer.send(record).map_err(|(error, _)| error)?;
        let describe_failure = || format!("cannot write to topic {topic}; check this user's ACLs");
        producer.flush(REQUEST_TIMEOUT).with_context(describe_failure)?;
        Self::read(clients, topic)?.with_context(describe_failure)
    }

    fn parse(json: &[u8]) -> Option<Self> {
        let deployment: Self = serde_json::from_slice(json).ok()?;
        (deployment.format == FORMAT_VERSION && deployment.key_partition_count > 0)
            .then_some(deployment)
    }
}
