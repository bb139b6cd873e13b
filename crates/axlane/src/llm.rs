//! Llama-family language models, from a folder, a GGUF file or the hub.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use axlane::llm::{self, Generator, Message, Settings};
//!
//! let model = llm::load("hf:HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let prompt = model.tokenizer().encode_prompt(&[Message::new("user", "What is the capital of France?")])?;
//! let generator = Generator::new(&model, axlane::Options::default())?;
//! let answer = generator.generate(&prompt, &Settings::default(), &mut |_| ControlFlow::Continue(()))?;
//! println!("{}", answer.text);
//! # Ok::<(), axlane::Error>(())
//! ```

use std::{ffi::OsStr, path::Path};

pub use axlane_llm::*;
use axlane_tensor::SharedBytes;

use crate::hub::{Hub, HubError, ModelSource, ModelSpec};

/// Loads a folder, or `hf:OWNER/NAME[@REVISION][/FOLDER]`, that holds `config.json`, safetensors and `tokenizer.json`;
/// or a GGUF file, by its path or as `hf:OWNER/NAME[@REVISION]/FILE.gguf`.
pub fn load(model: impl AsRef<OsStr>) -> Result<Model, crate::Error> {
    load_from(&ModelSpec::from_os_str(model.as_ref())?, &Hub::from_env())
}

/// As [`load`], through this hub.
pub fn load_from(spec: &ModelSpec, hub: &Hub) -> Result<Model, crate::Error> {
    let (repo, revision, folder) = match spec {
        ModelSpec::Local(path) if !path.exists() => return Err(HubError::NoSuchPath(path.clone()).into()),
        ModelSpec::Local(path) => return Ok(Model::open(path)?),
        ModelSpec::Hub { file: Some(file), .. } if axlane_gguf::is_gguf(Path::new(file), &[]) => {
            let source = ModelSource::open(spec, hub)?;
            return Ok(Model::from_gguf(&read_gguf(SharedBytes::from_file(source.path())?, &source)?)?);
        }
        ModelSpec::Hub { repo, revision, file } => (repo.clone(), revision.clone(), file.as_deref()),
    };
    let config = folder.map_or("config.json".to_owned(), |folder| format!("{folder}/config.json"));
    let source = match ModelSource::open(&ModelSpec::Hub { repo, revision, file: Some(config) }, hub) {
        Err(HubError::FileNotFound { .. }) => {
            let file = format!("config.json; name a GGUF file as {spec}/FILE.gguf");
            return Err(HubError::FileNotFound { place: spec.to_string(), file }.into());
        }
        source => source?,
    };
    Ok(Model::fetch(&spec.to_string(), &|name| match source.external_data(name) {
        Ok(path) => Ok(Some(path)),
        Err(HubError::FileNotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    })?)
}

/// The GGUF file whose bytes these are. The other shards of a split one are downloaded if need be.
pub(crate) fn read_gguf(bytes: SharedBytes, source: &ModelSource) -> Result<axlane_gguf::File, crate::Error> {
    let name = source.path().file_name().unwrap_or_default().to_string_lossy();
    for shard in axlane_gguf::shard_names(&name).iter().skip(1) {
        source.external_data(shard)?;
    }
    Ok(axlane_gguf::File::from_bytes(bytes, source.path())?)
}
