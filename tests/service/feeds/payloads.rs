//! Encodes readings in each vendor's wire format.

use hmac::{Hmac, KeyInit, Mac as _};
use itertools::Itertools;
use jiff::Timestamp;
use rssentry::ingest::FeedReading;
use rssentry::sim::START_MS;
use rssentry::wire::{Mac, Millis};
use serde_json::{Map, Value, json};
use sha1::Sha1;
use sha2::Sha256;

pub const SECRET: &str = "test-secret";

pub const ARUBA_STATION_REPORT: u8 = 0x13;
pub const ARUBA_COMPOUND_REPORT: u8 = 0x14;

pub const RADIOTAP_HEADER_BYTES: usize = 38;

/// A captured frame with its timestamp.
pub type Packet = (Millis, Vec<u8>);

pub fn make_phone_mac(index: usize) -> Mac {
    let [.., high, middle, low] = index.to_be_bytes();
    Mac([0xa4, 0xc3, 0xf0, high, middle, low])
}

pub fn make_ap_mac(index: u16) -> Mac {
    Mac([0, 0, 0x5e, 0, 0x53, index as u8])
}

/// Returns a reading of phone 1 by AP 1 at [`START_MS`].
pub fn make_reading(dbm: i8) -> FeedReading {
    FeedReading { ts: START_MS, phone: make_phone_mac(1), ap: make_ap_mac(1), dbm }
}

fn format_rfc3339(ts: Millis) -> String {
    Timestamp::from_second(ts / 1000).unwrap().to_string()
}

pub fn encode_meraki_envelope(version: &str, message_type: &str, data: Value) -> Vec<u8> {
    let envelope =
        json!({ "version": version, "secret": SECRET, "type": message_type, "data": data });
    envelope.to_string().into()
}

pub fn encode_meraki_v2(ap: Mac, readings: &[FeedReading]) -> Vec<u8> {
    let build_observation = |reading: &FeedReading| {
        json!({
            "clientMac": reading.phone.to_string(), "rssi": reading.dbm + 95,
            "seenEpoch": reading.ts / 1000, "seenTime": format_rfc3339(reading.ts),
            "ipv4": "/192.0.2.11", "ipv6": null, "ssid": "guests", "os": null, "manufacturer": "Apple",
            "location": { "lat": 10.5, "lng": 20.5, "unc": 0.34128037244848486, "x": [], "y": [] },
        })
    };
    let observations = readings.iter().map(build_observation).collect_vec();
    let data = json!({ "apMac": ap.to_string(), "observations": observations });
    encode_meraki_envelope("2.0", "DevicesSeen", data)
}

/// Groups each phone's readings into one location per second, and lists the newest first.
pub fn encode_meraki_v3(readings: &[FeedReading]) -> Vec<u8> {
    let build_location = |same_second: &[FeedReading]| {
        let rssi_records = same_second
            .iter()
            .map(|reading| json!({ "apMac": reading.ap.to_string(), "rssi": reading.dbm }));
        json!({
            "time": format_rfc3339(same_second[0].ts), "rssiRecords": rssi_records.collect_vec(),
            "x": "7.976651798199431", "y": "NaN", "lat": 10.5, "lng": 20.5, "variance": 1.68852580,
            "floorPlanId": "g_000000000000000001", "floorPlanName": "Hall", "nearestApTags": [],
        })
    };
    let build_observation = |phone_readings: &[FeedReading]| {
        let seconds = phone_readings.chunk_by(|a, b| a.ts / 1000 == b.ts / 1000);
        let locations = seconds.rev().map(build_location).collect_vec();
        let latest = phone_readings.last().unwrap();
        json!({
            "clientMac": latest.phone.to_string(), "locations": locations,
            "latestRecord": {
                "time": format_rfc3339(latest.ts),
                "nearestApMac": latest.ap.to_string(), "nearestApRssi": latest.dbm,
            },
            "ipv4": "192.0.2.10", "ipv6": null, "ssid": "guests", "os": "iOS", "manufacturer": "Apple",
        })
    };
    let mut readings = readings.to_vec();
    readings.sort_by_key(|reading| (reading.phone, reading.ts));
    let observations =
        readings.chunk_by(|a, b| a.phone == b.phone).map(build_observation).collect_vec();
    let data = json!({ "networkId": "L_1", "observations": observations });
    encode_meraki_envelope("3.0", "WiFi", data)
}

pub fn encode_mist(readings: &[FeedReading]) -> Vec<u8> {
    const UUID: &str = "00000000-0000-4000-8000-000000000001";
    let format_mac = |mac: Mac| mac.to_string().replace(':', "-");
    let build_event = |reading: &FeedReading| {
        json!({
            "ap_id": format_mac(reading.ap), "client_id": format_mac(reading.phone),
            "packets": [{ "band": "5GHz", "rssi": reading.dbm }],
            "ap_loc": [36.03303862386182, 43.57022468463291, 2.75], "connected_site": false,
            "map_id": UUID, "org_id": UUID, "site_id": UUID,
        })
    };
    let events = readings.iter().map(build_event).collect_vec();
    json!({ "topic": "wifi-unconn-raw", "events": events }).to_string().into()
}

pub fn compute_mist_signature(body: &[u8]) -> String {
    let hmac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
    hex::encode(hmac.chain_update(body).finalize().into_bytes())
}

/// Prefixes `payload` with an RTLS header. The result is not signed.
pub fn encode_aruba_message(message_type: u8, message_id: u16, ap: Mac, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u16).to_be_bytes();
    [&[0, message_type][..], &message_id.to_be_bytes(), &[1, 0], &length, &ap.0, &[0, 0], payload]
        .concat()
}

/// Appends the HMAC-SHA1 of `message`.
pub fn sign_aruba_message(message: &[u8]) -> Vec<u8> {
    let hmac = Hmac::<Sha1>::new_from_slice(SECRET.as_bytes()).unwrap();
    [message, &hmac.chain_update(message).finalize().into_bytes()].concat()
}

/// Encodes a signed compound of station reports, with each age measured from `sent_ms`.
pub fn encode_aruba_compound(
    message_id: u16,
    ap: Mac,
    readings: &[FeedReading],
    sent_ms: Millis,
) -> Vec<u8> {
    let encode_station_report = |reading: &FeedReading| {
        let age_s = (((sent_ms - reading.ts) / 1000) as u32).to_be_bytes();
        let radio_fields = [0, 0, 36, reading.dbm as u8, 1, 2];
        let report = [&reading.phone.0[..], &radio_fields, &ap.0, &[0; 6], &age_s].concat();
        encode_aruba_message(ARUBA_STATION_REPORT, 0, ap, &report)
    };
    let mut payload = vec![0, readings.len() as u8, 0, 0];
    payload.extend(readings.iter().flat_map(encode_station_report));
    sign_aruba_message(&encode_aruba_message(ARUBA_COMPOUND_REPORT, message_id, ap, &payload))
}

/// Encodes a scan by `device`. `rss` has APs for an active scan, and phones for a passive scan.
pub fn encode_find3(device: Mac, ts: Millis, rss: impl IntoIterator<Item = (Mac, i8)>) -> Vec<u8> {
    let wifi: Map<_, _> = rss.into_iter().map(|(mac, dbm)| (mac.to_string(), dbm.into())).collect();
    let scan = json!({ "f": SECRET, "d": device.to_string(), "t": ts, "s": { "wifi": wifi } });
    scan.to_string().into()
}

/// Encodes an 802.11 frame with the radiotap header that Linux writes for two antennas: the
/// combined RSS, followed by the RSS of each chain.
pub fn encode_radiotap_frame(
    flags: u8,
    dbm: i8,
    frame_control: [u8; 2],
    transmitter: Mac,
    bssid: Mac,
) -> Vec<u8> {
    let presence_bitmaps =
        [0xa000_402f_u32, 0xa000_0820, 0x0000_0820].map(u32::to_le_bytes).concat();
    let tsf_timer = [7; 8];
    let channel = [0x85, 0x09, 0xa0, 0];
    let chain_dbm = (dbm - 3) as u8;
    let rss_fields = [dbm as u8, 0, 0, 0, chain_dbm, 0, chain_dbm, 1];
    let fields = [&tsf_timer[..], &[flags, 2], &channel, &rss_fields];
    let frame =
        [&frame_control[..], &[0; 2], &[0xff; 6], &transmitter.0, &bssid.0, &[0; 2], &[1; 60]];
    [vec![0, 0, RADIOTAP_HEADER_BYTES as u8, 0], presence_bitmaps, fields.concat(), frame.concat()]
        .concat()
}

/// Sets the sequence number of a frame from [`encode_radiotap_frame`], modulo 4096.
pub fn set_sequence_number(frame: &mut [u8], seq: u16) {
    frame[RADIOTAP_HEADER_BYTES + 22..][..2].copy_from_slice(&(seq << 4).to_le_bytes());
}

/// Encodes a beacon with the default interval of 100 time units.
pub fn encode_beacon(bssid: Mac, dbm: i8, seq: u16, timer_us: u64) -> Vec<u8> {
    let mut frame = encode_radiotap_frame(0, dbm, [0x80, 0], bssid, bssid);
    set_sequence_number(&mut frame, seq);
    frame.truncate(RADIOTAP_HEADER_BYTES + 24);
    frame.extend(timer_us.to_le_bytes().into_iter().chain([100, 0]));
    frame
}

/// Yields the time and the timer value of each beacon, from `start_ms` after [`START_MS`].
pub fn iter_beacon_times(start_ms: Millis) -> impl Iterator<Item = (Millis, u64)> {
    let timers_us = (0..).step_by(102_400);
    timers_us.map(move |timer_us: u64| (START_MS + start_ms + timer_us as Millis / 1000, timer_us))
}

pub fn encode_probe_request(reading: &FeedReading) -> Packet {
    (reading.ts, encode_radiotap_frame(0, reading.dbm, [0x40, 0], reading.phone, Mac([0xff; 6])))
}

/// Encodes a little-endian pcap file with microsecond timestamps and the radiotap link type.
pub fn encode_pcap(packets: impl IntoIterator<Item = Packet>) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4_u32, 0x0004_0002, 0, 0, 0xffff, 127].map(u32::to_le_bytes).concat();
    for (ts, frame) in packets {
        let length = frame.len() as i64;
        let header = [ts / 1000, ts % 1000 * 1000, length, length];
        file.extend(header.into_iter().flat_map(|field| (field as u32).to_le_bytes()).chain(frame));
    }
    file
}
