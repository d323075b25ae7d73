//! The faults and attacks that a scenario can inject.

use std::ops::Range;

use super::MacAttack;
use crate::site::{ApIndex, Location};
use crate::wire::Millis;

/// A fault and the span of event time in which it is active.
pub type ScheduledFault = (Range<Millis>, Fault);

#[derive(Clone, Debug)]
pub enum Fault {
    /// These APs send neither readings nor heartbeats.
    ApOutage(Range<ApIndex>),
    /// No AP sends anything.
    FeedOutage,
    /// A second transmitter at this location uses the AP's name. The stronger signal is reported.
    ClonedAp(ApIndex, Location),
    /// The AP is mounted at this location.
    MovedAp(ApIndex, Location),
    /// The AP's signal is stronger by this many dB.
    PowerIncrease(ApIndex, f32),
    /// An attacker transmits under the phone ID of the scenario's visitor at `victim_index`.
    MacSpoofing { attack: MacAttack, victim_index: usize },
}

impl Fault {
    pub(super) fn disables_ap(&self, ap: ApIndex) -> bool {
        match self {
            Self::ApOutage(aps) => aps.contains(&ap),
            Self::FeedOutage => true,
            Self::ClonedAp(..)
            | Self::MovedAp(..)
            | Self::PowerIncrease(..)
            | Self::MacSpoofing { .. } => false,
        }
    }
}
