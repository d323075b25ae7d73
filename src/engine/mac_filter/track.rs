//! What is known about one transmitter, and how well new readings fit it.

use itertools::Itertools;
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::arrivals::Arrivals;
use super::motion::PositionFilter;
use super::observation::{Observation, Row, compute_interval_s};
use super::profile::{Level, SignalFit, SignalProfile, Transmission};
use crate::engine::context::Context;
use crate::engine::input::TupleHeader;
use crate::model::{LocatedTuple, Model, PairFeatures, compute_pair_features};
use crate::wire::Millis;

/// The position of a track with fewer tuples may be an outlier.
const MIN_TRUSTED_TUPLES: u32 = 2;
/// A fragment has at most this many readings, and the track's latest row has over this many times more.
const MAX_FRAGMENT_READINGS: usize = 3;
const FRAGMENT_RATIO: usize = 3;
/// After this long with only fragments, they are all there is to locate the transmitter from.
const MAX_FRAGMENT_RUN_MS: Millis = 10_000;
/// An older row than this says little about the current levels.
const MAX_RESTORED_AGE_MS: Millis = 15_000;

/// Newest first. The default window fits inline.
pub type Window = SmallVec<Row, 3>;

#[derive(Clone, Debug)]
pub struct Track {
    /// The transmitter's last tuples. Empty, and without `position`, until the network has located
    /// a track that began with a single reading.
    pub window: Window,
    pub position: Option<PositionFilter>,
    pub profile: SignalProfile,
    pub arrivals: Arrivals,
    /// The records in the newest row. It matters only within a span, so it is not stored.
    pub row_record_count: u32,
}

/// How readings compare with a track. Scores are log-likelihood ratios against a transmitter
/// anywhere on the site.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fit {
    /// That they come from a location that the track's transmitter can have reached.
    pub location_score: f32,
    /// If not, only a jump explains them.
    pub is_reachable: bool,
    /// See [`Track::is_fragment`].
    pub is_fragment: bool,
    /// From the track to their fix, in typical radii. `None` if that is unknown or meaningless.
    pub distance_radii: Option<f32>,
    pub signal: SignalFit,
}

impl Fit {
    pub fn compute_score(&self) -> f32 {
        self.location_score + self.signal.steadiness_score
    }
}

/// A frame, or an average of like frames, with its fix.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub header: &'a TupleHeader,
    pub observation: &'a Observation,
}

impl<'a> Frame<'a> {
    fn as_transmission(&self) -> Transmission<'a> {
        let row = &self.observation.row;
        Transmission { ts: row.ts, band: self.header.band, readings: &row.readings }
    }
}

/// Replaces the motion score where fixes cannot be compared: a transmitter keeps most of its APs from
/// one tuple to the next.
fn score_overlap(signal: &SignalFit, interval_s: f32) -> f32 {
    const WEIGHT: f32 = 6.0;
    const TYPICAL_FRACTION: f32 = 0.75;
    const MIN_FRACTION: f32 = 0.1;
    const MEMORY_S: f32 = 20.0;
    let ratio = signal.shared_fraction.max(MIN_FRACTION) / TYPICAL_FRACTION;
    WEIGHT * ratio.ln() * (-interval_s / MEMORY_S).exp()
}

fn is_fragment_of(reading_count: usize, row: &Row) -> bool {
    reading_count <= MAX_FRAGMENT_READINGS && FRAGMENT_RATIO * reading_count < row.readings.len()
}

impl Track {
    pub fn new(ts: Millis, context: &Context) -> Self {
        Self {
            window: Window::new(),
            position: None,
            profile: SignalProfile::new(context.model.signal_statistics.noise_db),
            arrivals: Arrivals::new(ts),
            row_record_count: 0,
        }
    }

    pub fn from_frame(frame: Frame<'_>, context: &Context) -> Self {
        let mut track = Self::new(frame.observation.row.ts, context);
        track.arrivals.count = 1;
        track.learn_frame(frame, &SignalFit::default(), context);
        track
    }

    pub fn is_located(&self) -> bool {
        self.position.is_some() && !self.window.is_empty()
    }

    /// Whether the transmitter can have moved to where `other` is, as far as their fixes show.
    pub fn can_reach(&self, other: &Self, model: &Model) -> bool {
        let positions = self.position.zip(other.position);
        self.arrivals.count < MIN_TRUSTED_TUPLES
            || positions.is_none_or(|(from, to)| from.can_reach(&to.fix, to.ts, model))
    }

    /// The latest row, with the filtered position.
    pub fn get_latest(&self) -> Option<Observation> {
        Some(Observation { row: self.window.first()?.clone(), fix: self.position?.fix })
    }

    /// The forest's input for `frame`, or `None` if the track is not located yet.
    pub fn compute_features(&self, frame: Frame<'_>) -> Option<PairFeatures> {
        let (row, position) = (self.window.first()?, self.position.as_ref()?);
        let latest = LocatedTuple { ts: position.ts, readings: &row.readings, fix: &position.fix };
        Some(compute_pair_features(frame.observation.as_located_tuple(), latest))
    }

    /// `forest_log_odds` is the forest's output for [`Self::compute_features`]. Without it, the
    /// motion score stands in for it.
    pub fn compute_fit(
        &self,
        frame: Frame<'_>,
        forest_log_odds: Option<f32>,
        context: &Context,
    ) -> Fit {
        let Context { model, parameters, .. } = context;
        let Observation { row, fix } = frame.observation;
        let signal = self.profile.compare(frame.as_transmission(), context);
        if self.is_fragment(frame) {
            let location_score = parameters.motion_weight * score_overlap(&signal, 0.0)
                + parameters.signal_weight * signal.proximity_score;
            return Fit {
                location_score,
                is_reachable: true,
                is_fragment: true,
                distance_radii: None,
                signal,
            };
        }
        let motion_score = match self.position {
            Some(position) if model.has_coordinates() => {
                position.score_fix(fix, row.ts, model, parameters)
            }
            Some(position) => score_overlap(&signal, compute_interval_s(position.ts, row.ts)),
            None => 0.0,
        };
        let forest_log_odds = forest_log_odds.unwrap_or(motion_score);
        let location_score = parameters.forest_weight * forest_log_odds
            + parameters.motion_weight * motion_score
            + parameters.signal_weight * signal.proximity_score;
        let is_reachable =
            self.position.is_none_or(|position| position.can_reach(fix, row.ts, model));
        let distance_radii = self.position.filter(|_| model.has_coordinates()).map(|position| {
            position.fix.location.distance_m(&fix.location) / model.calibration.typical_radius_m
        });
        Fit { location_score, is_reachable, is_fragment: false, distance_radii, signal }
    }

    /// Whether so few of the transmitter's APs reported `frame` that its fix means nothing.
    pub fn is_fragment(&self, frame: Frame<'_>) -> bool {
        let reading_count = frame.observation.row.readings.len();
        frame.header.is_assembled
            && self.window.first().is_some_and(|row| is_fragment_of(reading_count, row))
    }

    /// Whether the last frame that located the track is a fragment compared with `frame`.
    pub fn is_located_by_fragment(&self, frame: Frame<'_>) -> bool {
        // The row combines the frames of a span, while each level has the time of its own frame.
        let is_latest = |level: &&Level| self.position.is_some_and(|it| it.ts == level.ts);
        let reading_count = self.profile.levels.iter().filter(is_latest).count();
        frame.header.is_assembled
            && reading_count > 0
            && is_fragment_of(reading_count, &frame.observation.row)
    }

    /// Whether `frame` is a cached scan that the phone has reported before.
    fn is_repeated_by(&self, frame: Frame<'_>) -> bool {
        self.window.first().is_some_and(|row| row.readings == frame.observation.row.readings)
    }

    pub fn add_frame(&mut self, frame: Frame<'_>, fit: &Fit, context: &Context) {
        self.arrivals.record_arrival(frame.observation.row.ts);
        let is_recent = self
            .position
            .is_some_and(|position| frame.header.ts - position.ts < MAX_FRAGMENT_RUN_MS);
        if !self.is_repeated_by(frame) && !(is_recent && self.is_fragment(frame)) {
            self.learn_frame(frame, &fit.signal, context);
        }
    }

    /// Frees what the next tuple does not need, or what [`Self::restore_levels`] can approximate.
    /// This is most of a typical phone's memory.
    pub fn compact(&mut self, header: &TupleHeader, context: &Context) {
        self.window.truncate((context.settings.window_tuples - 1).max(1));
        if !header.is_assembled && header.band.is_none() {
            self.profile.levels = ThinVec::new();
        }
    }

    /// Rebuilds the profile from the newest two rows.
    pub fn restore_levels(&mut self) {
        let Some(newest) = self.window.first() else { return };
        let older = self
            .window
            .get(1)
            .filter(|row| newest.ts - row.ts < MAX_RESTORED_AGE_MS)
            .map_or(&[][..], |row| &row.readings);
        let levels =
            newest.readings.iter().merge_join_by(older, |left, right| left.cmp_by_ap(right)).map(
                |pair| {
                    let ap = pair.into_left().ap;
                    let dbm = pair
                        .map_any(|it| f32::from(it.dbm), |it| f32::from(it.dbm))
                        .reduce(f32::midpoint);
                    Level { ap, band: None, dbm, ts: newest.ts }
                },
            );
        self.profile.levels.reserve(newest.readings.len() + older.len());
        self.profile.levels.extend(levels);
    }

    /// Forgets where the transmitter was, and keeps how often it sends.
    pub fn clear_location(&mut self) {
        self.window.clear();
        self.position = None;
        self.profile.levels.clear();
    }

    fn learn_frame(&mut self, frame: Frame<'_>, fit: &SignalFit, context: &Context) {
        let interval_s = self.arrivals.typical_interval_s.max(1.0);
        self.profile.update(frame.as_transmission(), fit, interval_s, context);
        self.add_location(frame, context);
    }

    /// Updates the position and the window. The frames of one span are averaged into one row.
    pub fn add_location(&mut self, frame: Frame<'_>, context: &Context) {
        let Context { model, settings, parameters, .. } = context;
        let Observation { row, fix } = frame.observation;
        match &mut self.position {
            Some(position) => position.update(*fix, row.ts, model, parameters),
            None => self.position = Some(PositionFilter::new(*fix, row.ts, model, parameters)),
        }
        let record_count = frame.header.record_count.max(1);
        match self.window.first_mut() {
            Some(latest) if (frame.header.span_start_ms..row.ts).contains(&latest.ts) => {
                self.row_record_count += record_count;
                *latest =
                    latest.average_with(row, record_count as f32 / self.row_record_count as f32);
            }
            _ => {
                self.row_record_count = record_count;
                self.window.truncate(settings.window_tuples - 1);
                self.window.insert(0, row.clone());
            }
        }
    }
}
