//! Endpoints that acknowledge alerts and silence phones, such as known test devices.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::alerts::load_alert;
use super::blocking::{record_action, run_blocking};
use super::extract::{JsonBody, Path, PhoneId, pseudonymize_input};
use super::{Endpoint, State};
use crate::deliver::audit::AuditAction;
use crate::deliver::state::DeliverState;
use crate::deliver::suppression::{ACKNOWLEDGEMENT_KEYS, SILENCE_KEYS, Suppression};
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiError, ApiResult, Caller, TokenRole};
use crate::runtime::get_wall_time;
use crate::runtime::shared_store::Key;
use crate::wire::Millis;

const MAX_NOTE_BYTES: usize = 1000;
const MAX_SILENCES: usize = 10_000;

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new(
            "acknowledge",
            "PUT /v1/alerts/{id}/acknowledgement",
            "Acknowledge an alert.",
        )
        .with_role(TokenRole::Analyst)
        .with_optional_body::<SuppressionRequest>(JSON)
        .with_handler(put_acknowledgement),
        Operation::new(
            "unacknowledge",
            "DELETE /v1/alerts/{id}/acknowledgement",
            "Delete an alert's acknowledgement.",
        )
        .with_role(TokenRole::Analyst)
        .with_handler(delete_acknowledgement),
        Operation::new("listSilences", "GET /v1/silences", "List the silenced phones.")
            .with_role(TokenRole::Viewer)
            .with_response::<SilenceList>(JSON)
            .with_handler(list_silences),
        Operation::new(
            "silence",
            "PUT /v1/silences/{phone}",
            "Stop sending a phone's alerts to the sinks.",
        )
        .with_role(TokenRole::Analyst)
        .with_optional_body::<SuppressionRequest>(JSON)
        .with_handler(put_silence),
        Operation::new("unsilence", "DELETE /v1/silences/{phone}", "Delete a phone's silence.")
            .with_role(TokenRole::Analyst)
            .with_handler(delete_silence),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "NewMark")]
struct SuppressionRequest {
    /// When it expires. The default is never.
    until: Option<Millis>,
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Silences")]
struct SilenceList {
    silences: Vec<Silence>,
}

#[derive(Serialize, JsonSchema)]
struct Silence {
    phone: String,
    #[serde(flatten)]
    suppression: Suppression,
}

async fn put_acknowledgement(
    state: State,
    Extension(caller): Extension<Caller>,
    Path(alert_id): Path<String>,
    JsonBody(request): JsonBody<SuppressionRequest>,
) -> ApiResult<StatusCode> {
    let alert = load_alert(&state, alert_id).await?;
    let suppression = build_suppression(&state, request)?;
    record_action(&state, &caller, AuditAction::Acknowledge, &alert.id).await?;
    store_suppression(&state, ACKNOWLEDGEMENT_KEYS.to_key(&alert.id), suppression).await
}

async fn delete_acknowledgement(
    state: State,
    Extension(caller): Extension<Caller>,
    Path(alert_id): Path<String>,
) -> ApiResult<StatusCode> {
    let alert = load_alert(&state, alert_id).await?;
    record_action(&state, &caller, AuditAction::Unacknowledge, &alert.id).await?;
    delete_suppression(&state, ACKNOWLEDGEMENT_KEYS.to_key(&alert.id)).await
}

async fn list_silences(state: State) -> Json<SilenceList> {
    Json(SilenceList { silences: scan_active_silences(&state).collect() })
}

async fn put_silence(
    state: State,
    Extension(caller): Extension<Caller>,
    PhoneId(phone): PhoneId,
    JsonBody(request): JsonBody<SuppressionRequest>,
) -> ApiResult<StatusCode> {
    let other_count = scan_active_silences(&state).filter(|other| other.phone != phone).count();
    if other_count >= MAX_SILENCES {
        return Err(ApiError::bad_request(format!(
            "the limit of {MAX_SILENCES} silenced phones is reached; delete a silence first"
        )));
    }
    let suppression = build_suppression(&state, request)?;
    record_action(&state, &caller, AuditAction::Silence, &phone).await?;
    store_suppression(&state, SILENCE_KEYS.to_key(&phone), suppression).await
}

async fn delete_silence(
    state: State,
    Extension(caller): Extension<Caller>,
    PhoneId(phone): PhoneId,
) -> ApiResult<StatusCode> {
    record_action(&state, &caller, AuditAction::Unsilence, &phone).await?;
    delete_suppression(&state, SILENCE_KEYS.to_key(&phone)).await
}

fn scan_active_silences(state: &DeliverState) -> impl Iterator<Item = Silence> {
    (state.runtime.shared_store.scan_values(&SILENCE_KEYS).into_iter())
        .filter(|(_, suppression)| suppression.is_active())
        .map(|(phone, suppression)| Silence { phone, suppression })
}

fn build_suppression(state: &DeliverState, request: SuppressionRequest) -> ApiResult<Suppression> {
    let suppression = Suppression {
        created_ms: get_wall_time().0,
        expires_ms: request.until,
        note: request.note.map(|note| pseudonymize_input(state, note)),
    };
    if !suppression.is_active() {
        return Err(ApiError::bad_request("`until` must be a future time in Unix milliseconds"));
    }
    if suppression.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        let message = format!("`note` must be at most {MAX_NOTE_BYTES} bytes long");
        return Err(ApiError::bad_request(message));
    }
    Ok(suppression)
}

async fn store_suppression(
    state: &Arc<DeliverState>,
    key: Key<Suppression>,
    suppression: Suppression,
) -> ApiResult<StatusCode> {
    run_blocking(state, move |state| {
        Ok(state.runtime.shared_store.set_value(&key, &suppression)?)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn delete_suppression(
    state: &Arc<DeliverState>,
    key: Key<Suppression>,
) -> ApiResult<StatusCode> {
    run_blocking(state, move |state| Ok(state.runtime.shared_store.delete_value(&key)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
