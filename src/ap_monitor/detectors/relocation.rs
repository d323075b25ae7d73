//! Raises `ap_moved` for an AP that is absent from its surveyed location and steady at another,
//! and excludes it from positioning.

use std::collections::BTreeMap;

use super::DetectorContext;
use crate::ap_monitor::inventory::ApInventory;
use crate::ap_monitor::location_evidence::RemoteTransmitter;
use crate::engine::ap_stats::ApExclusion;
use crate::site::{ApIndex, Location};
use crate::wire::{
    Alert, AlertState, ApMoved, Evidence, HOUR_MS, MINUTE_MS, Millis, derive_event_id,
};

/// How long an AP must be detected at its new location.
const MIN_OBSERVATION_MS: Millis = 2 * MINUTE_MS;
/// An exclusion starts and ends after this delay, so that every engine has received it by then.
const PROPAGATION_DELAY_MS: Millis = MINUTE_MS;
/// An ended exclusion is kept for this long, for engines that lag.
const EXCLUSION_RETENTION_MS: Millis = HOUR_MS;
/// At most one in this many of the site's APs is excluded.
const SITE_QUOTA_DIVISOR: usize = 10;
/// At most one in this many of a floor's APs is excluded.
const FLOOR_QUOTA_DIVISOR: usize = 4;

#[derive(Default)]
pub struct RelocationDetector {
    pub incidents: BTreeMap<ApIndex, RelocationIncident>,
    pub exclusions: BTreeMap<ApIndex, ApExclusion>,
}

pub struct RelocationIncident {
    /// When the alert opened. Its ID derives from this name.
    pub ap_name: String,
    pub evidence: ApMoved,
}

impl RelocationDetector {
    pub fn is_relocated(&self, ap: ApIndex) -> bool {
        self.incidents.contains_key(&ap)
    }

    pub fn count_open_alerts(&self) -> usize {
        self.incidents.len()
    }

    pub fn iter_excluded_aps(&self) -> impl Iterator<Item = ApIndex> {
        self.incidents.iter().filter(|(_, incident)| incident.evidence.ignored).map(|(&ap, _)| ap)
    }

    /// Opens an alert if `transmitter` is the relocated `ap`.
    pub fn process_transmitter(
        &mut self,
        ap: ApIndex,
        transmitter: &RemoteTransmitter,
        context: &mut DetectorContext<'_>,
    ) {
        let inventory = context.inventory;
        let is_new_relocation = context.location_evidence[ap].is_absent()
            && inventory.has_measured_radio_map()
            && !self.is_relocated(ap)
            && transmitter.last_seen_ms - transmitter.first_seen_ms >= MIN_OBSERVATION_MS;
        if !is_new_relocation {
            return;
        }
        let Some(expected_location) = inventory.get_expected_location(ap) else { return };
        let ap_name = inventory.aps.get_name(ap);
        let is_excluded = self.is_within_exclusion_quota(ap, inventory);
        if is_excluded {
            let from_ms = context.now_ms + PROPAGATION_DELAY_MS;
            self.exclusions.insert(ap, ApExclusion { ap: ap_name.into(), from_ms, until_ms: None });
        }
        let incident = RelocationIncident {
            ap_name: ap_name.into(),
            evidence: ApMoved {
                since: transmitter.first_seen_ms,
                heard_at: inventory.describe_location(transmitter.location),
                belongs_at: expected_location,
                ignored: is_excluded,
            },
        };
        context.alerts.push(incident.build_alert(AlertState::Open, context.now_ms));
        self.incidents.insert(ap, incident);
    }

    /// The quotas stop an attacker who jams APs and clones them elsewhere from disabling
    /// positioning on a whole site or floor.
    fn is_within_exclusion_quota(&self, ap: ApIndex, inventory: &ApInventory) -> bool {
        let get_level = |ap| inventory.get_surveyed_location(ap).map(Location::level);
        let has_quota = |divisor: usize, is_in_scope: &dyn Fn(&ApIndex) -> bool| {
            let ap_count = (0..inventory.model.aps.len() as ApIndex).filter(is_in_scope).count();
            self.iter_excluded_aps().filter(is_in_scope).count() < (ap_count / divisor).max(1)
        };
        has_quota(SITE_QUOTA_DIVISOR, &|&other| get_level(other).is_some())
            && has_quota(FLOOR_QUOTA_DIVISOR, &|&other| get_level(other) == get_level(ap))
    }

    /// Closes the alerts, and ends the exclusions, of APs that are back at their surveyed location or
    /// are retired.
    pub fn update_alerts(&mut self, context: &mut DetectorContext<'_>) {
        let now_ms = context.now_ms;
        self.exclusions.retain(|_, exclusion| {
            exclusion.until_ms.is_none_or(|until_ms| now_ms - until_ms < EXCLUSION_RETENTION_MS)
        });
        self.incidents.retain(|&ap, incident| {
            let aps = &context.inventory.aps;
            if !context.location_evidence[ap].is_present() && !aps.is_retired(ap) {
                return true;
            }
            context.location_evidence.clear_outliers(ap);
            if let Some(exclusion) = self.exclusions.get_mut(&ap) {
                exclusion.until_ms.get_or_insert(now_ms + PROPAGATION_DELAY_MS);
            }
            let alert = incident.build_alert(AlertState::Closed, now_ms);
            context.alerts.push(Alert { aps: vec![aps.get_name(ap).into()], ..alert });
            false
        });
    }

    /// Also removes all exclusions.
    pub fn close_all_alerts(&mut self, now_ms: Millis, alerts: &mut Vec<Alert>) {
        let incidents = std::mem::take(self).incidents.into_values();
        alerts.extend(incidents.map(|incident| incident.build_alert(AlertState::Closed, now_ms)));
    }
}

impl RelocationIncident {
    fn build_alert(&self, state: AlertState, ts: Millis) -> Alert {
        Alert {
            id: derive_event_id(b"ap_moved", self.evidence.since, &[&self.ap_name]),
            state,
            ts,
            phone: None,
            aps: vec![self.ap_name.clone()],
            evidence: Evidence::ApMoved(self.evidence.clone()),
        }
    }
}
