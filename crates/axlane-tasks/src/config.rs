//! A model's configuration files, and where each setting came from.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde_json::Value;

use axlane_hub::{HubError, ModelSource};

/// A configuration, tokenizer or labels file could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The file could not be found or fetched.
    #[error(transparent)]
    Hub(#[from] HubError),
    /// The file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The file's content is wrong or not supported.
    #[error("{}: {problem}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
}

impl ConfigError {
    pub(crate) fn invalid(path: &Path, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.to_owned(), problem: problem.into() }
    }
}

#[cfg(feature = "text")]
impl From<axlane_tokenizer::Error> for ConfigError {
    fn from(error: axlane_tokenizer::Error) -> Self {
        Self::Invalid { path: error.path, problem: error.problem }
    }
}

/// Where a setting came from.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Default,
    Override,
    Adapter,
    #[cfg(feature = "image")]
    ModelInput,
    #[cfg(feature = "text")]
    Makers,
    File(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Adapter => f.write_str("from the adapter"),
            Self::Override => f.write_str("as requested"),
            #[cfg(feature = "image")]
            Self::ModelInput => f.write_str("from the model's input"),
            #[cfg(feature = "text")]
            Self::Makers => f.write_str("as its makers set it"),
            Self::File(name) => write!(f, "from {name}"),
        }
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String, ConfigError> {
    axlane_files::text::read(path).map_err(|cause| ConfigError::Read { path: path.to_owned(), cause })
}

/// A JSON file. Keys are paths such as `size/height`, and `null` counts as absent.
pub(crate) struct Config {
    pub(crate) root: Value,
    pub(crate) origin: Origin,
    path: PathBuf,
}

impl Config {
    /// The model's file of this name, or an empty one if it has none.
    pub(crate) fn load(source: &ModelSource, name: &str) -> Result<Self, ConfigError> {
        match source.find(name)? {
            Some(path) => Self::parse(&read_text(&path)?, &path, Origin::File(source.short_name(&path))),
            None => Ok(Self::absent(name)),
        }
    }

    pub(crate) fn absent(name: &str) -> Self {
        Self { root: Value::Null, origin: Origin::Default, path: name.into() }
    }

    pub(crate) fn parse(text: &str, path: &Path, origin: Origin) -> Result<Self, ConfigError> {
        match serde_json::from_str(text) {
            Ok(root @ (Value::Object(_) | Value::Array(_))) => Ok(Self { root, origin, path: path.to_owned() }),
            Ok(_) => Err(ConfigError::invalid(path, "expected a JSON object or list")),
            Err(error) => Err(ConfigError::invalid(path, format!("not valid JSON: {error}"))),
        }
    }

    /// The object under this key, as a file of its own.
    #[cfg(feature = "image")]
    pub(crate) fn section(&self, key: &str) -> Result<Option<Self>, ConfigError> {
        let root = self.read(key, "an object", |value| value.is_object().then(|| value.clone()))?;
        Ok(root.map(|root| Self { root, origin: self.origin.clone(), path: self.path.clone() }))
    }

    pub(crate) fn exists(&self) -> bool {
        !self.root.is_null()
    }

    pub(crate) fn invalid(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::invalid(&self.path, problem)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Value> {
        self.root.pointer(&format!("/{key}")).filter(|value| !value.is_null())
    }

    /// The key's value as `convert` reads it. One that is present but unreadable is an error, never a default.
    pub(crate) fn read<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        convert: fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        let wrong = |value: &Value| self.invalid(format!("`{key}` is {:.60}; expected {expected}", value.to_string()));
        self.get(key).map(|value| convert(value).ok_or_else(|| wrong(value))).transpose()
    }

    pub(crate) fn flag(&self, key: &str) -> Result<Option<bool>, ConfigError> {
        self.read(key, "true or false", Value::as_bool)
    }

    pub(crate) fn text(&self, key: &str) -> Result<Option<&str>, ConfigError> {
        self.read(key, "a string", Value::as_str)
    }

    #[cfg(feature = "image")]
    pub(crate) fn positive(&self, key: &str) -> Result<Option<f64>, ConfigError> {
        self.read(key, "a positive number", |value| value.as_f64().filter(|&number| number > 0.0))
    }

    pub(crate) fn count(&self, key: &str) -> Result<Option<usize>, ConfigError> {
        self.read(key, "a positive whole number", as_count)
    }
}

/// A positive whole number, saturated: transformers writes "no limit" as 1e30.
pub(crate) fn as_count(value: &Value) -> Option<usize> {
    value.as_f64().filter(|number| *number >= 1.0 && number.fract() == 0.0).map(|number| number as usize)
}
