//! The rate at which each sink type drains a backlog, over loopback.

#[allow(dead_code, unused_imports, reason = "only the tests use some of the helpers")]
#[path = "../../tests/service/sinks/harness/mod.rs"]
mod harness;

use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{io, thread};

use serde_json::Value;

use self::harness::*;
use crate::support::TEST_TIMEOUT;

const PHONE_COUNT: usize = 5000;

pub fn measure_throughput() {
    let mut broker = Mosquitto::new();
    broker.start();
    let [fast_receiver, slow_receiver] =
        [0, 20].map(Duration::from_millis).map(WebhookReceiver::start);
    for (description, sink_config, backlog_sizes) in [
        ("webhook", fast_receiver.format_config("one"), [10_000, 100_000]),
        ("webhook with 20 ms latency", slow_receiver.format_config("one"), [1000, 10_000]),
        ("MQTT over TLS", broker.format_config("one"), [10_000, 200_000]),
    ] {
        for backlog_size in backlog_sizes {
            let entries: Vec<_> = (0..backlog_size)
                .map(|index| build_zone_entry(index, &format!("p{}", index % PHONE_COUNT), "owl"))
                .collect();
            let rate = measure_drain_rate(&sink_config, "one", &entries);
            println!("{description}, backlog of {backlog_size} zone events: {rate:.0} events/s");
        }
    }

    let alertmanager = Alertmanager::new();
    let _alertmanager_process = alertmanager.start();
    let syslog_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let syslog_address = syslog_listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut connection in syslog_listener.incoming().flatten() {
            io::copy(&mut connection, &mut io::sink()).ok();
        }
    });
    for (description, sink_config) in [
        (
            "syslog over TCP",
            format!("[sinks.pager]\ntype = 'syslog'\nurl = 'tcp://{syslog_address}'"),
        ),
        ("Alertmanager", alertmanager.format_config()),
    ] {
        for backlog_size in [500, 5000] {
            // Each alert closes before the next opens, so that none is grouped.
            let alerts: Vec<_> = (0..backlog_size)
                .map(|index| {
                    build_mac_spoofing_alert(index / 2, "p", ["open", "closed"][index % 2])
                })
                .collect();
            let rate = measure_drain_rate(&sink_config, "pager", &alerts);
            println!("{description}, backlog of {backlog_size} alerts: {rate:.0} alerts/s");
        }
    }
}

/// Returns events per second, from when a restarted service acquires the sink's lease until it has
/// delivered all of `backlog`.
fn measure_drain_rate(sink_config: &str, sink: &str, backlog: &[Value]) -> f64 {
    let deployment = DeliverDeployment::new(sink_config);
    deployment.start_instance("a").stop();
    deployment.publish_events(backlog);
    let service = deployment.start_instance("a");
    poll_until(|| service.read_log().contains("serves the sink"));
    let start_time = Instant::now();
    poll_until(|| fetch_sink_metric(&service, "delivered_total", sink) >= backlog.len());
    backlog.len() as f64 / start_time.elapsed().as_secs_f64()
}

/// Polls every 10 ms, because the 50 ms interval of `wait_until` would distort short timings.
fn poll_until(condition: impl Fn() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < TEST_TIMEOUT, "timed out waiting for the sink");
        thread::sleep(Duration::from_millis(10));
    }
}
