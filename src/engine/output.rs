//! The result of [`Engine::drain`](super::Engine::drain).

use std::collections::VecDeque;
use std::mem;

use compact_str::CompactString;

use super::ap_stats::{ApStatsCollector, ApWindowStats};
use super::beacons::BeaconStage;
use super::context::Context;
use super::input::{ClockSkewEstimator, InputStage};
use super::state::{CLOCK_SKEWS_KEY, PhoneStore, StateCodec};
use crate::model::Model;
use crate::site::ApTable;
use crate::wire::Event;

/// Three lazy iterators, which a driver may consume in any order. Each removes an item from the
/// engine only when it yields it. So an unused iterator costs nothing, and its items stay for the
/// next drain.
#[must_use = "nothing is drained until one of the iterators is consumed"]
pub struct Output<'a> {
    pub events: Events<'a>,
    pub ap_stats: ApStatsDrain<'a>,
    /// Empty unless [`Engine::enable_change_tracking`](super::Engine::enable_change_tracking) was
    /// called.
    pub state_changes: StateChanges<'a>,
}

impl<'a> Output<'a> {
    pub(super) fn new(
        context: &'a mut Context,
        beacons: &'a BeaconStage,
        phones: &'a mut PhoneStore,
        InputStage { aps, clock_skews, .. }: &'a mut InputStage,
        codec: &'a mut StateCodec,
    ) -> Self {
        phones.sort_changes();
        Self {
            events: Events { queue: &mut context.events, beacons, aps, model: &context.model },
            ap_stats: ApStatsDrain(&mut context.ap_stats),
            state_changes: StateChanges { phones, clock_skews, codec },
        }
    }
}

/// Events, in the order of emission.
pub struct Events<'a> {
    queue: &'a mut VecDeque<Event>,
    beacons: &'a BeaconStage,
    aps: &'a ApTable,
    model: &'a Model,
}

impl Iterator for Events<'_> {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let mut event = self.queue.pop_front()?;
        self.beacons.rewrite_event(&mut event, self.model);
        rename_aps(&mut event, self.aps);
        if self.queue.is_empty() {
            // Rewinds the ring buffer, so that later events reuse memory that is already in cache.
            self.queue.clear();
        }
        Some(event)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.queue.len(), Some(self.queue.len()))
    }
}

/// Replaces the model's AP names in `event` by those of the site file.
pub(super) fn rename_aps(event: &mut Event, aps: &ApTable) {
    match event {
        Event::Alert(alert) => {
            alert.aps.iter_mut().for_each(|name| *name = aps.resolve_name(name).into())
        }
        Event::Verdict(verdict) => {
            verdict.suspect_aps.iter_mut().for_each(|name| *name = aps.resolve_name(name).into());
        }
        Event::Position(_) | Event::Zone(_) => {}
    }
}

impl ExactSizeIterator for Events<'_> {}

/// AP statistics, oldest window first. Successive drains may yield parts of the same window.
pub struct ApStatsDrain<'a>(&'a mut ApStatsCollector);

impl Iterator for ApStatsDrain<'_> {
    type Item = ApWindowStats;

    fn next(&mut self) -> Option<ApWindowStats> {
        self.0.pop_oldest_window()
    }
}

pub struct StateChange {
    /// A phone's ID, or the empty string for the APs' clock skews.
    pub key: CompactString,
    /// The input for [`Engine::restore_states`](super::Engine::restore_states), or `None` if the
    /// state was removed.
    pub state: Option<Vec<u8>>,
}

/// The states that changed, in order of key. Each is encoded only when it is yielded.
pub struct StateChanges<'a> {
    phones: &'a mut PhoneStore,
    clock_skews: &'a mut ClockSkewEstimator,
    codec: &'a mut StateCodec,
}

impl Iterator for StateChanges<'_> {
    type Item = StateChange;

    fn next(&mut self) -> Option<StateChange> {
        if self.phones.is_tracking_changes() && mem::take(&mut self.clock_skews.is_dirty) {
            let state = self.codec.encode_clock_skews(self.clock_skews);
            return Some(StateChange { key: CLOCK_SKEWS_KEY.into(), state });
        }
        let (key, phone) = self.phones.pop_change()?;
        Some(StateChange { key, state: phone.map(|phone| self.codec.encode_phone(phone)) })
    }
}
