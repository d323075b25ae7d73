//! An HTTP server that verifies and records webhook requests.

use std::future::IntoFuture;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use itertools::Itertools;
use serde_json::Value;
use sha2::Sha256;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

const SIGNING_KEY: &[u8] = b"the key that signs each webhook";
const SECRET_VARIABLE: &str = "HOOK_SECRET";
const MAX_TIMESTAMP_AGE_S: u64 = 300;

/// Passes the signing key to `command` through its environment, and disables HTTP proxies.
pub fn set_webhook_secret(command: &mut Command) -> &mut Command {
    let secret = format!("whsec_{}", STANDARD.encode(SIGNING_KEY));
    command.env(SECRET_VARIABLE, secret).env("NO_PROXY", "*")
}

#[derive(Clone, Debug)]
pub struct WebhookRequest {
    /// The `webhook-id` header.
    pub id: String,
    pub headers: HeaderMap,
    pub body: Value,
}

/// Chooses the status code for a request with a valid signature.
type Responder = Box<dyn FnMut(&WebhookRequest) -> u16 + Send>;

pub struct WebhookReceiver {
    pub port: u16,
    responder: Arc<Mutex<Responder>>,
    accepted_requests: Arc<Mutex<Vec<WebhookRequest>>>,
    runtime: Runtime,
}

impl WebhookReceiver {
    /// Starts a server that responds after `delay`: 204 if the signature is valid, otherwise 401.
    pub fn start(delay: Duration) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let receiver = Self {
            port: listener.local_addr().unwrap().port(),
            responder: Arc::new(Mutex::new(Box::new(|_: &WebhookRequest| 204))),
            accepted_requests: Arc::default(),
            runtime,
        };
        let responder = Arc::clone(&receiver.responder);
        let accepted_requests = Arc::clone(&receiver.accepted_requests);
        let handle_request = async move |headers: HeaderMap, body: String| {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let Some(request) = verify_request(headers, &body) else {
                return StatusCode::UNAUTHORIZED;
            };
            let status = StatusCode::from_u16(responder.lock().unwrap()(&request)).unwrap();
            if status.is_success() {
                accepted_requests.lock().unwrap().push(request);
            }
            status
        };
        let router = Router::new().fallback(handle_request);
        receiver.runtime.spawn(axum::serve(listener, router).into_future());
        receiver
    }

    /// Returns the `[sinks.NAME]` table of a sink that delivers to this server.
    pub fn format_config(&self, name: &str) -> String {
        format!(
            "[sinks.{name}]\ntype = 'webhook'\nurl = 'http://127.0.0.1:{}/in?key=hunter2'\n\
             secret.env = '{SECRET_VARIABLE}'\n",
            self.port
        )
    }

    pub fn set_responder(&self, responder: impl FnMut(&WebhookRequest) -> u16 + Send + 'static) {
        *self.responder.lock().unwrap() = Box::new(responder);
    }

    /// Returns the requests that got a 2xx response, including redeliveries.
    pub fn get_accepted_requests(&self) -> Vec<WebhookRequest> {
        self.accepted_requests.lock().unwrap().clone()
    }

    /// Returns the bodies of the accepted requests, deduplicated by `webhook-id`.
    pub fn get_unique_bodies(&self) -> Vec<Value> {
        let requests = self.get_accepted_requests().into_iter();
        requests.unique_by(|request| request.id.clone()).map(|request| request.body).collect()
    }

    /// Returns the event in each of [`Self::get_unique_bodies`].
    pub fn get_unique_events(&self) -> Vec<Value> {
        self.get_unique_bodies().into_iter().map(|mut body| body["data"].take()).collect()
    }
}

/// Verifies the Standard Webhooks signature and timestamp, and parses `body`.
fn verify_request(headers: HeaderMap, body: &str) -> Option<WebhookRequest> {
    let get_header = |name: &str| headers.get(format!("webhook-{name}"))?.to_str().ok();
    let id = get_header("id")?.to_owned();
    let timestamp = get_header("timestamp")?;
    let signature = STANDARD.decode(get_header("signature")?.strip_prefix("v1,")?).ok()?;
    let hmac = Hmac::<Sha256>::new_from_slice(SIGNING_KEY).unwrap();
    hmac.chain_update(format!("{id}.{timestamp}.{body}")).verify_slice(&signature).ok()?;
    let age_s = timestamp.parse::<i64>().ok()?.abs_diff(jiff::Timestamp::now().as_second());
    let body = serde_json::from_str(body).ok()?;
    (age_s < MAX_TIMESTAMP_AGE_S).then_some(WebhookRequest { id, headers, body })
}
