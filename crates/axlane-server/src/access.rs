//! Who may use the server.

use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use subtle::ConstantTimeEq;

use crate::{
    Settings,
    refusal::{Refusal, Result},
};

pub(crate) fn check(settings: &Settings, headers: &HeaderMap, needs_key: bool) -> Result<()> {
    // The server has no pages, so any page is another's. A browser says `none` for an address that its user typed.
    if headers.contains_key(header::ORIGIN) || headers.get("sec-fetch-site").is_some_and(|site| site != "none") {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "web pages may not use this server"));
    }
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(key) = &settings.api_key else {
        // A page can give its own name the address of this machine.
        return match text(header::HOST) {
            Some(host) if !settings.allows_anyone && !is_loopback(host) => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "without an API key, the Host must be localhost or a loopback address",
            )),
            _ => Ok(()),
        };
    };
    let given = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let is_right = given.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer") && token.trim().as_bytes().ct_eq(key.as_bytes()).into()
    });
    if is_right || !needs_key {
        return Ok(());
    }
    Err(Refusal::bad("the API key is missing or wrong").with(StatusCode::UNAUTHORIZED, "invalid_api_key"))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
