//! The web console: the files in `web/`, compiled into the binary. All its data comes from
//! the API, so the files themselves need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use rust_embed::Embed;

use crate::role::RoleContext;

/// Allows only same-origin resources, and forbids script injection through the DOM and framing.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// `types.js` holds only type annotations, which no page loads.
#[derive(Embed)]
#[folder = "src/console/web"]
#[exclude = "types.js"]
struct WebFiles;

pub fn start(context: &mut RoleContext) {
    let mut routes = Router::new();
    for name in WebFiles::iter() {
        let contents = WebFiles::get(&name).expect("the name is listed").data;
        let path = if name == "index.html" { "/".into() } else { format!("/console/{name}") };
        let headers = [
            (header::CONTENT_TYPE, get_media_type(&name)),
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
            // An upgrade must not leave a browser with modules of two versions.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.route(&path, get(async move || (headers, contents)));
    }
    context.add_routes(context.authorizer.allow_public(routes));
}

/// `code` is in the fragment, which a browser does not send, so that no access log records it.
pub fn format_sign_in_link(base_url: &str, code: &str) -> String {
    format!("{base_url}/#/sign-in/{code}")
}

fn get_media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
