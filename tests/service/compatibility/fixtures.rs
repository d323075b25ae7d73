//! Loads the fixtures, and installs copies of them in a data directory or on the broker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rssentry::engine::{Engine, Settings};
use rssentry::model::Model;
use rssentry::site::Site;
use rssentry::wire::Millis;
use serde_json::Value;
use tempfile::TempDir;

use crate::sinks::harness::set_webhook_secret;
use crate::support::*;

pub const KEY_FINGERPRINT: &str = "585066293b104492";
pub const VISITOR_MAC: &str = "00:00:5e:00:53:af";
pub const VISITOR_PSEUDONYM: &str = "ph-vkqnnnkntrzwjmuu";
pub const AP_MOVED_ALERT_ID: &str = "dce3593d126fa945d828bf8037598b66";
pub const AP_OUTAGE_ALERT_ID: &str = "dc7f82a305c72d32295f35844524f516";
pub const AP_SPOOFING_ALERT_ID: &str = "cd8195bbf07129a44ce4e78b4fd32662";
/// The `mac_spoofing` alert of `victim-1`.
pub const MAC_SPOOFING_ALERT_ID: &str = "507ccc6a34f0154e1d8ee58dbdca78bd";
/// A query string that covers the whole simulation.
pub const SIMULATED_DAY: &str = "from=2025-09-01&to=2025-09-02";
/// A first byte that is above every format version.
pub const NEWER_VERSION: u8 = u8::MAX;

/// The event time at `seconds` after the start of the simulation.
pub const fn to_event_time(seconds: Millis) -> Millis {
    1_756_720_800_000 + seconds * 1000
}

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0").join(name)
}

pub fn read_fixture(name: &str) -> String {
    fs::read_to_string(get_fixture_path(name)).unwrap()
}

pub fn load_model() -> Arc<Model> {
    Arc::new(Model::load(&get_fixture_path("model")).unwrap())
}

pub fn load_site() -> Site {
    Site::load(Some(&get_fixture_path("site.toml"))).unwrap()
}

pub fn create_fixture_engine() -> Engine {
    let mut engine = Engine::new(load_model(), Settings::default());
    engine.set_site(Arc::new(load_site()));
    engine
}

/// One tuple of `phone` from x = 50 m.
pub fn build_tuple(phone: &str, ts: Millis) -> InputLine {
    let rss = r#"{"AP04":-77,"AP05":-61,"AP06":-46,"AP07":-67,"AP08":-75}"#;
    InputLine {
        phone: phone.into(),
        ts,
        json: format!(r#"{{"phone":"{phone}","ts":{ts},"rss":{rss}}}"#),
    }
}

/// For each of `objects`, an array of the values at the JSON `pointers`.
#[track_caller]
pub fn select_fields<'a>(objects: impl IntoIterator<Item = &'a Value>, pointers: &[&str]) -> Value {
    let select = |object: &Value| -> Value {
        let get_field = |pointer: &&str| {
            object.pointer(pointer).unwrap_or_else(|| panic!("no {pointer} in {object}")).clone()
        };
        pointers.iter().map(get_field).collect()
    };
    objects.into_iter().map(select).collect()
}

/// A temporary data directory for an embedded service with the fixtures' model and site.
pub struct DataDirectory(TempDir);

impl DataDirectory {
    /// Starts with copies of the pseudonym key and of `file_names`.
    pub fn with_files(file_names: &[&str]) -> Self {
        let directory = Self(TempDir::new().unwrap());
        directory.copy_file("pseudonym.key");
        file_names.iter().for_each(|file_name| directory.copy_file(file_name));
        directory
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn copy_file(&self, file_name: &str) {
        // `fs::copy` would keep the permissions of a read-only checkout.
        let bytes = fs::read(get_fixture_path("data").join(file_name)).unwrap();
        fs::write(self.path().join(file_name), bytes).unwrap();
    }

    /// `rssentry run` with the TOML text `config`.
    pub fn build_command(&self, config: &str) -> Command {
        let config_file = self.path().join("rssentry.toml");
        fs::write(&config_file, config).unwrap();
        let mut command = create_command();
        command.args(["run", "--listen", "127.0.0.1:0", "--config"]).arg(config_file);
        command.arg("--data-dir").arg(self.path()).arg("--model").arg(get_fixture_path("model"));
        set_webhook_secret(&mut command).env("RSSENTRY_SITE", get_fixture_path("site.toml"));
        command
    }

    pub fn start_service(&self, config: &str) -> Service {
        Service::spawn(&mut self.build_command(config)).wait_until_ready()
    }
}

pub struct KafkaRecord {
    pub partition: i32,
    pub key: Option<String>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
}

/// The records of the topic `fixture.{topic_name}`.
pub fn read_records(topic_name: &str) -> Vec<KafkaRecord> {
    let parse_record = |line: &str| {
        let json: Value = serde_json::from_str(line).unwrap();
        let binary = json["hex"].as_str().map(|digits| hex::decode(digits).unwrap());
        KafkaRecord {
            partition: json["partition"].as_i64().unwrap() as i32,
            key: json["key"].as_str().map(String::from),
            value: binary.or_else(|| json["text"].as_str().map(Vec::from)),
        }
    };
    read_fixture(&format!("kafka/{topic_name}.jsonl")).lines().map(parse_record).collect()
}

/// A deployment with the fixtures' model, pseudonym key and deployment record.
pub fn restore_deployment() -> Deployment {
    let deployment = Deployment { model: get_fixture_path("model"), ..Deployment::new() };
    let key = read_fixture("data/pseudonym.key");
    fs::write(deployment.directory.path().join("pseudonym.key"), key).unwrap();
    deployment.create_topic_with_config("deployment", 1, &[("retention.ms", "-1")]);
    produce_records(&deployment, "deployment", &read_records("deployment"));
    deployment
}

pub fn restore_compacted_topic(
    deployment: &Deployment,
    topic_name: &str,
    partition_count: i32,
    records: &[KafkaRecord],
) {
    deployment.create_topic_with_config(
        topic_name,
        partition_count,
        &[("cleanup.policy", "compact")],
    );
    produce_records(deployment, topic_name, records);
}

pub fn produce_records(deployment: &Deployment, topic_name: &str, records: &[KafkaRecord]) {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &deployment.brokers).set("enable.idempotence", "true");
    let producer: BaseProducer = config.create().unwrap();
    let topic = deployment.format_topic(topic_name);
    for KafkaRecord { partition, key, value } in records {
        let mut record = BaseRecord::to(&topic).partition(*partition);
        record.key = key.as_deref();
        record.payload = value.as_deref();
        producer.send(record).unwrap();
    }
    producer.flush(TEST_TIMEOUT).unwrap();
}

/// Starts an instance of `deployment` with the fixtures' site and the extra `arguments`.
pub fn start_instance(deployment: &Deployment, arguments: &[&str]) -> Service {
    let mut command = deployment.create_command("run", "a");
    command.args(arguments).env("RSSENTRY_SITE", get_fixture_path("site.toml"));
    Service::spawn(set_webhook_secret(&mut command)).wait_until_ready()
}
