//! Readings per CPU second in the `ingest` role, from a vendor's bytes to Kafka's acknowledgement.

#[allow(dead_code, reason = "only the tests use some of the helpers")]
#[path = "../../tests/service/feeds/harness.rs"]
mod harness;
#[allow(dead_code, reason = "only the tests use some of the helpers")]
#[path = "../../tests/service/feeds/payloads.rs"]
mod payloads;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::{fs, thread};

use itertools::Itertools;
use rssentry::ingest::FeedReading;
use rssentry::sim::START_MS;
use serde_json::json;

use self::harness::*;
use self::payloads::*;
use crate::support::*;

const READING_COUNT: usize = 200_000;
/// Readings per message.
const BATCH_SIZES: [usize; 2] = [10, 1000];
const CONNECTION_COUNT: usize = 64;
/// Sent before waiting for an acknowledgement. They must fit in the service's receive buffer.
const MAX_DATAGRAMS_IN_FLIGHT: usize = 50;
const ARUBA_AP_NOTIFICATION: u8 = 0x15;
const CLOCK_TICKS_PER_SECOND: f64 = 100.0;

type Encoder = fn(&[FeedReading]) -> Vec<u8>;

/// Returns element `index` of a sequence in which each AP reports 1000 phones in a row.
fn build_ap_ordered_reading(index: usize) -> FeedReading {
    let ts = START_MS + index as i64;
    let dbm = -40 - (index % 47) as i8;
    FeedReading {
        ts,
        phone: make_phone_mac(index),
        ap: make_ap_mac((index / 1000 % 32) as u16),
        dbm,
    }
}

/// Returns element `index` of a sequence in which ten APs report each phone at the same time.
fn build_phone_ordered_reading(index: usize) -> FeedReading {
    FeedReading { ap: make_ap_mac((index % 10) as u16), ..build_ap_ordered_reading(index / 10) }
}

fn encode_json_lines(readings: &[FeedReading]) -> Vec<u8> {
    let build_record = |reading: &FeedReading| {
        json!({
            "phone": reading.phone.to_string(), "ts": reading.ts,
            "ap": reading.ap.to_string(), "dbm": reading.dbm,
        })
    };
    readings.iter().map(build_record).join("\n").into()
}

fn encode_find3_active_scan(readings: &[FeedReading]) -> Vec<u8> {
    encode_find3(
        readings[0].phone,
        readings[0].ts,
        readings.iter().map(|reading| (reading.ap, reading.dbm)),
    )
}

fn encode_find3_passive_scan(readings: &[FeedReading]) -> Vec<u8> {
    encode_find3(
        readings[0].ap,
        readings[0].ts,
        readings.iter().map(|reading| (reading.phone, reading.dbm)),
    )
}

pub fn measure_throughput() {
    let settings = format!("[feeds]\nmax_requests_per_second = 1000000\n{ALL_FEEDS}");
    let deployment = Deployment { kafka_settings: settings, ..Deployment::with_partitions(6) };
    write_secrets(deployment.directory.path(), SECRET);
    let service = Service::spawn(deployment.create_command("run", "a").args(["--role", "ingest"]));
    let [ap_ordered, phone_ordered] = [build_ap_ordered_reading, build_phone_ordered_reading]
        .map(|build_reading| (0..READING_COUNT).map(build_reading).collect_vec());
    let feeds: [(_, _, _, &[usize], Encoder); _] = [
        ("JSON Lines", "/v1/readings", &ap_ordered, &BATCH_SIZES, encode_json_lines),
        ("Meraki v2", "/v1/feeds/meraki", &ap_ordered, &BATCH_SIZES, |chunk| {
            encode_meraki_v2(chunk[0].ap, chunk)
        }),
        ("Meraki v3", "/v1/feeds/meraki", &phone_ordered, &BATCH_SIZES, encode_meraki_v3),
        ("Mist", "/v1/feeds/mist", &ap_ordered, &BATCH_SIZES, encode_mist),
        ("FIND3 /passive", "/passive", &ap_ordered, &BATCH_SIZES, encode_find3_passive_scan),
        // A request contains only one scan.
        ("FIND3 /data", "/data", &phone_ordered, &BATCH_SIZES[..1], encode_find3_active_scan),
    ];
    for (name, path, readings, sizes, encode) in feeds {
        for &size in sizes {
            let requests = readings
                .chunks(size)
                .map(|chunk| encode_http_request(&service, path, &encode(chunk)))
                .collect_vec();
            report_cpu_rate(&format!("{name}, {size} in a request"), &service, || {
                thread::scope(|scope| {
                    for connection_requests in
                        requests.chunks(requests.len().div_ceil(CONNECTION_COUNT))
                    {
                        scope.spawn(|| send_requests(service.port, connection_requests));
                    }
                });
            });
        }
    }
    let accepted_counts =
        ["json", "meraki", "mist", "find3"].map(|feed| fetch_accepted_record_count(&service, feed));
    assert_eq!(
        accepted_counts,
        [
            2 * READING_COUNT,
            4 * READING_COUNT,
            2 * READING_COUNT,
            2 * READING_COUNT + READING_COUNT / 10
        ]
    );
    measure_aruba(&service, &ap_ordered);
    measure_capture(&deployment, &ap_ordered);
}

fn encode_http_request(service: &Service, path: &str, body: &[u8]) -> Vec<u8> {
    let signature = compute_mist_signature(body);
    let length = body.len();
    let authorization = service.format_authorization_line();
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
         {authorization}X-Mist-Signature-v2: {signature}\r\nContent-Length: {length}\r\n\r\n"
    );
    [head.as_bytes(), body].concat()
}

/// Sends `requests` on one connection, each after the response to the previous one.
fn send_requests(port: u16, requests: &[Vec<u8>]) {
    let mut connection = BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap());
    for request in requests {
        connection.get_mut().write_all(request).unwrap();
        let head = connection.by_ref().lines().map(Result::unwrap);
        let head = head.take_while(|line| !line.is_empty()).collect_vec();
        assert_eq!(head[0], "HTTP/1.1 200 OK");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        connection.read_exact(&mut vec![0; length.unwrap().parse().unwrap()]).unwrap();
    }
}

fn measure_aruba(service: &Service, readings: &[FeedReading]) {
    let socket = connect_aruba_socket(service);
    // 32 station reports fill an Ethernet frame.
    for size in [10, 32] {
        let encode = |chunk: &[FeedReading]| {
            encode_aruba_compound(0, chunk[0].ap, chunk, chunk[chunk.len() - 1].ts)
        };
        let datagrams = readings.chunks(size).map(encode).collect_vec();
        let mut sent_count = fetch_message_count(service, "aruba", "taken");
        report_cpu_rate(&format!("Aruba, {size} in a datagram"), service, || {
            // The service acknowledges an AP notification, which provides flow control.
            let notification = sign_aruba_message(&encode_aruba_message(
                ARUBA_AP_NOTIFICATION,
                0,
                make_ap_mac(0),
                &[],
            ));
            for chunk in datagrams.chunks(MAX_DATAGRAMS_IN_FLIGHT) {
                for datagram in chunk.iter().chain([&notification]) {
                    sent_count += usize::from(socket.send(datagram).is_ok());
                }
                socket.recv(&mut [0; 64]).unwrap();
            }
            wait_until("every datagram", || {
                fetch_message_count(service, "aruba", "taken") == sent_count
            });
        });
    }
}

/// Measures `rssentry capture` writing to standard output, as it does for `replay`.
fn measure_capture(deployment: &Deployment, readings: &[FeedReading]) {
    const REPEAT_COUNT: usize = 5;
    let file = deployment.directory.path().join("hall.pcap");
    fs::write(
        &file,
        encode_pcap((0..REPEAT_COUNT).flat_map(|_| readings).map(encode_probe_request)),
    )
    .unwrap();
    let initial_cpu_s = read_cpu_time_s("self", CUTIME_INDEX);
    let mut process =
        create_command().arg("capture").arg(file).stdout(Stdio::piped()).spawn().unwrap();
    let reading_count = BufReader::new(process.stdout.take().unwrap()).split(b'\n').count();
    assert!(process.wait().unwrap().success() && reading_count == REPEAT_COUNT * readings.len());
    print_rate("pcap", reading_count, read_cpu_time_s("self", CUTIME_INDEX) - initial_cpu_s);
}

/// Indices of `utime` and `cutime` in `/proc/PID/stat`, counted from the field after the command
/// name. Each is followed by the corresponding system time.
const UTIME_INDEX: usize = 11;
const CUTIME_INDEX: usize = 13;

fn read_cpu_time_s(pid: &str, field_index: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(field_index).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / CLOCK_TICKS_PER_SECOND
}

fn report_cpu_rate(description: &str, service: &Service, send_readings: impl FnOnce()) {
    let read_service_cpu_s = || read_cpu_time_s(&service.pid().to_string(), UTIME_INDEX);
    let initial_cpu_s = read_service_cpu_s();
    send_readings();
    print_rate(
        &format!("{description}, into Kafka"),
        READING_COUNT,
        read_service_cpu_s() - initial_cpu_s,
    );
}

fn print_rate(description: &str, reading_count: usize, cpu_time_s: f64) {
    println!(
        "ingest, {description}: {:.0} readings/s on one core",
        reading_count as f64 / cpu_time_s
    );
}
