//! The tokenizer and the settings that go with a model, and their copies beside a saved one.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use axlane_files::{Output, Staged};
use axlane_hub::ModelSource;

use crate::Error;

/// Those of transformers.
pub(crate) const USUAL: [&str; 14] = [
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "preprocessor_config.json",
    "processor_config.json",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
];

/// Those of sentence-transformers, besides the folders of its steps.
pub(crate) const FOR_VECTORS: [&str; 3] =
    ["config_sentence_transformers.json", "modules.json", "sentence_bert_config.json"];

/// A GGUF file's metadata, without its weights.
pub(crate) const METADATA: &str = "metadata.gguf";

/// Each file's name, and where it is now.
pub(crate) type Companions = Vec<(String, PathBuf)>;

/// Copies the tokenizer and settings of `source` to `SAVED.files`, where the tasks look for those of the model `saved`.
///
/// Call it after saving a model that was loaded from `source`, edited or not. Without any, it makes no folder.
pub fn save_companions(source: &ModelSource, saved: &Path) -> Result<(), Error> {
    let folder = ModelSource::companion_folder(saved);
    let failed = |cause| axlane_tensor::Error::Write { path: folder.clone(), cause };
    if !saved.is_file() || source.path().canonicalize().ok() == saved.canonicalize().ok() {
        return Ok(());
    }
    #[cfg(feature = "checkpoints")]
    if let Some(file) = gguf_of(source)? {
        replace(&folder, &Vec::new(), &[]).and_then(|()| fs::create_dir_all(&folder)).map_err(failed)?;
        let output = Output::new(&folder.join(METADATA)).map_err(failed)?;
        return Ok(output.write(&|out| axlane_models::gguf::write_description(&file, out)).map_err(failed)?);
    }
    Ok(replace(&folder, &of(source)?, &[]).map_err(failed)?)
}

#[cfg(feature = "checkpoints")]
pub(crate) fn gguf_of(source: &ModelSource) -> Result<Option<axlane_gguf::File>, Error> {
    let bytes = axlane_tensor::SharedBytes::from_file(source.path())?;
    axlane_gguf::is_gguf(source.path(), &bytes).then(|| crate::checkpoint::read_gguf(bytes, source)).transpose()
}

pub(crate) fn of(source: &ModelSource) -> Result<Companions, Error> {
    let mut found = Vec::new();
    for name in USUAL.into_iter().chain(source.is_local().then_some(METADATA)) {
        found.extend(source.find(name)?.map(|path| (name.to_owned(), path)));
    }
    #[cfg(feature = "text")]
    found.extend(crate::text::companions(source).map_err(crate::text::TextError::from)?);
    Ok(found)
}

#[cfg(feature = "checkpoints")]
pub(crate) fn is_for_vectors(name: &str) -> bool {
    !USUAL.contains(&name)
}

/// Leaves `folder` with just these companions, and any that are `spared`.
pub(crate) fn replace(folder: &Path, companions: &Companions, spared: &[&str]) -> io::Result<()> {
    let stage = |(name, path): &(String, PathBuf)| {
        let target = folder.join(name);
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        Output::new(&target)?.stage(&|file| io::copy(&mut File::open(path)?, file).map(drop))
    };
    let staged = companions.iter().map(stage).collect::<io::Result<Vec<_>>>()?;
    let is_stale = |name: &&str| {
        companions.iter().all(|own| own.0 != *name) && !spared.contains(name) && folder.join(name).exists()
    };
    for name in USUAL.into_iter().chain(FOR_VECTORS).chain([METADATA]).filter(is_stale) {
        Output::new(&folder.join(name))?.remove()?;
    }
    staged.into_iter().try_for_each(Staged::commit)
}
