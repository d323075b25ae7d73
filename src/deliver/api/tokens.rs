//! Endpoints that create, list and revoke API tokens.

use axum::http::StatusCode;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocking::run_blocking;
use super::extract::{JsonBody, Path};
use super::{Endpoint, State};
use crate::deliver::audit::AuditAction;
use crate::deliver::state::DeliverState;
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiResult, Caller, TokenInfo, TokenRole};

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("listTokens", "GET /v1/tokens", "List the valid API tokens.")
            .with_role(TokenRole::Admin)
            .with_response::<TokenList>(JSON)
            .with_handler(list_tokens),
        Operation::new("createToken", "POST /v1/tokens", "Create a named API token.")
            .with_role(TokenRole::Admin)
            .with_body::<NewTokenRequest>(JSON)
            .with_response::<IssuedToken>(JSON)
            .with_handler(create_token),
        Operation::new("revokeToken", "DELETE /v1/tokens/{name}", "Revoke an API token.")
            .with_role(TokenRole::Admin)
            .with_handler(revoke_token),
    ]
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TokenList {
    pub tokens: Vec<TokenInfo>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTokenRequest {
    /// The person or program that uses the token. The audit log shows it.
    pub name: String,
    pub role: TokenRole,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    /// The value for `Authorization: Bearer`. It cannot be retrieved again.
    pub token: String,
}

async fn list_tokens(state: State) -> Json<TokenList> {
    Json(TokenList { tokens: state.authorizer.tokens().list_tokens() })
}

async fn create_token(
    state: State,
    Extension(caller): Extension<Caller>,
    JsonBody(NewTokenRequest { name, role }): JsonBody<NewTokenRequest>,
) -> ApiResult<Json<IssuedToken>> {
    let store_token = move |state: &DeliverState| {
        let record_change =
            || state.audit_log.record_action(&caller, AuditAction::CreateToken, &name);
        state.authorizer.tokens().create_token(&name, role, record_change)
    };
    Ok(Json(IssuedToken { token: run_blocking(&state, store_token).await?.to_text() }))
}

async fn revoke_token(
    state: State,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    let store_revocation = move |state: &DeliverState| {
        let record_change =
            || state.audit_log.record_action(&caller, AuditAction::RevokeToken, &name);
        state.authorizer.tokens().revoke_token(&name, record_change)
    };
    run_blocking(&state, store_revocation).await?;
    Ok(StatusCode::NO_CONTENT)
}
