//! Hashes secrets, and signs values with a key that every instance derives from the pseudonym key.

use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use sha2::{Digest, Sha256};

use crate::runtime::Secret;

/// Changing it invalidates every named token and session.
const HKDF_SALT: &[u8] = b"rssentry access";

/// Returns the SHA-256 of `secret` in hex. A secret has 256 random bits, so it needs no salt.
pub fn compute_digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

#[derive(Clone)]
pub struct Signer(hmac::Key);

impl Signer {
    pub fn new(pseudonym_key: &Secret) -> Self {
        let root_key = Salt::new(HKDF_SHA256, HKDF_SALT).extract(&pseudonym_key.0);
        let key = root_key.expand(&[], HMAC_SHA256);
        Self(key.expect("the key length is within HKDF's output limit").into())
    }

    /// Returns the HMAC of `fields` in hex. The first field names the purpose of the signature.
    pub fn sign_fields(&self, fields: &[&str]) -> String {
        let mut context = hmac::Context::with_key(&self.0);
        for field in fields {
            context.update(&(field.len() as u64).to_be_bytes());
            context.update(field.as_bytes());
        }
        hex::encode(context.sign())
    }
}
