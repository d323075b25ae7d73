//! The beacon stage: detects a cloned AP from the frames that other APs and sniffers receive.
//!
//! Each AP of the inventory passes through the MAC filter like a phone, under the ID that the
//! driver's [`BssidTable`](crate::site::BssidTable) gave it. Two transmitters with that ID are the
//! AP and its clone. This stage admits the records, and rewrites the filter's events.

use compact_str::CompactString;
use foldhash::HashMap;

use super::describe::describe_ap_location;
use crate::model::Model;
use crate::site::{AccessPoint, ApIndex, ApTable, Location, Site};
use crate::wire::{Alert, ApSpoofing, Event, Evidence, NamedLocation, Record, parse_bssid_id};

#[derive(Default)]
pub struct BeaconStage {
    /// By name: each inventory entry that is not retired, with its index in the model.
    aps: HashMap<CompactString, (AccessPoint, Option<ApIndex>)>,
}

impl BeaconStage {
    /// `model_aps` must include the aliases of `site`.
    pub fn new(site: &Site, model_aps: &ApTable) -> Self {
        let to_entry = |ap: &AccessPoint| {
            (ap.name.as_str().into(), (ap.clone(), model_aps.find_index(&ap.name)))
        };
        let active_aps = site.aps.iter().filter(|ap| !model_aps.is_retired_name(&ap.name));
        Self { aps: active_aps.map(to_entry).collect() }
    }

    /// Whether an AP that is not in the inventory, such as a neighbour's, sent `record`.
    pub fn is_from_unknown_bssid(&self, record: &Record<'_>) -> bool {
        record.phone().and_then(parse_bssid_id).is_some_and(|name| !self.aps.contains_key(name))
    }

    /// Rewrites an event of an AP's transmitter, and leaves any other unchanged.
    pub fn rewrite_event(&self, event: &mut Event, model: &Model) {
        match event {
            Event::Alert(alert) => self.rewrite_alert(alert, model),
            Event::Verdict(verdict) => {
                if let Some(ap_name) = parse_bssid_id(&verdict.phone) {
                    verdict.phone = ap_name.into();
                }
            }
            Event::Position(_) | Event::Zone(_) => {}
        }
    }

    /// Turns `mac_spoofing` into `ap_spoofing`.
    fn rewrite_alert(&self, alert: &mut Alert, model: &Model) {
        let Some(ap_name) = alert.phone.as_deref().and_then(parse_bssid_id) else { return };
        let Evidence::MacSpoofing(evidence) = &alert.evidence else { return };
        let victim = evidence.get_victim_location();
        let attacker = &evidence.attacker_last.location;
        // The AP may have been removed from the inventory while its alert was open.
        let belongs_at = (self.aps.get(ap_name))
            .and_then(|(entry, ap)| describe_ap_location(Some(entry), *ap, model))
            .unwrap_or_else(|| victim.clone());
        // The filter takes the earlier transmitter for the victim, which may be the clone.
        let is_swapped =
            measure_separation(victim, &belongs_at) > measure_separation(attacker, &belongs_at);
        alert.evidence = Evidence::ApSpoofing(ApSpoofing {
            since: evidence.since,
            heard_at: if is_swapped { victim } else { attacker }.clone(),
            belongs_at: vec![belongs_at],
            phones: 0,
        });
        alert.aps = vec![ap_name.to_owned()];
        alert.phone = None;
    }
}

/// Returns a key that grows with the distance between two locations. Without coordinates, only the
/// buildings, the floors and the labels can be compared.
fn measure_separation(first: &NamedLocation, second: &NamedLocation) -> (bool, f32, bool) {
    let has_coordinates = first.x.is_some() && second.x.is_some();
    let [first_point, second_point] = [first, second].map(|location| {
        let [x, y] = [location.x, location.y]
            .map(|coordinate| coordinate.filter(|_| has_coordinates).unwrap_or_default());
        Location { building: 0, floor: location.floor, x, y }
    });
    (
        !first.building.eq_ignore_ascii_case(&second.building),
        first_point.distance_m(&second_point),
        first.position_id != second.position_id,
    )
}
