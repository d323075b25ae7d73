//! TLS certificates for test servers and clients.

use std::path::Path;
use std::process::Command;

use super::run_expecting_success;

/// Writes a self-signed certificate for 127.0.0.1 to `NAME.crt`, and its key to `NAME.key`.
pub fn create_certificate(directory: &Path, name: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 -out {name}.crt"
    );
    run_expecting_success(
        Command::new("openssl").args(arguments.split(' ')).current_dir(directory),
    );
}
