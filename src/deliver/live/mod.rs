//! The current state of the site in memory: each live phone's position and open visits.

mod phone;
mod queries;
mod sampler;
mod tables;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use tokio::sync::watch;

use self::phone::{LivePhone, PackedPosition, PackedVisit, PositionLabels};
pub use self::phone::{PositionView, Presence};
use self::sampler::HistorySampler;
use self::tables::{Interner, PhoneTable};
use super::calendar::SiteCalendar;
use super::event_log::LoggedEvent;
use super::history::{OpenVisit, PositionSamples, TrackPoint};
use crate::engine::Settings;
use crate::site::ExcludedDevices;
use crate::sync::replace_if_changed;
use crate::wire::{AlertState, Event, Millis, Position, ZoneChange, ZoneEvent};

/// After this long without an event, a visit's exit is assumed lost with the phone state topic.
const ORPHANED_VISIT_TIMEOUT_S: u32 = 3600;
/// The largest `grace_ms`.
const MAX_REORDERING_MS: Millis = 60_000;
/// How many slots of a full table are searched for a phone to evict.
const MAX_EVICTION_PROBES: usize = 8;

pub struct LiveState {
    phones: PhoneTable,
    max_phones: usize,
    silence_timeout_s: u32,
    /// The index after which the next eviction search starts.
    eviction_cursor: usize,
    position_labels: Interner<PositionLabels>,
    zone_names: Interner<CompactString>,
    sampler: HistorySampler,
    /// The visitor streams, by phone ID. `None` after [`Self::close_subscriptions`].
    subscriptions: Option<HashMap<CompactString, watch::Sender<Presence>>>,
}

fn to_unix_seconds(time_ms: Millis) -> u32 {
    (time_ms / 1000) as u32
}

/// Whether a position at `ts` is merely out of order. If the current position, at `current_ts`, is
/// in the future or much later, then it came from a fast clock, and must not block others.
fn is_superseded(ts: Millis, current_ts: Millis, published_ms: Millis) -> bool {
    (1..=MAX_REORDERING_MS).contains(&(current_ts - ts)) && current_ts <= published_ms
}

impl LiveState {
    pub fn new(settings: &Settings, calendar: SiteCalendar) -> Self {
        Self {
            phones: PhoneTable::default(),
            max_phones: settings.max_phones,
            silence_timeout_s: settings.silence_seconds,
            eviction_cursor: 0,
            position_labels: Interner::default(),
            zone_names: Interner::default(),
            sampler: HistorySampler::new(settings.silence_ms(), calendar),
            subscriptions: Some(HashMap::default()),
        }
    }

    pub fn set_calendar(&mut self, calendar: SiteCalendar) {
        self.sampler.calendar = calendar;
    }

    pub fn set_excluded_devices(&mut self, devices: ExcludedDevices) {
        self.sampler.excluded_devices = devices;
    }

    pub fn apply_events(&mut self, events: impl IntoIterator<Item = LoggedEvent>, now_ms: Millis) {
        self.sampler.refill_budget(now_ms);
        let mut ids_to_notify = HashSet::default();
        for LoggedEvent { published_ms, event } in events {
            if let Some(subscriptions) = &self.subscriptions
                && let Some((id, _)) = event.phone().and_then(|id| subscriptions.get_key_value(id))
            {
                ids_to_notify.insert(id.clone());
            }
            match event {
                Event::Position(position) => self.update_position(position, published_ms, now_ms),
                Event::Zone(entry) if entry.change == ZoneChange::Enter => {
                    let ZoneEvent { phone, zone, since: since_ms, .. } = entry;
                    let visit = OpenVisit { phone, zone, since_ms, has_dwelt: false };
                    self.open_visit(visit, published_ms, now_ms);
                }
                Event::Zone(event) => self.update_visit(&event),
                Event::Alert(alert) => {
                    if let Some(index) = alert.phone.and_then(|id| self.phones.find_index(&id)) {
                        self.phones[index].is_victim = alert.state != AlertState::Closed;
                    }
                }
                Event::Verdict(_) => {}
            }
        }
        // Notify after the whole batch, to hide the state between an exit and the next entry.
        for id in &ids_to_notify {
            self.notify_subscribers(id, now_ms);
        }
    }

    fn update_position(&mut self, position: Position, published_ms: Millis, now_ms: Millis) {
        let (id, position) = PackedPosition::pack(position, &mut self.position_labels);
        let Some(index) = self.find_or_insert_phone(id) else { return };
        let phone_count = self.phones.len();
        let phone = &mut self.phones[index];
        match phone.position {
            Some(previous) if is_superseded(position.ts, previous.ts, published_ms) => return,
            Some(previous) if previous.ts < position.ts => {
                self.sampler.record_move(phone, previous, position, published_ms, phone_count);
            }
            _ => {}
        }
        phone.position = Some(position);
        phone.published_s = to_unix_seconds(published_ms);
        phone.received_s = to_unix_seconds(now_ms);
    }

    fn open_visit(&mut self, visit: OpenVisit, published_ms: Millis, now_ms: Millis) {
        let OpenVisit { phone: id, zone, since_ms, has_dwelt } = visit;
        let Some(index) = self.find_or_insert_phone(id) else { return };
        let zone_index = self.zone_names.intern(zone);
        let phone = &mut self.phones[index];
        phone.published_s = phone.published_s.max(to_unix_seconds(published_ms));
        phone.received_s = to_unix_seconds(now_ms);
        let is_stale = (phone.visits.iter())
            .any(|visit| visit.zone_index == zone_index && visit.since_ms >= since_ms);
        if !is_stale {
            phone.visits.retain(|visit| visit.zone_index != zone_index);
            phone.visits.reserve_exact(1);
            phone.visits.push(PackedVisit { zone_index, since_ms, has_dwelt });
        }
    }

    /// Applies a dwell or exit `event` to its open visit, if there is one.
    fn update_visit(&mut self, event: &ZoneEvent) {
        let Some(phone_index) = self.phones.find_index(&event.phone) else { return };
        let Some(zone_index) = self.zone_names.find_index(&event.zone) else { return };
        let phone = &mut self.phones[phone_index];
        let is_match =
            |visit: &PackedVisit| visit.zone_index == zone_index && visit.since_ms == event.since;
        let Some(visit_index) = phone.visits.iter().position(is_match) else { return };
        if event.change == ZoneChange::Dwell {
            phone.visits[visit_index].has_dwelt = true;
            return;
        }
        phone.visits.remove(visit_index);
        let last_seen_ms = event.since + event.duration_ms;
        if event.ts > last_seen_ms
            && phone.position.is_none_or(|position| position.ts <= last_seen_ms)
        {
            // The silence timeout ended the visit, so the phone is gone regardless of wall time.
            phone.published_s = 0;
        }
    }

    /// Returns the phone's index, or `None` if the table is full and no phone could be evicted.
    fn find_or_insert_phone(&mut self, id: CompactString) -> Option<usize> {
        if let Some(index) = self.phones.find_index(&id) {
            return Some(index);
        }
        if self.phones.len() >= self.max_phones {
            let evicted_index = self.find_evictable_phone()?;
            self.phones.swap_remove(evicted_index);
        }
        Some(self.phones.insert(LivePhone::new(id)))
    }

    /// Probes the slots after the eviction cursor for an unconfirmed phone with no open visit.
    fn find_evictable_phone(&mut self) -> Option<usize> {
        let is_evictable = |phone: &LivePhone| !phone.is_confirmed && phone.visits.is_empty();
        let index = (1..=MAX_EVICTION_PROBES)
            .map(|offset| (self.eviction_cursor + offset) % self.phones.len())
            .find(|&index| is_evictable(&self.phones[index]));
        self.eviction_cursor = index.unwrap_or(self.eviction_cursor + MAX_EVICTION_PROBES);
        index
    }

    /// Removes the phones that timed out, and the subscriptions that have no receiver.
    pub fn remove_silent_phones(&mut self, now_ms: Millis) {
        for index in (0..self.phones.len()).rev() {
            let phone = &self.phones[index];
            let timeout_s = if phone.visits.is_empty() {
                self.silence_timeout_s
            } else {
                ORPHANED_VISIT_TIMEOUT_S
            };
            if to_unix_seconds(now_ms).saturating_sub(phone.received_s) > timeout_s {
                self.phones.swap_remove(index);
            }
        }
        if let Some(subscriptions) = &mut self.subscriptions {
            subscriptions.retain(|_, sender| !sender.is_closed());
        }
        for id in self.subscriptions.iter().flat_map(HashMap::keys) {
            self.notify_subscribers(id, now_ms);
        }
    }

    /// Shows the last positions again after a restart. They are already in history's samples.
    pub fn restore_positions(&mut self, points: Vec<TrackPoint>, now_ms: Millis) {
        for TrackPoint { phone, published_ms, position } in points {
            self.update_position(position.into_position(phone), published_ms, now_ms);
        }
    }

    /// Reopens `visits` after a restart.
    pub fn restore_visits(&mut self, visits: Vec<OpenVisit>, now_ms: Millis) {
        for visit in visits {
            self.open_visit(visit, now_ms, now_ms);
        }
    }

    /// Returns the track points and heat collected since the last call.
    pub fn take_samples(&mut self) -> PositionSamples {
        self.sampler.take_samples(&self.position_labels)
    }

    /// Removes phone `id`, and returns the `ts` of its last position.
    pub fn erase_phone(&mut self, id: &str) -> Option<Millis> {
        let phone = self.phones.swap_remove(self.phones.find_index(id)?);
        self.notify_subscribers(id, 0);
        phone.position.map(|position| position.ts)
    }

    /// Returns a receiver of phone `id`'s presence, and the number of its other subscribers.
    /// Returns `None` after [`Self::close_subscriptions`].
    pub fn subscribe_to_phone(
        &mut self,
        id: &str,
        now_ms: Millis,
    ) -> Option<(watch::Receiver<Presence>, usize)> {
        let presence = self.get_presence(id, now_ms).unwrap_or_default();
        let entry = self.subscriptions.as_mut()?.entry(id.into());
        let sender = entry.or_insert_with(|| watch::Sender::new(presence));
        let other_subscriber_count = sender.receiver_count();
        Some((sender.subscribe(), other_subscriber_count))
    }

    fn notify_subscribers(&self, id: &str, now_ms: Millis) {
        if let Some(subscriptions) = &self.subscriptions
            && let Some(sender) = subscriptions.get(id)
        {
            replace_if_changed(sender, self.get_presence(id, now_ms).unwrap_or_default());
        }
    }

    /// Ends every visitor stream, and rejects new ones.
    pub fn close_subscriptions(&mut self) {
        self.subscriptions = None;
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn position_from_a_fast_clock_does_not_block_later_ones() {
        const NOW_MS: Millis = 1_700_000_000_000;
        // The offsets from `NOW_MS` of the first position, the second, and the one that is kept.
        for [first_ms, second_ms, expected_ms] in [
            [-1000, -2000, -1000],
            [30_000, 0, 0],
            [1_800_000, 0, 0],
            [-100_000, -400_000, -400_000],
        ] {
            let mut live = LiveState::new(&Settings::default(), SiteCalendar::new(TimeZone::UTC));
            let events = [first_ms, second_ms].map(|offset_ms| LoggedEvent {
                published_ms: NOW_MS,
                event: Event::Position(Position::unknown("p".into(), NOW_MS + offset_ms)),
            });
            live.apply_events(events, NOW_MS);
            let position = live.get_presence("p", NOW_MS).unwrap().position.unwrap();
            assert_eq!(position.ts - NOW_MS, expected_ms);
        }
    }
}
