//! Endpoints that let a visitor's page follow its own phone, and no other, with a visitor token.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, interval_at};
use tokio_stream::wrappers::{IntervalStream, WatchStream};
use tokio_stream::{StreamExt, once};

use super::events::{EVENT_STREAM, build_sse_response};
use super::extract::{JsonBody, Query, resolve_phone_id};
use super::{Endpoint, State};
use crate::deliver::live::Presence;
use crate::deliver::sse::write_frame;
use crate::deliver::state::DeliverState;
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiError, ApiResult, Caller, TokenRole};
use crate::runtime::get_wall_time;
use crate::runtime::token_cipher::{Claim, TokenPurpose};
use crate::wire::Millis;

/// Prevents one visitor from exhausting `deliver.max_streams`.
const MAX_STREAMS_PER_PHONE: usize = 16;
const EXPIRED_FRAME: Bytes =
    Bytes::from_static(b"event: expired\ndata: ask the portal for a new token\n\n");

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("issueToken", "POST /v1/visitor-tokens", "Issue a token for one phone.")
            .with_role(TokenRole::Portal)
            .with_body::<TokenRequest>(JSON)
            .with_response::<VisitorToken>(JSON)
            .with_handler(issue_token),
        Operation::new(
            "getVisitor",
            "GET /v1/visitor",
            "Get the position and zones of the token's phone.",
        )
        .with_query::<TokenQuery>()
        .with_response::<Presence>(JSON)
        .with_handler(get_presence),
        Operation::new(
            "followVisitor",
            "GET /v1/visitor/events",
            "Stream the position and zones of the token's phone, at each change.",
        )
        .with_query::<TokenQuery>()
        .with_response::<Presence>(EVENT_STREAM)
        .with_handler(stream_presence),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenRequest {
    /// The phone's MAC address, or its ID as the feed reports it.
    #[serde(alias = "mac")]
    phone: String,
    /// The token's lifetime. The default and the maximum is `deliver.visitor_token_minutes`.
    seconds: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct VisitorToken {
    token: String,
    expires: Millis,
}

async fn issue_token(
    state: State,
    Extension(caller): Extension<Caller>,
    JsonBody(request): JsonBody<TokenRequest>,
) -> ApiResult<Json<VisitorToken>> {
    let max_lifetime_s = u32::from(state.config.visitor_token_minutes) * 60;
    let lifetime_s = request.seconds.unwrap_or(max_lifetime_s).min(max_lifetime_s);
    let expires_ms = get_wall_time().0 + Millis::from(lifetime_s) * 1000;
    let phone = resolve_phone_id(&state, &caller, request.phone).await?;
    let claim = Claim { phone, time_ms: expires_ms };
    let token = state.runtime.cipher.encrypt(TokenPurpose::Visitor, &claim);
    Ok(Json(VisitorToken { token, expires: expires_ms }))
}

#[derive(Deserialize, JsonSchema)]
struct TokenQuery {
    /// From `POST /v1/visitor-tokens`. It is a query parameter because `EventSource` cannot send
    /// headers.
    token: String,
}

/// Returns the phone ID of `token`, and the token's remaining lifetime.
fn verify_token(state: &DeliverState, token: &str) -> ApiResult<(String, Duration)> {
    let Some(claim) = state.runtime.cipher.decrypt(TokenPurpose::Visitor, token) else {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "`token` is not a valid visitor token"));
    };
    match u64::try_from(claim.time_ms - get_wall_time().0) {
        Ok(remaining_ms @ 1..) => Ok((claim.phone, Duration::from_millis(remaining_ms))),
        _ => Err(ApiError::new(StatusCode::FORBIDDEN, "the token has expired")),
    }
}

async fn get_presence(state: State, Query(query): Query<TokenQuery>) -> ApiResult<Json<Presence>> {
    let (phone, _) = verify_token(&state, &query.token)?;
    Ok(Json(state.lock_live().get_presence(&phone, get_wall_time().0).unwrap_or_default()))
}

async fn stream_presence(state: State, Query(query): Query<TokenQuery>) -> ApiResult<Response> {
    let (phone, lifetime) = verify_token(&state, &query.token)?;
    let subscription = state.lock_live().subscribe_to_phone(&phone, get_wall_time().0);
    let (receiver, other_stream_count) = subscription.ok_or_else(ApiError::service_stopping)?;
    if other_stream_count >= MAX_STREAMS_PER_PHONE {
        let message = format!("this phone already has {MAX_STREAMS_PER_PHONE} open streams");
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
    }
    // Both streams end with `None`, which ends the response: at shutdown, or at the token's expiry.
    let presence_frames = WatchStream::new(receiver).map(encode_frame).chain(once(None));
    let expiry_frames = IntervalStream::new(interval_at(Instant::now() + lifetime, lifetime))
        .take(1)
        .map(|_| Some(EXPIRED_FRAME))
        .chain(once(None));
    build_sse_response(&state, presence_frames.merge(expiry_frames).map_while(|frame| frame))
}

fn encode_frame(presence: Presence) -> Option<Bytes> {
    let mut frame = Vec::new();
    write_frame(&mut frame, &presence).ok()?;
    Some(frame.into())
}
