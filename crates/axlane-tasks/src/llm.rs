//! Language models, from a folder, a GGUF file or the hub.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use axlane_tasks::llm::{self, Generator, Message, Settings};
//!
//! let model = llm::load("hf:HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let prompt = model.tokenizer().encode_prompt(&[Message::new("user", "What is the capital of France?")])?;
//! let generator = Generator::new(&model, Default::default())?;
//! let answer = generator.generate(&prompt, &Settings::default(), &mut |_| ControlFlow::Continue(()))?;
//! println!("{}", answer.text);
//! # Ok::<(), axlane_tasks::Error>(())
//! ```

use std::ffi::OsStr;

use axlane_hub::{Hub, ModelSource, ModelSpec};
use axlane_ir::Program;
pub use axlane_llm::*;
use axlane_tensor::SharedBytes;

use crate::{Loader, checkpoint, companions::METADATA};

/// Loads a folder, or `hf:OWNER/NAME[@REVISION][/FOLDER]`, that holds `config.json`, safetensors and `tokenizer.json`;
/// a GGUF file, by its path or as `hf:OWNER/NAME[@REVISION]/FILE.gguf`; or a program that was
/// [saved](crate::save_companions) from one of those.
pub fn load(model: impl AsRef<OsStr>) -> Result<Model, crate::Error> {
    load_from(&ModelSpec::from_os_str(model.as_ref())?, &Hub::from_env())
}

/// As [`load`], through this hub.
pub fn load_from(spec: &ModelSpec, hub: &Hub) -> Result<Model, crate::Error> {
    read(&checkpoint::find(spec, hub)?)
}

/// Reads a model that has been [found](checkpoint::find).
pub fn read(source: &ModelSource) -> Result<Model, crate::Error> {
    if checkpoint::is_folder(source) {
        return Ok(Model::fetch(&source.to_string(), &checkpoint::finder(source))?);
    } else if !ModelSource::companion_folder(source.path()).is_dir() {
        return Ok(Model::from_gguf(&checkpoint::read_gguf(SharedBytes::from_file(source.path())?, source)?)?);
    }
    of_program(Loader::default().read(source)?, source)
}

/// A program that was loaded from `source` and perhaps edited, with that model's tokenizer. See [`Model::of_program`].
pub fn of_program(program: Program, source: &ModelSource) -> Result<Model, crate::Error> {
    let described =
        source.find(METADATA)?.map(|path| axlane_gguf::File::open(&path)).transpose().map_err(Error::from)?;
    Ok(match crate::companions::gguf_of(source)?.or(described) {
        Some(file) => Model::of_program_from_gguf(program, &file)?,
        None => Model::of_program(program, &source.to_string(), &|name| Ok(source.find(name)?))?,
    })
}
