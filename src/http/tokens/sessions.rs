//! One-time sign-in codes, and the console sessions that they are exchanged for.
//!
//! A session acts as the token that its code was issued for, so revoking that token ends it. Its
//! bearer token is `s1.EXPIRY.DIGEST.SIGNATURE`, which every instance verifies without shared state.

use std::collections::HashMap;
use std::sync::Mutex;

use itertools::Itertools;

use super::{Signer, compute_digest};
use crate::runtime::Secret;
use crate::sync::lock;
use crate::wire::{HOUR_MS, Millis};

const FORMAT_VERSION: &str = "s1";
const SESSION_LIFETIME_MS: Millis = 12 * HOUR_MS;
/// A further code replaces the one that expires first.
const MAX_CODES_PER_TOKEN: usize = 16;

/// The right to act as the token with `token_digest`, until `expires_ms`.
#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub token_digest: String,
    pub expires_ms: Millis,
}

struct UnusedCode {
    token_digest: String,
    expires_ms: Millis,
}

pub struct SessionIssuer {
    signer: Signer,
    /// By the code's digest. Only this process knows them, so that none can be used twice.
    unused_codes: Mutex<HashMap<String, UnusedCode>>,
}

impl SessionIssuer {
    pub fn new(signer: Signer) -> Self {
        Self { signer, unused_codes: Mutex::default() }
    }

    /// Returns a code that [`Self::redeem_code`] accepts once, before `expires_ms`.
    pub fn create_code(&self, token_digest: &str, expires_ms: Millis) -> String {
        let mut unused_codes = lock(&self.unused_codes);
        let surplus_digest = (unused_codes.iter())
            .filter(|(_, unused)| unused.token_digest == token_digest)
            .sorted_by_key(|(_, unused)| unused.expires_ms)
            .nth_back(MAX_CODES_PER_TOKEN - 1)
            .map(|(code_digest, _)| code_digest.clone());
        if let Some(code_digest) = surplus_digest {
            unused_codes.remove(&code_digest);
        }
        let code = hex::encode(rand::random::<[u8; 16]>());
        let unused = UnusedCode { token_digest: token_digest.into(), expires_ms };
        unused_codes.insert(compute_digest(&code), unused);
        code
    }

    /// Returns `None` if `code` is unknown, expired or already used.
    pub fn redeem_code(&self, code: &str, now_ms: Millis) -> Option<Session> {
        let mut unused_codes = lock(&self.unused_codes);
        unused_codes.retain(|_, unused| now_ms < unused.expires_ms);
        let UnusedCode { token_digest, .. } = unused_codes.remove(&compute_digest(code))?;
        Some(Session { token_digest, expires_ms: now_ms + SESSION_LIFETIME_MS })
    }

    /// Returns the bearer token of `session`.
    pub fn encode_session(&self, Session { token_digest, expires_ms }: &Session) -> String {
        let claims = format!("{FORMAT_VERSION}.{expires_ms}.{token_digest}");
        format!("{claims}.{}", self.signer.sign_fields(&["session", &claims]))
    }

    /// Returns `None` unless this deployment signed `bearer_token`. The session may have expired.
    pub fn decode_session(&self, bearer_token: &str) -> Option<Session> {
        let (_, expires_ms, token_digest, _) = bearer_token.split('.').collect_tuple()?;
        let session =
            Session { token_digest: token_digest.into(), expires_ms: expires_ms.parse().ok()? };
        Secret::constant_time_eq(bearer_token, &self.encode_session(&session)).then_some(session)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_issuer(key_byte: u8) -> SessionIssuer {
        SessionIssuer::new(Signer::new(&Secret([key_byte; 32])))
    }

    #[test]
    fn a_code_is_accepted_once_and_only_before_it_expires() {
        let issuer = create_issuer(1);
        let [first_code, second_code] = [(); 2].map(|()| issuer.create_code("digest", 1000));
        let expected = Session { token_digest: "digest".into(), expires_ms: 999 + 12 * HOUR_MS };
        assert_eq!(issuer.redeem_code(&first_code, 999), Some(expected));
        assert_eq!(issuer.redeem_code(&first_code, 999), None);
        assert_eq!(issuer.redeem_code(&second_code, 1000), None);
    }

    #[test]
    fn surplus_codes_replace_only_those_of_the_same_token() {
        let issuer = create_issuer(1);
        let other_code = issuer.create_code("other", 1);
        let codes =
            (2..20).map(|expires_ms| issuer.create_code("digest", expires_ms)).collect_vec();
        let is_accepted = |code: &String| issuer.redeem_code(code, 0).is_some();
        assert_eq!(codes.iter().positions(is_accepted).collect_vec(), (2..18).collect_vec());
        assert!(is_accepted(&other_code));
    }

    #[test]
    fn a_session_decodes_only_unmodified_and_with_the_same_key() {
        let session = Session { token_digest: compute_digest("secret"), expires_ms: 1000 };
        let bearer_token = create_issuer(1).encode_session(&session);
        assert_eq!(create_issuer(1).decode_session(&bearer_token), Some(session));
        assert_eq!(create_issuer(2).decode_session(&bearer_token), None);
        for index in 0..bearer_token.len() {
            let mut modified_token = bearer_token.clone();
            let replacement = if &bearer_token[index..=index] == "2" { "3" } else { "2" };
            modified_token.replace_range(index..=index, replacement);
            assert_eq!(create_issuer(1).decode_session(&modified_token), None, "{index}");
        }
    }
}
