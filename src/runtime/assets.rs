//! The current model and site. Both can be replaced while the service runs.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use itertools::Itertools;
use tokio::sync::watch;

use super::Pseudonymizer;
use super::shared_store::{KeyPrefix, SharedStore, Subscription};
use crate::config::Config;
use crate::model::Model;
use crate::site::{ExcludedDevice, Site, SurveyPoint, Zone};
use crate::sync::lock;

/// Zones edited through the API, by name. `None` hides the site file's zone of that name.
pub const ZONE_EDIT_KEYS: KeyPrefix<Option<Zone>> = KeyPrefix::new("zone/");
/// The same for survey points.
pub const POINT_EDIT_KEYS: KeyPrefix<Option<SurveyPoint>> = KeyPrefix::new("point/");
/// The same for excluded devices, by pseudonymized ID.
pub const DEVICE_EDIT_KEYS: KeyPrefix<Option<ExcludedDevice>> = KeyPrefix::new("excluded-device/");

pub struct ReloadableAssets {
    model: Option<LoadedModel>,
    site_file: Option<PathBuf>,
    /// The contents of `site_file`.
    unedited_site: Mutex<Site>,
    /// `unedited_site` with the shared store's edits applied.
    site: watch::Sender<Arc<Site>>,
}

struct LoadedModel {
    directory: PathBuf,
    current: watch::Sender<Arc<Model>>,
}

impl ReloadableAssets {
    pub fn load(config: &Config) -> Result<Self> {
        let model = match config.get_model_directory()? {
            Some(directory) => Some(LoadedModel {
                directory: directory.into(),
                current: watch::Sender::new(Model::load(directory)?.into()),
            }),
            None => None,
        };
        let site = Site::load(config.site.as_deref())?;
        Ok(Self {
            model,
            site_file: config.site.clone(),
            unedited_site: Mutex::new(site.clone()),
            site: watch::Sender::new(site.into()),
        })
    }

    /// Logs a warning for whatever the site refers to and the model lacks.
    pub fn log_mismatches(&self) {
        let Some(model) = &self.model else { return };
        for mismatch in model.current.borrow().find_site_mismatches(&self.site.borrow()) {
            tracing::warn!("{mismatch}");
        }
    }

    /// Always `Some` on an instance with the `locate` role.
    pub fn subscribe_model(&self) -> Option<watch::Receiver<Arc<Model>>> {
        self.model.as_ref().map(|model| model.current.subscribe())
    }

    /// The site includes the edits made through the API.
    pub fn get_site(&self) -> Arc<Site> {
        Arc::clone(&self.site.borrow())
    }

    pub fn subscribe_site(&self) -> watch::Receiver<Arc<Site>> {
        self.site.subscribe()
    }

    /// Subscribes to the entries that [`Self::apply_site_edits`] reads.
    pub fn subscribe_site_edits(store: &SharedStore) -> Subscription {
        store.subscribe_to(&[
            ZONE_EDIT_KEYS.as_str(),
            POINT_EDIT_KEYS.as_str(),
            DEVICE_EDIT_KEYS.as_str(),
        ])
    }

    /// Loads the model and the site file again. If either fails to load, neither is replaced.
    pub fn reload(&self, store: &SharedStore, pseudonyms: &Pseudonymizer) -> Result<()> {
        let site = Site::load(self.site_file.as_deref())?;
        if let Some(model) = &self.model {
            model.current.send_replace(Model::load(&model.directory)?.into());
        }
        *lock(&self.unedited_site) = site;
        self.apply_site_edits(store, pseudonyms);
        self.log_mismatches();
        Ok(())
    }

    /// Rebuilds the site from the file and the edits in `store`, and publishes it if it changed.
    pub fn apply_site_edits(&self, store: &SharedStore, pseudonyms: &Pseudonymizer) {
        // Held to the end, so that concurrent calls publish in order.
        let unedited_site = lock(&self.unedited_site);
        let mut site = unedited_site.clone();
        for (name, edit) in store.scan_values(&ZONE_EDIT_KEYS) {
            site.zones.retain(|zone| zone.name != name);
            site.zones.extend(edit);
        }
        for (name, edit) in store.scan_values(&POINT_EDIT_KEYS) {
            site.points.retain(|point| point.name != name);
            site.points.extend(edit);
        }
        // The file may name a device by its MAC address, which events and the API never have.
        let texts =
            site.excluded_devices.iter_mut().flat_map(|it| it.note.iter_mut().chain([&mut it.id]));
        for text in texts {
            *text = pseudonyms.pseudonymize_text(text).unwrap_or_else(|| text.clone());
        }
        site.excluded_devices =
            site.excluded_devices.into_iter().unique_by(|it| it.id.clone()).collect();
        for (id, edit) in store.scan_values(&DEVICE_EDIT_KEYS) {
            site.excluded_devices.retain(|device| device.id != id);
            site.excluded_devices.extend(edit);
        }
        if **self.site.borrow() != site {
            self.site.send_replace(site.into());
        }
    }
}
