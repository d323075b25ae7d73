//! Scenarios, which decide who visits the exhibition, when, and under which faults.

mod live;
mod multi_day;
mod presets;
mod scripted;

pub use self::live::LiveScenario;
pub use self::multi_day::MultiDayScenario;
pub use self::presets::{FaultPreset, PresetSchedule};
pub use self::scripted::ScriptedScenario;
