//! The functions that a kernel can apply to its result before storing it.

use crate::{Simd, Vector, interleaved::Paired, math};

/// A function applied to each result of a product or a convolution.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// No change.
    #[default]
    Identity,
    /// Limits values to `low..=high`, keeping NaN.
    Clamp {
        /// The smallest result.
        low: f32,
        /// The largest result.
        high: f32,
    },
    /// [`math::gelu`].
    Gelu,
    /// [`math::gelu_tanh`].
    GeluTanh,
    /// [`math::silu`].
    Silu,
    /// [`math::sigmoid`].
    Sigmoid,
    /// [`math::tanh`].
    Tanh,
    /// [`math::hard_swish`].
    HardSwish,
    /// [`math::exp`].
    Exp,
    /// [`math::erf`].
    Erf,
}

impl Activation {
    /// `max(x, 0)`.
    pub const RELU: Self = Self::Clamp { low: 0.0, high: f32::INFINITY };

    /// Applies the function in place, choosing it once for the whole slice.
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, values: &mut [f32]) {
        let start = values.as_mut_ptr();
        if self != Self::Identity {
            // SAFETY: both are the slice.
            unsafe { self.apply_ptr(simd, start, start, values.len()) }
        }
    }

    /// Applies the function on the way from `source` to `target`.
    ///
    /// # Safety
    /// `source` must be readable and `target` writable for `len` values. They are the same or do not overlap.
    #[inline(always)]
    pub unsafe fn apply_ptr<S: Simd>(self, simd: S, source: *const f32, target: *mut f32, len: usize) {
        macro_rules! each {
            (|$x:ident| $body:expr) => {
                // SAFETY: the caller vouches for `len` values, and each is read before it is written.
                unsafe {
                    let mut at = 0;
                    while const { S::HAS_FMA } && at + 4 * S::LANES <= len {
                        let $x = Paired(Paired(simd)).load_ptr(source.add(at));
                        $body.store_ptr(target.add(at));
                        at += 4 * S::LANES;
                    }
                    while at < len {
                        let count = S::LANES.min(len - at);
                        let $x = simd.load_partial(std::slice::from_raw_parts(source.add(at), count));
                        let result = $body;
                        if count == S::LANES {
                            result.store_ptr(target.add(at));
                        } else {
                            target.add(at).write_bytes(0, count);
                            result.store_partial(std::slice::from_raw_parts_mut(target.add(at), count));
                        }
                        at += S::LANES;
                    }
                }
            };
        }
        match self {
            // SAFETY: the caller vouches for both.
            Self::Identity => unsafe { target.copy_from(source, len) },
            Self::Clamp { low, high } => each!(|x| x.at_least(x.simd().splat(low)).at_most(x.simd().splat(high))),
            Self::Gelu => each!(|x| math::gelu(x)),
            Self::GeluTanh => each!(|x| math::gelu_tanh(x)),
            Self::Silu => each!(|x| math::silu(x)),
            Self::Sigmoid => each!(|x| math::sigmoid(x)),
            Self::Tanh => each!(|x| math::tanh(x)),
            Self::HardSwish => each!(|x| math::hard_swish(x)),
            Self::Exp => each!(|x| math::exp(x)),
            Self::Erf => each!(|x| math::erf(x)),
        }
    }
}
