//! Runs and queries a Prometheus Alertmanager.

use std::fs;
use std::process::Command;

use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

pub struct Alertmanager {
    port: u16,
    directory: TempDir,
}

impl Alertmanager {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let config = "route: { receiver: nobody }\nreceivers: [{ name: nobody }]";
        fs::write(directory.path().join("config.yml"), config).unwrap();
        Self { port: find_free_port(), directory }
    }

    /// Starts a process on this instance's port. It has no alerts, even after an earlier run.
    pub fn start(&self) -> Daemon {
        let mut command = Command::new("prometheus-alertmanager");
        command.args(["--config.file=config.yml", "--storage.path=.", "--cluster.listen-address="]);
        command.arg(format!("--web.listen-address=127.0.0.1:{}", self.port));
        Daemon::start(command.current_dir(&self.directory)).wait_until_listening(self.port)
    }

    /// Returns the config table of a sink named `pager` that delivers to this Alertmanager.
    pub fn format_config(&self) -> String {
        format!("[sinks.pager]\ntype = 'alertmanager'\nurl = 'http://127.0.0.1:{}/'\n", self.port)
    }

    pub fn fetch_firing_alerts(&self) -> Vec<Value> {
        let response = create_http_client()
            .get(format!("http://127.0.0.1:{}/api/v2/alerts", self.port))
            .call();
        serde_json::from_reader(response.unwrap().into_body().into_reader()).unwrap()
    }

    /// Waits until exactly the `expected` alerts fire. Each is `"NAME SEVERITY"`, in sorted order.
    #[track_caller]
    pub fn wait_until_firing(&self, expected: &[&str]) {
        let get_label = |alert: &Value, name| alert["labels"][name].as_str().unwrap().to_owned();
        let summarize_alert =
            |alert| [get_label(&alert, "alertname"), get_label(&alert, "severity")].join(" ");
        wait_until(&format!("the firing alerts {expected:?}"), || {
            self.fetch_firing_alerts().into_iter().map(summarize_alert).sorted().collect_vec()
                == expected
        });
    }
}
