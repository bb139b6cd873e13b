//! A loaded checkpoint, and its three programs.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use axlane_ir::{Builder, Program};
use axlane_train::Adapter;

use crate::{
    Config, Finder, Tokenizer,
    error::{Error, Result},
    files::{Fields, Files},
    layers::{self, Modules},
    weights::{self, Weights},
};

/// A language model: its configuration, weights and tokenizer. Weights stay in their mapped files, and clones share them.
///
/// In its programs, banks have their checkpoint names, such as `model.layers.0.self_attn.q_proj.weight`, and their stored
/// element types; arithmetic is `f32`. Each projection is one contraction, in a node named after its module, such as
/// `model.layers.0.self_attn.q_proj`. The residual stream is the value `model.embed_tokens` before the first layer,
/// and `model.layers.N` after each.
///
/// A LoRA adapter that lies among the model's files is a part of it, as in transformers, and so of its programs.
#[derive(Clone)]
pub struct Model {
    config: Config,
    weights: Arc<Weights>,
    tokenizer: Tokenizer,
    /// `generation_config.json`, or else `config.json`, where older models have those keys.
    pub(crate) generation: Arc<Fields>,
    adapter: Option<Adapter>,
    adapter_folder: Option<PathBuf>,
}

impl Model {
    /// Loads a folder of `config.json`, `tokenizer.json` and safetensors, single or sharded.
    pub fn open(folder: &Path) -> Result<Self> {
        if !folder.metadata().map_err(|cause| Error::file(folder, cause))?.is_dir() {
            return Err(Error::file(folder, "expected a folder of config.json, safetensors and tokenizer.json"));
        }
        Self::fetch(&folder.display().to_string(), &|name| Ok(Some(folder.join(name)).filter(|path| path.is_file())))
    }

    /// Loads the files that `finder` gives. It is asked for weights last, once all else is known to be usable.
    ///
    /// Errors call the model `name`.
    pub fn fetch(name: &str, finder: &Finder<'_>) -> Result<Self> {
        let files = Files { model: name, finder };
        let fields = Arc::new(Fields::read(&files.require("config.json")?)?);
        let config = Config::parse(&fields)?;
        let generation = match files.find("generation_config.json")? {
            Some(path) => Fields::read(&path)?.into(),
            None => fields.clone(),
        };
        let tokenizer = Tokenizer::load(&files, &fields, &generation, config.vocab_size)?;
        let mut adapter_folder = None;
        if files.find(Adapter::CONFIG_FILE)?.is_some() {
            adapter_folder = files.require(Adapter::WEIGHTS_FILE)?.parent().map(Path::to_owned);
        }
        let adapter = adapter_folder.as_ref().map(Adapter::load).transpose()?;
        let weights = weights::load(&files, &config)?.into();
        Ok(Self { config, weights, tokenizer, generation, adapter, adapter_folder })
    }

    /// The model with this adapter in place of any that came with it.
    #[must_use]
    pub fn with_adapter(self, adapter: impl Into<Option<Adapter>>) -> Self {
        Self { adapter: adapter.into(), adapter_folder: None, ..self }
    }

    /// The adapter that its programs apply.
    pub fn adapter(&self) -> Option<&Adapter> {
        self.adapter.as_ref()
    }

    /// Where that adapter lies, if it came with the model.
    pub fn adapter_folder(&self) -> Option<&Path> {
        self.adapter_folder.as_deref()
    }

    /// The model's sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Its tokenizer and chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The size of the weights as they are stored.
    pub fn weight_bytes(&self) -> usize {
        self.weights.values().map(|tensor| tensor.bytes().len()).sum()
    }

    /// From `tokens: i64[batch, time]` to `logits: f32[batch, time, vocab]`.
    pub fn logits_program(&self) -> Result<Program> {
        self.program(|model| model.write_logits())
    }

    /// From `tokens` and `targets`, both `i64[batch, time]`, to the scalar `loss`: the sum of the cross-entropies.
    ///
    /// A target is the token that should follow the one in its place, so the caller shifts them. A negative one is
    /// ignored. Pad sequences at their ends, where no earlier token sees the padding. The logits are never all held.
    pub fn loss_program(&self) -> Result<Program> {
        self.program(|model| model.write_loss())
    }

    /// From `tokens: i64[batch, time]` at `positions: i64[time]` to the last one's `logits: f32[batch, 1, vocab]`.
    ///
    /// For each layer `N` there are two more inputs, `past.N.keys` and `past.N.values`, of type
    /// `f32[batch, group, slot, dim]`, with a slot for each position. They come back, with the new tokens' written in, as
    /// the outputs `present.N.keys` and `present.N.values`, which precede `logits`. Later slots are masked.
    pub fn step_program(&self) -> Result<Program> {
        self.program(|model| model.write_step())
    }

    fn program(&self, write: fn(&Modules<'_>) -> layers::Result<()>) -> Result<Program> {
        let b = Builder::new();
        write(&Modules { b: &b, config: &self.config, weights: &self.weights })?;
        let program = b.finish();
        Ok(match &self.adapter {
            Some(adapter) => adapter.attach(&program)?,
            None => program,
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("config", &self.config).finish_non_exhaustive()
    }
}
