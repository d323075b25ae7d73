//! The endpoint that reads the audit log.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocking::run_blocking;
use super::extract::{Query, resolve_limit};
use super::time_range::{TimeBounds, TimeParameter};
use super::{Endpoint, State};
use crate::deliver::audit::{AuditAction, AuditEntry, AuditFilter};
use crate::http::openapi::{JSON, Operation};
use crate::http::{ApiResult, TokenRole};

const DEFAULT_LIMIT: u32 = 200;

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("listAuditEntries", "GET /v1/audit", "List the audit log, newest first.")
            .with_role(TokenRole::Admin)
            .with_query::<AuditQuery>()
            .with_response::<AuditEntryList>(JSON)
            .with_handler(list_entries),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AuditQuery {
    /// The name of a token.
    actor: Option<String>,
    action: Option<AuditAction>,
    from: Option<TimeParameter>,
    to: Option<TimeParameter>,
    limit: Option<u32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditEntryList {
    /// The number of matching entries, including those beyond `limit`.
    pub total: usize,
    pub entries: Vec<AuditEntry>,
}

async fn list_entries(
    state: State,
    Query(query): Query<AuditQuery>,
) -> ApiResult<Json<AuditEntryList>> {
    let bounds = TimeBounds { from: query.from.as_ref(), to: query.to.as_ref() };
    let time_range = bounds.parse_range(&state.get_time_zone())?;
    let filter = AuditFilter { time_range, actor: query.actor, action: query.action };
    let limit = resolve_limit(query.limit, DEFAULT_LIMIT)? as usize;
    let page = run_blocking(&state, move |state| Ok(state.audit_log.list_entries(&filter, limit)));
    let page = page.await?;
    Ok(Json(AuditEntryList { total: page.total_count, entries: page.items }))
}
