//! One tensor in NumPy's `.npy` format.
//!
//! ```
//! use axlane_tensor::{Tensor, npy};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("x.npy");
//! let x = Tensor::from_slice(&[2], &[1.0f32, 2.0])?;
//! npy::save(&path, x.view())?;
//! assert_eq!(npy::load(&path)?, x);
//! # Ok::<(), axlane_tensor::Error>(())
//! ```

mod header;

use std::{io, path::Path};

use header::Header;

use crate::{DType, Error, SharedBytes, Tensor, TensorView, byte_count};

/// Reads a file of version 1, 2 or 3, in either byte order and either axis order.
pub fn load(path: &Path) -> Result<Tensor, Error> {
    decode(&SharedBytes::from_file(path)?, path)
}

/// As [`load`], from a file's contents.
pub fn from_bytes(bytes: &[u8]) -> Result<Tensor, Error> {
    decode(bytes, Path::new("the array"))
}

/// Replaces `path` atomically. NumPy has no `bf16`, so that is refused.
pub fn save(path: &Path, tensor: TensorView<'_>) -> Result<(), Error> {
    axlane_files::write(path, &|file| {
        file.write_all(&header::encode(tensor.dtype(), tensor.shape()).map_err(io::Error::other)?)?;
        file.write_all(tensor.bytes())
    })
    .map_err(Error::writing(path))
}

fn decode(bytes: &[u8], path: &Path) -> Result<Tensor, Error> {
    let (Header { dtype, big_endian, fortran_order, shape }, data) =
        header::decode(bytes).map_err(|problem| Error::format(path, problem))?;
    let expected = byte_count(dtype, &shape).map_err(|_| {
        Error::format(path, format_args!("claims the shape {shape:?}, which has too many elements to address"))
    })?;
    if expected != data.len() {
        let fault = if data.len() < expected { "is truncated" } else { "has more than one array's data" };
        let problem = format!("{fault}: {dtype}{shape:?} takes {expected} bytes, but it has {}", data.len());
        return Err(Error::format(path, problem));
    }
    let mut tensor = Tensor::from_bytes(dtype, &shape, data)?;
    if fortran_order {
        to_row_major(data, &shape, dtype.size(), tensor.bytes_mut());
        if dtype == DType::Bool {
            tensor.as_mut_slice::<bool>()?;
        }
    }
    if big_endian {
        tensor.bytes_mut().chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}

/// Reorders elements of `size` bytes whose first axis varies fastest.
fn to_row_major(data: &[u8], shape: &[usize], size: usize, rows: &mut [u8]) {
    let strides: Vec<_> = (0..shape.len()).map(|axis| size * shape[..axis].iter().product::<usize>()).collect();
    let (mut index, mut offset) = (vec![0; shape.len()], 0);
    for element in rows.chunks_exact_mut(size) {
        element.copy_from_slice(&data[offset..offset + size]);
        for axis in (0..shape.len()).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                offset += strides[axis];
                break;
            }
            offset -= strides[axis] * index[axis];
            index[axis] = 0;
        }
    }
}
