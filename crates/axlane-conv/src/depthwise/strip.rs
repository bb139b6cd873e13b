//! The kernel: the sums of a strip stay in registers, as does one row of the filter at a time.

use axlane_simd::{Simd, SimdOp, Vector};

use crate::geometry::Shape;

/// The pixels of a strip. With a filter row of seven taps and one input, its sums fill 15 of 16 registers.
pub(crate) const STRIP: usize = 7;

/// The taps of a long filter that are summed before their sum is set aside, which keeps it from losing digits.
const SUM_RUN: usize = 512;

const LANE_NUMBERS: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

/// Adjacent output pixels of one row.
pub(super) struct Row<'a> {
    pub(super) shape: &'a Shape,
    /// A ring of whole rows.
    pub(super) input: &'a [f32],
    /// Where the first row under the filter starts in the ring.
    pub(super) top: usize,
    /// From one row under the filter to the next, before wrapping around.
    pub(super) row_step: usize,
    /// The number of filter rows that are not over padding.
    pub(super) rows: usize,
    /// The input and output channels of a group. The outputs are a power of two.
    pub(super) group: [usize; 2],
    /// The packed filter, from the first row that is not over padding on.
    pub(super) weights: &'a [f32],
    pub(super) bias: Option<&'a [f32]>,
    pub(super) limits: [f32; 2],
    pub(super) first_x: usize,
    pub(super) output: &'a mut [f32],
}

/// A row whose filter has `TAPS` undilated columns and a stride of `STRIDE`; or, when both are 0, any filter. A vector
/// spans `GROUPS` groups; 0 stands for one in each lane, which is the depthwise case.
pub(super) struct Strips<'a, const TAPS: usize, const STRIDE: usize, const GROUPS: usize>(pub(super) Row<'a>);

impl<const TAPS: usize, const STRIDE: usize, const GROUPS: usize> SimdOp for Strips<'_, TAPS, STRIDE, GROUPS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (shape, first_x) = (self.0.shape, self.0.first_x);
        let (columns, pixels) = (shape.window[1], self.0.output.len() / shape.out_channels);
        for first in (0..pixels).step_by(STRIP) {
            let (x, count) = (first_x + first, STRIP.min(pixels - first));
            let inside = columns.start(x) >= 0 && columns.position(x + STRIP - 1, columns.size - 1) < shape.input[1];
            // SAFETY: the row's maker checked its slices, the strip lies in the output, and `inside` was just tested.
            unsafe {
                // A second copy without the tests repays its compile time only where arithmetic is quick.
                if const { S::HAS_FMA && GROUPS < 2 } && inside && count == STRIP {
                    self.strip::<S, false>(simd, first, STRIP);
                } else {
                    self.strip::<S, true>(simd, first, count);
                }
            }
        }
    }
}

impl<const TAPS: usize, const STRIDE: usize, const GROUPS: usize> Strips<'_, TAPS, STRIDE, GROUPS> {
    /// Computes every channel of `count` pixels, from number `first` of the row's.
    ///
    /// # Safety
    /// The slices must be as [`Row`] describes them and hold those pixels. Unless `EDGE`, the strip must be whole and
    /// none of its taps may be over padding.
    #[inline(always)]
    unsafe fn strip<S: Simd, const EDGE: bool>(&mut self, simd: S, first: usize, count: usize) {
        let Row { shape, input, top, row_step, rows, group, weights, bias, limits, first_x, .. } = self.0;
        let (channels, width, columns) = (shape.out_channels, shape.input[1], shape.window[1]);
        let ([inputs, outputs], step) = if GROUPS == 0 { ([1, 1], channels) } else { (group, shape.in_channels) };
        let input_weights = shape.taps() * S::LANES;
        let left = columns.position(first_x + first, 0);
        let corner = input.as_ptr().wrapping_add(left.wrapping_mul(step));
        let output = self.0.output[first * channels..].as_mut_ptr();
        // One bit for each column of an unrolled strip that is inside the input.
        let ones_before = |limit: usize| (1u32 << (limit.wrapping_sub(left) as isize).clamp(0, 31)) - 1;
        let present = if EDGE { ones_before(width) & !ones_before(0) } else { u32::MAX };
        let (low, high) = (simd.splat(limits[0]), simd.splat(limits[1]));

        for vector in 0..channels.div_ceil(S::LANES) {
            let channel = (vector * S::LANES).min(channels - S::LANES);
            let corner = corner.wrapping_add((channel >> outputs.trailing_zeros()) * inputs);
            let (mut top, mut weights) = (top, weights.as_ptr().wrapping_add(vector * inputs * input_weights));
            // SAFETY: the vector lies within the channels and starts a group or lies in one, only rows of the ring are
            // visited, and a column is read only if it is within the width.
            unsafe {
                let bias = if let Some(bias) = bias { simd.load_ptr(bias.as_ptr().add(channel)) } else { simd.zero() };
                let (mut sums, mut totals, mut terms) = ([bias; STRIP], [simd.zero(); STRIP], 0);
                for _ in 0..rows {
                    let source = corner.wrapping_add(top);
                    if const { TAPS == 0 } {
                        for tap in 0..columns.size {
                            let weight = simd.load_ptr(weights.add(tap * S::LANES));
                            for (pixel, sum) in sums.iter_mut().enumerate() {
                                let at = tap * columns.dilation + pixel * columns.stride;
                                if !EDGE || left.wrapping_add(at) < width {
                                    *sum =
                                        simd.load_ptr(source.wrapping_add(at.wrapping_mul(step))).mul_add(weight, *sum);
                                }
                            }
                            terms += 1;
                            if terms % SUM_RUN == 0 {
                                for (total, sum) in totals.iter_mut().zip(&mut sums) {
                                    (*total, *sum) = (*total + *sum, simd.zero());
                                }
                            }
                        }
                    } else {
                        for input in 0..inputs {
                            let (source, weights) = (source.wrapping_add(input), weights.add(input * input_weights));
                            Self::add_row(simd, &mut sums, source, [step, inputs], present, weights);
                        }
                    }
                    top += row_step;
                    top = top.min(top.wrapping_sub(input.len()));
                    weights = weights.add(if TAPS == 0 { columns.size } else { TAPS } * S::LANES);
                }
                for (pixel, sum) in sums.into_iter().enumerate() {
                    let sum = if const { TAPS == 0 } { sum + totals[pixel] } else { sum };
                    if !EDGE || pixel < count {
                        sum.at_least(low).at_most(high).store_ptr(output.add(pixel * channels + channel));
                    }
                }
            }
        }
    }

    /// Adds one filter row to a strip's sums, loading each input once for all the pixels that use it. `steps` lead from
    /// one pixel, and from one group, to the next.
    ///
    /// # Safety
    /// `weights` must hold `TAPS` vectors, and `source` a vector's inputs in each column whose bit is set in `present`.
    #[inline(always)]
    unsafe fn add_row<S: Simd>(
        simd: S,
        sums: &mut [S::F32; STRIP],
        source: *const f32,
        steps: [usize; 2],
        present: u32,
        weights: *const f32,
    ) {
        let mut taps = [simd.zero(); TAPS];
        for (index, tap) in taps.iter_mut().enumerate() {
            // SAFETY: the caller vouches for the weights.
            *tap = unsafe { simd.load_ptr(weights.add(index * S::LANES)) };
        }
        // Spelled out because the sums stay in registers only if every index is a constant.
        macro_rules! columns {
            ($($column:literal)*) => {$(
                if const { $column < (STRIP - 1) * STRIDE + TAPS } && present & (1 << $column) != 0 {
                    // SAFETY: the caller vouches for the columns that are present.
                    let value = unsafe { Self::load(simd, source.wrapping_add(steps[0].wrapping_mul($column)), steps[1]) };
                    columns!(@taps value, $column, 0 1 2 3 4 5 6);
                }
            )*};
            (@taps $value:ident, $column:literal, $($pixel:literal)*) => {$(
                if const { usize::wrapping_sub($column, $pixel * STRIDE) < TAPS } {
                    sums[$pixel] = $value.mul_add(taps[usize::wrapping_sub($column, $pixel * STRIDE)], sums[$pixel]);
                }
            )*};
        }
        const { assert!(STRIP == 7 && (STRIP - 1) * STRIDE + TAPS <= 17) };
        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    }

    /// Gives each lane the input of its group.
    ///
    /// # Safety
    /// `source` must hold a value for each of the vector's groups, `group_step` apart.
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, source: *const f32, group_step: usize) -> S::F32 {
        // SAFETY: the caller vouches for the extent.
        unsafe {
            if const { GROUPS == 0 } {
                return simd.load_ptr(source);
            }
            let mut value = simd.splat(*source);
            for group in 1..GROUPS {
                let earlier = simd.load(&LANE_NUMBERS).lt(simd.splat((group * S::LANES / GROUPS) as f32));
                value = S::F32::select(earlier, value, simd.splat(*source.add(group * group_step)));
            }
            value
        }
    }
}
