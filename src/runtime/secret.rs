//! A random 256-bit secret, stored in a file that only its owner can read.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use hex::FromHex;
use subtle::ConstantTimeEq;

use crate::atomic_file;

const FORMAT_PREFIX: &str = "v1:";

/// Has no `Debug`, so that it cannot be logged by accident.
pub struct Secret(pub [u8; 32]);

impl Secret {
    pub fn generate() -> Self {
        Self(rand::random())
    }

    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
        let digits = text.trim().strip_prefix(FORMAT_PREFIX);
        digits.and_then(|digits| FromHex::from_hex(digits).ok()).map(Self).with_context(|| {
            format!(
                "{name} must contain `{FORMAT_PREFIX}` and 64 hex digits; check the path or \
                 restore the file (`run` creates it if it is missing)"
            )
        })
    }

    pub fn read_or_create(path: &Path) -> Result<Self> {
        Self::write_if_missing(path, &Self::generate().to_text())?;
        Self::read(path)
    }

    /// Returns the secret in the format of its file.
    pub fn to_text(&self) -> String {
        format!("{FORMAT_PREFIX}{}", hex::encode(self.0))
    }

    /// Stores `text`, in any format, with a secret's file permissions.
    pub fn write_if_missing(path: &Path, text: &str) -> Result<()> {
        if path.exists() {
            return Ok(());
        }
        let name = path.display();
        match create_private_file(path, text) {
            Ok(()) => tracing::info!("created a new secret in {name}"),
            // Another instance with the same data directory created it first.
            Err(error) if error.kind() == ErrorKind::AlreadyExists && path.exists() => {}
            Err(error) => {
                return Err(error)
                    .context(format!("cannot create {name}; choose another --data-dir"));
            }
        }
        Ok(())
    }

    pub fn constant_time_eq(candidate: &str, secret: &str) -> bool {
        candidate.as_bytes().ct_eq(secret.as_bytes()).into()
    }
}

fn create_private_file(path: &Path, text: &str) -> io::Result<()> {
    let directory = path.parent().ok_or(ErrorKind::InvalidFilename)?;
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    atomic_file::write_new(path, format!("{text}\n").as_bytes())
}
