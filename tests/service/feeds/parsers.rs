//! The vendor parsers, on published samples and on invalid messages.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use rand::RngExt;
use rssentry::ingest::vendors::aruba::ArubaParser;
use rssentry::ingest::vendors::find3::Find3Parser;
use rssentry::ingest::vendors::meraki::MerakiParser;
use rssentry::ingest::vendors::mist::MistParser;
use rssentry::ingest::{FeedReading, IngestError, RecordBatch};
use rssentry::sim::{self, START_MS};
use rssentry::wire::{Millis, Record, format_bssid_id};
use serde_json::{Value, json};

use super::harness::*;
use super::payloads::*;
use crate::data::find_data_set;
use crate::support::*;

/// Formats each record as one string, with its timestamp relative to `origin_ms` and each address
/// shortened to its last octet. `~` marks a locally administered address, and `^` a BSSID.
fn summarize_batch(batch: Result<RecordBatch, IngestError>, origin_ms: Millis) -> Vec<String> {
    let batch = batch.unwrap();
    let format_record = |json: &str| match Record::parse(json.as_bytes()).unwrap() {
        Record::Reading { phone, ts, ap, dbm, .. } => {
            format!("{} {} {} {dbm}", ts - origin_ms, phone.0, ap.0)
        }
        Record::Tuple { phone, ts, rss, .. } => {
            let rss = rss.iter().map(|(ap, dbm)| format!("{} {dbm}", ap.0)).join(" ");
            format!("{} {} {rss}", ts - origin_ms, phone.0)
        }
        Record::Heartbeat { ap, ts } => format!("{} heartbeat {}", ts - origin_ms, ap.0),
    };
    let lines = str::from_utf8(&batch.json_lines).unwrap().lines().map(format_record);
    let shorten_addresses = |line: String| {
        line.replace("00:00:5e:00:53:", "")
            .replace("02:00:5e:00:53:", "~")
            .replace(&format_bssid_id(""), "^")
    };
    let rejected = (batch.rejected_count > 0).then(|| format!("{} rejected", batch.rejected_count));
    lines.map(shorten_addresses).chain(rejected).collect()
}

fn parse_meraki(body: &[u8]) -> Result<RecordBatch, IngestError> {
    MerakiParser { secret: SECRET.into(), rssi_offset: -95, period_ms: 60_000 }
        .parse_body(body, START_MS)
}

fn parse_mist(body: &[u8]) -> Result<RecordBatch, IngestError> {
    MistParser::new(SECRET, 10_000).parse_body(
        body,
        compute_mist_signature(body).as_bytes(),
        START_MS,
    )
}

fn parse_aruba(datagram: &[u8]) -> Result<RecordBatch, IngestError> {
    ArubaParser::new(SECRET, 30_000)
        .parse_datagram(datagram, START_MS)
        .map(|datagram| datagram.batch)
}

const FIND3_PARSER: Find3Parser = Find3Parser { family: None, period_ms: 90_000 };

/// Reads a sample file, and decodes it if `name` ends in `.hex`.
fn read_sample(directory: &Path, name: &str) -> Vec<u8> {
    let bytes = fs::read(directory.join(name)).unwrap();
    if name.ends_with(".hex") { hex::decode(bytes.trim_ascii()).unwrap() } else { bytes }
}

#[test]
#[ignore = "needs the data set vendor-samples"]
fn every_published_sample_parses_to_its_readings() {
    let directory = find_data_set("vendor-samples");
    let load_sample = |name| read_sample(&directory, name);
    let assert_records = |batch, origin_ms, expected: &str| {
        assert_eq!(summarize_batch(batch, origin_ms).join(", "), expected)
    };
    assert_records(
        parse_meraki(&load_sample("meraki/v2-wifi.json")),
        1_473_697_392_000,
        "0 02 01 -75, 30000 04 01 -31, 34000 09 01 -38, 38000 08 01 -67, 39000 03 01 -44, \
         41000 07 01 -52, 44000 06 01 -51, 47000 05 01 -39",
    );
    assert_records(
        parse_meraki(&load_sample("meraki/v3-wifi-rssirecords.json")),
        1_574_951_241_000,
        "0 15 ~11 -32, 0 15 ~12 -54, 0 15 ~13 -51, 14000 15 ~11 -32, 14000 15 ~12 -51, \
         14000 15 ~13 -52, 25000 15 ~11 -34, 25000 15 ~12 -51, 25000 15 ~13 -51, 25000 15 ~14 -45",
    );
    assert_records(
        parse_meraki(&load_sample("meraki/v3-wifi-empty-locations.json")),
        1_637_676_060_000,
        "17000 18 17 -76, 32000 1d 17 -86, 38000 1e 17 -89, 42000 19 17 -92, 42000 1a 17 -90, \
         42000 1b 17 -86, 43000 1c 17 -88, 49000 16 17 -60",
    );
    assert_records(parse_meraki(&load_sample("meraki/v3-bluetooth.json")), 0, "");
    for name in ["mist/wifi-conn-raw.json", "mist/wifi-unconn-raw.json"] {
        assert_records(parse_mist(&load_sample(name)), START_MS, "0 02 01 -92, 0 03 01 -94");
    }
    assert_records(parse_mist(&load_sample("mist/ping.json")), 0, "");
    let compound = load_sample("aruba/built-compound-two-stations.hex");
    assert_records(parse_aruba(&compound), START_MS, "-2000 10 01 -60, -17000 ~11 01 -81");
    assert_eq!(list_field_values(parse_aruba(&compound), "band_ghz"), json!([5, 2.4]));
    assert_records(
        parse_aruba(&load_sample("aruba/built-ap-notification.hex")),
        START_MS,
        "0 heartbeat 01",
    );
    assert!(matches!(
        parse_aruba(&load_sample("aruba/compound-header.hex")),
        Err(IngestError::Malformed(_))
    ));

    let expected_rss =
        "2b -73 2c -81 2d -39 2e -42 2f -43 33 -55 34 -90 35 -89 ~30 -43 ~31 -39 ~32 -43";
    let sent_ms = 1_520_424_248_897;
    assert_records(
        FIND3_PARSER.parse_active_scan(&load_sample("find3/data.json"), START_MS),
        sent_ms,
        &format!("0 device {expected_rss}"),
    );
    let mut passive_readings =
        expected_rss.split(' ').tuples().map(|(mac, dbm)| format!("0 wifi-{mac} device {dbm}"));
    assert_records(
        FIND3_PARSER.parse_passive_scan(&load_sample("find3/passive.json"), START_MS),
        sent_ms,
        &passive_readings.join(", "),
    );
    let learning_scans = String::from_utf8(load_sample("find3/data-learning.jsonl")).unwrap();
    assert_eq!(learning_scans.lines().count(), 12);
    for line in learning_scans.lines() {
        let scan: Value = serde_json::from_str(line).unwrap();
        let tuple = FIND3_PARSER.parse_active_scan(line.as_bytes(), START_MS).unwrap().json_lines;
        let expected = json!({ "phone": scan["d"], "ts": scan["t"], "rss": scan["s"]["wifi"] });
        assert_eq!(serde_json::from_slice::<Value>(&tuple).unwrap(), expected);
    }
}

#[test]
#[ignore = "needs the data set vendor-samples"]
fn service_accepts_published_samples_only_with_the_correct_secret() {
    let directory = find_data_set("vendor-samples");
    let load_sample = |name: &str| read_sample(&directory, name);
    for (secret, status, expected_counts) in [(SECRET, 200, [26, 4, 3, 12]), ("other", 401, [0; 4])]
    {
        let (service, _directory) = start_ingest_with_secret(ALL_FEEDS, secret);
        for name in ["v2-wifi", "v3-wifi-rssirecords", "v3-wifi-empty-locations", "v3-bluetooth"] {
            let body = load_sample(&format!("meraki/{name}.json"));
            assert_eq!(post_signed(&service, "/v1/feeds/meraki", &body).0, status);
        }
        for line in String::from_utf8(load_sample("mist/built-signatures.txt")).unwrap().lines() {
            let (signature, name) = line.split_once("  ").unwrap();
            let header = ["X-Mist-Signature-v2", signature];
            let body = load_sample(&format!("mist/{name}"));
            assert_eq!(post_with_header(&service, "/v1/feeds/mist", header, &body).0, status);
        }
        for name in ["data", "passive"] {
            let body = String::from_utf8(load_sample(&format!("find3/{name}.json"))).unwrap();
            let body = body.replace("FAMILY", &SECRET.to_uppercase());
            let (actual_status, response) =
                post_signed(&service, &format!("/{name}"), body.as_bytes());
            assert_eq!((actual_status, &response["success"]), (status, &json!(status == 200)));
        }
        let socket = connect_aruba_socket(&service);
        for name in ["built-ap-notification", "built-compound-two-stations"] {
            socket.send(&load_sample(&format!("aruba/{name}.hex"))).unwrap();
        }
        let outcome = if status == 200 { "taken" } else { "denied" };
        wait_until("both datagrams", || fetch_message_count(&service, "aruba", outcome) == 2);
        let mut buffer = [0; 100];
        socket.set_nonblocking(true).unwrap();
        let reply = socket.recv(&mut buffer).ok().map(|length| buffer[..length].to_vec());
        assert_eq!(reply, (status == 200).then(|| load_sample("aruba/built-ack.hex")));
        assert_eq!(
            ["meraki", "mist", "aruba", "find3"]
                .map(|feed| fetch_accepted_record_count(&service, feed)),
            expected_counts
        );
    }
}

#[test]
fn invalid_observation_does_not_affect_the_rest_of_its_message() {
    let [ap_mac, client_mac] = [1, 2].map(|index| make_ap_mac(index).to_string());
    let time = "2023-11-14T22:13:20Z";
    let observations = json!([
        null, { "clientMac": "x", "rssi": 40, "seenEpoch": 1 },
        { "clientMac": client_mac, "rssi": 40 },
        { "clientMac": client_mac, "rssi": 400, "seenTime": time },
        { "clientMac": client_mac, "rssi": "40", "seenTime": time },
    ]);
    let v2_body = encode_meraki_envelope(
        "2.1",
        "DevicesSeen",
        json!({ "apMac": ap_mac, "observations": observations }),
    );
    assert_eq!(summarize_batch(parse_meraki(&v2_body), START_MS), ["0 02 01 -55", "4 rejected"]);

    let records = json!([{ "apMac": ap_mac, "rssi": "NaN" }, { "apMac": ap_mac, "rssi": -50 }, 7]);
    let locations =
        json!([{ "time": "soon" }, { "time": time, "x": "NaN", "rssiRecords": records }]);
    let clients =
        json!([{ "clientMac": client_mac, "locations": locations, "latestRecord": 1 }, {}]);
    let v3_body = encode_meraki_envelope(
        "3.0",
        "WiFi",
        json!({ "observations": clients, "reportingAps": [{ "mac": ap_mac }] }),
    );
    assert_eq!(
        summarize_batch(parse_meraki(&v3_body), START_MS),
        ["0 02 01 -50", "0 heartbeat 01", "4 rejected"]
    );

    let packets = json!([{}, { "rssi": 0 }, { "rssi": -61.6 }]);
    let events = json!([{}, { "ap_id": ap_mac, "client_id": client_mac, "packets": packets }]);
    let webhook = json!({ "topic": "wifi-conn-raw", "events": events }).to_string();
    assert_eq!(
        summarize_batch(parse_mist(webhook.as_bytes()), START_MS),
        ["0 02 01 -62", "3 rejected"]
    );

    let scan = json!({ "f": "f", "d": " Pi ", "t": 0, "s": { "wifi": { &ap_mac: null, &client_mac: -70 } } });
    let passive = FIND3_PARSER.parse_passive_scan(scan.to_string().as_bytes(), START_MS);
    assert_eq!(summarize_batch(passive, START_MS), ["0 wifi-02 pi -70", "1 rejected"]);
}

#[test]
fn aruba_parses_station_and_extended_reports_regardless_of_the_count_field() {
    const EXTENDED_REPORT: u8 = 0x17;
    let encode_station_report = |device_type, rssi, age_s: u32| {
        let report = [
            &make_ap_mac(2).0[..],
            &[0, 0, 6, rssi, device_type, 1],
            &[0; 12],
            &age_s.to_be_bytes(),
        ];
        encode_aruba_message(ARUBA_STATION_REPORT, 0, make_ap_mac(1), &report.concat())
    };
    let mut extended = [0; 56];
    extended[..6].copy_from_slice(&make_ap_mac(3).0);
    extended[47] = 0xb0; // -80 dBm
    let extended = encode_aruba_message(EXTENDED_REPORT, 0, make_ap_mac(1), &extended);
    let neighbour_ap = encode_station_report(2, 0xc4, 0);
    let stale = encode_station_report(1, 0xc4, 99);
    let invalid_rss = encode_station_report(1, 5, 0);
    let valid = encode_station_report(1, 0xc4, 3);
    let truncated = encode_station_report(1, 0xc4, 0)[..30].to_vec();
    let payload = [vec![0, 1, 0, 0], neighbour_ap, stale, invalid_rss, valid, extended, truncated];
    let compound = sign_aruba_message(&encode_aruba_message(
        ARUBA_COMPOUND_REPORT,
        1,
        make_ap_mac(1),
        &payload.concat(),
    ));
    assert_eq!(
        summarize_batch(parse_aruba(&compound), START_MS),
        ["0 ^02 01 -60", "-3000 02 01 -60", "0 03 01 -80", "2 rejected"]
    );
}

/// Returns the value of `field` in each record.
fn list_field_values(batch: Result<RecordBatch, IngestError>, field: &str) -> Value {
    let json_lines = batch.unwrap().json_lines;
    let records = serde_json::Deserializer::from_slice(&json_lines).into_iter::<Value>();
    records.map(|record| record.unwrap()[field].clone()).collect()
}

#[test]
fn aruba_ap_report_yields_a_bssid_reading_and_a_heartbeat() {
    const AP_EX_REPORT: u8 = 0x18;
    let encode_report =
        |channel| [&make_ap_mac(2).0[..], &[b'x'; 33], &[channel, 2, 0xb0], &[0; 10]].concat();
    let payload = [1, 14, 36, 165, 37, 0].map(encode_report).concat();
    let datagram =
        sign_aruba_message(&encode_aruba_message(AP_EX_REPORT, 1, make_ap_mac(1), &payload));
    assert_eq!(
        summarize_batch(parse_aruba(&datagram), START_MS),
        [&["0 ^02 01 -80"; 6][..], &["0 heartbeat 01"]].concat()
    );
    assert_eq!(
        list_field_values(parse_aruba(&datagram), "band_ghz"),
        json!([2.4, 2.4, 5, 5, null, null, null])
    );
}

#[test]
fn mist_band_is_optional() {
    let bands = [json!("2.4GHz"), json!("5GHz"), json!("6GHz"), json!("b"), json!([]), json!(null)];
    let packets = bands.map(|band| json!({ "band": band, "rssi": -60 }));
    let [ap_mac, client_mac] = [1, 2].map(|index| make_ap_mac(index).to_string());
    let events = json!([{ "ap_id": ap_mac, "client_id": client_mac, "packets": packets }]);
    let webhook = json!({ "topic": "wifi-conn-raw", "events": events }).to_string();
    assert_eq!(
        list_field_values(parse_mist(webhook.as_bytes()), "band_ghz"),
        json!([2.4, 5, 6, null, null, null])
    );
}

#[test]
fn corrupt_message_never_panics_and_is_never_quoted_in_an_error() {
    type Parser = fn(&[u8]) -> Result<RecordBatch, IngestError>;
    let rng = &mut sim::create_rng(1, "damage");
    let readings =
        [0, 1, 2].map(|index| FeedReading { phone: make_phone_mac(index), ..make_reading(-60) });
    let find3_body = encode_find3(
        make_phone_mac(0),
        START_MS,
        readings.iter().map(|reading| (reading.phone, reading.dbm)),
    );
    let compound = encode_aruba_compound(0, make_ap_mac(1), &readings, START_MS);
    let cases: [(_, Parser); 5] = [
        (encode_meraki_v2(make_ap_mac(1), &readings), parse_meraki),
        (encode_meraki_v3(&readings), parse_meraki),
        (encode_mist(&readings), parse_mist),
        (find3_body, |body| FIND3_PARSER.parse_passive_scan(body, START_MS)),
        // Signed after the mutation, so that the corrupt message passes authentication.
        (compound[..compound.len() - 20].into(), |message| {
            parse_aruba(&sign_aruba_message(message))
        }),
    ];
    for (valid, parse) in cases {
        assert_eq!(summarize_batch(parse(&valid), START_MS).len(), readings.len());
        for _ in 0..2000 {
            let mut corrupt = valid.clone();
            let [source_index, target_index] = [(); 2].map(|()| rng.random_range(0..valid.len()));
            match rng.random_range(0..3) {
                0 => corrupt[target_index] = valid[source_index],
                1 => corrupt[target_index] = rng.random(),
                _ => drop(
                    corrupt.drain(source_index.min(target_index)..source_index.max(target_index)),
                ),
            }
            if let Err(error) = parse(&corrupt) {
                assert!(!error.to_string().contains("c3"), "{error}");
            }
        }
    }
}

#[test]
fn find3_rejects_a_device_name_over_128_bytes() {
    // The name is copied into every reading, so a long one would amplify the message.
    let build_scan =
        |length| json!({ "f": "f", "d": "x".repeat(length), "s": { "wifi": { "p": -70 } } });
    let [longest, too_long] = [128, 129].map(|length| {
        FIND3_PARSER.parse_passive_scan(build_scan(length).to_string().as_bytes(), START_MS)
    });
    assert_eq!(summarize_batch(longest, START_MS).len(), 1);
    assert_contains(&too_long.unwrap_err().to_string(), "`d` is over 128 bytes");
}
