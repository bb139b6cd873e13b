//! From the name of a model, or its bytes, to a program. Formats are told apart by content.

use std::ffi::OsStr;

use axlane_tensor::SharedBytes;

use crate::{
    Error, Options, Program, Registry, Session,
    hub::{Hub, ModelSource, ModelSpec},
};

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

    /// Finds a model's file, and downloads it if need be.
    pub fn find(&self, model: impl AsRef<OsStr>) -> Result<ModelSource, Error> {
        let spec = ModelSpec::from_os_str(model.as_ref())?;
        Ok(ModelSource::open(&spec, &self.hub.clone().unwrap_or_else(Hub::from_env))?)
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
        self.parse(SharedBytes::from_file(source.path())?, Some(source))
    }

    /// Reads a model that is whole in memory, with no weights in other files.
    pub fn read_bytes(&self, bytes: Vec<u8>) -> Result<Program, Error> {
        self.parse(bytes.into(), None)
    }

    #[cfg_attr(
        not(any(feature = "arti", feature = "json", feature = "llm", feature = "onnx")),
        expect(unused_variables)
    )]
    fn parse(&self, bytes: SharedBytes, source: Option<&ModelSource>) -> Result<Program, Error> {
        #[cfg(feature = "llm")]
        if axlane_gguf::is_gguf(source.map_or("".as_ref(), ModelSource::path), &bytes) {
            let file = match source {
                Some(source) => crate::llm::read_gguf(bytes, source)?,
                None => axlane_gguf::File::from_bytes(bytes, "the model".as_ref())?,
            };
            return Ok(axlane_llm::gguf_program(&file)?);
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
