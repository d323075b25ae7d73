//! Creates the Kafka clients, setting explicitly every option that rssentry relies on.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use backon::{BlockingRetryable, ConstantBuilder};
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;

use super::LoggingContext;
use super::listener::RebalanceListener;
use crate::config::KafkaConfig;

/// The timeout of one request to a broker.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// `kafka.options` may not set a key that contains one of these, because delivery depends on it.
const RESERVED_OPTION_PATTERNS: [&str; 15] = [
    "acks",
    "auto.commit",
    "auto.create",
    "auto.offset",
    "bootstrap.servers",
    "broker.list",
    "group.",
    "idempotence",
    "isolation.level",
    "partition.",
    "partitioner",
    "queue.buffering.max.messages",
    "security.protocol",
    "session.timeout",
    "transaction",
];
/// `kafka.options` may not set a key that contains one of these, because its value is a secret.
const SECRET_OPTION_PATTERNS: [&str; 4] = ["password", "passphrase", "secret", "key.pem"];

pub type KafkaConsumer = BaseConsumer<RebalanceListener>;
pub type KafkaProducer = BaseProducer<LoggingContext>;

/// Does not implement `Debug`, because it holds the SASL password.
pub struct ClientFactory {
    config: KafkaConfig,
    /// The connection and security options that all clients share.
    base_config: ClientConfig,
}

impl ClientFactory {
    /// Validates `config` without connecting.
    pub fn new(config: &KafkaConfig) -> Result<Self> {
        config.options.keys().try_for_each(|key| validate_option_key(key))?;
        // If OpenSSL initializes implicitly, it frees its state at exit while clients still close.
        openssl_sys::init();
        let factory = Self { config: config.clone(), base_config: build_base_config(config)? };
        factory.build_config(&[]).create_native_config().map_err(|error| match error {
            // The error's own message includes the value, which may contain a password.
            KafkaError::ClientConfig(_, reason, key, _) => {
                anyhow!("invalid {key} in [kafka]: {reason}")
            }
            _ => anyhow!("invalid value in [kafka]"),
        })?;
        Ok(factory)
    }

    /// Detects options that conflict with a transactional producer's. librdkafka reports those only
    /// when it creates one.
    pub(super) fn validate_producer_options(&self) -> Result<()> {
        let transactional_id = format!("{}-check", self.config.prefix);
        self.create_producer(Some(&transactional_id))
            .context("the producer rejects kafka.options")?;
        Ok(())
    }

    /// Creates a member of the consumer group `group_id`.
    pub fn create_group_consumer(&self, group_id: &str) -> Result<KafkaConsumer> {
        let session_timeout_ms = self.config.session_timeout_ms;
        self.create_consumer(&[
            ("isolation.level", "read_committed"),
            ("group.id", group_id),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", &session_timeout_ms.to_string()),
            ("heartbeat.interval.ms", &(session_timeout_ms / 10).to_string()),
        ])
    }

    /// Creates a consumer that reads manually assigned partitions up to their end.
    pub(super) fn create_restore_consumer(&self) -> Result<KafkaConsumer> {
        self.create_consumer(&[
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "50"),
        ])
    }

    /// Creates a client for offset queries. Its end offsets include open transactions, and its
    /// committed offsets are those of the `locate` group.
    pub fn create_offset_client(&self) -> Result<KafkaConsumer> {
        self.create_consumer(&[("isolation.level", "read_uncommitted")])
    }

    /// Creates a consumer that follows manually assigned partitions, and is cheap while idle.
    pub fn create_tail_consumer(&self) -> Result<KafkaConsumer> {
        self.create_consumer(&[("isolation.level", "read_committed")])
    }

    /// Creates a producer that is transactional if it has a `transactional_id`.
    pub fn create_producer(&self, transactional_id: Option<&str>) -> Result<KafkaProducer> {
        let mut config = self.build_producer_config(&[
            // No limit: the caller bounds the number of records in flight.
            ("queue.buffering.max.messages", "0"),
            // Reporting a successful delivery costs as much as sending it, and nothing uses it.
            ("delivery.report.only.error", "true"),
            ("transaction.timeout.ms", &self.config.session_timeout_ms.to_string()),
        ]);
        if let Some(transactional_id) = transactional_id {
            config.set("transactional.id", transactional_id);
        }
        Ok(config.create_with_context(LoggingContext::default())?)
    }

    /// Returns the options of every producer, overridden by `options`.
    pub fn build_producer_config(&self, options: &[(&str, &str)]) -> ClientConfig {
        let defaults = [
            ("enable.idempotence", "true"),
            // A changelog topic that the broker created automatically would not be compacted.
            ("allow.auto.create.topics", "false"),
            ("partitioner", "murmur2_random"),
            ("retry.backoff.ms", "20"),
        ];
        self.build_config(&[&defaults, options].concat())
    }

    pub(super) fn create_admin_client(&self) -> Result<AdminClient<LoggingContext>> {
        Ok(self.build_config(&[]).create_with_context(LoggingContext::default())?)
    }

    fn create_consumer(&self, options: &[(&str, &str)]) -> Result<KafkaConsumer> {
        let defaults = [
            ("group.id", self.config.prefix.as_str()),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            ("queued.max.messages.kbytes", "2048"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let config = self.build_config(&[&defaults, options].concat());
        Ok(config.create_with_context(RebalanceListener::default())?)
    }

    /// Applies `options` to the base configuration, and then the user's `kafka.options`.
    fn build_config(&self, options: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.base_config.clone();
        config.extend(options.iter().map(|&(key, value)| (key.into(), value.into())));
        config.extend(self.config.options.clone());
        config
    }
}

fn validate_option_key(key: &str) -> Result<()> {
    let matches_any = |patterns: &[&str]| patterns.iter().any(|pattern| key.contains(pattern));
    ensure!(
        !matches_any(&RESERVED_OPTION_PATTERNS),
        "kafka.options may not set {key}: delivery depends on it"
    );
    ensure!(
        !matches_any(&SECRET_OPTION_PATTERNS),
        "kafka.options may not set {key}: use kafka.sasl or kafka.tls"
    );
    Ok(())
}

fn build_base_config(config: &KafkaConfig) -> Result<ClientConfig> {
    let security_protocol = match (&config.sasl, &config.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    let mut base_config = ClientConfig::new();
    base_config
        .set_log_level(RDKafkaLogLevel::Warning)
        .set("bootstrap.servers", config.brokers.as_deref().context("kafka.brokers is not set")?)
        .set("security.protocol", security_protocol)
        .set("client.id", "rssentry")
        .set("reconnect.backoff.max.ms", "1000")
        // With all brokers down, the default `rebootstrap` discards the broker handles, but an
        // idle producer's coordinator cache keeps the old one. `send_offsets_to_transaction`
        // then blocks on it indefinitely, whatever its timeout (librdkafka 2.16).
        .set("metadata.recovery.strategy", "none")
        // Bounds the delay until added partitions are consumed.
        .set("topic.metadata.refresh.interval.ms", "10000");
    if let Some(tls) = &config.tls {
        for (key, path) in [
            ("ssl.ca.location", &tls.ca_file),
            ("ssl.certificate.location", &tls.certificate_file),
            ("ssl.key.location", &tls.key_file),
        ] {
            if let Some(path) = path {
                base_config.set(key, path.display().to_string());
            }
        }
    }
    if let Some(sasl) = &config.sasl {
        base_config.set("sasl.mechanisms", sasl.mechanism.name());
        let (username_key, password_key) = match &sasl.token_url {
            Some(token_url) => {
                base_config
                    .set("sasl.oauthbearer.method", "oidc")
                    .set("sasl.oauthbearer.token.endpoint.url", token_url)
                    .extend(
                        sasl.scope.clone().map(|scope| ("sasl.oauthbearer.scope".into(), scope)),
                    );
                ("sasl.oauthbearer.client.id", "sasl.oauthbearer.client.secret")
            }
            None => ("sasl.username", "sasl.password"),
        };
        base_config.set(username_key, &sasl.username).set(password_key, sasl.read_password()?);
    }
    Ok(base_config)
}

/// Retries `request` for up to [`REQUEST_TIMEOUT`], because a new topic has no leader at first.
pub fn retry_until_timeout<T>(request: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    request
        .retry(ConstantBuilder::new().with_delay(RETRY_INTERVAL).without_max_times())
        .when(|_| Instant::now() < deadline)
        .call()
}

/// Drops `client` on another thread, because closing it blocks for 100 to 600 ms.
pub(super) fn close_in_background(client: impl Send + 'static) {
    thread::spawn(move || drop(client));
}

/// Passes the queued errors and log lines of a client that consumes no records to its context.
pub fn drain_client_events(client: &KafkaConsumer) {
    // With a zero timeout, `poll` returns after the first log line.
    while client.poll(Duration::from_millis(1)).is_some() {}
}

#[cfg(test)]
mod tests {
    use rdkafka::error::RDKafkaErrorCode;

    use super::*;

    #[test]
    fn a_request_is_retried_until_the_partition_has_a_leader() {
        let no_leader = || Err(RDKafkaErrorCode::NotLeaderForPartition.into());
        let mut responses = [no_leader(), no_leader(), Ok(7)].into_iter();
        assert_eq!(retry_until_timeout(|| responses.next().unwrap()).unwrap(), 7);
    }
}
