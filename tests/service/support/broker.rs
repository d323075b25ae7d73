//! A private Kafka broker, for tests that crash it or change its security settings.

use std::process::Command;

use super::run_expecting_success;

/// Listens on `port`, with its controller on `port + 1`. Dropping it stops the broker.
pub struct Broker {
    port: u16,
}

impl Broker {
    /// `properties` are extra `server.properties` lines. `scram_user` may be empty.
    pub fn start(port: u16, properties: &[String], scram_user: &str) -> Self {
        let broker = Self { port };
        run_expecting_success(&mut broker.create_script_command("stop"));
        run_expecting_success(
            broker.create_script_command("start").args(properties).env("KAFKA_SCRAM", scram_user),
        );
        broker
    }

    /// Starts a broker without the shorter timeouts that `broker.sh` sets to speed up tests.
    pub fn start_with_stock_timings(port: u16) -> Self {
        let properties = [
            "transaction.abort.timed.out.transaction.cleanup.interval.ms=10000",
            "group.initial.rebalance.delay.ms=3000",
            "group.min.session.timeout.ms=6000",
            "broker.session.timeout.ms=9000",
            "broker.heartbeat.interval.ms=2000",
        ];
        Self::start(port, &properties.map(String::from), "")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn crash_and_restart(&self) {
        run_expecting_success(&mut self.create_script_command("crash"));
        run_expecting_success(&mut self.create_script_command("start"));
    }

    fn create_script_command(&self, action: &str) -> Command {
        let mut command = Command::new("scripts/kafka/broker.sh");
        command.arg(action).env("KAFKA_PORT", self.port.to_string());
        command
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.create_script_command("stop").status().ok();
    }
}
