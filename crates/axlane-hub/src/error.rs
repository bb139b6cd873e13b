use std::io;
use std::path::PathBuf;

const USE_LOCAL: &str = "To work without a network, give the path of a local model file or folder instead";

/// A model or one of its files could not be found or fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HubError {
    /// The model's name is malformed.
    #[error("{0:?} does not name a model; expected a path or hf:OWNER/NAME[@REVISION][/FILE]")]
    BadSpec(String),
    /// A file's name is absolute or leaves the model's folder.
    #[error("{0:?} is not a relative file name inside the model's folder")]
    BadFileName(String),
    /// There is nothing at a local path.
    #[error("no such file or folder: {} (a model on the hub is named hf:OWNER/NAME)", .0.display())]
    NoSuchPath(PathBuf),
    /// A folder or repository lacks a file.
    #[error("{place} has no {file}")]
    FileNotFound {
        /// Where the file was looked for.
        place: String,
        /// The names that were tried.
        file: String,
    },
    /// The hub knows no such repository, or hides it from this user.
    #[error("the hub has no repository {0}; check the spelling, or set HF_TOKEN if it is private")]
    RepoNotFound(String),
    /// The repository's owner must grant access first.
    #[error("{0} is gated; accept its terms on its page on the hub, then set HF_TOKEN to that account's token")]
    Gated(String),
    /// The server refused this user, without saying why.
    #[error("access to {0} is denied (403); check the name, and HF_TOKEN's rights")]
    Denied(String),
    /// The repository has no such branch, tag or commit.
    #[error("{repo} has no revision {revision}; if the cache chose it, delete {} to start afresh", cache.display())]
    RevisionNotFound {
        /// The repository.
        repo: String,
        /// The revision.
        revision: String,
        /// The repository's folder in the cache.
        cache: PathBuf,
    },
    /// The cache neither holds a file nor knows it to be absent, and downloads are off.
    #[error("{file} of {repo} is not in the cache, and {reason}. Run this once online. {USE_LOCAL}")]
    Offline {
        /// The repository.
        repo: String,
        /// The file.
        file: String,
        /// Why downloads are off.
        reason: &'static str,
    },
    /// The hub could not be reached, or the connection broke.
    #[error(
        "cannot download {url}: the network is unavailable or the connection failed ({reason}). \
         {USE_LOCAL}, or set HF_HUB_OFFLINE=1 to use only what is cached"
    )]
    Network {
        /// The file's address.
        url: String,
        /// What went wrong.
        reason: String,
    },
    /// The server refused the request, or does not behave as a hub.
    #[error("cannot download {url}: {problem}")]
    Server {
        /// The file's address.
        url: String,
        /// What was wrong with the answer.
        problem: String,
    },
    /// A local file could not be read or written.
    #[error("cannot access {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}
