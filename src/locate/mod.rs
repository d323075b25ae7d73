//! The `locate` role: turns records into positions, zone events and alerts.
//!
//! ```text
//! records --> engine --> position, zone and alert events
//!              ^   |
//!   AP         |   | AP statistics
//!   exclusions |   v
//!           AP monitor --> alert events, site health
//! ```
//!
//! The engine and the AP monitor do no I/O and read no clock. Their drivers, [`engine_driver`] and
//! [`monitor_driver`], connect them to the wall clock, the reloadable model and site, the shared
//! store and the metrics. Two runtimes call the same drivers:
//!
//! |             | [`embedded`]                   | [`kafka`]                                    |
//! |-------------|--------------------------------|----------------------------------------------|
//! | Input       | a queue from `ingest`          | the input topics                             |
//! | Output      | a call into `deliver`          | the output topics, exactly once              |
//! | Engines     | one                            | one per input partition                      |
//! | Phone state | a changelog in the event log   | a changelog topic                            |
//! | AP monitor  | on the engine's thread         | on one elected instance                      |
//! | Watermark   | the last request's arrival     | derived from the group's committed offsets   |
//!
//! Both follow one cycle: process a batch of records, advance the watermark, drain the output,
//! commit it, and only then publish the batch's metrics.
//!
//! The *watermark* here is a wall time before which every record that was sent has been processed.
//! Inactivity timers fire against it rather than the current time, so that a backlog is not
//! mistaken for a phone or an AP that has stopped transmitting.

mod corrupt_state;
mod embedded;
mod engine_driver;
mod kafka;
mod monitor_driver;
mod panic_guard;
mod pending_metrics;

use anyhow::Result;

pub use self::embedded::{LocateRequest, RequestSender};
use crate::deliver::EngineCommitter;
use crate::role::RoleContext;

/// Starts the role's threads. In embedded mode, output goes to `committer`, and the result is the
/// engine's input queue. On Kafka, both are `None`.
pub fn start(
    context: &mut RoleContext,
    committer: Option<EngineCommitter>,
) -> Result<Option<RequestSender>> {
    match committer {
        Some(committer) => embedded::start(context, committer).map(Some),
        None => {
            kafka::start(context);
            Ok(None)
        }
    }
}
