//! Converts one sniffer's radiotap capture to readings and heartbeats.

mod frame;
mod pcap;
mod sampler;

use std::io::Read;

use anyhow::{Result, ensure};

use self::frame::{Frame, FrameKind, parse_frame};
use self::pcap::PacketReader;
use self::sampler::{ApFrameSampler, DataFrameSampler};
use super::batch::{ReadingMetadata, RecordBatch, Transmitter};
use crate::wire::{Band, Millis};

const HEARTBEAT_INTERVAL_MS: u64 = 10_000;
/// If this many initial frames have no RSS, the adapter is assumed not to report it.
const MAX_FRAMES_WITHOUT_RSS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CaptureRecord {
    pub ts: Millis,
    /// `None` is a heartbeat: the sniffer receives frames, but none from a phone.
    pub reading: Option<CaptureReading>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CaptureReading {
    pub transmitter: Transmitter,
    pub dbm: i8,
    pub seq: Option<u16>,
    pub band: Option<Band>,
}

/// An iterator over a capture's records. It ends after its first error.
pub struct CaptureReader<R> {
    packets: Option<PacketReader<R>>,
    data_sampler: DataFrameSampler,
    ap_sampler: ApFrameSampler,
    /// The time of the last heartbeat or phone reading.
    last_activity_ms: Option<Millis>,
    /// The reading of a frame that also yielded a heartbeat.
    queued_record: Option<CaptureRecord>,
    frame_count: u64,
    has_rss: bool,
}

impl CaptureRecord {
    /// Appends the record to `batch`. `ap_name` is the sniffer's name.
    pub fn push_to_batch(self, batch: &mut RecordBatch, ap_name: &str) {
        let Some(CaptureReading { transmitter, dbm, seq, band }) = self.reading else {
            return batch.push_heartbeat(ap_name, self.ts);
        };
        let metadata = ReadingMetadata { period_ms: 0, seq, band };
        batch.push_reading(&transmitter.format_id(), self.ts, ap_name, dbm, metadata);
    }
}

impl<R: Read> CaptureReader<R> {
    pub fn new(capture: R) -> Self {
        Self {
            packets: Some(PacketReader::new(capture)),
            data_sampler: DataFrameSampler::default(),
            ap_sampler: ApFrameSampler::default(),
            last_activity_ms: None,
            queued_record: None,
            frame_count: 0,
            has_rss: false,
        }
    }

    fn read_record(&mut self, packets: &mut PacketReader<R>) -> Result<Option<CaptureRecord>> {
        while (self.has_rss || self.frame_count < MAX_FRAMES_WITHOUT_RSS)
            && let Some((ts, frame)) = packets.read_packet(parse_frame)?
        {
            self.frame_count += 1;
            let Some(frame) = frame else { continue };
            self.has_rss = true;
            let reading = self.sample_frame(frame, ts);
            let record = reading.map(|reading| CaptureRecord { ts, reading: Some(reading) });
            let is_heartbeat_due = self
                .last_activity_ms
                .is_none_or(|last_ms| ts.abs_diff(last_ms) >= HEARTBEAT_INTERVAL_MS);
            if let Some(CaptureReading { transmitter: Transmitter::Phone(_), .. }) = reading {
                self.last_activity_ms = Some(ts);
            } else if is_heartbeat_due {
                // An AP's reading is no substitute: the engine ignores most BSSIDs.
                self.last_activity_ms = Some(ts);
                self.queued_record = record;
                return Ok(Some(CaptureRecord { ts, reading: None }));
            }
            if record.is_some() {
                return Ok(record);
            }
        }
        ensure!(
            self.has_rss || self.frame_count == 0,
            "none of the first {} frames has a signal in dBm; try another adapter or driver",
            self.frame_count
        );
        Ok(None)
    }

    /// Returns the reading of `frame`, if it is selected.
    fn sample_frame(&mut self, frame: Frame, ts: Millis) -> Option<CaptureReading> {
        let Frame { dbm, band, header } = frame;
        let header = header?;
        let (address, seq) = (header.transmitter, header.seq);
        let (is_selected, transmitter, seq) = match header.kind {
            FrameKind::PhoneManagement => (true, Transmitter::Phone(address), seq),
            // Each sniffer selects another frame of a burst, so their sequence numbers would not match.
            FrameKind::PhoneData => {
                (self.data_sampler.sample_frame(address, ts), Transmitter::Phone(address), None)
            }
            FrameKind::Beacon(timing) => {
                (self.ap_sampler.sample_beacon(address, ts, timing), Transmitter::Ap(address), seq)
            }
            FrameKind::ApManagement => (
                self.ap_sampler.sample_other_frame(address, ts, seq?),
                Transmitter::Ap(address),
                seq,
            ),
        };
        is_selected.then_some(CaptureReading { transmitter, dbm, seq, band })
    }
}

impl<R: Read> Iterator for CaptureReader<R> {
    type Item = Result<CaptureRecord>;

    fn next(&mut self) -> Option<Result<CaptureRecord>> {
        if let Some(record) = self.queued_record.take() {
            return Some(Ok(record));
        }
        let mut packets = self.packets.take()?;
        let result = self.read_record(&mut packets).transpose()?;
        self.packets = result.is_ok().then_some(packets);
        Some(result)
    }
}
