//! Recognizes local requests, which `deliver.tokens_on_loopback = false` admits without a token.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};

use super::ApiError;

/// Rejects cross-site requests and DNS rebinding: a browser lets any page send requests to loopback,
/// and lets it read the responses once the page's own host name resolves there.
pub fn is_local_request(headers: &HeaderMap, scheme: &str) -> bool {
    get_loopback_host(headers).is_some_and(|host| {
        get_header(headers, "origin")
            .is_none_or(|origin| origin.split_once("://") == Some((scheme, host)))
    }) && get_header(headers, "sec-fetch-site")
        .is_none_or(|site| matches!(site, "same-origin" | "none"))
}

/// Whether a browser is following a link, from any page, to a loopback address.
pub fn is_local_navigation(request: &Request) -> bool {
    request.method() == Method::GET
        && get_header(request.headers(), "sec-fetch-dest") == Some("document")
        && get_loopback_host(request.headers()).is_some()
}

pub fn reject_non_local() -> ApiError {
    let message = "without a token, the Host header must be localhost and the request must not \
        come from another origin; behind a proxy, remove deliver.tokens_on_loopback = false";
    ApiError::new(StatusCode::FORBIDDEN, message)
}

fn get_loopback_host(headers: &HeaderMap) -> Option<&str> {
    let is_loopback = |host: Authority| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let host = get_header(headers, "host").unwrap_or("localhost");
    host.parse().is_ok_and(is_loopback).then_some(host)
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
