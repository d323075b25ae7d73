//! The webhook sink: one signed request for each message, as Standard Webhooks specifies.

use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::time::Instant;
use std::{iter, thread};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use itertools::Itertools;
use sha2::Sha256;

use super::http::HttpEndpoint;
use super::{SendOutcome, Transport, should_end_batch};
use crate::config::sinks::{Format, SinkConfig};
use crate::deliver::sinks::format::fields::{format_event_type, format_rfc3339};
use crate::deliver::sinks::format::render_message;
use crate::deliver::sinks::message::Message;
use crate::sync::lock;

const KEY_BYTES_RANGE: RangeInclusive<usize> = 24..=64;
const SECRET_HINT: &str = "generate one with `echo whsec_$(openssl rand -base64 32)`";

pub struct WebhookTransport {
    endpoint: HttpEndpoint,
    signer: Signer,
    format: Format,
    max_connections: usize,
}

struct Signer {
    /// There is more than one during a key rotation.
    keys: Vec<Hmac<Sha256>>,
}

impl WebhookTransport {
    pub fn new(sink: &SinkConfig) -> Result<Self> {
        let secret_source = sink.secret.as_ref().with_context(|| {
            format!("a webhook needs `secret.file` or `secret.env`; {SECRET_HINT}")
        })?;
        Ok(Self {
            endpoint: HttpEndpoint::new(sink, sink.parse_url()?)?,
            signer: Signer::new(&secret_source.read("secret")?)?,
            format: sink.format(),
            max_connections: sink.connections(),
        })
    }

    fn post_message(&self, message: &Message) -> SendOutcome {
        let mut body = render_message(message, self.format);
        if self.format == Format::Json {
            let event_type = format_event_type(message);
            let event_time = format_rfc3339(message.ts());
            body = format!(r#"{{"type":"{event_type}","timestamp":"{event_time}","data":{body}}}"#);
        }
        let timestamp = jiff::Timestamp::now().as_second().to_string();
        let headers = [
            ("webhook-id", message.id.as_str()),
            ("webhook-timestamp", &timestamp),
            ("webhook-signature", &self.signer.sign_request(&message.id, &timestamp, &body)),
        ];
        self.endpoint.post_json(&headers, &body)
    }
}

impl Transport for WebhookTransport {
    /// Uses one thread for each connection. A thread sends all messages of one ordering key, and
    /// then takes the next key from a shared queue.
    fn send_messages(&mut self, messages: &[&Message]) -> Vec<SendOutcome> {
        let indices_by_key =
            (0..messages.len()).into_group_map_by(|&index| messages[index].ordering_key());
        let thread_count = self.max_connections.min(indices_by_key.len());
        let key_queue = Mutex::new(indices_by_key.into_values().sorted_unstable());
        let pop_key = || lock(&key_queue).next();
        let started_at = Instant::now();
        let drain_queue = || {
            let mut outcomes = Vec::new();
            for index in iter::from_fn(pop_key).flatten() {
                let outcome = self.post_message(messages[index]);
                let is_last = should_end_batch(&outcome, started_at);
                outcomes.push((index, outcome));
                if is_last {
                    break;
                }
            }
            outcomes
        };
        let mut outcomes = vec![SendOutcome::NotAttempted; messages.len()];
        thread::scope(|scope| {
            // The calling thread is the first of `thread_count`.
            let handles: Vec<_> = (1..thread_count).map(|_| scope.spawn(drain_queue)).collect();
            let spawned_outcomes = (handles.into_iter())
                .flat_map(|handle| handle.join().expect("a sender thread does not panic"));
            for (index, outcome) in drain_queue().into_iter().chain(spawned_outcomes) {
                outcomes[index] = outcome;
            }
        });
        outcomes
    }
}

impl Signer {
    /// `secrets` is one or more `whsec_` secrets, separated by whitespace.
    fn new(secrets: &str) -> Result<Self> {
        let parse_key = |secret: &str| {
            let key = STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
            Hmac::new_from_slice(&key).ok().filter(|_| KEY_BYTES_RANGE.contains(&key.len()))
        };
        let keys: Option<Vec<_>> = secrets.split_whitespace().map(parse_key).collect();
        let keys = keys.filter(|keys| !keys.is_empty()).with_context(|| {
            let (min, max) = KEY_BYTES_RANGE.into_inner();
            format!("`secret` must be whsec_ and {min} to {max} bytes in base64; {SECRET_HINT}")
        })?;
        Ok(Self { keys })
    }

    /// Returns the value of the `webhook-signature` header, with one signature for each key.
    fn sign_request(&self, message_id: &str, timestamp: &str, body: &str) -> String {
        let content = [message_id, timestamp, body].join(".");
        let digests = self.keys.iter().map(|key| key.clone().chain_update(&content).finalize());
        digests.map(|digest| format!("v1,{}", STANDARD.encode(digest.into_bytes()))).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The test vector of the Standard Webhooks reference libraries.
    const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
    const SIGNATURE: &str = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";

    fn sign_test_vector(secrets: &str) -> String {
        let signer = Signer::new(secrets).unwrap();
        signer.sign_request("msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", r#"{"test": 2432232314}"#)
    }

    #[test]
    fn matches_published_test_vector() {
        assert_eq!(sign_test_vector(SECRET), SIGNATURE);
    }

    #[test]
    fn signs_with_each_secret() {
        let new_secret = format!("whsec_{}", STANDARD.encode([7; 32]));
        let expected = format!("{} {SIGNATURE}", sign_test_vector(&new_secret));
        assert_eq!(sign_test_vector(&format!("{new_secret} {SECRET}")), expected);
    }
}
