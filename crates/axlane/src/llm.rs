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

use std::{cell::Cell, ffi::OsStr};

pub use axlane_llm::*;

use crate::hub::{Hub, HubError, ModelSource, ModelSpec};

/// Loads a folder, or `hf:OWNER/NAME[/FOLDER]`, that holds `config.json`, safetensors and `tokenizer.json`.
pub fn load(model: impl AsRef<OsStr>) -> Result<Model, crate::Error> {
    load_from(&ModelSpec::from_os_str(model.as_ref())?, &Hub::from_env())
}

/// As [`load`], through this hub.
pub fn load_from(spec: &ModelSpec, hub: &Hub) -> Result<Model, crate::Error> {
    let (repo, folder) = match spec {
        ModelSpec::Local(path) if !path.exists() => return Err(HubError::NoSuchPath(path.clone()).into()),
        ModelSpec::Local(path) => return Ok(Model::open(path)?),
        ModelSpec::Hub { repo, file } => (repo.clone(), file.as_deref()),
    };
    let config = folder.map_or("config.json".to_owned(), |folder| format!("{folder}/config.json"));
    let source = match ModelSource::open(&ModelSpec::Hub { repo, file: Some(config) }, hub) {
        Err(HubError::FileNotFound { .. }) => {
            return Err(HubError::FileNotFound { place: spec.to_string(), file: "config.json".to_owned() }.into());
        }
        source => source?,
    };
    // Offline, a file that is not cached counts as absent. If the model needs it, that is the cause to report.
    let not_cached = Cell::new(None);
    let loaded = Model::fetch(&spec.to_string(), &|name| {
        not_cached.set(None);
        match source.external_data(name) {
            Ok(path) => return Ok(Some(path)),
            Err(HubError::FileNotFound { .. }) => {}
            Err(offline @ HubError::Offline { .. }) => not_cached.set(Some(offline)),
            Err(error) => return Err(error.into()),
        }
        Ok(None)
    });
    match (loaded, not_cached.take()) {
        (Err(Error::MissingFile { file, .. }), Some(HubError::Offline { repo, reason, .. })) => {
            Err(HubError::Offline { repo, file, reason }.into())
        }
        (loaded, _) => Ok(loaded?),
    }
}
