//! Endpoints with which the console signs in, and learns the caller's role.

use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocking::record_action;
use super::extract::JsonBody;
use super::tokens::IssuedToken;
use super::{Endpoint, State};
use crate::deliver::audit::AuditAction;
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiError, ApiResult, Caller, TokenRole};
use crate::runtime::get_wall_time;
use crate::wire::{MINUTE_MS, Millis};

/// Short, because a link may end up in a log that others can read.
pub const SIGN_IN_CODE_LIFETIME_MS: Millis = 15 * MINUTE_MS;

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("getAccess", "GET /v1/access", "Get the caller's name and role.")
            .with_role(TokenRole::Viewer)
            .with_response::<Permissions>(JSON)
            .with_handler(get_permissions),
        Operation::new(
            "createSignInCode",
            "POST /v1/sign-in-codes",
            "Create a one-time code that signs in as the caller, on this instance.",
        )
        .with_role(TokenRole::Viewer)
        .with_response::<SignInCode>(JSON)
        .with_handler(create_code),
        Operation::new(
            "createSession",
            "POST /v1/sessions",
            "Exchange a one-time code for a token that is valid for 12 hours.",
        )
        .with_body::<SignInCode>(JSON)
        .with_response::<IssuedToken>(JSON)
        .with_handler(create_session),
    ]
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Rights")]
struct Permissions {
    admin: bool,
    /// The name of the caller's token.
    name: String,
    role: TokenRole,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInCode {
    /// The last part of a sign-in link: `/#/sign-in/CODE`.
    pub code: String,
}

async fn get_permissions(Extension(caller): Extension<Caller>) -> Json<Permissions> {
    let Caller { name, role, .. } = caller;
    Json(Permissions { admin: role == TokenRole::Admin, name, role })
}

async fn create_code(
    state: State,
    Extension(caller): Extension<Caller>,
) -> ApiResult<Json<SignInCode>> {
    let expires_ms = get_wall_time().0 + SIGN_IN_CODE_LIFETIME_MS;
    Ok(Json(SignInCode { code: state.authorizer.create_sign_in_code(&caller, expires_ms)? }))
}

async fn create_session(
    state: State,
    JsonBody(SignInCode { code }): JsonBody<SignInCode>,
) -> ApiResult<Json<IssuedToken>> {
    let (caller, token) = state.authorizer.start_session(&code).ok_or_else(|| {
        let message = "the sign-in link is used, expired or from another instance; \
            `rssentry token link` prints a new one";
        ApiError::new(StatusCode::FORBIDDEN, message)
    })?;
    record_action(&state, &caller, AuditAction::SignIn, &caller.name).await?;
    Ok(Json(IssuedToken { token }))
}
