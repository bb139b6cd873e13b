//! The JSON files beside a tokenizer.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::{Error, Result};

/// Each is empty if the model lacks it.
#[derive(Default)]
pub(crate) struct Files {
    /// `config.json`.
    pub(crate) model: Settings,
    /// `tokenizer_config.json`.
    pub(crate) settings: Settings,
    /// `special_tokens_map.json`.
    pub(crate) special_tokens: Settings,
    /// `added_tokens.json`.
    pub(crate) added_tokens: Settings,
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    axlane_files::text::read(path).map_err(|cause| Error::new(path, cause))
}

/// A JSON object, whose mistakes are reported by file and key.
#[derive(Default)]
pub(crate) struct Settings {
    path: Option<PathBuf>,
    pub(crate) map: Map<String, Value>,
}

impl Settings {
    pub(crate) fn read(path: Option<PathBuf>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        match serde_json::from_str(&read_text(&path)?) {
            Ok(map) => Ok(Self { path: Some(path), map }),
            Err(cause) => Err(Error::new(&path, format!("expected a JSON object: {cause}"))),
        }
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.is_some()
    }

    /// A `null` counts as absent.
    pub(crate) fn get(&self, key: &str) -> Option<&Value> {
        self.map.get(key).filter(|value| !value.is_null())
    }

    pub(crate) fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key).map(|value| value.as_bool().ok_or_else(|| self.refuse(key, value, "true or false"))).transpose()
    }

    pub(crate) fn text(&self, key: &str) -> Result<Option<&str>> {
        self.get(key).map(|value| value.as_str().ok_or_else(|| self.refuse(key, value, "a string"))).transpose()
    }

    pub(crate) fn refuse(&self, key: &str, found: &Value, expected: &str) -> Error {
        self.error(format!("`{}` holds {:.80}; expected {expected}", key.escape_debug(), found.to_string()))
    }

    pub(crate) fn error(&self, problem: impl ToString) -> Error {
        Error::new(self.path.as_deref().unwrap_or("tokenizer_config.json".as_ref()), problem)
    }
}
