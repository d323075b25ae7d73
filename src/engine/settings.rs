//! The engine's user-configurable settings.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::Millis;

pub const MAX_WINDOW_TUPLES: usize = 8;

/// How tuples are filtered and grouped into windows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// T: the maximum number of tuples in one window (the rows of the network's input image).
    #[schemars(range(min = 1, max = MAX_WINDOW_TUPLES))]
    pub window_tuples: usize,
    /// S: the maximum age of a tuple in a window, in seconds.
    #[schemars(range(min = 1, max = 600))]
    pub window_seconds: u32,
    /// How to handle tuples that another transmitter sent under a phone's ID.
    pub mac_filter: FilterMode,
    /// How to handle readings that are inconsistent with the rest of their tuple.
    pub ap_filter: FilterMode,
    /// How far out of order a record may arrive, in milliseconds, beyond its feed's `period_ms`.
    #[schemars(range(max = 60_000))]
    pub grace_ms: u32,
    /// The maximum number of phones in memory. At the limit, a new ID evicts another new ID, never
    /// an established phone.
    #[schemars(range(min = 1))]
    pub max_phones: usize,
    /// The maximum number of records per phone per second of event time. Beyond it, only records
    /// that resemble those of the legitimate transmitter are accepted.
    #[schemars(range(min = 1, max = 10_000))]
    pub max_records_per_second: u16,
    /// How long a visit to a zone lasts before its `dwell` event, unless the zone overrides it.
    #[schemars(range(min = 1))]
    pub dwell_seconds: u32,
    /// How long a phone may go without a position before it exits its zones.
    #[schemars(range(min = 1, max = 600))]
    pub silence_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Defence")]
pub enum FilterMode {
    /// Report spoofed input, and exclude it from positions.
    Drop,
    /// Report spoofed input, but drop nothing.
    FlagOnly,
    /// Disable the filter.
    Off,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            window_tuples: 3,
            window_seconds: 60,
            mac_filter: FilterMode::Drop,
            ap_filter: FilterMode::Drop,
            grace_ms: 2_000,
            max_phones: 1_000_000,
            max_records_per_second: 200,
            dwell_seconds: 20,
            silence_seconds: 150,
        }
    }
}

fn ensure_in_range<T: PartialOrd + Display>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    let (min, max) = (range.start(), range.end());
    ensure!(range.contains(&value), "{key} must be {min} to {max}, but is {value}");
    Ok(())
}

impl Settings {
    pub fn validate(&self) -> Result<()> {
        ensure_in_range("window_tuples", self.window_tuples, 1..=MAX_WINDOW_TUPLES)?;
        ensure_in_range("window_seconds", self.window_seconds, 1..=600)?;
        ensure!(
            self.grace_ms <= 60_000,
            "grace_ms must be at most 60000, but is {}",
            self.grace_ms
        );
        ensure!(self.max_phones > 0, "max_phones must be at least 1");
        ensure_in_range("max_records_per_second", self.max_records_per_second, 1..=10_000)?;
        ensure!(self.dwell_seconds > 0, "dwell_seconds must be at least 1");
        ensure_in_range("silence_seconds", self.silence_seconds, 1..=600)
    }

    pub(super) fn window_ms(&self) -> Millis {
        Millis::from(self.window_seconds) * 1000
    }

    pub(super) fn dwell_ms(&self) -> Millis {
        Millis::from(self.dwell_seconds) * 1000
    }

    pub fn silence_ms(&self) -> Millis {
        Millis::from(self.silence_seconds) * 1000
    }

    pub(super) fn grace_period_ms(&self) -> Millis {
        self.grace_ms.into()
    }
}
