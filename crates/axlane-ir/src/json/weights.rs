//! The safetensors file of a saved program.

use std::{
    collections::BTreeMap,
    hash::Hasher,
    io::{self, Write},
    path::Path,
};

use axlane_tensor::safetensors;
use twox_hash::XxHash64;

use super::shown;
use crate::{Constant, DType, error::Result};

const DIGEST_KEY: &str = "axlane.digest";

/// Tensors to be written.
#[derive(Default)]
pub(super) struct Weights {
    tensors: BTreeMap<String, Constant>,
    digest: String,
}

impl Weights {
    pub(super) fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// Gives the tensor's key, which is `name` if that is free.
    pub(super) fn add(&mut self, name: &str, tensor: &Constant) -> String {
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
    pub(super) fn seal(&mut self) -> Result<&str> {
        let mut hasher = XxHash64::with_seed(0);
        for (key, tensor) in &self.tensors {
            tensor.bytes().verify()?;
            hasher.write(format!("{}:{key}{}{:?}", key.len(), tensor.dtype(), tensor.shape()).as_bytes());
            hasher.write(tensor.bytes());
        }
        self.digest = format!("{:016x}", hasher.finish());
        Ok(&self.digest)
    }

    pub(super) fn write_to(&self, file: &mut dyn Write) -> io::Result<()> {
        let tensors: Vec<_> = self.tensors.iter().map(|(key, tensor)| (key.as_str(), tensor)).collect();
        safetensors::write(file, &tensors, &[(DIGEST_KEY, &self.digest)])
    }
}

/// An open weights file.
pub(super) struct WeightsFile {
    pub(super) digest: Option<String>,
    name: String,
    file: safetensors::File,
}

impl WeightsFile {
    pub(super) fn open(path: &Path, digest: Option<&str>) -> Result<Self> {
        let (name, file) = (shown(path), safetensors::File::open(path)?);
        ensure!(
            digest.is_none() || digest == file.metadata(DIGEST_KEY),
            "{name} was not saved with this program; to use it all the same, remove \"digest\""
        );
        Ok(Self { digest: file.metadata(DIGEST_KEY).map(str::to_owned), name, file })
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
