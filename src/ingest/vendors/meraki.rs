//! Parses Cisco Meraki's Scanning API, versions 2 and 3.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{Lenient, LenientList, MacString, Number, parse_json};
use crate::ingest::IngestError;
use crate::ingest::batch::{FeedReading, ReadingMetadata, RecordBatch, to_valid_dbm};
use crate::runtime::Secret;
use crate::wire::{Mac, Millis};

pub const NAME: &str = "meraki";

pub struct MerakiParser {
    pub secret: String,
    /// Added to a non-negative version 2 `rssi` to convert it to dBm.
    pub rssi_offset: i8,
    /// The reporting period of version 2.
    pub period_ms: u32,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(default)]
    secret: String,
    version: String,
    r#type: String,
    #[serde(borrow)]
    data: &'a RawValue,
}

/// Version 2: one AP's latest observation of each client.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApReport {
    ap_mac: MacString,
    #[serde(default)]
    observations: LenientList<ApObservation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApObservation {
    client_mac: MacString,
    rssi: Number,
    /// One valid time is enough. `seen_epoch` takes precedence.
    #[serde(default)]
    seen_epoch: Lenient<u32>,
    #[serde(default)]
    seen_time: Lenient<Timestamp>,
}

/// Version 3: the observations of all APs in a network.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkReport {
    observations: LenientList<ClientObservation>,
    reporting_aps: LenientList<ReportingAp>,
    end_time: Lenient<Timestamp>,
}

#[derive(Deserialize)]
struct ReportingAp {
    mac: MacString,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientObservation {
    client_mac: MacString,
    #[serde(default)]
    locations: LenientList<ClientLocation>,
    #[serde(default)]
    latest_record: Lenient<LatestRecord>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientLocation {
    time: Timestamp,
    #[serde(default)]
    rssi_records: LenientList<RssiRecord>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RssiRecord {
    ap_mac: MacString,
    rssi: Number,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LatestRecord {
    time: Timestamp,
    nearest_ap_mac: MacString,
    nearest_ap_rssi: Number,
}

impl MerakiParser {
    pub fn parse_body(&self, body: &[u8], received_ms: Millis) -> Result<RecordBatch, IngestError> {
        let envelope: Envelope<'_> = parse_json(body, "a Meraki scanning batch")?;
        if !Secret::constant_time_eq(&envelope.secret, &self.secret) {
            return Err(IngestError::Unauthorized("`secret` does not match meraki.secret"));
        }
        let data = envelope.data.get().as_bytes();
        match (envelope.version.split('.').next(), &*envelope.r#type) {
            (Some("2"), "DevicesSeen") => {
                Ok(self.convert_ap_report(parse_json(data, "version 2 `data`")?, received_ms))
            }
            (Some("3"), "WiFi") => {
                Ok(convert_network_report(parse_json(data, "version 3 `data`")?, received_ms))
            }
            // The remaining types are Bluetooth.
            (Some("2" | "3"), _) => Ok(RecordBatch::skipped("choose the radio type WiFi")),
            _ => Err(IngestError::Malformed("choose version 2 or 3 of the Scanning API".into())),
        }
    }

    fn convert_ap_report(&self, report: ApReport, received_ms: Millis) -> RecordBatch {
        let mut batch = RecordBatch::default();
        let MacString(ap) = report.ap_mac;
        let readings = (report.observations.into_items())
            .map(|observation| self.convert_ap_observation(observation?, ap))
            .filter_map(|reading| batch.reject_if_none(reading))
            .collect();
        push_in_time_order(readings, self.period_ms, &mut batch);
        if !batch.has_phone_records {
            batch.push_heartbeat(&ap.to_compact_string(), received_ms);
        }
        batch
    }

    fn convert_ap_observation(&self, observation: ApObservation, ap: Mac) -> Option<FeedReading> {
        let ts = match observation.seen_epoch.0 {
            Some(epoch_s) => Millis::from(epoch_s) * 1000,
            None => observation.seen_time.0?.as_millisecond(),
        };
        let Number(rssi) = observation.rssi;
        let offset = if rssi < 0.0 { 0 } else { self.rssi_offset };
        let dbm = to_valid_dbm(rssi + f32::from(offset))?;
        Some(FeedReading { ts, phone: observation.client_mac.0, ap, dbm })
    }
}

fn convert_network_report(report: NetworkReport, received_ms: Millis) -> RecordBatch {
    let mut batch = RecordBatch::default();
    let mut readings = Vec::new();
    for client in report.observations.into_items() {
        if let Some(client) = batch.reject_if_none(client) {
            collect_client_readings(client, &mut readings, &mut batch);
        }
    }
    // One report has every AP's reading for a given time, so there is no period to wait for.
    push_in_time_order(readings, 0, &mut batch);
    let end_ms = report.end_time.0.map_or(received_ms, Timestamp::as_millisecond);
    for ap in report.reporting_aps.into_items().flatten() {
        batch.push_heartbeat(&ap.mac.0.to_compact_string(), end_ms);
    }
    batch
}

/// Appends the valid readings of `client` to `readings`, and counts the invalid ones in `batch`.
fn collect_client_readings(
    client: ClientObservation,
    readings: &mut Vec<FeedReading>,
    batch: &mut RecordBatch,
) {
    let MacString(phone) = client.client_mac;
    let to_reading = |time: Timestamp, MacString(ap), Number(rssi)| {
        Some(FeedReading { ts: time.as_millisecond(), phone, ap, dbm: to_valid_dbm(rssi)? })
    };
    let initial_count = readings.len();
    for location in client.locations.into_items() {
        let Some(location) = batch.reject_if_none(location) else { continue };
        for record in location.rssi_records.into_items() {
            let reading =
                record.and_then(|record| to_reading(location.time, record.ap_mac, record.rssi));
            readings.extend(batch.reject_if_none(reading));
        }
    }
    // Meraki reports only `latestRecord` for a client that fewer than three APs receive.
    if readings.len() == initial_count {
        let reading = client.latest_record.0.and_then(|latest| {
            to_reading(latest.time, latest.nearest_ap_mac, latest.nearest_ap_rssi)
        });
        readings.extend(batch.reject_if_none(reading));
    }
}

fn push_in_time_order(mut readings: Vec<FeedReading>, period_ms: u32, batch: &mut RecordBatch) {
    readings.sort_unstable();
    for reading in readings {
        batch.push_feed_reading(reading, ReadingMetadata::from_period(period_ms));
    }
}
