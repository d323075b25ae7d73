//! The `locate` role without Kafka: one thread runs the engine and the AP monitor. It receives
//! requests from `ingest` over a queue, and passes its output directly to `deliver`.

mod compaction;
mod state_file;

use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use self::compaction::Compactor;
use self::state_file::MonitorStateFile;
use super::corrupt_state::discard_if_corrupt;
use super::engine_driver::{DrainedOutput, EngineDriver};
use super::monitor_driver::{MonitorDriver, MonitorGauges};
use super::panic_guard::EnginePanic;
use crate::deliver::EngineCommitter;
use crate::engine::{Source, WallTime};
use crate::role::RoleContext;
use crate::runtime::{Runtime, get_wall_time};
use crate::telemetry::{Heartbeat, StorageFile};
use crate::wire::{Alert, Event, Receipt};

const MAX_QUEUED_REQUESTS: usize = 32;
/// A batch of requests is committed in parts of about this size, which bounds its output's memory.
const MAX_BYTES_PER_COMMIT: usize = 1 << 20;
/// How often the watermark advances while no request arrives.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);

pub struct LocateRequest {
    /// Records as JSON Lines.
    pub body: Bytes,
    pub received_at: WallTime,
    /// Receives the receipt after the request's output has been committed, or `None` if that failed.
    pub receipt_sender: oneshot::Sender<Option<Receipt>>,
}

/// The engine's input queue. It closes when the service stops.
pub type RequestSender = mpsc::Sender<LocateRequest>;

pub fn start(context: &mut RoleContext, committer: EngineCommitter) -> Result<RequestSender> {
    let (sender, queue) = mpsc::channel(MAX_QUEUED_REQUESTS);
    let heartbeat = context.runtime.health.register_heartbeat();
    let gauges = MonitorGauges::register(&context.runtime.metrics)?;
    let state_file = MonitorStateFile::new(&context.state_dir);
    context.spawn(move |runtime| {
        Worker::restore(runtime, &gauges, committer, state_file)?.run(queue, &heartbeat)
    });
    Ok(sender)
}

struct Worker<'a> {
    runtime: &'a Runtime,
    engine: EngineDriver<'a>,
    monitor: MonitorDriver<'a>,
    committer: EngineCommitter,
    compactor: Compactor,
    state_file: MonitorStateFile,
    /// The AP monitor's alerts that the event log may not have yet.
    uncommitted_alerts: Vec<Alert>,
}

impl<'a> Worker<'a> {
    /// Restores the phones and the AP monitor, and publishes the alerts that a crash left unpublished.
    fn restore(
        runtime: &'a Runtime,
        gauges: &'a MonitorGauges,
        mut committer: EngineCommitter,
        state_file: MonitorStateFile,
    ) -> Result<Self> {
        let mut engine = EngineDriver::new(runtime);
        restore_engine(&mut engine, &committer, runtime)?;
        committer.reconcile_history(engine.build_open_events())?;
        let stored = state_file.read(&runtime.metrics)?;
        let monitor = MonitorDriver::new(runtime, gauges, stored.checkpoint.as_deref())?;
        let mut worker = Self {
            runtime,
            engine,
            monitor,
            committer,
            compactor: Compactor::default(),
            state_file,
            uncommitted_alerts: Vec::new(),
        };
        worker.commit_monitor(stored.unpublished_alerts)?;
        Ok(worker)
    }

    /// Blocks until the service is stopping and every queued request has been answered.
    fn run(
        mut self,
        mut queue: mpsc::Receiver<LocateRequest>,
        heartbeat: &Heartbeat,
    ) -> Result<()> {
        let mut requests = Vec::new();
        loop {
            if self.committer.is_committed() {
                heartbeat.report_ready();
            } else {
                heartbeat.report_waiting("a successful write to journal.sqlite");
            }
            if self.runtime.is_stopping() {
                queue.close();
            }
            let poll_started_at = get_wall_time();
            let received_count = Handle::current().block_on(async {
                timeout(IDLE_INTERVAL, queue.recv_many(&mut requests, MAX_QUEUED_REQUESTS)).await
            });
            let is_closed_and_empty = received_count == Ok(0);
            if is_closed_and_empty {
                break;
            }
            // The queue is FIFO, so everything older than the last request is in this batch.
            let watermark = requests.last().map_or(poll_started_at, |request| request.received_at);
            self.process_batch(&mut requests, watermark)?;
        }
        self.commit_engine()?.ok();
        let checkpoint = self.monitor.take_checkpoint();
        self.write_monitor_state(&checkpoint);
        Ok(())
    }

    /// Answers and removes all `requests`.
    fn process_batch(
        &mut self,
        requests: &mut Vec<LocateRequest>,
        watermark: WallTime,
    ) -> Result<()> {
        let receipts = self.commit_requests(requests, watermark)?;
        let is_committed = self.committer.is_committed();
        for (request, receipt) in requests.drain(..).zip(receipts) {
            let latency_ms = get_wall_time().0 - request.received_at.0;
            self.runtime.metrics.latency.observe(latency_ms as f64 / 1000.0);
            // This fails only if the client has disconnected.
            request.receipt_sender.send(receipt.filter(|_| is_committed)).ok();
        }
        if is_committed
            && let Err(error) = self.compactor.advance_compaction(&mut self.engine, &self.committer)
        {
            tracing::debug!("cannot compact the phone states, will retry: {error:#}");
        }
        let alerts = self.monitor.advance_watermark(watermark);
        self.commit_monitor(alerts)
    }

    /// Returns each request's receipt, or `None` if the committer had no capacity for it.
    fn commit_requests(
        &mut self,
        requests: &[LocateRequest],
        watermark: WallTime,
    ) -> Result<Vec<Option<Receipt>>> {
        let mut receipts = Vec::with_capacity(requests.len());
        loop {
            let committed_count = receipts.len();
            let mut byte_count = 0;
            while byte_count < MAX_BYTES_PER_COMMIT
                && let Some(request) = requests.get(receipts.len())
            {
                byte_count += request.body.len();
                receipts.push(self.committer.has_capacity().then(|| self.process_request(request)));
            }
            let is_last_commit = receipts.len() == requests.len();
            if is_last_commit {
                self.engine.advance_watermark(watermark);
            }
            match self.commit_engine()? {
                Ok(()) if is_last_commit => return Ok(receipts),
                Ok(()) => {}
                Err(EnginePanic) => receipts.truncate(committed_count),
            }
        }
    }

    fn process_request(
        &mut self,
        LocateRequest { body, received_at, .. }: &LocateRequest,
    ) -> Receipt {
        Receipt::process_lines(body, |line: &[u8]| {
            self.engine.process_record(line, Source::default(), *received_at, |_| true).map(drop)
        })
    }

    /// Commits the engine's events and state changes, and passes its AP statistics to the monitor.
    /// If the engine has panicked, replaces it with one that continues from the previous commit.
    fn commit_engine(&mut self) -> Result<Result<(), EnginePanic>> {
        let Ok(DrainedOutput { events, state_changes, erasures, ap_stats }) = self.engine.drain()
        else {
            self.compactor = Compactor::default();
            restore_engine(&mut self.engine, &self.committer, self.runtime)?;
            return Ok(Err(EnginePanic));
        };
        self.committer.erase_phones(erasures.phone_ids, erasures.until_ms);
        self.committer.commit_output(events, state_changes)?;
        ap_stats.for_each(|stats| self.monitor.add_stats(stats));
        self.engine.stage_metrics();
        self.engine.publish_metrics();
        Ok(Ok(()))
    }

    /// Publishes `alerts` at least once, with the state file as an outbox. Only a crash between
    /// publishing and clearing the outbox repeats an alert, and the duplicate is identical.
    fn commit_monitor(&mut self, alerts: Vec<Alert>) -> Result<()> {
        if let Some(checkpoint) = self.monitor.take_checkpoint_if_due(&alerts) {
            if !alerts.is_empty() {
                let uncommitted_alerts = [&self.uncommitted_alerts[..], &alerts].concat();
                let result = self.state_file.write(&checkpoint, &uncommitted_alerts);
                self.runtime.storage.record_write(StorageFile::MonitorState, result);
                self.uncommitted_alerts = uncommitted_alerts;
                self.committer
                    .commit_output(alerts.into_iter().map(Event::from).collect(), Vec::new())?;
            }
            self.write_monitor_state(&checkpoint);
        }
        if self.monitor.is_status_due() {
            let result = self.monitor.publish_status_if_due();
            self.runtime.storage.record_write(StorageFile::SharedStore, result);
        }
        Ok(())
    }

    fn write_monitor_state(&mut self, checkpoint: &[u8]) {
        if self.committer.is_committed() {
            self.uncommitted_alerts.clear();
        }
        let result = self.state_file.write(checkpoint, &self.uncommitted_alerts);
        if self.runtime.storage.record_write(StorageFile::MonitorState, result).is_none() {
            self.monitor.schedule_checkpoint();
        }
    }
}

/// Replaces `engine` by one with the committed state. The old one is dropped first, to save memory.
fn restore_engine<'a>(
    engine: &mut EngineDriver<'a>,
    committer: &EngineCommitter,
    runtime: &'a Runtime,
) -> Result<()> {
    loop {
        *engine = EngineDriver::new(runtime);
        let phones = committer.read_phone_states()?;
        for error in phones.errors {
            discard_if_corrupt(error, "some phones", &runtime.metrics)?;
        }
        match engine.restore_states(phones.states) {
            Err(error) if error.is::<EnginePanic>() => {}
            result => return result,
        }
    }
}
