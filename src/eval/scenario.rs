//! The evaluation scenarios, and their names on the command line.

use std::fmt;
use std::str::FromStr;

use crate::sim::{ApAttack, MacAttack, ReportingMode};
use crate::wire::limits::MAX_PERIOD_MS;

const MAX_FAKES_PER_WALK: usize = 10_000;
const MAX_AP_ATTACK_STRENGTH: usize = 100;
const MAX_PAIR_RATE: u32 = 20;
const MAX_PERIOD_S: u32 = MAX_PERIOD_MS / 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scenario {
    /// Each scan has a unique phone ID.
    Scans,
    /// The walks, in time order.
    Tracks,
    /// MAC spoofing, with the minimum and maximum number of fakes per walk.
    Mac(MacAttack, usize, usize),
    /// AP spoofing, with the number of injected APs per scan or the percentage of jammed readings.
    Ap(ApAttack, usize),
    /// Each recording alone, on a feed.
    Clean(ReportingMode),
    /// Two recordings under one phone ID, on a feed.
    Pair(PairAttack, ReportingMode),
}

/// A second transmitter that uses the victim's phone ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PairAttack {
    /// It is never closer to the victim than this.
    pub min_distance_m: u32,
    /// Its median distance from the victim is at most this.
    pub max_distance_m: u32,
    /// It transmits this many times as often as it was recorded.
    pub rate: u32,
}

impl PairAttack {
    /// Parses `MIN-MAX` or `MIN-MAXxN`.
    fn parse_parameters(text: &str) -> Option<Self> {
        let (range, rate) = text.split_once('x').unwrap_or((text, "1"));
        let (min_distance_m, max_distance_m) = parse_range(range)?;
        let rate = rate.parse().ok().filter(|rate| (1..=MAX_PAIR_RATE).contains(rate))?;
        Some(Self { min_distance_m, max_distance_m, rate })
    }
}

impl fmt::Display for PairAttack {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.min_distance_m, self.max_distance_m)?;
        if self.rate > 1 { write!(formatter, "x{}", self.rate) } else { Ok(()) }
    }
}

/// Parses `MIN-MAX`, where MIN is at most MAX.
fn parse_range<T: FromStr + PartialOrd>(text: &str) -> Option<(T, T)> {
    let (min_text, max_text) = text.split_once('-')?;
    Some((min_text.parse().ok()?, max_text.parse().ok()?)).filter(|(min, max)| min <= max)
}

fn parse_feed(name: &str) -> Option<ReportingMode> {
    match name.split_once(':') {
        None if name == "frames" => Some(ReportingMode::Frames),
        None if name == "tuples" => Some(ReportingMode::Tuples),
        Some((kind @ ("period" | "bare-period"), seconds)) => {
            let period_s =
                seconds.parse().ok().filter(|value| (1..=MAX_PERIOD_S).contains(value))?;
            let declares_period = kind == "period";
            Some(ReportingMode::Periodic { period_ms: period_s * 1000, declares_period })
        }
        _ => None,
    }
}

/// The default feed has no suffix.
fn format_feed_suffix(feed: ReportingMode) -> String {
    match feed {
        ReportingMode::Frames => String::new(),
        ReportingMode::Tuples => "@tuples".into(),
        ReportingMode::Periodic { period_ms, declares_period } => {
            let kind = if declares_period { "period" } else { "bare-period" };
            format!("@{kind}:{}", period_ms / 1000)
        }
    }
}

impl Scenario {
    /// The scenarios that `evaluate` runs by default.
    pub const STANDARD: [Self; 13] = [
        Self::Scans,
        Self::Tracks,
        Self::Mac(MacAttack::Scattered, 0, 50),
        Self::Mac(MacAttack::Scattered, 50, 100),
        Self::Mac(MacAttack::Parked, 0, 50),
        Self::Mac(MacAttack::Parked, 50, 100),
        Self::Mac(MacAttack::Walker, 0, 50),
        Self::Ap(ApAttack::Random, 2),
        Self::Ap(ApAttack::Random, 3),
        Self::Ap(ApAttack::Random, 10),
        Self::Ap(ApAttack::Replay, 3),
        Self::Ap(ApAttack::Replay, 10),
        Self::Ap(ApAttack::Silent, 50),
    ];

    /// The name without its parameters.
    pub fn base_name(self) -> &'static str {
        match self {
            Self::Scans => "scans",
            Self::Tracks => "tracks",
            Self::Mac(MacAttack::Scattered, ..) => "mac-scattered",
            Self::Mac(MacAttack::Parked, ..) => "mac-parked",
            Self::Mac(MacAttack::Walker, ..) => "mac-walker",
            Self::Ap(ApAttack::Random, _) => "ap-random",
            Self::Ap(ApAttack::Replay, _) => "ap-replay",
            Self::Ap(ApAttack::Silent, _) => "ap-silent",
            Self::Clean(_) => "clean",
            Self::Pair(..) => "pair",
        }
    }

    /// The feed of a scenario that is built from recordings. The others send whole scans.
    pub fn get_feed(self) -> Option<ReportingMode> {
        match self {
            Self::Clean(feed) | Self::Pair(_, feed) => Some(feed),
            Self::Scans | Self::Tracks | Self::Mac(..) | Self::Ap(..) => None,
        }
    }

    fn parse_recording_name(name: &str) -> Option<Self> {
        let (name, feed_name) = name.split_once('@').unwrap_or((name, "frames"));
        let feed = parse_feed(feed_name)?;
        match name.strip_prefix("pair:") {
            Some(parameters) => Some(Self::Pair(PairAttack::parse_parameters(parameters)?, feed)),
            None => (name == "clean").then_some(Self::Clean(feed)),
        }
    }

    fn parse_scan_name(name: &str) -> Option<Self> {
        let (base_name, parameters) =
            name.split_once(':').map_or((name, None), |(base, rest)| (base, Some(rest)));
        // `STANDARD` has a scenario of every base name that sends whole scans.
        let template = Self::STANDARD.into_iter().find(|known| known.base_name() == base_name)?;
        match template {
            Self::Scans | Self::Tracks => parameters.is_none().then_some(template),
            Self::Mac(attack, ..) => {
                let (min_fakes, max_fakes) = parse_range(parameters?)?;
                (max_fakes <= MAX_FAKES_PER_WALK).then_some(Self::Mac(attack, min_fakes, max_fakes))
            }
            Self::Ap(attack, _) => {
                let strength = parameters?.parse().ok()?;
                (strength <= MAX_AP_ATTACK_STRENGTH).then_some(Self::Ap(attack, strength))
            }
            Self::Clean(_) | Self::Pair(..) => None,
        }
    }
}

/// The name is also the label of the scenario's random generator, so a change alters the results.
impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.base_name())?;
        match self {
            Self::Scans | Self::Tracks => Ok(()),
            Self::Mac(_, min_fakes, max_fakes) => write!(formatter, ":{min_fakes}-{max_fakes}"),
            Self::Ap(_, strength) => write!(formatter, ":{strength}"),
            Self::Clean(feed) => formatter.write_str(&format_feed_suffix(*feed)),
            Self::Pair(attack, feed) => write!(formatter, ":{attack}{}", format_feed_suffix(*feed)),
        }
    }
}

impl FromStr for Scenario {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::parse_scan_name(name).or_else(|| Self::parse_recording_name(name)).ok_or_else(|| {
            format!(
                "expected scans, tracks, mac-scattered:A-B, mac-parked:A-B or mac-walker:A-B \
                 (A <= B <= {MAX_FAKES_PER_WALK}), or ap-random:N, ap-replay:N or ap-silent:N \
                 (N <= {MAX_AP_ATTACK_STRENGTH}), or clean or pair:MIN-MAX[xN] (MIN <= MAX, \
                 1 <= N <= {MAX_PAIR_RATE}) with an optional @frames, @tuples, @period:S or \
                 @bare-period:S (1 <= S <= {MAX_PERIOD_S})"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip_and_invalid_names_are_rejected() {
        for scenario in Scenario::STANDARD {
            assert_eq!(scenario.to_string().parse(), Ok(scenario));
        }
        for name in
            ["", "scans:", "mac-parked", "mac-parked:5-4", "mac-walker:0-10001", "ap-silent:101"]
        {
            assert!(name.parse::<Scenario>().is_err(), "{name}");
        }
    }

    #[test]
    fn recording_names_round_trip_and_invalid_names_are_rejected() {
        for name in ["clean", "clean@bare-period:30", "pair:20-40@tuples", "pair:0-5x5@period:10"] {
            assert_eq!(name.parse::<Scenario>().unwrap().to_string(), name);
        }
        assert_eq!("pair:1-2x1@frames".parse::<Scenario>(), "pair:1-2".parse());
        let invalid_names = "clean@ clean:1 clean@frames:1 clean@period clean@period:0 \
            clean@period:301 pair pair:5 pair:5-4 pair:1-2x0 pair:1-2x21 tracks@tuples";
        for name in invalid_names.split(' ') {
            assert!(name.parse::<Scenario>().is_err(), "{name}");
        }
    }
}
