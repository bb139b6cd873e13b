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
}

impl Activation {
    /// `max(x, 0)`.
    pub const RELU: Self = Self::Clamp { low: 0.0, high: f32::INFINITY };

    /// Applies the function in place, choosing it once for the whole slice.
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, values: &mut [f32]) {
        macro_rules! each {
            (|$x:ident| $body:expr) => {{
                let mut rest = values;
                if const { S::HAS_FMA } {
                    let mut groups = rest.chunks_exact_mut(4 * S::LANES);
                    for group in &mut groups {
                        let $x = Paired(Paired(simd)).load(group);
                        $body.store(group);
                    }
                    rest = groups.into_remainder();
                }
                let mut chunks = rest.chunks_exact_mut(S::LANES);
                for chunk in &mut chunks {
                    let $x = simd.load(chunk);
                    $body.store(chunk);
                }
                let tail = chunks.into_remainder();
                if !tail.is_empty() {
                    let $x = simd.load_partial(tail);
                    $body.store_partial(tail);
                }
            }};
        }
        match self {
            Self::Identity => {}
            Self::Clamp { low, high } => each!(|x| x.at_least(x.simd().splat(low)).at_most(x.simd().splat(high))),
            Self::Gelu => each!(|x| math::gelu(x)),
            Self::GeluTanh => each!(|x| math::gelu_tanh(x)),
            Self::Silu => each!(|x| math::silu(x)),
            Self::Sigmoid => each!(|x| math::sigmoid(x)),
            Self::Tanh => each!(|x| math::tanh(x)),
            Self::HardSwish => each!(|x| math::hard_swish(x)),
        }
    }
}
