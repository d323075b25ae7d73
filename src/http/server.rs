//! Accepts connections, over TLS if a certificate is configured, and limits their number and time.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{HeaderName, Request, StatusCode, header};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt::set_tcp_user_timeout;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{ApiError, ReloadingAcceptor};
use crate::config::http::HttpConfig;

/// The header of a streamed response, which makes nginx forward each chunk at once.
pub const DISABLE_PROXY_BUFFERING: (HeaderName, &str) =
    (HeaderName::from_static("x-accel-buffering"), "no");

/// Connections beyond `http.max_connections` that get a 503. Further ones are closed at once.
const MAX_OVERFLOW_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// The time for a handler, in addition to `http.timeout_seconds` for reading the body.
const HANDLER_TIMEOUT: Duration = Duration::from_secs(60);
/// A client that accepts none of the data queued for it for this long is disconnected.
const TCP_USER_TIMEOUT_MS: u32 = 300_000;
/// `accept` fails without blocking for as long as the process is out of file descriptors.
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The returned future serves until the sender of `shutdown` is dropped, and then lets requests in
/// progress finish.
pub fn serve_connections(
    listener: TcpListener,
    routes: Router,
    config: &HttpConfig,
    mut shutdown: oneshot::Receiver<()>,
) -> Result<impl Future<Output = ()> + use<>> {
    raise_open_file_limit();
    let mut tls = ReloadingAcceptor::from_config(config)?;
    let overflow_routes = Router::new().fallback(async || {
        ApiError::unavailable("http.max_connections is reached; retry later")
            .with_header(header::CONNECTION, "close")
    });
    let pools = [
        (Arc::new(Semaphore::new(config.max_connections as usize)), add_fallbacks(routes)),
        (Arc::new(Semaphore::new(MAX_OVERFLOW_CONNECTIONS)), overflow_routes),
    ];
    let client_timeout = config.timeout();
    Ok(async move {
        let connections = GracefulShutdown::new();
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = &mut shutdown => break,
            };
            let Ok((stream, peer)) =
                accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
            else {
                sleep(ACCEPT_RETRY_INTERVAL).await;
                continue;
            };
            let admission = pools.iter().find_map(|(permits, routes)| {
                Some((Arc::clone(permits).try_acquire_owned().ok()?, routes.clone()))
            });
            let Some((permit, routes)) = admission else { continue };
            let watcher = connections.watcher();
            let connection = Connection { peer, routes, client_timeout, watcher };
            let acceptor = tls.as_mut().map(ReloadingAcceptor::get_acceptor);
            tokio::spawn(async move {
                if let Err(error) = connection.serve_stream(stream, acceptor).await {
                    tracing::debug!("connection from {peer} failed: {error:#}");
                }
                drop(permit);
            });
        }
        drop(listener);
        connections.shutdown().await;
    })
}

/// Gives 404 and 405 responses a JSON body.
fn add_fallbacks(routes: Router) -> Router {
    let unknown_route = async || {
        ApiError::not_found(
            "this instance has no such route; `rssentry schema openapi` lists those of all roles",
        )
    };
    let wrong_method = async || {
        ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not support the method")
    };
    routes.fallback(unknown_route).method_not_allowed_fallback(wrong_method)
}

/// The usual soft limit of 1,024 exists for `select`, and is below `http.max_connections`.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

struct Connection {
    peer: SocketAddr,
    routes: Router,
    client_timeout: Duration,
    watcher: Watcher,
}

impl Connection {
    async fn serve_stream(self, stream: TcpStream, acceptor: Option<TlsAcceptor>) -> Result<()> {
        stream.set_nodelay(true)?;
        set_tcp_user_timeout(&stream, TCP_USER_TIMEOUT_MS)?;
        let Some(acceptor) = acceptor else { return self.serve_requests(stream).await };
        let stream = timeout(self.client_timeout, acceptor.accept(stream)).await??;
        self.serve_requests(stream).await
    }

    async fn serve_requests(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<()> {
        let Self { peer, routes, client_timeout, watcher } = self;
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            let response = timeout(client_timeout + HANDLER_TIMEOUT, routes.call(request));
            let on_timeout = |_| {
                Ok(ApiError::new(StatusCode::REQUEST_TIMEOUT, "request timed out").into_response())
            };
            async move { response.await.unwrap_or_else(on_timeout) }
        });
        // The header timeout also runs between requests, so it closes idle connections.
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(client_timeout)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        Ok(watcher.watch(connection).await?)
    }
}
