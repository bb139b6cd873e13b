//! Rounds activations to bytes, with a scale for every 32.

use std::array;

use axlane_simd::{Bits, Simd, SimdOp, Vector};
use axlane_tensor::Group;

use super::{dot::Unit, form::STEPS};

/// One group of one row, as the kernels read it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Rounded {
    /// Four signed bytes for each step.
    pub steps: [u32; STEPS],
    /// What the sum of the group, or of each half, [starts](Unit::start) from.
    pub starts: [u32; 2],
    /// NaN if a value is not finite.
    pub scale: f32,
    /// The sum of the rounded values, which meets the weights' offset.
    pub sum: f32,
}

// SAFETY: its fields are all 32 bits wide, so it has no padding, and any bits are valid for them.
unsafe impl bytemuck::Zeroable for Rounded {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Rounded {}

pub(super) struct Round<'a> {
    pub values: &'a [f32],
    pub groups: &'a mut [Rounded],
    pub unit: Unit,
    pub centre: Option<u8>,
    pub has_halves: bool,
}

impl SimdOp for Round<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (values, group) in self.values.as_chunks::<{ Group::LEN }>().0.iter().zip(self.groups) {
            // Magnitudes order as their bits do, with NaN above infinity.
            let largest = f32::from_bits(values.iter().fold(0, |most, x| most.max(x.to_bits() & 0x7fff_ffff)));
            let mut rounded = [0.0; Group::LEN];
            let inverse = 127.0 / largest;
            if largest.is_finite() && inverse.is_finite() {
                for (values, rounded) in values.chunks_exact(S::LANES).zip(rounded.chunks_exact_mut(S::LANES)) {
                    (simd.load(values) * simd.splat(inverse)).round_to_int().to_float_bits().store(rounded);
                }
            }
            let rounded: [i32; Group::LEN] = bytemuck::cast(rounded);
            let [first, second]: [[i32; 4]; 2] = array::from_fn(|half| {
                array::from_fn(|byte| (0..4).map(|step| rounded[16 * half + 4 * step + byte]).sum())
            });
            let whole: [i32; 4] = array::from_fn(|byte| first[byte] + second[byte]);
            let scale = if largest.is_finite() { largest / 127.0 } else { f32::NAN };
            let parts = [if self.has_halves { first } else { whole }, second];
            *group = Rounded {
                steps: bytemuck::cast(rounded.map(|value| value as i8)),
                starts: [self.unit.start(self.centre, parts[0]), self.unit.start(self.centre, parts[1])],
                scale,
                sum: scale * whole.iter().sum::<i32>() as f32,
            };
        }
    }
}
