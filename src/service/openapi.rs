//! Composes the OpenAPI document from the operations that each role declares.

use serde_json::Value;

use crate::{deliver, http, ingest};

/// Covers every role, regardless of which ones an instance runs.
pub fn build_openapi_document() -> Value {
    let operations = deliver::describe_operations()
        .chain(ingest::describe_operations())
        .chain(http::describe_probes());
    http::openapi::build_document(operations)
}
