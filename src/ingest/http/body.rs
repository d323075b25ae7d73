//! Reads and decompresses a request body within the size and memory limits.

use std::io::Read;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use flate2::read::MultiGzDecoder;
use tokio::task::block_in_place;
use tokio_stream::StreamExt;

use super::limiter::RequestPermit;
use crate::ingest::IngestError;

/// Applies both before and after decompression.
const MAX_BODY_MIB: usize = 16;
/// The limits are checked after each chunk of this size.
const DECOMPRESSION_CHUNK_BYTES: u64 = 64 << 10;

pub async fn read_body(body: Body, permit: &mut RequestPermit) -> Result<Vec<u8>, IngestError> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| IngestError::Malformed("truncated request body".into()))?;
        check_body_size(bytes.len() + chunk.len())?;
        permit.reserve_bytes(chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Decodes `body` according to the `Content-Encoding` in `headers`.
pub fn decompress_body(
    body: Vec<u8>,
    headers: &HeaderMap,
    permit: &mut RequestPermit,
) -> Result<Vec<u8>, IngestError> {
    let encoding = headers.get(header::CONTENT_ENCODING);
    match encoding.map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
        None | Some(b"identity") => Ok(body),
        Some(b"gzip") => block_in_place(|| decompress_gzip(&body, permit)),
        Some(_) => Err(IngestError::UnsupportedEncoding),
    }
}

fn decompress_gzip(compressed: &[u8], permit: &mut RequestPermit) -> Result<Vec<u8>, IngestError> {
    let mut decoder = MultiGzDecoder::new(compressed);
    let mut bytes = Vec::new();
    loop {
        let chunk_bytes = (decoder.by_ref().take(DECOMPRESSION_CHUNK_BYTES))
            .read_to_end(&mut bytes)
            .map_err(|error| IngestError::Malformed(format!("invalid gzip body: {error}")))?;
        if chunk_bytes == 0 {
            return Ok(bytes);
        }
        check_body_size(bytes.len())?;
        permit.reserve_bytes(chunk_bytes)?;
    }
}

fn check_body_size(byte_count: usize) -> Result<(), IngestError> {
    if byte_count > MAX_BODY_MIB << 20 {
        return Err(IngestError::BodyTooLarge { max_mib: MAX_BODY_MIB });
    }
    Ok(())
}
