//! Parses Aruba RTLS datagrams: a header, a payload, and an HMAC-SHA1 of both.

use hmac::{Hmac, KeyInit, Mac as _};
use sha1::Sha1;

use crate::ingest::IngestError;
use crate::ingest::batch::{ReadingMetadata, RecordBatch, Transmitter, to_valid_dbm};
use crate::wire::{Band, Mac, Millis};

pub const NAME: &str = "aruba";

const HEADER_BYTES: usize = 16;
const SIGNATURE_BYTES: usize = 20;

// Message types.
const ACK: u16 = 0x10;
const STATION_REPORT: u16 = 0x13;
const COMPOUND_REPORT: u16 = 0x14;
const AP_NOTIFICATION: u16 = 0x15;
const STATION_EX_REPORT: u16 = 0x17;
const AP_EX_REPORT: u16 = 0x18;

const STATION_REPORT_BYTES: usize = 28;
const STATION_EX_REPORT_BYTES: usize = 56;
const AP_EX_REPORT_BYTES: usize = 52;
/// The value of a station report's `type` field if the station is another AP.
const STATION_TYPE_AP: u8 = 2;
/// Allows for ages in whole seconds, and for jitter in the reporting period.
const AGE_TOLERANCE_MS: Millis = 2000;

pub struct ArubaParser {
    key: Hmac<Sha1>,
    period_ms: u32,
}

pub struct ParsedDatagram {
    pub batch: RecordBatch,
    /// The reply to an AP notification. The AP sends no reports until it receives one.
    pub acknowledgement: Option<Vec<u8>>,
}

struct RtlsMessage<'a> {
    header: &'a [u8; HEADER_BYTES],
    payload: &'a [u8],
}

/// The fields that are used of a station report, an extended one, or an extended AP report.
struct StationReport {
    transmitter: Transmitter,
    channel: u8,
    /// The RSS in dBm, plus 256.
    rssi: u8,
    age_ms: Millis,
}

impl ArubaParser {
    pub fn new(secret: &str, period_ms: u32) -> Self {
        let key = Hmac::new_from_slice(secret.as_bytes()).expect("HMAC accepts any key length");
        Self { key, period_ms }
    }

    pub fn parse_datagram(
        &self,
        datagram: &[u8],
        received_ms: Millis,
    ) -> Result<ParsedDatagram, IngestError> {
        let message = self.verify_datagram(datagram)?;
        let mut batch = RecordBatch::default();
        if message.message_type() == COMPOUND_REPORT {
            // Aruba's guide calls the message count in the first four bytes unreliable.
            let mut remaining = message.payload.get(4..).unwrap_or_default();
            while !remaining.is_empty()
                && let Some((inner, rest)) =
                    batch.reject_if_none(RtlsMessage::split_first(remaining))
            {
                self.push_station_reports(&inner, received_ms, &mut batch);
                remaining = rest;
            }
        } else {
            self.push_station_reports(&message, received_ms, &mut batch);
        }
        if !batch.has_phone_records {
            batch.push_heartbeat(&message.ap().to_compact_string(), received_ms);
        }
        let acknowledgement = (message.message_type() == AP_NOTIFICATION)
            .then(|| self.build_acknowledgement(&message));
        Ok(ParsedDatagram { batch, acknowledgement })
    }

    fn verify_datagram<'a>(&self, datagram: &'a [u8]) -> Result<RtlsMessage<'a>, IngestError> {
        let malformed = || {
            let byte_count = datagram.len();
            IngestError::Malformed(format!(
                "datagram of {byte_count} bytes is truncated or not RTLS"
            ))
        };
        let (signed_bytes, signature) =
            datagram.split_last_chunk::<SIGNATURE_BYTES>().ok_or_else(malformed)?;
        let (message, _) = RtlsMessage::split_first(signed_bytes).ok_or_else(malformed)?;
        self.key.clone().chain_update(signed_bytes).verify_slice(signature).map_err(|_| {
            IngestError::Unauthorized("the datagram's signature does not match aruba.secret")
        })?;
        Ok(message)
    }

    fn push_station_reports(
        &self,
        message: &RtlsMessage<'_>,
        received_ms: Millis,
        batch: &mut RecordBatch,
    ) {
        let (report_bytes, parse_report): (_, fn(&[u8]) -> _) = match message.message_type() {
            STATION_REPORT => (STATION_REPORT_BYTES, StationReport::parse_basic),
            STATION_EX_REPORT => (STATION_EX_REPORT_BYTES, StationReport::parse_extended),
            AP_EX_REPORT => (AP_EX_REPORT_BYTES, StationReport::parse_extended_ap),
            _ => return,
        };
        for bytes in message.payload.chunks(report_bytes) {
            let Some(report) = batch.reject_if_none(parse_report(bytes)) else { return };
            // An AP keeps listing a station that has left, with its last reported reading.
            let is_stale = report.age_ms > Millis::from(self.period_ms) + AGE_TOLERANCE_MS;
            if is_stale {
                continue;
            }
            if let Some(dbm) = batch.reject_if_none(to_valid_dbm(f32::from(report.rssi) - 256.0)) {
                let ts = received_ms - report.age_ms;
                let metadata = ReadingMetadata {
                    period_ms: self.period_ms,
                    seq: None,
                    band: report.get_band(),
                };
                let ap = message.ap().to_compact_string();
                batch.push_reading(&report.transmitter.format_id(), ts, &ap, dbm, metadata);
            }
        }
    }

    /// Echoes the header of `notification` with the type `ACK` and no payload, and signs it.
    fn build_acknowledgement(&self, notification: &RtlsMessage<'_>) -> Vec<u8> {
        let mut header = *notification.header;
        header[..2].copy_from_slice(&ACK.to_be_bytes());
        header[6..8].fill(0);
        [&header[..], &self.key.clone().chain_update(header).finalize().into_bytes()].concat()
    }
}

impl<'a> RtlsMessage<'a> {
    /// Returns the first message and the bytes after it, or `None` if it is truncated.
    fn split_first(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let payload_bytes = u16::from_be_bytes([header[6], header[7]]);
        let (payload, rest) = rest.split_at_checked(payload_bytes.into())?;
        Some((Self { header, payload }, rest))
    }

    fn message_type(&self) -> u16 {
        u16::from_be_bytes([self.header[0], self.header[1]])
    }

    fn ap(&self) -> Mac {
        Mac(*self.header[8..].first_chunk().expect("the header has 8 bytes from offset 8"))
    }
}

impl StationReport {
    /// Returns `None` if `bytes` is truncated.
    fn parse_basic(bytes: &[u8]) -> Option<Self> {
        let report: &[u8; STATION_REPORT_BYTES] = bytes.as_array()?;
        let age_s = u32::from_be_bytes(*report.last_chunk()?);
        let mac = Mac(*report.first_chunk()?);
        let is_ap = report[10] == STATION_TYPE_AP;
        Some(Self {
            transmitter: if is_ap { Transmitter::Ap(mac) } else { Transmitter::Phone(mac) },
            channel: report[8],
            rssi: report[9],
            age_ms: Millis::from(age_s) * 1000,
        })
    }

    /// Returns `None` if `bytes` is truncated.
    fn parse_extended(bytes: &[u8]) -> Option<Self> {
        let report: &[u8; STATION_EX_REPORT_BYTES] = bytes.as_array()?;
        let transmitter = Transmitter::Phone(Mac(*report.first_chunk()?));
        Some(Self { transmitter, channel: report[45], rssi: report[47], age_ms: 0 })
    }

    /// Returns `None` if `bytes` is truncated.
    fn parse_extended_ap(bytes: &[u8]) -> Option<Self> {
        let report: &[u8; AP_EX_REPORT_BYTES] = bytes.as_array()?;
        let transmitter = Transmitter::Ap(Mac(*report.first_chunk()?));
        Some(Self { transmitter, channel: report[39], rssi: report[41], age_ms: 0 })
    }

    /// The format predates 6 GHz, whose channel numbers overlap those of the other bands.
    fn get_band(&self) -> Option<Band> {
        match self.channel {
            1..=14 => Some(Band::Ghz2_4),
            32..=144 if self.channel.is_multiple_of(4) => Some(Band::Ghz5),
            149..=177 => Some(Band::Ghz5),
            _ => None,
        }
    }
}
