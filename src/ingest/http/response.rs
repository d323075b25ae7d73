//! Converts the result of a feed request to the HTTP response that its client expects.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::http::ApiError;
use crate::ingest::IngestError;
use crate::wire::Receipt;

const RETRY_AFTER_S: &str = "1";

impl From<IngestError> for ApiError {
    fn from(error: IngestError) -> Self {
        let api_error = Self::new(get_status_code(&error), error.to_string());
        match error {
            IngestError::Throttled(_) | IngestError::Unavailable(_) => {
                api_error.with_header(header::RETRY_AFTER, RETRY_AFTER_S)
            }
            _ => api_error,
        }
    }
}

fn get_status_code(error: &IngestError) -> StatusCode {
    match error {
        IngestError::Unauthorized(_) => StatusCode::UNAUTHORIZED,
        IngestError::Malformed(_) => StatusCode::BAD_REQUEST,
        IngestError::UnsupportedEncoding => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        IngestError::BodyTooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
        IngestError::BodyTimeout => StatusCode::REQUEST_TIMEOUT,
        IngestError::Throttled(_) => StatusCode::TOO_MANY_REQUESTS,
        IngestError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// Returns the whole receipt, with status 400 if every record was rejected.
pub fn to_receipt_response(result: Result<Receipt, IngestError>) -> Response {
    match result {
        Ok(receipt) if receipt.accepted == 0 && receipt.rejected > 0 => {
            (StatusCode::BAD_REQUEST, Json(receipt)).into_response()
        }
        Ok(receipt) => Json(receipt).into_response(),
        Err(error) => ApiError::from(error).into_response(),
    }
}

/// Returns only the counts, since the rejections' line numbers do not refer to the vendor's body.
pub fn to_vendor_response(result: Result<Receipt, IngestError>) -> Response {
    match result {
        Ok(Receipt { accepted, rejected, .. }) => {
            Json(json!({ "accepted": accepted, "rejected": rejected })).into_response()
        }
        Err(error) => ApiError::from(error).into_response(),
    }
}

/// Returns FIND3's `message` and `success`, for errors too.
pub fn to_find3_response(result: Result<Receipt, IngestError>) -> Response {
    let (status, success, message) = match result {
        Ok(Receipt { accepted: 0, rejections, .. }) if !rejections.is_empty() => {
            (StatusCode::OK, false, rejections[0].reason.clone())
        }
        Ok(receipt) => (StatusCode::OK, true, format!("accepted {} records", receipt.accepted)),
        Err(error) => (get_status_code(&error), false, error.to_string()),
    };
    (status, Json(json!({ "message": message, "success": success }))).into_response()
}
