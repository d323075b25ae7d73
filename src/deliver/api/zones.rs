//! Endpoints for the current occupancy of zones.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extract::{Path, Query, resolve_limit};
use super::site_map::list_label_zones;
use super::{Endpoint, State};
use crate::deliver::state::DeliverState;
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiError, ApiResult, TokenRole};
use crate::wire::Millis;

const DEFAULT_LIMIT: u32 = 10_000;

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("listZones", "GET /v1/zones", "Count the phones in each zone.")
            .with_role(TokenRole::Viewer)
            .with_response::<Occupancy>(JSON)
            .with_handler(list_zones),
        Operation::new("getZone", "GET /v1/zones/{zone}", "List the phones in a zone.")
            .with_role(TokenRole::Viewer)
            .with_query::<VisitorListQuery>()
            .with_response::<VisitorList>(JSON)
            .with_handler(list_zone_visitors),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Occupancy {
    zones: Vec<ZoneOccupancy>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Headcount")]
struct ZoneOccupancy {
    zone: String,
    phones: usize,
}

async fn list_zones(state: State) -> Json<Occupancy> {
    let mut phone_counts: BTreeMap<_, _> =
        list_zone_names(&state).into_iter().map(|zone| (zone, 0)).collect();
    let occupied_zones = state.lock_live().count_phones_by_zone();
    phone_counts.extend(occupied_zones.into_iter().map(|(zone, count)| (zone.into(), count)));
    let zones = phone_counts.into_iter().map(|(zone, phones)| ZoneOccupancy { zone, phones });
    Json(Occupancy { zones: zones.collect() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct VisitorListQuery {
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Visitors")]
struct VisitorList {
    zone: String,
    /// The number of phones in the zone, including those beyond `limit`.
    total: usize,
    phones: Vec<Visitor>,
}

#[derive(Serialize, JsonSchema)]
struct Visitor {
    phone: String,
    since: Millis,
    /// Whether the visit's `dwell` event has been published.
    has_dwelt: bool,
}

async fn list_zone_visitors(
    state: State,
    Path(zone): Path<String>,
    Query(query): Query<VisitorListQuery>,
) -> ApiResult<Json<VisitorList>> {
    let limit = resolve_limit(query.limit, DEFAULT_LIMIT)?;
    let page = state.lock_live().list_zone_visitors(&zone, limit as usize);
    if page.total_count == 0 && !list_zone_names(&state).contains(&zone) {
        return Err(ApiError::not_found("the site has no zone with this name"));
    }
    let visitors = page.items.into_iter().map(|(phone, visit)| Visitor {
        phone: phone.into(),
        since: visit.since,
        has_dwelt: visit.has_dwelt,
    });
    Ok(Json(VisitorList { zone, total: page.total_count, phones: visitors.collect() }))
}

fn list_zone_names(state: &DeliverState) -> BTreeSet<String> {
    let site = state.get_site();
    let mut names = list_label_zones(&site, state.get_model().as_deref());
    names.extend(site.zones.iter().map(|zone| zone.name.to_string()));
    names
}
