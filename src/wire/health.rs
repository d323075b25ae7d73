//! The AP health report, as served by `GET /v1/aps`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Millis, NamedLocation};

/// The state of every access point (AP) of the site.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteHealth {
    /// The event time up to which records have been evaluated, in Unix milliseconds.
    pub ts: Millis,
    /// One entry per AP.
    pub aps: Vec<ApHealth>,
    /// Why the site needs a new survey. Null while the current survey still fits.
    pub resurvey: Option<String>,
}

/// The state of one access point (AP).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApHealth {
    /// The AP's name in the survey, the site file or the feed.
    pub name: String,
    pub state: ApState,
    /// When the AP last sent a heartbeat or appeared in a reading, in Unix milliseconds.
    pub last_heard: Option<Millis>,
    /// The mean RSS near the AP minus the surveyed RSS, in dB, after removing the offset common to
    /// all APs. Null until there are enough readings.
    pub drift_db: Option<f32>,
    /// The AP's location according to the site file or the survey.
    pub belongs_at: Option<NamedLocation>,
}

/// The operational state of an access point (AP).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApState {
    /// Seen within the last 5 minutes, or within three of its heartbeat periods.
    Online,
    /// Not seen recently, but not part of an outage. For example, no phone is in range.
    Quiet,
    /// Part of an open `ap_outage` alert.
    Down,
    /// Part of an open `ap_spoofing` alert.
    Cloned,
    /// Part of an open `ap_moved` alert.
    Moved,
    /// Seen in the feed, but unknown to the model.
    New,
}
