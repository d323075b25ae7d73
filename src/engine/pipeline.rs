//! Connects the stages. Read [`Engine::process_tuple`] and [`Engine::flush`] first: they are the
//! path of a tuple. The rest of the file feeds that path, from records and from timers.

use super::Engine;
use super::batch::QueuedTuple;
use super::input::{DropReason, PendingReading, Source, Tuple};
use super::mac_filter::FilterEvents;
use super::positioning::{PendingPosition, locate_clusters, locate_reports};
use super::settings::FilterMode;
use super::state::{Phone, PhoneEntry, PhoneKey, Timer};
use crate::wire::{Band, Event, Millis, Name, Position, Record, RecordError, is_bssid_id};

/// A tuple that has passed the MAC filter, and waits for the network to locate its window.
struct ClassifiedTuple {
    key: PhoneKey,
    ts: Millis,
    events: FilterEvents,
    position: Option<PendingPosition>,
}

impl Engine {
    /// Runs the stages that need no network on a complete tuple, and queues it for [`Self::flush`].
    fn process_tuple(&mut self, key: PhoneKey, mut tuple: Tuple) {
        // A periodic tuple may mix two transmitters, so it is divided before it is located.
        tuple.reports.retain(|&(ts, reading)| !self.ap_filter.is_excluded(reading.ap, ts));
        let is_filter_on = self.context.settings.mac_filter != FilterMode::Off;
        let reports = (is_filter_on && !tuple.reports.is_empty()).then(|| {
            self.flush_if_queued(key);
            self.mac_filter.associate_reports(&tuple, self.phones.get_mut(key), &self.context)
        });
        let tuple = self.ap_filter.filter_tuple(tuple, &self.phones[key].id, &mut self.context);
        let queued = QueuedTuple { key, tuple, reports };
        if !self.batch.has_room_for(&queued) {
            self.flush();
        }
        let entry = self.phones.get_mut(key);
        entry.queued_tuple_count += 1;
        self.positioner.prefetch_window(&entry.phone.tracker);
        self.batch.push(queued);
        if !self.is_batching {
            self.flush();
        }
    }

    /// Runs the queued tuples through the remaining stages, even if the batch is not full.
    pub fn flush(&mut self) {
        let Self { context, phones, batch, mac_filter, positioner, zones, .. } = self;

        // The network locates each tuple on its own, which is the MAC filter's input.
        let mut located_rows = positioner.locate_rows(&batch.list_rows(), phones.len(), context);

        // The MAC filter drops fakes, and selects the window of tuples to locate the phone from.
        let mut classified_tuples = Vec::with_capacity(batch.len());
        for QueuedTuple { key, tuple, reports } in batch.drain() {
            let ts = tuple.header.ts;
            let entry = phones.get_mut(key);
            entry.queued_tuple_count -= 1;
            let observed_tuple = locate_clusters(tuple, &mut located_rows);
            let reports = reports.map(|reports| locate_reports(reports, ts, &mut located_rows));
            let (events, request) =
                mac_filter.filter_tuple(observed_tuple, reports, entry, context);
            // An AP is no visitor: it has no position, and so no zone visits.
            let request = request.filter(|_| !is_bssid_id(&entry.id));
            let position =
                request.map(|request| positioner.queue_position(request, &context.settings));
            classified_tuples.push(ClassifiedTuple { key, ts, events, position });
        }

        // The network locates all windows in one pass.
        let window_fixes = positioner.locate_windows(&context.model);

        // Positions drive the zone visits. Each tuple's events are emitted together and in time
        // order, so that a phone's events do not depend on where a batch ends.
        for ClassifiedTuple { key, ts, events, position } in classified_tuples {
            let entry = phones.get_mut(key);
            for alert in events.due_alerts {
                zones.expire_visits(entry, alert.ts.min(ts), context);
                context.events.push_back(Event::Alert(Box::new(alert)));
            }
            zones.expire_visits(entry, ts, context);
            context.events.extend(events.verdict.map(Event::Verdict));
            match position {
                Some(PendingPosition::Located { fix, window, trust }) => {
                    let fix = fix.resolve(&window_fixes);
                    zones.emit_position(entry, ts, fix, &window, trust, context);
                }
                Some(PendingPosition::Unknown) => {
                    let position = Position::unknown(entry.id.clone(), ts);
                    context.events.push_back(Event::Position(position));
                }
                None => {}
            }
            context.events.extend(events.alert.map(Event::Alert));
            phones.schedule_timers(key, &context.settings);
        }
    }

    /// Brings the phone's state up to date, before a decision that depends on it.
    fn flush_if_queued(&mut self, key: PhoneKey) {
        if self.phones[key].queued_tuple_count > 0 {
            self.flush();
        }
    }

    /// Closes and processes the phone's open spans, oldest first, while `is_due` holds.
    fn close_spans_while(&mut self, key: PhoneKey, is_due: impl Fn(&PhoneEntry) -> bool) {
        let grace_ms = self.context.settings.grace_period_ms();
        while is_due(&self.phones[key])
            && let Some(tuples) =
                self.phones.get_mut(key).phone.assembler.close_oldest_span(grace_ms)
        {
            for tuple in tuples {
                self.process_tuple(key, tuple);
            }
        }
    }
}

/// From records to tuples.
impl Engine {
    pub(super) fn accept_record(
        &mut self,
        source: Source,
        record: &Record<'_>,
    ) -> Result<(), RecordError> {
        self.input.validate_timestamp(record.ts())?;
        let key = record.phone().and_then(|id| self.phones.find(id));
        self.apply_or_hold_record(key, source, record)
    }

    /// `key` is `None` if the record's phone is new.
    pub(super) fn apply_record(
        &mut self,
        key: Option<PhoneKey>,
        source: Source,
        record: &Record<'_>,
    ) -> Result<(), RecordError> {
        let ts = record.ts();
        let result = match record {
            &Record::Tuple { ref phone, ref rss, band, .. } => {
                let key = key.map_or_else(|| self.insert_phone(&phone.0, ts, source), Ok)?;
                self.accept_tuple(key, source, ts, rss, band)
            }
            &Record::Reading { ref phone, ref ap, dbm, period_ms, seq, band, .. } => {
                let context = &mut self.context;
                let reading = self.input.resolve_reading(&ap.0, dbm, &phone.0, ts, context);
                let reading = self.input.stamp_reading(reading, ts, period_ms, source, context);
                let key =
                    key.map_or_else(|| self.insert_phone(&phone.0, reading.ts, source), Ok)?;
                self.accept_reading(key, PendingReading { seq, band, ..reading })
            }
            Record::Heartbeat { ap, .. } => {
                self.input.accept_heartbeat(&ap.0, ts, &mut self.context);
                Ok(())
            }
        };
        match result {
            Ok(()) => {}
            Err(DropReason::Late) => self.context.counts.late += 1,
            Err(DropReason::Duplicate) => self.context.counts.duplicate += 1,
            Err(DropReason::RateLimited) => return Err(RecordError::RateLimited),
        }
        Ok(())
    }

    fn accept_tuple(
        &mut self,
        key: PhoneKey,
        source: Source,
        ts: Millis,
        rss: &[(Name<'_>, i8)],
        band: Option<Band>,
    ) -> Result<(), DropReason> {
        self.phones[key].phone.visits.prefetch();
        self.close_spans_while(key, |entry| {
            entry.phone.assembler.get_oldest_reading().is_some_and(|oldest| oldest.ts <= ts)
        });

        let assembler = &mut self.phones.get_mut(key).phone.assembler;
        let grace_ms = self.context.settings.grace_period_ms();
        match assembler.admit_tuple(ts, rss, grace_ms, self.input.wall_time) {
            // Fakes from a clock that runs ahead must not make the victim's tuples late.
            Err(DropReason::Late) if self.may_continue_victim_track(key, ts) => {}
            result => result?,
        }

        let entry = self.phones.get_mut(key);
        let rate_limit = self.context.settings.max_records_per_second;
        let is_over_limit = entry.phone.rate_limiter.count_record(ts, rate_limit);
        let tuple = self.input.resolve_tuple(rss, &entry.id, ts, band, &mut self.context);
        if is_over_limit {
            self.flush_if_queued(key);
            let Phone { tracker, rate_limiter, .. } = &mut self.phones.get_mut(key).phone;
            let victim_readings = tracker
                .find_victim(ts)
                .and_then(|victim| victim.window.first())
                .map_or(&[][..], |row| &row.readings);
            if !rate_limiter.admit_excess_tuple(&tuple.readings, victim_readings) {
                return Err(DropReason::RateLimited);
            }
        }

        self.input.record_activity(&mut self.phones, key, source, ts, &mut self.context);
        self.process_tuple(key, tuple);
        Ok(())
    }

    /// Whether the phone has a suspected attacker, and `ts` is after the victim's latest tuple.
    fn may_continue_victim_track(&mut self, key: PhoneKey, ts: Millis) -> bool {
        self.flush_if_queued(key);
        let tracker = &self.phones[key].phone.tracker;
        tracker.get_attacker().is_some()
            && tracker.find_victim(ts).is_some_and(|victim| ts > victim.arrivals.last_ms)
    }

    fn accept_reading(&mut self, key: PhoneKey, reading: PendingReading) -> Result<(), DropReason> {
        self.close_spans_while(key, |entry| entry.phone.assembler.is_full());
        let phone = &mut self.phones.get_mut(key).phone;
        self.input.buffer_reading(phone, reading, &self.context.settings)?;
        let PendingReading { source, ts, .. } = reading;
        self.input.record_activity(&mut self.phones, key, source, ts, &mut self.context);
        Ok(())
    }

    /// At `max_phones`, a new phone evicts the oldest tentative one, or is rejected if there is none.
    fn insert_phone(
        &mut self,
        id: &str,
        ts: Millis,
        source: Source,
    ) -> Result<PhoneKey, RecordError> {
        let phone_count = self.phones.len();
        if phone_count >= self.context.settings.max_phones {
            let oldest_key = self.phones.find_oldest_tentative();
            self.evict_phone(oldest_key.ok_or(RecordError::TooManyPhones(phone_count))?);
        }
        let phone = Phone { erasure_epoch_ms: self.erasure_epoch_ms, ..Phone::new(ts, source) };
        Ok(self.phones.insert(id, phone, self.input.wall_time))
    }

    /// Removes phone `id` without any event, unless its state is newer than the erasure at `time_ms`.
    /// So it is safe to apply an erasure again after a restart.
    pub fn erase_phone(&mut self, id: &str, time_ms: Millis) {
        self.erasure_epoch_ms = self.erasure_epoch_ms.max(time_ms);
        let is_erased = |&key: &PhoneKey| self.phones[key].phone.erasure_epoch_ms < time_ms;
        let Some(key) = self.phones.find(id).filter(is_erased) else { return };
        self.drop_held_records(key, None);
        self.flush_if_queued(key);
        let phone = &self.phones[key].phone;
        let pending_count = phone.count_pending_records() as u64;
        self.context.counts.pending -= pending_count;
        self.context.counts.late += pending_count;
        self.mac_filter.open_alert_count -= usize::from(phone.incident.is_some());
        self.context.events.retain(|event| event.phone() != Some(id));
        self.phones.remove(key);
    }

    fn evict_phone(&mut self, key: PhoneKey) {
        self.drop_held_records(key, None);
        self.close_spans_while(key, |_| true);
        self.flush_if_queued(key);
        let entry = self.phones.get_mut(key);
        self.mac_filter.expire_incident(entry, Millis::MAX, &mut self.context);
        self.zones.expire_visits(entry, Millis::MAX, &mut self.context);
        self.phones.remove(key);
        self.context.counts.evicted_phones += 1;
    }
}

/// Timers.
impl Engine {
    /// Feeds a record's `ts` to the watermark of `source`, and fires timers if a block completes.
    pub(super) fn advance_event_time(&mut self, source: Source, ts: Millis) {
        let watermark = self.input.get_watermark_mut(source);
        let block_index = watermark.block_index();
        if let Some(watermark_ms) = watermark.observe_record(ts) {
            self.release_records_until(watermark_ms, Some(source));
            // A phone that transmitted in this block is active, even if its clock lags the stream.
            self.fire_timers(Timer::Event(source), watermark_ms, |entry| {
                if entry.last_block_index == block_index {
                    watermark_ms.min(entry.phone.last_seen_ms)
                } else {
                    watermark_ms
                }
            });
        }
    }

    /// Handles the phones that are due on `timer` at `now_ms`. `get_event_time` returns the event
    /// time that a phone has reached.
    pub(super) fn fire_timers(
        &mut self,
        timer: Timer,
        now_ms: i64,
        get_event_time: impl Fn(&PhoneEntry) -> Millis,
    ) {
        let settings = self.context.settings;
        let due_keys = self.phones.take_due_keys(timer, now_ms);
        for &key in &due_keys {
            self.close_spans_while(key, |entry| {
                entry.phone.compute_deadline(&settings) <= get_event_time(entry)
            });
        }
        for key in due_keys {
            self.expire_phone(key, get_event_time(&self.phones[key]));
        }
    }

    /// Ends the phone's visits and incident, and removes the phone, as far as each is due at
    /// `event_time_ms`.
    fn expire_phone(&mut self, key: PhoneKey, event_time_ms: Millis) {
        let settings = self.context.settings;
        let find_due_deadline = |entry: &PhoneEntry| {
            Some(entry.phone.compute_deadline(&settings)).filter(|&due_ms| due_ms <= event_time_ms)
        };
        if find_due_deadline(&self.phones[key]).is_some() {
            self.flush_if_queued(key);
        }
        // One deadline at a time, so that the events are in time order.
        let mut previous_deadline_ms = None;
        while let Some(deadline_ms) = find_due_deadline(&self.phones[key]) {
            if previous_deadline_ms.replace(deadline_ms) == Some(deadline_ms) {
                // Nothing ended at this deadline, so it is that of the phone itself.
                if self.phones[key].phone.held_records.is_none() {
                    self.phones.remove(key);
                }
                return;
            }
            let entry = self.phones.get_mut(key);
            let expiry_ms = deadline_ms - settings.grace_period_ms();
            self.zones.expire_visits(entry, expiry_ms, &mut self.context);
            self.mac_filter.expire_incident(entry, expiry_ms, &mut self.context);
        }
        self.phones.schedule_timers(key, &settings);
    }
}
