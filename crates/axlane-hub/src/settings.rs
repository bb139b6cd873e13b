use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, fs};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

type ProgressCallback = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// How far one download has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The file's path in its repository.
    pub file: &'a str,
    /// Bytes so far: zero in a file's first report, unless its download is resumed.
    pub received: u64,
    /// The file's size, if the server gave it.
    pub total: Option<u64>,
    /// True in the last report of a complete file.
    pub finished: bool,
    /// What went wrong, while waiting to try again. A wait is reported ten times a second.
    pub waiting: Option<&'a str>,
}

/// Where hub files come from and where they are kept.
#[derive(Clone)]
#[non_exhaustive]
pub struct Hub {
    /// The hub's address.
    pub endpoint: String,
    /// The cache folder, laid out as Python's `huggingface_hub` does.
    pub cache: PathBuf,
    /// The access token. It is sent to the endpoint only, never to a host that the endpoint redirects to.
    pub token: Option<String>,
    /// Use only what is cached.
    pub offline: bool,
    /// Follow `ALL_PROXY`, `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    pub use_proxy: bool,
    /// How long the server may stay silent.
    pub timeout: Duration,
    /// The wait before a failed request is first tried again. Each further wait is twice as long.
    pub retry_delay: Duration,
    pub(crate) progress: Option<ProgressCallback>,
}

impl Hub {
    /// A hub that takes no token or proxy from the environment.
    pub fn new(endpoint: impl Into<String>, cache: impl Into<PathBuf>) -> Self {
        Self {
            endpoint: endpoint.into(),
            cache: cache.into(),
            token: None,
            offline: false,
            use_proxy: false,
            timeout: DEFAULT_TIMEOUT,
            retry_delay: Duration::from_millis(500),
            progress: None,
        }
    }

    /// The hub that the `HF_*` and proxy variables describe, with the token that `hf auth login` saved.
    pub fn from_env() -> Self {
        Self::from_variables(&|name| env::var_os(name), env::home_dir().unwrap_or_default())
    }

    /// Calls `callback` as each download advances. Cached files are not reported.
    #[must_use]
    pub fn on_progress(mut self, callback: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(callback));
        self
    }

    pub(crate) fn address(&self) -> &str {
        self.endpoint.trim_end_matches('/')
    }

    fn from_variables(lookup: &dyn Fn(&str) -> Option<OsString>, user_home: PathBuf) -> Self {
        let trimmed = |text: String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let text = |name: &str| trimmed(lookup(name)?.into_string().ok()?);
        let is_on = |name: &str| text(name).is_some_and(|v| matches!(&*v.to_lowercase(), "1" | "on" | "yes" | "true"));
        let path = |name: &str| {
            let path = PathBuf::from(lookup(name).filter(|value| !value.is_empty())?);
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_home.join(rest)))
        };
        let home = path("HF_HOME")
            .unwrap_or_else(|| path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache")).join("huggingface"));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home.join("hub"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u32>().ok()).filter(|&s| s > 0);
        let given_token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN"));
        let token = || given_token.or_else(|| trimmed(fs::read_to_string(token_file).ok()?));
        Self {
            token: if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") { None } else { token() },
            offline: is_on(if text("HF_HUB_OFFLINE").is_some() { "HF_HUB_OFFLINE" } else { "TRANSFORMERS_OFFLINE" }),
            use_proxy: true,
            timeout: seconds.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
            ..Self::new(text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned()), cache)
        }
    }
}

impl fmt::Debug for Hub {
    // The token is left out, so that it cannot reach a log.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub")
            .field("endpoint", &self.endpoint)
            .field("cache", &self.cache)
            .field("offline", &self.offline)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_take_pythons_precedence() {
        let home = tempfile::tempdir().unwrap();
        let hub = |variables: &[(&str, &str)]| {
            let lookup = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
            Hub::from_variables(&lookup, home.path().to_owned())
        };
        let at = |name: &str| home.path().join(name);
        assert_eq!(hub(&[("HF_HOME", "")]).cache, at(".cache/huggingface/hub"));
        assert_eq!(hub(&[("XDG_CACHE_HOME", "~/x")]).cache, at("x/huggingface/hub"));
        assert_eq!(hub(&[("XDG_CACHE_HOME", "~/x"), ("HF_HOME", "~/h")]).cache, at("h/hub"));
        assert_eq!(hub(&[("HF_HOME", "~/h"), ("HF_HUB_CACHE", "~/c")]).cache, at("c"));
        assert_eq!(hub(&[("HF_ENDPOINT", "http://mirror")]).endpoint, "http://mirror");
        assert!(hub(&[("HF_HUB_OFFLINE", "True")]).offline && !hub(&[("HF_HUB_OFFLINE", "0")]).offline);

        assert!(hub(&[("TRANSFORMERS_OFFLINE", "1")]).offline);

        fs::write(at("token"), "saved\n").unwrap();
        assert_eq!(hub(&[("HF_HOME", "~")]).token.as_deref(), Some("saved"));
        let given = hub(&[("HF_HOME", "~"), ("HF_TOKEN", "given")]);
        assert_eq!(given.token.as_deref(), Some("given"));
        assert!(!format!("{given:?}").contains("given"));
        assert_eq!(hub(&[("HF_HOME", "~"), ("HF_TOKEN", "given"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).token, None);
    }
}
