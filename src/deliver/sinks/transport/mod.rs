//! One module for each sink type, behind the [`Transport`] trait.

mod alertmanager;
mod http;
mod mqtt;
mod syslog;
mod webhook;

use std::time::{Duration, Instant};

use anyhow::Result;
use ureq::http::Uri;

use self::alertmanager::AlertmanagerTransport;
use self::mqtt::MqttTransport;
use self::syslog::SyslogTransport;
use self::webhook::WebhookTransport;
use super::message::Message;
use super::notification::Notification;
use crate::config::sinks::{SinkConfig, SinkType};

/// The timeout of one protocol step, such as connecting.
const IO_TIMEOUT: Duration = Duration::from_secs(5);
/// A batch starts no new request after this long, so that the worker can do its other tasks.
const MAX_BATCH_DURATION: Duration = Duration::from_secs(1);

pub trait Transport: Send {
    /// Returns one outcome for each of `messages`. It must not attempt a message before the earlier
    /// ones with the same ordering key, and must report `Delivered` only on the strongest
    /// confirmation that the protocol has.
    fn send_messages(&mut self, messages: &[&Message]) -> Vec<SendOutcome>;

    /// Called every 20 s, with the alerts that should be open at the receiver.
    fn send_keepalive(&mut self, _open_notifications: Vec<Notification>) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub enum SendOutcome {
    Delivered,
    NotAttempted,
    /// The message itself may be the cause. `is_permanent` is set if the receiver says that it is.
    Rejected {
        cause: String,
        is_permanent: bool,
    },
    /// Any other message would fail too, for at least `retry_after`.
    Unavailable {
        cause: String,
        retry_after: Duration,
    },
}

/// Loads the secrets and certificates of `sink`, without opening a connection.
pub fn create_transport(sink: &SinkConfig) -> Result<Box<dyn Transport>> {
    Ok(match sink.kind {
        SinkType::Webhook => Box::new(WebhookTransport::new(sink)?),
        SinkType::Mqtt => Box::new(MqttTransport::new(sink)?),
        SinkType::Syslog => Box::new(SyslogTransport::new(sink)?),
        SinkType::Alertmanager => Box::new(AlertmanagerTransport::new(sink)?),
    })
}

impl SendOutcome {
    fn unavailable(error: impl Into<anyhow::Error>) -> Self {
        Self::Unavailable { cause: format!("{:#}", error.into()), retry_after: Duration::ZERO }
    }

    pub fn is_delivered(&self) -> bool {
        matches!(self, Self::Delivered)
    }

    pub fn is_attempted(&self) -> bool {
        !matches!(self, Self::NotAttempted)
    }

    pub fn failure_cause(&self) -> Option<&str> {
        match self {
            Self::Rejected { cause, .. } | Self::Unavailable { cause, .. } => Some(cause),
            Self::Delivered | Self::NotAttempted => None,
        }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Unavailable { retry_after, .. } = self { Some(*retry_after) } else { None }
    }
}

/// Whether a connection stops sending its batch after `outcome`.
fn should_end_batch(outcome: &SendOutcome, started_at: Instant) -> bool {
    outcome.failure_cause().is_some() || started_at.elapsed() > MAX_BATCH_DURATION
}

/// Calls `send` with each index below `message_count`, until [`should_end_batch`].
fn send_sequentially(
    message_count: usize,
    mut send: impl FnMut(usize) -> SendOutcome,
) -> Vec<SendOutcome> {
    let started_at = Instant::now();
    let mut outcomes = vec![SendOutcome::NotAttempted; message_count];
    for (index, outcome) in outcomes.iter_mut().enumerate() {
        *outcome = send(index);
        if should_end_batch(outcome, started_at) {
            break;
        }
    }
    outcomes
}

/// Returns an IPv6 host without its brackets.
fn get_host_and_port(uri: &Uri, default_port: u16) -> (String, u16) {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    (host.into(), uri.port_u16().unwrap_or(default_port))
}
