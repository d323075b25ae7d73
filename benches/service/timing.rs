//! Position latency, start-up time, restore time and idle CPU use of the service.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rdkafka::Message;
use rssentry::sim::START_MS;
use serde_json::Value;

use crate::support::*;
use crate::traffic::Traffic;

const TUPLES_PER_SECOND: usize = 20_000;
const LATENCY_TUPLE_COUNT: usize = 15 * TUPLES_PER_SECOND;
/// With this many phones, event time advances at the speed of wall time.
const STEADY_TRAFFIC: Traffic = Traffic { phone_count: 5 * TUPLES_PER_SECOND };

pub fn measure_restore_time() {
    let deployment = Deployment::with_partitions(1);
    let traffic = Traffic { phone_count: 100_000 };
    let tuple_count = 10 * traffic.phone_count;
    traffic.produce_tuples(tuple_count, &deployment);
    let first_instance = deployment.start_instance("a");
    wait_until("every record", || first_instance.fetch_metric("records_read_total") == tuple_count);
    first_instance.stop();
    let start_time = Instant::now();
    let second_instance = deployment.start_instance("b");
    let restore_time = start_time.elapsed();
    let phone_count = second_instance.fetch_metric("phones");
    println!(
        "{phone_count} phones of one partition, from {tuple_count} state records: \
         ready after {restore_time:.1?}"
    );
}

pub fn measure_startup_time() {
    let deployment = Deployment::with_partitions(6);
    // Trains the model, which must not be timed.
    let model = get_model_directory();
    let start_time = Instant::now();
    let _embedded = Service::start_embedded(model, "127.0.0.1:0");
    println!("from start to ready, embedded: {:.2?}", start_time.elapsed());
    for case in ["creating its topics", "with existing topics"] {
        let start_time = Instant::now();
        let service = Service::spawn(&mut deployment.create_command("run", "a"));
        let listen_time = start_time.elapsed();
        let service = service.wait_until_ready();
        let ready_time = start_time.elapsed();
        println!(
            "on Kafka, {case}: listening after {listen_time:.2?}, ready after {ready_time:.2?}"
        );
        service.stop();
    }
}

/// Measures from each tuple's scheduled send time until a subscriber receives its position.
pub fn measure_latency() {
    let lines = STEADY_TRAFFIC.build_lines(0..LATENCY_TUPLE_COUNT);
    let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
    let events = service.subscribe_events();
    let client = service.create_client();
    report_latency("embedded", events, |start_time| {
        for batch in lines.chunks(TUPLES_PER_SECOND / 1000) {
            sleep_until_send_time(&batch[0], start_time);
            let mut response = client
                .post(service.format_url("/v1/readings"))
                .send(InputLine::to_json_lines(batch))
                .unwrap();
            response.body_mut().read_to_vec().unwrap();
        }
    });
    drop(service);

    let deployment = Deployment::with_partitions(6);
    let _service = deployment.start_instance("a");
    let consumer = deployment.create_consumer("positions", "read_committed");
    let messages = consumer.iter().filter_map(Result::ok);
    report_latency(
        "on Kafka",
        messages.map(|message| serde_json::from_slice(message.payload().unwrap()).unwrap()),
        |start_time| {
            deployment.send_to_topic(
                "readings",
                Partitioning::Murmur2,
                lines.iter().inspect(|line| sleep_until_send_time(line, start_time)),
            );
        },
    );
}

fn compute_send_time(ts: i64, start_time: Instant) -> Instant {
    start_time + Duration::from_millis((ts - START_MS) as u64)
}

fn sleep_until_send_time(line: &InputLine, start_time: Instant) {
    thread::sleep(compute_send_time(line.ts, start_time).saturating_duration_since(Instant::now()));
}

/// Runs `send_tuples` and prints latency percentiles. The first two seconds are excluded, because
/// clients are still connecting.
fn report_latency(
    mode: &str,
    positions: impl Iterator<Item = Value>,
    send_tuples: impl FnOnce(Instant) + Send,
) {
    let start_time = Instant::now();
    let mut latencies: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| send_tuples(start_time));
        // The few tuples that are classified as fake yield no position.
        let timestamps = positions
            .map(|position| position["ts"].as_i64().unwrap())
            .take(LATENCY_TUPLE_COUNT * 98 / 100);
        timestamps
            .filter(|ts| ts - START_MS >= 2000)
            .map(|ts| compute_send_time(ts, start_time).elapsed())
            .collect()
    });
    latencies.sort_unstable();
    let [median, p99] = [50, 99].map(|percentile| latencies[latencies.len() * percentile / 100]);
    println!("{TUPLES_PER_SECOND} tuples/s, {mode}: median {median:.1?}, p99 {p99:.1?}");
}

pub fn measure_idle_cpu() {
    let deployment = Deployment::with_partitions(6);
    for (mode, service) in [
        ("embedded", Service::start_embedded(get_model_directory(), "127.0.0.1:0")),
        ("on Kafka", deployment.start_instance("a")),
    ] {
        let read_cpu_time_ns = || -> f64 {
            let threads = fs::read_dir(format!("/proc/{}/task", service.pid())).unwrap();
            let stats = threads.filter_map(|thread| {
                fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()
            });
            stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
        };
        let initial_cpu_ns = read_cpu_time_ns();
        let start_time = Instant::now();
        thread::sleep(Duration::from_secs(5));
        println!(
            "idle, {mode}: {:.2}% of a core",
            100.0 * (read_cpu_time_ns() - initial_cpu_ns) / start_time.elapsed().as_nanos() as f64
        );
    }
}
