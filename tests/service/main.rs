//! End-to-end tests of `rssentry run`: the built binary, over HTTP and against a real broker.
//!
//! The Kafka tests use the broker in `TEST_BROKERS`, or else the one that `make kafka` starts.

mod ap_monitor;
mod chaos;
mod compatibility;
mod config;
mod console;
#[path = "../common/data.rs"]
mod data;
mod deliver;
mod deploy;
mod embedded;
mod event_time;
mod feeds;
mod file_limits;
mod kafka;
mod kafka_recovery;
mod kafka_topics;
mod limits;
mod oauth;
mod own_site;
mod privacy;
mod real_data;
mod reload;
mod schemas;
mod security;
mod sinks;
mod support;
