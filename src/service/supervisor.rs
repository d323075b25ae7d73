//! Serves HTTP and handles signals while the roles run, and then shuts everything down in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::timeout;

use super::Service;
use crate::config::Config;
use crate::http::server;
use crate::role::RoleContext;
use crate::runtime::{ReloadableAssets, sqlite};

/// For the roles' threads to exit. Kubernetes kills a pod 30 s after SIGTERM by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// For clients to read their last responses and events.
const CONNECTION_CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs the service until SIGTERM, SIGINT or a failure. `extend` may add routes and threads after
/// the roles have started.
pub fn run(config: Config, extend: impl FnOnce(&mut RoleContext) -> Result<()>) -> Result<()> {
    let executor = tokio::runtime::Runtime::new()?;
    let result = executor.block_on(supervise_service(config, extend));
    // A thread that exceeded `DRAIN_TIMEOUT` must not block the exit.
    executor.shutdown_background();
    result
}

async fn supervise_service(
    config: Config,
    extend: impl FnOnce(&mut RoleContext) -> Result<()>,
) -> Result<()> {
    let mut signals = Signals::register()?;
    let assets = ReloadableAssets::load(&config)?;
    let listener = TcpListener::bind(config.listen).await.with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", config.listen)
    })?;
    let mut service = block_in_place(|| {
        let mut service = Service::start(config, assets, listener.local_addr()?)?;
        extend(&mut service.context).map(|()| service)
    })?;
    let context = &mut service.context;

    let (close_sender, close_receiver) = oneshot::channel::<()>();
    let routes = context.take_routes();
    let http = &context.config.http;
    let server = tokio::spawn(server::serve_connections(listener, routes, http, close_receiver)?);
    tracing::info!("listening on {}://{}", http.scheme(), context.address);

    let run_result = wait_for_shutdown(context, &mut signals).await;
    tracing::info!("draining");
    context.runtime.request_stop();
    let result = run_result.and(join_threads(context).await);
    result.map_err(|error| sqlite::explain_corruption(error, &context.state_dir))?;
    drop(close_sender);
    timeout(CONNECTION_CLOSE_TIMEOUT, server).await.ok();
    tracing::info!("stopped");
    Ok(())
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn register() -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }
}

/// Applies site edits and reloads on SIGHUP, until a signal or a thread ends the service.
async fn wait_for_shutdown(context: &mut RoleContext, signals: &mut Signals) -> Result<()> {
    let runtime = Arc::clone(&context.runtime);
    let mut site_edits = ReloadableAssets::subscribe_site_edits(&runtime.shared_store);
    site_edits.mark_changed();
    loop {
        tokio::select! {
            Some(result) = context.join_next_thread() => {
                if result.is_err() || runtime.is_stopping() {
                    return result;
                }
            }
            _ = site_edits.changed() => runtime.apply_site_edits(),
            _ = signals.hangup.recv() => {
                let runtime = Arc::clone(&runtime);
                spawn_blocking(move || runtime.reload_assets()).await?;
            }
            _ = signals.terminate.recv() => return Ok(()),
            _ = signals.interrupt.recv() => return Ok(()),
        }
    }
}

/// Waits up to [`DRAIN_TIMEOUT`] for all threads, and returns the first error.
async fn join_threads(context: &mut RoleContext) -> Result<()> {
    let mut first_error = Ok(());
    let join_all = async {
        while let Some(result) = context.join_next_thread().await {
            if first_error.is_ok() {
                first_error = result;
            }
        }
    };
    let joined = timeout(DRAIN_TIMEOUT, join_all).await;
    first_error?;
    joined.with_context(|| format!("threads are still running {DRAIN_TIMEOUT:?} after the stop"))
}
