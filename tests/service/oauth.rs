//! SASL OAUTHBEARER with OIDC, against a real broker and a local token endpoint.

use std::future::IntoFuture;

use axum::http::{HeaderMap, StatusCode, header};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::support::*;

const PLAINTEXT_PORT: u16 = 19_124;
const CONTROLLER_PORT: u16 = PLAINTEXT_PORT + 1;
const SASL_PORT: u16 = PLAINTEXT_PORT + 2;
const CLIENT_SECRET: &str = "0815-correct-horse";
const TOKEN_LIFETIME_S: i64 = 15;

/// The broker accepts unsigned tokens with the scope `locate`, until they expire.
fn start_broker() -> Broker {
    let properties = format!(
        "listeners=PLAINTEXT://127.0.0.1:{PLAINTEXT_PORT},CONTROLLER://127.0.0.1:{CONTROLLER_PORT},\
         SASL_PLAINTEXT://127.0.0.1:{SASL_PORT}
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
         sasl.enabled.mechanisms=OAUTHBEARER
         connections.max.reauth.ms=3600000
         listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config=\
         org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
         unsecuredLoginStringClaim_sub=\"broker\" unsecuredValidatorRequiredScope=\"locate\";"
    );
    Broker::start(PLAINTEXT_PORT, &Vec::from_iter(properties.lines().map(String::from)), "")
}

/// Implements the client credentials grant, and grants the requested scope.
async fn issue_token(headers: HeaderMap, form: String) -> Result<Json<Value>, StatusCode> {
    let expected = format!("Basic {}", STANDARD.encode(format!("locator:{CLIENT_SECRET}")));
    if headers[header::AUTHORIZATION] != expected {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let scope = form.strip_prefix("grant_type=client_credentials&scope=");
    let expiry_s = Timestamp::now().as_second() + TOKEN_LIFETIME_S;
    let claims = json!({ "sub": "locator", "exp": expiry_s, "scope": scope });
    let [header, claims] =
        [json!({ "alg": "none" }), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    Ok(Json(json!({ "access_token": format!("{header}.{claims}."), "token_type": "Bearer" })))
}

#[test]
fn tokens_are_fetched_and_refreshed_and_invalid_credentials_are_reported() {
    let broker = start_broker();
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let token_url = format!("http://{}/token", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().fallback(issue_token)).into_future());
    let deployment = Deployment {
        kafka_settings: "[engine]\ngrace_ms = 60000\n\
             [kafka.sasl]\nmechanism = 'OAUTHBEARER'\nusername = 'locator'"
            .into(),
        ..Deployment::with_brokers(broker.address(), 3)
    };
    let create_oauth_command = |subcommand, token_url: &str, client_secret, scope| {
        let mut command = deployment.create_command(subcommand, "a");
        command.args(["--brokers", &format!("127.0.0.1:{SASL_PORT}")]).envs([
            ("RSSENTRY_KAFKA__SASL__TOKEN_URL", token_url),
            ("RSSENTRY_KAFKA__SASL__SCOPE", scope),
            ("RSSENTRY_KAFKA_PASSWORD", client_secret),
            ("RUST_LOG", "trace"),
            ("no_proxy", "*"),
        ]);
        command
    };

    let lines = Workload { phone_count: 3, ..Workload::default() }.generate_lines();
    let service =
        Service::spawn(&mut create_oauth_command("run", &token_url, CLIENT_SECRET, "locate"))
            .wait_until_ready();
    let expiry_s = Timestamp::now().as_second() + TOKEN_LIFETIME_S;
    wait_until("the first tokens to expire", || Timestamp::now().as_second() > expiry_s);
    deployment.send_readings(&lines);
    wait_until("every record", || service.fetch_metric("records_read_total") == lines.len());
    assert!(!service.read_log().contains("-horse"));
    deployment.assert_output_matches_replay([service], &lines);

    for (token_url, client_secret, scope, expected) in [
        (&*token_url, "wrong-horse", "locate", "check [kafka.sasl]"),
        (&token_url, CLIENT_SECRET, "other", "check [kafka.sasl]"),
        ("ftp://127.0.0.1/token", CLIENT_SECRET, "locate", "with https://"),
    ] {
        let mut command = create_oauth_command("check", token_url, client_secret, scope);
        let output = run_expecting_failure(&mut command);
        assert_contains(&output, expected);
        assert!(!output.contains("-horse"), "{output}");
    }
}
