//! Parses the scans that FIND3's app and passive scanners post.

use std::collections::BTreeMap;

use compact_str::{CompactString, format_compact};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{Lenient, Number, parse_json};
use crate::ingest::IngestError;
use crate::ingest::batch::{ReadingMetadata, RecordBatch, to_valid_dbm};
use crate::runtime::Secret;
use crate::wire::limits::MAX_NAME_BYTES;
use crate::wire::{FIND3_PHONE_PREFIX, Mac, Millis, Record};

pub const NAME: &str = "find3";

pub struct Find3Parser {
    /// The required family name, or `None` to accept any. It serves as the secret, because FIND3's
    /// clients cannot send custom headers.
    pub family: Option<String>,
    pub period_ms: u32,
}

#[derive(Deserialize)]
struct ScanBody<'a> {
    #[serde(default, rename = "f")]
    family: String,
    #[serde(rename = "d")]
    device: CompactString,
    #[serde(rename = "t")]
    ts: Option<Millis>,
    #[serde(borrow, rename = "s")]
    sensors: &'a RawValue,
}

#[derive(Deserialize)]
struct Sensors {
    wifi: Option<BTreeMap<CompactString, Lenient<Number>>>,
}

struct DeviceScan {
    device: CompactString,
    ts: Millis,
    /// The name of each transmitter that `device` received, and its RSS in dBm.
    readings: Vec<(CompactString, i8)>,
}

impl Find3Parser {
    /// Parses the body of `POST /data`, in which a phone reports APs.
    pub fn parse_active_scan(
        &self,
        body: &[u8],
        received_ms: Millis,
    ) -> Result<RecordBatch, IngestError> {
        let mut batch = RecordBatch::default();
        let DeviceScan { device, ts, readings } = self.parse_scan(body, received_ms, &mut batch)?;
        if !readings.is_empty() {
            let rss = readings.iter().map(|(ap, dbm)| (ap.as_str().into(), *dbm)).collect();
            batch.push_record(&Record::Tuple {
                phone: device.as_str().into(),
                ts,
                rss,
                band: None,
            });
        }
        Ok(batch)
    }

    /// Parses the body of `POST /passive`, in which a scanner reports phones.
    pub fn parse_passive_scan(
        &self,
        body: &[u8],
        received_ms: Millis,
    ) -> Result<RecordBatch, IngestError> {
        let mut batch = RecordBatch::default();
        let DeviceScan { device, ts, readings } = self.parse_scan(body, received_ms, &mut batch)?;
        if readings.is_empty() {
            batch.push_heartbeat(&device, ts);
        }
        for (mac, dbm) in readings {
            let phone = format_compact!("{FIND3_PHONE_PREFIX}{mac}");
            batch.push_reading(
                &phone,
                ts,
                &device,
                dbm,
                ReadingMetadata::from_period(self.period_ms),
            );
        }
        Ok(batch)
    }

    /// Counts invalid readings in `batch`.
    fn parse_scan(
        &self,
        body: &[u8],
        received_ms: Millis,
        batch: &mut RecordBatch,
    ) -> Result<DeviceScan, IngestError> {
        let scan: ScanBody<'_> = parse_json(body, "a FIND3 scan")?;
        let family = scan.family.trim().to_lowercase();
        if let Some(secret) = &self.family
            && !Secret::constant_time_eq(&family, &secret.to_lowercase())
        {
            return Err(IngestError::Unauthorized("the family name does not match find3.secret"));
        }
        let device = normalize_name(&scan.device);
        if family.is_empty() || device.is_empty() {
            return Err(IngestError::Malformed("`f` and `d` must not be empty".into()));
        }
        // A scanner's name is copied into each reading, so a long one would inflate the batch.
        if device.len() > MAX_NAME_BYTES {
            return Err(IngestError::Malformed(format!("`d` is over {MAX_NAME_BYTES} bytes")));
        }
        let Sensors { wifi } = parse_json(scan.sensors.get().as_bytes(), "FIND3's `s`")?;
        let readings = (wifi.into_iter().flatten())
            .filter_map(|(name, rssi)| batch.reject_if_none(parse_reading(&name, rssi)))
            .collect();
        let ts = scan.ts.filter(|&ts| ts != 0).unwrap_or(received_ms);
        Ok(DeviceScan { device, ts, readings })
    }
}

fn parse_reading(name: &str, rssi: Lenient<Number>) -> Option<(CompactString, i8)> {
    let name = normalize_name(name);
    let Number(rssi) = rssi.0?;
    let dbm = to_valid_dbm(rssi)?;
    (!name.is_empty()).then_some((name, dbm))
}

/// Returns a MAC address in canonical notation, and any other name trimmed and in lowercase.
fn normalize_name(name: &str) -> CompactString {
    match Mac::parse(name) {
        Some(mac) => mac.to_compact_string(),
        None => CompactString::from_str_to_lowercase(name.trim()),
    }
}
