//! Endpoints for phones: current positions, tracks, unmasking and erasure.

use axum::http::StatusCode;
use axum::{Extension, Json};
use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocking::{query_history, record_action, run_blocking};
use super::extract::{PhoneId, Query, resolve_limit};
use super::time_range::{TimeBounds, TimeParameter};
use super::{Endpoint, State};
use crate::deliver::audit::AuditAction;
use crate::deliver::erasure;
use crate::deliver::history::{History, VisitRecord};
use crate::deliver::live::{PositionView, Presence};
use crate::deliver::query::FloorFilter;
use crate::deliver::state::DeliverState;
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiError, ApiResult, Caller, TokenRole};
use crate::runtime::get_wall_time;
use crate::wire::{Millis, PositionStatus};

const DEFAULT_LIMIT: u32 = 10_000;

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("listPhones", "GET /v1/phones", "List the live phones and their positions.")
            .with_role(TokenRole::Viewer)
            .with_query::<PhoneListQuery>()
            .with_response::<PhoneList>(JSON)
            .with_handler(list_phones),
        Operation::new("getPhone", "GET /v1/phones/{phone}", "Get a phone's position and zones.")
            .with_role(TokenRole::Viewer)
            .with_response::<PhonePresence>(JSON)
            .with_handler(get_phone),
        Operation::new("getTrack", "GET /v1/phones/{phone}/track", "Get a phone's history.")
            .with_role(TokenRole::Viewer)
            .with_query::<TrackQuery>()
            .with_response::<Track>(JSON)
            .with_handler(get_track),
        Operation::new("unmaskPhone", "GET /v1/phones/{phone}/mac", "Get a phone's MAC address.")
            .with_role(TokenRole::Analyst)
            .with_response::<UnmaskedPhone>(JSON)
            .with_handler(unmask_phone),
        Operation::new("erasePhone", "DELETE /v1/phones/{phone}", "Erase a phone's history.")
            .with_role(TokenRole::Admin)
            .with_handler(erase_phone),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PhoneListQuery {
    building: Option<String>,
    floor: Option<i16>,
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Snapshot")]
struct PhoneList {
    /// The number of matching phones, including those beyond `limit`.
    total: usize,
    phones: Vec<PhoneRow>,
}

/// `phone`, `ts`, `status`, `position_id`, `building`, `floor`, `x`, `y` and `radius_m`.
#[derive(Serialize, JsonSchema)]
struct PhoneRow(
    #[schemars(with = "String")] CompactString,
    Millis,
    PositionStatus,
    #[schemars(with = "Option<String>")] Option<CompactString>,
    #[schemars(with = "Option<String>")] Option<CompactString>,
    Option<i16>,
    Option<f64>,
    Option<f64>,
    Option<f32>,
);

impl PhoneRow {
    fn new(phone: CompactString, position: PositionView) -> Self {
        let PositionView { ts, status, position_id, building, floor, x, y, radius_m } = position;
        Self(phone, ts, status, position_id, building, floor, x, y, radius_m)
    }
}

async fn list_phones(
    state: State,
    Query(query): Query<PhoneListQuery>,
) -> ApiResult<Json<PhoneList>> {
    let filter = FloorFilter { building: query.building.as_deref(), floor: query.floor };
    let limit = resolve_limit(query.limit, DEFAULT_LIMIT)?;
    let page = state.lock_live().list_positions(filter, limit as usize, get_wall_time().0);
    let rows = page.items.into_iter().map(|(phone, position)| PhoneRow::new(phone, position));
    Ok(Json(PhoneList { total: page.total_count, phones: rows.collect() }))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Whereabouts")]
struct PhonePresence {
    phone: String,
    #[serde(flatten)]
    presence: Presence,
}

async fn get_phone(state: State, PhoneId(phone): PhoneId) -> ApiResult<Json<PhonePresence>> {
    let presence = state.lock_live().get_presence(&phone, get_wall_time().0);
    let presence = presence.ok_or_else(|| ApiError::not_found("no live phone has this ID"))?;
    Ok(Json(PhonePresence { phone, presence }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TrackQuery {
    from: Option<TimeParameter>,
    to: Option<TimeParameter>,
    limit: Option<u32>,
}

/// A phone's latest positions and visits, oldest first.
#[derive(Serialize, JsonSchema)]
struct Track {
    phone: String,
    track: Vec<PositionView>,
    visits: Vec<VisitRecord>,
}

async fn get_track(
    state: State,
    PhoneId(phone): PhoneId,
    Query(query): Query<TrackQuery>,
) -> ApiResult<Json<Track>> {
    let bounds = TimeBounds { from: query.from.as_ref(), to: query.to.as_ref() };
    let time_range = bounds.parse_range(&state.get_time_zone())?;
    let limit = resolve_limit(query.limit, DEFAULT_LIMIT)?;
    let load_track = move |state: &DeliverState, history: &History| {
        let mut track = history.list_track_points(&phone, &time_range, limit)?;
        // Downsampling may have dropped the current position.
        let presence = state.lock_live().get_presence(&phone, get_wall_time().0);
        if let Some(current) = presence.and_then(|presence| presence.position)
            && time_range.contains(&current.ts)
            && track.last().is_none_or(|last| last.ts < current.ts)
        {
            track.push(current);
        }
        track.drain(..track.len().saturating_sub(limit as usize));
        let visits = history.list_visits(&phone, &time_range, limit)?;
        Ok(Json(Track { phone, track, visits }))
    };
    query_history(&state, load_track).await
}

#[derive(Serialize, JsonSchema)]
struct UnmaskedPhone {
    phone: String,
    /// The phone's ID with its real MAC address.
    mac: String,
}

async fn unmask_phone(
    state: State,
    Extension(caller): Extension<Caller>,
    PhoneId(phone): PhoneId,
) -> ApiResult<Json<UnmaskedPhone>> {
    let mac = (state.runtime.pseudonyms.unmask_text(&phone)).ok_or_else(|| {
        ApiError::not_found("this phone ID contains no pseudonym of a MAC address")
    })?;
    record_action(&state, &caller, AuditAction::Unmask, &phone).await?;
    Ok(Json(UnmaskedPhone { phone, mac }))
}

async fn erase_phone(
    state: State,
    Extension(caller): Extension<Caller>,
    PhoneId(phone): PhoneId,
) -> ApiResult<StatusCode> {
    record_action(&state, &caller, AuditAction::Erase, &phone).await?;
    let erase = |state: &DeliverState| {
        state.runtime.store_erasure_request(phone)?;
        // The history writer retries.
        erasure::apply_requests(state).map_err(|error| {
            ApiError::unavailable(format!(
                "the erasure is recorded, and will complete later: {error:#}"
            ))
        })
    };
    run_blocking(&state, erase).await?;
    Ok(StatusCode::NO_CONTENT)
}
