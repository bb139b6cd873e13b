//! Named tensors in a safetensors file.
//!
//! ```
//! use axlane_tensor::{Tensor, safetensors};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("x.safetensors");
//! let x = Tensor::from_slice(&[2], &[1.0f32, 2.0])?.into();
//! safetensors::save(&path, &[("x", &x)], &[("author", "me")])?;
//! assert_eq!(safetensors::File::open(&path)?.tensor("x")?, x);
//! # Ok::<(), axlane_tensor::Error>(())
//! ```

use std::{
    cmp::Reverse,
    collections::HashSet,
    io::{self, Write},
    path::{Path, PathBuf},
};

use ::safetensors::{
    SafeTensors,
    tensor::{Dtype, Metadata, TensorInfo},
};

use crate::{ALIGNMENT, Constant, DType, Error, SharedBytes, atomic};

/// The bytes that give the header's length.
const PREFIX: usize = 8;

/// The format's other narrow types are packed.
const EIGHT_BIT_FLOATS: [(DType, Dtype); 5] = [
    (DType::F8E4M3FN, Dtype::F8_E4M3),
    (DType::F8E4M3FNUZ, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E5M2FNUZ, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0, Dtype::F8_E8M0),
];

/// An open file. A large one is mapped, and its tensors share the mapping.
#[derive(Debug)]
pub struct File {
    path: PathBuf,
    table: Metadata,
    bytes: SharedBytes,
    data_start: usize,
}

impl File {
    /// Reads the header, and checks it against the file's length.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let bytes = SharedBytes::from_file(path)?;
        let (header, table) = SafeTensors::read_metadata(&bytes)
            .map_err(|cause| Error::format(path, format_args!("is not a whole safetensors file: {cause}")))?;
        Ok(Self { path: path.to_owned(), table, bytes, data_start: PREFIX + header })
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.table.offset_keys();
        names.sort_unstable();
        names
    }

    /// One entry of the file's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.table.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// The tensor with this name.
    pub fn tensor(&self, name: &str) -> Result<Constant, Error> {
        let invalid = |problem: String| Error::format(&self.path, problem);
        let info = self.table.info(name).ok_or_else(|| invalid(format!("has no tensor {name:?}")))?;
        let eight_bit = EIGHT_BIT_FLOATS.iter().find(|pair| pair.1 == info.dtype).map(|pair| pair.0);
        let dtype = (eight_bit.or_else(|| DType::from_name(&info.dtype.to_string().to_lowercase())))
            .ok_or_else(|| invalid(format!("holds {name:?} as {}, which is not supported", info.dtype)))?;
        let bytes = self.bytes.slice(self.data_start + info.data_offsets.0..self.data_start + info.data_offsets.1);
        Constant::new(dtype, &info.shape, bytes.ok_or_else(|| invalid(format!("ends before {name:?} does")))?)
    }
}

/// Replaces `path` atomically with a file of these tensors and metadata.
pub fn save(path: &Path, tensors: &[(&str, &Constant)], metadata: &[(&str, &str)]) -> Result<(), Error> {
    atomic::write(path, &|file| write(file, tensors, metadata))
}

/// Streams a file's contents, without gathering them in memory.
pub fn write(file: &mut dyn Write, tensors: &[(&str, &Constant)], metadata: &[(&str, &str)]) -> io::Result<()> {
    // Widest first, so that every tensor is aligned to its element.
    let mut tensors = tensors.to_vec();
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
    let (mut table, mut taken, mut end) = (Vec::new(), HashSet::from(["__metadata__"]), 0);
    for &(name, tensor) in &tensors {
        if !taken.insert(name) {
            return Err(io::Error::other(format!("the name {name:?} is repeated or reserved")));
        }
        let dtype = match EIGHT_BIT_FLOATS.iter().find(|pair| pair.0 == tensor.dtype()) {
            Some(pair) => pair.1,
            None if tensor.dtype().is_narrow() => {
                return Err(io::Error::other(format!("{name:?} is {}, which must be cast first", tensor.dtype())));
            }
            None => serde_json::from_value(tensor.dtype().name().to_uppercase().into())?,
        };
        let data_offsets = (end, end + tensor.bytes().len());
        table.push((name.to_owned(), TensorInfo { dtype, shape: tensor.shape().to_vec(), data_offsets }));
        end = data_offsets.1;
    }
    let notes = (!metadata.is_empty()).then(|| metadata.iter().map(|&(key, text)| (key.into(), text.into())).collect());
    let mut header = serde_json::to_vec(&Metadata::new(notes, table).map_err(io::Error::other)?)?;
    header.resize((PREFIX + header.len()).next_multiple_of(ALIGNMENT) - PREFIX, b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    for (_, tensor) in tensors {
        tensor.bytes().verify().map_err(io::Error::other)?;
        file.write_all(tensor.bytes())?;
        tensor.bytes().verify().map_err(io::Error::other)?;
    }
    Ok(())
}
