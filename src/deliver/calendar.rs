//! Hour and day boundaries in the site's time zone, which need not align with UTC hours.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use crate::wire::{HOUR_MS, Millis};

pub struct SiteCalendar {
    time_zone: TimeZone,
    /// The last result of [`Self::find_hour_start`].
    cached_hour_start_ms: Option<Millis>,
}

impl SiteCalendar {
    pub fn new(time_zone: TimeZone) -> Self {
        Self { time_zone, cached_hour_start_ms: None }
    }

    /// Returns the start of the local hour that contains `ts`.
    pub fn find_hour_start(&mut self, ts: Millis) -> Millis {
        if let Some(start_ms) = self.cached_hour_start_ms
            && (start_ms..start_ms + HOUR_MS).contains(&ts)
        {
            return start_ms;
        }
        let offset_ms = Millis::from(self.time_zone.to_offset(to_timestamp(ts)).seconds()) * 1000;
        *self.cached_hour_start_ms.insert(ts - (ts + offset_ms).rem_euclid(HOUR_MS))
    }

    /// Returns the local day that contains `ts`.
    pub fn find_day_range(&self, ts: Millis) -> Range<Millis> {
        let find_midnight =
            |date: Date| self.time_zone.to_timestamp(date.into()).map(Timestamp::as_millisecond);
        let date = self.to_local_time(ts).date();
        let start_ms = find_midnight(date).unwrap_or(ts);
        let end_ms = date.tomorrow().and_then(find_midnight).unwrap_or(ts + 1);
        start_ms..end_ms
    }

    pub fn to_local_time(&self, ts: Millis) -> DateTime {
        self.time_zone.to_datetime(to_timestamp(ts))
    }
}

fn to_timestamp(ts: Millis) -> Timestamp {
    Timestamp::from_millisecond(ts).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_ms(text: &str) -> Millis {
        text.parse::<Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn hour_start_respects_a_fractional_utc_offset() {
        let mut calendar = SiteCalendar::new(TimeZone::get("Asia/Kathmandu").unwrap());
        for (time, expected) in [
            ("2026-05-01T10:59+05:45", "2026-05-01T10:00+05:45"),
            ("2026-05-01T11:00+05:45", "2026-05-01T11:00+05:45"),
        ] {
            assert_eq!(calendar.find_hour_start(parse_ms(time)), parse_ms(expected));
        }
    }

    #[test]
    fn day_has_25_hours_when_daylight_saving_time_ends() {
        let calendar = SiteCalendar::new(TimeZone::get("Europe/Paris").unwrap());
        let expected = parse_ms("2026-10-24T22:00Z")..parse_ms("2026-10-25T23:00Z");
        assert_eq!(calendar.find_day_range(parse_ms("2026-10-25T12:00Z")), expected);
    }
}
