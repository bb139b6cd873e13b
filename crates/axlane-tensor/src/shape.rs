//! Overflow-checked sizes of shapes.

use std::{
    collections::BTreeSet,
    ops,
    sync::{Mutex, PoisonError},
};

use crate::{DType, Error};

pub(crate) type Shape = smallvec::SmallVec<[usize; 6]>;

const COPIED_AXES: usize = 8;

/// A view's shape.
#[derive(Clone, Copy)]
pub(crate) enum Sizes<'a> {
    Borrowed(&'a [usize]),
    Copied(u8, [usize; COPIED_AXES]),
}

impl Sizes<'_> {
    pub(crate) fn copy_of(shape: &[usize]) -> Self {
        if shape.len() <= COPIED_AXES {
            return Self::Copied(shape.len() as u8, std::array::from_fn(|axis| *shape.get(axis).unwrap_or(&0)));
        }
        // A view is `Copy`, so it cannot own a longer shape. The process keeps each of those once.
        static LONG: Mutex<BTreeSet<&[usize]>> = Mutex::new(BTreeSet::new());
        let mut long = LONG.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = long.get(shape).copied().unwrap_or_else(|| shape.to_vec().leak());
        long.insert(kept);
        Self::Borrowed(kept)
    }
}

impl ops::Deref for Sizes<'_> {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        match self {
            Self::Borrowed(shape) => shape,
            Self::Copied(rank, sizes) => &sizes[..usize::from(*rank)],
        }
    }
}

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

/// How many elements lie before the one at `index`.
pub(crate) fn offset(shape: &[usize], index: &[usize]) -> Result<usize, Error> {
    let within = |offset, (&size, &at)| (at < size).then(|| offset * size + at);
    let offset = shape.iter().zip(index).try_fold(0, within).filter(|_| shape.len() == index.len());
    offset.ok_or_else(|| Error::Index { index: index.to_vec(), shape: shape.to_vec() })
}
