//! Raises `ap_spoofing` for APs that are detected at a wrong location while the real ones are
//! still at their surveyed locations.

use std::collections::BTreeSet;

use super::DetectorContext;
use crate::ap_monitor::inventory::ApInventory;
use crate::ap_monitor::location_evidence::{RemoteTransmitter, TRANSMITTER_RADIUS_M};
use crate::engine::ap_stats::LargeKmvSketch;
use crate::site::{ApIndex, Location};
use crate::wire::{
    Alert, AlertState, ApSpoofing, DAY_MS, Evidence, MINUTE_MS, Millis, NamedLocation,
    derive_event_id,
};

/// This many phones must report an RSS that is too strong for the real AP.
const MIN_STRONG_SIGNAL_PHONES: u32 = 2;
/// An incident closes once the clone has been undetected for this long, and in this many tuples.
const CLOSE_TIMEOUT_MS: Millis = 2 * MINUTE_MS;
const MIN_TUPLES_TO_CLOSE: u32 = 8;
/// If too few phones pass the clone's location, the incident closes after this long.
const UNOBSERVED_CLOSE_TIMEOUT_MS: Millis = DAY_MS;
const MIN_UPDATE_INTERVAL_MS: Millis = MINUTE_MS;
/// An alert is updated when its number of phones has grown by this factor.
const PHONE_GROWTH_FACTOR: u32 = 4;

#[derive(Default)]
pub struct CloneDetector {
    pub incidents: Vec<CloneIncident>,
}

/// The clones at one location.
pub struct CloneIncident {
    pub aps: BTreeSet<ApIndex>,
    pub location: Location,
    pub first_seen_ms: Millis,
    pub last_seen_ms: Millis,
    pub phones: LargeKmvSketch,
    /// The tuples near `location` since `last_seen_ms`.
    pub tuples_since_last_seen: u32,
    /// `None` until the alert has opened.
    pub last_report: Option<CloneReport>,
}

/// The content of the last alert. It has names in place of indexes, so that the incident can be
/// closed after a model change.
#[derive(Clone)]
pub struct CloneReport {
    pub alert_id: String,
    pub ts: Millis,
    pub ap_names: Vec<String>,
    pub expected_locations: Vec<NamedLocation>,
    pub clone_location: NamedLocation,
    pub phone_count: u32,
}

impl CloneDetector {
    pub fn is_cloned(&self, ap: ApIndex) -> bool {
        self.incidents.iter().any(|incident| incident.aps.contains(&ap))
    }

    pub fn count_open_alerts(&self) -> usize {
        self.incidents.len()
    }

    /// Counts `tuple_count` tuples at `location` towards closing the incidents near it.
    pub fn count_nearby_tuples(&mut self, location: &Location, tuple_count: u32) {
        for incident in &mut self.incidents {
            if incident.location.level() == location.level()
                && incident.location.distance_m(location) <= TRANSMITTER_RADIUS_M / 2.0
            {
                incident.tuples_since_last_seen =
                    incident.tuples_since_last_seen.saturating_add(tuple_count);
            }
        }
    }

    /// Adds `transmitter`, which uses the name of `ap`, to a nearby incident, or starts an incident
    /// if it must be a clone.
    pub fn process_transmitter(
        &mut self,
        ap: ApIndex,
        transmitter: &RemoteTransmitter,
        context: &DetectorContext<'_>,
    ) {
        let is_clone = is_conclusive_clone(ap, transmitter, context);
        let matching_incident = self.incidents.iter_mut().find(|incident| {
            let distance_m = incident.location.distance_m(&transmitter.location);
            if incident.aps.contains(&ap) {
                // A clone has a long range, so its own distant outliers are not a second clone.
                distance_m <= 2.0 * TRANSMITTER_RADIUS_M
            } else {
                is_clone && distance_m <= TRANSMITTER_RADIUS_M
            }
        });
        match matching_incident {
            Some(incident) => incident.add_transmitter(ap, transmitter),
            None if is_clone => self.incidents.push(CloneIncident::new(ap, transmitter)),
            None => {}
        }
    }

    /// Opens, updates and closes alerts. An AP that `is_relocated` was not cloned after all.
    pub fn update_alerts(
        &mut self,
        is_relocated: impl Fn(ApIndex) -> bool,
        context: &mut DetectorContext<'_>,
    ) {
        let DetectorContext { now_ms, inventory, .. } = *context;
        self.incidents.retain_mut(|incident| {
            incident.aps.retain(|&ap| !is_relocated(ap));
            if incident.has_ended(now_ms) {
                for &ap in &incident.aps {
                    context.location_evidence.remove_outliers_near(
                        ap,
                        &incident.location,
                        inventory,
                    );
                }
                context.alerts.extend(incident.close_alert(now_ms));
                return false;
            }
            let state = match &incident.last_report {
                None => AlertState::Open,
                Some(report) if incident.is_update_due(report, now_ms) => AlertState::Updated,
                Some(_) => return true,
            };
            incident.update_report(now_ms, inventory);
            context.alerts.extend(incident.build_alert(state));
            true
        });
    }

    pub fn close_all_alerts(&mut self, now_ms: Millis, alerts: &mut Vec<Alert>) {
        alerts.extend(
            self.incidents.drain(..).filter_map(|mut incident| incident.close_alert(now_ms)),
        );
    }
}

/// Whether `transmitter` cannot be the real `ap`.
fn is_conclusive_clone(
    ap: ApIndex,
    transmitter: &RemoteTransmitter,
    context: &DetectorContext<'_>,
) -> bool {
    let evidence = &context.location_evidence[ap];
    evidence.was_present_at(transmitter.first_seen_ms, context.now_ms, &context.liveness[ap])
        && context.inventory.is_implausible_location(ap, &transmitter.location)
        && transmitter.strong_signal_phones.estimate_count() >= MIN_STRONG_SIGNAL_PHONES
}

impl CloneIncident {
    fn new(ap: ApIndex, transmitter: &RemoteTransmitter) -> Self {
        Self {
            aps: BTreeSet::from([ap]),
            location: transmitter.location,
            first_seen_ms: transmitter.first_seen_ms,
            last_seen_ms: transmitter.last_seen_ms,
            phones: transmitter.phones.clone(),
            tuples_since_last_seen: 0,
            last_report: None,
        }
    }

    fn add_transmitter(&mut self, ap: ApIndex, transmitter: &RemoteTransmitter) {
        // The incident's location follows the clone of its first AP.
        if self.aps.first() == Some(&ap)
            && self.location.distance_m(&transmitter.location) <= TRANSMITTER_RADIUS_M
        {
            self.location = transmitter.location;
        }
        self.aps.insert(ap);
        self.phones.merge(&transmitter.phones);
        if transmitter.last_seen_ms > self.last_seen_ms {
            self.last_seen_ms = transmitter.last_seen_ms;
            self.tuples_since_last_seen = 0;
        }
    }

    fn has_ended(&self, now_ms: Millis) -> bool {
        let idle_ms = now_ms - self.last_seen_ms;
        self.aps.is_empty()
            || (idle_ms >= CLOSE_TIMEOUT_MS && self.tuples_since_last_seen >= MIN_TUPLES_TO_CLOSE)
            || idle_ms >= UNOBSERVED_CLOSE_TIMEOUT_MS
    }

    fn is_update_due(&self, last_report: &CloneReport, now_ms: Millis) -> bool {
        now_ms - last_report.ts >= MIN_UPDATE_INTERVAL_MS
            && (self.aps.len() != last_report.ap_names.len()
                || self.phones.estimate_count() >= PHONE_GROWTH_FACTOR * last_report.phone_count)
    }

    fn update_report(&mut self, now_ms: Millis, inventory: &ApInventory) {
        let ap_names: Vec<&str> = self.aps.iter().map(|&ap| inventory.aps.get_name(ap)).collect();
        let alert_id = match self.last_report.take() {
            Some(report) => report.alert_id,
            None => derive_event_id(b"ap_spoofing", now_ms, &ap_names),
        };
        self.last_report = Some(CloneReport {
            alert_id,
            ts: now_ms,
            ap_names: ap_names.into_iter().map(String::from).collect(),
            expected_locations: self
                .aps
                .iter()
                .filter_map(|&ap| inventory.get_expected_location(ap))
                .collect(),
            clone_location: inventory.describe_location(self.location),
            phone_count: self.phones.estimate_count(),
        });
    }

    /// Returns `None` if the alert never opened.
    fn close_alert(&mut self, now_ms: Millis) -> Option<Alert> {
        let report = self.last_report.as_mut()?;
        report.ts = now_ms;
        report.phone_count = self.phones.estimate_count();
        self.build_alert(AlertState::Closed)
    }

    fn build_alert(&self, state: AlertState) -> Option<Alert> {
        let report = self.last_report.clone()?;
        Some(Alert {
            id: report.alert_id,
            state,
            ts: report.ts,
            phone: None,
            aps: report.ap_names,
            evidence: Evidence::ApSpoofing(ApSpoofing {
                since: self.first_seen_ms,
                heard_at: report.clone_location,
                belongs_at: report.expected_locations,
                phones: report.phone_count,
            }),
        })
    }
}
