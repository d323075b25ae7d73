//! Delivery to real receivers: Mosquitto, Alertmanager, and webhook and syslog servers.

mod alert_test_command;
mod alertmanager;
mod embedded;
pub mod harness;
mod mqtt;
mod proxy;
mod syslog;
mod webhook;
