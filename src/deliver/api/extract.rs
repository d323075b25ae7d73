//! Request extractors that reject with an [`ApiError`] and never pass on a phone's MAC address.

use std::fmt::Display;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::blocking::run_blocking;
use crate::deliver::state::DeliverState;
use crate::http::{ApiError, ApiResult, Caller, TokenRole};
use crate::wire::Mac;
use crate::wire::limits::MAX_NAME_BYTES;

const MAX_LIMIT: u32 = 50_000;
/// Bounds the work of redacting an error message that quotes a large request.
const MAX_MESSAGE_BYTES: usize = 1000;

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Arc<DeliverState>> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<DeliverState>) -> ApiResult<Self> {
        extract::Query::try_from_uri(&parts.uri)
            .map(|extract::Query(query)| Self(query))
            .map_err(|rejection| reject_input(rejection.body_text()))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Arc<DeliverState>> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<DeliverState>) -> ApiResult<Self> {
        (extract::Path::from_request_parts(parts, state).await)
            .map(|extract::Path(parameters)| Self(parameters))
            .map_err(|rejection| reject_input(rejection.body_text()))
    }
}

/// The `{phone}` path parameter, converted by [`resolve_phone_id`].
pub struct PhoneId(pub String);

impl FromRequestParts<Arc<DeliverState>> for PhoneId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<DeliverState>) -> ApiResult<Self> {
        let Path(id) = Path::from_request_parts(parts, state).await?;
        let caller = parts.extensions.get().expect("a route with a phone ID requires a role");
        resolve_phone_id(state, caller, id).await.map(Self)
    }
}

/// A body parsed as JSON regardless of its content type. An empty body is an empty object.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<DeliverState>> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &Arc<DeliverState>) -> ApiResult<Self> {
        let bytes = (Bytes::from_request(request, state).await)
            .map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
        serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
            .map(Self)
            .map_err(|error| reject_body(&error))
    }
}

/// Replaces each MAC address in `text` with its pseudonym.
pub fn pseudonymize_input(state: &DeliverState, text: String) -> String {
    state.runtime.pseudonyms.pseudonymize_text(&text).unwrap_or(text)
}

/// Builds a 400 response for a `reason` that may quote the request. A MAC address is redacted, not
/// pseudonymized, because the response would otherwise tell any caller the address's pseudonym.
pub fn reject_input(reason: impl Display) -> ApiError {
    let mut message = format!("{reason:#}");
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    while let Some((range, _)) = Mac::find_in(&message) {
        message.replace_range(range, "<MAC>");
    }
    ApiError::bad_request(message)
}

pub fn reject_body(error: &serde_json::Error) -> ApiError {
    reject_input(format!("invalid request body: {error}"))
}

/// Validates `id`, and converts it to the pseudonymized form that events use. Only a portal may name
/// a phone by its MAC address freely: any other caller must be an analyst, and is audited.
pub async fn resolve_phone_id(
    state: &Arc<DeliverState>,
    caller: &Caller,
    id: String,
) -> ApiResult<String> {
    if !(1..=MAX_NAME_BYTES).contains(&id.len()) {
        return Err(ApiError::bad_request(format!(
            "a phone ID must be 1 to {MAX_NAME_BYTES} bytes long, not {}",
            id.len()
        )));
    }
    let Some(phone) = state.runtime.pseudonyms.pseudonymize_text(&id) else { return Ok(id) };
    if caller.role == TokenRole::Portal {
        return Ok(phone);
    }
    caller.check_role(TokenRole::Analyst, "naming a phone by its MAC address")?;
    let caller = caller.clone();
    let record_lookup = move |state: &DeliverState| {
        state.audit_log.record_mac_lookup(&caller, &phone)?;
        Ok(phone)
    };
    run_blocking(state, record_lookup).await
}

/// Validates the `limit` query parameter, or falls back to `default_limit`.
pub fn resolve_limit(limit: Option<u32>, default_limit: u32) -> ApiResult<u32> {
    match limit.unwrap_or(default_limit) {
        limit @ ..=MAX_LIMIT => Ok(limit),
        limit => {
            Err(ApiError::bad_request(format!("`limit` must be at most {MAX_LIMIT}, not {limit}")))
        }
    }
}
