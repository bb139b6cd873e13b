use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde_json::Value;

use super::ClassError;
use crate::config::{Config, ConfigError, Origin, read_text};
use axlane_hub::ModelSource;

/// The names of a model's classes. The default has none. `Display` says where they came from.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    names: BTreeMap<usize, String>,
    origin: Option<Origin>,
}

impl Labels {
    /// The labels in the model's `config.json`, if it has any: `id2label`, or timm's `label_names`.
    pub fn from_model(source: &ModelSource) -> Result<Option<Self>, ClassError> {
        let config = Config::load(source, "config.json")?;
        Ok(embedded(&config).map(|names| Self::from_json(&config, names)).transpose()?)
    }

    /// Those that an adapter gave the program, or else those of its source, or else none.
    pub(crate) fn of(program: &axlane_ir::Program, source: &ModelSource) -> Result<Self, ClassError> {
        let Some(names) = program.metadata().get("id2label") else {
            return Ok(Self::from_model(source)?.unwrap_or_default());
        };
        let config = Config::parse(names, source.path(), Origin::Adapter)?;
        Ok(Self::from_json(&config, &config.root)?)
    }

    /// Reads one label a line, or JSON: a list, an object keyed by class number, or a whole `config.json`.
    pub fn open(path: &Path) -> Result<Self, ClassError> {
        let text = read_text(path)?;
        let origin = Origin::File(path.display().to_string());
        let named_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let labels = match Config::parse(&text, path, origin.clone()) {
            Ok(config) => Self::from_json(&config, embedded(&config).unwrap_or(&config.root))?,
            Err(error) if named_json || opens_like_json(&text) => return Err(error.into()),
            Err(_) => {
                let lines = text.trim_end().replace("\r\n", "\n").replace('\r', "\n");
                Self { names: lines.lines().map(shown).enumerate().collect(), origin: Some(origin) }
            }
        };
        if labels.names.is_empty() {
            return Err(ConfigError::invalid(path, "there are no labels in this file").into());
        }
        Ok(labels)
    }

    /// The class's label, or `class N` if it has none. Control characters are replaced by spaces.
    pub fn name(&self, class: usize) -> String {
        self.names.get(&class).filter(|name| !name.is_empty()).cloned().unwrap_or_else(|| format!("class {class}"))
    }

    /// Refuses labels made for another number of classes: one extra line would shift every name.
    pub fn check_count(&self, classes: usize) -> Result<(), ClassError> {
        match self.names.last_key_value().map(|(last, _)| last.saturating_add(1)) {
            Some(labels) if labels != classes => Err(ClassError::LabelCount { labels, classes }),
            _ => Ok(()),
        }
    }

    fn from_json(config: &Config, labels: &Value) -> Result<Self, ConfigError> {
        // Keras's ImageNet index pairs a WordNet id with each name.
        let name = |value: &Value| value.as_array().map_or(Some(value), |pair| pair.last())?.as_str().map(shown);
        let names = match labels {
            Value::Array(list) => list.iter().enumerate().map(|(class, value)| Some((class, name(value)?))).collect(),
            Value::Object(map) => map.iter().map(|(class, value)| class.parse().ok().zip(name(value))).collect(),
            _ => None,
        };
        let names =
            names.ok_or_else(|| config.invalid("expected a list of labels, or labels keyed by class number"))?;
        Ok(Self { names, origin: Some(config.origin.clone()) })
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Some(origin) => write!(f, "{} labels ({origin})", self.names.len()),
            None => f.write_str("no labels"),
        }
    }
}

fn embedded(config: &Config) -> Option<&Value> {
    config.get("id2label").or(config.get("label_names"))
}

/// Tells damaged JSON from lines of which the first is, say, `[background]`.
fn opens_like_json(text: &str) -> bool {
    let mut marks = text.chars().filter(|c| !c.is_whitespace());
    matches!((marks.next(), marks.next()), (Some('{'), _) | (Some('['), Some('"' | '\'' | '[')))
}

fn shown(label: &str) -> String {
    axlane_ir::printable(label.trim()).into_owned()
}
