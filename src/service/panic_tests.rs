//! Runs the service in this process, where [`POISON_TS`] makes the engine panic.

use std::env;
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::config::Config;
use crate::engine::POISON_TS;
use crate::runtime::Runtime;
use crate::wire::Millis;

/// Sends requests as an admin.
struct Client {
    agent: ureq::Agent,
    url: String,
    authorization: String,
}

impl Client {
    fn post_records(&self, records: &[Value]) {
        let request = self.agent.post(format!("{}/v1/readings", self.url));
        let body = records.iter().join("\n");
        request.header("authorization", &self.authorization).send(body).unwrap();
    }

    /// Returns `None` if the phone has no position.
    fn fetch_position_ts(&self, phone: &str) -> Option<Millis> {
        let request = self.agent.get(format!("{}/v1/phones/{phone}", self.url));
        let response = request.header("authorization", &self.authorization).call().ok()?;
        let phone: Value = serde_json::from_reader(response.into_body().into_reader()).unwrap();
        phone["position"]["ts"].as_i64()
    }
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(150);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        thread::sleep(Duration::from_millis(50));
    }
}

fn build_tuple(phone: &str, ts: Millis) -> Value {
    json!({ "phone": phone, "ts": ts, "rss": { "AP02": -65, "AP03": -40, "AP04": -65 } })
}

fn assert_panics_are_contained(client: &Client, runtime: &Runtime) {
    let metrics = &runtime.metrics;
    let quarantined_count = metrics.records_rejected.with_label_values(&["quarantined"]);
    let send_tuples = |ts, extra_record: Option<Value>| {
        let [before, after] = ["before", "after"].map(|phone| Some(build_tuple(phone, ts)));
        client.post_records(&[before, extra_record, after].into_iter().flatten().collect_vec());
        for phone in ["before", "after"] {
            wait_until(|| client.fetch_position_ts(phone) == Some(ts));
        }
    };
    send_tuples(POISON_TS - 9000, None);

    // The batch panics, then the tuple alone, and then the tuple is rejected.
    send_tuples(POISON_TS - 7000, Some(build_tuple("tuple", POISON_TS)));
    wait_until(|| quarantined_count.get() == 1);
    assert_eq!(metrics.panics.get(), 2);

    // This reading is committed, and panics when its timer fires, until its state is discarded.
    let reading = json!({ "phone": "reading", "ts": POISON_TS, "ap": "AP03", "dbm": -40 });
    send_tuples(POISON_TS - 5000, Some(reading));
    wait_until(|| metrics.panics.get() == 6);

    // The next restart also finds a phone that cannot be restored, which takes four more panics.
    send_tuples(POISON_TS - 3000, Some(build_tuple("restore", POISON_TS + 1)));
    send_tuples(POISON_TS - 1000, Some(build_tuple("another", POISON_TS)));

    let position_count = metrics.events.with_label_values(&["position"]);
    wait_until(|| position_count.get() >= 11);
    assert_eq!([position_count.get(), metrics.panics.get()], [11, 12]);
    assert_eq!([metrics.phones.get(), metrics.records_held.get()], [2, 0]);
}

fn run_service(mut config: Config) {
    let directory = TempDir::new().unwrap();
    config.data_dir = Some(directory.path().into());
    config.model = Some("tests/fixtures/0.1.0/model".into());
    config.listen.set_port(0);
    let result = super::run(config, |context| {
        let token = std::fs::read_to_string(context.config.token_file()?)?;
        let client = Client {
            agent: ureq::Agent::config_builder().proxy(None).build().into(),
            url: context.format_local_url(),
            authorization: format!("Bearer {}", token.trim()),
        };
        context.spawn(move |runtime| {
            assert_panics_are_contained(&client, runtime);
            runtime.request_stop();
            Ok(())
        });
        Ok(())
    });
    result.unwrap();
}

#[test]
fn embedded_engine_continues_without_the_phone_that_panics() {
    run_service(Config::default());
}

#[test]
fn kafka_worker_continues_without_the_phone_that_panics() {
    let mut config = Config::default();
    config.kafka.brokers = Some(env::var("TEST_BROKERS").unwrap_or("127.0.0.1:9092".into()));
    config.kafka.prefix = format!("test-{:08x}", rand::random::<u32>());
    config.kafka.partitions = 1;
    run_service(config);
}
