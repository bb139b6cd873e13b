//! Conversions between element types and plain numbers.

use crate::{DType, Element, Error, Tensor, TensorView, with_element};

/// Narrows so that a second rounding, to 16 bits, gives what a single one would have.
#[inline]
pub(crate) fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | 1)
}

impl TensorView<'_> {
    /// The elements as `f64`.
    pub fn to_f64_vec(&self) -> Vec<f64> {
        self.collect(|x| x, |x| x as f64)
    }

    /// The elements as `i64`. Floats truncate, and values out of range saturate.
    pub fn to_i64_vec(&self) -> Vec<i64> {
        self.collect(|x| x as i64, |x| x.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    fn collect<R>(&self, float: fn(f64) -> R, integer: fn(i128) -> R) -> Vec<R> {
        with_element!(self.dtype(), T => match self.as_slice::<T>() {
            Ok(values) if T::DTYPE.is_float() => values.iter().map(|&x| float(Element::to_f64(x))).collect(),
            Ok(values) => values.iter().map(|&x| integer(x.to_i128())).collect(),
            Err(_) => self.bytes().iter().map(|&byte| integer((byte != 0).into())).collect(),
        })
    }
}

impl Tensor {
    /// A tensor of `values`, each converted by [`Element::from_f64`].
    pub fn from_f64(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self, Error> {
        with_element!(dtype, T => {
            Self::from_slice(shape, &values.iter().map(|&x| <T as Element>::from_f64(x)).collect::<Vec<_>>())
        })
    }

    /// A tensor of `values`, each converted by [`Element::from_i128`].
    pub fn from_i64(dtype: DType, shape: &[usize], values: &[i64]) -> Result<Self, Error> {
        with_element!(dtype, T => {
            Self::from_slice(shape, &values.iter().map(|&x| T::from_i128(x.into())).collect::<Vec<_>>())
        })
    }
}
