//! Runs one engine in a live service: with the wall clock, pseudonyms, reloads and metrics.

use std::collections::BTreeSet;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use compact_str::CompactString;
use tokio::sync::watch;

use super::corrupt_state::discard_if_corrupt;
use super::monitor_driver::AP_EXCLUSIONS_KEY;
use super::panic_guard::{EnginePanic, PanicGuard};
use super::pending_metrics::PendingMetrics;
use crate::engine::{ApStatsDrain, Engine, Output, Source, StateChange, WallTime};
use crate::model::Model;
use crate::runtime::erasures::ErasedPhones;
use crate::runtime::shared_store::Subscription;
use crate::runtime::{Runtime, get_wall_time};
use crate::site::{BssidTable, Site};
use crate::telemetry::Stage;
use crate::wire::{Event, Millis, Record, RecordError, is_bssid_id};

pub struct EngineDriver<'a> {
    runtime: &'a Runtime,
    engine: Engine,
    guard: PanicGuard<'a>,
    model_updates: watch::Receiver<Arc<Model>>,
    site_updates: watch::Receiver<Arc<Site>>,
    exclusion_updates: Subscription,
    erasure_updates: Subscription,
    erased_phones: ErasedPhones,
    applied_erasures: AppliedErasures,
    bssids: Arc<BssidTable>,
    bssid_updates: watch::Receiver<Arc<BssidTable>>,
    metrics: PendingMetrics<'a>,
}

/// What [`EngineDriver::process_record`] did with a valid record.
pub enum Routing<'json> {
    /// The engine accepted it, or its phone has been erased.
    Processed,
    /// It belongs to another engine. It is already pseudonymized.
    Forward(Record<'json>),
}

#[derive(Default)]
pub struct AppliedErasures {
    /// The phones whose state has been erased since the previous drain. Earlier versions of it may be
    /// stored, even if the engine no longer had the phone.
    pub phone_ids: BTreeSet<CompactString>,
    /// The time of the latest request that has been applied.
    pub until_ms: Millis,
}

/// Everything that the engine has produced since the previous drain.
pub struct DrainedOutput<'a> {
    pub events: Vec<Event>,
    pub state_changes: Vec<StateChange>,
    pub erasures: AppliedErasures,
    /// Lazy: the statistics that are not consumed keep accumulating in the engine.
    pub ap_stats: ApStatsDrain<'a>,
}

impl<'a> EngineDriver<'a> {
    pub fn new(runtime: &'a Runtime) -> Self {
        let model_updates = runtime.assets.subscribe_model().expect("the locate role has a model");
        let mut site_updates = runtime.assets.subscribe_site();
        let mut exclusion_updates =
            runtime.shared_store.subscribe_to(&[AP_EXCLUSIONS_KEY.as_str()]);
        // The first `apply_updates` passes the current site and exclusions to the engine.
        site_updates.mark_changed();
        exclusion_updates.mark_changed();
        let mut engine = Engine::new(Arc::clone(&model_updates.borrow()), runtime.engine_settings);
        let bssid_updates = runtime.subscribe_bssids();
        let bssids = Arc::clone(&bssid_updates.borrow());
        let metrics = PendingMetrics::new(&runtime.metrics);
        Self {
            runtime,
            guard: PanicGuard::new(runtime, &mut engine),
            engine,
            model_updates,
            site_updates,
            exclusion_updates,
            erasure_updates: runtime.subscribe_erasure_requests(),
            erased_phones: ErasedPhones::default(),
            applied_erasures: AppliedErasures::default(),
            bssids,
            bssid_updates,
            metrics,
        }
    }

    /// Restores encoded `states` by their keys, and enables change tracking. Skips
    /// corrupt states, and fails on one from a newer version of rssentry, or with an [`EnginePanic`].
    pub fn restore_states(
        &mut self,
        states: impl IntoIterator<Item = (impl AsRef<str>, Vec<u8>)>,
    ) -> Result<()> {
        self.engine.enable_change_tracking();
        self.engine.set_wall_time(get_wall_time());
        let (mut discarded_keys, mut errors) = (Vec::new(), Vec::new());
        let quarantine = self.guard.quarantine.clone();
        let mut states = states.into_iter().filter(|(key, _)| {
            let is_discarded = quarantine.discards_state(key.as_ref());
            discarded_keys.extend(is_discarded.then(|| CompactString::from(key.as_ref())));
            !is_discarded
        });
        while let Some((key, state)) = states.next() {
            let culprit = CompactString::from(key.as_ref());
            let rest = states.by_ref().take(if quarantine.is_isolating() { 0 } else { usize::MAX });
            let restore =
                |engine: &mut Engine| engine.restore_states([(key, state)].into_iter().chain(rest));
            errors.extend(self.guard.run_step(&mut self.engine, Some(&culprit), restore)?);
        }
        self.metrics.publish_restore(&self.engine);
        for (key, error) in errors {
            let subject = format_args!("key {:?}", key.as_ref());
            discard_if_corrupt(error, subject, &self.runtime.metrics)?;
            discarded_keys.push(key.as_ref().into());
        }
        discarded_keys.iter().for_each(|key| self.engine.mark_state_removed(key));
        Ok(())
    }

    pub fn set_max_phones(&mut self, max_phones: usize) {
        self.engine.set_max_phones(max_phones);
    }

    /// Decodes and pseudonymizes one record, and pushes it to the engine if `is_local` accepts it.
    /// A record that was sent before its phone was erased is discarded.
    pub fn process_record<'json>(
        &mut self,
        json: &'json [u8],
        source: Source,
        sent_at: WallTime,
        is_local: impl FnOnce(&Record<'_>) -> bool,
    ) -> Result<Routing<'json>, RecordError> {
        self.apply_updates();
        self.metrics.count_read();
        let mut stage_start = Instant::now();
        let decode = AssertUnwindSafe(|| self.runtime.pseudonyms.decode_record(json));
        let decoded = panic::catch_unwind(decode).unwrap_or(Err(RecordError::Quarantined));
        self.metrics.end_stage(Stage::Decode, &mut stage_start);
        let mut record = decoded.inspect_err(|error| self.metrics.count_rejected(error))?;
        if self.erased_phones.is_erased(record.phone(), sent_at.0) {
            self.metrics.count_erased();
            return Ok(Routing::Processed);
        }
        let is_from_inventory = self.bssids.resolve_record(&mut record);
        // Any engine can discard the record of an unknown BSSID, so it is not forwarded.
        let is_from_unknown_bssid = !is_from_inventory && record.phone().is_some_and(is_bssid_id);
        if !is_from_unknown_bssid && !is_local(&record) {
            self.metrics.count_forwarded();
            return Ok(Routing::Forward(record));
        }
        self.engine.set_wall_time(get_wall_time());
        let id = record.subject_id();
        let result = if self.guard.quarantine.rejects_records(id) {
            Err(RecordError::Quarantined)
        } else {
            // The next drain reports a panic, and the record is then processed again.
            let push = |engine: &mut Engine| engine.push_from(source, &record);
            self.guard.run_step(&mut self.engine, Some(id), push).unwrap_or(Ok(()))
        };
        self.metrics.end_stage(Stage::Locate, &mut stage_start);
        result.inspect_err(|error| self.metrics.count_rejected(error))?;
        Ok(Routing::Processed)
    }

    /// Ends a batch: fires the timers that are due by `watermark`, and flushes the engine. Every
    /// record that was sent before `watermark` must have been processed.
    pub fn advance_watermark(&mut self, watermark: WallTime) {
        self.apply_updates();
        let mut stage_start = Instant::now();
        if self.guard.run_step(&mut self.engine, None, |engine| engine.tick(watermark)).is_ok() {
            self.guard.refresh_quarantine(&mut self.engine);
        }
        self.metrics.end_stage(Stage::Locate, &mut stage_start);
    }

    /// See [`Engine::build_open_events`]. Erased phones have none.
    pub fn build_open_events(&mut self) -> Vec<Event> {
        self.apply_updates();
        self.engine.build_open_events()
    }

    pub fn phone_count(&self) -> usize {
        self.engine.phone_count()
    }

    /// See [`Engine::mark_states_changed`].
    pub fn mark_states_changed(&mut self, start_index: usize, count: usize) -> Option<usize> {
        self.engine.mark_states_changed(start_index, count)
    }

    /// Fails if the engine has panicked since the previous drain. Replace the driver then.
    pub fn drain(&mut self) -> Result<DrainedOutput<'_>, EnginePanic> {
        let mut stage_start = Instant::now();
        let state_changes = self.guard.run_step(&mut self.engine, None, |engine| {
            let changes = engine.drain().state_changes;
            changes.inspect(|change| self.metrics.count_state_change(change)).collect()
        })?;
        self.metrics.end_stage(Stage::Store, &mut stage_start);
        let Output { events, ap_stats, .. } = self.engine.drain();
        let events = events.inspect(|event| self.metrics.count_event(event)).collect();
        self.metrics.end_stage(Stage::Publish, &mut stage_start);
        let AppliedErasures { phone_ids, until_ms } = &mut self.applied_erasures;
        let erasures = AppliedErasures { phone_ids: mem::take(phone_ids), until_ms: *until_ms };
        Ok(DrainedOutput { events, state_changes, erasures, ap_stats })
    }

    /// Assigns the metrics of the work so far to the commit that is about to start.
    pub fn stage_metrics(&mut self) {
        self.metrics.stage_increments(&self.engine);
    }

    /// Publishes the staged metrics. Call it after their commit has succeeded.
    pub fn publish_metrics(&mut self) {
        self.metrics.publish_staged();
    }

    fn apply_erasures(&mut self) {
        let erased_phones = ErasedPhones::from_requests(&self.runtime.load_erasure_requests());
        for (phone_id, time_ms) in erased_phones.iter() {
            if !self.erased_phones.is_erased(Some(phone_id), time_ms) {
                let erase = |engine: &mut Engine| engine.erase_phone(phone_id, time_ms);
                self.guard.run_step(&mut self.engine, None, erase).ok();
                let AppliedErasures { phone_ids, until_ms } = &mut self.applied_erasures;
                // After a restart, the phone may have a state that is newer than the request.
                phone_ids.extend((!self.engine.has_phone(phone_id)).then(|| phone_id.into()));
                *until_ms = time_ms.max(*until_ms);
            }
        }
        self.erased_phones = erased_phones;
    }

    /// Passes a changed model, site, set of AP exclusions or set of erasures to the engine.
    fn apply_updates(&mut self) {
        if self.erasure_updates.has_changed().unwrap_or(false) {
            self.erasure_updates.mark_unchanged();
            self.apply_erasures();
        }
        if self.model_updates.has_changed().unwrap_or(false) {
            let model = Arc::clone(&self.model_updates.borrow_and_update());
            self.guard.run_step(&mut self.engine, None, |engine| engine.switch_model(model)).ok();
            // Exclusions are valid for one model only, so they must be applied again.
            self.exclusion_updates.mark_changed();
        }
        if self.site_updates.has_changed().unwrap_or(false) {
            let site = Arc::clone(&self.site_updates.borrow_and_update());
            self.guard.run_step(&mut self.engine, None, |engine| engine.set_site(site)).ok();
        }
        if self.bssid_updates.has_changed().unwrap_or(false) {
            self.bssids = Arc::clone(&self.bssid_updates.borrow_and_update());
        }
        if self.exclusion_updates.has_changed().unwrap_or(false) {
            self.exclusion_updates.mark_unchanged();
            let exclusions = self.runtime.shared_store.get_value(&AP_EXCLUSIONS_KEY);
            self.engine.apply_exclusions(&exclusions.unwrap_or_default());
        }
    }
}
