//! A model as a quantised GGUF file.

mod file_type;
mod splitting;
mod vocabulary;

use std::{collections::BTreeMap, fmt, io, path::Path};

use axlane_gguf::{Array, Entry, File, Value, threads::Pool};
use axlane_models::{
    Fields,
    gguf::{Converted, Matrix},
};
use axlane_tensor::{Encoding, files::Output};
pub use file_type::FileType;

use crate::{
    Model,
    error::{Error, Result},
    gguf::GENERATION,
};

/// The layout of the quantised blocks, as `general.quantization_version` numbers it.
const BLOCK_VERSION: u32 = 2;

/// The starts of the keys that describe a file, and not the model in it.
const FILE_KEYS: [&str; 5] =
    ["general.alignment", "general.file_type", "general.quantization_version", "quantize.", "split."];

/// A model that is known to fit in a GGUF file, and how each of its tensors will be stored.
///
/// ```
/// use axlane_llm::{Export, FileType, Model};
///
/// # let scratch = tempfile::tempdir()?;
/// # let (folder, out) = (scratch.path().join("model"), scratch.path().join("model.gguf"));
/// # axlane_llm::testing::TinyModel::new().write(&folder)?;
/// let export = Export::new(&Model::open(&folder)?, FileType::Q4KM)?;
/// export.save(&out, axlane_gguf::threads::Pool::serial(), &|_| {})?;
/// assert_eq!(Model::open(&out)?.config().layers, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Export {
    metadata: Vec<(String, Value)>,
    tensors: Vec<Entry>,
    differences: Vec<String>,
}

impl Export {
    /// Refuses a model with an adapter, one that is quantised already, and what GGUF or llama.cpp has no way to say.
    ///
    /// A model from a GGUF file is read from its path again, and keeps all its metadata.
    pub fn new(model: &Model, file_type: FileType) -> Result<Self> {
        if model.adapter().is_some() {
            let place = model.adapter_folder().map_or(String::new(), |folder| format!(" in {}", folder.display()));
            return Err(inexpressible(format!("the LoRA adapter{place}; run `axlane merge` first, or take it away")));
        }
        let mut export = Self::default();
        match model.checkpoint().gguf_path() {
            Some(path) => export.copy(&File::open(path)?, model, file_type)?,
            None => export.convert(model, file_type)?,
        }
        export.set("general.file_type", Value::U32(file_type.number()));
        export.set("general.quantization_version", Value::U32(BLOCK_VERSION));
        Ok(export)
    }

    fn copy(&mut self, file: &File, model: &Model, file_type: FileType) -> Result<()> {
        let kept = file.metadata().iter().filter(|(key, _)| !FILE_KEYS.iter().any(|start| key.starts_with(start)));
        self.metadata.extend(kept.cloned());
        for (name, values) in file.tensors() {
            if let Some(encoding) = values.encoding().filter(|encoding| encoding.is_quantized()) {
                let problem = format!("holds {name:?} as {encoding}; start from weights that are not quantised yet");
                return Err(Error::file(file.path(), problem));
            }
            self.tensors.push(Entry::new(name, values.clone(), file_type.encoding(name, values.shape(), model)));
        }
        Ok(())
    }

    fn convert(&mut self, model: &Model, file_type: FileType) -> Result<()> {
        let Converted { metadata, tensors, differences, .. } = model.weighted()?.to_gguf()?;
        (self.metadata, self.differences) = (metadata, differences);
        self.describe_sampling(&model.generation)?;
        self.describe_tokenizer(model)?;
        for Matrix { name, source, values, order, .. } in tensors {
            let encoding = file_type.encoding(&name, values.shape(), model);
            let entry = Entry::new(&name, values, encoding).known_as(&source);
            self.tensors.push(if let Some(order) = order { entry.with_rows_in(order) } else { entry });
        }
        Ok(())
    }

    fn describe_sampling(&mut self, generation: &Fields) -> Result<()> {
        for (theirs, key) in GENERATION {
            let value = match theirs {
                "top_k" => generation.get(theirs, "a whole number")?.map(Value::I32),
                _ => generation.get(theirs, "a number")?.map(Value::F32),
            };
            self.metadata.extend(value.map(|value| (key.to_owned(), value)));
        }
        if let Some(tokens) = generation.get("suppress_tokens", "a list of tokens")? {
            self.set("tokenizer.ggml.suppress_tokens", Value::Array(Array::I32(tokens)));
        }
        Ok(())
    }

    fn set(&mut self, key: impl Into<String>, value: Value) {
        self.metadata.push((key.into(), value));
    }

    /// The ways, besides rounding, in which the file will differ from the model. Each is a sentence for its user.
    pub fn differences(&self) -> &[String] {
        &self.differences
    }

    /// The number of values in all the tensors.
    pub fn element_count(&self) -> usize {
        self.tensors.iter().map(Entry::element_count).sum()
    }

    /// For each encoding in the file, the number of its tensors and of their bytes.
    pub fn encodings(&self) -> BTreeMap<Encoding, (usize, usize)> {
        let mut totals = BTreeMap::new();
        for entry in &self.tensors {
            let (tensors, bytes) = totals.entry(entry.encoding()).or_insert((0, 0));
            (*tensors, *bytes) = (*tensors + 1, *bytes + entry.byte_count());
        }
        totals
    }

    /// Replaces the file whole or not at all, unless it is one of a model that is in use.
    ///
    /// `progress` hears how many more [values](Self::element_count) have been written.
    pub fn save(&self, path: &Path, pool: &Pool, progress: &dyn Fn(usize)) -> Result<()> {
        let fill = |file: &mut dyn io::Write| axlane_gguf::write(file, &self.metadata, &self.tensors, pool, progress);
        let written = Output::new(path).and_then(|output| output.write(&fill));
        written.map_err(|cause| Error::file(path, format!("cannot write it: {cause}")))
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("encodings", &self.encodings()).finish_non_exhaustive()
    }
}

fn inexpressible(what: impl fmt::Display) -> Error {
    Error::Request(format!("a GGUF file for llama.cpp cannot express {what}"))
}
