//! Settings.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// More than any model has, and few enough to build at once.
const MAX_LAYERS: usize = 4096;

/// A JSON object, whose mistakes are reported by file and key. A `null` counts as absent.
#[derive(Clone, Debug)]
pub struct Fields {
    path: PathBuf,
    /// The keys that lead to this object, each followed by a dot.
    prefix: String,
    /// What the file calls a key, if it has another name there.
    stored_keys: BTreeMap<&'static str, String>,
    /// The keys and their values.
    pub map: Map<String, Value>,
}

impl Fields {
    /// The object `map`, from the file at `path`.
    pub fn new(path: &Path, map: Map<String, Value>) -> Self {
        Self { path: path.to_owned(), prefix: String::new(), stored_keys: BTreeMap::new(), map }
    }

    /// Some of its values under other keys, from pairs of the new key and its own. Errors still name its own.
    #[must_use]
    pub fn translated(&self, keys: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        let stored_keys = BTreeMap::from_iter(keys);
        let values = stored_keys.iter().filter_map(|(&new, key)| Some((new.to_owned(), self.value(key)?.clone())));
        Self { map: values.collect(), stored_keys, ..Self::new(&self.path, Map::new()) }
    }

    /// The object in a file.
    pub fn read(path: &Path) -> Result<Self> {
        match serde_json::from_str(&axlane_files::text::read(path).map_err(|cause| Error::file(path, cause))?) {
            Ok(map) => Ok(Self::new(path, map)),
            Err(cause) => Err(Error::file(path, format!("expected a JSON object: {cause}"))),
        }
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The value of a key.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.map.get(key).filter(|value| !value.is_null())
    }

    /// An error that shows the key and its value, and then `problem`.
    pub fn refuse(&self, key: &str, problem: &str) -> Error {
        let found =
            self.value(key).map_or("missing".to_owned(), Value::to_string).replace(char::is_control, "\u{fffd}");
        let key = self.stored_keys.get(key).map_or(key, String::as_str);
        Error::file(&self.path, format!("`{}{}` is {found:.80}; {problem}", self.prefix, key.escape_debug()))
    }

    /// The value of a key as a type, which `expected` describes.
    pub fn get<T: DeserializeOwned>(&self, key: &str, expected: &str) -> Result<Option<T>> {
        let convert = |value| T::deserialize(value).map_err(|_| self.refuse(key, &format!("expected {expected}")));
        self.value(key).map(convert).transpose()
    }

    /// The object under a key.
    pub fn object(&self, key: &str) -> Result<Option<Self>> {
        let inner = |map| Self { prefix: format!("{}{key}.", self.prefix), ..Self::new(&self.path, map) };
        Ok(self.get(key, "an object")?.map(inner))
    }

    /// A string.
    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key, "a string")
    }

    /// A flag, which is false unless it is given.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key, "true or false")?.unwrap_or(false))
    }

    /// A positive whole number, which must be there unless it has a default.
    pub fn count(&self, key: &str, default: Option<usize>) -> Result<usize> {
        let count = self.positive(key, default.map(|count| count as f64)).ok();
        let count = count.filter(|count| count.fract() == 0.0 && *count <= f64::from(i32::MAX));
        count.map(|count| count as usize).ok_or_else(|| self.refuse(key, "expected a whole number from 1 to 2^31 - 1"))
    }

    /// A positive number, which must be there unless it has a default.
    pub fn positive(&self, key: &str, default: Option<f64>) -> Result<f64> {
        let number = self.value(key).map_or(default, Value::as_f64);
        number.filter(|&number| number > 0.0).ok_or_else(|| self.refuse(key, "expected a positive number"))
    }

    /// One token or a list of them.
    pub fn tokens(&self, key: &str) -> Result<Vec<u32>> {
        const EXPECTED: &str = "a token's number, or a list of them";
        match self.value(key) {
            Some(Value::Array(_)) => Ok(self.get(key, EXPECTED)?.unwrap_or_default()),
            _ => Ok(Vec::from_iter(self.get::<u32>(key, EXPECTED)?)),
        }
    }

    /// Refuses any value but this one.
    pub fn only(&self, key: &str, only: impl Into<Value>) -> Result<()> {
        let only = only.into();
        match self.value(key) {
            Some(value) if *value != only && (!only.is_number() || value.as_f64() != only.as_f64()) => {
                Err(self.refuse(key, &format!("only {only} is implemented")))
            }
            _ => Ok(()),
        }
    }

    /// Gives a key this value.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.map.insert(key.to_owned(), value.into());
    }

    /// Gives the keys of this object their values, where they are missing. A `null` stays.
    pub fn defaults(&mut self, defaults: Value) {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.map.entry(key).or_insert_with(|| value.clone());
        }
    }

    /// Makes the `usual` key stand for a family's `own`, if that is given.
    pub fn alias(&mut self, usual: &'static str, own: &str) {
        if let Some(value) = self.value(own).cloned() {
            self.set(usual, value);
        } else if self.value(usual).is_some() {
            return;
        }
        self.stored_keys.entry(usual).or_insert_with(|| own.to_owned());
    }

    /// `num_hidden_layers`.
    pub fn layer_count(&self) -> Result<usize> {
        let layers = Some(self.count("num_hidden_layers", None)?).filter(|&layers| layers <= MAX_LAYERS);
        layers.ok_or_else(|| self.refuse("num_hidden_layers", &format!("expected at most {MAX_LAYERS}")))
    }

    /// Says whether `sliding_window` applies, and unless `layer_types` does, to which layers.
    pub fn slide(&mut self, has_window: bool, slides: &dyn Fn(usize) -> bool) -> Result<()> {
        if !has_window {
            self.set("sliding_window", Value::Null);
        }
        let has_window = self.value("sliding_window").is_some();
        let kind = |layer| if has_window && slides(layer) { "sliding_attention" } else { "full_attention" };
        if self.value("layer_types").is_none() {
            self.set("layer_types", Vec::from_iter((0..self.layer_count()?).map(kind)));
        }
        Ok(())
    }

    /// For each layer, whether it sees only a window, after [`slide`](Self::slide).
    pub fn sliding_layers(&self) -> Result<Vec<bool>> {
        let (layers, kinds) = (self.layer_count()?, self.get::<Vec<String>>("layer_types", "a list of names")?);
        let slides = |kind: &String| match &kind[..] {
            "full_attention" => Some(false),
            "sliding_attention" => self.value("sliding_window").map(|_| true),
            _ => None,
        };
        let all = kinds.iter().flatten().map(slides).collect::<Option<Vec<_>>>().filter(|all| all.len() == layers);
        let expected = format!("expected {layers} of full_attention or, with a sliding window, sliding_attention");
        all.ok_or_else(|| self.refuse("layer_types", &expected))
    }
}
