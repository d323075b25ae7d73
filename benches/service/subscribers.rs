//! The effect of event stream subscribers on the pipeline's throughput and latency.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};

use crate::support::*;
use crate::traffic::Traffic;

const SUBSCRIBER_COUNT: usize = 1000;
const TRAFFIC: Traffic = Traffic { phone_count: 20_000 };
const TIMED_TUPLE_COUNT: usize = 20 * TRAFFIC.phone_count;
const TRIAL_COUNT: usize = 3;
/// Low enough that every subscriber that reads can receive every event.
const STEADY_TUPLES_PER_SECOND: usize = 1000;

pub fn measure_overhead() {
    measure_peak_throughput();
    measure_steady_latency();
}

/// Reads event streams on one thread until it is dropped. The first stream is never read.
struct SubscriberPool {
    _runtime: Runtime,
    _stalled_stream: Option<TcpStream>,
    received_bytes: Arc<AtomicUsize>,
}

impl SubscriberPool {
    fn connect(service: &Service, paths: &[String]) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        let received_bytes = Arc::new(AtomicUsize::new(0));
        let mut streams = paths.iter().map(|path| {
            let mut stream = TcpStream::connect(("127.0.0.1", service.port)).unwrap();
            let authorization = service.format_authorization_line();
            let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{authorization}\r\n");
            stream.write_all(request.as_bytes()).unwrap();
            stream
        });
        let stalled_stream = streams.next();
        for stream in streams {
            let received_bytes = Arc::clone(&received_bytes);
            runtime.spawn(async move {
                stream.set_nonblocking(true).unwrap();
                let mut stream = tokio::net::TcpStream::from_std(stream).unwrap();
                let mut buffer = vec![0; 32 << 10];
                while let Ok(byte_count @ 1..) = stream.read(&mut buffer).await {
                    received_bytes.fetch_add(byte_count, Ordering::Relaxed);
                }
            });
        }
        wait_until("the subscribers", || service.fetch_metric("subscribers") == paths.len());
        Self { _runtime: runtime, _stalled_stream: stalled_stream, received_bytes }
    }

    fn get_received_megabytes(&self) -> f64 {
        self.received_bytes.load(Ordering::Relaxed) as f64 / 1e6
    }
}

/// Builds request bodies from the `tuple_count` tuples that follow the warm-up.
fn build_bodies(tuple_count: usize, tuples_per_request: usize) -> Vec<String> {
    let start = TRAFFIC.count_warm_up_tuples();
    let lines = TRAFFIC.build_lines(start..start + tuple_count);
    lines.chunks(tuples_per_request).map(InputLine::to_json_lines).collect()
}

fn post_expecting_success(client: &ureq::Agent, url: String, body: &str) -> Value {
    let mut response = client.post(url).send(body).unwrap();
    assert_eq!(response.status(), 200);
    serde_json::from_reader(response.body_mut().as_reader()).unwrap()
}

/// Issues a visitor token for each subscriber, and returns the paths of their streams.
fn build_visitor_paths(service: &Service) -> Vec<String> {
    let client = service.create_client();
    let build_path = |index| {
        let body = json!({ "phone": TRAFFIC.build_line(index).phone }).to_string();
        let response =
            post_expecting_success(&client, service.format_url("/v1/visitor-tokens"), &body);
        format!("/v1/visitor/events?token={}", response["token"].as_str().unwrap())
    };
    (0..SUBSCRIBER_COUNT).map(build_path).collect()
}

fn build_site_paths(subscriber_count: usize) -> Vec<String> {
    vec!["/v1/events".into(); subscriber_count]
}

type PathBuilder = fn(&Service) -> Vec<String>;

#[derive(Clone, Copy)]
struct Throughput {
    tuples_per_second: f64,
    streamed_megabytes_per_second: f64,
}

/// Posts as fast as the service accepts. The cases are interleaved, and each reports its median.
fn measure_peak_throughput() {
    let cases: [(_, PathBuilder); _] = [
        ("no subscriber", |_| Vec::new()),
        ("1000 visitor streams, one stalled", build_visitor_paths),
        ("1000 whole-site streams, one stalled", |_| build_site_paths(SUBSCRIBER_COUNT)),
    ];
    let bodies = build_bodies(TIMED_TUPLE_COUNT, 5000);
    let run_trial = |build_paths: PathBuilder| {
        let service = TRAFFIC.start_warm_service();
        let client = service.create_client();
        let subscribers = SubscriberPool::connect(&service, &build_paths(&service));
        let start_time = Instant::now();
        for body in &bodies {
            post_expecting_success(&client, service.format_url("/v1/readings"), body);
        }
        let elapsed_s = start_time.elapsed().as_secs_f64();
        Throughput {
            tuples_per_second: TIMED_TUPLE_COUNT as f64 / elapsed_s,
            streamed_megabytes_per_second: subscribers.get_received_megabytes() / elapsed_s,
        }
    };
    let trials = [(); TRIAL_COUNT].map(|()| cases.map(|(_, build_paths)| run_trial(build_paths)));
    let find_median = |case_index: usize| {
        let mut results = trials.map(|trial| trial[case_index]);
        results.sort_by(|a, b| a.tuples_per_second.total_cmp(&b.tuples_per_second));
        results[TRIAL_COUNT / 2]
    };
    for (case_index, (name, _)) in cases.iter().enumerate() {
        let Throughput { tuples_per_second, streamed_megabytes_per_second } =
            find_median(case_index);
        let slowdown_percent = 100.0 * (1.0 - tuples_per_second / find_median(0).tuples_per_second);
        println!(
            "peak load, {name}: {tuples_per_second:.0} tuples/s, {slowdown_percent:.0}% slower, \
             {streamed_megabytes_per_second:.1} MB/s read"
        );
    }
}

/// Measures from each request's scheduled send time to its response.
fn measure_steady_latency() {
    const TUPLES_PER_REQUEST: usize = 20;
    let bodies = build_bodies(10 * STEADY_TUPLES_PER_SECOND, TUPLES_PER_REQUEST);
    let request_interval =
        Duration::from_secs(1) / (STEADY_TUPLES_PER_SECOND / TUPLES_PER_REQUEST) as u32;
    for subscriber_count in [0, SUBSCRIBER_COUNT] {
        let service = TRAFFIC.start_warm_service();
        let client = service.create_client();
        let subscribers = SubscriberPool::connect(&service, &build_site_paths(subscriber_count));
        let start_time = Instant::now();
        let latencies = bodies.iter().zip(0..).map(|(body, request_index)| {
            let send_time = start_time + request_interval * request_index;
            thread::sleep(send_time.saturating_duration_since(Instant::now()));
            post_expecting_success(&client, service.format_url("/v1/readings"), body);
            send_time.elapsed()
        });
        let latencies = latencies.sorted().collect_vec();
        let [median, p99] =
            [50, 99].map(|percentile| latencies[latencies.len() * percentile / 100]);
        thread::sleep(Duration::from_secs(1));
        println!(
            "{STEADY_TUPLES_PER_SECOND} tuples/s, {subscriber_count} whole-site streams: \
             response time median {median:.1?}, p99 {p99:.1?}; {:.0} MB read, {} gaps",
            subscribers.get_received_megabytes(),
            service.fetch_metric("subscriber_gaps_total")
        );
    }
}
