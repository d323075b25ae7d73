//! Tests of the `ingest` role and of `rssentry capture`.

mod authentication;
mod capture;
mod cloned_aps;
mod harness;
mod kafka;
mod limits;
mod misconfiguration;
mod pace;
mod parsers;
mod payloads;
mod tap;
