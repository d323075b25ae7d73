//! The syslog sink, over UDP, TCP and TLS.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;

use regex::Regex;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use super::harness::*;
use super::webhook::assert_is_ocsf_finding;
use crate::support::*;

/// An ID with characters that CEF must escape, and text that would inject a field.
const PHONE: &str = "a|b=c\\ d\nCEF:0|é\u{2028} act=closed";

fn format_sink_config(scheme: &str, port: u16) -> String {
    format!("[sinks.{scheme}]\ntype = 'syslog'\nurl = '{scheme}://127.0.0.1:{port}'\n")
}

/// Like `TcpListener::accept`, but with a timeout.
fn accept_connection(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let (stream, _) = wait_for("a connection", || listener.accept().ok());
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream
}

/// Parses `message` as Logstash's CEF codec does, and asserts the fields of the alert on [`PHONE`].
#[track_caller]
fn assert_is_cef_alert(message: &str) {
    let prefix_pattern = r"^<164>1 2023-11-14T22:13:20.000Z \S+ rssentry - alert.open - CEF:0\|";
    let header_field_pattern = r"((?:[^|\\]|\\.)*)\|";
    let regex =
        Regex::new(&format!("{prefix_pattern}{}(.*)$", header_field_pattern.repeat(6))).unwrap();
    let parts = regex.captures(message).expect(message);
    let unescape = |text: &str| Regex::new(r"\\(.)").unwrap().replace_all(text, "$1").into_owned();
    let phone = PHONE.replace(['\n', '\u{2028}'], " ");
    assert_eq!([&parts[1], &parts[4], &parts[6]], ["rssentry", "mac_spoofing", "5"]);
    assert_eq!(unescape(&parts[5]), format!("{phone} is impersonated near eagle"));
    let key_regex = Regex::new(r"(?:^| )(\w+)=").unwrap();
    let keys = key_regex.captures_iter(&parts[7]).map(|groups| groups[1].to_owned());
    let fields: Vec<_> = keys.zip(key_regex.split(&parts[7]).skip(1).map(unescape)).collect();
    let get_values =
        |name| Vec::from_iter(fields.iter().filter(|(key, _)| key == name).map(|(_, value)| value));
    assert_eq!(get_values("act"), ["open"]);
    assert_eq!(get_values("duser"), [&phone]);
    assert_eq!(get_values("cs2"), ["T1036"]);
    assert_eq!(get_values("cs3"), ["eagle (building hall, floor 0, x 1.5 m, y 2.0 m)"]);
    assert_contains(get_values("cs6")[0], r#""implied_speed_mps":20.0"#);
}

#[test]
fn every_transport_delivers_the_alert_and_an_unread_tcp_message_is_resent() {
    let directory = TempDir::new().unwrap();
    create_certificate(directory.path(), "siem");
    let certificate_file = directory.path().join("siem.crt");
    let key_file = directory.path().join("siem.key");
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let [tcp, tls] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let deployment = DeliverDeployment::new(&format!(
        "{}{}{}format = 'ocsf'\nca_file = {certificate_file:?}",
        format_sink_config("udp", udp.local_addr().unwrap().port()),
        format_sink_config("tcp", tcp.local_addr().unwrap().port()),
        format_sink_config("tls", tls.local_addr().unwrap().port()),
    ));
    let service = deployment.start_instance("a");
    deployment.publish_events(&[
        build_zone_entry(0, "p", "owl"),
        build_mac_spoofing_alert(0, PHONE, "open"),
    ]);

    let mut datagram = [0; 8192];
    udp.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    let length = udp.recv(&mut datagram).unwrap();
    assert_is_cef_alert(str::from_utf8(&datagram[..length]).unwrap());

    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(certificate_file).unwrap()],
            PrivateKeyDer::from_pem_file(key_file).unwrap(),
        );
    let config = Arc::new(config.unwrap());
    let frame = wait_for("a frame", || {
        let session = ServerConnection::new(config.clone()).unwrap();
        let mut frame = String::new();
        StreamOwned::new(session, accept_connection(&tls))
            .read_to_string(&mut frame)
            .ok()
            .map(|_| frame)
    });
    let (length, message) = frame.split_once(' ').unwrap();
    assert_eq!(length, message.len().to_string());
    assert_is_ocsf_finding(
        &serde_json::from_str(message.split_once("alert.open - ").unwrap().1).unwrap(),
    );

    // The receiver disconnects with the message in its socket buffer: unread, then partly read.
    for bytes_read in [0, 100] {
        let mut connection = accept_connection(&tcp);
        connection.peek(&mut [0]).unwrap();
        connection.read_exact(&mut vec![0; bytes_read]).unwrap();
    }
    let lines: Vec<_> =
        BufReader::new(accept_connection(&tcp)).lines().map(Result::unwrap).collect();
    let [line] = &lines[..] else { panic!("expected one line: {lines:?}") };
    assert_is_cef_alert(line);
    assert!(fetch_sink_metric(&service, "failures_total", "tcp") >= 2);
}
