//! The simulator behind training, evaluation, the demo and the tests.
//!
//! - [`Exhibition`] is a synthetic venue with a radio model. [`ScriptedScenario`],
//!   [`MultiDayScenario`] and [`LiveScenario`] move visitors through it, and the last two inject
//!   [`Fault`]s.
//! - [`ReferencePoints`], [`MacAttack`] and [`ApAttack`] synthesize walks and attacks from the
//!   scans of any survey.
//! - [`Recording`] replays real frames, and [`Reporter`] reports them as a feed from APs does.
//!
//! The output depends only on the seed. Tests have thresholds on it, so a change in the order of
//! random draws can fail them.

mod attack;
mod crowd;
pub mod exhibition;
mod fault;
mod feed;
mod mobility;
mod recording;
mod reference_points;
mod reporting;
mod scenario;
mod spoofer;
mod visitor;

use rand::SeedableRng;

pub use self::attack::{ApAttack, MacAttack};
pub use self::exhibition::{EXHIBITS, Exhibition, make_location};
pub use self::fault::{Fault, ScheduledFault};
pub use self::feed::{build_reading_record, build_tuple_record};
pub use self::mobility::sample_log_uniform;
pub use self::recording::{Recording, add_noise};
pub use self::reference_points::{ReferencePoint, ReferencePoints};
pub use self::reporting::{Report, Reporter, ReportingMode};
pub use self::scenario::{
    FaultPreset, LiveScenario, MultiDayScenario, PresetSchedule, ScriptedScenario,
};
pub use self::visitor::Waypoint;
use crate::wire::Millis;

/// The default start of simulated time, in Unix milliseconds.
pub const START_MS: Millis = 1_700_000_000_000;

/// A generator whose sequence is the same on every platform.
pub type SeededRng = rand_xoshiro::Xoshiro256PlusPlus;

/// Creates a generator from `seed` and `label`, so that each use of one seed has its own sequence.
pub fn create_rng(seed: u64, label: &str) -> SeededRng {
    let mixed_seed = label.bytes().fold(seed, |mixed, byte| mixed.rotate_left(8) ^ u64::from(byte));
    SeededRng::seed_from_u64(mixed_seed)
}
