//! The composition root of `run`: opens the shared resources and starts the configured roles.

mod openapi;
#[cfg(test)]
mod panic_tests;
mod state_directory;
mod supervisor;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;

pub use self::openapi::build_openapi_document;
use self::state_directory::StateDirectory;
pub use self::supervisor::run;
use crate::config::{Config, Role};
use crate::kafka::{self, Cluster};
use crate::role::RoleContext;
use crate::runtime::{Pseudonymizer, ReloadableAssets, Runtime, Secret, SharedStore, sqlite};
use crate::telemetry::StorageFile;
use crate::{console, deliver, http, ingest, locate};

/// The running roles.
struct Service {
    context: RoleContext,
    _state_directory: StateDirectory,
}

impl Service {
    fn start(config: Config, assets: ReloadableAssets, address: SocketAddr) -> Result<Self> {
        let pseudonym_key = Secret::read_or_create(&config.key_file()?)?;
        let key_fingerprint = Pseudonymizer::new(&pseudonym_key).key_fingerprint();
        let connect = || Cluster::connect(&config, &key_fingerprint, address);
        let cluster = config.kafka.brokers.is_some().then(connect).transpose()?.map(Arc::new);
        let state_directory = StateDirectory::open(&config, cluster.as_deref(), address)?;
        let state_dir = state_directory.path.clone();
        let (shared_store, store_follower) = match &cluster {
            Some(cluster) => {
                let (store, follower) = kafka::shared_store::open_shared_store(cluster)?;
                (store, Some(follower))
            }
            None => {
                let path = state_dir.join(StorageFile::SharedStore.name());
                (SharedStore::open_sqlite(&path)?, None)
            }
        };
        let runtime = Runtime::new(&config, assets, &pseudonym_key, shared_store)?;
        let mut context = RoleContext::new(config, runtime, cluster, address, state_dir)?;
        if let Some((follower, cluster)) = store_follower.zip(context.cluster.clone()) {
            let monitored_cluster = Arc::clone(&cluster);
            context.spawn(move |runtime| kafka::run_lag_monitor(&monitored_cluster, runtime));
            context.spawn(move |runtime| follower.run(&cluster, runtime));
        }
        start_roles(&mut context)
            .map_err(|error| sqlite::explain_corruption(error, &context.state_dir))?;
        Ok(Self { context, _state_directory: state_directory })
    }
}

/// Starts the roles against the flow of data, so that each one's consumer already exists. In
/// embedded mode they are connected by queues, and otherwise by Kafka topics.
fn start_roles(context: &mut RoleContext) -> Result<()> {
    context.add_routes(context.authorizer.allow_public(http::build_probe_routes(&context.runtime)));
    let mut engine_committer = None;
    if context.config.has_role(Role::Deliver) {
        engine_committer = deliver::start(context)?;
        console::start(context);
    }
    let mut engine_queue = None;
    if context.config.has_role(Role::Locate) {
        engine_queue = locate::start(context, engine_committer)?;
    }
    if context.config.has_role(Role::Ingest) {
        ingest::start(context, engine_queue)?;
    }
    Ok(())
}
