//! The records of one feed message, encoded as JSON Lines in rssentry's own format.

use compact_str::CompactString;

use crate::wire::{Band, Mac, Millis, Record, format_bssid_id, is_bssid_id, limits};

#[derive(Debug, Default)]
pub struct RecordBatch {
    pub json_lines: Vec<u8>,
    /// The number of observations that were unparsable or out of range.
    pub rejected_count: u64,
    pub has_phone_records: bool,
    /// Set if the message is valid but of a type that carries no Wi-Fi readings.
    pub skip_reason: Option<&'static str>,
}

/// One AP's RSS for one phone. The derived order is by time first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeedReading {
    pub ts: Millis,
    pub phone: Mac,
    pub ap: Mac,
    pub dbm: i8,
}

/// The sender of a frame, on a feed that can tell an AP from a phone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transmitter {
    Phone(Mac),
    Ap(Mac),
}

/// The optional fields of a reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadingMetadata {
    /// The feed's reporting period, or 0 if it reports each reading immediately.
    pub period_ms: u32,
    pub seq: Option<u16>,
    pub band: Option<Band>,
}

impl Transmitter {
    pub fn format_id(self) -> CompactString {
        match self {
            Self::Phone(mac) => mac.to_compact_string(),
            Self::Ap(bssid) => format_bssid_id(&bssid.to_compact_string()).into(),
        }
    }
}

impl ReadingMetadata {
    pub fn from_period(period_ms: u32) -> Self {
        Self { period_ms, ..Self::default() }
    }
}

/// Rounds `rss`, or returns `None` if it is out of range or 0, which drivers and controllers
/// report for "not measured".
pub fn to_valid_dbm(rss: f32) -> Option<i8> {
    (limits::DBM_RANGE.contains(&rss) && rss != 0.0).then(|| rss.round() as i8)
}

impl RecordBatch {
    pub fn skipped(reason: &'static str) -> Self {
        Self { skip_reason: Some(reason), ..Self::default() }
    }

    pub fn push_record(&mut self, record: &Record<'_>) {
        serde_json::to_writer(&mut self.json_lines, record).expect("a record serializes to JSON");
        self.json_lines.push(b'\n');
        self.has_phone_records |= record.phone().is_some_and(|id| !is_bssid_id(id));
    }

    pub fn push_reading(
        &mut self,
        transmitter_id: &str,
        ts: Millis,
        ap: &str,
        dbm: i8,
        metadata: ReadingMetadata,
    ) {
        let ReadingMetadata { period_ms, seq, band } = metadata;
        let period_ms = (period_ms > 0).then_some(period_ms);
        let (phone, ap) = (transmitter_id.into(), ap.into());
        self.push_record(&Record::Reading { phone, ts, ap, dbm, period_ms, seq, band });
    }

    pub fn push_feed_reading(&mut self, reading: FeedReading, metadata: ReadingMetadata) {
        let phone = reading.phone.to_compact_string();
        let ap = reading.ap.to_compact_string();
        self.push_reading(&phone, reading.ts, &ap, reading.dbm, metadata);
    }

    pub fn push_heartbeat(&mut self, ap: &str, ts: Millis) {
        self.push_record(&Record::Heartbeat { ap: ap.into(), ts });
    }

    /// Returns `observation` unchanged, and increments `rejected_count` if it is `None`.
    pub fn reject_if_none<T>(&mut self, observation: Option<T>) -> Option<T> {
        self.rejected_count += u64::from(observation.is_none());
        observation
    }
}
