//! A loaded checkpoint, and its three programs.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use axlane_ir::Program;
use axlane_tensor::{Constant, DType, Encoding, SharedBytes};
use axlane_train::Adapter;

use crate::{
    Config, Finder, Tokenizer,
    checkpoint::Checkpoint,
    error::{Error, Result},
    files::{Fields, Files},
    gguf, layers,
};

/// A language model: its configuration, weights and tokenizer. Weights stay in their mapped files, and clones share them.
///
/// In its programs, banks have their checkpoint names, such as `model.layers.0.self_attn.q_proj.weight`, and their stored
/// element types or, from a GGUF file, encodings; arithmetic is `f32`.
/// Each projection is one contraction, in a node named after its module, such as
/// `model.layers.0.self_attn.q_proj`. The residual stream is the value `model.embed_tokens` before the first layer,
/// and `model.layers.N` after each.
///
/// A LoRA adapter that lies among the model's files is a part of it, as in transformers, and so of its programs.
#[derive(Clone)]
pub struct Model {
    pub(crate) checkpoint: Arc<Checkpoint>,
    tokenizer: Tokenizer,
    /// `generation_config.json`, or else `config.json`, where older models have those keys.
    pub(crate) generation: Arc<Fields>,
    adapter: Option<Adapter>,
    adapter_folder: Option<PathBuf>,
    /// The GGUF file that it came from, if any.
    pub(crate) gguf_path: Option<PathBuf>,
}

impl Model {
    /// Loads a folder of `config.json`, `tokenizer.json` and safetensors, or a GGUF file. Either may be in shards.
    pub fn open(path: &Path) -> Result<Self> {
        if path.metadata().map_err(|cause| Error::file(path, cause))?.is_dir() {
            return Self::fetch(&path.display().to_string(), &|name| {
                Ok(Some(path.join(name)).filter(|path| path.is_file()))
            });
        }
        let bytes = SharedBytes::from_file(path)?;
        if !axlane_gguf::is_gguf(path, &bytes) {
            return Err(Error::file(
                path,
                "expected a folder of config.json, safetensors and tokenizer.json, or a GGUF file",
            ));
        }
        Self::from_gguf(&axlane_gguf::File::from_bytes(bytes, path)?)
    }

    /// The model in a GGUF file, with the file's tokenizer, chat template and sampling settings.
    pub fn from_gguf(file: &axlane_gguf::File) -> Result<Self> {
        let checkpoint = Arc::new(Checkpoint::from_gguf(file)?);
        let tokenizer = Tokenizer::from_gguf_for(file, checkpoint.config.vocab_size)?;
        Ok(Self {
            checkpoint,
            tokenizer,
            generation: gguf::generation(file).into(),
            adapter: None,
            adapter_folder: None,
            gguf_path: Some(file.path().to_owned()),
        })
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
        let checkpoint = Checkpoint::from_folder(&files, config)?.into();
        Ok(Self { checkpoint, tokenizer, generation, adapter, adapter_folder, gguf_path: None })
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
        &self.checkpoint.config
    }

    /// Its tokenizer and chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The size of the weights as they are stored.
    pub fn weight_bytes(&self) -> usize {
        self.checkpoint.weights.values().map(|tensor| tensor.stored_bytes().len()).sum()
    }

    /// From `tokens: i64[batch, time]` to `logits: f32[batch, time, vocab]`.
    pub fn logits_program(&self) -> Result<Program> {
        self.program(&|model| model.write_logits())
    }

    /// From `tokens` and `targets`, both `i64[batch, time]`, to the scalar `loss`: the sum of the cross-entropies.
    ///
    /// A target is the token that should follow the one in its place, so the caller shifts them. A negative one is
    /// ignored. Pad sequences at their ends, where no earlier token sees the padding. The logits are never all held.
    pub fn loss_program(&self) -> Result<Program> {
        self.program(&|model| model.write_loss())
    }

    /// From `tokens: i64[batch, time]` at `positions: i64[time]` to the last one's `logits: f32[batch, 1, vocab]`.
    ///
    /// For each layer `N` there are two more inputs, `past.N.keys` and `past.N.values`, of type
    /// `f32[batch, group, slot, dim]`, with a slot for each position. They come back, with the new tokens' written in, as
    /// the outputs `present.N.keys` and `present.N.values`, which precede `logits`. Later slots are masked.
    ///
    /// A quantised model's cache is `f16`. Layers with a sliding window count their slots apart from the others, and may
    /// have as few as the window and the tokens of a step, less one: position `p` then takes slot `p` modulo their number.
    pub fn step_program(&self) -> Result<Program> {
        let is_quantized = |weight: &Constant| weight.encoding().is_some_and(Encoding::is_quantized);
        self.step_program_with(if self.checkpoint.weights.values().any(is_quantized) { DType::F16 } else { DType::F32 })
    }

    pub(crate) fn step_program_with(&self, cache: DType) -> Result<Program> {
        self.program(&|model| model.write_step(cache))
    }

    fn program(&self, write: layers::Writer<'_>) -> Result<Program> {
        let program = self.checkpoint.program(write)?;
        Ok(match &self.adapter {
            Some(adapter) => adapter.attach(&program)?,
            None => program,
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("config", self.config()).finish_non_exhaustive()
    }
}
