//! Encrypts a phone ID and a time into a token that only this deployment can read or create.
//!
//! A token is `v1.` and the base64url of a nonce, the ChaCha20-Poly1305 ciphertext and its tag. The
//! plaintext is the big-endian time and the padded phone ID. The purpose is the associated data.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::Secret;
use crate::wire::Millis;

const VERSION_PREFIX: &str = "v1.";
/// Changing it invalidates every visitor token and erasure request.
const HKDF_SALT: &[u8] = b"rssentry seal";
/// A phone ID is padded to a multiple of this, to hide its length.
const PADDING_BLOCK_BYTES: usize = 32;
/// This byte never occurs in UTF-8.
const PADDING_BYTE: u8 = 0xff;

/// A token decrypts only with the purpose that it was encrypted with.
#[derive(Clone, Copy)]
pub enum TokenPurpose {
    /// Lets a visitor's page follow the phone until the claim's time.
    Visitor = 1,
    /// Requests the erasure of the phone's data up to the claim's time.
    Erasure = 2,
    /// Holds the target of the audit log entry at the claim's time.
    Audit = 3,
}

impl TokenPurpose {
    fn to_aad(self) -> Aad<[u8; 1]> {
        Aad::from([self as u8])
    }
}

#[derive(Debug, PartialEq)]
pub struct Claim {
    pub phone: String,
    pub time_ms: Millis,
}

pub struct TokenCipher(LessSafeKey);

impl TokenCipher {
    pub fn new(pseudonym_key: &Secret) -> Self {
        let root_key = Salt::new(HKDF_SHA256, HKDF_SALT).extract(&pseudonym_key.0);
        let key = root_key
            .expand(&[], &CHACHA20_POLY1305)
            .expect("the key length is within HKDF's output limit");
        Self(LessSafeKey::new(UnboundKey::from(key)))
    }

    pub fn encrypt(&self, purpose: TokenPurpose, Claim { phone, time_ms }: &Claim) -> String {
        let mut buffer = [&time_ms.to_be_bytes(), phone.as_bytes()].concat();
        let padded_id_bytes = phone.len().next_multiple_of(PADDING_BLOCK_BYTES);
        buffer.resize(size_of::<Millis>() + padded_id_bytes, PADDING_BYTE);
        let nonce_bytes: [u8; NONCE_LEN] = rand::random();
        let nonce = Nonce::assume_unique_for_key(nonce_bytes);
        self.0
            .seal_in_place_append_tag(nonce, purpose.to_aad(), &mut buffer)
            .expect("a phone ID is within the cipher's input limit");
        format!("{VERSION_PREFIX}{}", URL_SAFE_NO_PAD.encode([&nonce_bytes, &*buffer].concat()))
    }

    /// Returns `None` unless `token` was encrypted with this key and `purpose`, and is unmodified.
    pub fn decrypt(&self, purpose: TokenPurpose, token: &str) -> Option<Claim> {
        let mut buffer = URL_SAFE_NO_PAD.decode(token.strip_prefix(VERSION_PREFIX)?).ok()?;
        let (nonce_bytes, ciphertext) = buffer.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce_bytes);
        let plaintext = self.0.open_in_place(nonce, purpose.to_aad(), ciphertext).ok()?;
        let (time_bytes, padded_id) = plaintext.split_first_chunk()?;
        let phone = str::from_utf8(padded_id.split(|&byte| byte == PADDING_BYTE).next()?).ok()?;
        Some(Claim { phone: phone.into(), time_ms: Millis::from_be_bytes(*time_bytes) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decryption_requires_the_same_key_and_purpose_and_an_unmodified_token() {
        let cipher = TokenCipher::new(&Secret([1; 32]));
        let other_cipher = TokenCipher::new(&Secret([2; 32]));
        for char_count in [1, 15, 16, 17, 64] {
            let claim = Claim { phone: "é".repeat(char_count), time_ms: 1_700_000_000_000 };
            let token = cipher.encrypt(TokenPurpose::Visitor, &claim);
            assert_ne!(token, cipher.encrypt(TokenPurpose::Visitor, &claim));
            assert_eq!(cipher.decrypt(TokenPurpose::Visitor, &token), Some(claim));
            assert_eq!(cipher.decrypt(TokenPurpose::Erasure, &token), None);
            assert_eq!(other_cipher.decrypt(TokenPurpose::Visitor, &token), None);
            for index in 0..token.len() {
                let mut modified_token = token.clone();
                let replacement = if &token[index..=index] == "A" { "B" } else { "A" };
                modified_token.replace_range(index..=index, replacement);
                assert_eq!(cipher.decrypt(TokenPurpose::Visitor, &modified_token), None);
                assert_eq!(cipher.decrypt(TokenPurpose::Visitor, &token[..index]), None);
            }
        }
    }
}
