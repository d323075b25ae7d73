//! The server's TLS acceptor, which reloads the certificate when its files change.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::client::get_crypto_provider;
use crate::config::http::HttpConfig;

pub struct ReloadingAcceptor {
    /// The certificate file and the key file.
    files: [PathBuf; 2],
    modification_times: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

fn read_modification_times(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| fs::metadata(file).and_then(|file| file.modified()).ok())
}

impl ReloadingAcceptor {
    /// `None` if HTTPS is off.
    pub fn from_config(config: &HttpConfig) -> Result<Option<Self>> {
        config.tls_files().map(|files| Self::load(files.map(PathBuf::from))).transpose()
    }

    fn load(files: [PathBuf; 2]) -> Result<Self> {
        let modification_times = read_modification_times(&files);
        let [certificate, key] = files.each_ref().map(|file| file.display());
        let chain = CertificateDer::pem_file_iter(&files[0]).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("cannot read the certificate {certificate}"))?;
        // The parser's own error may quote the key.
        let private_key =
            fs::read(&files[1]).with_context(|| format!("cannot read the key {key}"))?;
        let private_key = PrivateKeyDer::from_pem_slice(&private_key).ok();
        let private_key =
            private_key.with_context(|| format!("{key} contains no unencrypted PEM key"))?;
        let config = ServerConfig::builder_with_provider(get_crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, private_key)
            .with_context(|| format!("{certificate} contains no PEM certificate for {key}"))?;
        Ok(Self { acceptor: Arc::new(config).into(), files, modification_times })
    }

    /// Reloads the certificate first if either file was modified.
    pub fn get_acceptor(&mut self) -> TlsAcceptor {
        let modification_times = read_modification_times(&self.files);
        if modification_times != self.modification_times {
            self.modification_times = modification_times;
            match Self::load(self.files.clone()) {
                Ok(renewed) => *self = renewed,
                Err(error) => {
                    tracing::warn!("reload failed; keeping the previous certificate: {error:#}")
                }
            }
        }
        self.acceptor.clone()
    }
}
