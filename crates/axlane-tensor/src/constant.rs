//! Immutable tensors that programs share.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use crate::{
    DType, Error, SharedBytes, Tensor, TensorView,
    shape::{Shape, check_length},
};

/// A tensor that never changes and is cheap to clone: a weight or a literal.
///
/// Its bytes may lie unaligned in a model file. Equality compares bits.
#[derive(Clone)]
pub struct Constant {
    dtype: DType,
    shape: Shape,
    bytes: SharedBytes,
}

impl Constant {
    /// Shares little-endian `bytes`.
    pub fn new(dtype: DType, shape: &[usize], bytes: SharedBytes) -> Result<Self, Error> {
        if dtype == DType::Bool {
            return Tensor::from_bytes(dtype, shape, &bytes).map(Self::from);
        }
        check_length(dtype, shape, bytes.len())?;
        Ok(Self { dtype, shape: Shape::from_slice(shape), bytes })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// The elements' bytes, row-major and little-endian, with no particular alignment.
    #[inline]
    pub fn bytes(&self) -> &SharedBytes {
        &self.bytes
    }

    /// The same elements under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self, Error> {
        check_length(self.dtype, shape, self.bytes.len())?;
        Ok(Self { shape: Shape::from_slice(shape), ..self.clone() })
    }

    /// Borrows the elements; fails if they are not aligned. See [`resident`](Self::resident).
    #[inline]
    pub fn view(&self) -> Result<TensorView<'_>, Error> {
        TensorView::new(self.dtype, &self.shape, &self.bytes)
    }

    /// An owned copy.
    pub fn to_tensor(&self) -> Result<Tensor, Error> {
        let mut tensor = Tensor::zeros(self.dtype, &self.shape)?;
        let mut rest = tensor.bytes_mut();
        for piece in self.bytes.pieces() {
            rest.split_off_mut(..piece.len()).expect("the lengths are equal").copy_from_slice(piece);
        }
        Ok(tensor)
    }

    /// The same constant, aligned and in memory. Copies only if it has to.
    pub fn resident(&self) -> Result<Self, Error> {
        if self.view().is_ok() && !self.bytes.is_mapped() { Ok(self.clone()) } else { self.to_tensor().map(Self::from) }
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: Shape::from_slice(tensor.shape()), bytes: tensor.into() }
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs): (&[u8], &[u8]) = (&self.bytes, &other.bytes);
        self.dtype == other.dtype && self.shape == other.shape && (std::ptr::eq(ours, theirs) || ours == theirs)
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Only the head, which tells weights apart without reading them.
        (self.dtype, &self.shape, &self.bytes[..self.bytes.len().min(64)]).hash(state);
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.element_count() <= 16).then(|| self.to_tensor()) {
            Some(Ok(small)) => small.fmt(f),
            _ => write!(f, "{}{:?}", self.dtype, self.shape()),
        }
    }
}
