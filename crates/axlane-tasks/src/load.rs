//! From the name of a model, or its bytes, to a program. Formats are told apart by content.

use std::ffi::OsStr;

use axlane_hub::{Hub, ModelSource, ModelSpec};
use axlane_ir::Program;
use axlane_runtime::{Options, Registry, Session};
use axlane_tensor::SharedBytes;

use crate::Error;

/// Loads a model by path or by `hf:OWNER/NAME[/FILE]`.
pub fn load(model: impl AsRef<OsStr>) -> Result<Program, Error> {
    Loader::default().load(model)
}

/// Loads a model, with the custom operators of the options' registry, and makes a session of it.
pub fn open(model: impl AsRef<OsStr>, options: Options) -> Result<Session, Error> {
    Ok(Loader::default().session(model.as_ref(), options)?.1)
}

/// Loads models with settings other than the usual ones.
#[derive(Clone, Debug, Default)]
pub struct Loader {
    hub: Option<Hub>,
    registry: Registry,
    #[cfg(feature = "train")]
    adapter: Option<axlane_train::Adapter>,
}

impl Loader {
    /// Where `hf:` models come from. By default, [`Hub::from_env`].
    #[must_use]
    pub fn hub(self, hub: Hub) -> Self {
        Self { hub: Some(hub), ..self }
    }

    /// The registry whose custom operators a model may use.
    #[must_use]
    pub fn registry(self, registry: &Registry) -> Self {
        Self { registry: registry.clone(), ..self }
    }

    /// An adapter to attach, in place of any in a checkpoint's folder. It may bring a classifier's head.
    #[cfg(feature = "train")]
    #[must_use]
    pub fn adapter(self, adapter: impl Into<Option<axlane_train::Adapter>>) -> Self {
        Self { adapter: adapter.into(), ..self }
    }

    /// Finds a model's file, and downloads it if need be.
    pub fn find(&self, model: impl AsRef<OsStr>) -> Result<ModelSource, Error> {
        let (spec, hub) = (ModelSpec::from_os_str(model.as_ref())?, self.hub.clone().unwrap_or_else(Hub::from_env));
        // An adapter has the checkpoint's names, and only a checkpoint can take a new head.
        #[cfg(feature = "checkpoints")]
        if self.adapter.is_some() {
            return crate::checkpoint::prefer(&spec, &hub);
        }
        Ok(ModelSource::open(&spec, &hub)?)
    }

    /// Finds a model and reads it.
    pub fn load(&self, model: impl AsRef<OsStr>) -> Result<Program, Error> {
        self.read(&self.find(model)?)
    }

    pub(crate) fn session(self, model: &OsStr, options: Options) -> Result<(ModelSource, Session), Error> {
        let source = self.find(model)?;
        let program = self.registry(options.kernels()).read(&source)?;
        Ok((source, Session::new(program, options)?))
    }

    /// Reads a model that has been found.
    pub fn read(&self, source: &ModelSource) -> Result<Program, Error> {
        let bytes = SharedBytes::from_file(source.path())?;
        #[cfg(feature = "checkpoints")]
        if crate::checkpoint::is_folder(source) && !is_saved_program(&bytes) {
            let model = crate::checkpoint::read(source)?;
            return Ok(if self.adapter.is_some() { model.adapted(self.adapter.clone())? } else { model }.program()?);
        }
        self.adapt(self.parse(bytes, Some(source))?)
    }

    /// Reads a model that is whole in memory, with no weights in other files.
    pub fn read_bytes(&self, bytes: Vec<u8>) -> Result<Program, Error> {
        self.adapt(self.parse(bytes.into(), None)?)
    }

    fn adapt(&self, program: Program) -> Result<Program, Error> {
        #[cfg(feature = "train")]
        if let Some(adapter) = &self.adapter {
            return Ok(adapter.attach(&program)?);
        }
        Ok(program)
    }

    #[cfg_attr(
        not(any(feature = "arti", feature = "json", feature = "checkpoints", feature = "onnx")),
        expect(unused_variables)
    )]
    fn parse(&self, bytes: SharedBytes, source: Option<&ModelSource>) -> Result<Program, Error> {
        #[cfg(feature = "checkpoints")]
        if axlane_gguf::is_gguf(source.map_or("".as_ref(), ModelSource::path), &bytes) {
            let file = match source {
                Some(source) => crate::checkpoint::read_gguf(bytes, source)?,
                None => axlane_gguf::File::from_bytes(bytes, "the model".as_ref())?,
            };
            return Ok(axlane_models::Checkpoint::from_gguf(&file)?.program()?);
        }
        #[cfg(feature = "json")]
        if Program::is_json(&bytes) {
            return Ok(source.map_or_else(|| Program::from_json(&bytes), |source| Program::load(source.path()))?);
        }
        #[cfg(feature = "arti")]
        if axlane_arti::is_json(&bytes) {
            let from_memory = || axlane_arti::Formula::from_json(&bytes)?.to_program();
            return Ok(source.map_or_else(from_memory, |source| axlane_arti::load(source.path()))?);
        }
        #[cfg(feature = "onnx")]
        return self.import_onnx(bytes, source);
        #[cfg(not(feature = "onnx"))]
        Err(axlane_ir::Error::new("the model is in no format that this build of axlane reads").into())
    }

    #[cfg(feature = "onnx")]
    fn import_onnx(&self, bytes: SharedBytes, source: Option<&ModelSource>) -> Result<Program, Error> {
        let mut options = axlane_onnx::Options::default();
        options.custom_operators = self.registry.custom_operators();
        let Some(source) = source else { return Ok(axlane_onnx::from_bytes(bytes, &options)?) };
        let companions = source.clone();
        options.resolver = Some(std::sync::Arc::new(move |location| {
            companions.external_data(location).map_err(std::io::Error::other)
        }));
        Ok(axlane_onnx::from_file_bytes(bytes, source.path(), &options)?)
    }
}

/// A program may have been saved under any name.
#[cfg(feature = "checkpoints")]
#[cfg_attr(not(feature = "json"), expect(unused_variables))]
fn is_saved_program(bytes: &[u8]) -> bool {
    #[cfg(feature = "json")]
    return Program::is_json(bytes);
    #[cfg(not(feature = "json"))]
    false
}
