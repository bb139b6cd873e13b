//! A checkpoint, with its adapter merged, as a folder that transformers loads.

use std::{collections::BTreeSet, fs, io, path::Path};

use axlane_files::{Output, Staged};
use axlane_tensor::{Constant, DType, safetensors};
use axlane_train::Adapter;
use serde_json::{Map, Value, json};

use crate::{
    Checkpoint,
    error::{Error, Result},
    store::{INDEX, SINGLE},
};

/// A shard's merged weights are all in memory at once, in `f32`.
const SHARD_VALUES: usize = 1 << 28;

/// A model's files, complete but not yet in place.
#[derive(Debug)]
pub struct StagedFolder {
    files: Vec<Staged>,
    /// An earlier model's, which would be read in place of these or on top of them.
    stale: Vec<Output>,
}

impl StagedFolder {
    /// Puts them in place.
    pub fn commit(self) -> io::Result<()> {
        self.stale.iter().try_for_each(Output::remove)?;
        self.files.into_iter().try_for_each(Staged::commit)
    }
}

impl Checkpoint {
    /// Writes `config.json` and the safetensors into `folder`, with the adapter merged into the weights.
    ///
    /// The weights that it changes become `f32`, since 16 bits would lose most of a small change, and so does the
    /// model's stated type. The others stay as they are.
    pub fn stage(&self, folder: &Path) -> Result<StagedFolder> {
        if self.is_gguf {
            return Err(Error::file(&self.listing, "a GGUF file cannot become a folder; name the model's safetensors"));
        }
        let failed = |cause| Error::Tensor(axlane_tensor::Error::Write { path: folder.to_owned(), cause });
        let stage = |name: &str, fill: axlane_files::Fill<'_>| Output::new(&folder.join(name))?.stage(fill);
        let (mut model, (head, table)) = (self.clone(), self.tied_names());
        // An adapter changes a tied output layer, and not the table.
        let changes_head = |adapter: &Adapter| adapter.modules().any(|(module, ..)| module == self.family.tied[0]);
        if self.is_tied() && self.adapter().is_some_and(changes_head) {
            model.weights.extend(self.weights.get(&table).map(|table| (head, table.clone())));
            model.set("tie_word_embeddings", false.into());
        }
        // This refuses an adapter that does not fit, before anything is written.
        model.program()?;
        let (adapter, program) = (model.adapter.take(), model.program()?);
        let mut shards = vec![(0, Vec::new())];
        for (name, weight) in &model.weights {
            if shards.last().is_some_and(|(values, _)| *values > 0 && values + weight.element_count() > SHARD_VALUES) {
                shards.push((0, Vec::new()));
            }
            let (values, names) = shards.last_mut().expect("there is one");
            *values += weight.element_count();
            names.push(name);
        }

        fs::create_dir_all(folder).map_err(failed)?;
        let (mut files, mut places, mut bytes, mut has_f32) = (Vec::new(), Map::new(), 0, false);
        for (number, (_, names)) in (1..).zip(&shards) {
            let is_here = |end: &str| names.iter().any(|name| *name == end || name.ends_with(&format!(".{end}")));
            let merged = adapter.as_ref().map(|adapter| adapter.only(&is_here).merge(&program)).transpose()?;
            let merged = merged.as_ref().unwrap_or(&program);
            let weight = |name: &'_ String| merged.constant(merged.find(name)?);
            let tensors =
                names.iter().map(|name| Some((&***name, weight(name)?))).collect::<Option<Vec<(&str, &Constant)>>>();
            let tensors =
                tensors.ok_or_else(|| Error::Request("the adapter changes a weight that is used twice".into()))?;
            let file = if shards.len() == 1 {
                SINGLE.into()
            } else {
                format!("model-{number:05}-of-{:05}.safetensors", shards.len())
            };
            files.push(stage(&file, &|file| safetensors::write(file, &tensors, &[("format", "pt")])).map_err(failed)?);
            places.extend(names.iter().map(|&name| (name.clone(), json!(file))));
            bytes += tensors.iter().map(|(_, tensor)| tensor.stored_bytes().len()).sum::<usize>();
            has_f32 |= tensors.iter().any(|(_, tensor)| tensor.dtype() == DType::F32);
        }
        let mut written: BTreeSet<_> = places.values().filter_map(Value::as_str).map(str::to_owned).collect();
        if has_f32 && adapter.is_some() {
            model.stated.extend(["dtype", "torch_dtype"].map(|key| (key.to_owned(), "float32".into())));
        }
        let index =
            (shards.len() > 1).then(|| (INDEX, json!({"metadata": {"total_size": bytes}, "weight_map": places})));
        for (name, content) in index.into_iter().chain([("config.json", model.stated.into())]) {
            files.push(stage(name, &|file| writeln!(file, "{content:#}")).map_err(failed)?);
            written.insert(name.to_owned());
        }
        let is_model_file = |name: &str| {
            [SINGLE, INDEX, Adapter::CONFIG_FILE, Adapter::WEIGHTS_FILE].contains(&name)
                || (name.starts_with("model-") && name.ends_with(".safetensors"))
        };
        let present =
            fs::read_dir(folder).map_err(failed)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let stale = present.filter(|name| is_model_file(name) && !written.contains(name));
        let stale = stale.map(|name| Output::new(&folder.join(name))).collect::<io::Result<_>>().map_err(failed)?;
        Ok(StagedFolder { files, stale })
    }
}
