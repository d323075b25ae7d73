//! The `[http]` table.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Http")]
pub struct HttpConfig {
    /// Enables HTTPS: the certificate chain, as PEM. It is reloaded when the file changes.
    pub certificate_file: Option<PathBuf>,
    /// The certificate's private key, as PEM.
    pub key_file: Option<PathBuf>,
    /// The maximum number of open connections.
    #[schemars(range(min = 1))]
    pub max_connections: u32,
    /// The timeout for a TLS handshake, a request's headers, its body, and an idle connection.
    #[schemars(range(min = 1))]
    pub timeout_seconds: u16,
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self {
            certificate_file: None,
            key_file: None,
            max_connections: 10_000,
            timeout_seconds: 30,
        }
    }
}

impl HttpConfig {
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.certificate_file.is_some() == self.key_file.is_some(),
            "HTTPS needs both http.certificate_file and http.key_file"
        );
        ensure!(self.max_connections > 0, "http.max_connections must be at least 1");
        ensure!(self.timeout_seconds > 0, "http.timeout_seconds must be at least 1");
        Ok(())
    }

    /// The certificate file and the key file, if HTTPS is enabled.
    pub fn tls_files(&self) -> Option<[&Path; 2]> {
        Some([self.certificate_file.as_deref()?, self.key_file.as_deref()?])
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls_files().is_some() { "https" } else { "http" }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }
}
