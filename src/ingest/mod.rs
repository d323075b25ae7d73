//! The `ingest` role: receives readings from controllers, scanners and captures.
//!
//! ```text
//! http/ or udp.rs -> vendors/ -> feed/ -> writer/ -> the embedded engine, or Kafka
//! (listener)         (parser)    (deduplication and metrics)
//! ```
//!
//! [`capture`] parses pcap streams for `rssentry capture`, which posts them to the JSON feed.
//!
//! To add a feed:
//! 1. Add its config table in `config::feeds`.
//! 2. Add a module in [`vendors`] that parses one message into a [`RecordBatch`], and list its name
//!    in `vendors::VENDOR_NAMES`. That creates its secret file and its metric series.
//! 3. Add its route in `http/routes.rs` and `openapi.rs`, or its own listener beside `udp.rs`.

mod batch;
mod blocking;
pub mod capture;
mod error;
mod feed;
mod http;
mod openapi;
pub(crate) mod secrets;
mod tap;
mod udp;
pub mod vendors;
mod writer;

use std::sync::Arc;

use anyhow::Result;

pub use self::batch::{FeedReading, RecordBatch, Transmitter};
pub use self::error::IngestError;
use self::feed::FeedFactory;
pub(crate) use self::openapi::describe_operations;
use self::tap::TapRegistry;
use self::writer::RecordWriter;
use crate::http::TokenRole;
use crate::locate::RequestSender;
use crate::role::RoleContext;

/// Starts the role. `engine_queue` is the input of the embedded engine, if this process runs one.
pub(crate) fn start(context: &mut RoleContext, engine_queue: Option<RequestSender>) -> Result<()> {
    let taps = Arc::new(TapRegistry::new(context)?);
    let writer = RecordWriter::new(context, engine_queue, Arc::clone(&taps))?;
    let feeds = FeedFactory::new(writer, &context.runtime.metrics)?;
    context.add_routes(context.authorizer.require_role(TokenRole::Admin, tap::build_routes(taps)));
    context.add_routes(http::build_routes(context, &feeds)?);
    udp::start_aruba_listener(context, &feeds)
}
