//! The Kafka transport: clients, topics, offsets and deployment setup, with no logic of any role.

mod admin;
pub mod changelog;
pub mod client;
pub mod consumer;
pub mod deadline;
mod deployment;
mod lag;
pub mod listener;
mod logging;
pub mod offsets;
pub mod poll;
pub mod shared_store;
mod topic_spec;
pub mod topics;
pub mod transaction;

use std::net::SocketAddr;

use anyhow::Result;

pub use self::admin::Admin;
pub use self::client::ClientFactory;
use self::lag::LagMonitor;
pub use self::lag::run_lag_monitor;
pub use self::logging::LoggingContext;
pub use self::topics::Topics;
use crate::config::{Config, KafkaConfig};

/// A Kafka cluster whose topics exist and whose deployment record matches this instance.
pub struct Cluster {
    pub config: KafkaConfig,
    pub clients: ClientFactory,
    pub topics: Topics,
    /// The number of readings partitions over which phones are hashed. It is fixed when the
    /// deployment is created. Records in partitions that are added later are forwarded.
    pub key_partition_count: u32,
    /// Unique among the instances of all deployments.
    pub instance_id: String,
    lag_monitor: LagMonitor,
}

impl Cluster {
    /// Creates any missing topics. The HTTP `address` is part of the default instance name.
    pub fn connect(config: &Config, key_fingerprint: &str, address: SocketAddr) -> Result<Self> {
        let instance_name = match &config.kafka.instance {
            Some(name) => name.clone(),
            None => format!("{}-{address}", hostname::get()?.display()),
        };
        let clients = ClientFactory::new(&config.kafka)?;
        let key_partition_count =
            Admin::connect(config, &clients)?.prepare_deployment(key_fingerprint)?;
        Ok(Self {
            config: config.kafka.clone(),
            clients,
            topics: Topics::new(&config.kafka)?,
            key_partition_count,
            instance_id: format!("{}-{instance_name}", config.kafka.prefix),
            lag_monitor: LagMonitor::default(),
        })
    }
}
