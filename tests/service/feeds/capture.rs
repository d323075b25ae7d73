//! The pcap and pcapng reader, and the `rssentry capture` command.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Stdio;

use flate2::read::GzDecoder;
use itertools::Itertools;
use rand::RngExt;
use rssentry::ingest::capture::{CaptureReader, CaptureReading};
use rssentry::ingest::{FeedReading, Transmitter};
use rssentry::sim::{self, START_MS};
use rssentry::wire::{Band, Millis};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::harness::*;
use super::payloads::*;
use crate::data::find_data_set;
use crate::support::*;

const PCAP_HEADER_BYTES: usize = 24;
const PCAP_LINK_TYPE_OFFSET: usize = 20;
const LINK_TYPE_ETHERNET: i64 = 1;
const LINK_TYPE_RADIOTAP: i64 = 127;

/// Builds a probe request from phone 1 at each offset from [`START_MS`].
fn build_probes(offsets_ms: impl IntoIterator<Item = Millis>) -> Vec<Packet> {
    let build_reading = |offset_ms| FeedReading { ts: START_MS + offset_ms, ..make_reading(-60) };
    offsets_ms
        .into_iter()
        .map(|offset_ms| encode_probe_request(&build_reading(offset_ms)))
        .collect()
}

/// Returns each record's offset from [`START_MS`] and its reading, which is `None` for a heartbeat.
fn read_capture(capture: impl Read) -> Vec<(Millis, Option<(Transmitter, i8)>)> {
    let records = CaptureReader::new(capture).map(Result::unwrap);
    let summarize = |reading: CaptureReading| (reading.transmitter, reading.dbm);
    records.map(|record| (record.ts - START_MS, record.reading.map(summarize))).collect()
}

/// Returns the readings of a capture of `packets`, which may be in any order.
fn capture_readings(packets: impl IntoIterator<Item = Packet>) -> Vec<CaptureReading> {
    let capture = encode_pcap(packets.into_iter().sorted());
    CaptureReader::new(&*capture).filter_map(|record| record.unwrap().reading).collect()
}

/// Builds 100 beacons of AP 1, with sequence numbers from 0.
fn build_beacons(start_ms: Millis, dbm: i8) -> Vec<Packet> {
    let build_beacon =
        |((ts, timer_us), seq)| (ts, encode_beacon(make_ap_mac(1), dbm, seq, timer_us));
    iter_beacon_times(start_ms).zip(0..100).map(build_beacon).collect()
}

fn list_sequence_numbers(readings: &[CaptureReading], dbm: i8) -> Vec<u16> {
    let matching = readings.iter().filter(|reading| reading.dbm == dbm);
    matching.map(|reading| reading.seq.unwrap()).collect()
}

/// Returns one byte per `read` call, the worst case for a pipe.
struct SingleByteReader<'a>(&'a [u8]);

impl Read for SingleByteReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

/// Encodes a section that has each packet on two interfaces: Ethernet, and radiotap with a
/// non-default timestamp resolution and offset.
fn encode_pcapng(packets: &[Packet], is_big_endian: bool) -> Vec<u8> {
    const SECTION_HEADER: i64 = 0x0a0d_0d0a;
    const INTERFACE_DESCRIPTION: i64 = 1;
    const ENHANCED_PACKET: i64 = 6;
    let encode_integer = |value: i64, byte_count: usize| {
        let bytes = value.to_le_bytes().into_iter().take(byte_count);
        if is_big_endian { bytes.rev().collect_vec() } else { bytes.collect() }
    };
    // Each of `fields` is a value and its width in bytes.
    let encode_block = |block_type, fields: &[(i64, usize)], data: &[u8]| {
        let mut body =
            fields.iter().flat_map(|&(value, width)| encode_integer(value, width)).collect_vec();
        body.extend(data);
        body.resize(body.len().next_multiple_of(4), 0);
        let length = encode_integer(body.len() as i64 + 12, 4);
        [encode_integer(block_type, 4), length.clone(), body, length].concat()
    };
    let [ethernet_fields, radiotap_fields] =
        [LINK_TYPE_ETHERNET, LINK_TYPE_RADIOTAP].map(|link_type| [(link_type, 2), (0, 2), (0, 4)]);
    // `if_tsresol` is 1/1024 s, and `if_tsoffset` is `START_MS`.
    let timestamp_options =
        [(9, 2), (1, 2), (0x8a, 1), (0, 3), (14, 2), (8, 2), (START_MS / 1000, 8), (0, 4)];
    let mut file = [
        encode_block(SECTION_HEADER, &[(0x1a2b_3c4d, 4), (1, 2), (0, 2), (-1, 8)], &[]),
        encode_block(INTERFACE_DESCRIPTION, &ethernet_fields, &[]),
        encode_block(
            INTERFACE_DESCRIPTION,
            &[&radiotap_fields[..], &timestamp_options].concat(),
            &[],
        ),
    ]
    .concat();
    for ((ts, frame), interface_id) in packets.iter().cartesian_product([0, 1]) {
        let ticks = (ts - START_MS) * 1024 / 1000;
        let length = frame.len() as i64;
        let fields = [interface_id, 0, ticks, length, length].map(|value| (value, 4));
        file.extend(encode_block(ENHANCED_PACKET, &fields, frame));
    }
    file
}

/// Encodes a big-endian pcap file with nanosecond timestamps.
fn encode_big_endian_pcap(packets: &[Packet]) -> Vec<u8> {
    let mut file = [0xa1b2_3c4d_u32, 0x0002_0004, 0, 0, 0xffff, 127].map(u32::to_be_bytes).concat();
    for (ts, frame) in packets {
        let header = [ts / 1000, ts % 1000 * 1_000_000, frame.len() as i64, 1500];
        file.extend(header.into_iter().flat_map(|field| (field as u32).to_be_bytes()));
        file.extend(frame);
    }
    file
}

#[test]
#[ignore = "needs the data set brno-probes"]
fn every_frame_of_the_brno_probes_matches_the_published_csv() {
    let directory = find_data_set("brno-probes");
    let mut frame_count = 0;
    for (day, position) in ["02-29", "03-14", "03-16", "03-21"].iter().cartesian_product([1, 2]) {
        let name = format!("2024-{day}_position_{position}");
        let output = run_expecting_success(
            create_command().arg("capture").arg(directory.join(format!("{name}.pcap.gz"))),
        );
        let csv = GzDecoder::new(File::open(directory.join(format!("{name}.csv.gz"))).unwrap());
        let rows = csv::ReaderBuilder::new().delimiter(b';').from_reader(csv).into_records();
        for (line, row) in output.lines().zip_eq(rows.map(Result::unwrap)) {
            let reading: Value = serde_json::from_str(line).unwrap();
            // The CSV's timestamps are in UTC+1.
            let ts = format!("{}+01", &row[0]).parse::<jiff::Timestamp>().unwrap().as_millisecond();
            let dbm: i8 = row[5].parse().unwrap();
            let seq: u16 = row[7].parse().unwrap();
            let expected = json!({
                "phone": &row[2], "ts": ts, "ap": name, "dbm": dbm, "wlan_seq": seq, "band_ghz": 2.4,
            });
            assert_eq!(reading, expected);
            frame_count += 1;
        }
    }
    assert_eq!(frame_count, 116_683);
}

#[test]
fn records_do_not_depend_on_file_format_or_read_size() {
    let packets = build_probes([0, 125, 2000]);
    let expected = [0, 125, 2000]
        .map(|offset_ms| (offset_ms, Some((Transmitter::Phone(make_phone_mac(1)), -60))));
    for file in [
        encode_pcap(packets.clone()),
        encode_big_endian_pcap(&packets),
        encode_pcapng(&packets, true),
        [encode_pcapng(&packets[..1], false), encode_pcapng(&packets[1..], true)].concat(),
    ] {
        assert_eq!(read_capture(&*file), expected);
        assert_eq!(read_capture(SingleByteReader(&file)), expected);
    }
}

#[test]
fn frame_type_selects_the_transmitter_and_only_phones_postpone_heartbeats() {
    let bssid = make_ap_mac(1);
    let phone = make_phone_mac(1);
    let encode_frame = |flags, frame_control, transmitter| {
        encode_radiotap_frame(flags, -60, frame_control, transmitter, bssid)
    };
    let build_beacon = |timer_us| encode_beacon(bssid, -60, 0, timer_us);
    let uplink_data = encode_frame(0x10, [0x88, 1], phone);
    let frames = [
        (0, build_beacon(0)),
        (1, encode_frame(0x40, [0x40, 0], phone)), // probe request with a bad FCS
        (2, encode_frame(0, [0x08, 2], bssid)),    // downlink data
        (3, encode_frame(0, [0xc0, 0], bssid)),    // deauthentication
        (4, encode_frame(0, [0x50, 8], bssid)),    // retry of a probe response
        (4, encode_frame(0, [0xd4, 0], phone)),    // ACK
        (5, encode_frame(0, [0x00, 0], phone)),    // association request
        (6, uplink_data.clone()),
        (7, uplink_data.clone()),
        (250, uplink_data),
        (10_000, build_beacon(10_000_000)),
        (10_250, build_beacon(10_250_000)),
    ];
    let capture = encode_pcap(frames.map(|(offset_ms, frame)| (START_MS + offset_ms, frame)));
    let [reading, ap_reading] = [Transmitter::Phone(phone), Transmitter::Ap(bssid)]
        .map(|transmitter| Some((transmitter, -60)));
    assert_eq!(
        read_capture(&*capture),
        [
            (0, None),
            (0, ap_reading),
            (3, ap_reading),
            (5, reading),
            (6, reading),
            (250, reading),
            (10_250, None),
            (10_250, ap_reading)
        ]
    );
}

#[test]
fn reading_has_the_band_and_the_sequence_number_of_its_frame() {
    const FREQUENCY_OFFSET: usize = 26;
    let capture_metadata = |frame_control, mhz: u16, byte_count| {
        let mut frame =
            encode_radiotap_frame(0, -60, frame_control, make_phone_mac(1), make_ap_mac(1));
        set_sequence_number(&mut frame, 4095);
        frame[FREQUENCY_OFFSET..][..2].copy_from_slice(&mhz.to_le_bytes());
        frame.truncate(RADIOTAP_HEADER_BYTES + byte_count);
        let [reading] = capture_readings([(START_MS, frame)])[..] else { panic!() };
        (reading.seq, reading.band)
    };
    let [probe_request, uplink_data] = [[0x40, 0], [0x88, 1]];
    assert_eq!(capture_metadata(probe_request, 2484, 24), (Some(4095), Some(Band::Ghz2_4)));
    assert_eq!(capture_metadata(probe_request, 5885, 23), (None, Some(Band::Ghz5)));
    assert_eq!(capture_metadata(probe_request, 0, 24), (Some(4095), None));
    assert_eq!(capture_metadata(uplink_data, 5935, 24), (None, Some(Band::Ghz6)));
}

#[test]
fn sniffers_select_the_same_beacons_of_an_ap_and_its_clone_despite_clock_skew() {
    let expected = (0..100).step_by(10).collect_vec();
    for skew_ms in [0, 370] {
        // The clone transmits directly after the real AP.
        let packets = [build_beacons(skew_ms, -60), build_beacons(skew_ms + 310, -70)].concat();
        let readings = capture_readings(packets);
        assert_eq!(list_sequence_numbers(&readings, -60), expected);
        assert_eq!(list_sequence_numbers(&readings, -70), expected);
    }
}

#[test]
fn replayed_beacon_is_selected_and_leaves_room_for_the_real_ap() {
    let replayed_frame = build_beacons(0, -70)[5].1.clone();
    let replays = (0..100).map(|index| (START_MS + 1000 + 100 * index, replayed_frame.clone()));
    let readings = capture_readings(replays.chain(build_beacons(0, -60)));
    assert_eq!(list_sequence_numbers(&readings, -60), (0..100).step_by(10).collect_vec());
    assert_eq!(list_sequence_numbers(&readings, -70), [5; 100]);
}

#[test]
fn management_frames_of_an_ap_are_sampled_and_rate_limited() {
    let bssid = make_ap_mac(1);
    let build_deauthentication = |seq: u16| {
        let mut frame = encode_radiotap_frame(0, -60, [0xc0, 0], bssid, bssid);
        set_sequence_number(&mut frame, seq);
        (START_MS + Millis::from(seq), frame)
    };
    let readings = capture_readings((0..1000).map(build_deauthentication));
    assert_eq!(list_sequence_numbers(&readings, -60), (0..96).step_by(8).collect_vec());
}

#[test]
fn corruption_never_panics_and_truncation_loses_only_the_last_packet() {
    let rng = &mut sim::create_rng(1, "damage");
    let packets = build_probes([0, 125, 250]);
    for valid in [encode_pcap(packets.clone()), encode_pcapng(&packets, false)] {
        let results = CaptureReader::new(&valid[..valid.len() - 1]);
        assert_eq!(results.map(|result| result.is_ok()).collect_vec(), [true, true, false]);
        for _ in 0..3000 {
            let mut corrupt = valid.clone();
            (0..3).for_each(|_| corrupt[rng.random_range(0..valid.len())] = rng.random());
            assert!(CaptureReader::new(&*corrupt).count() <= 2 * packets.len() + 1);
        }
    }
}

#[test]
fn block_shorter_than_its_header_is_an_error() {
    const PROCESS_INFORMATION: u32 = 0x8000_0001;
    let block = [PROCESS_INFORMATION, 4, 0, 0].map(u32::to_le_bytes).concat();
    let capture = [encode_pcapng(&[], false), block].concat();
    let error = CaptureReader::new(&capture[..]).next().unwrap().err().unwrap();
    assert_contains(&error.to_string(), "corrupt");
}

#[test]
fn files_are_merged_in_time_order_and_each_invalid_input_is_reported() {
    let directory = TempDir::new().unwrap();
    let mut ethernet_capture = encode_pcap(build_probes([0]));
    ethernet_capture[PCAP_LINK_TYPE_OFFSET] = LINK_TYPE_ETHERNET as u8;
    for (name, bytes) in [
        ("hall.pcap", encode_pcap(build_probes([0, 250]))),
        ("stairs.pcapng", encode_pcapng(&build_probes([125, 375]), false)),
        ("truncated", encode_pcap(build_probes([0, 1]))[..200].into()),
        ("empty", Vec::new()),
        ("text", "time,mac,signal\n".repeat(9).into()),
        ("ethernet", ethernet_capture),
        ("no-rss", encode_pcap([(START_MS, vec![0, 0, 8, 0, 0, 0, 0, 0])])),
    ] {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    let create_capture_command = |args: &str| {
        let mut command = create_command();
        command.arg("capture").args(args.split(' ')).current_dir(directory.path());
        command
    };
    let list_output_aps = |args| {
        run_expecting_success(&mut create_capture_command(args))
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["ap"].clone())
            .collect_vec()
    };
    assert_eq!(list_output_aps("hall.pcap stairs.pcapng"), ["hall", "stairs", "hall", "stairs"]);
    assert_eq!(list_output_aps("hall.pcap --ap 00005E005301"), ["00:00:5e:00:53:01"; 2]);
    let output = run_expecting_failure(&mut create_capture_command("truncated hall.pcap"));
    assert_eq!(output.matches("dbm").count(), 3);
    for (args, expected) in [
        ("truncated", "truncated: the capture is truncated after 1 packets"),
        ("empty", "the capture is empty"),
        ("text", "neither pcap nor pcapng"),
        ("ethernet", "capture in monitor mode"),
        ("no-rss", "has a signal in dBm"),
        ("missing", "cannot read missing"),
        ("hall.pcap --ap a --ap b", "once for each file"),
    ] {
        assert_contains(&run_expecting_failure(&mut create_capture_command(args)), expected);
    }
}

#[test]
fn piped_frame_is_output_before_end_of_input() {
    let mut command = create_command();
    command.args(["capture", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = command.spawn().unwrap();
    process.stdin.as_ref().unwrap().write_all(&encode_pcap(build_probes([0]))).unwrap();
    let line = BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap();
    assert_contains(&line.unwrap(), &make_phone_mac(1).to_string());
    assert!(process.wait().unwrap().success());
}

#[test]
fn upload_loses_no_reading_across_a_service_restart() {
    let (first_service, directory) = start_ingest("");
    let listen_flag = format!("--listen=127.0.0.1:{}", first_service.port);
    let mut command = create_command();
    command.args(["capture", "-", "--url", &first_service.format_url("")]);
    command.arg("--data-dir").arg(directory.path());
    let mut process = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = process.stdin.take().unwrap();
    stdin.write_all(&encode_pcap(build_probes([0]))).unwrap();
    wait_until("the first reading", || fetch_accepted_record_count(&first_service, "json") == 1);
    first_service.stop();

    stdin.write_all(&encode_pcap(build_probes(1..101))[PCAP_HEADER_BYTES..]).unwrap();
    drop(stdin);
    let warning = BufReader::new(process.stderr.as_mut().unwrap()).lines().next().unwrap();
    assert_contains(&warning.unwrap(), "trying again");
    let second_service =
        Service::spawn(create_run_command(&directory, "").args(["--role", "ingest", &listen_flag]));
    assert!(process.wait().unwrap().success());
    assert_eq!(fetch_accepted_record_count(&second_service, "json"), 100);
}
