//! `/healthz`, `/readyz` and `/metrics`. They expose no data about any phone, so need no token.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

use super::openapi::{Operation, TEXT};
use super::{ApiError, ApiResult};
use crate::runtime::Runtime;

pub fn build_probe_routes(runtime: &Arc<Runtime>) -> Router {
    Router::new()
        .route("/healthz", get(check_liveness))
        .route("/readyz", get(check_readiness))
        .route("/metrics", get(get_metrics))
        .with_state(Arc::clone(runtime))
}

pub fn describe_probes() -> [Operation; 3] {
    let operations = [
        Operation::new("checkLiveness", "GET /healthz", "Check that no worker has stalled."),
        Operation::new("checkReadiness", "GET /readyz", "Check that the service is ready."),
        Operation::new("getMetrics", "GET /metrics", "Get the Prometheus metrics."),
    ];
    operations.map(|operation| operation.with_tag("Probes").with_response::<String>(TEXT))
}

/// A restart would not repair a file, and the service still locates phones, so that is no failure.
fn describe_storage(runtime: &Runtime) -> String {
    match &runtime.storage.list_failing_names()[..] {
        [] => "ok\n".into(),
        names => format!("degraded: cannot write {}\n", names.join(", ")),
    }
}

async fn check_liveness(State(runtime): State<Arc<Runtime>>) -> ApiResult<String> {
    if runtime.health.is_live(Instant::now()) {
        Ok(describe_storage(&runtime))
    } else {
        Err(ApiError::unavailable("a worker has stalled"))
    }
}

async fn check_readiness(State(runtime): State<Arc<Runtime>>) -> ApiResult<String> {
    match runtime.health.find_pending_dependency() {
        _ if runtime.is_stopping() => Err(ApiError::service_stopping()),
        Some(dependency) => Err(ApiError::unavailable(format!("waiting for {dependency}"))),
        None => Ok(describe_storage(&runtime)),
    }
}

async fn get_metrics(State(runtime): State<Arc<Runtime>>) -> ApiResult<impl IntoResponse> {
    let text = runtime.metrics.render_text().map_err(anyhow::Error::from)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
