//! Immutable tensors that programs share.

mod scales;

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

pub use self::scales::Scales;
use crate::{
    DType, Encoding, Error, SharedBytes, Tensor, TensorView, byte_count,
    shape::{Shape, check_length},
};

/// A tensor that never changes and is cheap to clone: a weight or a literal.
///
/// Its bytes may lie unaligned in a model file, and those of an `f32` one may be in another [`Encoding`]. Equality
/// compares the stored bits.
#[derive(Clone)]
pub struct Constant {
    dtype: DType,
    shape: Shape,
    stored: SharedBytes,
    encoded: Option<Arc<Encoded>>,
}

/// How the stored bytes give the elements, where they are not the elements themselves.
struct Encoded {
    encoding: Encoding,
    /// Where each row is stored, unless that is in order.
    places: Option<Vec<usize>>,
    /// The bytes of a row of bare codes, which may be more than it needs.
    padded_bytes: Option<usize>,
    scales: Option<Scales>,
    byte_activations: bool,
    decoded: OnceLock<SharedBytes>,
}

impl Encoded {
    fn new(encoding: Encoding) -> Self {
        let (places, padded_bytes, scales, decoded) = Default::default();
        Self { encoding, places, padded_bytes, scales, byte_activations: encoding.is_quantized(), decoded }
    }

    fn undecoded(&self) -> Self {
        Self { places: self.places.clone(), scales: self.scales.clone(), decoded: OnceLock::new(), ..*self }
    }
}

impl Constant {
    /// Shares little-endian `bytes`.
    pub fn new(dtype: DType, shape: &[usize], bytes: SharedBytes) -> Result<Self, Error> {
        if dtype == DType::Bool {
            return Tensor::from_bytes(dtype, shape, &bytes).map(Self::from);
        }
        check_length(dtype, shape, bytes.len())?;
        Ok(Self { dtype, shape: Shape::from_slice(shape), stored: bytes, encoded: None })
    }

    /// An `f32` constant whose rows, along the last axis, are stored in `encoding`. Kernels read them as they are.
    pub fn encoded(encoding: Encoding, shape: &[usize], bytes: SharedBytes) -> Result<Self, Error> {
        if encoding == Encoding::F32 {
            return Self::new(DType::F32, shape, bytes);
        }
        let (count, row_len) = (byte_count(DType::F32, shape)? / size_of::<f32>(), shape.last().map_or(1, |&len| len));
        let expected = encoding.byte_count(row_len).and(encoding.byte_count(count));
        let expected = expected.ok_or(Error::PartialBlock { encoding, row_len })?;
        if bytes.len() != expected {
            return Err(Error::EncodedLength { encoding, shape: shape.to_vec(), expected, found: bytes.len() });
        }
        let encoded = Some(Arc::new(Encoded::new(encoding)));
        Ok(Self { dtype: DType::F32, shape: Shape::from_slice(shape), stored: bytes, encoded })
    }

    /// The same values as an `f32` constant that shares these bytes, if they are `f32`, `f16` or `bf16`.
    pub fn widened(&self) -> Option<Self> {
        match self.dtype {
            DType::F32 => Some(self.clone()),
            dtype => Self::encoded(Encoding::of(dtype)?, &self.shape, self.stored.clone()).ok(),
        }
    }

    /// The constant whose row `r`, along the last axis, is row `order[r]` of this one. Quantised rows are not copied.
    ///
    /// # Panics
    /// Unless `order` names an existing row for every row.
    pub fn with_rows_in(&self, order: &[usize]) -> Self {
        assert!(order.len() == self.rows() && order.iter().all(|&row| row < order.len()), "expected an order of rows");
        let (stored, places) = match self.encoding() {
            Some(encoding) if encoding.is_quantized() => {
                (self.stored.clone(), Some(order.iter().map(|&row| self.place(row)).collect()))
            }
            _ => (order.iter().map(|&row| self.stored_row(row)).collect::<Vec<_>>().concat().into(), None),
        };
        let encoded = self.encoded.as_ref().map(|old| Encoded { places, ..old.undecoded() });
        Self { stored, encoded: encoded.map(Arc::new), ..self.clone() }
    }

    fn with_form(&self, encoded: Encoded) -> Self {
        Self { encoded: Some(encoded.into()), ..self.clone() }
    }

    /// Whether a product by it may round its other operand to bytes, as it may at first if it is quantised.
    pub fn allows_byte_activations(&self) -> bool {
        self.encoded.as_ref().is_some_and(|encoded| encoded.byte_activations)
    }

    /// The same constant, for products that must keep their other operand in `f32`.
    #[must_use]
    pub fn without_byte_activations(self) -> Self {
        match &self.encoded {
            Some(encoded) => self.with_form(Encoded { byte_activations: false, ..encoded.undecoded() }),
            None => self,
        }
    }

    /// Its encoding, unless that is `f32` or there is more to it than [`encoded`](Self::encoded) takes.
    pub fn simple_encoding(&self) -> Option<Encoding> {
        let Encoded { encoding, padded_bytes, byte_activations, .. } = **self.encoded.as_ref()?;
        let is_simple = padded_bytes.is_none() && self.scales().is_none();
        (is_simple && byte_activations == encoding.is_quantized()).then_some(encoding)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// How the elements are stored, if they are `f32`.
    #[inline]
    pub fn encoding(&self) -> Option<Encoding> {
        (self.dtype == DType::F32).then(|| self.encoded.as_ref().map_or(Encoding::F32, |encoded| encoded.encoding))
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        if self.shape.contains(&0) { 0 } else { self.shape.iter().product() }
    }

    /// The elements' bytes, row-major and little-endian, with no particular alignment.
    ///
    /// An encoded constant is decoded by the first call, and keeps the result.
    #[inline]
    pub fn bytes(&self) -> &SharedBytes {
        let Some(encoded) = &self.encoded else { return &self.stored };
        encoded.decoded.get_or_init(|| self.decode().unwrap_or_else(|error| panic!("{error}")).into())
    }

    /// The bytes that hold the elements, in the constant's encoding. Quantised rows may lie in any order.
    #[inline]
    pub fn stored_bytes(&self) -> &SharedBytes {
        &self.stored
    }

    /// The stored bytes with their rows in order, which takes a copy only if they are not.
    pub fn stored_in_order(&self) -> SharedBytes {
        match self.places() {
            None => self.stored.clone(),
            Some(_) => (0..self.rows()).map(|row| self.stored_row(row)).collect::<Vec<_>>().concat().into(),
        }
    }

    /// The stored bytes of one row along the last axis.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn stored_row(&self, row: usize) -> &[u8] {
        let len = match self.encoded.as_deref() {
            Some(&Encoded { padded_bytes: Some(len), .. }) => len,
            Some(encoded) => self.row_len() / encoded.encoding.block_len() * encoded.encoding.block_bytes(),
            None => self.row_len() * self.dtype.size(),
        };
        &self.stored[self.place(row) * len..][..len]
    }

    /// Fills `out` with the values of one row along the last axis, from the one at `first` on.
    ///
    /// # Panics
    /// If there are no such values, or they are not `f32`.
    #[inline]
    pub fn decode_row(&self, row: usize, first: usize, out: &mut [f32]) {
        self.encoding().expect("the constant is f32").decode(self.stored_row(row), first, out);
        if let Some(scales) = self.scales() {
            self.scale_row(scales, row, first, out);
        }
    }

    /// Takes all that it holds in mapped files out of resident memory.
    pub fn release(&self) {
        self.stored.release();
        self.scales().iter().flat_map(|own| own.zero_points.iter().chain([&own.scales])).for_each(Self::release);
    }

    /// Where each row is stored, unless they are stored in order.
    #[inline]
    fn places(&self) -> Option<&[usize]> {
        self.encoded.as_ref()?.places.as_deref()
    }

    #[inline]
    fn place(&self, row: usize) -> usize {
        self.places().map_or(row, |places| places[row])
    }

    #[inline]
    fn row_len(&self) -> usize {
        self.shape.last().map_or(1, |&len| len)
    }

    fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).fold(1, |rows, &size| size.saturating_mul(rows))
    }

    /// The same elements under another shape. Quantised ones are decoded if new rows would cut their blocks.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self, Error> {
        check_length(self.dtype, shape, self.element_count() * self.dtype.size())?;
        let is_whole = |encoding: Encoding| shape.last().unwrap_or(&1).is_multiple_of(encoding.block_len());
        let is_one_run = |own: &Encoded| own.places.is_none() && !own.encoding.is_bare() && is_whole(own.encoding);
        let keeps_form = shape.last() == self.shape.last() || self.encoded.as_deref().is_none_or(is_one_run);
        Ok(Self { shape: Shape::from_slice(shape), ..if keeps_form { self.clone() } else { self.resident()? } })
    }

    /// Borrows the elements; fails if they are not aligned. See [`resident`](Self::resident).
    #[inline]
    pub fn view(&self) -> Result<TensorView<'_>, Error> {
        TensorView::new(self.dtype, &self.shape, self.bytes())
    }

    /// An owned copy.
    pub fn to_tensor(&self) -> Result<Tensor, Error> {
        if self.encoded.is_some() {
            return self.decode();
        }
        let mut tensor = Tensor::zeros(self.dtype, &self.shape)?;
        let mut rest = tensor.bytes_mut();
        for piece in self.stored.pieces() {
            rest.split_off_mut(..piece.len()).expect("the lengths are equal").copy_from_slice(piece);
        }
        Ok(tensor)
    }

    fn decode(&self) -> Result<Tensor, Error> {
        let mut tensor = Tensor::zeros(DType::F32, &self.shape)?;
        for (row, values) in tensor.as_mut_slice()?.chunks_exact_mut(self.row_len().max(1)).enumerate() {
            self.decode_row(row, 0, values);
        }
        self.release();
        Ok(tensor)
    }

    /// The same constant, decoded, aligned and in memory. Copies only if it has to.
    pub fn resident(&self) -> Result<Self, Error> {
        let is_ready = self.encoded.is_none() && self.view().is_ok() && !self.stored.is_mapped();
        if is_ready { Ok(self.clone()) } else { self.to_tensor().map(Self::from) }
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: Shape::from_slice(tensor.shape()), stored: tensor.into(), encoded: None }
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        if (self.dtype, &self.shape, self.encoding()) != (other.dtype, &other.shape, other.encoding()) {
            return false;
        }
        if (self.allows_byte_activations(), self.scales()) != (other.allows_byte_activations(), other.scales()) {
            return false;
        }
        if self.places() != other.places() {
            return self.scales().is_none()
                && (0..self.rows()).all(|row| self.stored_row(row) == other.stored_row(row));
        }
        let (ours, theirs): (&[u8], &[u8]) = (&self.stored, &other.stored);
        std::ptr::eq(ours, theirs) || ours == theirs
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Only the head, which tells weights apart without reading them.
        let head = if self.encoded.is_some() && self.element_count() > 0 { self.stored_row(0) } else { &self.stored };
        (self.dtype, &self.shape, &head[..head.len().min(64)]).hash(state);
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.element_count() <= 16).then(|| self.to_tensor()) {
            Some(Ok(small)) => small.fmt(f),
            _ => match self.encoding() {
                Some(encoding) => write!(f, "{encoding}{:?}", self.shape()),
                None => write!(f, "{}{:?}", self.dtype, self.shape()),
            },
        }
    }
}
