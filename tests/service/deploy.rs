//! The files in deploy/ and the manual agree with the service's metrics and settings.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use regex::Regex;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// Returns the first capture group of each match of `pattern`, and panics if there is no match.
fn find_captures(pattern: &str, text: &str) -> BTreeSet<String> {
    let regex = Regex::new(pattern).unwrap();
    let captures: BTreeSet<_> = regex.captures_iter(text).map(|groups| groups[1].into()).collect();
    assert!(!captures.is_empty(), "no match for {pattern}");
    captures
}

fn read_file(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

/// Returns all pages in docs/, concatenated.
fn read_manual() -> String {
    let paths = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| fs::read_to_string(path).unwrap()).collect()
}

struct Prometheus {
    address: String,
    _daemon: Daemon,
}

impl Prometheus {
    /// Starts Prometheus with the config and rules from deploy/, scraping `service` every 500 ms.
    fn start(service: &Service, directory: &TempDir) -> Self {
        let target = format!("static_configs: [{{ targets: ['127.0.0.1:{}'] }}]", service.port);
        let config = read_file("deploy/prometheus/prometheus.yml").replace("15s", "500ms");
        let config = Regex::new("dns_sd_configs:.*").unwrap().replace(&config, target);
        fs::write(directory.path().join("prometheus.yml"), &*config).unwrap();
        fs::copy("deploy/prometheus/rules.yml", directory.path().join("rules.yml")).unwrap();
        let address = format!("127.0.0.1:{}", find_free_port());
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.args(["--web.listen-address", &address]).current_dir(directory);
        Self { address, _daemon: Daemon::start(&mut command) }
    }

    fn has_data_for(&self, query: &str) -> bool {
        let url = format!("http://{}/api/v1/query", self.address);
        let Ok(response) = create_http_client().get(url).query("query", query).call() else {
            return false;
        };
        serde_json::from_reader(response.into_body().into_reader())
            .is_ok_and(|body: Value| body["data"]["result"][0].is_object())
    }
}

#[test]
fn prometheus_has_data_for_every_rule_and_dashboard_panel() {
    let service = Service::start_embedded(get_model_directory(), "127.0.0.1:0");
    let directory = TempDir::new().unwrap();
    let prometheus = Prometheus::start(&service, &directory);
    let lines = Workload::default().generate_unflushed_lines();
    service.post_readings(&InputLine::to_json_lines(&lines));

    wait_until("the spoofing rule to fire", || {
        prometheus.has_data_for("ALERTS{alertname='RssentrySpoofing'}")
    });
    let dashboard = read_file("deploy/grafana/dashboard.json");
    serde_json::from_str::<Value>(&dashboard).unwrap();
    let rules = read_file("deploy/prometheus/rules.yml");
    let selectors = find_captures(r"(rssentry_\w+(\{.*?\})?)", &rules);
    for query in find_captures(r#""expr": "(.*?)""#, &dashboard).into_iter().chain(selectors) {
        wait_until(&query, || prometheus.has_data_for(&query.replace("$__rate_interval", "1m")));
    }
}

#[test]
fn manual_lists_exactly_the_exported_metrics() {
    let (_, exposition) =
        Service::start_embedded(get_model_directory(), "127.0.0.1:0").get("/metrics");
    assert_eq!(
        find_captures(r"`(rssentry_\w+)", &read_manual()),
        find_captures(r"# TYPE (\w+)", &exposition)
    );
}

#[test]
fn manual_lists_every_setting() {
    let schema: Value = serde_json::from_str(&read_file("schemas/config.json")).unwrap();
    let tables = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    let properties = tables.filter_map(|table| table["properties"].as_object());
    let manual = read_manual();
    for key in properties.flat_map(|table| table.keys()) {
        assert!(
            manual.contains(&format!("`{key}`")) || manual.contains(&format!("{key}]")),
            "the setting {key} is not documented"
        );
    }
}

#[test]
fn example_config_and_environment_variables_pass_check() {
    let data_dir = TempDir::new().unwrap();
    let manifests = ["Dockerfile", "compose.yaml", "kubernetes/rssentry.yaml"]
        .map(|name| read_file(&format!("deploy/{name}")));
    let variables = find_captures(r"(RSSENTRY_[A-Z_]+)", &manifests.concat());
    let mut command = create_command();
    command
        .args(["check", "--config", "deploy/rssentry.toml", "--model"])
        .arg(get_model_directory());
    command.args(["--brokers", &Deployment::new().brokers, "--data-dir"]).arg(data_dir.path());
    command
        .env("RSSENTRY_KAFKA__PREFIX", "unused")
        .envs(variables.iter().map(|name| (name, "127.0.0.1:1")));
    run_expecting_success(&mut command);
}

#[test]
fn kubernetes_pods_share_every_secret_that_init_creates() {
    let directory = TempDir::new().unwrap();
    run_expecting_success(create_command().arg("init").arg(directory.path()));
    let entries = fs::read_dir(directory.path().join("data")).unwrap();
    let file_names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let manifest = read_file("deploy/kubernetes/rssentry.yaml");
    assert_eq!(
        find_captures(r"mountPath: /var/lib/rssentry/(\S+), subPath", &manifest),
        file_names.collect()
    );
}

#[test]
fn deployments_expose_the_udp_port_of_the_aruba_feed() {
    for (file_name, expected) in [
        ("Dockerfile", "8471/udp"),
        ("compose.yaml", ":8471:8471/udp"),
        ("kubernetes/rssentry.yaml", "containerPort: 8471, protocol: UDP"),
        ("kubernetes/rssentry.yaml", " port: 8471, protocol: UDP"),
    ] {
        assert_contains(&read_file(&format!("deploy/{file_name}")), expected);
    }
    assert_contains(&read_manual(), "0.0.0.0:8471");
}
