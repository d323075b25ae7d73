//! The engine: turns records and the passage of time into events. It does no I/O and reads no clock.
//!
//! ```text
//! records > input > ap_filter > mac_filter > positioning > zones > events
//! ```
//!
//! Each stage is a struct. `pipeline` connects them, [`state`] holds what they keep per phone, and
//! [`ap_stats`] collects the statistics that the AP monitor consumes. Frames that an AP sent
//! stop after the MAC filter, and `beacons` turns their alerts into `ap_spoofing`.

mod ap_filter;
pub mod ap_stats;
mod batch;
mod beacons;
mod context;
mod counts;
pub(crate) mod describe;
mod input;
mod mac_filter;
mod output;
mod persistence;
mod pipeline;
mod positioning;
mod prefetch;
mod settings;
pub mod state;
mod time_jumps;
mod zones;

use std::sync::Arc;

use self::ap_filter::ApFilter;
use self::ap_stats::ApExclusions;
#[cfg(test)]
pub(crate) use self::batch::POISON_TS;
use self::batch::TupleBatch;
use self::beacons::BeaconStage;
use self::context::Context;
pub use self::counts::Counts;
use self::input::InputStage;
pub use self::input::{Source, WallTime};
use self::mac_filter::MacFilter;
pub use self::mac_filter::TrackerParameters;
pub use self::output::{ApStatsDrain, Events, Output, StateChange, StateChanges};
use self::positioning::Positioner;
pub(crate) use self::prefetch::prefetch;
pub use self::settings::{FilterMode, Settings};
use self::state::{PhoneEntry, PhoneStore, StateCodec, Timer};
use self::zones::ZoneTracker;
use crate::model::Model;
use crate::site::Site;
use crate::wire::{AlertState, Event, Millis, Record, RecordError, ZoneEvent, is_bssid_id};

/// Locates the phones of one partition.
pub struct Engine {
    context: Context,
    site: Arc<Site>,
    phones: PhoneStore,
    codec: StateCodec,
    /// The time of the latest erasure that has been applied.
    erasure_epoch_ms: Millis,
    is_batching: bool,

    input: InputStage,
    ap_filter: ApFilter,
    batch: TupleBatch,
    mac_filter: MacFilter,
    positioner: Positioner,
    zones: ZoneTracker,
    beacons: BeaconStage,
}

impl Engine {
    /// `settings` must have passed [`Settings::validate`].
    pub fn new(model: Arc<Model>, settings: Settings) -> Self {
        let site = Arc::new(Site::default());
        Self {
            phones: PhoneStore::default(),
            codec: StateCodec::new(&model),
            erasure_epoch_ms: 0,
            is_batching: true,
            input: InputStage::new(model.aps.clone()),
            ap_filter: ApFilter::default(),
            batch: TupleBatch::default(),
            mac_filter: MacFilter::default(),
            positioner: Positioner::new(settings.window_tuples),
            zones: ZoneTracker::new(&site, &model),
            beacons: BeaconStage::default(),
            site,
            context: Context::new(model, settings),
        }
    }

    /// Sets whether a verdict event is emitted for every tuple.
    pub fn with_verdicts(mut self, emits_verdicts: bool) -> Self {
        self.mac_filter.emits_verdicts = emits_verdicts;
        self
    }

    /// Replaces the MAC filter's parameters, for a search or an ablation.
    pub fn with_tracker_parameters(mut self, parameters: TrackerParameters) -> Self {
        self.context.parameters = parameters;
        self
    }

    /// Applies the site's zones and AP inventory to the records that follow.
    pub fn set_site(&mut self, site: Arc<Site>) {
        self.flush();
        let model = &self.context.model;
        self.input.aps = model.aps.with_aliases(&site);
        self.zones = ZoneTracker::new(&site, model);
        self.beacons = BeaconStage::new(&site, &self.input.aps);
        self.site = site;
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Replaces all earlier exclusions. Exclusions that were made for another model are ignored.
    pub fn apply_exclusions(&mut self, exclusions: &ApExclusions) {
        let is_for_this_model =
            exclusions.model_fingerprint == self.context.ap_stats.model_fingerprint();
        let excluded_aps = if is_for_this_model { &exclusions.excluded_aps[..] } else { &[] };
        self.ap_filter.set_exclusions(excluded_aps, &self.input.aps);
    }

    /// Lowering the limit evicts no phone: those beyond it stay until they expire.
    pub fn set_max_phones(&mut self, max_phones: usize) {
        self.context.settings.max_phones = max_phones;
    }

    /// Without batching the events are the same, but each step of the engine concerns one phone.
    pub fn set_batching(&mut self, is_batching: bool) {
        self.is_batching = is_batching;
    }

    /// After a panic without batching, this is the phone that was being processed.
    pub fn get_last_accessed_phone(&self) -> Option<&str> {
        self.phones.get_last_accessed_id()
    }

    pub fn clear_last_accessed_phone(&mut self) {
        self.phones.clear_last_accessed();
    }

    /// Sets the arrival time of the records that follow. A live driver calls this before it pushes
    /// records or restores phones.
    pub fn set_wall_time(&mut self, now: WallTime) {
        self.input.wall_time = Some(now);
    }

    /// Prefetches the memory that pushing `record` will read. Call it one record ahead.
    pub fn prefetch_record(&self, record: &Record<'_>) {
        if let Record::Tuple { phone, rss, .. } = record {
            prefetch(rss.as_slice());
            self.phones.prefetch(&phone.0);
        }
    }

    /// Accepts one record. Its events are emitted when the batch is full, or on [`Self::flush`].
    pub fn push(&mut self, record: &Record<'_>) -> Result<(), RecordError> {
        self.push_from(Source::default(), record)
    }

    /// Like [`Self::push`], for input that interleaves several independently ordered streams.
    pub fn push_from(&mut self, source: Source, record: &Record<'_>) -> Result<(), RecordError> {
        if self.beacons.is_from_unknown_bssid(record) {
            self.context.counts.unknown_bssids += 1;
            return Ok(());
        }
        self.accept_record(source, record).inspect_err(|_| self.context.counts.rejected += 1)?;
        self.advance_event_time(source, record.ts());
        Ok(())
    }

    /// Fires the timers of phones that have stopped transmitting, and flushes. Call it only when
    /// every record that arrived before `now` has been pushed.
    pub fn tick(&mut self, now: WallTime) {
        self.set_wall_time(now);
        self.release_records_until(now.0, None);
        self.fire_timers(Timer::Wall, now.0, |entry| {
            entry.compute_max_lag_ms().map_or(Millis::MIN, |lag_ms| now.0 - lag_ms)
        });
        self.flush();
    }

    /// Ends the stream: fires every timer, which closes all tuples, visits and alerts.
    pub fn finish(&mut self) {
        self.release_records_until(Millis::MAX, None);
        while let Some(source) = self.phones.find_any_source() {
            self.fire_timers(Timer::Event(source), Millis::MAX, |_| Millis::MAX);
        }
    }

    /// Gives access to everything that the engine has produced and the driver has not yet consumed.
    ///
    /// With change tracking enabled, this flushes first, so that the events and the state changes
    /// both cover every record pushed so far. Otherwise it does no work.
    pub fn drain(&mut self) -> Output<'_> {
        if self.phones.is_tracking_changes() {
            self.flush();
        }
        let Self { context, beacons, phones, input, codec, .. } = self;
        Output::new(context, beacons, phones, input, codec)
    }

    pub fn counts(&self) -> Counts {
        self.context.counts
    }

    /// Builds the entry of each open visit, and the opening of each phone's open alert, for a consumer
    /// that may have missed them. They have the IDs of the original events.
    pub fn build_open_events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for PhoneEntry { id, phone, .. } in
            self.phones.iter().filter(|entry| !is_bssid_id(&entry.id))
        {
            events.extend(phone.visits.0.iter().filter(|visit| visit.is_inside).map(|visit| {
                Event::Zone(ZoneEvent::new_entry(id.clone(), visit.zone.clone(), visit.crossed_ms))
            }));
            events.extend(phone.incident.iter().map(|incident| {
                incident
                    .build_alert(AlertState::Open, id, &phone.tracker, &self.context.model)
                    .into()
            }));
        }
        events.iter_mut().for_each(|event| output::rename_aps(event, &self.input.aps));
        events
    }

    pub fn has_phone(&self, id: &str) -> bool {
        self.phones.find(id).is_some()
    }

    pub fn phone_count(&self) -> usize {
        self.phones.len()
    }

    /// The number of open alerts of the MAC filter.
    pub fn open_alert_count(&self) -> usize {
        self.mac_filter.open_alert_count
    }

    /// The number of APs whose timestamps are being corrected for clock skew.
    pub fn skewed_ap_count(&self) -> usize {
        self.input.clock_skews.count_skewed_aps()
    }
}
