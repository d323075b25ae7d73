//! The POST handler that all HTTP feeds share: rate-limit, read the body, parse and write.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use tokio::time::timeout;

use super::body::{decompress_body, read_body};
use super::limiter::ClientLimiter;
use crate::config::Config;
use crate::ingest::blocking::block_if_large;
use crate::ingest::feed::Feed;
use crate::ingest::{IngestError, RecordBatch};
use crate::runtime::get_wall_time;
use crate::wire::{Millis, Receipt};

/// The limits that apply across all HTTP feeds.
pub struct FeedRouteState {
    limiter: Arc<ClientLimiter>,
    body_timeout: Duration,
}

struct FeedHandler<P> {
    state: Arc<FeedRouteState>,
    feed: Feed,
    parse_body: P,
}

impl FeedRouteState {
    pub fn new(config: &Config) -> Self {
        Self {
            limiter: Arc::new(ClientLimiter::new(config.feeds.max_requests_per_second)),
            body_timeout: config.http.timeout(),
        }
    }

    /// `parse_body` receives the request's headers, its decompressed body and its arrival time.
    pub fn build_post_route<P>(
        self: &Arc<Self>,
        feed: Feed,
        parse_body: P,
        to_response: fn(Result<Receipt, IngestError>) -> Response,
    ) -> MethodRouter
    where
        P: Fn(&HeaderMap, &[u8], Millis) -> Result<RecordBatch, IngestError>,
        P: Send + Sync + 'static,
    {
        let handler = Arc::new(FeedHandler { state: Arc::clone(self), feed, parse_body });
        post(async move |ConnectInfo(client): ConnectInfo<SocketAddr>, request: Request| {
            // A spawned task survives the client's disconnect. Cancelling it between the write and
            // the deduplicator's commit would let a retry be written a second time.
            let task = tokio::spawn(async move {
                let result = handler.handle_request(client.ip(), request).await;
                result.inspect_err(|error| handler.feed.report_error(error, 1, Some(client.ip())))
            });
            to_response(task.await.unwrap_or_else(|_| Err(IngestError::stopping())))
        })
    }
}

impl<P> FeedHandler<P>
where
    P: Fn(&HeaderMap, &[u8], Millis) -> Result<RecordBatch, IngestError>,
{
    async fn handle_request(
        &self,
        client: IpAddr,
        request: Request,
    ) -> Result<Receipt, IngestError> {
        let received_ms = get_wall_time().0;
        let (parts, body) = request.into_parts();
        let mut permit = self.state.limiter.admit_request(client, received_ms)?;
        let body = timeout(self.state.body_timeout, read_body(body, &mut permit))
            .await
            .map_err(|_| IngestError::BodyTimeout)??;
        let body = decompress_body(body, &parts.headers, &mut permit)?;
        let pending_batch = block_if_large(&body, |body| {
            self.feed.admit_batch(body, (self.parse_body)(&parts.headers, body, received_ms)?)
        })?;
        // The write may wait for seconds, and no longer needs the body.
        drop(body);
        self.feed.write_batches(Vec::from_iter(pending_batch)).await
    }
}
