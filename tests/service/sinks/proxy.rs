//! The selection of an HTTP sink's proxy from the environment.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use super::alert_test_command::create_alert_test_command;
use super::harness::*;
use crate::support::*;

/// Starts a proxy that responds with 502. Returns its URL, and the request lines that it receives.
fn start_proxy() -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (line_sender, line_receiver) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request_line = BufReader::new(&stream).lines().next().unwrap().unwrap();
            line_sender.send(request_line).unwrap();
            stream.write_all(b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n").ok();
        }
    });
    (url, line_receiver)
}

fn create_command_without_proxies(directory: &TempDir, config: &str) -> Command {
    let mut command = create_alert_test_command(directory, config);
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command
}

#[test]
fn sink_uses_only_the_proxy_of_its_scheme() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let (proxy_url, request_lines) = start_proxy();
    let host_and_port = format!("other, 127.0.0.1:{}", receiver.port);
    for (scheme, variable, no_proxy, is_proxy_expected) in [
        ("http", "HTTPS_PROXY", "", false),
        ("http", "https_proxy", "", false),
        ("http", "http_proxy", "", true),
        ("http", "ALL_PROXY", "", true),
        ("http", "HTTP_PROXY", "127.0.0.1", false),
        ("http", "HTTP_PROXY", "127.0.0.0/8", false),
        ("http", "HTTP_PROXY", &host_and_port, false),
        ("http", "HTTP_PROXY", "10.0.0.0/8,127.0.0.1:1", true),
        ("https", "HTTPS_PROXY", "", true),
        ("https", "HTTP_PROXY", "", false),
    ] {
        let config = receiver.format_config("hook").replace("http:", &format!("{scheme}:"));
        let mut command = create_command_without_proxies(&directory, &config);
        let output = command.env(variable, &proxy_url).env("NO_PROXY", no_proxy).output().unwrap();
        assert_eq!(
            (request_lines.try_iter().count() > 0, output.status.success()),
            (is_proxy_expected, scheme == "http" && !is_proxy_expected),
            "{scheme} with {variable} and NO_PROXY={no_proxy}"
        );
    }
}

#[test]
fn invalid_proxy_url_is_an_error_that_omits_its_password() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let mut command = create_command_without_proxies(&directory, &receiver.format_config("hook"));
    let output = run_expecting_failure(command.env("HTTP_PROXY", "ftp://user:hunter3@127.0.0.1"));
    assert_contains(&output, "HTTP_PROXY is not a valid proxy URL");
    assert!(!output.contains("hunter3") && receiver.get_accepted_requests().is_empty());
}
