//! Alerts, and the evidence for each alert kind.

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Millis;

/// A security or availability incident. It is sent when the incident opens, when it is updated,
/// and when it closes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    /// Identifies the incident. It is the same in every state, and if the input is processed again.
    pub id: String,
    pub state: AlertState,
    /// When the incident entered this state, in Unix milliseconds.
    pub ts: Millis,
    /// The victim's phone ID or pseudonym for `mac_spoofing`. Null for the other kinds.
    #[schemars(with = "Option<String>")]
    pub phone: Option<CompactString>,
    /// The names of the affected access points (APs). For `mac_spoofing`, the APs that receive the
    /// attacker with the highest RSS, strongest first.
    pub aps: Vec<String>,
    #[serde(flatten)]
    pub evidence: Evidence,
}

/// The incident's state: `open` once, `updated` any number of times, then `closed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertState {
    Open,
    Updated,
    Closed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "evidence", rename_all = "snake_case")]
pub enum Evidence {
    /// Two transmitters at different locations use the same phone ID.
    MacSpoofing(MacSpoofing),
    /// A clone (evil twin): several phones report an AP far from its surveyed location while the
    /// real AP is still there, or other APs receive its beacons from two locations.
    ApSpoofing(ApSpoofing),
    /// An AP is no longer detected at its surveyed location, and is detected steadily at another.
    ApMoved(ApMoved),
    /// APs that should be online send no heartbeats and appear in no readings.
    ApOutage(ApOutage),
}

/// Evidence that two transmitters use one phone ID. A tuple is one phone's readings at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MacSpoofing {
    /// The victim's tuple in the pair of tuples that is least plausible for one transmitter.
    pub victim: TimedLocation,
    /// The attacker's tuple in that pair.
    pub attacker: TimedLocation,
    /// The distance between `victim` and `attacker`, in metres. Null on a site without coordinates.
    pub distance_m: Option<f32>,
    /// The speed that one transmitter would need to send both tuples, in metres per second. An
    /// interval under one second counts as one second.
    pub implied_speed_mps: Option<f32>,
    /// The attacker's most recent tuple. Start the search for the attacker there.
    pub attacker_last: TimedLocation,
    /// The victim's most recent tuple. If `victim_known` is false, search there too. It is absent
    /// from alerts that rssentry 0.1.0 created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub victim_last: Option<Box<TimedLocation>>,
    /// The time of the attacker's first tuple, in Unix milliseconds.
    pub since: Millis,
    /// The number of tuples attributed to the victim during the incident.
    pub genuine_tuples: u32,
    /// The number of tuples attributed to the attacker during the incident.
    pub fake_tuples: u32,
    /// False if the phone's history does not show which transmitter is the victim. The roles in
    /// all other fields may then be swapped.
    pub victim_known: bool,
}

impl MacSpoofing {
    /// The latest location of the transmitter that is presumed to be the victim.
    pub fn get_victim_location(&self) -> &NamedLocation {
        &self.victim_last.as_deref().unwrap_or(&self.victim).location
    }

    /// Formats the latest locations of both transmitters. Equal position IDs get coordinates.
    fn format_both_locations(&self) -> String {
        let locations = [&self.attacker_last.location, self.get_victim_location()];
        let is_ambiguous = locations[0].position_id == locations[1].position_id;
        let format_location = |location: &NamedLocation| match location.x.zip(location.y) {
            Some((x, y)) if is_ambiguous => format!("{} ({x:.0}, {y:.0})", location.position_id),
            _ => location.position_id.to_string(),
        };
        locations.map(format_location).join(" or ")
    }
}

/// Evidence that another transmitter impersonates one or more APs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApSpoofing {
    /// When the clone was first detected, in Unix milliseconds.
    pub since: Millis,
    /// The clone's estimated location.
    pub heard_at: NamedLocation,
    /// The location of each real AP, in the order of the alert's `aps`.
    pub belongs_at: Vec<NamedLocation>,
    /// The number of distinct phones that reported the clone. Exact up to 63, estimated above.
    /// It is 0 if other APs detected the clone from its beacons.
    pub phones: u32,
}

/// Evidence that an AP has been relocated since the survey.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApMoved {
    /// When the AP was first detected at its new location, in Unix milliseconds.
    pub since: Millis,
    /// The AP's estimated new location.
    pub heard_at: NamedLocation,
    /// The AP's location according to the site file or the survey.
    pub belongs_at: NamedLocation,
    /// True if positioning now excludes the AP. At most a tenth of a site's APs and a quarter of a
    /// floor's are excluded.
    pub ignored: bool,
}

/// Evidence that APs, or the whole feed, have stopped reporting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApOutage {
    /// When the APs were last seen, in Unix milliseconds.
    pub since: Millis,
    /// The floors of the affected APs, as `building/floor`.
    pub floors: Vec<String>,
    /// The number of the site's APs that are online.
    pub online: u32,
    /// The number of the site's APs that should be online.
    pub expected: u32,
    /// True if no records arrive at all, which indicates a failure of the feed and not of the APs.
    pub whole_feed: bool,
}

/// A location on the site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Spot")]
pub struct NamedLocation {
    /// The nearest surveyed label, else `building/floor`.
    #[schemars(with = "String")]
    pub position_id: CompactString,
    /// The building's name, as in the survey.
    #[schemars(with = "String")]
    pub building: CompactString,
    /// The floor number, as in the survey.
    pub floor: i16,
    /// Metres in the survey's coordinate system. Null on a site without coordinates.
    pub x: Option<f64>,
    /// Metres in the survey's coordinate system. Null on a site without coordinates.
    pub y: Option<f64>,
}

/// The time and estimated location of one tuple.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Seen")]
pub struct TimedLocation {
    /// The tuple's time, in Unix milliseconds.
    pub ts: Millis,
    #[serde(flatten)]
    pub location: NamedLocation,
}

/// An alert's severity, derived from its kind and evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

impl Alert {
    /// Every value of [`Self::kind`], in the order of the [`Evidence`] variants.
    pub const KINDS: [&str; 4] = ["mac_spoofing", "ap_spoofing", "ap_moved", "ap_outage"];

    /// The value of the JSON field `kind`.
    pub fn kind(&self) -> &'static str {
        let [mac_spoofing, ap_spoofing, ap_moved, ap_outage] = Self::KINDS;
        match self.evidence {
            Evidence::MacSpoofing(_) => mac_spoofing,
            Evidence::ApSpoofing(_) => ap_spoofing,
            Evidence::ApMoved(_) => ap_moved,
            Evidence::ApOutage(_) => ap_outage,
        }
    }

    /// When the incident began, which precedes the opening of the alert.
    pub fn since(&self) -> Millis {
        let (Evidence::MacSpoofing(MacSpoofing { since, .. })
        | Evidence::ApSpoofing(ApSpoofing { since, .. })
        | Evidence::ApMoved(ApMoved { since, .. })
        | Evidence::ApOutage(ApOutage { since, .. })) = self.evidence;
        since
    }

    /// Whether the engine raised the alert, and not the AP monitor. The monitor's `ap_spoofing`
    /// requires reports from phones.
    pub fn is_from_engine(&self) -> bool {
        matches!(
            self.evidence,
            Evidence::MacSpoofing(_) | Evidence::ApSpoofing(ApSpoofing { phones: 0, .. })
        )
    }

    pub fn severity(&self) -> Severity {
        match self.evidence {
            Evidence::ApMoved(ApMoved { ignored: true, .. }) => Severity::Low,
            Evidence::ApMoved(_) | Evidence::MacSpoofing(_) => Severity::Medium,
            Evidence::ApOutage(ApOutage { whole_feed: true, .. }) => Severity::Critical,
            Evidence::ApSpoofing(_) | Evidence::ApOutage(_) => Severity::High,
        }
    }

    /// The estimated location of the attacker, the clone or the relocated AP.
    pub fn source_location(&self) -> Option<&NamedLocation> {
        match &self.evidence {
            Evidence::MacSpoofing(evidence) => Some(&evidence.attacker_last.location),
            Evidence::ApSpoofing(ApSpoofing { heard_at, .. })
            | Evidence::ApMoved(ApMoved { heard_at, .. }) => Some(heard_at),
            Evidence::ApOutage(_) => None,
        }
    }

    /// Formats a one-line, human-readable summary.
    pub fn format_title(&self) -> String {
        let aps = match &self.aps[..] {
            [name] => name.clone(),
            names => format!("{} APs", names.len()),
        };
        let phone = self.phone.as_deref().unwrap_or_default();
        let position_id = self.source_location().map_or("", |location| &location.position_id);
        match &self.evidence {
            Evidence::MacSpoofing(evidence) if !evidence.victim_known => {
                let locations = evidence.format_both_locations();
                format!("{phone} is impersonated near {locations}: roles unknown")
            }
            Evidence::MacSpoofing(_) => format!("{phone} is impersonated near {position_id}"),
            Evidence::ApSpoofing(_) => format!("{aps} cloned near {position_id}"),
            Evidence::ApMoved(_) => format!("{aps} moved to {position_id}"),
            Evidence::ApOutage(ApOutage { whole_feed: true, .. }) => "The feed is silent".into(),
            Evidence::ApOutage(outage) => format!("{aps} silent on {}", outage.floors.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn build_location(position_id: &str, x: f64) -> Value {
        json!({ "ts": 0, "position_id": position_id, "building": "0", "floor": 0, "x": x, "y": x })
    }

    #[test]
    fn title_names_both_latest_locations_if_the_roles_are_unknown() {
        for (victim_known, victim_last, expected_suffix) in [
            (true, build_location("owl", 9.0), "eagle"),
            (false, build_location("owl", 9.0), "eagle or owl: roles unknown"),
            (false, build_location("eagle", 8.8), "eagle (1, 1) or eagle (9, 9): roles unknown"),
            (false, Value::Null, "eagle or heron: roles unknown"),
        ] {
            let alert = json!({
                "id": "1", "state": "open", "ts": 0, "phone": "p1", "aps": [],
                "kind": "mac_spoofing",
                "evidence": {
                    "victim": build_location("heron", 5.0),
                    "attacker": build_location("swift", 7.0),
                    "attacker_last": build_location("eagle", 1.2),
                    "victim_last": victim_last, "victim_known": victim_known,
                    "since": 0, "genuine_tuples": 1, "fake_tuples": 3,
                },
            });
            let title = serde_json::from_value::<Alert>(alert).unwrap().format_title();
            assert_eq!(title, format!("p1 is impersonated near {expected_suffix}"));
        }
    }
}
