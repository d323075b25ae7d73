//! The valid tokens: those in the data directory's files, and the named ones in the shared store.
//!
//! The shared store has a named token's digest, never the token. Each entry is signed, so that write
//! access to Kafka is not enough to create a token or to change its role.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use axum::http::StatusCode;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Signer, TokenRole, compute_digest};
use crate::config::Config;
use crate::http::{ApiError, ApiResult};
use crate::runtime::shared_store::{KeyPrefix, Subscription};
use crate::runtime::{Runtime, Secret, get_wall_time};
use crate::sync::lock;
use crate::wire::Millis;

/// The name of a caller that `deliver.tokens_on_loopback = false` admits without a token.
pub const LOOPBACK_CALLER_NAME: &str = "loopback";

/// By the token's name.
const NAMED_TOKEN_KEYS: KeyPrefix<StoredToken> = KeyPrefix::new("token/");
/// By the token's digest, so that a new token in the same file is valid.
const REVOKED_FILE_TOKEN_KEYS: KeyPrefix<()> = KeyPrefix::new("revoked-token/");
const MAX_TOKENS: usize = 1000;
const MAX_NAME_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct StoredToken {
    role: TokenRole,
    digest: String,
    created_ms: Millis,
    signature: String,
}

/// A valid token, without its secret.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    pub name: String,
    pub role: TokenRole,
    /// Null for the token in a file of the data directory.
    #[serde(rename = "created")]
    pub created_ms: Option<Millis>,
}

type TokensByDigest = HashMap<String, TokenInfo>;

struct TokenCache {
    tokens: TokensByDigest,
    store_changes: Subscription,
}

pub struct TokenStore {
    runtime: Arc<Runtime>,
    signer: Signer,
    data_dir: PathBuf,
    file_tokens: TokensByDigest,
    cache: Mutex<TokenCache>,
    /// Held from the validation of a change until it is stored.
    change_lock: Mutex<()>,
}

impl TokenStore {
    pub fn open(config: &Config, runtime: Arc<Runtime>, signer: Signer) -> Result<Self> {
        let prefixes = [NAMED_TOKEN_KEYS.as_str(), REVOKED_FILE_TOKEN_KEYS.as_str()];
        let mut store_changes = runtime.shared_store.subscribe_to(&prefixes);
        store_changes.mark_changed();
        let store = Self {
            runtime,
            signer,
            data_dir: config.data_dir()?,
            file_tokens: read_file_tokens(config)?,
            cache: Mutex::new(TokenCache { tokens: HashMap::new(), store_changes }),
            change_lock: Mutex::default(),
        };
        for (digest, TokenInfo { name, .. }) in &store.file_tokens {
            if store.find_token(digest).is_none() {
                tracing::warn!("{name} is revoked; to replace it, delete the file and restart");
            }
        }
        Ok(store)
    }

    pub fn find_token(&self, digest: &str) -> Option<TokenInfo> {
        self.lock_cache().tokens.get(digest).cloned()
    }

    /// Returns the digest and the description of the valid token called `name`.
    pub fn find_by_name(&self, name: &str) -> Option<(String, TokenInfo)> {
        let cache = self.lock_cache();
        let (digest, token) = cache.tokens.iter().find(|(_, token)| token.name == name)?;
        Some((digest.clone(), token.clone()))
    }

    /// Returns the valid tokens in name order.
    pub fn list_tokens(&self) -> Vec<TokenInfo> {
        self.lock_cache().tokens.values().cloned().sorted_by(|a, b| a.name.cmp(&b.name)).collect()
    }

    /// Stores a new token and returns its secret. `record_change` runs between validation and storage.
    pub fn create_token(
        &self,
        name: &str,
        role: TokenRole,
        record_change: impl FnOnce() -> Result<()>,
    ) -> ApiResult<Secret> {
        validate_name(name)?;
        let _change_guard = lock(&self.change_lock);
        let tokens = self.list_tokens();
        if tokens.iter().any(|token| token.name == name) {
            let message = format!("a token named {name} exists; revoke it, or choose another name");
            return Err(ApiError::new(StatusCode::CONFLICT, message));
        }
        if tokens.len() >= MAX_TOKENS {
            let message = format!("the limit of {MAX_TOKENS} tokens is reached; revoke one first");
            return Err(ApiError::new(StatusCode::CONFLICT, message));
        }
        record_change()?;
        let secret = Secret::generate();
        let digest = compute_digest(&secret.to_text());
        let signature = self.sign_token(name, role, &digest);
        let stored = StoredToken { role, digest, created_ms: get_wall_time().0, signature };
        self.runtime.shared_store.set_value(&NAMED_TOKEN_KEYS.to_key(name), &stored)?;
        Ok(secret)
    }

    /// Revokes a named token or a file's token. `record_change` runs between validation and storage.
    pub fn revoke_token(
        &self,
        name: &str,
        record_change: impl FnOnce() -> Result<()>,
    ) -> ApiResult<()> {
        let _change_guard = lock(&self.change_lock);
        let (digest, _) =
            self.find_by_name(name).ok_or_else(|| ApiError::not_found("no token has this name"))?;
        let is_other_admin =
            |token: &TokenInfo| token.role == TokenRole::Admin && token.name != name;
        if !self.list_tokens().iter().any(is_other_admin) {
            let message = format!("{name} is the only admin token; create another one first");
            return Err(ApiError::new(StatusCode::CONFLICT, message));
        }
        record_change()?;
        let shared_store = &self.runtime.shared_store;
        if self.file_tokens.contains_key(&digest) {
            shared_store.set_value(&REVOKED_FILE_TOKEN_KEYS.to_key(&digest), &())?;
            // The reload writes the revocation marker.
            drop(self.lock_cache());
            Ok(())
        } else {
            Ok(shared_store.delete_value(&NAMED_TOKEN_KEYS.to_key(name))?)
        }
    }

    /// Locks the cache, and reloads it if the shared store has changed.
    fn lock_cache(&self) -> MutexGuard<'_, TokenCache> {
        let mut cache = lock(&self.cache);
        if cache.store_changes.has_changed().unwrap_or(true) {
            cache.store_changes.mark_unchanged();
            cache.tokens = self.load_tokens();
        }
        cache
    }

    fn load_tokens(&self) -> TokensByDigest {
        let shared_store = &self.runtime.shared_store;
        let mut tokens = self.file_tokens.clone();
        let revoked_digests = shared_store.scan_suffixes(&REVOKED_FILE_TOKEN_KEYS);
        tokens.retain(|digest, TokenInfo { name, .. }| {
            let marker_path = self.data_dir.join(name).with_added_extension("revoked");
            !sync_revocation_marker(&marker_path, digest, revoked_digests.contains(digest))
        });
        for (name, stored) in shared_store.scan_values(&NAMED_TOKEN_KEYS) {
            let StoredToken { role, digest, created_ms, signature } = stored;
            if Secret::constant_time_eq(&signature, &self.sign_token(&name, role, &digest)) {
                tokens.insert(digest, TokenInfo { name, role, created_ms: Some(created_ms) });
            } else {
                tracing::warn!("ignoring token {name:?}: it is not signed with this pseudonym.key");
            }
        }
        tokens
    }

    fn sign_token(&self, name: &str, role: TokenRole, digest: &str) -> String {
        self.signer.sign_fields(&["token", name, role.as_str(), digest])
    }
}

/// Copies a revocation to a file beside the token's, so that it outlasts the loss of the shared store.
/// Returns whether either has the revocation.
fn sync_revocation_marker(path: &Path, digest: &str, is_revoked_in_store: bool) -> bool {
    let is_marked = fs::read_to_string(path).is_ok_and(|text| text == digest);
    if is_revoked_in_store
        && !is_marked
        && let Err(error) = fs::write(path, digest)
    {
        tracing::warn!("cannot write {}: {error}", path.display());
    }
    is_revoked_in_store || is_marked
}

/// Creates the token files that do not exist yet.
pub fn create_token_files(config: &Config) -> Result<()> {
    read_file_tokens(config).map(drop)
}

fn read_file_tokens(config: &Config) -> Result<TokensByDigest> {
    let mut tokens = HashMap::new();
    for role in TokenRole::ALL {
        let Some(name) = role.token_file() else { continue };
        let secret = Secret::read_or_create(&config.data_dir()?.join(name))?;
        let token = TokenInfo { name: name.into(), role, created_ms: None };
        let digest = compute_digest(&secret.to_text());
        // If two files hold the same token and one is `api.token`, the token is an admin's.
        if role == TokenRole::Admin || !tokens.contains_key(&digest) {
            tokens.insert(digest, token);
        }
    }
    Ok(tokens)
}

/// A name appears in URL paths, store keys and terminal output, so its characters are restricted.
fn validate_name(name: &str) -> ApiResult<()> {
    let is_well_formed = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._@-".contains(&byte));
    if !is_well_formed {
        return Err(ApiError::bad_request(format!(
            "`name` must be 1 to {MAX_NAME_BYTES} ASCII letters, digits and the characters ._@-, \
             and start with a letter or a digit"
        )));
    }
    if name == LOOPBACK_CALLER_NAME || name.ends_with(".token") {
        return Err(ApiError::bad_request(format!(
            "the name {LOOPBACK_CALLER_NAME} and names that end in .token are reserved"
        )));
    }
    Ok(())
}
