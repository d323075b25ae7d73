//! Erasure requests, which every role applies on every instance, even one that is deployed later.
//!
//! A request is a key in the shared store. It is encrypted, so that it does not reveal the phone.

use anyhow::Result;
use foldhash::HashMap;
use itertools::Itertools;

use super::shared_store::{KeyPrefix, Subscription};
use super::token_cipher::{Claim, TokenPurpose};
use super::{Runtime, get_wall_time};
use crate::wire::Millis;

/// By the request's encrypted token.
const REQUEST_KEYS: KeyPrefix<()> = KeyPrefix::new("erase/");

pub struct ErasureRequest {
    pub token: String,
    /// The phone, and the wall time up to which its data is erased.
    pub claim: Claim,
}

/// For each erased phone ID, the time up to which its data is erased.
#[derive(Default, PartialEq)]
pub struct ErasedPhones(HashMap<String, Millis>);

impl ErasedPhones {
    pub fn from_requests(requests: &[ErasureRequest]) -> Self {
        let entries = requests
            .iter()
            .map(|ErasureRequest { claim, .. }| (claim.phone.clone(), claim.time_ms));
        // A phone's latest request sorts last, and overwrites its earlier ones.
        Self(entries.sorted_by_key(|&(_, time_ms)| time_ms).collect())
    }

    /// Whether the data of `phone` at `time_ms` is erased.
    pub fn is_erased(&self, phone: Option<&str>, time_ms: Millis) -> bool {
        phone.and_then(|phone| self.0.get(phone)).is_some_and(|&until_ms| time_ms <= until_ms)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Millis)> {
        self.0.iter().map(|(phone, &until_ms)| (phone.as_str(), until_ms))
    }
}

impl Runtime {
    /// Blocks until the request to erase the data of `phone` so far is durable.
    pub fn store_erasure_request(&self, phone: String) -> Result<()> {
        let claim = Claim { phone, time_ms: get_wall_time().0 };
        let token = self.cipher.encrypt(TokenPurpose::Erasure, &claim);
        self.shared_store.set_value(&REQUEST_KEYS.to_key(&token), &())
    }

    /// Skips the requests that another pseudonym key has encrypted.
    pub fn load_erasure_requests(&self) -> Vec<ErasureRequest> {
        let decrypt_request = |token: String| {
            let claim = self.cipher.decrypt(TokenPurpose::Erasure, &token)?;
            Some(ErasureRequest { token, claim })
        };
        let tokens = self.shared_store.scan_suffixes(&REQUEST_KEYS);
        tokens.into_iter().filter_map(decrypt_request).collect()
    }

    pub fn delete_erasure_requests_before(&self, cutoff_ms: Millis) -> Result<()> {
        let requests = self.load_erasure_requests();
        (requests.iter().filter(|request| request.claim.time_ms < cutoff_ms)).try_for_each(
            |request| self.shared_store.delete_value(&REQUEST_KEYS.to_key(&request.token)),
        )
    }

    /// The subscription starts as changed, so that the existing requests are applied first.
    pub fn subscribe_erasure_requests(&self) -> Subscription {
        let mut subscription = self.shared_store.subscribe_to(&[REQUEST_KEYS.as_str()]);
        subscription.mark_changed();
        subscription
    }
}
