//! Stored tensors, in the model or beside it.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
};

use axlane_ir::{Constant, DType, MAX_RANK, Vocabulary};
use axlane_tensor::{SharedBytes, Tensor, byte_count, files::protect_part};
use prost::bytes::Bytes;

use super::proto;
use crate::{Resolver, error::Result};

/// The value of `TensorProto.DataType` for strings.
pub(crate) const STRING: i32 = 8;

/// The element type for a value of `TensorProto.DataType`.
pub(crate) fn element_type(code: i64) -> Result<DType> {
    let unsupported = match code {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        12 => return Ok(DType::U32),
        13 => return Ok(DType::U64),
        16 => return Ok(DType::BF16),
        17 => return Ok(DType::F8E4M3FN),
        18 => return Ok(DType::F8E4M3FNUZ),
        19 => return Ok(DType::F8E5M2),
        20 => return Ok(DType::F8E5M2FNUZ),
        21 => return Ok(DType::U4),
        22 => return Ok(DType::I4),
        23 => return Ok(DType::F4E2M1),
        24 => return Ok(DType::F8E8M0),
        25 => return Ok(DType::U2),
        26 => return Ok(DType::I2),
        27 => return Ok(DType::F6E2M3),
        28 => return Ok(DType::F6E3M2),
        8 => "strings",
        14 | 15 => "complex numbers",
        _ => bail!("{code} is not a known element type"),
    };
    bail!("tensors of {unsupported} are not supported")
}

/// Files of external data, by their locations.
pub(crate) type Opened = HashMap<String, Result<SharedBytes>>;

/// Turns tensor messages into constants that share the bytes of their files.
pub(crate) struct Tensors<'a> {
    model: SharedBytes,
    /// The model's.
    path: Option<&'a Path>,
    resolver: Option<&'a Resolver>,
    external: RefCell<Opened>,
    pub(crate) vocabulary: RefCell<Vocabulary>,
}

impl<'a> Tensors<'a> {
    pub(crate) fn new(model: SharedBytes, path: Option<&'a Path>, resolver: Option<&'a Resolver>) -> Self {
        Self { model, path, resolver, external: RefCell::default(), vocabulary: RefCell::default() }
    }

    /// Takes these files as they were, and does not look for them again.
    pub(crate) fn with_opened(self, opened: Opened) -> Self {
        Self { external: opened.into(), ..self }
    }

    pub(crate) fn opened(&self) -> Opened {
        self.external.borrow().clone()
    }

    pub(crate) fn codes(&self, strings: &[Bytes]) -> Vec<i64> {
        strings.iter().map(|bytes| self.vocabulary.borrow_mut().code(&proto::text(bytes))).collect()
    }

    /// As [`constant`](Self::constant), but a tensor of strings gives their codes.
    pub(crate) fn constant_or_codes(&self, tensor: &proto::Tensor) -> Result<Constant> {
        const INT64: i32 = 7;
        if tensor.data_type != STRING {
            return self.constant(tensor);
        }
        self.constant(&proto::Tensor {
            dims: tensor.dims.clone(),
            data_type: INT64,
            int64_data: self.codes(&tensor.string_data),
            ..Default::default()
        })
    }

    pub(crate) fn constant(&self, tensor: &proto::Tensor) -> Result<Constant> {
        const EXTERNAL: i32 = 1;
        let dtype = element_type(tensor.data_type.into())?;
        ensure!(tensor.dims.len() <= MAX_RANK, "it has {} axes; at most {MAX_RANK} are supported", tensor.dims.len());
        let Ok(shape) = tensor.dims.iter().map(|&size| size.try_into()).collect::<std::result::Result<Vec<usize>, _>>()
        else {
            bail!("the shape {:?} has a negative size", tensor.dims);
        };
        let (length, bits) = (byte_count(dtype, &shape)?, dtype.bits());
        // Only as integers do 6-bit floats come one to a number.
        let is_raw = tensor.data_location == EXTERNAL || !tensor.raw_data.is_empty();
        let is_packed = bits < 8 && (is_raw || bits != 6);
        let stored_length = if is_packed { length / 8 * bits + (length % 8 * bits).div_ceil(8) } else { length };
        let mut bytes = match dtype {
            _ if tensor.data_location == EXTERNAL => self.external(tensor, stored_length)?,
            _ if !tensor.raw_data.is_empty() => self.shared(std::slice::from_ref(&tensor.raw_data))?,
            DType::F32 => self.shared(&tensor.float_data)?,
            DType::F64 => self.shared(&tensor.double_data)?,
            DType::I64 => narrowed(&mut tensor.int64_data.iter().map(|&x| x as u64), dtype)?,
            DType::U32 | DType::U64 => narrowed(&mut tensor.uint64_data.iter().copied(), dtype)?,
            // 16-bit floats are here too, as their bits.
            _ => narrowed(&mut tensor.int32_data.iter().map(|&x| x as u64), dtype)?,
        };
        if is_packed {
            let found = bytes.len();
            ensure!(found == stored_length, "{dtype}{shape:?} takes {stored_length} bytes when packed, found {found}");
            bytes = unpacked(&bytes, bits, length)?;
        }
        Ok(Constant::new(dtype, &shape, bytes)?)
    }

    fn shared(&self, pieces: &[Bytes]) -> Result<SharedBytes> {
        let in_place = if let [only] = pieces { self.model.share(only) } else { None };
        in_place.map_or_else(|| collected(pieces.iter().map(Bytes::len).sum(), pieces.iter().flatten().copied()), Ok)
    }

    fn external(&self, tensor: &proto::Tensor, expected: usize) -> Result<SharedBytes> {
        let entries = proto::notes(&tensor.external_data);
        let Some(location) = entries.get("location") else { bail!("its external data has no location") };
        let number = |key: &str, default: usize| match entries.get(key) {
            Some(text) => text.parse().map_err(|_| failure!("the external data's {key} is {text:?}, not a number")),
            None => Ok(default),
        };
        let (offset, length) = (number("offset", 0)?, number("length", expected)?);
        ensure!(length == expected, "its external data has {length} bytes, but its shape needs {expected}");
        let mut files = self.external.borrow_mut();
        let file = files.entry(location.clone()).or_insert_with(|| self.open(location)).clone()?;
        if let Some(format) = super::other_format(&file).filter(|format| format.contains("LFS")) {
            bail!("the external data file {location:?} is {format}");
        }
        offset.checked_add(length).and_then(|end| file.slice(offset..end)).ok_or_else(|| {
            failure!("the external data file {location:?} is truncated: the data lies past its {} bytes", file.len())
        })
    }

    fn open(&self, location: &str) -> Result<SharedBytes> {
        let path = self.locate(location)?;
        let bytes = SharedBytes::from_file(&path)?;
        self.path.inspect(|model| bytes.hold(protect_part(&path, model)));
        Ok(bytes)
    }

    fn locate(&self, location: &str) -> Result<PathBuf> {
        // By text rather than by `Path`, so that a model is judged alike on every system.
        let escapes = location.starts_with(['/', '\\'])
            || location.as_bytes().get(1) == Some(&b':')
            || location.split(['/', '\\']).any(|part| part == "..");
        ensure!(!escapes, "the external data location {location:?} must be a relative path without \"..\"");
        let found = match (self.resolver, self.path) {
            (Some(resolve), _) => {
                resolve(location).map_err(|cause| failure!("cannot get the external data file {location:?}: {cause}"))
            }
            (None, Some(model)) => Ok(model.with_file_name(location)),
            (None, None) => bail!("its data is in the external file {location:?}, so load the model from its path"),
        };
        if found.as_ref().is_ok_and(|path| path.exists()) {
            return found;
        }
        // A model that is saved through a link has its data beside the link's target.
        let beside_target = self.path.and_then(|model| model.canonicalize().ok()).map(|x| x.with_file_name(location));
        beside_target.filter(|path| path.is_file()).map_or(found, Ok)
    }
}

/// A byte for each of `count` codes that follow one another from the lowest bit up.
fn unpacked(packed: &[u8], bits: usize, count: usize) -> Result<SharedBytes> {
    let code = |index: usize| {
        let (byte, shift) = (index * bits / 8, index * bits % 8);
        let window = u16::from_le_bytes([packed[byte], packed.get(byte + 1).copied().unwrap_or(0)]);
        (window >> shift) as u8 & ((1 << bits) - 1)
    };
    collected(count, (0..count).map(code))
}

fn narrowed(values: &mut dyn ExactSizeIterator<Item = u64>, dtype: DType) -> Result<SharedBytes> {
    collected(values.len() * dtype.size(), values.flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())))
}

/// Unlike collecting a `Vec`, this reports a lack of memory.
fn collected(count: usize, bytes: impl Iterator<Item = u8>) -> Result<SharedBytes> {
    let mut tensor = Tensor::zeros(DType::U8, &[count])?;
    let slots = tensor.bytes_mut();
    bytes.enumerate().for_each(|(index, byte)| slots[index] = byte);
    Ok(tensor.into())
}
