//! The reasons for rejecting a record, and the formats that report them to its sender.

use schemars::JsonSchema;
use serde::Serialize;

use super::{LineReader, Millis, limits};

/// Why a record was rejected. No message quotes text from the record, so each is safe to log and
/// to publish.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is too large: the limit is {} bytes", limits::MAX_RECORD_BYTES)]
    TooLarge,
    #[error("malformed JSON: {0}")]
    MalformedJson(String),
    #[error("a record with `rss` or `dbm` needs a `phone`")]
    MissingPhone,
    #[error("a record needs `phone` and `rss`, or `phone`, `ap` and `dbm`, or `ap` alone")]
    InvalidFieldCombination,
    #[error("`{0}` must be 1 to {max} bytes long", max = limits::MAX_NAME_BYTES)]
    InvalidNameLength(&'static str),
    #[error("`rss` contains {0} APs: the limit is {max}", max = limits::MAX_APS_PER_TUPLE)]
    TooManyAps(usize),
    #[error("RSS {0} is out of range: it must be -127 to 0 dBm; omit APs that have no reading")]
    RssOutOfRange(f32),
    #[error("`period_ms` is {0}: the limit is {max}", max = limits::MAX_PERIOD_MS)]
    PeriodTooLong(u32),
    #[error("`ts` {0} looks like seconds: send Unix time in milliseconds")]
    TsInSeconds(Millis),
    #[error("`ts` {0} is out of range: send Unix time in milliseconds")]
    TsOutOfRange(Millis),
    #[error("`ts` is {0} minutes in the future: check the sender's clock")]
    TsInFuture(i64),
    #[error("{0} established phones are tracked, which is the limit: raise `max_phones`")]
    TooManyPhones(usize),
    #[error("phone ID rate limit exceeded, and the record does not match the phone's track")]
    RateLimited,
    #[error(
        "this or a recent record of the same phone or AP caused an internal error: see the service's log"
    )]
    Quarantined,
}

impl RecordError {
    /// Every value of [`Self::code`].
    pub const CODES: [&str; 9] = [
        "too_large",
        "broken_json",
        "no_phone",
        "bad_field",
        "rss_out_of_range",
        "bad_time",
        "too_many_phones",
        "too_fast",
        "quarantined",
    ];

    /// The machine-readable code. The set is small and fixed, so it can be a metric label value.
    pub fn code(&self) -> &'static str {
        match self {
            Self::TooLarge | Self::TooManyAps(_) => "too_large",
            Self::MalformedJson(_) => "broken_json",
            Self::MissingPhone => "no_phone",
            Self::InvalidFieldCombination | Self::InvalidNameLength(_) | Self::PeriodTooLong(_) => {
                "bad_field"
            }
            Self::RssOutOfRange(_) => "rss_out_of_range",
            Self::TsInSeconds(_) | Self::TsOutOfRange(_) | Self::TsInFuture(_) => "bad_time",
            Self::TooManyPhones(_) => "too_many_phones",
            Self::RateLimited => "too_fast",
            Self::Quarantined => "quarantined",
        }
    }
}

/// A rejected record. It gives the record's origin but none of its content, because MAC addresses
/// cannot be removed reliably from malformed input.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Rejection<'a> {
    /// The machine-readable reason.
    #[schemars(extend("enum" = RecordError::CODES))]
    pub code: &'static str,
    /// The human-readable reason. Its wording may change between releases.
    pub reason: String,
    #[serde(flatten)]
    pub origin: RecordOrigin<'a>,
}

/// Where a rejected record came from.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Origin")]
pub enum RecordOrigin<'a> {
    /// A Kafka record.
    Kafka { topic: &'a str, partition: i32, offset: i64 },
    /// A line of an HTTP request body, counted from 1.
    Request { line: u64 },
}

impl<'a> Rejection<'a> {
    pub fn new(error: &RecordError, origin: RecordOrigin<'a>) -> Self {
        Self { code: error.code(), reason: error.to_string(), origin }
    }
}

/// The response to `POST /v1/readings`.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Receipt {
    /// The number of accepted records.
    pub accepted: u64,
    /// The number of rejected records.
    pub rejected: u64,
    /// The first 1,000 rejected records.
    pub rejections: Vec<Rejection<'static>>,
}

impl Receipt {
    const MAX_REJECTIONS: usize = 1000;

    /// Calls `process_line` for each JSON line of `body`, and records the outcomes.
    pub fn process_lines(
        body: &[u8],
        mut process_line: impl FnMut(&[u8]) -> Result<(), RecordError>,
    ) -> Self {
        let mut lines = LineReader::new(body);
        let mut receipt = Self::default();
        while let Some((line_number, line)) = lines.next_line().expect("slice reads cannot fail") {
            match process_line(line) {
                Ok(()) => receipt.accepted += 1,
                Err(error) => receipt.add_rejection(&error, line_number),
            }
        }
        receipt
    }

    fn add_rejection(&mut self, error: &RecordError, line: u64) {
        self.rejected += 1;
        if self.rejections.len() < Self::MAX_REJECTIONS {
            self.rejections.push(Rejection::new(error, RecordOrigin::Request { line }));
        }
    }
}
