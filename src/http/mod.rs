//! HTTP transport for all roles: the server and client, authorization, errors and health probes.

mod authorizer;
pub mod client;
mod error;
mod loopback;
pub mod openapi;
mod probes;
pub mod proxy;
pub mod server;
mod tls;
mod tokens;

pub use self::authorizer::{Authorizer, Caller};
pub use self::error::{ApiError, ApiResult};
pub use self::probes::{build_probe_routes, describe_probes};
pub use self::server::DISABLE_PROXY_BUFFERING;
pub use self::tls::ReloadingAcceptor;
pub use self::tokens::{TokenInfo, TokenRole, create_token_files};
