//! The proxy that the environment names. ureq's own reader passes over a value that it cannot parse, and goes direct.

use std::env;

use ureq::{Proxy, ProxyProtocol};

const VARIABLES: [&str; 6] = ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];

/// The error leaves the value out, as it may hold a password.
pub(crate) fn from_env() -> Result<Option<Proxy>, String> {
    let Some((name, value)) = first_set(&VARIABLES) else { return Ok(None) };
    let unusable = |_| format!("{name} is not the address of an HTTP, HTTPS or SOCKS proxy");
    let given = Proxy::new(&value).map_err(unusable)?;
    // As in Python, a SOCKS5 proxy looks names up itself: behind one, this machine often cannot.
    let mut proxy = Proxy::builder(given.protocol())
        .host(given.host())
        .port(given.port())
        .resolve_target(given.protocol() == ProxyProtocol::Socks4);
    if let Some(username) = given.username() {
        proxy = proxy.username(username).password(given.password().unwrap_or_default());
    }
    let (_, direct) = first_set(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
    for host in direct.split(',').map(str::trim).filter(|host| !host.is_empty()) {
        // A domain stands for the hosts within it too.
        proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
    }
    proxy.build().map(Some).map_err(unusable)
}

fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    let value = |name| Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty());
    names.iter().find_map(|&name| Some((name, value(name)?)))
}
