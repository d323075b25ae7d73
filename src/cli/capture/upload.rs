//! Uploads records to a running service, and retries after transient errors.

use std::mem;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use backon::{BlockingRetryable, ConstantBuilder};
use serde_json::Value;
use ureq::http::StatusCode;

use crate::cli::service_client::ServiceClient;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

struct UploadError {
    source: Error,
    is_transient: bool,
}

/// Posts an empty batch without retrying, so that a wrong URL or token fails immediately.
pub fn check_connection(client: &ServiceClient) -> Result<()> {
    upload_records(client, &[]).map_err(|error| error.source)
}

/// Retries without limit while the service is unreachable or overloaded.
pub fn upload_with_retry(client: &ServiceClient, json_lines: &[u8]) -> Result<()> {
    let mut is_first_failure = true;
    (|| upload_records(client, json_lines))
        .retry(ConstantBuilder::new().with_delay(RETRY_INTERVAL).without_max_times())
        .when(|error| error.is_transient)
        .notify(|error, delay| {
            if mem::take(&mut is_first_failure) {
                tracing::warn!("{:#}; trying again every {delay:?}", error.source);
            }
        })
        .call()
        .map_err(|error| error.source)
}

fn upload_records(client: &ServiceClient, json_lines: &[u8]) -> Result<(), UploadError> {
    let response = client
        .post_records(json_lines)
        .map_err(|source| UploadError { source, is_transient: true })?;
    let status = response.status();
    if status == StatusCode::NOT_FOUND {
        let source = anyhow!(
            "{}/v1/readings was not found; the service needs the ingest role, \
             and --url must have no path",
            client.base_url()
        );
        return Err(UploadError { source, is_transient: false });
    }
    let is_transient = status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    let receipt: Value = serde_json::from_str(response.body()).unwrap_or_default();
    let Some(rejected_count) = receipt["rejected"].as_u64().filter(|_| !is_transient) else {
        let source = client.build_status_error(status, response.body());
        return Err(UploadError { source, is_transient });
    };
    if let Some(reason) = receipt["rejections"][0]["reason"].as_str() {
        tracing::warn!("{rejected_count} readings were rejected: {reason}");
    }
    Ok(())
}
