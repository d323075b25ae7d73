//! Keeps a record that is dated far ahead from ending its phone's visits and alert.
//!
//! Such a record is held. It is released when time reaches it, and dropped if the phone continues
//! at its earlier time. Holding only delays events, so input in time order gives the same ones.

use itertools::Itertools;

use super::Engine;
use super::input::{CLOCK_QUORUM, HeldRecords, Source};
use super::state::PhoneKey;
use crate::site::TUPLE_SPAN_MS;
use crate::wire::{MINUTE_MS, Millis, Record, RecordError};

/// A record is a jump if it is ahead by more than this, beyond the grace and reporting periods.
pub const MIN_JUMP_MS: Millis = MINUTE_MS;
/// A jump beyond the wall clock is confirmed only by this long a run of records. A transmitter with a
/// fast clock sends several, while the victim continues at the true time.
const FUTURE_CONFIRMATION_MS: Millis = 30_000;

impl Engine {
    /// Applies or holds `record`, whose phone is `key`, and releases or drops earlier held ones.
    pub(super) fn apply_or_hold_record(
        &mut self,
        key: Option<PhoneKey>,
        source: Source,
        record: &Record<'_>,
    ) -> Result<(), RecordError> {
        let may_jump = key.is_some_and(|key| self.is_jump(key, record, record.ts()));
        if !may_jump && self.input.holding_phones.is_empty() {
            return self.apply_record(key, source, record);
        }
        let ts = self.input.correct_timestamp(record);
        if let Some(key) = key
            && self.hold_if_jump(key, source, record, ts)
        {
            return Ok(());
        }
        // Without a wall clock, the records that are applied define the time. A quorum of phones would be
        // more robust, but would reorder input that is in time order.
        if self.input.wall_time.is_none() && record.phone().is_some() {
            self.release_records_until(ts, Some(source));
        }
        let Some(key) = key.filter(|&key| self.phones[key].phone.held_records.is_some()) else {
            return self.apply_record(key, source, record);
        };

        let is_newest = ts >= self.phones[key].phone.compute_newest_ts();
        let count_unused = |engine: &Self| engine.counts().late + engine.counts().duplicate;
        let unused_count = count_unused(self);
        self.apply_record(Some(key), source, record)?;
        // A stale or repeated record says nothing about the phone's present time.
        if is_newest && count_unused(self) == unused_count {
            let held_ts = self.get_held_ts(key).expect("applying a record releases none");
            if held_ts - ts > self.compute_jump_threshold_ms(key, record) {
                self.drop_held_records(key, Some(ts));
            } else {
                self.release_held_records(key);
            }
        }
        Ok(())
    }

    fn compute_jump_threshold_ms(&self, key: PhoneKey, record: &Record<'_>) -> Millis {
        let period_ms = match *record {
            Record::Reading { period_ms: Some(period_ms), .. } => period_ms,
            _ => self.phones[key].phone.assembler.get_inferred_period_ms(),
        };
        MIN_JUMP_MS + self.context.settings.grace_period_ms() + Millis::from(period_ms)
    }

    /// Whether `ts` is far beyond both the phone's last record and the time that has passed since.
    fn is_jump(&self, key: PhoneKey, record: &Record<'_>, ts: Millis) -> bool {
        let entry = &self.phones[key];
        if ts - entry.phone.last_seen_ms <= MIN_JUMP_MS {
            return false;
        }
        let present_ms = match self.input.wall_time {
            Some(now) => entry.compute_max_lag_ms().map(|lag_ms| now.0 - lag_ms),
            None => self.input.last_accepted_ms,
        };
        let reached_ms = entry.phone.compute_newest_ts().max(present_ms.unwrap_or(Millis::MIN));
        ts - reached_ms > self.compute_jump_threshold_ms(key, record)
    }

    fn get_held_ts(&self, key: PhoneKey) -> Option<Millis> {
        self.phones[key].phone.held_records.as_ref().map(|held| held.ts)
    }

    /// Returns whether `record` is now held. `ts` is its corrected timestamp.
    fn hold_if_jump(
        &mut self,
        key: PhoneKey,
        source: Source,
        record: &Record<'_>,
        ts: Millis,
    ) -> bool {
        if let Some(held) = &self.phones[key].phone.held_records {
            // The readings of one transmission do not confirm each other.
            let lead_ms = ts - held.ts;
            let is_jump = self.is_jump(key, record, ts);
            let is_future = self.input.wall_time.is_some_and(|now| held.ts - now.0 > MIN_JUMP_MS);
            let confirmation_ms = if is_future { FUTURE_CONFIRMATION_MS } else { TUPLE_SPAN_MS };
            if is_jump && -lead_ms > self.compute_jump_threshold_ms(key, record) {
                self.drop_held_records(key, None);
            } else if lead_ms >= confirmation_ms
                || if is_jump { held.is_full() } else { lead_ms >= 0 }
            {
                self.release_held_records(key);
            }
        }
        if !self.is_jump(key, record, ts) {
            return false;
        }
        let held_records = &mut self.phones.get_mut(key).phone.held_records;
        let held = held_records.get_or_insert_with(|| Box::new(HeldRecords::new(ts, source)));
        held.push(record);
        self.input.holding_phones.insert(key, held);
        self.context.counts.pending += 1;
        true
    }

    /// Releases the held records that are dated up to `ts`, from `source` or from any source.
    pub(super) fn release_records_until(&mut self, ts: Millis, source: Option<Source>) {
        for key in self.input.holding_phones.list_until(ts, source) {
            self.release_held_records(key);
        }
    }

    fn take_held_records(&mut self, key: PhoneKey) -> Option<Box<HeldRecords>> {
        let held = self.phones.get_mut(key).phone.held_records.take()?;
        self.input.holding_phones.remove(key, &held);
        self.context.counts.pending -= held.count_records() as u64;
        // The phone's own timeout is suspended while it holds records.
        self.phones.schedule_timers(key, &self.context.settings);
        Some(held)
    }

    fn release_held_records(&mut self, key: PhoneKey) {
        let Some(held) = self.take_held_records(key) else { return };
        for record in held.iter_records() {
            let result = record.and_then(|it| self.apply_record(Some(key), held.source, &it));
            // It is too late to reject the record.
            self.context.counts.late += u64::from(result.is_err());
        }
    }

    /// Counts the held records as late. `true_ts` is the phone's time, if it is known.
    pub(super) fn drop_held_records(&mut self, key: PhoneKey, true_ts: Option<Millis>) {
        let Some(held) = self.take_held_records(key) else { return };
        self.context.counts.late += held.count_records() as u64;

        // If few APs reported the jump, then their clocks are fast.
        let readings = held.iter_records().flatten().filter_map(|record| {
            Some((self.input.find_reading_ap(&record)?, self.input.correct_timestamp(&record)))
        });
        let readings = readings.unique_by(|&(ap, _)| ap).collect_vec();
        if let Some(true_ts) = true_ts.filter(|_| readings.len() < CLOCK_QUORUM) {
            for (ap, ts) in readings {
                self.input.record_clock_error(ap, ts - true_ts, &self.context.settings);
            }
        }
    }
}
