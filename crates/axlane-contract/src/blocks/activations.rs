//! Rounds activations to bytes, with a scale for every 32.

use std::array;

use axlane_simd::{Bits, Simd, SimdOp, Vector};
use axlane_tensor::Group;

use super::{
    crossed,
    form::{Form, STEPS},
    strip::Method,
};

/// One group of one row, as the kernels read it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Rounded<const WORDS: usize = STEPS> {
    /// Four signed bytes for each step, unless they have been [widened](crossed::widen_row).
    pub steps: [u32; WORDS],
    /// What the sum of the group, or of each half, starts from.
    pub starts: [u32; 2],
    /// NaN if a value is not finite.
    pub scale: f32,
    /// The sum of the rounded values, which meets the weights' offset.
    pub sum: f32,
}

// SAFETY: its fields are all 32 bits wide, so it has no padding, and any bits are valid for them.
unsafe impl<const WORDS: usize> bytemuck::Zeroable for Rounded<WORDS> {}
// SAFETY: as above.
unsafe impl<const WORDS: usize> bytemuck::Pod for Rounded<WORDS> {}

/// The values of scratch that one group of one row takes.
pub(super) fn rounded_len(method: Method) -> usize {
    match method {
        Method::Bytes(_) => size_of::<Rounded>() / size_of::<f32>(),
        Method::Crossed => size_of::<Rounded<{ 2 * STEPS }>>() / size_of::<f32>(),
        Method::Floats => 0,
    }
}

pub(super) struct Round<'a> {
    pub values: &'a [f32],
    pub groups: &'a mut [f32],
    pub method: Method,
    pub form: Form,
}

impl SimdOp for Round<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (centre, groups) = (self.form.centre(), self.groups.chunks_exact_mut(rounded_len(self.method)));
        for (values, group) in self.values.as_chunks::<{ Group::LEN }>().0.iter().zip(groups) {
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
            let steps = bytemuck::cast(rounded.map(|value| value as i8));
            let sum = scale * whole.iter().sum::<i32>() as f32;
            if let Method::Bytes(unit) = self.method {
                let starts =
                    [unit.start(centre, if self.form.has_halves { first } else { whole }), unit.start(centre, second)];
                bytemuck::cast_slice_mut::<_, Rounded>(group)[0] = Rounded { steps, starts, scale, sum };
            } else {
                let (steps, start) = crossed::widen_row(steps);
                bytemuck::cast_slice_mut(group)[0] = Rounded { steps, starts: [start; 2], scale, sum };
            }
        }
    }
}
