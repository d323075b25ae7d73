//! `GET /v1/phones/{phone}/readings`: streams one phone's records as they arrive, for a survey.

mod kafka;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::interval;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use self::kafka::InputTail;
use super::blocking::block_if_large;
use super::{IngestError, RecordBatch};
use crate::deliver::{AuditAction, AuditLog};
use crate::http::{ApiResult, Caller, DISABLE_PROXY_BUFFERING};
use crate::kafka::Cluster;
use crate::role::RoleContext;
use crate::runtime::Runtime;
use crate::sync::lock;
use crate::wire::{FIND3_PHONE_PREFIX, Receipt, Record};

const MAX_TAPS: usize = 32;
/// A client that lags by this many records is disconnected, so that its stream never has gaps.
const MAX_BACKLOG_RECORDS: usize = 16_384;
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);

pub struct TapRegistry {
    runtime: Arc<Runtime>,
    cluster: Option<Arc<Cluster>>,
    audit_log: AuditLog,
    permits: Arc<Semaphore>,
    /// Empty on Kafka, where each tap consumes the input topics to see every producer's records.
    local_taps: Mutex<Vec<Tap>>,
}

/// One client's subscription to one phone.
struct Tap {
    /// The requested ID, and the two forms that the FIND3 feed gives it: prefixed and lowercase.
    phone_ids: [String; 3],
    line_sender: mpsc::Sender<Bytes>,
}

impl TapRegistry {
    pub fn new(context: &RoleContext) -> anyhow::Result<Self> {
        Ok(Self {
            runtime: Arc::clone(&context.runtime),
            cluster: context.cluster.clone(),
            audit_log: AuditLog::new(context),
            permits: Arc::new(Semaphore::new(MAX_TAPS)),
            local_taps: Mutex::default(),
        })
    }

    /// Sends each valid record in `json_lines` to the local taps of its phone.
    pub fn publish_lines(&self, json_lines: &[u8]) {
        if self.lock_open_taps().is_empty() {
            return;
        }
        let publish_line = |line: &[u8]| {
            let record = self.runtime.pseudonyms.decode_record(line)?;
            self.lock_open_taps().retain(|tap| tap.send_if_matching(&record));
            Ok(())
        };
        block_if_large(json_lines, |lines| Receipt::process_lines(lines, publish_line));
    }

    fn register_tap(&self, tap: Tap) -> Result<(), IngestError> {
        let Some(cluster) = &self.cluster else {
            self.lock_open_taps().push(tap);
            return Ok(());
        };
        let tail = block_in_place(|| InputTail::new(cluster)).map_err(|error| {
            IngestError::Unavailable(format!("cannot consume from Kafka ({error})"))
        })?;
        let runtime = Arc::clone(&self.runtime);
        spawn_blocking(move || tap.forward_kafka_records(&tail, &runtime));
        Ok(())
    }

    /// Locks `local_taps`, and removes those whose clients have disconnected.
    fn lock_open_taps(&self) -> MutexGuard<'_, Vec<Tap>> {
        let mut taps = lock(&self.local_taps);
        taps.retain(|tap| !tap.line_sender.is_closed());
        taps
    }
}

impl Tap {
    fn new(phone: String, line_sender: mpsc::Sender<Bytes>) -> Self {
        let phone_ids = [format!("{FIND3_PHONE_PREFIX}{phone}"), phone.to_lowercase(), phone];
        Self { phone_ids, line_sender }
    }

    /// Returns `false` if `record` matches but the client's backlog is full or closed.
    fn send_if_matching(&self, record: &Record<'_>) -> bool {
        if !self.phone_ids.iter().any(|id| record.phone() == Some(id)) {
            return true;
        }
        let mut batch = RecordBatch::default();
        batch.push_record(record);
        self.line_sender.try_send(batch.json_lines.into()).is_ok()
    }

    /// Blocks until the client disconnects or lags.
    fn forward_kafka_records(self, tail: &InputTail, runtime: &Runtime) {
        let forward_payload = |json: &[u8]| match runtime.pseudonyms.decode_record(json) {
            Ok(record) => self.send_if_matching(&record),
            Err(_) => true,
        };
        while !self.line_sender.is_closed() && tail.poll_payload(forward_payload).unwrap_or(true) {}
    }
}

pub fn build_routes(taps: Arc<TapRegistry>) -> Router {
    Router::new().route("/v1/phones/{phone}/readings", get(stream_readings)).with_state(taps)
}

async fn stream_readings(
    State(taps): State<Arc<TapRegistry>>,
    Extension(caller): Extension<Caller>,
    Path(phone): Path<String>,
) -> ApiResult<Response> {
    let permit = Arc::clone(&taps.permits).try_acquire_owned().map_err(|_| {
        IngestError::Unavailable(format!("the limit of {MAX_TAPS} open taps is reached"))
    })?;
    let runtime = Arc::clone(&taps.runtime);
    let phone = runtime.pseudonyms.pseudonymize_text(&phone).unwrap_or(phone);
    block_in_place(|| taps.audit_log.record_action(&caller, AuditAction::Tap, &phone))?;
    let (line_sender, line_receiver) = mpsc::channel(MAX_BACKLOG_RECORDS);
    taps.register_tap(Tap::new(phone, line_sender))?;

    // The first tick is immediate, so its keepalive confirms to the client that the tap is open.
    let lines = ReceiverStream::new(line_receiver).timeout_repeating(interval(KEEPALIVE_INTERVAL));
    let chunks = lines.map_while(move |line| {
        // Moves the permit into the closure, which lives as long as the response body.
        let _permit = &permit;
        let keepalive = || (!runtime.is_stopping()).then_some(Bytes::from_static(b"\n"));
        line.ok().or_else(keepalive).map(Ok::<_, Infallible>)
    });
    let headers = [(header::CONTENT_TYPE, "application/x-ndjson"), DISABLE_PROXY_BUFFERING];
    Ok((headers, Body::from_stream(chunks)).into_response())
}
