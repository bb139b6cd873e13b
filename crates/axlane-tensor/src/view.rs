//! Borrowed tensors.

use std::fmt;

use crate::{DType, Element, Error, Storage, Tensor, shape::check_length};

/// A dense tensor in someone else's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TensorView<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) bytes: &'a [u8],
}

/// A dense tensor in someone else's memory, for writing.
pub struct TensorViewMut<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) bytes: &'a mut [u8],
}

#[inline]
fn check_layout(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<(), Error> {
    check_length(dtype, shape, bytes.len())?;
    let aligned = bytes.is_empty() || bytes.as_ptr().addr() & (dtype.size() - 1) == 0;
    if aligned { Ok(()) } else { Err(Error::Misaligned(dtype)) }
}

#[inline]
fn check_type<T: Element>(found: DType) -> Result<(), Error> {
    if T::DTYPE == found { Ok(()) } else { Err(Error::ElementType { expected: T::DTYPE, found }) }
}

impl<'a> TensorView<'a> {
    /// Views `bytes`, which must be aligned to the element's size.
    #[inline]
    pub fn new(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self, Error> {
        check_layout(dtype, shape, bytes).map(|()| Self { dtype, shape, bytes })
    }

    /// Views `values` without copying them.
    pub fn from_slice<T: Element>(shape: &'a [usize], values: &'a [T]) -> Result<Self, Error> {
        Self::new(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements' bytes, row-major and little-endian.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if they are of type `T`.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T], Error> {
        check_type::<T>(self.dtype)?;
        T::cast(self.bytes).ok_or(Error::InvalidBool)
    }

    /// An owned copy.
    pub fn to_tensor(&self) -> Result<Tensor, Error> {
        Ok(Tensor::owning(self.dtype, self.shape, Storage::copy_of(self.bytes)?))
    }
}

impl<'a> TensorViewMut<'a> {
    /// Views `bytes`, which must be aligned to the element's size.
    #[inline]
    pub fn new(dtype: DType, shape: &'a [usize], bytes: &'a mut [u8]) -> Result<Self, Error> {
        check_layout(dtype, shape, bytes).map(|()| Self { dtype, shape, bytes })
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements' bytes, row-major and little-endian.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// The elements, if they are of type `T`.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Error> {
        Self::elements(self.dtype, self.bytes)
    }

    #[inline]
    pub(crate) fn elements<T: Element>(dtype: DType, bytes: &mut [u8]) -> Result<&mut [T], Error> {
        check_type::<T>(dtype)?;
        T::cast_mut(bytes).ok_or(Error::Misaligned(dtype))
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let head = TensorView { bytes: &self.bytes[..self.bytes.len().min(SHOWN * self.dtype.size())], ..*self };
        let more = if head.bytes.len() < self.bytes.len() { "..." } else { "" };
        match self.dtype.is_float() {
            true => write!(f, "{}{:?} {:?}{more}", self.dtype, self.shape, head.to_f64_vec()),
            false => write!(f, "{}{:?} {:?}{more}", self.dtype, self.shape, head.to_i64_vec()),
        }
    }
}

impl fmt::Debug for TensorViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TensorView { dtype: self.dtype, shape: self.shape, bytes: self.bytes }.fmt(f)
    }
}
