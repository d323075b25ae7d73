//! The MQTT sink: MQTT 3.1.1 at QoS 1. A message is delivered once the broker sends its PUBACK.

use std::collections::HashMap;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use percent_encoding::percent_encode_byte;
use rumqttc::{
    Client, Connection, Event, MqttOptions, Outgoing, Packet, PublishOptions, QoS, TlsConfiguration,
};

use super::{IO_TIMEOUT, SendOutcome, Transport, get_host_and_port, send_sequentially};
use crate::config::sinks::{Format, SinkConfig};
use crate::deliver::sinks::format::render_message;
use crate::deliver::sinks::message::{Message, Payload};
use crate::deliver::sinks::notification::Notification;
use crate::http::client;

const DEFAULT_PORT: u16 = 1883;
const DEFAULT_TLS_PORT: u16 = 8883;
const MAX_IN_FLIGHT_MESSAGES: usize = 500;
const MAX_PACKET_BYTES: usize = 1 << 20;
/// How long to wait for the CONNACK, or for all PUBACKs of a batch.
const ACK_TIMEOUT: Duration = IO_TIMEOUT.saturating_mul(2);
const IDLE_POLL_TIMEOUT: Duration = Duration::from_millis(5);
const DISCONNECT_TIMEOUT: Duration = Duration::from_millis(100);

pub struct MqttTransport {
    options: MqttOptions,
    topic_prefix: String,
    format: Format,
    session: Option<Session>,
    /// A broker rejects a message by disconnecting. To identify that message, the batch after a
    /// failure is sent one message at a time.
    has_last_batch_failed: bool,
}

/// One connection. It is never resumed after an error, since the outbox does the retries.
struct Session {
    client: Client,
    connection: Connection,
}

impl MqttTransport {
    pub fn new(sink: &SinkConfig) -> Result<Self> {
        let uri = sink.parse_url()?;
        let is_tls = uri.scheme_str() == Some("mqtts");
        let address = get_host_and_port(&uri, if is_tls { DEFAULT_TLS_PORT } else { DEFAULT_PORT });
        // Random, because a broker disconnects a client when another connects with the same ID.
        let client_id = format!("rssentry{:012x}", rand::random::<u64>() >> 16);
        let mut options = MqttOptions::new(client_id, address);
        options
            .set_inflight(MAX_IN_FLIGHT_MESSAGES as u16)
            .set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
        if let Some(username) = &sink.username {
            // MQTT distinguishes an absent password from an empty one.
            match &sink.password {
                Some(source) => options.set_credentials(username, source.read("password")?),
                None => options.set_username(username),
            };
        }
        if is_tls {
            let tls = TlsConfiguration::Rustls(client::build_tls_config(sink.ca_file.as_deref())?);
            options.set_transport(rumqttc::Transport::Tls(tls));
        }
        Ok(Self {
            options,
            topic_prefix: sink.topic().into(),
            format: sink.format(),
            session: None,
            has_last_batch_failed: false,
        })
    }

    /// Takes the open session, or connects. The caller puts the session back unless it fails.
    fn take_session(&mut self) -> Result<Session> {
        self.session.take().map_or_else(|| Session::connect(self.options.clone()), Ok)
    }

    fn format_topic(&self, message: &Message) -> String {
        let prefix = &self.topic_prefix;
        match &message.payload {
            Payload::Zone(event) => {
                let zone = encode_topic_level(&event.zone);
                let phone = encode_topic_level(&event.phone);
                format!("{prefix}/zones/{zone}/{phone}")
            }
            Payload::Alert(notification) => {
                format!("{prefix}/alerts/{}", notification.alert.kind())
            }
        }
    }

    /// Sets each message's entry in `outcomes` to `Delivered` when its PUBACK arrives.
    fn publish_messages(
        &mut self,
        mut session: Session,
        messages: &[&Message],
        outcomes: &mut [SendOutcome],
    ) -> Result<()> {
        for message in messages {
            let topic = self.format_topic(message);
            let payload = render_message(message, self.format);
            session.client.try_publish(topic, payload, PublishOptions::new(QoS::AtLeastOnce))?;
        }
        let mut unsent_indices = 0..messages.len();
        let mut in_flight_by_packet_id = HashMap::new();
        let deadline = Instant::now() + ACK_TIMEOUT;
        while !unsent_indices.is_empty() || !in_flight_by_packet_id.is_empty() {
            match session.poll_event(deadline)? {
                Event::Outgoing(Outgoing::Publish(packet_id)) => {
                    if let Some(index) = unsent_indices.next() {
                        in_flight_by_packet_id.insert(packet_id, index);
                    }
                }
                Event::Incoming(Packet::PubAck(ack)) => {
                    if let Some(index) = in_flight_by_packet_id.remove(&ack.pkid) {
                        outcomes[index] = SendOutcome::Delivered;
                    }
                }
                _ => {}
            }
        }
        self.session = Some(session);
        Ok(())
    }

    /// A failure after connecting is a rejection of `message`.
    fn publish_single_message(&mut self, message: &Message) -> SendOutcome {
        let session = match self.take_session() {
            Ok(session) => session,
            Err(error) => return SendOutcome::unavailable(error),
        };
        match self.publish_messages(session, &[message], &mut [SendOutcome::NotAttempted]) {
            Ok(()) => SendOutcome::Delivered,
            Err(error) => SendOutcome::Rejected { cause: error.to_string(), is_permanent: false },
        }
    }
}

impl Transport for MqttTransport {
    fn send_messages(&mut self, messages: &[&Message]) -> Vec<SendOutcome> {
        if mem::take(&mut self.has_last_batch_failed) {
            return send_sequentially(messages.len(), |index| {
                self.publish_single_message(messages[index])
            });
        }
        let mut outcomes = vec![SendOutcome::NotAttempted; messages.len()];
        let batch = &messages[..messages.len().min(MAX_IN_FLIGHT_MESSAGES)];
        let result = (self.take_session())
            .and_then(|session| self.publish_messages(session, batch, &mut outcomes));
        if let Err(error) = result {
            let first_undelivered = outcomes.iter_mut().find(|outcome| !outcome.is_delivered());
            *first_undelivered.expect("a failed batch has an unacknowledged message") =
                SendOutcome::unavailable(error);
            self.has_last_batch_failed = true;
        }
        outcomes
    }

    /// Polls the client's event loop, so that it sends its PINGREQ.
    fn send_keepalive(&mut self, _: Vec<Notification>) -> Result<()> {
        let mut session = self.take_session()?;
        while let Ok(result) = session.connection.recv_timeout(IDLE_POLL_TIMEOUT) {
            result.map_err(flatten_error)?;
        }
        self.session = Some(session);
        Ok(())
    }
}

impl Drop for MqttTransport {
    fn drop(&mut self) {
        if let Some(session) = &mut self.session
            && session.client.try_disconnect().is_ok()
        {
            session.poll_event(Instant::now() + DISCONNECT_TIMEOUT).ok();
        }
    }
}

impl Session {
    fn connect(options: MqttOptions) -> Result<Self> {
        let (client, mut connection) =
            Client::builder(options).capacity(MAX_IN_FLIGHT_MESSAGES).try_build()?;
        let network_options = &mut connection.eventloop.network_options;
        network_options.set_connection_timeout(IO_TIMEOUT.as_secs()).set_tcp_nodelay(true);
        let mut session = Self { client, connection };
        session.poll_event(Instant::now() + ACK_TIMEOUT).context("cannot connect")?;
        Ok(session)
    }

    fn poll_event(&mut self, deadline: Instant) -> Result<Event> {
        match self.connection.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(result) => result.map_err(flatten_error),
            Err(_) => Err(anyhow!("timed out waiting for the broker")),
        }
    }
}

/// Drops the source chain of `error`, whose text already includes that of its sources.
fn flatten_error(error: rumqttc::ConnectionError) -> anyhow::Error {
    anyhow!("{error}")
}

/// Percent-encodes the characters that MQTT forbids or reserves in a topic level.
fn encode_topic_level(text: &str) -> String {
    let mut level = String::with_capacity(text.len());
    for character in text.chars() {
        let is_noncharacter =
            matches!(character, '\u{fdd0}'..='\u{fdef}') || character as u32 & 0xfffe == 0xfffe;
        if character.is_control() || is_noncharacter || "/+#%".contains(character) {
            level.extend(character.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
        } else {
            level.push(character);
        }
    }
    level
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    #[test]
    fn a_username_without_a_password_sends_no_password() {
        const USERNAME_AND_CLEAN_SESSION_FLAGS: u8 = 0b1000_0010;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let config = format!("type = 'mqtt'\nurl = 'mqtt://{address}'\nusername = 'user'");
        let mut transport = MqttTransport::new(&toml::from_str(&config).unwrap()).unwrap();
        let client = thread::spawn(move || transport.send_keepalive(Vec::new()));

        let mut connect_packet = [0; 10];
        listener.accept().unwrap().0.read_exact(&mut connect_packet).unwrap();
        assert_eq!(&connect_packet[4..8], b"MQTT");
        assert_eq!(connect_packet[9], USERNAME_AND_CLEAN_SESSION_FLAGS);
        client.join().unwrap().expect_err("the connection closed without a CONNACK");
    }
}
