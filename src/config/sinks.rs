//! The `[sinks.NAME]` tables.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use ureq::http::Uri;

use super::parse_secret_line;
use crate::wire::Event;

const MAX_SINKS: usize = 32;
const CONNECTIONS: RangeInclusive<usize> = 1..=256;
const ROLL_UP_AFTER: RangeInclusive<usize> = 1..=25;

/// The destinations of zone events and alerts, by name.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(rename = "Sinks")]
pub struct SinksConfig(pub BTreeMap<String, SinkConfig>);

/// One destination.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Sink")]
pub struct SinkConfig {
    #[serde(rename = "type")]
    pub kind: SinkType,
    /// Its scheme selects the transport. It must not contain a user name or password.
    pub url: String,
    /// The default is both for a webhook or MQTT in `json`, and otherwise only alerts.
    events: Option<Vec<EventCategory>>,
    /// The default is `cef` for syslog, and otherwise `json`.
    format: Option<Format>,
    /// The CA certificate for verifying the receiver, as PEM. The default is the system's.
    pub ca_file: Option<PathBuf>,
    /// A webhook's signing secret: `whsec_` and 24 to 64 bytes in base64.
    pub secret: Option<SecretSource>,
    /// The whole value of an `Authorization` header.
    pub authorization: Option<SecretSource>,
    /// For MQTT.
    pub username: Option<String>,
    /// For MQTT.
    pub password: Option<SecretSource>,
    /// The prefix of each MQTT topic. The default is `rssentry`.
    topic: Option<String>,
    /// A webhook's maximum number of concurrent requests. The default is 32.
    #[schemars(range(min = *CONNECTIONS.start(), max = *CONNECTIONS.end()))]
    connections: Option<usize>,
    /// How many alerts of one kind may open in five minutes before the rest are grouped. The
    /// default is 5.
    #[schemars(range(min = *ROLL_UP_AFTER.start(), max = *ROLL_UP_AFTER.end()))]
    roll_up_after: Option<usize>,
    /// The console's external URL. With it, each alert includes a link.
    pub console_url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SinkType {
    Webhook,
    Mqtt,
    Syslog,
    Alertmanager,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Subject")]
pub enum EventCategory {
    Zones,
    Alerts,
}

impl EventCategory {
    /// The more urgent one first.
    pub const ALL: [Self; 2] = [Self::Alerts, Self::Zones];

    /// `event` must be a zone event or an alert.
    pub fn of_event(event: &Event) -> Self {
        if matches!(event, Event::Zone(_)) { Self::Zones } else { Self::Alerts }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Json,
    Ocsf,
    Cef,
}

/// Where to read a secret, since the config file must not contain one.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    File(PathBuf),
    /// An environment variable's name, which must not start with `RSSENTRY_`.
    Env(String),
}

impl SecretSource {
    /// No error quotes the source, in case the secret itself was written there.
    pub fn read(&self, key: &str) -> Result<String> {
        let text = match self {
            Self::File(file) => {
                fs::read_to_string(file).with_context(|| format!("cannot read `{key}.file`"))?
            }
            Self::Env(name) => env::var(name)
                .ok()
                .with_context(|| format!("the variable that `{key}.env` names is not set"))?,
        };
        let line = parse_secret_line(&text)
            .with_context(|| format!("`{key}` must be one line of UTF-8 text"))?;
        Ok(line.into())
    }
}

impl SinksConfig {
    pub fn validate(&self) -> Result<()> {
        ensure!(self.0.len() <= MAX_SINKS, "there may be at most {MAX_SINKS} sinks");
        for (name, sink) in &self.0 {
            let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
            ensure!(
                (1..=40).contains(&name.len()) && name.bytes().all(is_allowed),
                "{name:?} is not a valid sink name: use 1 to 40 lowercase letters, digits, dashes and underscores"
            );
            sink.validate().with_context(|| format!("invalid setting in [sinks.{name}]"))?;
        }
        Ok(())
    }
}

impl SinkConfig {
    fn validate(&self) -> Result<()> {
        use SinkType::{Alertmanager, Mqtt, Syslog, Webhook};
        let is_encrypted =
            matches!(self.parse_url()?.scheme_str(), Some("https" | "mqtts" | "tls"));
        for (key, is_set, kinds) in [
            ("format", self.format.is_some(), &[Webhook, Mqtt, Syslog][..]),
            ("secret", self.secret.is_some(), &[Webhook]),
            ("connections", self.connections.is_some(), &[Webhook]),
            ("authorization", self.authorization.is_some(), &[Webhook, Alertmanager]),
            ("username", self.username.is_some(), &[Mqtt]),
            ("password", self.password.is_some(), &[Mqtt]),
            ("topic", self.topic.is_some(), &[Mqtt]),
        ] {
            ensure!(
                !is_set || kinds.contains(&self.kind),
                "this sink type does not support `{key}`"
            );
        }
        for (key, value, range) in [
            ("connections", self.connections(), CONNECTIONS),
            ("roll_up_after", self.roll_up_after(), ROLL_UP_AFTER),
        ] {
            ensure!(range.contains(&value), "`{key}` must be {} to {}", range.start(), range.end());
        }
        ensure!(is_encrypted || self.ca_file.is_none(), "`ca_file` is given, but `url` has no TLS");
        ensure!(self.password.is_none() || self.username.is_some(), "`password` needs `username`");
        ensure!(
            self.kind == Syslog || self.format() != Format::Cef,
            "the format `cef` is for syslog"
        );
        ensure!(
            self.subscribes_to(EventCategory::Zones) || self.subscribes_to(EventCategory::Alerts),
            "`events` is empty"
        );
        ensure!(
            self.supports_zone_events() || !self.subscribes_to(EventCategory::Zones),
            "zone events go only to a webhook or MQTT, in the format `json`"
        );
        let is_special = |c: char| c.is_control() || "+#$".contains(c);
        ensure!(
            self.topic().split('/').all(|level| !level.is_empty() && !level.contains(is_special)),
            "`topic` must not contain +, #, $ or an empty level"
        );
        let is_http_url = |url: &String| url.starts_with("http://") || url.starts_with("https://");
        ensure!(
            self.console_url.as_ref().is_none_or(is_http_url),
            "`console_url` must start with http"
        );
        Ok(())
    }

    /// No error quotes `url`, since its path or query may be a secret.
    pub fn parse_url(&self) -> Result<Uri> {
        let schemes: &[_] = match self.kind {
            SinkType::Webhook | SinkType::Alertmanager => &["http", "https"],
            SinkType::Mqtt => &["mqtt", "mqtts"],
            SinkType::Syslog => &["udp", "tcp", "tls"],
        };
        let is_valid = |uri: &Uri| {
            uri.scheme_str().is_some_and(|scheme| schemes.contains(&scheme))
                && uri.host().is_some_and(|host| !host.is_empty())
        };
        let uri = self.url.parse().ok().filter(is_valid).with_context(|| {
            let prefixes = schemes.iter().map(|scheme| format!("{scheme}://HOST")).join(" or ");
            format!("`url` must be a URL that starts with {prefixes}")
        })?;
        let authority = uri.authority().expect("the URL has a host");
        ensure!(
            !self.url.contains('@')
                || self.kind == SinkType::Webhook && !authority.as_str().contains('@'),
            "`url` must contain no credentials; use `authorization`, or `username` and `password`"
        );
        ensure!(
            authority.as_str() == authority.host()
                || authority.port_u16().is_some_and(|port| port > 0),
            "the port in `url` must be 1 to 65535"
        );
        ensure!(
            self.kind == SinkType::Webhook || uri.query().is_none(),
            "only a webhook's `url` may have a query"
        );
        ensure!(
            schemes[0] == "http" || matches!(uri.path(), "" | "/"),
            "`url` must have no path for this sink type"
        );
        Ok(uri)
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or(if self.kind == SinkType::Syslog {
            Format::Cef
        } else {
            Format::Json
        })
    }

    pub fn subscribes_to(&self, category: EventCategory) -> bool {
        match &self.events {
            Some(categories) => categories.contains(&category),
            None => category == EventCategory::Alerts || self.supports_zone_events(),
        }
    }

    fn supports_zone_events(&self) -> bool {
        matches!(self.kind, SinkType::Webhook | SinkType::Mqtt) && self.format() == Format::Json
    }

    pub fn topic(&self) -> &str {
        self.topic.as_deref().unwrap_or("rssentry")
    }

    pub fn connections(&self) -> usize {
        self.connections.unwrap_or(32)
    }

    pub fn roll_up_after(&self) -> usize {
        self.roll_up_after.unwrap_or(5)
    }
}
