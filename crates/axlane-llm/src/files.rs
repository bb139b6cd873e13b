//! Finding and reading a model's files.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// Gives the path of a model's file with this name, downloading it if need be, or `None` if the model has none.
pub type Finder<'a> = dyn Fn(&str) -> Result<Option<PathBuf>, Box<dyn std::error::Error + Send + Sync>> + 'a;

pub(crate) struct Files<'a> {
    pub(crate) model: &'a str,
    pub(crate) finder: &'a Finder<'a>,
}

impl Files<'_> {
    pub(crate) fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        (self.finder)(name).map_err(Error::Find)
    }

    pub(crate) fn require(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| self.lacks(name))
    }

    pub(crate) fn lacks(&self, file: &str) -> Error {
        Error::MissingFile { model: self.model.to_owned(), file: file.to_owned() }
    }

    /// An optional file of settings, which is empty if there is none.
    pub(crate) fn settings(&self, name: &str) -> Result<Fields> {
        self.find(name)?.map_or_else(|| Ok(Fields::new(name.as_ref(), Map::new())), |path| Fields::read(&path))
    }
}

/// Reads UTF-8 text, less any byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let _protection = axlane_tensor::files::protect(path);
    let text = fs::read_to_string(path).map_err(|cause| Error::file(path, cause))?;
    if text.starts_with("version https://git-lfs") {
        return Err(Error::file(path, "this is a Git LFS pointer; run `git lfs pull`"));
    }
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// A JSON object, whose mistakes are reported by file and key. A `null` counts as absent.
#[derive(Debug)]
pub(crate) struct Fields {
    path: PathBuf,
    /// The keys that lead to this object, each followed by a dot.
    prefix: String,
    /// What the file calls a key, if it has another name there.
    stored_keys: BTreeMap<&'static str, String>,
    pub(crate) map: Map<String, Value>,
}

impl Fields {
    pub(crate) fn new(path: &Path, map: Map<String, Value>) -> Self {
        Self { path: path.to_owned(), prefix: String::new(), stored_keys: BTreeMap::new(), map }
    }

    pub(crate) fn with_stored_keys(self, stored_keys: BTreeMap<&'static str, String>) -> Self {
        Self { stored_keys, ..self }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        match serde_json::from_str(&read_text(path)?) {
            Ok(map) => Ok(Self::new(path, map)),
            Err(cause) => Err(Error::file(path, format!("expected a JSON object: {cause}"))),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn value(&self, key: &str) -> Option<&Value> {
        self.map.get(key).filter(|value| !value.is_null())
    }

    /// An error that shows the key and its value, and then `problem`.
    pub(crate) fn refuse(&self, key: &str, problem: &str) -> Error {
        let found =
            self.value(key).map_or("missing".to_owned(), Value::to_string).replace(char::is_control, "\u{fffd}");
        let key = self.stored_keys.get(key).map_or(key, String::as_str);
        Error::file(&self.path, format!("`{}{}` is {found:.80}; {problem}", self.prefix, key.escape_debug()))
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str, expected: &str) -> Result<Option<T>> {
        let convert = |value| T::deserialize(value).map_err(|_| self.refuse(key, &format!("expected {expected}")));
        self.value(key).map(convert).transpose()
    }

    pub(crate) fn object(&self, key: &str) -> Result<Option<Self>> {
        let inner = |map| Self { prefix: format!("{}{key}.", self.prefix), ..Self::new(&self.path, map) };
        Ok(self.get(key, "an object")?.map(inner))
    }

    pub(crate) fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key, "a string")
    }

    pub(crate) fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key, "true or false")?.unwrap_or(false))
    }

    /// A positive whole number, which must be there unless it has a default.
    pub(crate) fn count(&self, key: &str, default: Option<usize>) -> Result<usize> {
        let count = self.positive(key, default.map(|count| count as f64)).ok();
        let count = count.filter(|count| count.fract() == 0.0 && *count <= f64::from(i32::MAX));
        count.map(|count| count as usize).ok_or_else(|| self.refuse(key, "expected a whole number from 1 to 2^31 - 1"))
    }

    /// A positive number, which must be there unless it has a default.
    pub(crate) fn positive(&self, key: &str, default: Option<f64>) -> Result<f64> {
        let number = self.value(key).map_or(default, Value::as_f64);
        number.filter(|&number| number > 0.0).ok_or_else(|| self.refuse(key, "expected a positive number"))
    }

    /// One token or a list of them.
    pub(crate) fn tokens(&self, key: &str) -> Result<Vec<u32>> {
        const EXPECTED: &str = "a token's number, or a list of them";
        match self.value(key) {
            Some(Value::Array(_)) => Ok(self.get(key, EXPECTED)?.unwrap_or_default()),
            _ => Ok(Vec::from_iter(self.get::<u32>(key, EXPECTED)?)),
        }
    }
}
