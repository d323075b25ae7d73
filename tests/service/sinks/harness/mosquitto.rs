//! Runs a Mosquitto broker with password authentication and TLS, and records what it receives.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Daemon, create_certificate, find_free_port, run_expecting_success};

const PASSWORD: &str = "0815-correct-horse";

pub struct Mosquitto {
    /// The plaintext port, which allows anonymous clients.
    port: u16,
    tls_port: u16,
    pub directory: TempDir,
    processes: Vec<Daemon>,
}

impl Mosquitto {
    /// Writes the broker's config and credentials, without starting it.
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let port = find_free_port();
        let tls_port = find_free_port();
        create_certificate(directory.path(), "broker");
        let config = format!(
            "per_listener_settings true\nuser root\nmax_queued_messages 0\nmax_packet_size 4000\n\
             listener {tls_port} 127.0.0.1\ncertfile broker.crt\nkeyfile broker.key\npassword_file users\n\
             listener {port} 127.0.0.1\nallow_anonymous true\n"
        );
        fs::write(directory.path().join("mosquitto.conf"), config).unwrap();
        // With a byte order mark and CRLF, as Windows Notepad writes it.
        fs::write(directory.path().join("password"), format!("\u{feff}{PASSWORD}\r\n")).unwrap();
        let mut command = Command::new("mosquitto_passwd");
        run_expecting_success(
            command.args(["-c", "-b", "users", "locator", PASSWORD]).current_dir(&directory),
        );
        Self { port, tls_port, directory, processes: Vec::new() }
    }

    pub fn start(&mut self) {
        let mut command = Command::new("/usr/sbin/mosquitto");
        command.args(["-c", "mosquitto.conf"]).current_dir(&self.directory);
        self.processes.push(Daemon::start(&mut command).wait_until_listening(self.port));
    }

    /// Starts a persistent subscriber to all topics, for [`Self::read_messages`].
    pub fn subscribe(&mut self) {
        let create_subscriber_command = || {
            let options = format!("-h 127.0.0.1 -p {} -c -i test -q 1 -t # -F %t\t%p", self.port);
            let mut command = Command::new("mosquitto_sub");
            command.args(options.split(' '));
            command
        };
        // With `-E`, the client exits once the broker has acknowledged the subscription.
        run_expecting_success(create_subscriber_command().arg("-E"));
        let output_file = File::create(self.directory.path().join("messages")).unwrap();
        self.processes.push(Daemon::start(create_subscriber_command().stdout(output_file)));
    }

    /// Returns the `[sinks.NAME]` table of a sink that publishes to the TLS port.
    pub fn format_config(&self, name: &str) -> String {
        let port = self.tls_port;
        let directory = self.directory.path().display();
        format!(
            "[sinks.{name}]\ntype = 'mqtt'\nurl = 'mqtts://127.0.0.1:{port}'\nusername = 'locator'\n\
             password.file = '{directory}/password'\nca_file = '{directory}/broker.crt'\n"
        )
    }

    /// Returns the topic and payload of each message that the subscriber has received.
    pub fn read_messages(&self) -> Vec<(String, Value)> {
        let output = fs::read(self.directory.path().join("messages")).unwrap();
        let parse_line = |line: &str| {
            let (topic, json) = line.split_once('\t')?;
            Some((topic.into(), serde_json::from_str(json).ok()?))
        };
        String::from_utf8_lossy(&output).lines().filter_map(parse_line).collect()
    }
}
