//! The `[deliver]` table.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::wire::{HOUR_MS, Millis};

/// History and the API.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Delivery")]
pub struct DeliverConfig {
    /// How long each phone's track and visits are kept.
    #[schemars(range(min = 1))]
    pub phone_history_hours: u16,
    /// How long an alert is kept once it has closed.
    #[schemars(range(min = 1))]
    pub alert_days: u16,
    /// How long statistics are kept. They contain no phone IDs.
    #[schemars(range(min = 1))]
    pub statistics_days: u16,
    /// How long the audit log keeps an entry.
    #[schemars(range(min = 1))]
    pub audit_days: u16,
    /// The maximum size of the embedded event log, which buffers zone events and alerts for sinks.
    #[schemars(range(min = 1))]
    pub journal_mib: u32,
    /// The maximum lifetime of a visitor token.
    #[schemars(range(min = 1))]
    pub visitor_token_minutes: u16,
    /// The maximum number of open event streams, including visitors'.
    pub max_streams: u32,
    /// Whether a loopback listener requires tokens. If false, every local program is an admin, and
    /// so is every client of a local reverse proxy.
    pub tokens_on_loopback: bool,
    /// Whether alerts include the victim's real MAC address, in the API and to the sinks.
    pub show_macs: bool,
}

impl Default for DeliverConfig {
    fn default() -> Self {
        Self {
            phone_history_hours: 24,
            alert_days: 30,
            statistics_days: 400,
            audit_days: 400,
            journal_mib: 1024,
            visitor_token_minutes: 120,
            max_streams: 8_000,
            tokens_on_loopback: true,
            show_macs: false,
        }
    }
}

impl DeliverConfig {
    pub fn validate(&self) -> Result<()> {
        for (key, value) in [
            ("phone_history_hours", self.phone_history_hours.into()),
            ("alert_days", self.alert_days.into()),
            ("statistics_days", self.statistics_days.into()),
            ("audit_days", self.audit_days.into()),
            ("journal_mib", self.journal_mib),
            ("visitor_token_minutes", self.visitor_token_minutes.into()),
        ] {
            ensure!(value > 0, "deliver.{key} must be at least 1");
        }
        Ok(())
    }

    pub fn phone_history_ms(&self) -> Millis {
        Millis::from(self.phone_history_hours) * HOUR_MS
    }

    pub fn alert_retention_ms(&self) -> Millis {
        Millis::from(self.alert_days) * 24 * HOUR_MS
    }

    pub fn audit_retention_ms(&self) -> Millis {
        Millis::from(self.audit_days) * 24 * HOUR_MS
    }

    pub fn statistics_retention_ms(&self) -> Millis {
        Millis::from(self.statistics_days) * 24 * HOUR_MS
    }
}
