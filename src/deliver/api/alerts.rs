//! Endpoints that read alerts from history.

use std::sync::Arc;

use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocking::query_history;
use super::extract::{Path, Query, resolve_limit, resolve_phone_id};
use super::time_range::{TimeBounds, TimeParameter};
use super::{Endpoint, State};
use crate::deliver::history::{AlertFilter, History};
use crate::deliver::state::DeliverState;
use crate::deliver::suppression::{Suppression, find_acknowledgement, find_silence};
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiError, ApiResult, Caller, TokenRole};
use crate::wire::{Alert, Millis, NamedLocation, Severity};

const DEFAULT_LIMIT: u32 = 200;

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("listAlerts", "GET /v1/alerts", "List alerts: open first, then newest.")
            .with_role(TokenRole::Viewer)
            .with_query::<AlertListQuery>()
            .with_response::<AlertList>(JSON)
            .with_handler(list_alerts),
        Operation::new("getAlert", "GET /v1/alerts/{id}", "Get an alert.")
            .with_role(TokenRole::Viewer)
            .with_response::<AlertView>(JSON)
            .with_handler(get_alert),
    ]
}

/// An alert's latest event, with the details that an operator needs to respond to it.
#[derive(Serialize, JsonSchema)]
struct AlertView {
    #[serde(flatten)]
    alert: Alert,
    title: String,
    severity: Severity,
    /// When the attack or outage began.
    since: Millis,
    /// The location of the attacker, or of the affected AP.
    #[serde(rename = "look_at")]
    source_location: Option<NamedLocation>,
    acknowledged: Option<Suppression>,
    silenced: Option<Suppression>,
    /// The victim's ID with its real MAC address, if `deliver.show_macs` is enabled.
    mac: Option<String>,
}

impl AlertView {
    fn new(alert: Alert, state: &DeliverState) -> Self {
        let runtime = &state.runtime;
        let phone_to_unmask = alert.phone.as_deref().filter(|_| state.config.show_macs);
        Self {
            title: alert.format_title(),
            severity: alert.severity(),
            since: alert.since(),
            source_location: alert.source_location().cloned(),
            acknowledged: find_acknowledgement(&runtime.shared_store, &alert),
            silenced: find_silence(&runtime.shared_store, &alert),
            mac: phone_to_unmask.and_then(|phone| runtime.pseudonyms.unmask_text(phone)),
            alert,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AlertListQuery {
    state: Option<AlertStateFilter>,
    kind: Option<String>,
    phone: Option<String>,
    from: Option<TimeParameter>,
    to: Option<TimeParameter>,
    limit: Option<u32>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Openness")]
enum AlertStateFilter {
    Open,
    Closed,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Alerts")]
struct AlertList {
    /// The number of matching alerts, including those beyond `limit`.
    total: u32,
    alerts: Vec<AlertView>,
}

async fn list_alerts(
    state: State,
    Extension(caller): Extension<Caller>,
    Query(query): Query<AlertListQuery>,
) -> ApiResult<Json<AlertList>> {
    if query.kind.as_deref().is_some_and(|kind| !Alert::KINDS.contains(&kind)) {
        let kinds = Alert::KINDS.join(", ");
        return Err(ApiError::bad_request(format!("`kind` must be one of {kinds}")));
    }
    let phone = match query.phone {
        Some(id) => Some(resolve_phone_id(&state, &caller, id).await?),
        None => None,
    };
    let bounds = TimeBounds { from: query.from.as_ref(), to: query.to.as_ref() };
    let filter = AlertFilter {
        is_open: query.state.map(|alert_state| alert_state == AlertStateFilter::Open),
        kind: query.kind,
        phone,
        time_range: bounds.parse_range(&state.get_time_zone())?,
    };
    let limit = resolve_limit(query.limit, DEFAULT_LIMIT)?;
    let load_alerts = move |state: &DeliverState, history: &History| {
        let page = history.list_alerts(&filter, limit)?;
        let alerts = page.items.into_iter().map(|alert| AlertView::new(alert, state)).collect();
        Ok(Json(AlertList { total: page.total_count as u32, alerts }))
    };
    query_history(&state, load_alerts).await
}

async fn get_alert(state: State, Path(id): Path<String>) -> ApiResult<Json<AlertView>> {
    Ok(Json(AlertView::new(load_alert(&state, id).await?, &state)))
}

/// Fails with 404 if history has no alert with `id`.
pub async fn load_alert(state: &Arc<DeliverState>, id: String) -> ApiResult<Alert> {
    let alert = query_history(state, move |_, history| Ok(history.find_alert(&id)?)).await?;
    alert.ok_or_else(|| ApiError::not_found("no alert has this ID"))
}
