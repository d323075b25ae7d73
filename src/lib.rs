//! Indoor positions from Wi-Fi signal readings that an attacker cannot move.
//!
//! The library exists for the `rssentry` binary, its tests and its benchmarks. The supported
//! interfaces are the command line, the wire format and the HTTP API.

pub mod ap_monitor;
mod atomic_file;
pub mod cli;
mod config;
mod console;
mod deliver;
pub mod engine;
pub mod eval;
mod http;
pub mod ingest;
mod kafka;
mod locate;
pub mod model;
mod role;
pub mod runtime;
mod service;
pub mod sim;
pub mod site;
mod stats;
mod sync;
mod telemetry;
mod toml_file;
pub mod train;
pub mod wire;
