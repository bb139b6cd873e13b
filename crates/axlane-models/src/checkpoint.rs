//! A model's settings and tensors, checked against each other.

use std::{
    cell::RefCell,
    fmt,
    path::{Path, PathBuf},
};

use axlane_ir::{Builder, Program};
use axlane_tensor::{Constant, DType, SharedBytes};
use axlane_train::Adapter;
use serde_json::{Map, Value, json};

use crate::{
    Body, Config, FAMILIES, Family, Fields, Files, Head, Purpose, decoder,
    error::{Error, Result},
    gguf,
    layers::{self, Module, Source},
    store::{self, Weights},
};

/// Settings that change what any model computes, and the only value of each that is implemented.
const ONLY: [(&str, bool); 5] = [
    ("add_cross_attention", false),
    ("per_layer_config", false),
    ("quantization_config", false),
    ("rope_interleaved", false),
    ("is_encoder_decoder", false),
];

/// Buffers that older checkpoints stored, and that follow from the settings.
const BUFFERS: [&str; 3] = ["rotary_emb.inv_freq", "embeddings.position_ids", "embeddings.token_type_ids"];

/// The modules that a new classifier starts anew, or goes on training.
const CLASSIFIERS: [&str; 2] = ["classifier.", "pre_classifier."];

/// A model of some [`Family`], with one [`Head`]. Its weights stay in their files, and clones share them.
///
/// In its programs, banks have the names that transformers saves for that class, and their stored element types or
/// encodings; arithmetic is `f32`. Each of transformers' modules is a [module](Program::node) of the program.
///
/// A LoRA adapter that lies among the model's files is a part of it, as in transformers.
#[derive(Clone)]
pub struct Checkpoint {
    pub(crate) family: &'static Family,
    pub(crate) head: Head,
    /// As `config.json` has them.
    pub(crate) stated: Map<String, Value>,
    /// The same, as the family has prepared them.
    pub(crate) settings: Fields,
    /// Only a decoder has one.
    pub(crate) config: Option<Config>,
    /// All that the model reads, with transformers' names and order of rows. A tied head is absent.
    pub(crate) weights: Weights,
    /// What it does not read, but another head might.
    spare: Weights,
    /// The weights that [`as_classifier`](Self::as_classifier) made up.
    fresh: Vec<String>,
    /// The file that lists the tensors.
    pub(crate) listing: PathBuf,
    pub(crate) is_gguf: bool,
    pub(crate) adapter: Option<Adapter>,
    adapter_folder: Option<PathBuf>,
}

impl Checkpoint {
    /// Loads a folder of `config.json` and safetensors, or a GGUF file. Either may be in shards.
    pub fn open(path: &Path) -> Result<Self> {
        if path.metadata().map_err(|cause| Error::file(path, cause))?.is_dir() {
            return Self::fetch(&Files::in_folder(path));
        }
        Self::from_gguf(&gguf::open(SharedBytes::from_file(path)?, path)?)
    }

    /// Loads these files. The weights are asked for last, once the settings are known to be usable.
    pub fn fetch(files: &Files<'_>) -> Result<Self> {
        Self::fetch_among(FAMILIES, files)
    }

    /// As [`fetch`](Self::fetch), for a model of one of these families.
    pub fn fetch_among(families: &'static [Family], files: &Files<'_>) -> Result<Self> {
        Self::describe(families, Fields::read(&files.require("config.json")?)?)?.with_files(files)
    }

    /// The model in a GGUF file.
    pub fn from_gguf(file: &axlane_gguf::File) -> Result<Self> {
        let (settings, stored) = gguf::read(file)?;
        let empty = Self::describe(FAMILIES, settings)?;
        Self { is_gguf: true, listing: file.path().to_owned(), ..empty }.filled(stored, None)
    }

    /// The model that these settings describe, with no weights yet.
    pub fn describe(families: &'static [Family], mut settings: Fields) -> Result<Self> {
        let (family, stated) = (Family::find(families, &settings)?, settings.map.clone());
        let head = family.stated_head(&settings)?;
        let is_decoder = matches!(family.body, Body::Decoder(_));
        ONLY.into_iter().chain([("is_causal", is_decoder)]).try_for_each(|(key, only)| settings.only(key, only))?;
        (family.prepare)(&mut settings)?;
        let config = is_decoder.then(|| Config::read(&settings)).transpose()?;
        let (weights, spare, fresh, listing, is_gguf, adapter, adapter_folder) = Default::default();
        let empty = Self {
            family,
            head,
            stated,
            settings,
            config,
            weights,
            spare,
            fresh,
            listing,
            is_gguf,
            adapter,
            adapter_folder,
        };
        empty.shapes().map(|_| empty)
    }

    /// Reads the weights of a model that is only [described](Self::describe), and any adapter among its files.
    pub fn with_files(mut self, files: &Files<'_>) -> Result<Self> {
        let mut folder = None;
        if files.find(Adapter::CONFIG_FILE)?.is_some() {
            folder = files.require(Adapter::WEIGHTS_FILE)?.parent().map(Path::to_owned);
        }
        let adapter = folder.as_ref().map(Adapter::load).transpose()?;
        let (listing, stored) = store::read(files)?;
        // sentence-transformers has saved encoders without the head that their settings name.
        if self.head == Head::MaskedToken && !stored.keys().any(|name| name.starts_with(self.family.base)) {
            self.head = Head::Bare;
            self.set("architectures", json!([format!("{}Model", self.family.class)]));
        }
        let adapted = Self { listing, ..self }.filled(stored, None)?.adapted(adapter)?;
        Ok(Self { adapter_folder: folder, ..adapted })
    }

    /// The name and shape of each weight that the settings imply, in the order that the model reads them.
    pub fn shapes(&self) -> Result<Vec<(String, Vec<usize>)>> {
        let shapes = RefCell::new(Vec::new());
        let take = |name: &str, shape: &[usize]| {
            shapes.borrow_mut().push((name.to_owned(), shape.to_vec()));
            Ok(None)
        };
        self.write(Purpose::Standard, &Source { take: &take, has: &|_| false, is_gguf: false })?;
        Ok(shapes.into_inner())
    }

    /// Writes the model once, to see what it reads. With a `seed`, what a new head lacks is made up.
    fn filled(mut self, mut stored: Weights, seed: Option<u64>) -> Result<Self> {
        self.settle_tied_head(&mut stored);
        let (stored, weights, fresh) = (RefCell::new(stored), RefCell::new(Weights::new()), RefCell::new(Vec::new()));
        let take = |name: &str, shape: &[usize]| {
            let found =
                self.stored_names(name).into_iter().find_map(|own| Some((stored.borrow_mut().remove(&own)?, own)));
            let weight = match (found, seed) {
                (Some((tensor, own)), _) => self.checked(name, &own, tensor, shape)?,
                (None, Some(seed)) => {
                    fresh.borrow_mut().push(name.to_owned());
                    store::fresh(name, shape, seed)?
                }
                (None, None) => {
                    Err(Error::file(&self.listing, format!("has no tensor {:?}", self.stored_names(name)[0])))?
                }
            };
            weights.borrow_mut().insert(name.to_owned(), weight.clone());
            Ok(Some(weight))
        };
        let has = |name: &str| self.stored_names(name).iter().any(|own| stored.borrow().contains_key(own));
        self.write(Purpose::Standard, &Source { take: &take, has: &has, is_gguf: self.is_gguf })?;
        // A tensor that is left over would be a part that we silently skip.
        let may_be_left = |name: &str| BUFFERS.iter().chain(self.family.unused).any(|part| name.contains(part));
        let is_head = |name: &str| self.head == Head::Bare && name.starts_with(self.family.tied[0]);
        if let Some(name) = stored.borrow().keys().find(|name| !may_be_left(name) && !is_head(name)) {
            let problem =
                format!("holds {name:?}, which the model that {} describes does not have", self.settings_name());
            return Err(Error::file(&self.listing, problem));
        }
        Ok(Self { weights: weights.into_inner(), spare: stored.into_inner(), fresh: fresh.into_inner(), ..self })
    }

    fn settings_name(&self) -> &'static str {
        if self.is_gguf { "its metadata" } else { "config.json" }
    }

    /// What a file may call the weight `name`. Checkpoints have the base module's name, or lack it, whatever their class.
    fn stored_names(&self, name: &str) -> Vec<String> {
        if let Some(architecture) = self.family.gguf.filter(|_| self.is_gguf) {
            return vec![architecture.tensor_name(name)];
        }
        let base = format!("{}.", self.family.base);
        vec![name.to_owned(), name.strip_prefix(&base).map_or_else(|| base.clone() + name, str::to_owned)]
    }

    fn checked(&self, name: &str, own: &str, tensor: Constant, shape: &[usize]) -> Result<Constant> {
        let refuse = |problem: String| Err(Error::file(&self.listing, problem));
        if !matches!(tensor.dtype(), DType::F32 | DType::F16 | DType::BF16) {
            return refuse(format!("holds {own:?} as {}; expected f32, f16 or bf16", tensor.dtype()));
        } else if tensor.shape() != shape {
            return refuse(format!(
                "{own:?} has the shape {:?}, but {} implies {shape:?}",
                tensor.shape(),
                self.settings_name()
            ));
        }
        match self.family.gguf.zip(self.config.as_ref()).filter(|_| self.is_gguf) {
            Some((architecture, config)) => architecture.as_in_transformers(config, name, tensor),
            None => Ok(tensor),
        }
    }

    /// transformers, too, leaves a head untied if it was saved with values of its own.
    fn settle_tied_head(&mut self, stored: &mut Weights) {
        let (head, table) = self.tied_names();
        if !self.is_tied() || self.is_gguf {
            return;
        }
        let table = self.stored_names(&table).into_iter().find(|name| stored.contains_key(name)).unwrap_or(table);
        if let Some(own) = stored.remove(&head)
            && *stored.entry(table).or_insert_with(|| own.clone()) != own
        {
            self.set("tie_word_embeddings", false.into());
            stored.insert(head, own);
        }
    }

    /// The weights of the output layer and of the table that it may share.
    pub(crate) fn tied_names(&self) -> (String, String) {
        let [head, table] = self.family.tied;
        (format!("{head}.weight"), format!("{}.{table}.weight", self.family.base))
    }

    /// Whether its output layer has the weights of its table of embeddings.
    pub fn is_tied(&self) -> bool {
        self.settings.value("tie_word_embeddings").is_some_and(|is_tied| *is_tied == true)
    }

    pub(crate) fn set(&mut self, key: &str, value: Value) {
        self.settings.set(key, value.clone());
        self.stated.insert(key.to_owned(), value);
    }

    /// The same encoder with a head for these classes of a text. It keeps one that it has for them, and otherwise gets
    /// a new one, whose first values `seed` settles.
    pub fn as_classifier(&self, labels: &[String], seed: u64) -> Result<Self> {
        if !self.family.heads().contains(&Head::Sequence) {
            let kind = self.family.model_type;
            return Err(Error::Request(format!(
                "a classifier of texts needs an encoder such as BERT, and this is {kind}"
            )));
        } else if self.head == Head::Sequence && self.labels()? == labels {
            return Ok(self.clone());
        }
        let mut stored = self.spare.clone();
        stored.extend(self.weights.clone());
        stored.retain(|name, _| !name.starts_with(CLASSIFIERS[0]));
        let mut classifier = Self { head: Head::Sequence, ..self.clone() };
        classifier.set("architectures", json!([format!("{}{}", self.family.class, Head::Sequence.endings()[0])]));
        classifier
            .set("id2label", Map::from_iter((0..).zip(labels).map(|(id, name)| (format!("{id}"), json!(name)))).into());
        classifier
            .set("label2id", Map::from_iter((0..).zip(labels).map(|(id, name)| (name.clone(), json!(id)))).into());
        classifier
            .set("problem_type", if labels.len() > 1 { "single_label_classification".into() } else { Value::Null });
        classifier.stated.retain(|key, _| {
            !["num_labels", "_num_labels"].contains(&&**key) && !key.contains("sentence_transformers")
        });
        classifier.filled(stored, Some(seed))
    }

    /// The weights of its classifier, and any others that are new. Training must change them whole.
    pub fn head_weights(&self) -> Vec<String> {
        let is_own =
            |name: &&String| self.fresh.contains(name) || CLASSIFIERS.iter().any(|start| name.starts_with(start));
        self.weights.keys().filter(is_own).cloned().collect()
    }

    /// The model with this adapter in place of any that came with it. Its head stays.
    #[must_use]
    pub fn with_adapter(self, adapter: impl Into<Option<Adapter>>) -> Self {
        Self { adapter: adapter.into(), adapter_folder: None, ..self }
    }

    /// The same, but an adapter that holds a classifier's head makes the model that classifier.
    pub fn adapted(self, adapter: impl Into<Option<Adapter>>) -> Result<Self> {
        let adapter: Option<Adapter> = adapter.into();
        let mut head = adapter.iter().filter(|adapter| adapter.task() == Some("SEQ_CLS")).flat_map(Adapter::replaced);
        let last = head.rfind(|(name, _)| ["classifier.bias", "classifier.out_proj.bias"].contains(&&***name));
        let model = match last.map(|(_, bias)| bias.element_count()).zip(adapter.as_ref().map(Adapter::labels)) {
            Some((count, [])) if self.head == Head::Sequence && self.labels()?.len() == count => self,
            Some((count, [])) => self.as_classifier(&layers::numbered_labels(count), 0)?,
            Some((_, labels)) => self.as_classifier(labels, 0)?,
            None => self,
        };
        let is_replaced =
            |name: &&String| adapter.as_ref().is_none_or(|adapter| adapter.replaced().contains_key(*name));
        if let Some(name) = model.fresh.iter().find(|name| !is_replaced(name)) {
            return Err(Error::Request(format!(
                "the adapter's head needs {name:?}, which neither it nor the model has"
            )));
        }
        Ok(model.with_adapter(adapter))
    }

    /// The adapter that its programs apply.
    pub fn adapter(&self) -> Option<&Adapter> {
        self.adapter.as_ref()
    }

    /// Where that adapter lies, if it came with the model.
    pub fn adapter_folder(&self) -> Option<&Path> {
        self.adapter_folder.as_deref()
    }

    /// Its head.
    pub fn head(&self) -> Head {
        self.head
    }

    /// Its settings, under transformers' keys.
    pub fn settings(&self) -> &Fields {
        &self.settings
    }

    /// A decoder's sizes.
    pub fn config(&self) -> Option<&Config> {
        self.config.as_ref()
    }

    /// The names of its classes.
    pub fn labels(&self) -> Result<Vec<String>> {
        layers::labels(&self.settings)
    }

    /// The weights that it reads, by name, without any adapter.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &Constant)> {
        self.weights.iter().map(|(name, weight)| (&**name, weight))
    }

    /// The GGUF file that it came from, if any.
    pub fn gguf_path(&self) -> Option<&Path> {
        self.is_gguf.then_some(&self.listing)
    }

    /// The model as transformers calls it: from `input_ids`, `attention_mask` and for BERT `token_type_ids`, or from
    /// `pixel_values`, to `logits`, or without a head to `last_hidden_state`. With a head that is a named value.
    pub fn program(&self) -> Result<Program> {
        self.program_for(Purpose::Standard)
    }

    /// One of a decoder's programs.
    pub fn program_for(&self, purpose: Purpose) -> Result<Program> {
        let has = |name: &str| self.weights.contains_key(name);
        let program = self.write(
            purpose,
            &Source { take: &|name, _| Ok(self.weights.get(name).cloned()), has: &has, is_gguf: self.is_gguf },
        )?;
        Ok(match &self.adapter {
            Some(adapter) => adapter.attach(&program)?,
            None => program,
        })
    }

    fn write(&self, purpose: Purpose, source: &Source<'_>) -> Result<Program> {
        let b = Builder::new();
        if self.adapter.as_ref().is_some_and(|adapter| !adapter.replaced().is_empty()) && self.head == Head::Sequence {
            // `config.json` has those of the model without its adapter.
            b.set_metadata("id2label", &json!(self.labels()?).to_string());
        }
        let root = Module::root(&b, &self.settings, self.family, self.head, source);
        match (self.family.body, &self.config) {
            (Body::Decoder(body), Some(config)) if self.head == Head::NextToken || purpose == Purpose::Standard => {
                decoder::write(&root, config, body, self.head, purpose)?;
            }
            (Body::Encoder(_, write), _) if purpose == Purpose::Standard => write(&root, self.head)?,
            _ => return Err(self.settings.refuse("architectures", "expected a model that continues a text")),
        }
        Ok(b.finish())
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("family", &self.family.model_type)
            .field("head", &self.head)
            .finish_non_exhaustive()
    }
}
