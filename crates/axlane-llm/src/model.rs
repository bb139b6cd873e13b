//! A loaded checkpoint, and its three programs.

use std::{
    cell::RefCell,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use axlane_ir::{Builder, Op, Program};
use axlane_models::{Checkpoint, Config, FAMILIES, Fields, Files, Finder, Head, Purpose};
use axlane_tensor::{Constant, DType, Encoding, SharedBytes};
use axlane_train::Adapter;

use crate::{
    Tokenizer,
    error::{Error, Result},
    gguf,
};

/// A decoder with its tokenizer. Its weights stay in their files, and clones share them.
///
/// In its programs, banks have their checkpoint names, such as `model.layers.0.self_attn.q_proj.weight`, and their stored
/// element types or, from a GGUF file, encodings; arithmetic is `f32`.
/// Each of transformers' modules, such as `model.layers.0.self_attn.q_proj`, is a [module](Program::node) of the
/// program. The residual stream is the value `model.embed_tokens` before the first layer, and `model.layers.N` after each.
///
/// A LoRA adapter that lies among the model's files is a part of it, as in transformers, and so of its programs.
#[derive(Clone)]
pub struct Model {
    /// It has no weights if there is a `saved` program.
    checkpoint: Arc<Checkpoint>,
    saved: Option<Arc<Program>>,
    tokenizer: Tokenizer,
    /// `generation_config.json`, or else `config.json`, where older models have those keys.
    pub(crate) generation: Arc<Fields>,
    files: Vec<(String, PathBuf)>,
}

impl Model {
    /// Loads a folder of `config.json`, `tokenizer.json` and safetensors, or a GGUF file. Either may be in shards.
    pub fn open(path: &Path) -> Result<Self> {
        if path.metadata().map_err(|cause| Error::file(path, cause))?.is_dir() {
            return Self::fetch(&path.display().to_string(), &|name| {
                Ok(Some(path.join(name)).filter(|path| path.is_file()))
            });
        }
        Self::from_gguf(&axlane_models::gguf::open(SharedBytes::from_file(path)?, path)?)
    }

    /// The model in a GGUF file, with the file's tokenizer, chat template and sampling settings.
    pub fn from_gguf(file: &axlane_gguf::File) -> Result<Self> {
        Self::with_tokenizer_of(file, Checkpoint::from_gguf(file)?)
    }

    fn with_tokenizer_of(file: &axlane_gguf::File, checkpoint: Checkpoint) -> Result<Self> {
        let tokenizer = Tokenizer::from_gguf_for(file, config_of(&checkpoint)?.vocab_size)?;
        let (checkpoint, generation) = (checkpoint.into(), gguf::generation(file).into());
        Ok(Self { checkpoint, saved: None, tokenizer, generation, files: Vec::new() })
    }

    /// Loads the files that `finder` gives. It is asked for weights last, once all else is known to be usable.
    ///
    /// Errors call the model `name`.
    pub fn fetch(name: &str, finder: &Finder<'_>) -> Result<Self> {
        let model = Self::describe(name, finder)?;
        Ok(Self {
            checkpoint: Checkpoint::clone(&model.checkpoint).with_files(&Files::new(name, finder))?.into(),
            ..model
        })
    }

    fn describe(name: &str, finder: &Finder<'_>) -> Result<Self> {
        let read = RefCell::new(Vec::new());
        let noting = |name: &str| {
            finder(name).inspect(|path| read.borrow_mut().extend(path.clone().map(|x| (name.to_owned(), x))))
        };
        let files = Files::new(name, &noting);
        let fields = Fields::read(&files.require("config.json")?)?;
        let checkpoint = Checkpoint::describe(FAMILIES, fields.clone())?;
        let vocab_size = config_of(&checkpoint)?.vocab_size;
        let generation =
            files.find("generation_config.json")?.map_or(Ok(fields.clone()), |path| Fields::read(&path))?;
        let tokenizer = Tokenizer::load(&files, &fields, &generation, vocab_size)?;
        let mut files = read.take();
        files.sort();
        files.dedup();
        Ok(Self { checkpoint: checkpoint.into(), saved: None, tokenizer, generation: generation.into(), files })
    }

    /// A program from `input_ids` and `attention_mask` to `logits`, such as an edited one, with the tokenizer and the
    /// settings that `finder` gives.
    ///
    /// An edit may mix tokens in any way, so such a model has no cache: it reads the whole text for each token.
    pub fn of_program(program: Program, name: &str, finder: &Finder<'_>) -> Result<Self> {
        Ok(Self { saved: Some(program.into()), ..Self::describe(name, finder)? })
    }

    /// The same, with the tokenizer and the settings in a GGUF file.
    pub fn of_program_from_gguf(program: Program, file: &axlane_gguf::File) -> Result<Self> {
        let described = Checkpoint::describe(FAMILIES, axlane_models::gguf::settings(file)?)?;
        Ok(Self { saved: Some(program.into()), ..Self::with_tokenizer_of(file, described)? })
    }

    /// The model with this adapter in place of any that came with it.
    #[must_use]
    pub fn with_adapter(self, adapter: impl Into<Option<Adapter>>) -> Self {
        Self { checkpoint: Checkpoint::clone(&self.checkpoint).with_adapter(adapter).into(), ..self }
    }

    /// The adapter that its programs apply.
    pub fn adapter(&self) -> Option<&Adapter> {
        self.checkpoint.adapter()
    }

    /// Where that adapter lies, if it came with the model.
    pub fn adapter_folder(&self) -> Option<&Path> {
        self.checkpoint.adapter_folder()
    }

    /// Its settings and weights.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The files of its tokenizer and settings, by name.
    pub fn files(&self) -> &[(String, PathBuf)] {
        &self.files
    }

    /// The model's sizes.
    pub fn config(&self) -> &Config {
        self.checkpoint.config().expect("it was found to be a decoder")
    }

    /// Its tokenizer and chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The size of the weights as they are stored.
    pub fn weight_bytes(&self) -> usize {
        self.checkpoint.weights().map(|(_, tensor)| tensor.stored_bytes().len()).sum()
    }

    /// From `tokens: i64[batch, time]` to `logits: f32[batch, time, vocab]`.
    pub fn logits_program(&self) -> Result<Program> {
        Ok(self.weighted()?.program_for(Purpose::Logits)?)
    }

    /// From `tokens` and `targets`, both `i64[batch, time]`, to the scalar `loss`: the sum of the cross-entropies.
    ///
    /// A target is the token that should follow the one in its place, so the caller shifts them. A negative one is
    /// ignored. Pad sequences at their ends, where no earlier token sees the padding. The logits are never all held.
    pub fn loss_program(&self) -> Result<Program> {
        Ok(self.weighted()?.program_for(Purpose::Loss)?)
    }

    /// From `tokens: i64[batch, time]` at `positions: i64[time]` to the last one's `logits: f32[batch, 1, vocab]`.
    ///
    /// For each layer `N` there are two more inputs, `past.N.keys` and `past.N.values`, of type
    /// `f32[batch, group, slot, dim]`, with a slot for each position. They come back, with the new tokens' written in, as
    /// the outputs `present.N.keys` and `present.N.values`, which precede `logits`. Later slots are masked.
    ///
    /// A quantised model's cache is `f16`. Layers with a sliding window count their slots apart from the others, and may
    /// have as few as the window and the tokens of a step, less one: position `p` then takes slot `p` modulo their number.
    ///
    /// If the rotary frequencies depend on the length of the text, that is one more input, `length: i64[]`.
    pub fn step_program(&self) -> Result<Program> {
        self.cached_program(Purpose::Step, true)
    }

    /// What an engine runs.
    pub(crate) fn engine_program(&self, may_round: bool) -> Result<Program> {
        self.cached_program(Purpose::Batch, may_round)
    }

    fn cached_program(&self, purpose: fn(DType) -> Purpose, may_round: bool) -> Result<Program> {
        let is_quantized = |(_, weight): (_, &Constant)| weight.encoding().is_some_and(Encoding::is_quantized);
        let cache = if may_round && self.checkpoint.weights().any(is_quantized) { DType::F16 } else { DType::F32 };
        let Some(saved) = &self.saved else { return Ok(self.checkpoint.program_for(purpose(cache))?) };
        let program = self.adapter().map_or_else(|| Ok(Program::clone(saved)), |adapter| adapter.attach(saved))?;
        let b = Builder::continuing(&program);
        let logits = b.with_axes(b.value("logits")?, &["batch", "time", "vocab"])?;
        let last = Op::Slice { axis: 1, start: b.size(logits, "time")? - 1, length: 1.into(), step: 1 };
        b.output("logits", b.apply(last, &[logits])?[0])?;
        Ok(b.finish())
    }

    pub(crate) fn weighted(&self) -> Result<&Checkpoint> {
        let problem = "a saved program can only generate; name the checkpoint that it came from";
        self.saved.is_none().then_some(&*self.checkpoint).ok_or_else(|| Error::Request(problem.into()))
    }
}

fn config_of(checkpoint: &Checkpoint) -> Result<&Config> {
    let config = checkpoint.config().filter(|_| checkpoint.head() == Head::NextToken);
    Ok(config
        .ok_or_else(|| checkpoint.settings().refuse("architectures", "expected a decoder that continues a text"))?)
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("config", self.config()).finish_non_exhaustive()
    }
}
