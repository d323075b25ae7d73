//! Parses Juniper Mist's `wifi-conn-raw` and `wifi-unconn-raw` webhooks.

use compact_str::CompactString;
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;

use super::json::{Lenient, LenientList, MacString, Number, parse_json};
use crate::ingest::IngestError;
use crate::ingest::batch::{FeedReading, ReadingMetadata, RecordBatch, to_valid_dbm};
use crate::wire::{Band, Millis};

pub const NAME: &str = "mist";
pub const SIGNATURE_HEADER: &str = "x-mist-signature-v2";

pub struct MistParser {
    key: Hmac<Sha256>,
    period_ms: u32,
}

#[derive(Deserialize)]
struct Webhook {
    topic: String,
    #[serde(default)]
    events: LenientList<ClientEvent>,
}

/// The packets that one AP received from one client. It has no timestamp.
#[derive(Deserialize)]
struct ClientEvent {
    ap_id: MacString,
    client_id: MacString,
    #[serde(default)]
    packets: LenientList<Packet>,
}

#[derive(Deserialize)]
struct Packet {
    rssi: Number,
    #[serde(default)]
    band: Lenient<CompactString>,
}

impl Packet {
    /// Mist's examples have only `5GHz`, so the other bands are assumed to be spelled like it.
    fn parse_band(&self) -> Option<Band> {
        Band::from_ghz(self.band.0.as_ref()?.strip_suffix("GHz")?.parse().ok()?)
    }
}

impl MistParser {
    pub fn new(secret: &str, period_ms: u32) -> Self {
        let key = Hmac::new_from_slice(secret.as_bytes()).expect("HMAC accepts any key length");
        Self { key, period_ms }
    }

    /// `signature_hex` is the value of [`SIGNATURE_HEADER`].
    pub fn parse_body(
        &self,
        body: &[u8],
        signature_hex: &[u8],
        received_ms: Millis,
    ) -> Result<RecordBatch, IngestError> {
        let signature = hex::decode(signature_hex).unwrap_or_default();
        self.key.clone().chain_update(body).verify_slice(&signature).map_err(|_| {
            IngestError::Unauthorized(
                "X-Mist-Signature-v2 is missing or does not match mist.secret",
            )
        })?;
        let webhook: Webhook = parse_json(body, "a Mist webhook")?;
        Ok(match &*webhook.topic {
            "wifi-conn-raw" | "wifi-unconn-raw" => self.convert_events(webhook.events, received_ms),
            "ping" => RecordBatch::default(),
            _ => RecordBatch::skipped("choose the topic wifi-conn-raw or wifi-unconn-raw"),
        })
    }

    fn convert_events(&self, events: LenientList<ClientEvent>, received_ms: Millis) -> RecordBatch {
        let mut batch = RecordBatch::default();
        for event in events.into_items() {
            let Some(event) = batch.reject_if_none(event) else { continue };
            let ClientEvent { ap_id: MacString(ap), client_id: MacString(phone), packets } = event;
            let packets = packets.into_items();
            if packets.len() == 0 {
                batch.push_heartbeat(&ap.to_compact_string(), received_ms);
            }
            for packet in packets {
                let band = packet.as_ref().and_then(Packet::parse_band);
                let dbm = packet.and_then(|packet| to_valid_dbm(packet.rssi.0));
                if let Some(dbm) = batch.reject_if_none(dbm) {
                    let reading = FeedReading { ts: received_ms, phone, ap, dbm };
                    let metadata = ReadingMetadata { period_ms: self.period_ms, seq: None, band };
                    batch.push_feed_reading(reading, metadata);
                }
            }
        }
        batch
    }
}
