//! Converts event time to the site's local weekday and time of day.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::site::Site;
use crate::wire::{DAY_MS, MINUTE_MS, Millis};

/// A day is divided into slots. A count is compared with those of the same slot on other days.
pub const SLOT_MS: Millis = 5 * MINUTE_MS;
pub const SLOTS_PER_DAY: usize = (DAY_MS / SLOT_MS) as usize;

#[derive(Clone)]
pub struct Calendar {
    pub time_zone: TimeZone,
    pub closed_days: BTreeSet<Date>,
}

/// An instant in the site's time zone.
#[derive(Clone, Copy)]
pub struct LocalTime {
    /// Monday is 0.
    pub weekday: usize,
    /// The slot's index within the day.
    pub slot: usize,
    pub is_closed_day: bool,
}

impl LocalTime {
    pub fn hour(self) -> usize {
        self.slot * 24 / SLOTS_PER_DAY
    }
}

impl Calendar {
    pub fn from_site(site: &Site) -> Result<Self> {
        Ok(Self {
            time_zone: site.resolve_time_zone()?,
            closed_days: site.closed_days.iter().copied().collect(),
        })
    }

    pub fn to_local_time(&self, ts: Millis) -> LocalTime {
        let timestamp = Timestamp::from_millisecond(ts).unwrap_or(Timestamp::MAX);
        let datetime = self.time_zone.to_datetime(timestamp);
        let minute_of_day = Millis::from(datetime.hour()) * 60 + Millis::from(datetime.minute());
        LocalTime {
            weekday: datetime.weekday().to_monday_zero_offset() as usize,
            slot: (minute_of_day * MINUTE_MS / SLOT_MS) as usize,
            is_closed_day: self.closed_days.contains(&datetime.date()),
        }
    }
}

/// The times from `radius_slots` slots before `ts` to as many after it, one slot apart.
pub(super) fn iter_surrounding_slots(
    ts: Millis,
    radius_slots: i64,
) -> impl Iterator<Item = Millis> {
    (-radius_slots..=radius_slots).map(move |slot_offset| ts + slot_offset * SLOT_MS)
}
