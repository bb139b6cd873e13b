//! The safetensors file of a saved program.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    hash::Hasher,
    io::Write,
    path::Path,
};

use axlane_tensor::SharedBytes;
use safetensors::{
    Dtype, SafeTensors,
    tensor::{Metadata, TensorInfo},
};
use twox_hash::XxHash64;

use super::shown;
use crate::{Constant, DType, Error, error::Result};

const DIGEST_KEY: &str = "axlane.digest";

/// The bytes that give the header's length.
const PREFIX: usize = 8;

fn file_dtype(dtype: DType) -> Result<Dtype> {
    serde_json::from_value(dtype.name().to_uppercase().into())
        .map_err(|_| Error::new(format_args!("safetensors has no type for {dtype}")))
}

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

    /// Streams the tensors, which the library's own writers would gather in memory or leave unsynced.
    pub(super) fn write_to(&self, file: &mut dyn Write) -> Result<()> {
        // Widest first, so that every tensor is aligned to its element.
        let mut tensors: Vec<_> = self.tensors.iter().collect();
        tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
        let (mut table, mut end) = (Vec::new(), 0);
        for &(key, tensor) in &tensors {
            let data_offsets = (end, end + tensor.bytes().len());
            let (dtype, shape) = (file_dtype(tensor.dtype())?, tensor.shape().to_vec());
            table.push((key.clone(), TensorInfo { dtype, shape, data_offsets }));
            end = data_offsets.1;
        }
        let notes = HashMap::from([(DIGEST_KEY.to_owned(), self.digest.clone())]);
        let mut header =
            serde_json::to_vec(&Metadata::new(Some(notes), table).map_err(Error::new)?).map_err(Error::new)?;
        header.resize((PREFIX + header.len()).next_multiple_of(axlane_tensor::ALIGNMENT) - PREFIX, b' ');
        file.write_all(&(header.len() as u64).to_le_bytes())
            .and_then(|()| file.write_all(&header))
            .map_err(Error::new)?;
        for (_, tensor) in tensors {
            file.write_all(tensor.bytes()).map_err(Error::new)?;
            tensor.bytes().verify()?;
        }
        Ok(())
    }
}

/// An open weights file.
pub(super) struct WeightsFile {
    pub(super) digest: Option<String>,
    name: String,
    table: Metadata,
    bytes: SharedBytes,
    data_start: usize,
}

impl WeightsFile {
    pub(super) fn open(path: &Path, digest: Option<&str>) -> Result<Self> {
        let (name, bytes) = (shown(path), SharedBytes::from_file(path)?);
        let (header, table) = SafeTensors::read_metadata(&bytes).map_err(|cause| {
            Error::new(format_args!("{name} is not a whole safetensors file: {}", crate::printable(&cause.to_string())))
        })?;
        let found = table.metadata().as_ref().and_then(|notes| notes.get(DIGEST_KEY));
        ensure!(
            digest.is_none() || digest == found.map(String::as_str),
            "{name} was not saved with this program; to use it all the same, remove \"digest\""
        );
        Ok(Self { digest: found.cloned(), name, table, bytes, data_start: PREFIX + header })
    }

    pub(super) fn tensor(&self, key: &str, dtype: DType, shape: &[usize]) -> Result<Constant> {
        let name = &self.name;
        let Some(info) = self.table.info(key) else { bail!("{name} has no tensor {key:?}") };
        ensure!(
            info.dtype == file_dtype(dtype)? && info.shape == shape,
            "expected {dtype}{shape:?}, but {key:?} in {name} is {}{:?}",
            info.dtype.to_string().to_lowercase(),
            info.shape
        );
        let range = self.data_start + info.data_offsets.0..self.data_start + info.data_offsets.1;
        let Some(bytes) = self.bytes.slice(range) else { bail!("{key:?} lies outside {name}") };
        Ok(Constant::new(dtype, shape, bytes)?)
    }
}
