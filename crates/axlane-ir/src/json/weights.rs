//! The safetensors file of a saved program.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
};

use axlane_tensor::{
    files::protect_part,
    safetensors::{self, DIGEST_KEY},
};

use super::shown;
use crate::{Constant, DType, error::Result};

/// Tensors to be written.
#[derive(Default)]
pub(super) struct Weights {
    tensors: BTreeMap<String, Constant>,
    digest: String,
    has_encodings: bool,
}

impl Weights {
    pub(super) fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    pub(super) fn has_encodings(&self) -> bool {
        self.has_encodings
    }

    /// Gives the entries that find the tensor again: its key, which is `name` if that is free, and any encoding.
    pub(super) fn add(&mut self, name: &str, tensor: &Constant) -> Result<Vec<(&'static str, String)>> {
        let Some(encoding) = tensor.simple_encoding() else {
            return Ok(vec![("tensor", self.insert(name, tensor))]);
        };
        let bytes = tensor.stored_in_order();
        self.has_encodings = true;
        let key = self.insert(name, &Constant::new(DType::U8, &[bytes.len()], bytes)?);
        Ok(vec![("tensor", key), ("encoding", encoding.name().to_owned())])
    }

    fn insert(&mut self, name: &str, tensor: &Constant) -> String {
        // The format lacks most of the narrow types.
        let bytes =
            tensor.dtype().is_narrow().then(|| Constant::new(DType::U8, tensor.shape(), tensor.bytes().clone()));
        let tensor = &bytes.and_then(|bytes| bytes.ok()).unwrap_or_else(|| tensor.clone());
        let (mut key, mut count) = (name.to_owned(), 1);
        while key == "__metadata__" || self.tensors.get(&key).is_some_and(|other| other != tensor) {
            count += 1;
            key = format!("{name}.{count}");
        }
        self.tensors.insert(key.clone(), tensor.clone());
        key
    }

    /// Computes the digest, by which the program's text and its weights file know each other.
    pub(super) fn seal(&mut self) -> &str {
        self.digest = safetensors::digest(&self.named(), &[]);
        &self.digest
    }

    pub(super) fn write_to(&self, file: &mut dyn Write) -> io::Result<()> {
        safetensors::write(file, &self.named(), &[(DIGEST_KEY, &self.digest)])
    }

    fn named(&self) -> Vec<(&str, &Constant)> {
        self.tensors.iter().map(|(key, tensor)| (key.as_str(), tensor)).collect()
    }
}

/// An open weights file.
pub(super) struct WeightsFile {
    name: String,
    file: safetensors::File,
}

impl WeightsFile {
    /// The weights of the text at `program`. Without a digest there, any safetensors file is taken as it is.
    pub(super) fn open(path: &Path, program: &Path, digest: Option<&str>) -> Result<Self> {
        let open = if digest.is_some() { safetensors::File::open } else { safetensors::File::open_ignoring_digest };
        let (name, file) = (shown(path), open(path)?);
        ensure!(
            digest.is_none() || digest == file.metadata(DIGEST_KEY),
            "{name} was not saved with this program; to use it all the same, remove \"digest\""
        );
        file.hold(protect_part(path, program));
        Ok(Self { name, file })
    }

    pub(super) fn encoded(&self, key: &str, encoding: &str, dtype: DType, shape: &[usize]) -> Result<Constant> {
        let known = crate::parse::encoding(encoding)?;
        ensure!(dtype == DType::F32, "only an f32 tensor has an encoding, but this one is {dtype}");
        let stored = self.file.tensor(key)?;
        ensure!(stored.dtype() == DType::U8, "expected bytes, but {key:?} in {} is {}", self.name, stored.dtype());
        Ok(Constant::encoded(known, shape, stored.bytes().clone())?)
    }

    pub(super) fn tensor(&self, key: &str, dtype: DType, shape: &[usize]) -> Result<Constant> {
        let mut tensor = self.file.tensor(key)?;
        if dtype.is_narrow() && tensor.dtype() == DType::U8 {
            tensor = Constant::new(dtype, tensor.shape(), tensor.bytes().clone())?;
        }
        ensure!(
            tensor.dtype() == dtype && tensor.shape() == shape,
            "expected {dtype}{shape:?}, but {key:?} in {} is {}{:?}",
            self.name,
            tensor.dtype(),
            tensor.shape()
        );
        Ok(tensor)
    }
}
