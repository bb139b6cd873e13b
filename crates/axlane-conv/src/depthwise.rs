//! Depthwise convolution: a vector of channels for a strip of adjacent pixels at a time.
//!
//! A packed filter is `[vector][row][column][lane]`. Where the lanes do not divide the channels, the last vector
//! overlaps the one before it, so no load or store is ever partial.

use axlane_contract::micro::Microkernels;
use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::Pool;

use crate::FilterKey;
use crate::epilogue::{self, Epilogue, UNLIMITED};
use crate::filter::Matrix;
use crate::geometry::{Segment, Shape, segments};

/// The pixels of a strip. With a filter row of seven taps and one input, its sums fill 15 of 16 registers.
pub(crate) const STRIP: usize = 7;

/// The fastest level up to `isa` whose vectors are no wider than `channels`.
pub(crate) fn fitting_level(isa: Isa, channels: usize) -> Isa {
    let fits = |&isa: &Isa| Microkernels::of(isa).lanes() <= channels;
    Isa::all().into_iter().take_while(|&slower| slower != isa).chain([isa]).filter(fits).last().unwrap_or(Isa::SCALAR)
}

pub(crate) fn packed_sizes(key: &FilterKey) -> [usize; 3] {
    let lanes = Microkernels::of(key.isa).lanes();
    [key.groups.div_ceil(lanes), key.taps(), lanes]
}

pub(crate) fn pack(key: &FilterKey, filter: &Matrix<'_>, packed: &mut [f32], pool: &Pool) {
    let [_, taps, lanes] = packed_sizes(key);
    pool.for_each_chunk(packed, taps * lanes, |vector, packed| {
        let first = (vector * lanes).min(key.groups - lanes);
        filter.transpose(first..first + lanes, 0, 1, lanes, packed);
    });
}

/// Consecutive rows of a batch of images.
#[derive(Clone, Copy)]
pub(crate) struct Band<'a> {
    pub(crate) values: &'a [f32],
    /// The number of the first row, counted through the batch.
    pub(crate) first_row: usize,
}

/// Computes the output pixels from `first_pixel` on that fill `output`. `input` holds the rows that they need.
pub(crate) fn run(
    isa: Isa,
    shape: &Shape,
    weights: &[f32],
    input: Band<'_>,
    epilogue: &Epilogue<'_>,
    first_pixel: usize,
    output: &mut [f32],
) {
    let (limits, rest) = match epilogue.residual {
        None => epilogue.split_activation(),
        Some(_) => (UNLIMITED, epilogue.activation),
    };
    isa.dispatch(Pixels { shape, weights, input, bias: epilogue.bias, limits, first_pixel, output });
    if let Some(residual) = epilogue.residual {
        let residual = &residual[first_pixel * shape.out_channels..];
        output.iter_mut().zip(residual).for_each(|(value, residual)| *value += residual);
    }
    epilogue::activate(isa, rest, output);
}

struct Pixels<'a> {
    shape: &'a Shape,
    weights: &'a [f32],
    input: Band<'a>,
    bias: Option<&'a [f32]>,
    limits: [f32; 2],
    first_pixel: usize,
    output: &'a mut [f32],
}

impl SimdOp for Pixels<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { shape, weights, input, bias, limits, first_pixel, mut output } = self;
        let ([height, width], [rows, columns], channels) = (shape.input, shape.window, shape.out_channels);
        assert!(channels >= S::LANES && weights.len() == channels.next_multiple_of(S::LANES) * shape.taps());
        assert!(bias.is_none_or(|bias| bias.len() == channels));
        let row_len = width * channels;
        for Segment { image, y, xs } in segments(first_pixel..first_pixel + output.len() / channels, shape.output) {
            let taps = rows.taps(y, height);
            let input = if taps.is_empty() {
                &[]
            } else {
                let row = |tap| image * height + rows.position(y, tap) - input.first_row;
                &input.values[row(taps.start) * row_len..(row(taps.end - 1) + 1) * row_len]
            };
            let target = output.split_off_mut(..xs.len() * channels).expect("the segments cover the output");
            let row = Row {
                shape,
                input,
                rows: taps.len(),
                weights: &weights[taps.start * columns.size * S::LANES..],
                bias,
                limits,
                first_x: xs.start,
                output: target,
            };
            match (columns.size, columns.stride, columns.dilation) {
                _ if S::LANES == 1 => simd.outline(Unrolled::<0, 0>(row)),
                (3, 1, 1) => simd.outline(Unrolled::<3, 1>(row)),
                (3, 2, 1) => simd.outline(Unrolled::<3, 2>(row)),
                (5, 1, 1) => simd.outline(Unrolled::<5, 1>(row)),
                (5, 2, 1) => simd.outline(Unrolled::<5, 2>(row)),
                (7, 1, 1) => simd.outline(Unrolled::<7, 1>(row)),
                _ => simd.outline(Unrolled::<0, 0>(row)),
            }
        }
    }
}

/// Adjacent output pixels of one row.
struct Row<'a> {
    shape: &'a Shape,
    /// From the first input row that is under the filter to the last.
    input: &'a [f32],
    /// The number of filter rows that are not over padding.
    rows: usize,
    /// From the first of those filter rows on.
    weights: &'a [f32],
    bias: Option<&'a [f32]>,
    limits: [f32; 2],
    first_x: usize,
    output: &'a mut [f32],
}

/// A row whose filter has `TAPS` undilated columns and a stride of `STRIDE`; or, when both are 0, any filter.
struct Unrolled<'a, const TAPS: usize, const STRIDE: usize>(Row<'a>);

impl<const TAPS: usize, const STRIDE: usize> SimdOp for Unrolled<'_, TAPS, STRIDE> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut row = self.0;
        let (columns, width) = (row.shape.window[1], row.shape.input[1]);
        let pixels = row.output.len() / row.shape.out_channels;
        for first in (0..pixels).step_by(STRIP) {
            let (x, count) = (row.first_x + first, STRIP.min(pixels - first));
            let inside = columns.start(x) >= 0 && columns.position(x + STRIP - 1, columns.size - 1) < width;
            // SAFETY: `Pixels` cut the slices to the shape, the strip lies in the output, and `inside` was just tested.
            unsafe {
                if inside && count == STRIP {
                    row.strip::<S, TAPS, STRIDE, false>(simd, first, STRIP);
                } else {
                    row.strip::<S, TAPS, STRIDE, true>(simd, first, count);
                }
            }
        }
    }
}

impl Row<'_> {
    /// Computes every channel of `count` pixels, from number `first` of this row's.
    ///
    /// # Safety
    /// The slices must be as [`Row`] describes them and hold those pixels. Unless `EDGE`, the strip must be whole and
    /// none of its taps may be over padding.
    #[inline(always)]
    unsafe fn strip<S: Simd, const TAPS: usize, const STRIDE: usize, const EDGE: bool>(
        &mut self,
        simd: S,
        first: usize,
        count: usize,
    ) {
        let (channels, width, [rows, columns]) = (self.shape.out_channels, self.shape.input[1], self.shape.window);
        let row_step = rows.dilation.wrapping_mul(width * channels);
        let vector_len = self.shape.taps() * S::LANES;
        let left = columns.position(self.first_x + first, 0);
        let corner = self.input.as_ptr().wrapping_add(left.wrapping_mul(channels));
        let output = self.output[first * channels..].as_mut_ptr();
        // One bit for each column of an unrolled strip that is inside the input.
        let span = if TAPS == 0 { 0 } else { (STRIP - 1) * STRIDE + TAPS };
        let present = (0..span).fold(0u32, |bits, at| bits | u32::from(left.wrapping_add(at) < width) << at);

        for vector in 0..channels.div_ceil(S::LANES) {
            let channel = (vector * S::LANES).min(channels - S::LANES);
            let mut source = corner.wrapping_add(channel);
            let mut weights = self.weights.as_ptr().wrapping_add(vector * vector_len);
            // SAFETY: the vector lies within the channels, only the rows that `input` holds are visited, and a column
            // is read only if it is within the width.
            unsafe {
                let bias =
                    if let Some(bias) = self.bias { simd.load_ptr(bias.as_ptr().add(channel)) } else { simd.zero() };
                let mut sums = [bias; STRIP];
                for _ in 0..self.rows {
                    if TAPS == 0 {
                        for tap in 0..columns.size {
                            let weight = simd.load_ptr(weights.add(tap * S::LANES));
                            for (pixel, sum) in sums.iter_mut().enumerate() {
                                let at = tap * columns.dilation + pixel * columns.stride;
                                if !EDGE || left.wrapping_add(at) < width {
                                    let value = simd.load_ptr(source.wrapping_add(at.wrapping_mul(channels)));
                                    *sum = value.mul_add(weight, *sum);
                                }
                            }
                        }
                    } else {
                        let present = if EDGE { present } else { u32::MAX };
                        add_row::<S, TAPS, STRIDE>(simd, &mut sums, source, channels, present, weights);
                    }
                    source = source.wrapping_add(row_step);
                    weights = weights.add(columns.size * S::LANES);
                }
                let (low, high) = (simd.splat(self.limits[0]), simd.splat(self.limits[1]));
                for (pixel, sum) in sums.into_iter().enumerate() {
                    if !EDGE || pixel < count {
                        sum.at_least(low).at_most(high).store_ptr(output.add(pixel * channels + channel));
                    }
                }
            }
        }
    }
}

/// Adds one filter row to a strip's sums, loading each input once for all the pixels that use it.
///
/// # Safety
/// `weights` must hold `TAPS` vectors, and `source` one at each multiple of `step` whose bit is set in `present`.
#[inline(always)]
unsafe fn add_row<S: Simd, const TAPS: usize, const STRIDE: usize>(
    simd: S,
    sums: &mut [S::F32; STRIP],
    source: *const f32,
    step: usize,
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
                let value = unsafe { simd.load_ptr(source.wrapping_add(step.wrapping_mul($column))) };
                for (pixel, sum) in sums.iter_mut().enumerate() {
                    if let Some(&tap) = taps.get(usize::wrapping_sub($column, pixel * STRIDE)) {
                        *sum = value.mul_add(tap, *sum);
                    }
                }
            }
        )*};
    }
    const { assert!((STRIP - 1) * STRIDE + TAPS <= 17) };
    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
}
