//! Adapters in the folder format of Hugging Face's PEFT.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs, io,
    path::Path,
};

use axlane_ir::{Constant, DType};
use axlane_tensor::{
    Tensor,
    files::{Output, Staged},
    safetensors,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value, json};

use super::{Adapter, Layer, bank_names, targets_for};
use crate::{Error, error::Result};

/// Starts the name of every tensor.
const PREFIX: &str = "base_model.model.";

/// The note in the file of weights that holds the names of the classes, as a JSON list.
const LABELS: &str = "axlane.labels";

/// Settings that are honoured, or that do not change what a trained adapter computes. Any other must be switched off,
/// so that a variant which PEFT adds later is refused too.
const UNDERSTOOD: &[&str] = &[
    "alpha_pattern",
    "auto_mapping",
    "base_model_name_or_path",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_alpha",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
];

#[derive(Deserialize)]
struct Config {
    #[serde(default = "peft_default")]
    r: f64,
    #[serde(default = "peft_default")]
    lora_alpha: f64,
    use_rslora: Option<bool>,
    rank_pattern: Option<Patterns>,
    alpha_pattern: Option<Patterns>,
    base_model_name_or_path: Option<String>,
    task_type: Option<String>,
    modules_to_save: Option<Vec<String>>,
}

fn peft_default() -> f64 {
    8.0
}

/// Values for some modules, in the file's order: the first pattern that matches counts.
#[derive(Default)]
struct Patterns(Vec<(String, f64)>);

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Patterns {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number for each pattern")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> std::result::Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// Whether `(.*\.)?(pattern)$` matches the module. `None` for a pattern with more than letters, dots and a `^`.
fn pattern_matches(pattern: &str, module: &str) -> Option<bool> {
    let (body, mut wanted) = (pattern.strip_prefix('^'), Vec::new());
    let mut characters = body.unwrap_or(pattern).chars();
    while let Some(character) = characters.next() {
        wanted.push(match character {
            '.' => None,
            '\\' => Some(characters.next().filter(char::is_ascii_punctuation)?),
            _ => Some(Some(character).filter(|&other| !"^$*+?()[]{}|".contains(other))?),
        });
    }
    let mut rest = module.chars().rev();
    let ends_so = wanted.iter().rev().all(|wanted| rest.next().is_some_and(|found| wanted.is_none_or(|x| x == found)));
    Some(ends_so && rest.next().is_none_or(|before| before == '.' && body.is_none()))
}

fn look_up(setting: &str, patterns: Option<&Patterns>, module: &str, default: f64) -> Result<f64> {
    for (pattern, value) in patterns.iter().flat_map(|patterns| &patterns.0) {
        match pattern_matches(pattern, module) {
            Some(true) => return Ok(*value),
            Some(false) => {}
            None => bail!("{setting} has the regular expression {pattern:?}; only the ends of names are implemented"),
        }
    }
    Ok(default)
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

fn refuse_variants(settings: &Map<String, Value>) -> Result<()> {
    let kind = settings.get("peft_type").unwrap_or(&Value::Null);
    ensure!(kind == "LORA", "peft_type is {kind}, and only \"LORA\" is implemented");
    for (name, value) in settings {
        let is_plain = match name.as_str() {
            "peft_type" => true,
            "bias" => value == "none",
            // The others, such as PiSSA, train against changed base weights, which the adapter's files lack.
            "init_lora_weights" => {
                value == true || ["gaussian", "eva", "orthogonal", "nora"].iter().any(|x| value == x)
            }
            _ => UNDERSTOOD.contains(&name.as_str()),
        };
        let variant = if name == "use_dora" { " (DoRA)" } else { "" };
        ensure!(is_plain || is_off(value), "the setting {name} = {value}{variant} is not implemented");
    }
    Ok(())
}

/// The settings, and the targets if they alone choose the modules.
fn parse_config(text: &str) -> Result<(Config, Option<Vec<String>>)> {
    let invalid = |cause: serde_json::Error| Error::Invalid(cause.to_string());
    let settings: Map<String, Value> = serde_json::from_str(text).map_err(invalid)?;
    refuse_variants(&settings)?;
    let is_narrowed = ["exclude_modules", "layers_to_transform"].iter().any(|&x| !settings.get(x).is_none_or(is_off));
    let targets = settings.get("target_modules").and_then(|targets| Vec::deserialize(targets).ok());
    Ok((serde_json::from_str(text).map_err(invalid)?, targets.filter(|_| !is_narrowed)))
}

fn read_floats(file: &safetensors::File, name: &str) -> Result<Constant> {
    let tensor = file.tensor(name)?.to_tensor()?;
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    ensure!(dtype.is_float(), "expected {name:?} to hold floats, found {dtype}{shape:?}");
    let tensor =
        if dtype == DType::F32 { tensor } else { Tensor::from_f64(DType::F32, shape, &tensor.view().to_f64_vec())? };
    ensure!(tensor.as_slice::<f32>()?.iter().all(|value| value.is_finite()), "{name:?} holds a NaN or an infinity");
    Ok(tensor.into())
}

fn read_factor(file: &safetensors::File, name: &str) -> Result<Constant> {
    let (dtype, shape) = file.tensor(name).map(|tensor| (tensor.dtype(), tensor.shape().to_vec()))?;
    let is_matrix = dtype.is_float() && shape.len() == 2 && !shape.contains(&0);
    ensure!(is_matrix, "expected {name:?} to be a matrix of floats, found {dtype}{shape:?}");
    read_floats(file, name)
}

fn read_weights(file: &safetensors::File, config: Config, targets: Option<Vec<String>>) -> Result<Adapter> {
    let (mut layers, mut replaced) = (BTreeMap::new(), BTreeMap::new());
    for name in file.names() {
        let stem = name.strip_suffix(".lora_A.weight").or_else(|| name.strip_suffix(".lora_B.weight"));
        let Some(stem) = stem else {
            let is_saved = config.modules_to_save.iter().flatten().any(|module| name.contains(&format!("{module}.")));
            ensure!(
                is_saved && !name.contains(".lora_"),
                "it holds {name:?}, and only the lora_A and lora_B weights of linear layers and modules_to_save are implemented"
            );
            replaced.insert(name.strip_prefix(PREFIX).unwrap_or(&name).to_owned(), read_floats(file, &name)?);
            continue;
        };
        let module = stem.strip_prefix(PREFIX).unwrap_or(stem);
        if layers.contains_key(module) {
            continue;
        }
        let [down, up] = bank_names(stem).map(|name| read_factor(file, &name));
        let alpha = look_up("alpha_pattern", config.alpha_pattern.as_ref(), module, config.lora_alpha)?;
        let rank = look_up("rank_pattern", config.rank_pattern.as_ref(), module, config.r)?;
        let layer = Layer { down: down?, up: up?, alpha };
        let (a, b) = (layer.down.shape(), layer.up.shape());
        ensure!(
            a[0] as f64 == rank && b[1] == a[0],
            "{} gives {module:?} the rank {rank}, but its factors are {a:?} and {b:?}",
            Adapter::CONFIG_FILE
        );
        layers.insert(module.to_owned(), layer);
    }
    ensure!(!layers.is_empty() || !replaced.is_empty(), "it holds no tensors");
    let Ok(labels) = serde_json::from_str(file.metadata(LABELS).unwrap_or("[]")) else {
        bail!("expected its note {LABELS} to be a list of names")
    };
    Ok(Adapter {
        targets: targets_for(&layers, targets),
        layers,
        replaced,
        labels,
        rank_stabilized: config.use_rslora.unwrap_or(false),
        base_model: config.base_model_name_or_path,
        task: config.task_type,
    })
}

/// PEFT declares alpha an integer.
fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 1e15 { json!(value as i64) } else { json!(value) }
}

impl Adapter {
    /// The file of an adapter's folder that holds its settings.
    pub const CONFIG_FILE: &str = "adapter_config.json";
    /// The file of an adapter's folder that holds its factors.
    pub const WEIGHTS_FILE: &str = "adapter_model.safetensors";

    /// Reads a folder that [`save`](Self::save) or PEFT's `save_pretrained` wrote.
    ///
    /// `use_rslora` and `modules_to_save` are honoured, and so are `rank_pattern` and `alpha_pattern` whose keys are ends of names. A variant
    /// that computes something else, such as DoRA, is refused by name.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::load_from(folder.as_ref())
    }

    fn load_from(folder: &Path) -> Result<Self> {
        let (config_path, weights_path) = (folder.join(Self::CONFIG_FILE), folder.join(Self::WEIGHTS_FILE));
        if !config_path.exists() && folder.join("config.json").exists() {
            return Err(Error::in_file(folder, "it holds a whole model, and no adapter; name it as the model"));
        }
        // Not protected as an input, since a run may replace the adapter in its model's own folder.
        let text = std::fs::read(&config_path).and_then(|bytes| axlane_files::text::decode(&bytes).map(String::from));
        let text = text.map_err(|cause| axlane_tensor::Error::Read { path: config_path.clone(), cause })?;
        let (config, targets) = parse_config(&text).map_err(|problem| Error::in_file(&config_path, problem))?;
        if !weights_path.exists() && folder.join("adapter_model.bin").exists() {
            return Err(Error::in_file(folder, "adapter_model.bin is a pickle; save the adapter as safetensors"));
        }
        read_weights(&safetensors::File::open(&weights_path)?, config, targets).map_err(|error| match error {
            Error::Invalid(problem) => Error::in_file(&weights_path, problem),
            named => named,
        })
    }

    /// Writes PEFT's two files into a folder that is made if need be. Both are complete before either replaces an old one.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let staged = fs::create_dir_all(folder).and_then(|()| self.stage(folder));
        let saved = staged.and_then(|files| files.into_iter().try_for_each(Staged::commit));
        Ok(saved.map_err(|cause| axlane_tensor::Error::Write { path: folder.into(), cause })?)
    }

    /// The settings and the factors that [`save`](Self::save) writes, for the caller to commit with other files.
    pub fn stage(&self, folder: &Path) -> io::Result<[Staged; 2]> {
        let named = self.layers.iter().flat_map(|(module, layer)| {
            bank_names(&format!("{PREFIX}{module}")).into_iter().zip([&layer.down, &layer.up])
        });
        let named: Vec<_> = named.chain(self.replaced.iter().map(|(name, x)| (format!("{PREFIX}{name}"), x))).collect();
        let labels = json!(self.labels).to_string();
        let notes = &[("format", "pt"), (LABELS, &*labels)][..if self.labels.is_empty() { 1 } else { 2 }];
        let tensors: Vec<_> = named.iter().map(|(name, tensor)| (name.as_str(), *tensor)).collect();
        let (config, weights) =
            (Output::new(&folder.join(Self::CONFIG_FILE))?, Output::new(&folder.join(Self::WEIGHTS_FILE))?);
        Ok([
            config.stage(&|file| writeln!(file, "{:#}", self.config()))?,
            weights.stage(&|file| safetensors::write_sealed(file, &tensors, notes))?,
        ])
    }

    fn config(&self) -> Value {
        let usual = self.layers.values().next();
        let usual = |value: fn(&Layer) -> f64| usual.map_or_else(peft_default, value);
        let modules = self.replaced.keys().map(|name| name.rsplit_once('.').map_or(&**name, |parts| parts.0));
        // PEFT saves a classifier as one module, whatever it holds.
        let saved: BTreeSet<_> =
            modules.map(|name| if name.starts_with("classifier.") { "classifier" } else { name }).collect();
        let exceptions = |value: fn(&Layer) -> f64| -> Map<String, Value> {
            let escaped = |x: char| if x.is_ascii_punctuation() && x != '_' { format!("\\{x}") } else { x.to_string() };
            let entry = |(module, layer): (&String, &Layer)| {
                (format!("^{}", module.chars().map(escaped).collect::<String>()), number(value(layer)))
            };
            self.layers.iter().filter(|(_, layer)| value(layer) != usual(value)).map(entry).collect()
        };
        json!({
            "peft_type": "LORA",
            "task_type": self.task,
            "base_model_name_or_path": self.base_model,
            "target_modules": self.targets,
            "modules_to_save": Some(saved).filter(|saved| !saved.is_empty()),
            "r": number(usual(|layer| layer.rank() as f64)),
            "lora_alpha": number(usual(|layer| layer.alpha)),
            "rank_pattern": exceptions(|layer| layer.rank() as f64),
            "alpha_pattern": exceptions(|layer| layer.alpha),
            "use_rslora": self.rank_stabilized,
            "lora_dropout": 0.0,
            "bias": "none",
            "fan_in_fan_out": false,
            "init_lora_weights": true,
            "inference_mode": true,
        })
    }
}
