//! What is done to each sum before it is stored.

use axlane_simd::{Activation, Isa, Simd, SimdOp};

use crate::error::{Error, check_len};
use crate::geometry::Shape;

/// Each output is `activation(sum + bias[channel] + residual)`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Epilogue<'a> {
    /// One value for each output channel.
    pub bias: Option<&'a [f32]>,
    /// An array of the output's shape.
    pub residual: Option<&'a [f32]>,
    /// The function applied last.
    pub activation: Activation,
}

/// The limits that change no value.
pub(crate) const UNLIMITED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

impl<'a> Epilogue<'a> {
    /// An epilogue with all three steps. [`Epilogue::default`] has none.
    pub fn new(bias: Option<&'a [f32]>, residual: Option<&'a [f32]>, activation: Activation) -> Self {
        Self { bias, residual, activation }
    }

    pub(crate) fn check(&self, shape: &Shape) -> Result<(), Error> {
        self.bias.map_or(Ok(()), |bias| check_len("bias", shape.out_channels, bias.len()))?;
        self.residual.map_or(Ok(()), |residual| check_len("residual", shape.output_len(), residual.len()))
    }

    /// The activation as limits that a kernel applies in registers, and what is left for a pass over the stored block.
    pub(crate) fn split_activation(&self) -> ([f32; 2], Activation) {
        match self.activation {
            Activation::Clamp { low, high } => ([low, high], Activation::Identity),
            other => (UNLIMITED, other),
        }
    }
}

/// Applies `activation` in place. The only copy of the activations' code in this crate.
#[inline(never)]
pub(crate) fn activate(isa: Isa, activation: Activation, values: &mut [f32]) {
    struct Activate<'a>(Activation, &'a mut [f32]);

    impl SimdOp for Activate<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) {
            self.0.apply(simd, self.1);
        }
    }

    if activation != Activation::Identity {
        isa.dispatch(Activate(activation, values));
    }
}
