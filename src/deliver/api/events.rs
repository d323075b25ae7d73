//! The site's event stream, and the response that every server-sent event (SSE) stream uses.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, interval_at};
use tokio_stream::{Stream, StreamExt};

use super::extract::Query;
use super::{Endpoint, State};
use crate::deliver::sse::EventTypeFilter;
use crate::deliver::state::DeliverState;
use crate::http::openapi::Operation;
use crate::http::{ApiError, ApiResult, DISABLE_PROXY_BUFFERING, TokenRole};
use crate::wire::Event;

pub const EVENT_STREAM: &str = "text/event-stream";

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// An empty SSE comment.
const KEEP_ALIVE_FRAME: Bytes = Bytes::from_static(b":\n\n");

pub fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Operation::new("followSite", "GET /v1/events", "Stream all new events.")
            .with_role(TokenRole::Viewer)
            .with_query::<EventsQuery>()
            .with_response::<Event>(EVENT_STREAM)
            .with_handler(stream_events),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EventsQuery {
    /// A comma-separated list of `position`, `zone` and `alert`. The default is all three.
    types: Option<String>,
}

async fn stream_events(state: State, Query(query): Query<EventsQuery>) -> ApiResult<Response> {
    let filter = query.types.as_deref().map_or(Some(EventTypeFilter::ALL), EventTypeFilter::parse);
    let filter = filter.ok_or_else(|| {
        let names = EventTypeFilter::NAMES.join(",");
        ApiError::bad_request(format!("`types` must be a subset of {names}"))
    })?;
    let chunks = state.broadcaster.subscribe(filter).ok_or_else(ApiError::service_stopping)?;
    build_sse_response(&state, chunks)
}

/// Streams `frames` with keep-alives, and counts the stream against `deliver.max_streams`.
pub fn build_sse_response(
    state: &DeliverState,
    frames: impl Stream<Item = Bytes> + Send + 'static,
) -> ApiResult<Response> {
    let permit = state.broadcaster.try_acquire_permit().ok_or_else(|| {
        let max_streams = state.config.max_streams;
        ApiError::unavailable(format!(
            "too many open streams: deliver.max_streams is {max_streams}"
        ))
    })?;
    let keep_alive_timer = interval_at(Instant::now() + KEEP_ALIVE_INTERVAL, KEEP_ALIVE_INTERVAL);
    let frames =
        frames.timeout_repeating(keep_alive_timer).map(|frame| frame.unwrap_or(KEEP_ALIVE_FRAME));
    // The first keep-alive confirms the subscription to the client.
    let frames = tokio_stream::once(KEEP_ALIVE_FRAME).chain(frames).map(move |frame| {
        // Moves the permit into the stream, so that it is released when the stream is dropped.
        let _permit = &permit;
        Ok::<_, Infallible>(frame)
    });
    let headers = [(header::CONTENT_TYPE, EVENT_STREAM), DISABLE_PROXY_BUFFERING];
    Ok((headers, Body::from_stream(frames)).into_response())
}
