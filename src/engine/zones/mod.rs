//! The zone stage: emits each position under the name of its zone, and the zone events it causes.

mod anchor;
mod indoor_evidence;
mod polygon;
mod visits;
mod zone_map;

use smallvec::SmallVec;

pub use self::anchor::Anchor;
pub use self::indoor_evidence::IndoorEvidence;
use self::indoor_evidence::Whereabouts;
pub use self::visits::{Visit, Visits};
use self::visits::{ZoneContext, ZoneEventEmitter};
use self::zone_map::{ZoneId, ZoneMap};
use super::context::Context;
use super::describe::build_position;
use super::mac_filter::PositionTrust;
use super::positioning::WindowSummary;
use super::state::PhoneEntry;
use crate::model::{Fix, Model, TrainingSource};
use crate::site::{ExcludedDevices, Site};
use crate::wire::{Event, Millis, Position, PositionStatus};

/// A position is contested if its fix's radius exceeds this multiple of the typical radius.
const MAX_RELIABLE_RADII: f32 = 4.0;

pub struct ZoneTracker {
    map: ZoneMap,
    excluded_devices: ExcludedDevices,
}

fn compute_status(fix: &Fix, trust: PositionTrust, model: &Model) -> PositionStatus {
    let is_imprecise = fix.radius_m > MAX_RELIABLE_RADII * model.calibration.typical_radius_m;
    if trust.is_contested || is_imprecise || !fix.is_level_confident {
        PositionStatus::Contested
    } else {
        PositionStatus::Ok
    }
}

impl ZoneTracker {
    pub fn new(site: &Site, model: &Model) -> Self {
        Self { map: ZoneMap::new(site, model), excluded_devices: ExcludedDevices::new(site) }
    }

    /// Emits the position for `fix`, and then the zone events that it causes. Only an `ok` position
    /// of a confirmed phone that is not excluded can cause any.
    pub fn emit_position(
        &self,
        entry: &mut PhoneEntry,
        ts: Millis,
        fix: &Fix,
        window: &WindowSummary,
        mut trust: PositionTrust,
        context: &mut Context,
    ) {
        let Context { model, settings, events, .. } = context;
        let readings = &*window.newest_readings;
        // A simulated survey does not tell how strong the real APs are.
        let fit = (model.training_source != TrainingSource::ApPositions)
            .then(|| model.measure_fit(readings, model.expectations.get_region(fix.cell_index)));
        match fit.map_or(Whereabouts::Indoors, |fit| entry.phone.indoor_evidence.add_tuple(&fit)) {
            Whereabouts::Indoors => {}
            Whereabouts::Uncertain => trust.is_contested = true,
            Whereabouts::Outside => {
                return events.push_back(Event::Position(Position::unknown(entry.id.clone(), ts)));
            }
        }
        let status = compute_status(fix, trust, model);
        let fix = &model
            .refinement
            .as_ref()
            .map_or(*fix, |it| it.refine_fix(fix, readings, window.row_count));
        let zones: SmallVec<ZoneId, 4> =
            self.map.find_containing_zones(fix, &model.cells).collect();
        let position_id = match zones.first() {
            Some(&smallest_zone) => self.map.get_name(smallest_zone).clone(),
            None => model.cells.find_position_id(fix, &model.buildings),
        };
        let radius_m =
            fit.map_or(fix.radius_m, |fit| model.expectations.widen_radius_m(fix.radius_m, &fit));
        let published_fix = &Fix { radius_m, ..*fix };
        let position =
            build_position(entry.id.clone(), ts, status, position_id, published_fix, model);
        events.push_back(Event::Position(position));

        let mut emitter = ZoneEventEmitter { phone_id: &entry.id, events };
        if self.excluded_devices.contains(&entry.id) {
            entry.phone.visits.exit_all(ts, &mut emitter);
        } else if trust.is_confirmed && status == PositionStatus::Ok {
            let zone_context = ZoneContext { fix, containing_zones: &zones, map: &self.map, model };
            entry.phone.visits.apply_position(ts, &zone_context, settings, &mut emitter);
        } else {
            entry.phone.visits.record_activity(ts, settings);
        }
    }

    /// Emits an `exit` from each zone if the phone has had no position for too long at `now_ms`.
    pub fn expire_visits(&self, entry: &mut PhoneEntry, now_ms: Millis, context: &mut Context) {
        let mut emitter = ZoneEventEmitter { phone_id: &entry.id, events: &mut context.events };
        entry.phone.visits.expire(now_ms, &context.settings, &mut emitter);
    }
}
