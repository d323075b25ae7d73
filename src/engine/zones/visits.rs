//! Turns one phone's positions into `enter`, `dwell` and `exit` events, with hysteresis.
//!
//! A walking phone should cross a boundary at once, and one that stays on a boundary should not
//! flap. So the first crossing has a low threshold, and crossing back has a high one until the phone
//! has been well clear of the boundary. A phone that has settled at an [`Anchor`] stays in its zones.
//! Lengths are in multiples of the typical fix radius.
//!
//! A sleeping phone transmits less often than the silence timeout. Once it has returned to the zone
//! in which it timed out, its visit outlasts that interval.

use std::collections::VecDeque;
use std::mem;

use compact_str::CompactString;
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::anchor::Anchor;
use super::zone_map::{ZoneId, ZoneMap};
use crate::engine::mac_filter::PHONE_TIMEOUT_MS;
use crate::engine::prefetch::prefetch;
use crate::engine::settings::Settings;
use crate::model::{Fix, Model};
use crate::wire::{Event, Millis, ZoneChange, ZoneEvent};

/// A fix's distance from the boundary is clamped to these, on the phone's side and on the other.
const MAX_SAME_SIDE_RADII: f32 = 1.0;
const MAX_OTHER_SIDE_RADII: f32 = 6.0;
/// The time constant of the moving average of that distance.
const AVERAGE_TIME_CONSTANT_MS: f32 = 18_000.0;
/// The hysteresis is reset once the average is this far on the phone's side.
const RESET_THRESHOLD: Threshold = Threshold { base_radii: 0.2, noise_factor: 0.35 };
/// The phone has crossed, regardless of single fixes, once the average is this far on the other side.
const EXIT_THRESHOLD: Threshold = Threshold { base_radii: 0.2, noise_factor: 0.3 };
const REENTRY_THRESHOLD: Threshold = Threshold { base_radii: 0.2, noise_factor: 0.8 };
/// How far inside a zone a single fix must be to re-enter it, for each recent exit.
const REENTRY_RADII_PER_EXIT: f32 = 0.8;
/// Even a settled phone exits a zone that it is this far outside, as after an edit of the zone.
const MAX_SETTLED_OUTSIDE_RADII: f32 = 3.0;
/// A sleeping phone times out after this multiple of its sleep interval.
const SLEEP_TIMEOUT_FACTOR: f32 = 1.5;
/// A phone that has transmitted for this long without a sleep is awake.
const MAX_WAKE_MS: u32 = 60_000;
/// The maximum number of exited zones whose hysteresis is kept.
const MAX_EXITED_ZONES: usize = 3;

/// A threshold for the moving average that grows with the noise that remains in it.
#[derive(Clone, Copy)]
struct Threshold {
    base_radii: f32,
    noise_factor: f32,
}

impl Threshold {
    /// `sample_weight` is the weight of the newest fix in the average.
    fn compute_radii(self, sample_weight: f32) -> f32 {
        self.base_radii + self.noise_factor * sample_weight.sqrt()
    }
}

/// A zone that the phone is in, or has exited but is still close to.
#[derive(Clone, Debug, Default)]
pub struct Visit {
    pub zone: CompactString,
    pub is_inside: bool,
    /// When the phone last crossed the boundary.
    pub crossed_ms: Millis,
    /// The time of the phone's last position.
    pub last_seen_ms: Millis,
    /// The moving average of the distance from the boundary, positive on the phone's side.
    pub average_radii: f32,
    /// The exits since the hysteresis was last reset.
    pub exit_count: u8,
    pub has_emitted_dwell: bool,
    pub anchor: Anchor,
    /// Whether the silence timeout has ended the visit. It is kept to recognize a sleeping phone.
    pub has_timed_out: bool,
    /// The last interval between two positions that exceeded the silence timeout, or 0.
    pub sleep_ms: u32,
    /// The time since that interval.
    pub awake_ms: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Visits(pub ThinVec<Visit>);

/// A fix, and what is needed to relate it to the zones.
pub struct ZoneContext<'a> {
    pub fix: &'a Fix,
    /// Smallest first.
    pub containing_zones: &'a [ZoneId],
    pub map: &'a ZoneMap,
    pub model: &'a Model,
}

impl ZoneContext<'_> {
    fn compute_depth_radii(&self, zone: ZoneId) -> f32 {
        self.map.compute_depth_m(zone, self.fix, &self.model.cells)
            / self.model.calibration.typical_radius_m
    }
}

pub struct ZoneEventEmitter<'a> {
    pub phone_id: &'a CompactString,
    pub events: &'a mut VecDeque<Event>,
}

impl ZoneEventEmitter<'_> {
    fn emit_event(&mut self, visit: &Visit, change: ZoneChange, ts: Millis) {
        let span_ms = visit.crossed_ms..visit.last_seen_ms;
        let event = ZoneEvent::new(self.phone_id.clone(), visit.zone.clone(), change, ts, span_ms);
        self.events.push_back(Event::Zone(event));
    }
}

/// How the newest fix relates to the zone of one visit.
struct BoundaryCheck {
    zone: ZoneId,
    /// Positive inside the zone.
    depth_radii: f32,
    /// Whether the evidence suffices for a crossing.
    is_crossing: bool,
}

impl Visit {
    /// Adds a fix to the moving average, and returns whether the phone has crossed the boundary.
    fn observe_depth(&mut self, ts: Millis, depth_radii: f32, settings: &Settings) -> bool {
        let same_side_radii = if self.is_inside { depth_radii } else { -depth_radii };
        // A cheap approximation of `1 - exp(-elapsed / time_constant)`.
        let elapsed_ms = (ts - self.last_seen_ms) as f32;
        let weight = 1.0 - (1.0 + elapsed_ms / (4.0 * AVERAGE_TIME_CONSTANT_MS)).powi(-4);
        let sample_radii = same_side_radii.clamp(-MAX_OTHER_SIDE_RADII, MAX_SAME_SIDE_RADII);
        self.average_radii += weight * (sample_radii - self.average_radii);
        self.record_activity(ts, settings);
        if self.average_radii > RESET_THRESHOLD.compute_radii(weight) {
            self.exit_count = 0;
        }

        let (single_fix_margin_radii, average_threshold) = if self.is_inside {
            (0.0, EXIT_THRESHOLD)
        } else {
            (REENTRY_RADII_PER_EXIT * f32::from(self.exit_count), REENTRY_THRESHOLD)
        };
        // A single fix on another floor is not a crossing.
        let by_single_fix =
            same_side_radii < -single_fix_margin_radii && depth_radii > f32::NEG_INFINITY;
        by_single_fix
            || (same_side_radii < 0.0
                && self.average_radii < -average_threshold.compute_radii(weight))
    }

    fn record_activity(&mut self, ts: Millis, settings: &Settings) {
        let interval_ms = (ts - self.last_seen_ms).max(0);
        self.last_seen_ms += interval_ms;
        let is_sleep = interval_ms >= settings.silence_ms();
        let interval_ms = interval_ms.min(PHONE_TIMEOUT_MS) as u32;
        if is_sleep {
            (self.sleep_ms, self.awake_ms) = (interval_ms, 0);
        } else {
            self.awake_ms = self.awake_ms.saturating_add(interval_ms);
        }
    }

    fn compute_deadline(&self, settings: &Settings) -> Millis {
        let sleep_ms = if self.awake_ms < MAX_WAKE_MS { self.sleep_ms } else { 0 };
        self.last_seen_ms
            + settings.silence_ms().max((SLEEP_TIMEOUT_FACTOR * sleep_ms as f32) as Millis)
    }

    fn cross_boundary(&mut self) {
        self.exit_count = self.exit_count.saturating_add(self.is_inside.into());
        self.is_inside = !self.is_inside;
        self.crossed_ms = self.last_seen_ms;
        self.average_radii = 0.0;
        self.sleep_ms = 0;
        self.has_emitted_dwell = false;
    }
}

impl Visits {
    pub fn prefetch(&self) {
        prefetch(self.0.as_slice());
    }

    /// When the visits end if the phone has no further position.
    pub fn compute_deadline(&self, settings: &Settings) -> Option<Millis> {
        let active_visits = self.0.iter().filter(|visit| !visit.has_timed_out);
        active_visits.map(|visit| visit.compute_deadline(settings)).max()
    }

    pub fn expire(
        &mut self,
        now_ms: Millis,
        settings: &Settings,
        emitter: &mut ZoneEventEmitter<'_>,
    ) {
        if let Some(deadline_ms) = self.compute_deadline(settings)
            && deadline_ms <= now_ms
        {
            self.exit_all(deadline_ms, emitter);
        }
    }

    /// Ends every visit at `ts`, as a timeout does.
    pub fn exit_all(&mut self, ts: Millis, emitter: &mut ZoneEventEmitter<'_>) {
        self.0.retain(|visit| visit.is_inside);
        for visit in &mut self.0 {
            emitter.emit_event(visit, ZoneChange::Exit, ts);
            (visit.is_inside, visit.has_timed_out) = (false, true);
        }
    }

    /// Extends the visits for a position that is too uncertain to change them.
    pub fn record_activity(&mut self, ts: Millis, settings: &Settings) {
        for visit in self.0.iter_mut().filter(|visit| !visit.has_timed_out) {
            visit.record_activity(ts, settings);
        }
    }

    /// Updates the visits from a reliable position: exits and dwells first, and then entries.
    pub fn apply_position(
        &mut self,
        ts: Millis,
        context: &ZoneContext<'_>,
        settings: &Settings,
        emitter: &mut ZoneEventEmitter<'_>,
    ) {
        let ts = self.0.first().map_or(ts, |visit| visit.last_seen_ms.max(ts));
        let timed_out = if self.0.first().is_some_and(|visit| visit.has_timed_out) {
            mem::take(&mut self.0)
        } else {
            ThinVec::new()
        };
        let checks = self.check_boundaries(ts, context, settings, emitter);

        // A move between adjacent zones is atomic, so that a phone on their boundary is never in
        // both or in neither: a crossing that hysteresis delays blocks the opposite kind.
        let has_delayed_crossing = |is_inside: bool| {
            self.0.iter().zip(&checks).any(|(visit, check)| {
                visit.is_inside == is_inside
                    && (check.depth_radii < 0.0) == is_inside
                    && !check.is_crossing
            })
        };
        let are_exits_blocked = has_delayed_crossing(false);
        let mut are_entries_blocked = has_delayed_crossing(true);

        for (visit, check) in self.0.iter_mut().zip(&checks).filter(|(visit, _)| visit.is_inside) {
            let dwell_ms = context.map.get_dwell_ms(check.zone).unwrap_or(settings.dwell_ms());
            if check.is_crossing && !are_exits_blocked {
                emitter.emit_event(visit, ZoneChange::Exit, ts);
                visit.cross_boundary();
            } else if !visit.has_emitted_dwell && ts - visit.crossed_ms >= dwell_ms {
                visit.has_emitted_dwell = true;
                emitter.emit_event(visit, ZoneChange::Dwell, ts);
            }
            are_entries_blocked |= check.is_crossing && are_exits_blocked;
        }
        if !are_entries_blocked {
            self.enter_zones(ts, &checks, context, emitter);
        }
        self.evict_oldest_exited();
        for previous in timed_out.iter().filter(|it| ts - it.last_seen_ms < PHONE_TIMEOUT_MS) {
            if let Some(visit) = self.0.iter_mut().find(|visit| visit.zone == previous.zone) {
                visit.sleep_ms = (ts - previous.last_seen_ms) as u32;
            }
        }
    }

    /// Updates each visit's average, and returns one check per remaining visit. Removes the visits
    /// whose zone no longer exists, and exited ones whose hysteresis has been reset.
    fn check_boundaries(
        &mut self,
        ts: Millis,
        context: &ZoneContext<'_>,
        settings: &Settings,
        emitter: &mut ZoneEventEmitter<'_>,
    ) -> SmallVec<BoundaryCheck, 4> {
        let mut checks = SmallVec::new();
        self.0.retain_mut(|visit| {
            let Some(zone) = context.map.find_zone(&visit.zone) else {
                if visit.is_inside {
                    emitter.emit_event(visit, ZoneChange::Exit, ts);
                }
                return false;
            };
            let depth_radii = context.compute_depth_radii(zone);
            let is_settled = visit.is_inside
                && depth_radii > -MAX_SETTLED_OUTSIDE_RADII
                && visit.anchor.observe_fix(
                    &context.fix.location,
                    ts - visit.last_seen_ms,
                    context.model,
                );
            let is_crossing = visit.observe_depth(ts, depth_radii, settings) && !is_settled;
            let is_retained = visit.is_inside || visit.exit_count > 0;
            if is_retained {
                checks.push(BoundaryCheck { zone, depth_radii, is_crossing });
            }
            is_retained
        });
        checks
    }

    fn enter_zones(
        &mut self,
        ts: Millis,
        checks: &[BoundaryCheck],
        context: &ZoneContext<'_>,
        emitter: &mut ZoneEventEmitter<'_>,
    ) {
        // Outermost first, so that the innermost zone has the latest `enter` event.
        for &zone in context.containing_zones.iter().rev() {
            let visit = match checks.iter().enumerate().find(|(_, check)| check.zone == zone) {
                Some((index, check)) if check.is_crossing && check.depth_radii > 0.0 => {
                    &mut self.0[index]
                }
                Some(_) => continue,
                None => self.add_visit(context.map.get_name(zone), ts),
            };
            visit.cross_boundary();
            visit.anchor = Anchor::new(&context.fix.location);
            emitter.emit_event(visit, ZoneChange::Enter, ts);
        }
    }

    fn add_visit(&mut self, zone: &CompactString, ts: Millis) -> &mut Visit {
        self.0.reserve_exact(1);
        self.0.push(Visit { zone: zone.clone(), last_seen_ms: ts, ..Visit::default() });
        self.0.last_mut().expect("a visit has just been pushed")
    }

    fn evict_oldest_exited(&mut self) {
        let iter_exited = || self.0.iter().enumerate().filter(|(_, visit)| !visit.is_inside);
        if iter_exited().count() > MAX_EXITED_ZONES
            && let Some((oldest_index, _)) = iter_exited().min_by_key(|(_, visit)| visit.crossed_ms)
        {
            self.0.remove(oldest_index);
        }
    }
}
