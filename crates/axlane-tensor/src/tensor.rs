//! Owned and leased tensors.

use std::ops;

use crate::{
    DType, Element, Error, Lease, Storage, TensorView, TensorViewMut, byte_count,
    shape::{Shape, Sizes, check_length, offset},
};

/// A dense tensor in aligned storage. One that came from an [`Arena`](crate::Arena) returns there when dropped.
///
/// Equality compares bits, so a NaN equals itself. `tensor[[row, column]]` is an `f32`, and panics where
/// [`get`](Self::get) fails.
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    data: Lease,
}

impl Tensor {
    pub(crate) fn owning(dtype: DType, shape: &[usize], storage: Storage) -> Self {
        Self::leasing(dtype, shape, Lease::detached(storage))
    }

    #[inline]
    pub(crate) fn leasing(dtype: DType, shape: &[usize], data: Lease) -> Self {
        Self { dtype, shape: Shape::from_slice(shape), data }
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        Ok(Self::owning(dtype, shape, Storage::zeroed(byte_count(dtype, shape)?)?))
    }

    /// A copy of `values`.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self, Error> {
        TensorView::from_slice(shape, values)?.to_tensor()
    }

    /// `values`, moved to aligned storage.
    pub fn from_vec<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self, Error> {
        Self::from_slice(shape, &values)
    }

    /// A copy of little-endian `bytes` of any alignment. A non-zero `bool` byte becomes 1.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self, Error> {
        check_length(dtype, shape, bytes.len())?;
        let mut tensor = Self::owning(dtype, shape, Storage::copy_of(bytes)?);
        if dtype == DType::Bool {
            tensor.as_mut_slice::<bool>()?;
        }
        Ok(tensor)
    }

    /// The same elements under another shape.
    pub fn reshaped(self, shape: &[usize]) -> Result<Self, Error> {
        check_length(self.dtype, shape, self.data.len())?;
        Ok(Self { shape: Shape::from_slice(shape), ..self })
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
    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// The elements' bytes, for writing.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.data
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], Error> {
        self.view().as_slice()
    }

    /// The elements, if they are of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Error> {
        TensorViewMut::elements(self.dtype, &mut self.data)
    }

    /// A copy of the elements, if they are of type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>, Error> {
        self.as_slice().map(<[T]>::to_vec)
    }

    /// The element at `index`, which has a position for each axis.
    pub fn get<T: Element>(&self, index: &[usize]) -> Result<&T, Error> {
        self.view().get(index)
    }

    /// The element at `index`, for writing.
    pub fn get_mut<T: Element>(&mut self, index: &[usize]) -> Result<&mut T, Error> {
        let (size, at) = (self.dtype.size(), offset(&self.shape, index)?);
        Ok(&mut TensorViewMut::elements(self.dtype, &mut self.data[at * size..][..size])?[0])
    }

    /// Borrows the tensor.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: Sizes::Borrowed(&self.shape), bytes: &self.data }
    }

    /// Borrows the tensor for writing.
    #[inline]
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        TensorViewMut { dtype: self.dtype, shape: &self.shape, bytes: &mut self.data }
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl Eq for Tensor {}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        self.view().to_tensor().unwrap_or_else(|error| panic!("{error}"))
    }
}

impl<const RANK: usize> ops::Index<[usize; RANK]> for Tensor {
    type Output = f32;

    fn index(&self, index: [usize; RANK]) -> &f32 {
        self.get(&index).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl<const RANK: usize> ops::IndexMut<[usize; RANK]> for Tensor {
    fn index_mut(&mut self, index: [usize; RANK]) -> &mut f32 {
        self.get_mut(&index).unwrap_or_else(|error| panic!("{error}"))
    }
}
