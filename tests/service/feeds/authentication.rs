//! Authentication and TLS on the feed endpoints.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rssentry::sim::START_MS;
use tempfile::TempDir;

use super::harness::*;
use super::payloads::*;
use crate::support::*;

fn encode_find3_scan() -> Vec<u8> {
    encode_find3(make_phone_mac(1), START_MS, [(make_ap_mac(1), -50)])
}

/// Sends no token. Returns the response's status code.
fn post_anonymously(service: &Service, path: &str, body: &[u8]) -> u16 {
    let request = create_http_client().post(service.format_url(path));
    let request = request.header("X-Mist-Signature-v2", compute_mist_signature(body));
    request.send(body).unwrap().status().as_u16()
}

#[test]
fn every_feed_requires_a_secret_on_a_non_loopback_address_despite_the_loopback_setting() {
    let directory = TempDir::new().unwrap();
    let mut command =
        create_run_command(&directory, "deliver.tokens_on_loopback = false\n[feeds.mist]");
    let service = Service::spawn(command.args(["--role", "ingest", "--listen", "0.0.0.0:0"]));
    for path in ["/v1/readings", "/data", "/passive", "/v1/feeds/mist"] {
        assert_eq!(post_anonymously(&service, path, &encode_find3_scan()), 401, "{path}");
    }
    let tap_request = create_http_client().get(service.format_url("/v1/phones/p/readings"));
    assert_eq!(tap_request.call().unwrap().status(), 401);
    let (status, body) =
        post_signed(&service, "/v1/feeds/meraki", &encode_meraki_v3(&[make_reading(-50)]));
    assert_eq!(status, 404);
    assert_contains(&body.to_string(), "add [feeds.meraki]");
    let secret_file = directory.path().join("mist.secret");
    assert_eq!(fs::metadata(&secret_file).unwrap().permissions().mode() & 0o777, 0o600);
    let log = service.stop();
    assert_contains(&log, "feed mist: rejected a message from 127.0.0.1: X-Mist-Signature-v2");
    assert!(!log.contains(fs::read_to_string(secret_file).unwrap().trim()));
}

#[test]
fn requests_without_a_token_reach_only_feeds_that_have_their_own_secret() {
    // A byte order mark and trailing whitespace in the secret file are ignored.
    let (service, _directory) =
        start_ingest_with_secret(ALL_FEEDS, &format!("\u{feff}{SECRET} \r\n"));
    assert_eq!(service.get("/v1/feeds/meraki"), (200, "abc123".into()));
    let meraki_body = encode_meraki_v3(&[make_reading(-50)]);
    assert_eq!(post_anonymously(&service, "/v1/feeds/meraki", &meraki_body), 200);
    assert_eq!(post_anonymously(&service, "/data", &encode_find3_scan()), 200);
    assert_eq!(post_anonymously(&service, "/v1/readings", b""), 401);

    let (service, _directory) = start_ingest("");
    assert_eq!(post_anonymously(&service, "/data", &encode_find3_scan()), 401);
    assert_eq!(post_signed(&service, "/data", &encode_find3_scan()).1["success"], true);
}

#[test]
fn https_reloads_a_renewed_certificate_and_ignores_an_invalid_one() {
    let directory = TempDir::new().unwrap();
    let resolve_path = |name: &str| directory.path().join(name);
    let renew_certificate = |copy_name: &str| {
        create_certificate(directory.path(), "tls");
        fs::copy(resolve_path("tls.crt"), resolve_path(copy_name)).unwrap();
    };
    let create_https_command = |key_file| {
        let config = format!("[http]\ncertificate_file = 'tls.crt'\nkey_file = '{key_file}'");
        let mut command = create_run_command(&directory, &config);
        command.args(["--role", "ingest"]);
        command
    };
    renew_certificate("first.crt");
    let output = run_expecting_failure(&mut create_https_command("tls.crt"));
    assert_contains(&output, "contains no unencrypted PEM key");

    let service = Service::spawn(&mut create_https_command("tls.key"));
    let capture = encode_pcap([encode_probe_request(&make_reading(-50))]);
    fs::write(resolve_path("hall.pcap"), capture).unwrap();
    let create_upload_command = |ca_file| {
        let mut command = create_command();
        command.args(["capture", "hall.pcap", "--data-dir", ".", "--ca-file", ca_file]);
        command.arg(format!("--url=https://127.0.0.1:{}", service.port)).current_dir(&directory);
        command
    };
    run_expecting_success(&mut create_upload_command("first.crt"));
    renew_certificate("second.crt");
    run_expecting_success(&mut create_upload_command("second.crt"));
    assert_contains(&run_expecting_failure(&mut create_upload_command("first.crt")), "certificate");
    fs::write(resolve_path("tls.crt"), "partially written").unwrap();
    run_expecting_success(&mut create_upload_command("second.crt"));
}
