//! A checkpoint's tensors, checked against its configuration.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use axlane_ir::Program;
use axlane_tensor::{Constant, DType, safetensors};

use crate::{
    Config,
    error::{Error, Result},
    files::{Fields, Files},
    gguf::{self, names},
    layers::{self, Modules},
};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
pub(crate) const EMBEDDINGS: &str = "model.embed_tokens.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

/// Tensors by name.
pub(crate) type Weights = BTreeMap<String, Constant>;

/// A model's configuration and weights, from a folder or a GGUF file.
pub(crate) struct Checkpoint {
    pub(crate) config: Config,
    /// All that the model reads, with transformers' names and order of rows. A tied head is absent.
    pub(crate) weights: Weights,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Safetensors,
    Gguf,
}

impl Checkpoint {
    pub(crate) fn from_folder(files: &Files<'_>, mut config: Config) -> Result<Self> {
        let (listing, shards) = locate(files)?;
        let mut stored = Weights::new();
        for shard in &shards {
            let file = safetensors::File::open(shard)?;
            file.hold(axlane_tensor::files::protect(shard));
            // Older checkpoints stored the rotary frequencies, which follow from the configuration.
            for name in file.names().into_iter().filter(|name| !name.ends_with("rotary_emb.inv_freq")) {
                if stored.insert(name.clone(), file.tensor(&name)?).is_some() {
                    return Err(Error::file(shard, format!("holds {name:?}, and so does another shard")));
                }
            }
        }
        if config.tied_head
            && let Some(head) = stored.remove(HEAD)
            && *stored.entry(EMBEDDINGS.to_owned()).or_insert_with(|| head.clone()) != head
        {
            // transformers, too, leaves a head untied if it was saved with values of its own.
            config.tied_head = false;
            stored.insert(HEAD.to_owned(), head);
        }
        Self::new(config, stored, Format::Safetensors).map_err(|problem| Error::file(listing, problem))
    }

    pub(crate) fn from_gguf(file: &axlane_gguf::File) -> Result<Self> {
        let stored = file.tensors().iter().filter(|(name, _)| name != names::ROPE_DIVISORS).cloned().collect();
        Self::new(gguf::config(file)?, stored, Format::Gguf).map_err(|problem| Error::file(file.path(), problem))
    }

    /// Writes the model once, to see what it reads. A tensor that is left over would be a part that we silently skip.
    fn new(config: Config, mut stored: Weights, format: Format) -> layers::Result<Self> {
        let mut weights = Weights::new();
        Modules::write(&config, &|model| model.write_logits(), &mut |name, shape| {
            let weight = format.take(&mut stored, &config, name, shape)?;
            weights.insert(name.to_owned(), weight.clone());
            Ok(weight)
        })?;
        match stored.keys().next() {
            Some(name) => Err(axlane_ir::Error::new(format!(
                "holds {name:?}, which the model that {} describes does not have",
                format.settings()
            ))),
            None => Ok(Self { config, weights }),
        }
    }

    pub(crate) fn program(&self, write: layers::Writer<'_>) -> layers::Result<Program> {
        Modules::write(&self.config, write, &mut |name, _| Ok(self.weights[name].clone()))
    }
}

impl Format {
    fn settings(self) -> &'static str {
        if self == Self::Gguf { "its metadata" } else { "config.json" }
    }

    /// The stored tensor that transformers calls `name`.
    fn take(self, stored: &mut Weights, config: &Config, name: &str, shape: &[usize]) -> layers::Result<Constant> {
        let refuse = |problem: String| Err(axlane_ir::Error::new(problem));
        let own = if self == Self::Gguf { names::tensor(name) } else { name.to_owned() };
        let Some(tensor) = stored.remove(&own) else { return refuse(format!("has no tensor {own:?}")) };
        if !matches!(tensor.dtype(), DType::F32 | DType::F16 | DType::BF16) {
            return refuse(format!("holds {own:?} as {}; expected f32, f16 or bf16", tensor.dtype()));
        }
        if tensor.shape() != shape {
            return refuse(format!(
                "{own:?} has the shape {:?}, but {} implies {shape:?}",
                tensor.shape(),
                self.settings()
            ));
        }
        let places = if self == Self::Gguf { names::row_places(config, name, shape[0]) } else { None };
        let Some(places) = places else { return Ok(tensor) };
        // A bias has rows of one value.
        let ordered = tensor.reshaped(&[shape[0], tensor.element_count() / shape[0]])?.with_rows_in(&places);
        tensor.stored_bytes().release();
        Ok(ordered.reshaped(shape)?)
    }
}

/// The file that lists the tensors, and the files that hold them.
fn locate(files: &Files<'_>) -> Result<(PathBuf, Vec<PathBuf>)> {
    if let Some(single) = files.find(SINGLE)? {
        return Ok((single.clone(), vec![single]));
    }
    let path = files.find(INDEX)?.ok_or_else(|| files.lacks(&format!("{SINGLE} or {INDEX}")))?;
    let index = Fields::read(&path)?;
    let places: Option<BTreeMap<String, String>> = index.get("weight_map", "a file name for each tensor")?;
    let places = places.ok_or_else(|| index.refuse("weight_map", "expected a file name for each tensor"))?;
    let shard = |name: String| {
        let is_inside = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || name.contains(char::is_control) {
            return Err(Error::file(&path, format!("{name:?} is not a file name inside the model's folder")));
        }
        files.require(&name)
    };
    let shards = BTreeSet::from_iter(places.into_values()).into_iter().map(shard).collect::<Result<_>>()?;
    Ok((path, shards))
}
