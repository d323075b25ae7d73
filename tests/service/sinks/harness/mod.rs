//! Receivers, synthetic events and a deliver-only deployment, for the sink tests and benchmarks.

mod alertmanager;
mod events;
mod mosquitto;
mod webhook;

use serde_json::Value;

pub use self::alertmanager::Alertmanager;
pub use self::events::*;
pub use self::mosquitto::Mosquitto;
pub use self::webhook::{WebhookReceiver, set_webhook_secret};
use crate::support::*;

/// A deployment that runs only the `deliver` role, so that a test can publish synthetic events.
pub struct DeliverDeployment(pub Deployment);

impl DeliverDeployment {
    pub fn new(sink_config: &str) -> Self {
        Self(Deployment { kafka_settings: sink_config.into(), ..Deployment::new() })
    }

    /// Applies to instances that are started later.
    pub fn set_sink_config(&mut self, sink_config: &str) {
        self.0.kafka_settings = sink_config.into();
    }

    pub fn start_instance(&self, instance: &str) -> Service {
        let mut command = self.0.create_command("run", instance);
        Service::spawn(set_webhook_secret(command.args(["--role", "deliver"]))).wait_until_ready()
    }

    /// Produces the zone events, and then the alerts, keyed as the `locate` role keys them.
    pub fn publish_events(&self, events: &[Value]) {
        let build_line = |event: &Value| {
            let key = event["phone"].as_str().or(event["id"].as_str()).unwrap();
            InputLine::from_json(key, event.to_string())
        };
        for (topic, event_type) in [("zones", "zone"), ("alerts", "alert")] {
            let lines: Vec<_> =
                events.iter().filter(|event| event["type"] == event_type).map(build_line).collect();
            if !lines.is_empty() {
                self.0.send_to_topic(topic, Partitioning::Murmur2, &lines);
            }
        }
    }
}

/// Returns the value of `rssentry_sink_NAME` for `sink`.
pub fn fetch_sink_metric(service: &Service, name: &str, sink: &str) -> usize {
    service.fetch_metric(&format!("sink_{name}{{sink=\"{sink}\"}}"))
}
