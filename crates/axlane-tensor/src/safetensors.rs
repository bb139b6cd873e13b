//! Named tensors in a safetensors file.
//!
//! A file that is [sealed](write_sealed) has a digest of its tensors and its other metadata, which opening it checks.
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
    collections::{BTreeMap, HashSet},
    hash::Hasher,
    io::{self, Write},
    path::{Path, PathBuf},
};

use ::safetensors::{
    SafeTensors,
    tensor::{Dtype, Metadata, TensorInfo},
};
use axlane_files::Protection;
use twox_hash::XxHash64;

use crate::{ALIGNMENT, Constant, DType, Error, SharedBytes};

/// The metadata entry of a sealed file.
pub const DIGEST_KEY: &str = "axlane.digest";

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
    /// Reads the header, and checks it against the file's length. A sealed file is checked against its digest too.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = Self::open_ignoring_digest(path)?;
        let Some(expected) = file.metadata(DIGEST_KEY) else { return Ok(file) };
        let names = file.names();
        let tensors = names.iter().map(|name| Ok((name.as_str(), file.stored(name)?))).collect::<Result<_, Error>>()?;
        let metadata = file.table.metadata().iter().flatten().filter(|(key, _)| *key != DIGEST_KEY);
        if hash(&tensors, &metadata.map(|(key, text)| (key.as_str(), text.as_str())).collect()) != expected {
            return Err(Error::format(
                path,
                "is damaged: its contents do not match the digest that they were saved with",
            ));
        }
        Ok(file)
    }

    /// As [`open`](Self::open), for a file that may have been edited since it was sealed.
    pub fn open_ignoring_digest(path: &Path) -> Result<Self, Error> {
        let bytes = SharedBytes::from_file(path)?;
        let (header, table) = SafeTensors::read_metadata(&bytes)
            .map_err(|cause| Error::format(path, format_args!("is not a whole safetensors file: {cause}")))?;
        Ok(Self { path: path.to_owned(), table, bytes, data_start: PREFIX + header })
    }

    /// Keeps the file protected for as long as any of its tensors is in use.
    pub fn hold(&self, protection: Protection) {
        self.bytes.hold(protection);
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
        let Stored { dtype, shape, bytes } = self.stored(name)?;
        Constant::new(dtype, shape, bytes)
    }

    fn stored(&self, name: &str) -> Result<Stored<'_>, Error> {
        let invalid = |problem: String| Error::format(&self.path, problem);
        let info = self.table.info(name).ok_or_else(|| invalid(format!("has no tensor {name:?}")))?;
        let eight_bit = EIGHT_BIT_FLOATS.iter().find(|pair| pair.1 == info.dtype).map(|pair| pair.0);
        let dtype = (eight_bit.or_else(|| DType::from_name(&info.dtype.to_string().to_lowercase())))
            .ok_or_else(|| invalid(format!("holds {name:?} as {}, which is not supported", info.dtype)))?;
        let bytes = self.bytes.slice(self.data_start + info.data_offsets.0..self.data_start + info.data_offsets.1);
        let bytes = bytes.ok_or_else(|| invalid(format!("ends before {name:?} does")))?;
        Ok(Stored { dtype, shape: &info.shape, bytes })
    }
}

/// A tensor as a file has it, where a `bool` may be any byte.
struct Stored<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: SharedBytes,
}

/// Saved files depend on exactly what is hashed here.
fn hash(tensors: &BTreeMap<&str, Stored<'_>>, metadata: &BTreeMap<&str, &str>) -> String {
    let mut hasher = XxHash64::with_seed(0);
    for (name, Stored { dtype, shape, bytes }) in tensors {
        hasher.write(format!("{}:{name}{dtype}{shape:?}", name.len()).as_bytes());
        bytes.pieces().for_each(|piece| hasher.write(piece));
    }
    for (key, text) in metadata {
        hasher.write(format!("{}:{key}{}:{text}", key.len(), text.len()).as_bytes());
    }
    format!("{:016x}", hasher.finish())
}

/// The digest that seals a file of these tensors and metadata.
pub fn digest(tensors: &[(&str, &Constant)], metadata: &[(&str, &str)]) -> String {
    let stored = tensors.iter().map(|&(name, tensor)| {
        (name, Stored { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes().clone() })
    });
    hash(&stored.collect(), &metadata.iter().copied().collect())
}

/// Replaces `path` atomically with a file of these tensors and metadata.
pub fn save(path: &Path, tensors: &[(&str, &Constant)], metadata: &[(&str, &str)]) -> Result<(), Error> {
    axlane_files::write(path, &|file| write(file, tensors, metadata)).map_err(Error::writing(path))
}

/// As [`write()`], with their [`digest`] among the metadata.
pub fn write_sealed(file: &mut dyn Write, tensors: &[(&str, &Constant)], metadata: &[(&str, &str)]) -> io::Result<()> {
    write(file, tensors, &[metadata, &[(DIGEST_KEY, &digest(tensors, metadata))]].concat())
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
    let mut header = serde_json::to_value(Metadata::new(None, table).map_err(io::Error::other)?)?;
    if !metadata.is_empty() {
        header["__metadata__"] = metadata.iter().copied().collect();
    }
    // The crate would write them in another order each time.
    header.sort_all_objects();
    let mut header = serde_json::to_vec(&header)?;
    header.resize((PREFIX + header.len()).next_multiple_of(ALIGNMENT) - PREFIX, b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    tensors.iter().flat_map(|(_, tensor)| tensor.bytes().pieces()).try_for_each(|piece| file.write_all(piece))
}
