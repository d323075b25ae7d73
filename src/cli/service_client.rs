//! The HTTP client with which commands call a running service.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use clap::Args;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode, Uri, header};
use ureq::{Agent, Body};

use super::args::ConfigArgs;
use crate::config::Config;
use crate::http::client::{build_agent_config, to_local_address};
use crate::runtime::Secret;

/// Longer than the service's own request timeout, so only a dead connection reaches it.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(100);

#[derive(Args)]
#[command(next_help_heading = "Service connection")]
pub struct ConnectionArgs {
    /// Base URL of the service [default: from the config, otherwise http://127.0.0.1:8470]
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub url: Option<String>,
    /// CA certificate (PEM) to verify the service with [default: the system's trust store]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// File with the service's API token [default: api.token in the data directory]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    pub config: ConfigArgs,
}

impl ConnectionArgs {
    pub fn create_client(&self) -> Result<ServiceClient> {
        let config = self.config.load_config()?;
        let local_url = format!("{}://{}", config.http.scheme(), to_local_address(config.listen));
        let token_file = self.token_file.clone().or(find_token_file(&config)?);
        let base_url = self.url.as_deref().unwrap_or(&local_url);
        ServiceClient::new(base_url, self.ca_file.as_deref(), token_file.as_deref())
    }
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    let is_http = |url: Uri| matches!(url.scheme_str(), Some("http" | "https"));
    text.parse().is_ok_and(is_http).then(|| text.into()).ok_or("expected https://HOST:PORT")
}

/// Returns the path of the API token in the data directory, if that file exists.
fn find_token_file(config: &Config) -> Result<Option<PathBuf>> {
    Ok(Some(config.token_file()?).filter(|file| file.exists()))
}

pub struct ServiceClient {
    agent: Agent,
    base_url: String,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
}

impl ServiceClient {
    pub fn new(base_url: &str, ca_file: Option<&Path>, token_file: Option<&Path>) -> Result<Self> {
        Ok(Self {
            agent: build_agent_config(ca_file)?.proxy(None).build().into(),
            base_url: base_url.trim_end_matches('/').into(),
            token: token_file.map(Secret::read).transpose()?,
            token_file: token_file.map(PathBuf::from),
        })
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// An HTTP error status is returned as a response, not as an error.
    pub fn send_request(&self, method: Method, path: &str, body: &[u8]) -> Result<Response<Body>> {
        // The response to a GET may be an endless stream.
        let timeout = (method != Method::GET).then_some(RESPONSE_TIMEOUT);
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base_url));
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.to_text()));
        }
        let request = self.agent.configure_request(request.body(body)?).timeout_global(timeout);
        self.agent
            .run(request.build())
            .with_context(|| format!("cannot reach {}; is `rssentry run` running?", self.base_url))
    }

    /// Calls a route of the `deliver` role, and fails unless the response has a success status.
    pub fn send_checked_request(&self, method: Method, path: &str, body: &[u8]) -> Result<Body> {
        let (head, mut body) = self.send_request(method, path, body)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(self.build_status_error(head.status, &body.read_to_string()?))
    }

    pub fn request_json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &[u8],
    ) -> Result<T> {
        let reader = self.send_checked_request(method, path, body)?.into_reader();
        serde_json::from_reader(BufReader::new(reader))
            .with_context(|| format!("invalid response from {}{path}", self.base_url))
    }

    /// Describes an error response. For 401, it says which token was sent and how to choose another.
    pub fn build_status_error(&self, status: StatusCode, body: &str) -> Error {
        if status == StatusCode::UNAUTHORIZED {
            let cause = match &self.token_file {
                Some(file) => format!("it rejected the token in {}", file.display()),
                None => format!("the data directory has no {}", Config::TOKEN_FILE),
            };
            return anyhow!(
                "the service responded with {status}: {cause}; \
                 pass the service's --config or --data-dir, or --token-file"
            );
        }
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        anyhow!("the service responded with {status}: {}", json["error"].as_str().unwrap_or(body))
    }

    /// Posts records to `/v1/readings`, and reads the whole response.
    pub fn post_records(&self, json_lines: &[u8]) -> Result<Response<String>> {
        let (head, mut body) =
            self.send_request(Method::POST, "/v1/readings", json_lines)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_string()?))
    }
}
