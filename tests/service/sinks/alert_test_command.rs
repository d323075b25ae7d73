//! `rssentry alert test`, and validation of the sink config.

use std::fs;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::harness::*;
use crate::support::*;

pub fn create_alert_test_command(directory: &TempDir, config: &str) -> Command {
    let config_file = directory.path().join("rssentry.toml");
    fs::write(&config_file, config).unwrap();
    let mut command = create_command();
    set_webhook_secret(command.args(["alert", "test", "--config"]).arg(config_file))
        .env("RUST_LOG", "trace");
    command
}

#[test]
fn test_message_reaches_every_sink_and_failed_sinks_are_reported() {
    let mut broker = Mosquitto::new();
    let alertmanager = Alertmanager::new();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let _alertmanager_process = alertmanager.start();
    broker.start();
    broker.subscribe();
    create_certificate(broker.directory.path(), "untrusted");
    let config = [
        receiver.format_config("hook") + "authorization.env = 'TOKEN'\n",
        broker.format_config("exhibits") + "events = ['zones']\n",
        alertmanager.format_config(),
        broker
            .format_config("wrong-password")
            .replace("password.file", "password.env = 'TOKEN'\n#"),
        broker.format_config("wrong-ca").replace("broker.crt", "untrusted.crt"),
    ];
    let mut command = create_alert_test_command(&broker.directory, &config.concat());
    let report = run_expecting_failure(command.env("TOKEN", "Splunk hunter2"));
    for expected in [
        "ok    hook accepted a test alert",
        "ok    exhibits accepted a test visit",
        "ok    pager accepted a test alert",
        "FAIL  wrong-password: cannot connect: Connection refused, return code: `NotAuthorized`",
        "invalid peer certificate: UnknownIssuer",
        "2 of the sinks failed",
    ] {
        assert_contains(&report, expected);
    }
    assert!(!report.contains("hunter2"), "{report}");
    let requests = receiver.get_accepted_requests();
    let [open, closed] = &requests[..] else { panic!("expected two requests: {requests:?}") };
    assert_eq!([&open.body["type"], &closed.body["type"]], ["alert.open", "alert.closed"]);
    assert_eq!(open.body["data"]["test"], true);
    assert_eq!(open.headers["authorization"], "Splunk hunter2");
    assert_eq!(alertmanager.fetch_firing_alerts()[0]["labels"]["test"], "true");
    wait_until("the entry and the exit", || broker.read_messages().len() == 2);
    assert_eq!(run_expecting_success(command.arg("pager")), "ok    pager accepted a test alert\n");
    assert_contains(&run_expecting_failure(command.arg("pagre")), "no sink is named \"pagre\"");
}

#[test]
fn invalid_sink_settings_are_reported_without_quoting_secrets() {
    let directory = TempDir::new().unwrap();
    let receiver = WebhookReceiver::start(Duration::ZERO);
    let host = format!("127.0.0.1:{}", receiver.port);
    for (sink_type, url, extra_settings, expected) in [
        ("hook", "http://HOST", "", "`webhook`"),
        ("webhook", "HOST/hunter2", "", "http://HOST or https://HOST"),
        ("webhook", "http://me:hunter2@HOST", "", "no credentials"),
        ("mqtt", "mqtt://me:hunter2/x@HOST", "", "no credentials"),
        ("webhook", "http://HOST0000", "", "port"),
        ("webhook", "http://HOST?hunter2", "", "needs `secret.file`"),
        ("webhook", "http://HOST", "secret = 'whsec_hunter2'", "`file` or `env`"),
        ("webhook", "http://HOST", "secret.env = 'hunter2'", "is not set"),
        ("webhook", "http://HOST", "secret.file = 'hunter2'", "cannot read `secret.file`"),
        ("webhook", "http://HOST", "secret.env = 'WEAK'", "24 to 64 bytes"),
        ("webhook", "http://HOST", "format = 'cef'", "is for syslog"),
        ("webhook", "http://HOST", "connections = 0", "1 to 256"),
        ("webhook", "http://HOST", "ca_file = 'ca.pem'", "has no TLS"),
        ("webhook", "http://HOST", "events = []", "is empty"),
        ("mqtt", "mqtt://HOST", "topic = 'a/#'", "`topic`"),
        ("mqtt", "mqtt://HOST/museum", "", "no path"),
        ("mqtt", "mqtt://HOST", "password.env = 'WEAK'", "needs `username`"),
        ("syslog", "tls://HOST", "ca_file = 'missing.pem'", "missing.pem"),
        ("syslog", "udp://HOST", "events = ['zones']", "only to a webhook or MQTT"),
        ("syslog", "udp://HOST", "topic = 'a'", "does not support `topic`"),
        ("alertmanager", "http://HOST?hunter2", "", "query"),
        ("alertmanager", "http://HOST", "roll_up = 9", "roll_up_after"),
    ] {
        let url = url.replace("HOST", &host);
        let config = format!("[sinks.one]\ntype = '{sink_type}'\nurl = '{url}'\n{extra_settings}");
        let output = run_expecting_failure(
            create_alert_test_command(&directory, &config).env("WEAK", "whsec_hunter22"),
        );
        assert_contains(&output, expected);
        assert!(output.contains("one") && !output.contains("hunter2"), "{output}");
    }
    assert_contains(
        &run_expecting_failure(&mut create_alert_test_command(
            &directory,
            &receiver.format_config("'a/b'"),
        )),
        "is not a valid sink name",
    );
    assert_contains(
        &run_expecting_failure(&mut create_alert_test_command(&directory, "")),
        "there are no sinks",
    );
}
