//! Broadcasts the site's events to server-sent event (SSE) subscribers.
//!
//! An event is serialized once, and only if a subscriber selected its type. Subscribers with the
//! same filter share a bounded channel of chunks. A slow subscriber lags and skips chunks, without
//! blocking the others.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Bytes;
use prometheus::{IntCounter, IntGauge};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, broadcast};
use tokio::time::sleep_until;
use tokio_stream::wrappers::BroadcastStream;
use tokio_stream::{Stream, StreamExt};

use crate::sync::lock;
use crate::telemetry::Metrics;
use crate::wire::Event;

const GAP_FRAME: Bytes =
    Bytes::from_static(b"event: gap\ndata: this subscriber was too slow, and missed events\n\n");
const CHUNK_BYTES: usize = 16 << 10;
const CHANNEL_CAPACITY_CHUNKS: usize = 4096;
/// Each chunk costs one system call per subscriber. To send fewer and larger chunks, a channel
/// delays its flush by [`FLUSH_DELAY_STEP`] for every this many subscribers.
const SUBSCRIBERS_PER_DELAY_STEP: usize = 4;
const FLUSH_DELAY_STEP: Duration = Duration::from_millis(1);
const MAX_FLUSH_DELAY: Duration = Duration::from_millis(250);

/// The total for all subscribers of one channel, so that they cannot starve the engine of CPU.
const MAX_BYTES_PER_SECOND: f64 = 200e6;
/// A system call costs about as much as writing this many bytes.
const MIN_WRITE_COST_BYTES: usize = 4096;
/// How far ahead of its time slot a write may run. It exceeds the timer's resolution, which would
/// otherwise waste most slots.
const BURST_ALLOWANCE: Duration = Duration::from_millis(2);

/// For each of [`EventTypeFilter::NAMES`], whether a subscriber receives that event type.
#[derive(Clone, Copy, PartialEq)]
pub struct EventTypeFilter([bool; 3]);

impl EventTypeFilter {
    pub const NAMES: [&str; 3] = ["position", "zone", "alert"];
    pub const ALL: Self = Self([true; 3]);

    /// Parses comma-separated type names. Returns `None` if one is unknown.
    pub fn parse(list: &str) -> Option<Self> {
        let mut is_selected = [false; 3];
        for name in list.split(',') {
            is_selected[Self::NAMES.iter().position(|&known| known == name)?] = true;
        }
        Some(Self(is_selected))
    }

    fn matches(self, event: &Event) -> bool {
        let Self([has_positions, has_zones, has_alerts]) = self;
        match event {
            Event::Position(_) => has_positions,
            Event::Zone(_) => has_zones,
            Event::Alert(_) => has_alerts,
            Event::Verdict(_) => false,
        }
    }
}

/// Serves all subscribers that have the same filter.
struct Channel {
    filter: EventTypeFilter,
    sender: broadcast::Sender<Bytes>,
    limiter: BandwidthLimiter,
    pending_chunk: Vec<u8>,
    flushed_at: Instant,
}

impl Channel {
    fn new(filter: EventTypeFilter) -> Self {
        Self {
            filter,
            sender: broadcast::Sender::new(CHANNEL_CAPACITY_CHUNKS),
            limiter: BandwidthLimiter::new(),
            pending_chunk: Vec::new(),
            flushed_at: Instant::now(),
        }
    }

    fn is_flush_due(&self) -> bool {
        let step_count = self.sender.receiver_count() / SUBSCRIBERS_PER_DELAY_STEP;
        self.flushed_at.elapsed() >= (FLUSH_DELAY_STEP * step_count as u32).min(MAX_FLUSH_DELAY)
    }

    fn flush(&mut self) {
        if !self.pending_chunk.is_empty() {
            // Sending fails only if the last subscriber has just disconnected.
            self.sender.send(Bytes::copy_from_slice(&self.pending_chunk)).ok();
            self.pending_chunk.clear();
            self.flushed_at = Instant::now();
        }
    }
}

/// Limits a channel to [`MAX_BYTES_PER_SECOND`], by giving each write a time slot.
#[derive(Clone)]
struct BandwidthLimiter {
    next_slot_start: Arc<Mutex<Instant>>,
}

impl BandwidthLimiter {
    fn new() -> Self {
        Self { next_slot_start: Arc::new(Mutex::new(Instant::now())) }
    }

    /// Returns `chunk` once it may be written.
    async fn throttle_chunk(self, chunk: Bytes) -> Bytes {
        let cost_bytes = chunk.len().max(MIN_WRITE_COST_BYTES);
        let slot_duration = Duration::from_secs_f64(cost_bytes as f64 / MAX_BYTES_PER_SECOND);
        let now = Instant::now();
        let slot_start = self.reserve_slot(slot_duration);
        if slot_start > now + BURST_ALLOWANCE {
            sleep_until((slot_start - BURST_ALLOWANCE).into()).await;
        }
        chunk
    }

    /// Returns the start of the reserved slot.
    fn reserve_slot(&self, duration: Duration) -> Instant {
        let mut next_slot_start = lock(&self.next_slot_start);
        let slot_start = Instant::now().max(*next_slot_start);
        *next_slot_start = slot_start + duration;
        slot_start
    }
}

/// Counts one open stream against `deliver.max_streams`, until it is dropped.
pub struct SubscriberPermit {
    _permit: OwnedSemaphorePermit,
    subscriber_count: IntGauge,
}

impl Drop for SubscriberPermit {
    fn drop(&mut self) {
        self.subscriber_count.dec();
    }
}

pub struct SseBroadcaster {
    /// `None` after [`Self::close`].
    channels: Mutex<Option<Vec<Channel>>>,
    permits: Arc<Semaphore>,
    subscriber_count: IntGauge,
    gap_count: IntCounter,
}

impl SseBroadcaster {
    pub fn new(max_streams: u32, metrics: &Metrics) -> Result<Self> {
        let gap_count =
            IntCounter::new("subscriber_gaps_total", "Times that an event stream skipped events.")?;
        let subscriber_count =
            IntGauge::new("subscribers", "Open event streams, including visitor streams.")?;
        Ok(Self {
            channels: Mutex::new(Some(Vec::new())),
            permits: Arc::new(Semaphore::new(max_streams as usize)),
            subscriber_count: metrics.register(subscriber_count)?,
            gap_count: metrics.register(gap_count)?,
        })
    }

    /// Returns `None` if `max_streams` streams are open.
    pub fn try_acquire_permit(&self) -> Option<SubscriberPermit> {
        let permit = Arc::clone(&self.permits).try_acquire_owned().ok()?;
        self.subscriber_count.inc();
        Some(SubscriberPermit { _permit: permit, subscriber_count: self.subscriber_count.clone() })
    }

    /// Returns a stream of chunks of SSE frames, or `None` after [`Self::close`].
    pub fn subscribe(&self, filter: EventTypeFilter) -> Option<impl Stream<Item = Bytes> + use<>> {
        let mut channels = lock(&self.channels);
        let channels = channels.as_mut()?;
        let channel = match channels.iter().position(|channel| channel.filter == filter) {
            Some(index) => &channels[index],
            None => channels.push_mut(Channel::new(filter)),
        };
        let limiter = channel.limiter.clone();
        let gap_count = self.gap_count.clone();
        let chunks = BroadcastStream::new(channel.sender.subscribe())
            .map(move |chunk| chunk.inspect_err(|_lagged| gap_count.inc()).unwrap_or(GAP_FRAME))
            .then(move |chunk| limiter.clone().throttle_chunk(chunk));
        Some(chunks)
    }

    /// Buffers `events` in each matching channel, and sends the chunks that become full.
    pub fn write_events<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> Result<()> {
        let mut channels = lock(&self.channels);
        let Some(channels) = channels.as_mut().filter(|channels| !channels.is_empty()) else {
            return Ok(());
        };
        let mut frame = Vec::new();
        for event in events {
            frame.clear();
            for channel in channels.iter_mut().filter(|channel| channel.filter.matches(event)) {
                if frame.is_empty() {
                    write_frame(&mut frame, event)?;
                }
                channel.pending_chunk.extend_from_slice(&frame);
                if channel.pending_chunk.len() >= CHUNK_BYTES {
                    channel.flush();
                }
            }
        }
        Ok(())
    }

    /// Sends the partial chunks whose flush delay has elapsed, and drops unused channels.
    pub fn flush_due_channels(&self) {
        if let Some(channels) = lock(&self.channels).as_mut() {
            channels.retain(|channel| channel.sender.receiver_count() > 0);
            channels.iter_mut().filter(|channel| channel.is_flush_due()).for_each(Channel::flush);
        }
    }

    /// Flushes every channel and ends its streams.
    pub fn close(&self) {
        lock(&self.channels).take().iter_mut().flatten().for_each(Channel::flush);
    }
}

/// Appends `data` as one SSE frame. JSON has no raw line break, so it fits one `data:` line.
pub fn write_frame(output: &mut Vec<u8>, data: &impl Serialize) -> serde_json::Result<()> {
    output.extend_from_slice(b"data: ");
    serde_json::to_writer(&mut *output, data)?;
    output.extend_from_slice(b"\n\n");
    Ok(())
}
