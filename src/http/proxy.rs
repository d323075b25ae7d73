//! Selects the proxy for a URL from the environment. ureq's own selection ignores the URL's scheme,
//! so it would send an `http://` request, unencrypted, to the proxy in `HTTPS_PROXY`.

use std::env;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

/// Returns `None` if the connection to `uri` must be direct.
pub fn select_proxy(uri: &Uri) -> Result<Option<Proxy>> {
    let (scheme_variable, default_port) = match uri.scheme_str() {
        Some("https") => ("HTTPS_PROXY", 443),
        _ => ("HTTP_PROXY", 80),
    };
    let Some((name, url)) = read_variable(scheme_variable).or_else(|| read_variable("ALL_PROXY"))
    else {
        return Ok(None);
    };
    let no_proxy = read_variable("NO_PROXY").map(|(_, list)| list).unwrap_or_default();
    let host = uri.host().unwrap_or_default();
    let port = uri.port_u16().unwrap_or(default_port);
    let is_excluded = no_proxy.split(',').any(|entry| matches_address(entry.trim(), host, port))
        // ureq matches `*`, host names and their wildcards.
        || Proxy::try_from_env().is_some_and(|proxy| proxy.is_no_proxy(uri));
    if is_excluded {
        return Ok(None);
    }
    // The value is not quoted, because it may contain a password.
    Proxy::new(&url).map(Some).with_context(|| format!("{name} is not a valid proxy URL"))
}

/// Returns the name and value of the variable in upper or else lower case, unless it is empty.
fn read_variable(name: &str) -> Option<(String, String)> {
    [name.to_owned(), name.to_lowercase()].into_iter().find_map(|name| {
        let value = env::var(&name).ok().filter(|value| !value.is_empty())?;
        Some((name, value))
    })
}

/// Whether the `NO_PROXY` `entry` is `*`, `host:port`, or a CIDR block that contains `host`.
fn matches_address(entry: &str, host: &str, port: u16) -> bool {
    match (entry.parse::<IpNet>(), host.trim_matches(['[', ']']).parse::<IpAddr>()) {
        (Ok(network), Ok(address)) => network.contains(&address),
        _ => entry == "*" || entry.eq_ignore_ascii_case(&format!("{host}:{port}")),
    }
}
