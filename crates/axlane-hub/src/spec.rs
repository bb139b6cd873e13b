use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::HubError;

/// The name of a model: a path, or `hf:OWNER/NAME[@REVISION][/FILE]`.
///
/// A slash in a revision is written `%2F`, but for those of `refs/pr/NUMBER` and `refs/convert/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelSpec {
    /// A model file, or a folder that holds one.
    Local(PathBuf),
    /// A repository on the hub. Made by parsing, which checks the names.
    #[non_exhaustive]
    Hub {
        /// `OWNER/NAME`.
        repo: String,
        /// A branch, a tag or a commit, if it is not `main`.
        revision: Option<String>,
        /// The model's path in the repository, if it is not the default.
        file: Option<String>,
    },
}

impl ModelSpec {
    /// Parses a command-line argument. Unlike [`str::parse`], it takes paths that are not UTF-8.
    pub fn from_os_str(name: &OsStr) -> Result<Self, HubError> {
        name.to_str().map_or_else(|| Ok(Self::Local(name.into())), str::parse)
    }
}

impl FromStr for ModelSpec {
    type Err = HubError;

    fn from_str(text: &str) -> Result<Self, HubError> {
        let bad = || HubError::BadSpec(text.to_owned());
        let Some(rest) = text.strip_prefix("hf:") else {
            return if text.is_empty() { Err(bad()) } else { Ok(Self::Local(text.into())) };
        };
        let (owner, rest) = rest.split_once('/').ok_or_else(bad)?;
        let (name, rest) = rest.split_at(rest.find(['@', '/']).unwrap_or(rest.len()));
        // The cache joins owner and name with `--`, so the hub bans it in both.
        if ![owner, name].iter().all(|part| is_plain_name(part) && !part.contains("--")) {
            return Err(bad());
        }
        let (revision, rest) = match rest.strip_prefix('@').map(split_revision) {
            Some((revision, rest)) => {
                let revision = revision.replace("%2F", "/").replace("%2f", "/");
                (Some(relative_name(&revision).ok().filter(|name| *name == revision).ok_or_else(bad)?), rest)
            }
            None => (None, rest),
        };
        let file = rest.strip_prefix('/').filter(|file| !file.is_empty()).map(relative_name).transpose()?;
        Ok(Self::Hub { repo: format!("{owner}/{name}"), revision, file })
    }
}

impl fmt::Display for ModelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Hub { repo, revision, file } => {
                write!(f, "hf:{repo}")?;
                match revision {
                    Some(revision) if split_revision(revision).1.is_empty() => write!(f, "@{revision}")?,
                    Some(revision) => write!(f, "@{}", revision.replace('/', "%2F"))?,
                    None => {}
                }
                file.iter().try_for_each(|file| write!(f, "/{file}"))
            }
        }
    }
}

/// The revision at the start of `text`, and the rest from its slash on.
fn split_revision(text: &str) -> (&str, &str) {
    let own_slashes = if text.starts_with("refs/pr/") || text.starts_with("refs/convert/") { 2 } else { 0 };
    text.split_at(text.match_indices('/').nth(own_slashes).map_or(text.len(), |slash| slash.0))
}

/// Whether a revision is a commit's whole hash, whose meaning cannot change.
pub(crate) fn is_commit(revision: &str) -> bool {
    matches!(revision.len(), 40 | 64) && revision.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether `name` is safe as one component of a path or a URL.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// `name` without `.` components, if it stays inside the folder it is joined to.
pub(crate) fn relative_name(name: &str) -> Result<String, HubError> {
    let parts: Vec<&str> = name.split('/').filter(|part| *part != ".").collect();
    let is_odd = |c: char| c.is_control() || c == '\\' || (cfg!(windows) && c == ':');
    if parts.is_empty() || parts.iter().any(|part| matches!(*part, "" | "..") || part.contains(is_odd)) {
        return Err(HubError::BadFileName(name.to_owned()));
    }
    Ok(parts.join("/"))
}
