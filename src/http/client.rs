//! Client-side configuration: the HTTP agent, and TLS for any protocol.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, TlsConfig};
use ureq::typestate::AgentScope;

pub fn get_crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Loads the CA certificates in `ca_file` (PEM), or the system's if it is `None`.
fn load_root_certificates(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(file) = ca_file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let certificates: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!certificates.is_empty(), "{} contains no PEM certificate", file.display());
    Ok(certificates)
}

pub fn build_tls_config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(load_root_certificates(ca_file)?);
    let config = ClientConfig::builder_with_provider(get_crypto_provider())
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()))
}

/// The agent follows no redirect and uses no proxy, so that credentials reach only the configured
/// host. It returns 4xx and 5xx responses as `Ok`.
pub fn build_agent_config(ca_file: Option<&Path>) -> Result<ConfigBuilder<AgentScope>> {
    let roots = load_root_certificates(ca_file)?;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    Ok(Agent::config_builder()
        .tls_config(
            TlsConfig::builder()
                .unversioned_rustls_crypto_provider(get_crypto_provider())
                .root_certs(roots.into())
                .build(),
        )
        .user_agent(concat!("rssentry/", env!("CARGO_PKG_VERSION")))
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false))
}

/// Returns the address at which a local client reaches a listener bound to `address`.
pub fn to_local_address(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}
