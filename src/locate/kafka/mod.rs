//! The `locate` role on Kafka, with exactly-once semantics. The design follows Kafka Streams.
//!
//! Each [`worker`] thread is a member of the consumer group. Its [`task_manager`] has a [`task`]
//! for each assigned input partition. A task owns one engine, and buffers its output in memory.
//! Several times per second, the worker collects the output, the changelog records and the input
//! offsets of all its tasks into a [`commit_batch`]. Its [`committer`] writes that batch in one
//! transaction, while the worker processes the next.
//!
//! Nothing is produced outside a transaction. So the response to a revoked partition, or to any
//! error, is to drop the task with its uncommitted work. The next owner restores the changelog and
//! processes the same records again.
//!
//! Each instance runs two more threads. One computes the group's [`watermark`]. The other, the
//! [`monitor_worker`], runs the AP monitor if this instance is elected to.

mod commit_batch;
mod committer;
mod monitor_worker;
mod offset_backup;
mod task;
mod task_manager;
mod watermark;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use self::watermark::GroupWatermark;
use super::monitor_driver::MonitorGauges;
use crate::engine::state::StateDecodeError;
use crate::kafka::Cluster;
use crate::role::RoleContext;
use crate::runtime::Runtime;
use crate::telemetry::Heartbeat;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// What a thread can be waiting for, as `/readyz` names it.
mod dependency {
    pub const BROKERS: &str = "the brokers";
    pub const CONSUMER_GROUP: &str = "the consumer group";
    pub const RESTORE: &str = "a restore";
}

/// The resources of one thread. All but `heartbeat` are shared by the whole instance.
#[derive(Clone, Copy)]
struct ThreadContext<'a> {
    runtime: &'a Runtime,
    cluster: &'a Cluster,
    watermark: &'a GroupWatermark,
    heartbeat: &'a Heartbeat,
}

impl ThreadContext<'_> {
    /// Fails if the service is stopping, to end a long restore early.
    fn check_cancelled(self) -> Result<()> {
        anyhow::ensure!(!self.runtime.is_stopping(), "the service is stopping");
        Ok(())
    }

    /// Logs `error` once, unless it is fatal. Call it before dropping the clients, which can block.
    fn log_restart(self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<StateDecodeError>() || error.is::<Logged>() {
            return error;
        }
        if self.runtime.is_stopping() {
            tracing::warn!(
                "stopping with uncommitted work, which the next owner repeats: {error:#}"
            );
        } else {
            tracing::warn!("restarting from the last commit: {error:#}");
            self.runtime.metrics.reconnects.inc();
        }
        error.context(Logged)
    }
}

/// Marks an error that has been logged.
#[derive(Debug, thiserror::Error)]
#[error("the worker has failed")]
struct Logged;

pub fn start(role_context: &mut RoleContext) {
    let watermark = Arc::new(GroupWatermark::default());
    spawn_thread(role_context, &watermark, watermark::run);
    spawn_thread(role_context, &watermark, |context| {
        let transactional_id = format!("{}-watch", context.cluster.instance_id);
        let gauges = MonitorGauges::register(&context.runtime.metrics)?;
        run_with_restart(context, || monitor_worker::run(context, &transactional_id, &gauges))
    });
    for worker_index in 0..role_context.config.kafka.workers {
        spawn_thread(role_context, &watermark, move |context| {
            let transactional_id = format!("{}-{worker_index}", context.cluster.instance_id);
            run_with_restart(context, || worker::run(context, &transactional_id))
        });
    }
}

fn spawn_thread(
    role_context: &mut RoleContext,
    watermark: &Arc<GroupWatermark>,
    run: impl FnOnce(ThreadContext<'_>) -> Result<()> + Send + 'static,
) {
    let cluster = role_context.cluster.clone().expect("the service runs on Kafka");
    let watermark = Arc::clone(watermark);
    let heartbeat = role_context.runtime.health.register_heartbeat();
    role_context.spawn(move |runtime| {
        run(ThreadContext {
            runtime,
            cluster: &cluster,
            watermark: &watermark,
            heartbeat: &heartbeat,
        })
    });
}

/// Calls `run` until the service stops. Each call creates new clients and restores the committed
/// state, as a new process would. Only state from a newer version of rssentry is a fatal error.
fn run_with_restart(context: ThreadContext<'_>, run: impl Fn() -> Result<()>) -> Result<()> {
    while !context.runtime.is_stopping() {
        match run().map_err(|error| context.log_restart(error)) {
            Ok(()) => {}
            Err(error) if error.is::<StateDecodeError>() => return Err(error),
            Err(_) => context.runtime.sleep_unless_stopping(RESTART_DELAY),
        }
    }
    Ok(())
}
