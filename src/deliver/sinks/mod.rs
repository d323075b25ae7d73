//! Sends zone events and alerts to external systems.
//!
//! Each configured sink has one thread, its [`worker`], which runs this pipeline:
//!
//! ```text
//! event log -> notifier/ -> outbox/ -> enricher.rs -> format/ -> transport/ -> receiver
//! ```
//!
//! The [`notifier`] decides which alerts the receiver gets; zone events bypass it. A message stays
//! in the [`outbox`] until the [`transport`] confirms its delivery. The state of both is saved as a
//! [`checkpoint`] in the shared store.
//!
//! To add a sink type:
//! 1. Add a variant to `config::sinks::SinkType`, with its URL schemes and settings.
//! 2. Implement `Transport` in a new module of [`transport`], and add it to `create_transport`.
//!
//! To add a payload format, add a variant to `config::sinks::Format` and a module in [`format`].
//! A new alert kind needs a description and its ATT&CK techniques in `format/fields.rs`.

mod backoff;
mod checkpoint;
mod enricher;
mod format;
mod message;
mod metrics;
mod notification;
mod notifier;
mod outbox;
mod test_messages;
mod transport;
mod worker;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use tokio::sync::watch;

use self::metrics::SinkMetricFamilies;
pub use self::test_messages::send_test_messages;
use self::transport::{Transport, create_transport};
use self::worker::SinkWorker;
use crate::config::sinks::SinksConfig;
use crate::deliver::ErasedPhones;
use crate::deliver::event_log::EventLog;
use crate::role::RoleContext;

/// Spawns a worker thread for each configured sink.
pub fn start(
    context: &mut RoleContext,
    event_log: &dyn EventLog,
    erased_phones: &watch::Receiver<ErasedPhones>,
) -> Result<()> {
    let metric_families = SinkMetricFamilies::register(&context.runtime.metrics)?;
    let transports = create_transports(&context.config.sinks)?;
    let names: Vec<_> = transports.keys().cloned().collect();
    if names.is_empty() {
        // A family is exported only if it has a series. Prometheus treats an empty label as absent.
        metric_families.for_sink("");
    }
    let cursors = event_log.open_cursors(&names)?;
    for ((name, transport), cursor) in transports.into_iter().zip(cursors) {
        let config = context.config.clone();
        let metrics = metric_families.for_sink(&name);
        let erased_phones = erased_phones.clone();
        let heartbeat = context.runtime.health.register_heartbeat();
        context.spawn(move |runtime| {
            SinkWorker::new(&name, &config, runtime, cursor, transport, metrics, erased_phones)
                .run(&heartbeat);
            Ok(())
        });
    }
    Ok(())
}

/// Loads each sink's secrets and certificates, without opening a connection.
pub fn create_transports(sinks: &SinksConfig) -> Result<BTreeMap<String, Box<dyn Transport>>> {
    let create_entry = |(name, sink): (&String, _)| {
        let transport = create_transport(sink).with_context(|| format!("in [sinks.{name}]"))?;
        Ok((name.clone(), transport))
    };
    sinks.0.iter().map(create_entry).collect()
}
