//! Checkpoints of safetensors or GGUF, from a folder, a file or the hub.
//!
//! ```no_run
//! use axlane_tasks::{checkpoint, hub::Hub};
//!
//! let source = checkpoint::find(&"hf:sentence-transformers/all-MiniLM-L6-v2".parse()?, &Hub::from_env())?;
//! checkpoint::merge(&source, axlane_train::Adapter::load("adapter")?, "classifier".as_ref(), false)?;
//! # Ok::<(), axlane_tasks::Error>(())
//! ```

use std::{path::Path, path::PathBuf};

use axlane_hub::{Hub, HubError, ModelSource, ModelSpec};
pub use axlane_models::*;
use axlane_tensor::SharedBytes;

use crate::companions::{self, Companions};

/// The files that stand for the checkpoint in their folder.
const NAMES: [&str; 3] = ["config.json", "model.safetensors", "model.safetensors.index.json"];

/// Finds a model as [`Loader`](crate::Loader) does, but takes a folder's safetensors even if it has an ONNX file too.
pub fn find(spec: &ModelSpec, hub: &Hub) -> Result<ModelSource, crate::Error> {
    match ModelSource::open_among(spec, hub, &NAMES[..1]) {
        Err(HubError::FileNotFound { .. }) if matches!(spec, ModelSpec::Hub { file: None, .. }) => {
            let file = format!("config.json; name a GGUF file as {spec}/FILE.gguf");
            Err(HubError::FileNotFound { place: spec.to_string(), file }.into())
        }
        found => Ok(found?),
    }
}

/// As [`find`], but a folder without safetensors stands for its ONNX file.
pub fn prefer(spec: &ModelSpec, hub: &Hub) -> Result<ModelSource, crate::Error> {
    let has_weights = |source: &ModelSource| NAMES[1..].iter().any(|name| source.external_data(name).is_ok());
    match find(spec, hub) {
        Ok(source) if !is_folder(&source) || has_weights(&source) => Ok(source),
        _ => Ok(ModelSource::open(spec, hub)?),
    }
}

/// Whether a model is one to generate with: a decoder with its head, which sentence-transformers' files do not pool.
pub fn writes_text(source: &ModelSource) -> Result<bool, crate::Error> {
    if companions::gguf_of(source)?.is_some() || (source.is_local() && source.find(companions::METADATA)?.is_some()) {
        return Ok(true);
    }
    let Some(settings) = source.find(NAMES[0])?.map(|path| Fields::read(&path)).transpose()? else { return Ok(false) };
    let is_decoder = Checkpoint::describe(FAMILIES, settings).is_ok_and(|model| model.head() == Head::NextToken);
    Ok(is_decoder && source.find(companions::FOR_VECTORS[1])?.is_none())
}

/// Reads a checkpoint that has been found, and downloads its weights if need be.
pub fn read(source: &ModelSource) -> Result<Checkpoint, crate::Error> {
    if is_folder(source) {
        return Ok(Checkpoint::fetch(&Files::new(&source.to_string(), &finder(source)))?);
    }
    Ok(Checkpoint::from_gguf(&read_gguf(SharedBytes::from_file(source.path())?, source)?)?)
}

/// Writes a folder that transformers loads: the model with `adapter` merged, and its tokenizer and settings.
///
/// A folder that holds a model or an adapter is refused, unless `overwrite`. Its files are then replaced, once all the new
/// ones are complete.
pub fn merge(
    source: &ModelSource,
    adapter: axlane_train::Adapter,
    folder: &Path,
    overwrite: bool,
) -> Result<(), crate::Error> {
    let refuse = |problem: &str| Err(Error::Request(format!("{} {problem}", folder.display())).into());
    if folder
        .canonicalize()
        .is_ok_and(|folder| source.path().canonicalize().is_ok_and(|own| own.parent() == Some(&folder)))
    {
        return refuse("is the model's own folder; name another");
    } else if folder.join(axlane_train::Adapter::WEIGHTS_FILE).exists() {
        return refuse("holds an adapter, which would be applied twice; name another folder");
    } else if !overwrite && NAMES.into_iter().chain(companions::USUAL).any(|name| folder.join(name).exists()) {
        return refuse("already holds a model's files; name another folder, or overwrite them");
    }
    let (model, mut companions) = (read(source)?.adapted(adapter)?, companions::of(source)?);
    companions
        .retain(|(name, _)| name != NAMES[0] && (model.head() != Head::Sequence || !companions::is_for_vectors(name)));
    save_with(&model, &companions, folder)
}

pub(crate) fn save_with(model: &Checkpoint, companions: &Companions, folder: &Path) -> Result<(), crate::Error> {
    let weights = model.stage(folder)?;
    let saved = companions::replace(folder, companions, &NAMES[..1]).and_then(|()| weights.commit());
    Ok(saved.map_err(|cause| axlane_tensor::Error::Write { path: folder.to_owned(), cause })?)
}

pub(crate) fn is_folder(source: &ModelSource) -> bool {
    source.path().file_name().is_some_and(|name| NAMES.iter().any(|known| name == *known))
}

/// Gives the files in the model's own folder.
pub(crate) fn finder(
    source: &ModelSource,
) -> impl Fn(&str) -> Result<Option<PathBuf>, Box<dyn std::error::Error + Send + Sync>> {
    |name| match source.external_data(name) {
        Ok(path) => Ok(Some(path)),
        Err(HubError::FileNotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The GGUF file whose bytes these are. The other shards of a split one are downloaded if need be.
pub(crate) fn read_gguf(bytes: SharedBytes, source: &ModelSource) -> Result<axlane_gguf::File, crate::Error> {
    let name = source.path().file_name().unwrap_or_default().to_string_lossy();
    for shard in axlane_gguf::shard_names(&name).iter().skip(1) {
        source.external_data(shard)?;
    }
    Ok(gguf::open(bytes, source.path())?)
}
