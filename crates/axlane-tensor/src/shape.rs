//! Overflow-checked sizes of shapes.

use crate::{DType, Error};

pub(crate) type Shape = smallvec::SmallVec<[usize; 6]>;

/// The number of elements in `shape`. Fails if the non-zero sizes overflow, so that strides never do.
#[inline]
pub fn element_count(shape: &[usize]) -> Result<usize, Error> {
    scaled_count(1, shape)
}

/// The number of bytes in a tensor.
#[inline]
pub fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize, Error> {
    scaled_count(dtype.size(), shape)
}

#[inline]
fn scaled_count(scale: usize, shape: &[usize]) -> Result<usize, Error> {
    match shape.iter().try_fold(scale, |count, &size| count.checked_mul(size.max(1))) {
        Some(count) if count <= isize::MAX as usize => Ok(if shape.contains(&0) { 0 } else { count }),
        _ => Err(Error::TooLarge(shape.to_vec())),
    }
}

#[inline]
pub(crate) fn check_length(dtype: DType, shape: &[usize], found: usize) -> Result<(), Error> {
    match byte_count(dtype, shape)? {
        expected if expected == found => Ok(()),
        expected => Err(Error::Length { dtype, shape: shape.to_vec(), expected, found }),
    }
}
