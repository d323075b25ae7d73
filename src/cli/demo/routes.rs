//! The `/demo/troubles` routes, with which the console lists, starts and stops fault presets.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::Serialize;
use tokio::sync::watch;

use crate::http::{Authorizer, TokenRole};
use crate::runtime::get_wall_time;
use crate::sim::{FaultPreset, PresetSchedule};

type SharedSchedule = Arc<watch::Sender<PresetSchedule>>;

/// What the console shows for one preset.
#[derive(Serialize)]
struct PresetStatus {
    #[serde(rename = "name")]
    preset: FaultPreset,
    title: &'static str,
    #[serde(rename = "story")]
    description: &'static str,
    #[serde(rename = "raises")]
    alert_kind: &'static str,
    #[serde(rename = "running")]
    is_active: bool,
}

impl PresetStatus {
    fn new(preset: FaultPreset, is_active: bool) -> Self {
        let (title, alert_kind, description) = match preset {
            FaultPreset::ParkedSpoofer => (
                "Parked spoofer",
                "mac_spoofing",
                "Transmits with a visitor's MAC address from the far end of the hall.",
            ),
            FaultPreset::ScatteredSpoofer => (
                "Scattered fakes",
                "mac_spoofing",
                "Sends scans from random locations with a visitor's MAC address.",
            ),
            FaultPreset::WalkingSpoofer => (
                "Walking spoofer",
                "mac_spoofing",
                "Transmits with a visitor's MAC address while walking.",
            ),
            FaultPreset::ClonedAp => (
                "Cloned AP",
                "ap_spoofing",
                "Starts a clone of an AP at the other end of the hall.",
            ),
            FaultPreset::MovedAp => (
                "Moved AP",
                "ap_moved",
                "Moves an AP to the upper floor. The alert takes two to three minutes.",
            ),
            FaultPreset::FloorOutage => (
                "Floor outage",
                "ap_outage",
                "Powers off the upper floor's APs. The alert takes about two minutes.",
            ),
        };
        Self { preset, title, description, alert_kind, is_active }
    }
}

pub fn build_routes(authorizer: &Authorizer, schedule: watch::Sender<PresetSchedule>) -> Router {
    let schedule = Arc::new(schedule);
    let read_routes =
        Router::new().route("/demo/troubles", get(list_presets)).with_state(Arc::clone(&schedule));
    let admin_routes = Router::new()
        .route("/demo/troubles/{name}", put(start_preset).delete(stop_preset))
        .with_state(schedule);
    authorizer
        .require_role(TokenRole::Viewer, read_routes)
        .merge(authorizer.require_role(TokenRole::Admin, admin_routes))
}

async fn list_presets(State(schedule): State<SharedSchedule>) -> Json<Vec<PresetStatus>> {
    let schedule = schedule.borrow();
    let now_ms = get_wall_time().0;
    let get_status = |preset| PresetStatus::new(preset, schedule.is_active(preset, now_ms));
    Json(FaultPreset::ALL.map(get_status).into())
}

async fn start_preset(
    State(schedule): State<SharedSchedule>,
    Path(preset): Path<FaultPreset>,
) -> StatusCode {
    schedule.send_modify(|schedule| schedule.start_preset(preset, get_wall_time().0));
    StatusCode::NO_CONTENT
}

async fn stop_preset(
    State(schedule): State<SharedSchedule>,
    Path(preset): Path<FaultPreset>,
) -> StatusCode {
    schedule.send_modify(|schedule| schedule.stop_preset(preset));
    StatusCode::NO_CONTENT
}

#[cfg(test)]
mod tests {
    use indicatif::ProgressBar;

    use super::*;
    use crate::cli::demo::TRAINING_OPTIONS;
    use crate::engine::{Engine, Settings};
    use crate::eval::OfflineDriver;
    use crate::sim::{self, Exhibition, LiveScenario, START_MS};
    use crate::train::train_model;
    use crate::wire::{AlertState, Event};

    #[test]
    fn each_preset_opens_one_alert_of_its_declared_kind() {
        let venue = Exhibition::default();
        let survey = venue.simulate_survey(&mut sim::create_rng(1, "survey"));
        let (model, _) = train_model(&survey, TRAINING_OPTIONS, &ProgressBar::hidden()).unwrap();
        let model = Arc::new(model);
        let fault_start_ms = START_MS + 608_000;
        for preset in FaultPreset::ALL {
            let faults = preset.build_faults(fault_start_ms);
            let mut scenario = LiveScenario::new(venue.clone());
            let engine = Engine::new(Arc::clone(&model), Settings::default());
            let mut driver = OfflineDriver::with_default_site(engine, &model);
            for start_ms in (START_MS..fault_start_ms + 240_000).step_by(3000) {
                for record in scenario.simulate_span(start_ms..start_ms + 3000, 120, 3000, &faults)
                {
                    driver.push_record(&record).unwrap();
                }
            }
            let kinds_and_delays_ms: Vec<_> = driver
                .drain_events()
                .filter_map(|event| match event {
                    Event::Alert(alert) if alert.state == AlertState::Open => {
                        Some((alert.kind(), alert.ts - fault_start_ms))
                    }
                    _ => None,
                })
                .collect();
            let expected_kind = PresetStatus::new(preset, true).alert_kind;
            assert!(
                matches!(kinds_and_delays_ms[..], [(kind, 0..)] if kind == expected_kind),
                "{preset:?}: {kinds_and_delays_ms:?}"
            );
        }
    }
}
