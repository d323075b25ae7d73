//! The predefined faults that a user of the live demo can start and stop.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::sim::{Exhibition, Fault, MacAttack, ScheduledFault, make_location};
use crate::site::{ApIndex, Location};
use crate::wire::Millis;

const CLONED_AP: ApIndex = 1;
const CLONE_LOCATION: Location = make_location(1, 86.0, 14.0);
const MOVED_AP: ApIndex = 14;
const MOVE_DESTINATION: Location = make_location(1, 10.0, 16.0);
/// The moved AP is offline for this long first. An AP in two locations at once would be a clone.
const MOVE_DOWNTIME_MS: Millis = 20_000;

/// The serialized names are part of the demo's HTTP routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultPreset {
    #[serde(rename = "parked")]
    ParkedSpoofer,
    #[serde(rename = "scattered")]
    ScatteredSpoofer,
    #[serde(rename = "walking")]
    WalkingSpoofer,
    ClonedAp,
    MovedAp,
    #[serde(rename = "outage")]
    FloorOutage,
}

impl FaultPreset {
    pub const ALL: [Self; 6] = [
        Self::ParkedSpoofer,
        Self::ScatteredSpoofer,
        Self::WalkingSpoofer,
        Self::ClonedAp,
        Self::MovedAp,
        Self::FloorOutage,
    ];

    fn get_active_span(self, start_ms: Millis) -> Range<Millis> {
        let duration_ms = match self {
            Self::ParkedSpoofer | Self::ScatteredSpoofer | Self::WalkingSpoofer => 45_000,
            Self::ClonedAp => 180_000,
            Self::MovedAp | Self::FloorOutage => 900_000,
        };
        start_ms..start_ms + duration_ms
    }

    pub fn build_faults(self, start_ms: Millis) -> Vec<ScheduledFault> {
        // Each spoofer has its own victim among the crowd's permanent visitors.
        let spoof_visitor = |attack, victim_index| Fault::MacSpoofing { attack, victim_index };
        let fault = match self {
            Self::ParkedSpoofer => spoof_visitor(MacAttack::Parked, 0),
            Self::ScatteredSpoofer => spoof_visitor(MacAttack::Scattered, 1),
            Self::WalkingSpoofer => spoof_visitor(MacAttack::Walker, 2),
            Self::ClonedAp => Fault::ClonedAp(CLONED_AP, CLONE_LOCATION),
            Self::MovedAp => Fault::MovedAp(MOVED_AP, MOVE_DESTINATION),
            Self::FloorOutage => Fault::ApOutage(Exhibition::UPPER_FLOOR_APS),
        };
        let mut faults = vec![(self.get_active_span(start_ms), fault)];
        if self == Self::MovedAp {
            let downtime = start_ms..start_ms + MOVE_DOWNTIME_MS;
            faults.push((downtime, Fault::ApOutage(MOVED_AP..MOVED_AP + 1)));
        }
        faults
    }
}

/// The latest start time of each preset that has not been stopped.
#[derive(Default)]
pub struct PresetSchedule(BTreeMap<FaultPreset, Millis>);

impl PresetSchedule {
    /// Starts `preset` at `now_ms`, unless it is already active.
    pub fn start_preset(&mut self, preset: FaultPreset, now_ms: Millis) {
        if !self.is_active(preset, now_ms) {
            self.0.insert(preset, now_ms);
        }
    }

    pub fn stop_preset(&mut self, preset: FaultPreset) {
        self.0.remove(&preset);
    }

    pub fn is_active(&self, preset: FaultPreset, ts: Millis) -> bool {
        self.0.get(&preset).is_some_and(|&start_ms| preset.get_active_span(start_ms).contains(&ts))
    }

    pub fn build_faults(&self) -> Vec<ScheduledFault> {
        self.0.iter().flat_map(|(preset, &start_ms)| preset.build_faults(start_ms)).collect()
    }
}
