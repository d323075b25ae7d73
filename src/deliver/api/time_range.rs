//! Parses the `from` and `to` query parameters into a time range.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::{ApiError, ApiResult};
use crate::wire::Millis;
use crate::wire::limits::{SECONDS_TS_RANGE, TS_RANGE};

/// Unix milliseconds, RFC 3339, or a date or time in the site's time zone, such as `2026-05-01`.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Time")]
pub struct TimeParameter(String);

impl TimeParameter {
    fn parse_ms(&self, time_zone: &TimeZone) -> ApiResult<Millis> {
        let text = &self.0;
        (text.parse().ok())
            .or_else(|| parse_date_time(text, time_zone).ok().map(Timestamp::as_millisecond))
            .map(|time_ms: Millis| time_ms.max(0))
            .filter(|time_ms| TS_RANGE.contains(time_ms) && !SECONDS_TS_RANGE.contains(time_ms))
            .ok_or_else(|| {
                ApiError::bad_request(
                    "`from` and `to` must be Unix milliseconds, or a date or time such as \
                     2026-05-01 or 2026-05-01T09:00Z",
                )
            })
    }
}

/// Uses `time_zone` only if `text` has no UTC offset.
fn parse_date_time(text: &str, time_zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
    text.parse()
        // A `+` that was not percent-encoded arrives as a space.
        .or_else(|_| text.replace(' ', "+").parse())
        .or_else(|_: jiff::Error| time_zone.to_timestamp(text.parse()?))
}

/// The `from` and `to` parameters of one request.
pub struct TimeBounds<'a> {
    pub from: Option<&'a TimeParameter>,
    pub to: Option<&'a TimeParameter>,
}

impl TimeBounds<'_> {
    /// A missing `to` is `default_end_ms`. A missing `from` is `compute_default_start` of the end.
    pub fn parse_with_defaults(
        &self,
        time_zone: &TimeZone,
        compute_default_start: impl FnOnce(Millis) -> Millis,
        default_end_ms: Millis,
    ) -> ApiResult<Range<Millis>> {
        let end_ms = self.to.map_or(Ok(default_end_ms), |to| to.parse_ms(time_zone))?;
        let start_ms = match self.from {
            Some(from) => from.parse_ms(time_zone)?,
            None => compute_default_start(end_ms),
        };
        if start_ms >= end_ms {
            return Err(ApiError::bad_request("`from` must be before `to`"));
        }
        Ok(start_ms..end_ms)
    }

    /// A missing parameter leaves that end of the range unbounded.
    pub fn parse_range(&self, time_zone: &TimeZone) -> ApiResult<Range<Millis>> {
        self.parse_with_defaults(time_zone, |_| Millis::MIN, Millis::MAX)
    }
}
