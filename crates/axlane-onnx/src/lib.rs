#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[macro_use]
mod error;

mod export;
mod file;
mod graph;
mod import;
mod ops;

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use axlane_ir::{Datum, Program, Structure, Vocabulary};
use axlane_tensor::{SharedBytes, Tensor};

pub use axlane_ir::{self as ir, TypeRule};
pub use error::{Error, Problem};
pub use export::{SaveOptions, save, to_bytes};
pub use ops::{Operator, operators};

/// Gives the path of an external-data file from its location, which is relative and has no `..`.
pub type Resolver = Arc<dyn Fn(&str) -> io::Result<PathBuf> + Send + Sync>;

/// How a model is imported.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Operators that become [`Op::Custom`](axlane_ir::Op::Custom), by qualified name: `domain.OpType`, or `OpType`
    /// alone in the standard's domain. They take precedence over the built-in ones.
    pub custom_operators: BTreeMap<String, TypeRule>,
    /// Finds external data. Without one, it is looked for beside the model.
    pub resolver: Option<Resolver>,
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("custom_operators", &self.custom_operators.keys()).finish_non_exhaustive()
    }
}

/// Imports the model in a file.
pub fn load(path: &Path, options: &Options) -> Result<Program, Error> {
    from_file_bytes(SharedBytes::from_file(path).map_err(Error::new)?, path, options)
}

/// As [`load`], for a file that has been read already.
pub fn from_file_bytes(bytes: SharedBytes, path: &Path, options: &Options) -> Result<Program, Error> {
    bytes.hold(axlane_tensor::files::protect_model(path));
    import::model(bytes, Some(path), options).map_err(|error| error.in_file(path))
}

/// Imports a model from its bytes. If it has external data, `options` must have a resolver.
pub fn from_bytes(bytes: SharedBytes, options: &Options) -> Result<Program, Error> {
    import::model(bytes, None, options)
}

/// Reads a `.pb` file that holds one tensor, and gives its name, which may be empty, and its elements.
pub fn read_tensor(path: &Path) -> Result<(String, Tensor), Error> {
    let bytes = SharedBytes::from_file(path).map_err(Error::new)?;
    let read = || -> error::Result<_> {
        let proto: file::proto::Tensor = file::decode(&bytes, "tensor")?;
        let tensor = file::Tensors::new(bytes.clone(), Some(path), None).constant(&proto)?.to_tensor()?;
        Ok((proto.name, tensor))
    };
    read().map_err(|cause| Error::new(cause).in_file(path))
}

/// Reads a `.pb` file that holds one tensor of strings, as their codes.
pub fn read_strings(path: &Path, vocabulary: &mut Vocabulary) -> Result<Tensor, Error> {
    let bytes = SharedBytes::from_file(path).map_err(Error::new)?;
    let tensors = file::Tensors::new(bytes.clone(), Some(path), None);
    tensors.vocabulary.replace(vocabulary.clone());
    let read = || -> error::Result<_> {
        let proto: file::proto::Tensor = file::decode(&bytes, "tensor")?;
        ensure!(proto.data_type == file::STRING, "expected a tensor of strings");
        Ok(tensors.constant_or_codes(&proto)?.to_tensor()?)
    };
    read().map_err(|cause| Error::new(cause).in_file(path)).inspect(|_| *vocabulary = tensors.vocabulary.take())
}

/// Reads a `.pb` file that holds the value of a [`Port`](axlane_ir::Port) of this structure: a `TensorProto`, a
/// `SequenceProto` or an `OptionalProto`.
pub fn read_datum(path: &Path, structure: Structure) -> Result<Datum, Error> {
    let bytes = SharedBytes::from_file(path).map_err(Error::new)?;
    let tensors = file::Tensors::new(bytes.clone(), Some(path), None);
    file::datum(&bytes, &tensors, structure).map_err(|cause| Error::new(cause).in_file(path))
}
