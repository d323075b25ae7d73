//! Simulates what the APs receive from visitors and attackers, and how each vendor reports it.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::RngExt;
use rssentry::ingest::capture::CaptureReader;
use rssentry::ingest::vendors::aruba::ArubaParser;
use rssentry::ingest::vendors::find3::Find3Parser;
use rssentry::ingest::vendors::meraki::MerakiParser;
use rssentry::ingest::vendors::mist::MistParser;
use rssentry::ingest::{FeedReading, RecordBatch};
use rssentry::sim::{EXHIBITS, START_MS, SeededRng};
use rssentry::site::Location;
use rssentry::wire::{MINUTE_MS, Millis};

use crate::feeds::payloads::*;
use crate::support::EXHIBITION;

pub const PHONE_COUNT: usize = 24;
pub const END_MS: Millis = START_MS + 15 * MINUTE_MS;
const ATTACK_START_MS: Millis = START_MS + 5 * MINUTE_MS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    MerakiV2,
    MerakiV3,
    Mist,
    Aruba,
    Find3Passive,
    Sniffers,
}

/// A visitor's waypoints: three stays at exhibits, with a 24 s walk between consecutive stays.
pub fn build_path(phone_index: usize) -> [(Millis, Location); 6] {
    let rooms = [[0, 1, 0], [1, 0, 1], [3, 2, 3], [2, 3, 2]][phone_index % 4];
    let [first, second, third] = rooms.map(|room| EXHIBITS[phone_index / 4 % 2 * 4 + room].1);
    let [first_departure_ms, second_departure_ms] =
        [7, 11].map(|minute| START_MS + minute * MINUTE_MS);
    [
        (START_MS + phone_index as Millis * 2500, first),
        (first_departure_ms, first),
        (first_departure_ms + 24_000, second),
        (second_departure_ms, second),
        (second_departure_ms + 24_000, third),
        (END_MS, third),
    ]
}

pub fn interpolate_path(path: &[(Millis, Location)], ts: Millis) -> Location {
    let segment = path.iter().tuple_windows().find(|(_, (arrival_ms, _))| ts < *arrival_ms);
    segment.map_or(path[path.len() - 1].1, |(&(departure_ms, from), &(arrival_ms, to))| {
        let fraction = (ts - departure_ms).max(0) as f32 / (arrival_ms - departure_ms) as f32;
        from.interpolate(&to, fraction)
    })
}

/// Returns every AP's readings in time order. Each transmitter sends every `transmit_interval_ms`,
/// with 25% jitter.
pub fn simulate_readings(
    transmit_interval_ms: Millis,
    is_attacked: bool,
    rng: &mut SeededRng,
) -> Vec<FeedReading> {
    let mut readings = Vec::new();
    for phone_index in 0..PHONE_COUNT {
        let phone = make_phone_mac(phone_index);
        let victim_path = build_path(phone_index);
        // The attacker is at the opposite end of the building, on the same or the other floor.
        let attacker_floor = (phone_index / 4 + phone_index / 8) % 2;
        let attacker_room = if phone_index % 4 < 2 { 3 } else { 0 };
        let attacker_location = EXHIBITS[attacker_floor * 4 + attacker_room].1;
        let attacker_path = [(ATTACK_START_MS, attacker_location), (END_MS, attacker_location)];
        let paths = [Some(&victim_path[..]), is_attacked.then_some(&attacker_path[..])];
        for path in paths.into_iter().flatten() {
            let mut ts = path[0].0 + rng.random_range(0..transmit_interval_ms);
            while ts < END_MS {
                let scan = EXHIBITION.simulate_scan("", ts, interpolate_path(path, ts), rng);
                readings.extend(scan.readings.iter().map(|reading| FeedReading {
                    ts,
                    phone,
                    ap: make_ap_mac(reading.ap),
                    dbm: reading.dbm,
                }));
                ts += rng.random_range(transmit_interval_ms * 3 / 4..transmit_interval_ms * 5 / 4);
            }
        }
    }
    readings.sort_unstable();
    readings
}

fn select_latest_per_phone(readings: &[FeedReading]) -> Vec<FeedReading> {
    let latest: BTreeMap<_, _> = readings.iter().map(|reading| (reading.phone, *reading)).collect();
    latest.into_values().collect()
}

/// Encodes `readings` as the messages of `vendor`, and parses them. Returns each batch with its
/// arrival time, in arrival order.
pub fn simulate_feed(
    vendor: Vendor,
    readings: &[FeedReading],
    rng: &mut SeededRng,
) -> Vec<(Millis, RecordBatch)> {
    let meraki = MerakiParser { secret: SECRET.into(), rssi_offset: -95, period_ms: 60_000 };
    let mist = MistParser::new(SECRET, 10_000);
    let aruba = ArubaParser::new(SECRET, 30_000);
    let find3 = Find3Parser { family: None, period_ms: 90_000 };
    let (report_interval_ms, max_delay_ms) = match vendor {
        Vendor::MerakiV2 | Vendor::MerakiV3 => (60_000, 3000),
        Vendor::Mist => (10_000, 1000),
        Vendor::Aruba => (30_000, 50),
        Vendor::Find3Passive => (50_000, 200),
        Vendor::Sniffers => (1000, 200),
    };
    // Meraki v3 sends one message for the whole network. Otherwise each AP sends its own.
    let readings_by_sender = readings.iter().copied().into_group_map_by(|reading| match vendor {
        Vendor::MerakiV3 => make_ap_mac(0),
        _ => reading.ap,
    });
    let mut batches = Vec::new();
    for (ap, readings) in readings_by_sender.into_iter().sorted() {
        let first_report_ms = START_MS + rng.random_range(0..report_interval_ms);
        let clock_skew_ms = rng.random_range(-300..300);
        let report_times = first_report_ms..END_MS + report_interval_ms;
        for sent_ms in report_times.step_by(report_interval_ms as usize) {
            let find_index = |ts| readings.partition_point(|reading| reading.ts < ts);
            let select_recent =
                |window_ms: Millis| &readings[find_index(sent_ms - window_ms)..find_index(sent_ms)];
            let new_readings = select_recent(report_interval_ms);
            let arrival_ms = sent_ms + rng.random_range(0..max_delay_ms);
            let batch = match vendor {
                Vendor::MerakiV2 => {
                    let body = encode_meraki_v2(ap, &select_latest_per_phone(new_readings));
                    meraki.parse_body(&body, arrival_ms)
                }
                Vendor::MerakiV3 => meraki.parse_body(&encode_meraki_v3(new_readings), arrival_ms),
                Vendor::Mist => {
                    let body = encode_mist(&select_latest_per_phone(new_readings));
                    mist.parse_body(&body, compute_mist_signature(&body).as_bytes(), arrival_ms)
                }
                // The AP keeps reporting a station for 4 minutes after its last frame.
                Vendor::Aruba => {
                    let stations = select_latest_per_phone(select_recent(4 * MINUTE_MS));
                    let datagram = encode_aruba_compound(0, ap, &stations, sent_ms);
                    aruba.parse_datagram(&datagram, arrival_ms).map(|parsed| parsed.batch)
                }
                // The scanner captures for 40 s, and reports the start time of the capture.
                Vendor::Find3Passive => {
                    let latest = select_latest_per_phone(select_recent(40_000));
                    let rss = latest.iter().map(|reading| (reading.phone, reading.dbm));
                    find3.parse_passive_scan(&encode_find3(ap, sent_ms - 40_000, rss), arrival_ms)
                }
                Vendor::Sniffers => Ok(simulate_sniffer(new_readings, clock_skew_ms)),
            };
            batches.push((arrival_ms, batch.unwrap()));
        }
    }
    batches.sort_by_key(|(arrival_ms, _)| *arrival_ms);
    batches
}

/// Captures each of one AP's `readings` as a burst of three probe requests, and parses the capture.
fn simulate_sniffer(readings: &[FeedReading], clock_skew_ms: Millis) -> RecordBatch {
    let mut batch = RecordBatch::default();
    let Some(first_reading) = readings.first() else { return batch };
    let ap = first_reading.ap.to_compact_string();
    let encode_burst = |reading: &FeedReading| {
        [0, 20, 110].map(|offset_ms| {
            let ts = reading.ts + clock_skew_ms + offset_ms;
            let (ts, mut frame) = encode_probe_request(&FeedReading { ts, ..*reading });
            set_sequence_number(&mut frame, (reading.ts + offset_ms) as u16);
            (ts, frame)
        })
    };
    let capture = encode_pcap(readings.iter().flat_map(encode_burst));
    for record in CaptureReader::new(&*capture).map(Result::unwrap) {
        record.push_to_batch(&mut batch, &ap);
    }
    batch
}
