//! What a role needs from the service that runs it.

use std::mem;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::http::Authorizer;
use crate::http::client::to_local_address;
use crate::kafka::Cluster;
use crate::runtime::Runtime;

/// The resources that all roles share, and the routes and threads that they have added.
pub struct RoleContext {
    pub config: Arc<Config>,
    pub runtime: Arc<Runtime>,
    /// `None` in embedded mode.
    pub cluster: Option<Arc<Cluster>>,
    pub authorizer: Authorizer,
    /// The address that the HTTP listener is bound to.
    pub address: SocketAddr,
    /// The directory for files that only this instance uses.
    pub state_dir: PathBuf,
    routes: Router,
    threads: JoinSet<Result<()>>,
}

impl RoleContext {
    pub fn new(
        config: Config,
        runtime: Runtime,
        cluster: Option<Arc<Cluster>>,
        address: SocketAddr,
        state_dir: PathBuf,
    ) -> Result<Self> {
        let runtime = Arc::new(runtime);
        Ok(Self {
            authorizer: Authorizer::new(&config, &runtime, address)?,
            config: Arc::new(config),
            runtime,
            cluster,
            address,
            state_dir,
            routes: Router::new(),
            threads: JoinSet::new(),
        })
    }

    /// Returns the base URL at which a client on this host reaches the service.
    pub fn format_local_url(&self) -> String {
        format!("{}://{}", self.config.http.scheme(), to_local_address(self.address))
    }

    /// The caller must already have wrapped `routes` with [`Self::authorizer`].
    pub fn add_routes(&mut self, routes: Router) {
        self.routes = self.take_routes().merge(routes);
    }

    /// Runs `work` on a thread of its own. It must return soon after [`Runtime::is_stopping`]
    /// becomes true. If it fails or panics, the whole service stops.
    pub fn spawn(&mut self, work: impl FnOnce(&Runtime) -> Result<()> + Send + 'static) {
        let runtime = Arc::clone(&self.runtime);
        self.threads.spawn_blocking(move || work(&runtime));
    }

    /// Removes and returns the routes added so far.
    pub fn take_routes(&mut self) -> Router {
        mem::take(&mut self.routes)
    }

    /// Waits for the next thread to exit, and returns its result. `None` if no thread is running.
    pub async fn join_next_thread(&mut self) -> Option<Result<()>> {
        Some(self.threads.join_next().await?.unwrap_or_else(|panic| Err(panic.into())))
    }
}
