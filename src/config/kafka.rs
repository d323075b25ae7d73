//! The `[kafka]` table.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use ureq::http::Uri;

use super::{ENV_PREFIX, parse_secret_line};

pub const PASSWORD_VARIABLE: &str = "KAFKA_PASSWORD";

const PARTITIONS: RangeInclusive<u32> = 1..=1024;
const WORKERS: RangeInclusive<u32> = 1..=64;
const COMMIT_INTERVAL_MS: RangeInclusive<u32> = 5..=1000;
const SESSION_TIMEOUT_MS: RangeInclusive<u32> = 2000..=45_000;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Kafka")]
pub struct KafkaConfig {
    /// `HOST:PORT`, comma-separated. Without it, `run` is in embedded mode.
    pub brokers: Option<String>,
    /// The consumer group's name, and the prefix of each topic's name.
    pub prefix: String,
    /// Topics to read besides `<prefix>.readings`.
    pub extra_inputs: Vec<String>,
    /// The partition count of the topics that `run` creates.
    #[schemars(range(min = *PARTITIONS.start(), max = *PARTITIONS.end()))]
    pub partitions: u32,
    /// The replication factor of the topics that `run` creates. The default is 3, or the number of
    /// brokers if that is lower.
    #[schemars(range(min = 1))]
    pub replication_factor: Option<u8>,
    /// The number of worker threads, among which the partitions are divided.
    #[schemars(range(min = *WORKERS.start(), max = *WORKERS.end()))]
    pub workers: u32,
    /// Identifies this instance. It must be unique, and stable across restarts. The default is the
    /// host's name and the listen address.
    pub instance: Option<String>,
    /// The interval between commits. In a backlog it grows to at most 800 ms or 50,000 records.
    #[schemars(range(min = *COMMIT_INTERVAL_MS.start(), max = *COMMIT_INTERVAL_MS.end()))]
    pub commit_interval_ms: u32,
    /// The consumer session timeout, which is also the transaction timeout.
    #[schemars(range(min = *SESSION_TIMEOUT_MS.start(), max = *SESSION_TIMEOUT_MS.end()))]
    pub session_timeout_ms: u32,
    /// Enables TLS, even if the table is empty.
    pub tls: Option<TlsConfig>,
    pub sasl: Option<SaslConfig>,
    /// Additional librdkafka properties. Secrets, and those that delivery depends on, are rejected.
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Tls")]
pub struct TlsConfig {
    /// The CA certificate for verifying the brokers, as PEM. The default is the system's.
    pub ca_file: Option<PathBuf>,
    /// A client certificate, as PEM.
    pub certificate_file: Option<PathBuf>,
    /// The client certificate's private key, as PEM.
    pub key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Sasl")]
pub struct SaslConfig {
    pub mechanism: SaslMechanism,
    /// The user name or, for `OAUTHBEARER`, the client ID.
    pub username: String,
    /// The file with the password or client secret. The default is to read `RSSENTRY_KAFKA_PASSWORD`.
    pub password_file: Option<PathBuf>,
    /// The OIDC provider's token endpoint, which `OAUTHBEARER` requires.
    pub token_url: Option<String>,
    /// The scope to request from `token_url`.
    pub scope: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(rename = "Mechanism")]
pub enum SaslMechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
    #[serde(rename = "OAUTHBEARER")]
    OAuthBearer,
}

impl SaslMechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

impl SaslConfig {
    fn validate(&self) -> Result<()> {
        if self.mechanism != SaslMechanism::OAuthBearer {
            ensure!(
                self.token_url.is_none() && self.scope.is_none(),
                "kafka.sasl.token_url and kafka.sasl.scope require the mechanism OAUTHBEARER"
            );
            return Ok(());
        }
        let is_confidential = |uri: Uri| match uri.scheme_str() {
            Some("http") => matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]")),
            scheme => scheme == Some("https"),
        };
        ensure!(
            self.token_url.as_ref().is_some_and(|url| url.parse().is_ok_and(is_confidential)),
            "OAUTHBEARER requires kafka.sasl.token_url, with https:// unless it is on loopback"
        );
        Ok(())
    }

    pub fn read_password(&self) -> Result<String> {
        let Some(file) = &self.password_file else {
            // `VarError` may quote the password.
            return env::var(format!("{ENV_PREFIX}{PASSWORD_VARIABLE}")).ok().with_context(|| {
                format!("set kafka.sasl.password_file, or {ENV_PREFIX}{PASSWORD_VARIABLE}")
            });
        };
        let text = fs::read_to_string(file)
            .with_context(|| format!("cannot read the password in {}", file.display()))?;
        Ok(parse_secret_line(&text)
            .context("kafka.sasl.password_file must contain one line of UTF-8 text")?
            .into())
    }
}

impl Default for KafkaConfig {
    fn default() -> Self {
        Self {
            brokers: None,
            prefix: "rssentry".into(),
            extra_inputs: Vec::new(),
            partitions: 6,
            replication_factor: None,
            workers: 1,
            instance: None,
            commit_interval_ms: 50,
            session_timeout_ms: 10_000,
            tls: None,
            sasl: None,
            options: BTreeMap::new(),
        }
    }
}

impl KafkaConfig {
    pub fn validate(&self) -> Result<()> {
        for (name, value, range) in [
            ("partitions", self.partitions, PARTITIONS),
            ("workers", self.workers, WORKERS),
            ("commit_interval_ms", self.commit_interval_ms, COMMIT_INTERVAL_MS),
            ("session_timeout_ms", self.session_timeout_ms, SESSION_TIMEOUT_MS),
        ] {
            ensure!(
                range.contains(&value),
                "kafka.{name} must be {} to {}",
                range.start(),
                range.end()
            );
        }
        for name in self.extra_inputs.iter().chain([&self.prefix]) {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
            ensure!(
                (1..=200).contains(&name.len()) && name.bytes().all(is_allowed),
                "{name:?} is not a valid topic name: use 1 to 200 letters, digits, dots, dashes and underscores"
            );
        }
        ensure!(self.replication_factor != Some(0), "kafka.replication_factor must be at least 1");
        ensure!(self.extra_inputs.iter().all_unique(), "kafka.extra_inputs lists a topic twice");
        ensure!(
            self.brokers.as_ref().is_none_or(|list| !list.trim().is_empty()),
            "kafka.brokers is empty"
        );
        self.sasl.as_ref().map_or(Ok(()), SaslConfig::validate)
    }

    pub fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.session_timeout_ms.into())
    }

    pub fn commit_interval(&self) -> Duration {
        Duration::from_millis(self.commit_interval_ms.into())
    }
}
