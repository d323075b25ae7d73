//! The credentials that the API accepts: token files, named tokens, and console sessions.

mod role;
mod sessions;
mod signer;
mod store;

pub use self::role::TokenRole;
pub use self::sessions::{Session, SessionIssuer};
pub use self::signer::{Signer, compute_digest};
pub use self::store::{LOOPBACK_CALLER_NAME, TokenInfo, TokenStore, create_token_files};
