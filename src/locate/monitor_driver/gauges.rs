//! The AP monitor's metrics.

use anyhow::Result;
use prometheus::{IntGauge, IntGaugeVec, Opts};

use crate::telemetry::Metrics;
use crate::wire::{ApState, SiteHealth};

const STATE_LABELS: [(ApState, &str); 6] = [
    (ApState::Online, "online"),
    (ApState::Quiet, "quiet"),
    (ApState::Down, "down"),
    (ApState::Cloned, "cloned"),
    (ApState::Moved, "moved"),
    (ApState::New, "new"),
];

/// Each gauge is zero while this instance does not run the AP monitor.
pub struct MonitorGauges {
    aps_by_state: IntGaugeVec,
    open_alerts: IntGauge,
    resurvey_needed: IntGauge,
}

impl MonitorGauges {
    pub fn register(metrics: &Metrics) -> Result<Self> {
        let register_gauge = |name: &str, help: &str| metrics.register(IntGauge::new(name, help)?);
        let aps_by_state = IntGaugeVec::new(Opts::new("aps", "APs in each state."), &["state"])?;
        let gauges = Self {
            aps_by_state: metrics.register(aps_by_state)?,
            open_alerts: register_gauge("open_ap_alerts", "Open alerts of the AP monitor.")?,
            resurvey_needed: register_gauge(
                "resurvey_needed",
                "1 if the site should be surveyed again.",
            )?,
        };
        // Creates the series of each state.
        gauges.reset();
        Ok(gauges)
    }

    pub(super) fn update(&self, health: &SiteHealth, open_alert_count: usize) {
        for (state, label) in STATE_LABELS {
            let ap_count = health.aps.iter().filter(|ap| ap.state == state).count();
            self.aps_by_state.with_label_values(&[label]).set(ap_count as i64);
        }
        self.open_alerts.set(open_alert_count as i64);
        self.resurvey_needed.set(health.resurvey.is_some().into());
    }

    pub(super) fn reset(&self) {
        self.update(&SiteHealth::default(), 0);
    }
}
