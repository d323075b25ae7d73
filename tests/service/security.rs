//! Kafka TLS and SASL, against a broker that requires them.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::*;

const PLAINTEXT_PORT: u16 = 19_120;
const CONTROLLER_PORT: u16 = PLAINTEXT_PORT + 1;
const SASL_PORT: u16 = PLAINTEXT_PORT + 2;
const MUTUAL_TLS_PORT: u16 = PLAINTEXT_PORT + 3;
const PASSWORD: &str = "0815-correct-horse";

fn start_secured_broker(directory: &Path) -> Broker {
    let pem = ["broker.key", "broker.crt"].map(|name| fs::read(directory.join(name)).unwrap());
    fs::write(directory.join("broker.pem"), pem.concat()).unwrap();
    let directory = directory.display();
    let jaas = "sasl.jaas.config=org.apache.kafka.common.security";
    let properties = format!(
        "listeners=PLAINTEXT://127.0.0.1:{PLAINTEXT_PORT},CONTROLLER://127.0.0.1:{CONTROLLER_PORT},\
         SASL_SSL://127.0.0.1:{SASL_PORT},SSL://127.0.0.1:{MUTUAL_TLS_PORT}
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
         ssl.keystore.type=PEM
         ssl.keystore.location={directory}/broker.pem
         listener.name.ssl.ssl.client.auth=required
         listener.name.ssl.ssl.truststore.type=PEM
         listener.name.ssl.ssl.truststore.location={directory}/client.crt
         sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
         listener.name.sasl_ssl.plain.{jaas}.plain.PlainLoginModule required user_locator=\"{PASSWORD}\";
         listener.name.sasl_ssl.scram-sha-512.{jaas}.scram.ScramLoginModule required;"
    );
    let properties: Vec<_> = properties.lines().map(String::from).collect();
    Broker::start(
        PLAINTEXT_PORT,
        &properties,
        &format!("SCRAM-SHA-512=[name=locator,password={PASSWORD}]"),
    )
}

#[test]
fn valid_credentials_connect_invalid_ones_are_reported_and_none_is_logged() {
    let directory = TempDir::new().unwrap();
    let resolve_path = |name| directory.path().join(name);
    ["broker", "client"].into_iter().for_each(|name| create_certificate(directory.path(), name));
    fs::write(resolve_path("password"), format!("{PASSWORD}\n")).unwrap();
    let broker = start_secured_broker(directory.path());
    let format_tls_table =
        |ca_file_name| format!("[kafka.tls]\nca_file = {:?}\n", resolve_path(ca_file_name));
    let format_sasl_table =
        |mechanism| format!("[kafka.sasl]\nmechanism = '{mechanism}'\nusername = 'locator'\n");
    let create_kafka_command = |deployment: &Deployment, subcommand, port: u16, password| {
        let mut command = deployment.create_command(subcommand, "a");
        command.args(["--brokers", &format!("127.0.0.1:{port}")]);
        command.env("RSSENTRY_KAFKA_PASSWORD", password).env("RUST_LOG", "trace");
        command
    };

    let lines = Workload { phone_count: 3, ..Workload::default() }.generate_lines();
    let password_file_setting = format!("password_file = {:?}", resolve_path("password"));
    let client_certificate_settings = format!(
        "certificate_file = {:?}\nkey_file = {:?}",
        resolve_path("client.crt"),
        resolve_path("client.key")
    );
    for (port, settings, password) in [
        (SASL_PORT, format_sasl_table("PLAIN"), PASSWORD),
        (SASL_PORT, format_sasl_table("SCRAM-SHA-512") + &password_file_setting, "unused"),
        (MUTUAL_TLS_PORT, client_certificate_settings, "unused"),
    ] {
        let deployment = Deployment {
            kafka_settings: format_tls_table("broker.crt") + &settings,
            ..Deployment::with_brokers(broker.address(), 3)
        };
        deployment.send_readings(&lines);
        let service = Service::spawn(&mut create_kafka_command(&deployment, "run", port, password))
            .wait_until_ready();
        wait_until("every record", || service.fetch_metric("records_read_total") == lines.len());
        assert!(!service.read_log().contains(PASSWORD));
        deployment.assert_output_matches_replay([service], &lines);
    }

    for (port, settings, expected) in [
        (
            SASL_PORT,
            format_tls_table("broker.crt") + &format_sasl_table("PLAIN"),
            "check [kafka.sasl]",
        ),
        (
            SASL_PORT,
            format_tls_table("broker.crt") + &format_sasl_table("SCRAM-SHA-512"),
            "check [kafka.sasl]",
        ),
        (
            SASL_PORT,
            format_tls_table("client.crt") + &format_sasl_table("PLAIN") + &password_file_setting,
            "check [kafka.tls]",
        ),
        (MUTUAL_TLS_PORT, format_tls_table("broker.crt"), "cannot reach Kafka"),
    ] {
        let deployment = Deployment {
            kafka_settings: settings,
            ..Deployment::with_brokers(broker.address(), 3)
        };
        let output = run_expecting_failure(&mut create_kafka_command(
            &deployment,
            "check",
            port,
            "wrong-horse",
        ));
        assert_contains(&output, expected);
        assert!(!output.contains("-horse"), "{output}");
    }
}
