//! Posts JSON for the HTTP sinks, and classifies the response.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ureq::http::response::Parts;
use ureq::http::{HeaderValue, StatusCode, Uri, header};
use ureq::{Agent, Error, Timeout};

use super::{IO_TIMEOUT, SendOutcome};
use crate::config::sinks::SinkConfig;
use crate::http::{client, proxy};

/// The minimum that Standard Webhooks recommends.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
const MAX_RESPONSE_BODY_BYTES: u64 = 64 << 10;
const BUFFER_BYTES: usize = 16 << 10;

pub struct HttpEndpoint {
    agent: Agent,
    uri: Uri,
    authorization: Option<HeaderValue>,
}

impl HttpEndpoint {
    pub fn new(sink: &SinkConfig, uri: Uri) -> Result<Self> {
        let config = client::build_agent_config(sink.ca_file.as_deref())?
            .proxy(proxy::select_proxy(&uri)?)
            .timeout_resolve(Some(IO_TIMEOUT))
            .timeout_connect(Some(IO_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT))
            .max_idle_connections(sink.connections())
            .max_idle_connections_per_host(sink.connections())
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .max_response_header_size(BUFFER_BYTES);
        let authorization = sink.authorization.as_ref().map(|source| {
            let value = source.read("authorization")?.parse().ok();
            value.context("`authorization` is not a valid HTTP header value")
        });
        Ok(Self { agent: config.build().into(), uri, authorization: authorization.transpose()? })
    }

    /// A failure's cause never quotes the URL or the response body, since either may hold a secret.
    pub fn post_json(&self, headers: &[(&str, &str)], json: &str) -> SendOutcome {
        let mut request = self.agent.post(&self.uri).content_type("application/json");
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        if let Some(value) = &self.authorization {
            request = request.header(header::AUTHORIZATION, value);
        }
        let (parts, body) = match request.send(json) {
            Ok(response) => response.into_parts(),
            Err(error) => return classify_error(error),
        };
        // The body is drained only so that the connection can be reused.
        io::copy(&mut body.into_reader().take(MAX_RESPONSE_BODY_BYTES), &mut io::sink()).ok();
        classify_response(&parts)
    }
}

fn classify_response(response: &Parts) -> SendOutcome {
    if response.status.is_success() {
        return SendOutcome::Delivered;
    }
    let cause = format!("HTTP status {}", response.status);
    let retry_after_s = (response.headers.get(header::RETRY_AFTER))
        .and_then(|value| value.to_str().ok()?.parse().ok());
    if retry_after_s.is_some() || response.status == StatusCode::TOO_MANY_REQUESTS {
        let retry_after = Duration::from_secs(retry_after_s.unwrap_or(0)).min(MAX_RETRY_AFTER);
        return SendOutcome::Unavailable { cause, retry_after };
    }
    let is_permanent = matches!(response.status.as_u16(), 400 | 409 | 413 | 422);
    SendOutcome::Rejected { cause, is_permanent }
}

/// A failure after the request was sent is a rejection, because the receiver's handler may hang or
/// crash on one particular message.
fn classify_error(error: Error) -> SendOutcome {
    let is_after_send = match &error {
        Error::BadUri(_) => return SendOutcome::unavailable(anyhow!("`url` is invalid")),
        Error::Timeout(step) => !matches!(step, Timeout::Resolve | Timeout::Connect),
        Error::Io(error) => {
            matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
        }
        _ => false,
    };
    if is_after_send {
        SendOutcome::Rejected { cause: error.to_string(), is_permanent: false }
    } else {
        SendOutcome::unavailable(error)
    }
}
