//! The role's HTTP API. One list of endpoints yields both the routes and their OpenAPI description.

mod alerts;
mod audit;
mod blocking;
mod events;
mod excluded_devices;
mod extract;
mod phones;
mod sessions;
mod site;
mod site_edits;
mod site_map;
mod statistics;
mod suppressions;
mod time_range;
mod tokens;
mod visitor;
mod zones;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;

pub use self::audit::AuditEntryList;
pub use self::sessions::{SIGN_IN_CODE_LIFETIME_MS, SignInCode};
pub use self::tokens::{IssuedToken, NewTokenRequest, TokenList};
use super::state::DeliverState;
use crate::http::openapi::{self, Operation};

const MAX_BODY_BYTES: usize = 512 << 10;

type Endpoint = openapi::Endpoint<Arc<DeliverState>>;
type State = axum::extract::State<Arc<DeliverState>>;

/// Lists every endpoint with its OpenAPI tag.
fn list_endpoints() -> impl Iterator<Item = (&'static str, Endpoint)> {
    let groups = [
        ("Site", site::list_endpoints()),
        ("Site", site_edits::list_endpoints()),
        ("Phones and zones", phones::list_endpoints()),
        ("Phones and zones", zones::list_endpoints()),
        ("Events", events::list_endpoints()),
        ("Visitors", visitor::list_endpoints()),
        ("Alerts", alerts::list_endpoints()),
        ("Alerts", suppressions::list_endpoints()),
        ("Statistics", statistics::list_endpoints()),
        ("Statistics", excluded_devices::list_endpoints()),
        ("Access", sessions::list_endpoints()),
        ("Access", tokens::list_endpoints()),
        ("Access", audit::list_endpoints()),
    ];
    groups
        .into_iter()
        .flat_map(|(tag, endpoints)| endpoints.into_iter().map(move |endpoint| (tag, endpoint)))
}

pub fn build_routes(state: &Arc<DeliverState>) -> Router {
    list_endpoints()
        .map(|(_, endpoint)| endpoint.into_router(Arc::clone(state), &state.authorizer))
        .fold(Router::new(), Router::merge)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

pub fn describe_operations() -> impl Iterator<Item = Operation> {
    list_endpoints().map(|(tag, endpoint)| endpoint.into_operation().with_tag(tag))
}
