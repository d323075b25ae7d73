//! Output events: positions, zone events and verdicts.

use std::ops::Range;

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Alert, Millis};

/// One output event. `type` says which kind it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Position(Position),
    Zone(ZoneEvent),
    Alert(Box<Alert>),
    Verdict(Verdict),
}

impl Event {
    /// `None` for an alert about APs.
    pub fn phone(&self) -> Option<&str> {
        match self {
            Self::Position(position) => Some(&position.phone),
            Self::Zone(zone_event) => Some(&zone_event.phone),
            Self::Alert(alert) => alert.phone.as_deref(),
            Self::Verdict(verdict) => Some(&verdict.phone),
        }
    }

    pub fn ts(&self) -> Millis {
        match self {
            Self::Position(Position { ts, .. })
            | Self::Zone(ZoneEvent { ts, .. })
            | Self::Verdict(Verdict { ts, .. }) => *ts,
            Self::Alert(alert) => alert.ts,
        }
    }

    /// The phone ID, or the alert ID for an alert about APs. Events with the same key must be
    /// delivered in order.
    pub fn partition_key(&self) -> &str {
        match self {
            Self::Alert(alert) if alert.phone.is_none() => &alert.id,
            _ => self.phone().unwrap_or_default(),
        }
    }
}

impl From<Alert> for Event {
    fn from(alert: Alert) -> Self {
        Self::Alert(Box::new(alert))
    }
}

/// A phone's estimated position. It is valid until a position with a later `ts` replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    /// The phone's ID or its pseudonym.
    #[schemars(with = "String")]
    pub phone: CompactString,
    /// When the readings behind this position were measured, in Unix milliseconds.
    pub ts: Millis,
    pub status: PositionStatus,
    /// The smallest zone that contains the position, else the nearest surveyed label, else
    /// `building/floor`.
    #[schemars(with = "Option<String>")]
    pub position_id: Option<CompactString>,
    /// The building's name, as in the survey.
    #[schemars(with = "Option<String>")]
    pub building: Option<CompactString>,
    /// The floor number, as in the survey.
    pub floor: Option<i16>,
    /// Metres in the survey's coordinate system. Null on a site without coordinates.
    pub x: Option<f64>,
    /// Metres in the survey's coordinate system. Null on a site without coordinates.
    pub y: Option<f64>,
    /// The 90% confidence radius around `x`, `y`, in metres. Null on a site without coordinates.
    pub radius_m: Option<f32>,
}

impl Position {
    /// A position with the status `unknown` and no location.
    pub fn unknown(phone: CompactString, ts: Millis) -> Self {
        Self {
            phone,
            ts,
            status: PositionStatus::Unknown,
            position_id: None,
            building: None,
            floor: None,
            x: None,
            y: None,
            radius_m: None,
        }
    }
}

/// How reliable a position is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Status")]
pub enum PositionStatus {
    /// The readings support only this location.
    Ok,
    /// The most likely location, but the readings also fit another one. Do not act on it.
    Contested,
    /// No location could be determined. The location fields are null.
    Unknown,
}

/// A phone entered a zone, stayed in it for the dwell time, or left it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ZoneEvent {
    /// Unique per event, and the same if the input is processed again. Use it to deduplicate.
    pub id: String,
    /// The phone's ID or its pseudonym.
    #[schemars(with = "String")]
    pub phone: CompactString,
    /// When the change happened, in Unix milliseconds.
    pub ts: Millis,
    /// The zone's name.
    #[schemars(with = "String")]
    pub zone: CompactString,
    pub change: ZoneChange,
    /// When the visit began, in Unix milliseconds.
    pub since: Millis,
    /// The time from `since` to the phone's last position, in milliseconds. It excludes the
    /// inactivity timeout that ends a visit.
    pub duration_ms: Millis,
}

/// The stage of a visit that a zone event reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Change")]
// The discriminants are hashed into event IDs, so the order of the variants must not change.
pub enum ZoneChange {
    /// The phone entered the zone.
    Enter,
    /// The phone has stayed for the zone's `dwell_seconds`. Sent at most once per visit.
    Dwell,
    /// The phone left the zone or had no position for `silence_seconds`, or the zone was deleted.
    Exit,
}

impl ZoneEvent {
    /// `visit` runs from the phone's entry to the last time it was seen.
    pub fn new(
        phone: CompactString,
        zone: CompactString,
        change: ZoneChange,
        ts: Millis,
        visit: Range<Millis>,
    ) -> Self {
        let id = derive_event_id(&[change as u8], visit.start, &[&phone, &zone]);
        let duration_ms = (visit.end - visit.start).max(0);
        Self { id, phone, ts, zone, change, since: visit.start, duration_ms }
    }

    /// The entry of the visit that began at `since`.
    pub fn new_entry(phone: CompactString, zone: CompactString, since: Millis) -> Self {
        Self::new(phone, zone, ZoneChange::Enter, since, since..since)
    }
}

/// Hashes the values that identify an event into 32 hex digits, so that a replay gives the same ID.
/// `domain` separates the kinds of event.
pub fn derive_event_id(domain: &[u8], ts: Millis, names: &[&str]) -> String {
    /// This byte never occurs in UTF-8.
    const NAME_TERMINATOR: u8 = 0xff;

    let mut hasher = Sha256::new().chain_update(domain).chain_update(ts.to_le_bytes());
    for name in names {
        hasher.update(name);
        hasher.update([NAME_TERMINATOR]);
    }
    let prefix = *hasher.finalize().first_chunk().expect("a SHA-256 digest has 32 bytes");
    format!("{:032x}", u128::from_be_bytes(prefix))
}

/// The spoof filters' decision on one tuple (one phone's readings at one time), as made when the
/// tuple was processed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    /// The phone's ID or its pseudonym.
    #[schemars(with = "String")]
    pub phone: CompactString,
    /// The tuple's time, in Unix milliseconds.
    pub ts: Millis,
    /// True if the tuple is attributed to an attacker who uses the phone's ID.
    pub fake: bool,
    /// APs whose readings are inconsistent with the rest of the tuple.
    pub suspect_aps: Vec<String>,
}
