//! One request to the hub, with its redirects.

use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ureq::http::{HeaderMap, Method, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use crate::retry::Failure;
use crate::{Hub, HubError, proxy};

const MAX_REDIRECTS: usize = 10;

/// Connects on first use, so that a cached model never pays for reading the certificate store.
#[derive(Clone, Debug, Default)]
pub(crate) struct Client(OnceLock<Result<Agent, String>>);

/// The last response, and the headers of those that led to it.
pub(crate) struct Answer {
    pub(crate) response: Response<Body>,
    redirects: Vec<HeaderMap>,
}

impl Answer {
    /// The earliest value: the hub describes a file in the response that redirects to its storage.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.redirects.iter().chain([self.response.headers()]).find_map(|headers| headers.get(name)?.to_str().ok())
    }

    pub(crate) fn last_header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// The seconds of `Retry-After`, or those of the hub's `RateLimit: "resolvers";r=0;t=55`.
    pub(crate) fn asked_wait(&self) -> Option<Duration> {
        let limit = self.last_header("ratelimit").filter(|_| self.response.status() == 429);
        let reset = || limit?.split(';').find_map(|part| part.trim().strip_prefix("t="));
        self.last_header("retry-after").or_else(reset)?.trim().parse().ok().map(Duration::from_secs)
    }
}

impl Client {
    /// Sends a GET, for the bytes from `start` on, or a HEAD.
    ///
    /// A HEAD stops at a redirect that describes the file, as storage has nothing to add.
    pub(crate) fn send(&self, hub: &Hub, method: Method, url: &str, start: u64) -> Result<Answer, Failure> {
        let refuse =
            |problem: &str| Failure::Final(HubError::Server { url: url.to_owned(), problem: problem.to_owned() });
        let agent = self.0.get_or_init(|| new_agent(hub)).as_ref().map_err(|problem| refuse(problem))?;
        let first = absolute(url).ok_or_else(|| refuse("the endpoint must be an http:// or https:// address"))?;
        let mut current = first.clone();
        let mut redirects = Vec::new();
        while redirects.len() <= MAX_REDIRECTS {
            let mut request = if method == Method::HEAD { agent.head(&current) } else { agent.get(&current) };
            if let Some(token) = hub.token.as_ref().filter(|_| origin(&current) == origin(&first)) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if start > 0 {
                request = request.header("range", format!("bytes={start}-"));
            }
            let response = request.call().map_err(|error| match error {
                ureq::Error::Http(_) => refuse("the token holds characters that a request cannot carry"),
                ureq::Error::Io(error) if is_certificate_error(&error) => {
                    refuse(&format!("{error}; if you trust its issuer, set SSL_CERT_FILE to the issuer's certificate"))
                }
                error => failure(&error, url, agent.config().proxy().filter(|proxy| !proxy.is_no_proxy(&current))),
            })?;
            let described = method == Method::HEAD && response.headers().contains_key("x-linked-etag");
            if described || !response.status().is_redirection() {
                return Ok(Answer { response, redirects });
            }
            let location = response.headers().get("location").and_then(|value| value.to_str().ok());
            current = location
                .and_then(|location| follow(&current, location))
                .ok_or_else(|| refuse("the server redirected to an invalid or insecure address"))?;
            redirects.push(response.headers().clone());
        }
        Err(refuse("too many redirects"))
    }
}

fn failure(cause: &ureq::Error, url: &str, proxy: Option<&Proxy>) -> Failure {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let route = proxy.map(|proxy| format!(", through the proxy {}:{}", proxy.host(), proxy.port())).unwrap_or_default();
    let error = HubError::Network { url: url.to_owned(), reason: format!("{cause}{route}") };
    match cause {
        ureq::Error::Timeout(_) => Failure::Silent(error),
        ureq::Error::Io(io)
            if matches!(io.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof) =>
        {
            Failure::Passing(error, None)
        }
        _ => Failure::Unreachable(error),
    }
}

fn new_agent(hub: &Hub) -> Result<Agent, String> {
    // This reads SSL_CERT_FILE and SSL_CERT_DIR if they are set, else the system's store.
    let system = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    #[allow(deprecated, reason = "the alternative, aws-lc, is a large C library")]
    let crypto = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots)))
        .unversioned_rustls_crypto_provider(Arc::new(crypto))
        .build();
    let config = Agent::config_builder()
        .tls_config(tls)
        .proxy(if hub.use_proxy { proxy::from_env()? } else { None })
        .user_agent(concat!("axlane/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(hub.timeout))
        .timeout_connect(Some(hub.timeout))
        .timeout_per_read(Some(hub.timeout))
        .timeout_per_write(Some(hub.timeout))
        .build();
    Ok(config.new_agent())
}

fn is_certificate_error(error: &std::io::Error) -> bool {
    matches!(error.get_ref().and_then(|inner| inner.downcast_ref()), Some(rustls::Error::InvalidCertificate(_)))
}

fn absolute(url: &str) -> Option<Uri> {
    url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

fn origin(uri: &Uri) -> Option<String> {
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

/// Where a `Location` header leads, unless that is from HTTPS to plain HTTP.
fn follow(from: &Uri, location: &str) -> Option<Uri> {
    let next = if location.starts_with("//") {
        absolute(&format!("{}:{location}", from.scheme()?))
    } else if location.starts_with('/') {
        absolute(&format!("{}{location}", origin(from)?))
    } else {
        absolute(location)
            .or_else(|| absolute(&format!("{}{}/{location}", origin(from)?, from.path().rsplit_once('/')?.0)))
    };
    next.filter(|next| next.scheme_str() == Some("https") || from.scheme_str() == Some("http"))
}

/// Percent-encodes one part of a path.
pub(crate) fn encode(part: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    part.bytes().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_resolve_and_never_drop_tls() {
        let from = absolute("https://hub.test/a/b").unwrap();
        let to = |location| follow(&from, location).map(|uri| uri.to_string());
        assert_eq!(to("/c?d=e").unwrap(), "https://hub.test/c?d=e");
        assert_eq!(to("c").unwrap(), "https://hub.test/a/c");
        assert_eq!(to("//cdn.test/c").unwrap(), "https://cdn.test/c");
        assert_eq!(to("http://cdn.test/c"), None);
    }
}
