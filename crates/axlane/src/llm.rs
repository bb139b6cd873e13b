//! Llama-family language models, from a folder or the hub.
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

use std::ffi::OsStr;

pub use axlane_llm::*;

use crate::hub::{Hub, HubError, ModelSource, ModelSpec};

/// Loads a folder, or `hf:OWNER/NAME[@REVISION][/FOLDER]`, that holds `config.json`, safetensors and `tokenizer.json`.
pub fn load(model: impl AsRef<OsStr>) -> Result<Model, crate::Error> {
    load_from(&ModelSpec::from_os_str(model.as_ref())?, &Hub::from_env())
}

/// As [`load`], through this hub.
pub fn load_from(spec: &ModelSpec, hub: &Hub) -> Result<Model, crate::Error> {
    let (repo, revision, folder) = match spec {
        ModelSpec::Local(path) if !path.exists() => return Err(HubError::NoSuchPath(path.clone()).into()),
        ModelSpec::Local(path) => return Ok(Model::open(path)?),
        ModelSpec::Hub { repo, revision, file } => (repo.clone(), revision.clone(), file.as_deref()),
    };
    let config = folder.map_or("config.json".to_owned(), |folder| format!("{folder}/config.json"));
    let source = match ModelSource::open(&ModelSpec::Hub { repo, revision, file: Some(config) }, hub) {
        Err(HubError::FileNotFound { .. }) => {
            return Err(HubError::FileNotFound { place: spec.to_string(), file: "config.json".to_owned() }.into());
        }
        source => source?,
    };
    Ok(Model::fetch(&spec.to_string(), &|name| match source.external_data(name) {
        Ok(path) => Ok(Some(path)),
        Err(HubError::FileNotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    })?)
}
