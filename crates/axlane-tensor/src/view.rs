//! Borrowed tensors.

use crate::{
    DType, Element, Error, Storage, Tensor,
    shape::{Sizes, check_length, offset},
};

/// A dense tensor in someone else's memory.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: Sizes<'a>,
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
        check_layout(dtype, shape, bytes).map(|()| Self { dtype, shape: Sizes::Borrowed(shape), bytes })
    }

    /// Views `values` without copying them. The shape is copied, so it may be a temporary.
    pub fn from_slice<T: Element>(shape: &[usize], values: &'a [T]) -> Result<Self, Error> {
        let (dtype, bytes) = (T::DTYPE, bytemuck::cast_slice(values));
        check_layout(dtype, shape, bytes).map(|()| Self { dtype, shape: Sizes::copy_of(shape), bytes })
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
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

    /// The element at `index`, which has a position for each axis.
    pub fn get<T: Element>(&self, index: &[usize]) -> Result<&'a T, Error> {
        let size = self.dtype.size();
        let element = Self { bytes: &self.bytes[offset(&self.shape, index)? * size..][..size], ..*self };
        Ok(&element.as_slice()?[0])
    }

    /// An owned copy.
    pub fn to_tensor(&self) -> Result<Tensor, Error> {
        Ok(Tensor::owning(self.dtype, &self.shape, Storage::copy_of(self.bytes)?))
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

impl PartialEq for TensorView<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.shape(), self.bytes) == (other.dtype, other.shape(), other.bytes)
    }
}

impl Eq for TensorView<'_> {}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}
