//! The input stage: validates records, resolves AP names, corrects AP clocks, limits each phone's
//! rate, and assembles single readings into frames and tuples.

mod assembler;
mod clock_skew;
mod clock_vote;
mod feed_profile;
mod frame_groups;
mod frames;
mod held_records;
mod pending_reading;
mod period;
mod rate_limiter;
mod span;
#[cfg(test)]
mod tests;
mod time;
mod tuple;

use std::collections::BTreeMap;

pub use self::assembler::Assembler;
pub use self::clock_skew::{ApClock, ClockSkewEstimator};
pub use self::clock_vote::CLOCK_QUORUM;
pub use self::feed_profile::{ApProfile, ApProfiles, FeedProfile};
pub use self::held_records::{HeldRecords, HoldingPhones};
pub use self::pending_reading::PendingReading;
pub use self::period::PeriodEstimator;
pub use self::rate_limiter::PhoneRateLimiter;
use self::time::EventTimeWatermark;
pub use self::time::{Source, WallTime};
pub use self::tuple::{Tuple, TupleHeader};
use super::context::Context;
use super::settings::Settings;
use super::state::{Phone, PhoneKey, PhoneStore};
use crate::site::{ApIndex, ApTable, Reading, TUPLE_SPAN_MS, average_per_ap};
use crate::wire::{Band, Millis, Name, Record, RecordError};

/// The index that stands for every AP that is not in the model.
pub const UNKNOWN_AP: ApIndex = ApIndex::MAX;
/// How far `ts` may be ahead of the wall time. Kafka brokers apply the same limit to timestamps.
const MAX_FUTURE_OFFSET_MS: i64 = 3_600_000;

/// Why a valid record is not used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DropReason {
    Late,
    Duplicate,
    RateLimited,
}

pub struct InputStage {
    /// The model's APs, with the aliases of the site's inventory.
    pub aps: ApTable,
    /// The arrival time of the current record, or `None` in an offline run.
    pub wall_time: Option<WallTime>,
    /// The timestamp of the last record that was accepted.
    pub last_accepted_ms: Option<Millis>,
    pub holding_phones: HoldingPhones,
    pub clock_skews: ClockSkewEstimator,
    watermarks: BTreeMap<Source, EventTimeWatermark>,
}

impl InputStage {
    pub fn new(aps: ApTable) -> Self {
        Self {
            aps,
            wall_time: None,
            last_accepted_ms: None,
            holding_phones: HoldingPhones::default(),
            watermarks: BTreeMap::new(),
            clock_skews: ClockSkewEstimator::default(),
        }
    }

    pub fn validate_timestamp(&self, ts: Millis) -> Result<(), RecordError> {
        match self.wall_time.map(|now| ts - now.0) {
            Some(offset_ms) if offset_ms > MAX_FUTURE_OFFSET_MS => {
                Err(RecordError::TsInFuture(offset_ms / 60_000))
            }
            _ => Ok(()),
        }
    }

    pub fn accept_heartbeat(&self, ap_name: &str, ts: Millis, context: &mut Context) {
        context.ap_stats.record_heartbeat(self.aps.find_index(ap_name), ap_name, ts);
        context.counts.heartbeats += 1;
    }

    /// Returns `None` if the AP is retired, or was not surveyed. Only the latter is counted.
    fn resolve_ap(
        &self,
        ap_name: &str,
        phone_id: &str,
        ts: Millis,
        context: &mut Context,
    ) -> Option<ApIndex> {
        let ap = self
            .aps
            .find_index(ap_name)
            .filter(|&ap| context.model.radio_map.is_surveyed(ap) && !self.aps.is_retired(ap));
        if ap.is_none() && !self.aps.is_retired_name(ap_name) {
            context.counts.unknown_aps += 1;
            context.ap_stats.record_unknown_ap(ap_name, phone_id, ts);
        }
        ap
    }

    /// Converts a tuple record, and omits its unknown APs.
    pub fn resolve_tuple(
        &self,
        rss: &[(Name<'_>, i8)],
        phone_id: &str,
        ts: Millis,
        band: Option<Band>,
        context: &mut Context,
    ) -> Tuple {
        let mut readings = Vec::with_capacity(rss.len());
        readings.extend(rss.iter().filter_map(|(ap_name, dbm)| {
            Some(Reading { ap: self.resolve_ap(&ap_name.0, phone_id, ts, context)?, dbm: *dbm })
        }));
        let header = TupleHeader::new(ts, band);
        Tuple { header, readings: average_per_ap(readings), reports: Vec::new() }
    }

    /// Converts a single reading. One of an unknown AP is kept, under [`UNKNOWN_AP`].
    pub fn resolve_reading(
        &self,
        ap_name: &str,
        dbm: i8,
        phone_id: &str,
        ts: Millis,
        context: &mut Context,
    ) -> Reading {
        Reading { ap: self.resolve_ap(ap_name, phone_id, ts, context).unwrap_or(UNKNOWN_AP), dbm }
    }

    /// Attaches to `reading` its arrival time, and `reported_ts` corrected for the AP's clock skew.
    pub fn stamp_reading(
        &self,
        reading: Reading,
        reported_ts: Millis,
        period_ms: Option<u32>,
        source: Source,
        context: &mut Context,
    ) -> PendingReading {
        let ap = reading.ap;
        let ts = reported_ts - self.clock_skews.get_offset_ms(ap);
        if period_ms.is_some() && ap != UNKNOWN_AP {
            context.ap_stats.record_periodic_report(ap, ts);
        }
        PendingReading {
            ts,
            reading,
            seq: None,
            band: None,
            period_ms: period_ms.unwrap_or(0),
            source,
            arrival_ms: self.wall_time.map_or(0, |now| now.0),
        }
    }

    /// Returns `None` unless `record` is a reading of one of the model's APs.
    pub fn find_reading_ap(&self, record: &Record<'_>) -> Option<ApIndex> {
        let Record::Reading { ap, .. } = record else { return None };
        self.aps.find_index(&ap.0)
    }

    /// The timestamp of `record`, corrected for its AP's clock skew.
    pub fn correct_timestamp(&self, record: &Record<'_>) -> Millis {
        record.ts()
            - self.find_reading_ap(record).map_or(0, |ap| self.clock_skews.get_offset_ms(ap))
    }

    /// Records that a corrected timestamp of `ap` was `lead_ms` ahead of its phone's time.
    pub fn record_clock_error(&mut self, ap: ApIndex, lead_ms: Millis, settings: &Settings) {
        self.clock_skews.record_error(ap, lead_ms, settings.grace_period_ms().max(TUPLE_SPAN_MS));
    }

    /// Applies the rate limit, and adds `reading` to the phone's assembler.
    pub fn buffer_reading(
        &mut self,
        phone: &mut Phone,
        reading: PendingReading,
        settings: &Settings,
    ) -> Result<(), DropReason> {
        let is_over_limit =
            phone.rate_limiter.count_record(reading.ts, settings.max_records_per_second);
        if is_over_limit && phone.assembler.has_reached_ap_quota(&reading) {
            return Err(DropReason::RateLimited);
        }
        let grace_ms = settings.grace_period_ms();
        phone.assembler.add_reading(reading, grace_ms, self.wall_time, &mut self.clock_skews)
    }

    /// Counts an accepted record as pending, and updates its phone's last-seen times and timers.
    pub fn record_activity(
        &mut self,
        phones: &mut PhoneStore,
        key: PhoneKey,
        source: Source,
        ts: Millis,
        context: &mut Context,
    ) {
        context.counts.pending += 1;
        self.last_accepted_ms = Some(ts);
        let entry = phones.get_mut(key);
        entry.phone.record_activity(ts, source);
        entry.last_block_index = self.get_watermark_mut(source).block_index();
        entry.set_arrival_time(self.wall_time);
        phones.schedule_timers(key, &context.settings);
    }

    pub fn get_watermark_mut(&mut self, source: Source) -> &mut EventTimeWatermark {
        self.watermarks.entry(source).or_default()
    }
}
