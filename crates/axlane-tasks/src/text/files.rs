//! The files in which sentence-transformers records how a model is to be used.
//!
//! A repository that only converts a model often leaves them out. They are then read from its makers'.

use std::path::PathBuf;

use serde_json::Value;

use crate::companions::{Companions, FOR_VECTORS};
use crate::config::{Config, ConfigError, Origin, read_text};
use axlane_hub::ModelSource;

const MODULES: &str = "modules.json";

/// Early versions named the transformer step's file after the architecture.
const ARCHITECTURES: [&str; 7] = ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];

/// What marks the default model's `config.json`. Its makers' files differ from our defaults only in the length, so it
/// needs no second repository, and a copy in a folder gives the same vectors.
const DEFAULT_EXPORT: [(&str, &str); 2] =
    [("_name_or_path", "sentence-transformers/all-MiniLM-L6-v2"), ("transformers_version", "4.29.2")];
const DEFAULT_EXPORT_LENGTH: usize = 256;

pub(super) struct Files<'a> {
    pub(super) source: &'a ModelSource,
    makers: Option<ModelSource>,
    /// `config.json`.
    pub(super) model: Config,
    pub(super) modules: Config,
    /// Each step's class name and folder.
    pub(super) steps: Vec<(String, String)>,
    /// `config_sentence_transformers.json`.
    pub(super) usage: Config,
    is_plain: bool,
}

impl<'a> Files<'a> {
    pub(super) fn load(source: &'a ModelSource) -> Result<Self, ConfigError> {
        let model = Config::load(source, "config.json")?;
        let is_whole = source.find(MODULES)?.is_some() || is_default_export(&model);
        let makers = if is_whole { None } else { makers_of(source, &model)? };
        let modules = own_or_makers(source, makers.as_ref(), MODULES)?;
        let usage = own_or_makers(source, makers.as_ref(), "config_sentence_transformers.json")?;
        Ok(Self { source, makers, model, steps: steps(&modules)?, modules, usage, is_plain: false })
    }

    /// As transformers reads a model, without sentence-transformers' files.
    pub(super) fn of_transformers(source: &'a ModelSource) -> Result<Self, ConfigError> {
        let (model, modules, usage) =
            (Config::load(source, "config.json")?, Config::absent(MODULES), Config::absent(""));
        Ok(Self { source, makers: None, model, steps: Vec::new(), modules, usage, is_plain: true })
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<PathBuf>, ConfigError> {
        match (self.source.find(name)?, &self.makers) {
            (None, Some(makers)) => Ok(makers.find(name)?),
            (own, _) => Ok(own),
        }
    }

    pub(super) fn get(&self, name: &str) -> Result<Config, ConfigError> {
        own_or_makers(self.source, self.makers.as_ref(), name)
    }

    /// The folder of the step of this class.
    pub(super) fn step(&self, class: &str) -> Option<&str> {
        self.steps.iter().find(|step| step.0 == class).map(|step| if step.1.is_empty() { "." } else { &*step.1 })
    }

    /// `sentence_bert_config.json`, wherever it is and whatever it is called.
    pub(super) fn transformer(&self) -> Result<Config, ConfigError> {
        if self.is_plain {
            return Ok(Config::absent(""));
        }
        let step = self.step("Transformer");
        let folder = step.unwrap_or(".");
        let named = |architecture: &str| self.get(&format!("{folder}/sentence_{architecture}_config.json"));
        let mut config = named(ARCHITECTURES[0])?;
        for architecture in &ARCHITECTURES[1..] {
            if step.is_some() && !config.exists() {
                config = named(architecture)?;
            }
        }
        Ok(config)
    }

    /// The maximum length that the model's files state.
    pub(super) fn length(
        &self,
        transformer: &Config,
        settings: &Config,
    ) -> Result<Option<(usize, Origin)>, ConfigError> {
        let in_transformer = ["processor_kwargs/model_max_length", "tokenizer_args/model_max_length", "max_seq_length"];
        for key in in_transformer {
            if let Some(length) = stated_length(transformer, key)? {
                return Ok(Some(length));
            }
        }
        if is_default_export(&self.model) && !self.modules.exists() {
            return Ok(Some((DEFAULT_EXPORT_LENGTH, Origin::Makers)));
        }
        match &self.makers {
            Some(makers) => stated_length(&of_makers(makers, "tokenizer_config.json")?, "model_max_length"),
            None => stated_length(settings, "model_max_length"),
        }
    }

    /// The model's class in transformers, such as `BertForSequenceClassification`.
    pub(super) fn architecture(&self) -> &str {
        self.model.get("architectures/0").and_then(Value::as_str).unwrap_or_default()
    }
}

/// sentence-transformers' files for this model, by name.
pub(crate) fn companions(source: &ModelSource) -> Result<Companions, ConfigError> {
    let files = Files::load(source)?;
    let folders = files.steps.iter().filter(|step| ["Pooling", "Dense"].contains(&&*step.0) && !step.1.is_empty());
    let in_folders = folders.flat_map(|(class, folder)| {
        ["config.json", "model.safetensors"][..if class == "Dense" { 2 } else { 1 }]
            .iter()
            .map(move |name| format!("{folder}/{name}"))
    });
    let names = FOR_VECTORS.into_iter().map(str::to_owned).chain(in_folders);
    names.filter_map(|name| files.find(&name).map(|path| path.map(|path| (name, path))).transpose()).collect()
}

fn is_default_export(model: &Config) -> bool {
    DEFAULT_EXPORT.iter().all(|(key, value)| model.get(key).is_some_and(|found| found == value))
}

fn own_or_makers(source: &ModelSource, makers: Option<&ModelSource>, name: &str) -> Result<Config, ConfigError> {
    match (Config::load(source, name)?, makers) {
        (own, Some(makers)) if !own.exists() => of_makers(makers, name),
        (own, _) => Ok(own),
    }
}

fn of_makers(makers: &ModelSource, name: &str) -> Result<Config, ConfigError> {
    let mut config = Config::load(makers, name)?;
    if let (Origin::File(file), Some(repository)) = (&mut config.origin, makers.repository()) {
        *file = format!("hf:{repository}/{file}");
    }
    Ok(config)
}

/// The sentence-transformers model that this repository converts.
fn makers_of(source: &ModelSource, model: &Config) -> Result<Option<ModelSource>, ConfigError> {
    let Some(repository) = source.repository() else { return Ok(None) };
    // A fine-tuned model names its base in the same places, but only a conversion keeps the name.
    let name = |repository: &str| repository.split_once('/').map(|(_, name)| name.to_lowercase().replace("-onnx", ""));
    let is_original = |other: &&str| *other != repository && name(other) == name(repository);
    if let Some(original) = model.get("_name_or_path").and_then(Value::as_str).filter(is_original) {
        return Ok(source.in_repository(original, MODULES)?);
    }
    let card = source.find("README.md")?.and_then(|path| read_text(&path).ok()).unwrap_or_default();
    match base_model(&card).filter(is_original) {
        Some(original) => Ok(source.in_repository(original, MODULES)?),
        None => Ok(None),
    }
}

/// The first `base_model` in the head of a model card.
fn base_model(card: &str) -> Option<&str> {
    let head = card.strip_prefix("---")?.split_once("\n---")?.0;
    let mut words = head.split_once("\nbase_model:")?.1.split(|c: char| c.is_whitespace() || "\"'[],".contains(c));
    words.find(|word| !["", "-"].contains(word))
}

fn stated_length(config: &Config, key: &str) -> Result<Option<(usize, Origin)>, ConfigError> {
    // An enormous value means that the length is not known.
    Ok(config.count(key)?.filter(|&length| length < i32::MAX as usize).map(|length| (length, config.origin.clone())))
}

fn steps(modules: &Config) -> Result<Vec<(String, String)>, ConfigError> {
    if !modules.exists() {
        return Ok(Vec::new());
    }
    let step = |step: &Value| Some((step["type"].as_str()?.rsplit('.').next()?.into(), step["path"].as_str()?.into()));
    let steps = modules.root.as_array().and_then(|list| list.iter().map(step).collect());
    steps.ok_or_else(|| modules.invalid("expected a list of steps, each with a `type` and a `path`"))
}
