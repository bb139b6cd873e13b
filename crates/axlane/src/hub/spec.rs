use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::HubError;

/// The name of a model: a path, or `hf:OWNER/NAME[/FILE]`.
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
        let mut parts = rest.splitn(3, '/');
        // The cache joins owner and name with `--`, so the hub bans it in both.
        let mut next_name = || parts.next().filter(|part| is_plain_name(part) && !part.contains("--")).ok_or_else(bad);
        let repo = format!("{}/{}", next_name()?, next_name()?);
        let file = parts.next().filter(|file| !file.is_empty()).map(relative_name).transpose()?;
        Ok(Self::Hub { repo, file })
    }
}

impl fmt::Display for ModelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Hub { repo, file: None } => write!(f, "hf:{repo}"),
            Self::Hub { repo, file: Some(file) } => write!(f, "hf:{repo}/{file}"),
        }
    }
}

/// Whether `name` is safe as one component of a path or a URL.
pub(super) fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// `name` without `.` components, if it stays inside the folder it is joined to.
pub(super) fn relative_name(name: &str) -> Result<String, HubError> {
    let parts: Vec<&str> = name.split('/').filter(|part| *part != ".").collect();
    let is_odd = |c: char| c.is_control() || c == '\\' || (cfg!(windows) && c == ':');
    if parts.is_empty() || parts.iter().any(|part| matches!(*part, "" | "..") || part.contains(is_odd)) {
        return Err(HubError::BadFileName(name.to_owned()));
    }
    Ok(parts.join("/"))
}
