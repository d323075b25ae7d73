//! The state that all threads of `run` share, in embedded mode and on Kafka.

pub(crate) mod assets;
pub(crate) mod erasures;
mod pseudonym;
pub(crate) mod quarantine;
mod secret;
pub(crate) mod shared_store;
mod site_health;
pub(crate) mod sqlite;
pub(crate) mod token_cipher;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

pub(crate) use self::assets::ReloadableAssets;
pub use self::pseudonym::Pseudonymizer;
use self::quarantine::Quarantine;
pub use self::secret::Secret;
pub(crate) use self::shared_store::SharedStore;
use self::token_cipher::TokenCipher;
use crate::config::Config;
use crate::engine::{Settings, WallTime};
use crate::site::BssidTable;
use crate::telemetry::{Health, Metrics, StorageHealth};

const STOP_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Runtime {
    pub engine_settings: Settings,
    pub pseudonyms: Pseudonymizer,
    pub cipher: TokenCipher,
    pub metrics: Metrics,
    pub health: Health,
    pub storage: StorageHealth,
    pub assets: ReloadableAssets,
    pub shared_store: SharedStore,
    pub quarantine: Mutex<Quarantine>,
    /// The addresses of the site's APs, with their pseudonyms.
    bssids: watch::Sender<Arc<BssidTable>>,
    stopping: AtomicBool,
}

impl Runtime {
    pub fn new(
        config: &Config,
        assets: ReloadableAssets,
        pseudonym_key: &Secret,
        shared_store: SharedStore,
    ) -> Result<Self> {
        let pseudonyms = Pseudonymizer::new(pseudonym_key);
        let metrics = Metrics::new()?;
        metrics.phone_limit.set(config.engine.max_phones.try_into()?);
        assets.apply_site_edits(&shared_store, &pseudonyms);
        assets.log_mismatches();
        Ok(Self {
            bssids: watch::Sender::new(build_bssid_table(&assets, &pseudonyms)),
            engine_settings: config.engine,
            pseudonyms,
            cipher: TokenCipher::new(pseudonym_key),
            storage: StorageHealth::register(&metrics)?,
            metrics,
            health: Health::default(),
            assets,
            shared_store,
            quarantine: Mutex::default(),
            stopping: AtomicBool::new(false),
        })
    }

    /// Reloads the model and the site file. Each engine switches to them before its next record.
    pub fn reload_assets(&self) {
        match self.assets.reload(&self.shared_store, &self.pseudonyms) {
            Ok(()) => {
                self.bssids.send_replace(build_bssid_table(&self.assets, &self.pseudonyms));
                self.metrics.models_loaded.inc();
                tracing::info!("reloaded the model and the site file");
            }
            Err(error) => {
                self.metrics.models_rejected.inc();
                tracing::error!("reload failed; keeping the previous model and site: {error:#}");
            }
        }
    }

    pub fn apply_site_edits(&self) {
        self.assets.apply_site_edits(&self.shared_store, &self.pseudonyms);
    }

    pub fn subscribe_bssids(&self) -> watch::Receiver<Arc<BssidTable>> {
        self.bssids.subscribe()
    }

    /// Asks every loop to finish its current batch and return.
    pub fn request_stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Sleeps for `duration`, or until at most [`STOP_POLL_INTERVAL`] after a stop is requested.
    pub fn sleep_unless_stopping(&self, duration: Duration) {
        let deadline = Instant::now() + duration;
        while let Some(remaining) =
            deadline.checked_duration_since(Instant::now()).filter(|_| !self.is_stopping())
        {
            std::thread::sleep(remaining.min(STOP_POLL_INTERVAL));
        }
    }
}

fn build_bssid_table(assets: &ReloadableAssets, pseudonyms: &Pseudonymizer) -> Arc<BssidTable> {
    BssidTable::new(&assets.get_site(), |text| pseudonyms.pseudonymize_text(text)).into()
}

pub(crate) fn get_wall_time() -> WallTime {
    WallTime(jiff::Timestamp::now().as_millisecond())
}
