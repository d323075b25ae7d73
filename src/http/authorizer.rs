//! Identifies the caller of each request by its bearer token, and checks the token's role.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use itertools::Itertools;
use tokio_stream::StreamExt;

use super::loopback::{is_local_navigation, is_local_request, reject_non_local};
use super::tokens::{
    LOOPBACK_CALLER_NAME, Session, SessionIssuer, Signer, TokenInfo, TokenRole, TokenStore,
    compute_digest,
};
use super::{ApiError, ApiResult};
use crate::config::Config;
use crate::runtime::{Runtime, Secret, get_wall_time};
use crate::wire::Millis;

/// The identity behind a request. An authorized request carries it as an extension.
#[derive(Clone)]
pub struct Caller {
    /// The name of the token.
    pub name: String,
    pub role: TokenRole,
    credential: Credential,
}

#[derive(Clone)]
enum Credential {
    Token { digest: String },
    Session(Session),
    Loopback,
}

impl Caller {
    /// Fails with 403 unless the caller's role includes `required`. `subject` names what needs it.
    pub fn check_role(&self, required: TokenRole, subject: &str) -> ApiResult<()> {
        if self.role.includes(required) {
            return Ok(());
        }
        let Self { name, role, .. } = self;
        let sufficient_roles = required.list_sufficient_roles().join(" or ");
        let message =
            format!("{subject} needs the role {sufficient_roles}, but {name} has the role {role}");
        Err(ApiError::new(StatusCode::FORBIDDEN, message))
    }
}

#[derive(Clone)]
pub struct Authorizer {
    tokens: Arc<TokenStore>,
    sessions: Arc<SessionIssuer>,
    /// Whether a local request without a token is an admin's.
    is_loopback_trusted: bool,
    scheme: &'static str,
}

impl Authorizer {
    pub fn new(config: &Config, runtime: &Arc<Runtime>, address: SocketAddr) -> Result<Self> {
        let signer = Signer::new(&Secret::read(&config.key_file()?)?);
        let tokens = TokenStore::open(config, Arc::clone(runtime), signer.clone())?;
        tracing::info!("the admin token is in {}", config.token_file()?.display());
        let is_loopback_trusted = address.ip().is_loopback() && !config.deliver.tokens_on_loopback;
        if is_loopback_trusted {
            tracing::warn!(
                "deliver.tokens_on_loopback is false: every local program, and every client of a \
                 local reverse proxy, is an admin"
            );
        }
        Ok(Self {
            tokens: Arc::new(tokens),
            sessions: Arc::new(SessionIssuer::new(signer)),
            is_loopback_trusted,
            scheme: config.http.scheme(),
        })
    }

    pub fn tokens(&self) -> &TokenStore {
        &self.tokens
    }

    /// For routes that expose no data about the site or its phones. Any web page may link to them.
    pub fn allow_public(&self, routes: Router) -> Router {
        let Self { is_loopback_trusted: true, scheme, .. } = *self else { return routes };
        routes.route_layer(from_fn(async move |request: Request, next: Next| {
            if is_local_navigation(&request) || is_local_request(request.headers(), scheme) {
                Ok(next.run(request).await)
            } else {
                Err(reject_non_local())
            }
        }))
    }

    pub fn require_role(&self, required: TokenRole, routes: Router) -> Router {
        let authorizer = self.clone();
        routes.route_layer(from_fn(move |request: Request, next: Next| {
            authorizer.clone().authorize_request(required, request, next)
        }))
    }

    /// Enables CORS, for routes that check their own token, which browsers never send implicitly.
    pub fn allow_any_origin(routes: Router) -> Router {
        routes.route_layer(from_fn(async |request: Request, next: Next| {
            let mut response = add_privacy_headers(next.run(request).await);
            let any_origin = HeaderValue::from_static("*");
            response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, any_origin);
            response
        }))
    }

    /// Returns a code for one session as `api.token`, or `None` if that token is revoked.
    pub fn create_admin_sign_in_code(&self, expires_ms: Millis) -> Option<String> {
        let (digest, _) = self.tokens.find_by_name(Config::TOKEN_FILE)?;
        Some(self.sessions.create_code(&digest, expires_ms))
    }

    /// Returns a code for one session as `caller`. A session gets none, so it cannot renew itself.
    pub fn create_sign_in_code(&self, caller: &Caller, expires_ms: Millis) -> ApiResult<String> {
        let Credential::Token { digest } = &caller.credential else {
            let message = "creating a sign-in link needs a token; a session cannot create one";
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        };
        Ok(self.sessions.create_code(digest, expires_ms))
    }

    /// Uses up `code`, and returns the new session's caller and bearer token.
    pub fn start_session(&self, code: &str) -> Option<(Caller, String)> {
        let session = self.sessions.redeem_code(code, get_wall_time().0)?;
        let bearer_token = self.sessions.encode_session(&session);
        Some((self.identify_caller(Credential::Session(session))?, bearer_token))
    }

    async fn authorize_request(
        self,
        required: TokenRole,
        mut request: Request,
        next: Next,
    ) -> ApiResult<Response> {
        let caller = self.authenticate_request(request.headers(), required)?;
        caller.check_role(required, "this route")?;
        let credential = caller.credential.clone();
        request.extensions_mut().insert(caller);
        let response = add_privacy_headers(next.run(request).await);
        Ok(response.map(|body| self.end_stream_on_revocation(body, credential)))
    }

    /// Checks `credential` again before each chunk of a streamed `body`, keep-alives included.
    fn end_stream_on_revocation(self, body: Body, credential: Credential) -> Body {
        if body.size_hint().exact().is_some() || matches!(credential, Credential::Loopback) {
            return body;
        }
        let chunks = body.into_data_stream();
        Body::from_stream(chunks.take_while(move |_| self.resolve_token(&credential).is_some()))
    }

    fn authenticate_request(&self, headers: &HeaderMap, required: TokenRole) -> ApiResult<Caller> {
        let bearer_token = get_bearer_token(headers);
        let credential = bearer_token.map(|token| self.parse_credential(token));
        match credential.and_then(|credential| self.identify_caller(credential)) {
            Some(caller) => Ok(caller),
            None if !self.is_loopback_trusted => {
                Err(reject_unauthenticated(bearer_token.is_some(), required))
            }
            None if is_local_request(headers, self.scheme) => Ok(Caller {
                name: LOOPBACK_CALLER_NAME.into(),
                role: TokenRole::Admin,
                credential: Credential::Loopback,
            }),
            None => Err(reject_non_local()),
        }
    }

    fn parse_credential(&self, bearer_token: &str) -> Credential {
        match self.sessions.decode_session(bearer_token) {
            Some(session) => Credential::Session(session),
            None => Credential::Token { digest: compute_digest(bearer_token) },
        }
    }

    fn identify_caller(&self, credential: Credential) -> Option<Caller> {
        let TokenInfo { name, role, .. } = self.resolve_token(&credential)?;
        Some(Caller { name, role, credential })
    }

    /// Returns the token behind `credential`, unless it is unknown, revoked or expired.
    fn resolve_token(&self, credential: &Credential) -> Option<TokenInfo> {
        match credential {
            Credential::Token { digest } => self.tokens.find_token(digest),
            Credential::Session(session) if get_wall_time().0 < session.expires_ms => {
                self.tokens.find_token(&session.token_digest)
            }
            Credential::Session(_) | Credential::Loopback => None,
        }
    }
}

fn get_bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Forbids caching the response, and embedding it in other sites' `<img>` and `<script>`.
fn add_privacy_headers(mut response: Response) -> Response {
    for (name, value) in [
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn reject_unauthenticated(has_token: bool, required: TokenRole) -> ApiError {
    let cause = if has_token { "the token is unknown, expired or revoked" } else { "no token" };
    let file = required.token_file().unwrap_or(Config::TOKEN_FILE);
    let message = format!(
        "{cause}; send `Authorization: Bearer` with a token that has the role {required}, \
         such as the contents of {file} in the service's data directory"
    );
    ApiError::new(StatusCode::UNAUTHORIZED, message).with_header(header::WWW_AUTHENTICATE, "Bearer")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Role;
    use crate::runtime::{ReloadableAssets, SharedStore};

    #[test]
    fn a_session_is_accepted_only_until_it_expires() {
        let directory = tempfile::TempDir::new().unwrap();
        let data_dir = Some(directory.path().into());
        let config = Config { data_dir, roles: vec![Role::Ingest], ..Config::default() };
        let key = Secret::read_or_create(&config.key_file().unwrap()).unwrap();
        let assets = ReloadableAssets::load(&config).unwrap();
        let store = SharedStore::open_sqlite(&directory.path().join("store.sqlite")).unwrap();
        let runtime = Runtime::new(&config, assets, &key, store).unwrap();
        let authorizer = Authorizer::new(&config, &Arc::new(runtime), config.listen).unwrap();

        let find_role = |remaining_ms: Millis| {
            let (token_digest, _) = authorizer.tokens.find_by_name("read.token").unwrap();
            let session = Session { token_digest, expires_ms: get_wall_time().0 + remaining_ms };
            let credential =
                authorizer.parse_credential(&authorizer.sessions.encode_session(&session));
            authorizer.identify_caller(credential).map(|caller| caller.role)
        };
        assert_eq!([3_600_000, -1].map(find_role), [Some(TokenRole::Viewer), None]);
    }
}
