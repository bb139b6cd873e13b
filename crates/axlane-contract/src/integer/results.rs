//! What becomes of exact integer sums, whether a product or a convolution made them.

use std::{marker::PhantomData, ops::Range, slice};

use axlane_simd::{Bits, Isa, Simd, SimdOp, Vector};

use super::Requantization;
use crate::{Epilogue, Strides, epilogue::RawEpilogue, layout::check_len};

/// Where the results of an integer product or convolution go.
#[derive(Debug)]
#[non_exhaustive]
pub enum IntOutput<'a> {
    /// The exact sums, wrapping on overflow.
    I32(&'a mut [i32]),
    /// The sums as floats, times `epilogue`'s alpha and a scale, and then through the rest of `epilogue`.
    F32 {
        /// The results.
        out: &'a mut [f32],
        /// One scale, or one per column.
        scales: &'a [f32],
        /// Its alpha is the place for the activations' scale.
        epilogue: Epilogue<'a>,
    },
    /// The sums rounded to bytes again.
    Bytes {
        /// The results.
        out: &'a mut [u8],
        /// How each column is rounded.
        rounding: &'a Requantization,
        /// Laid out as `out`. It is read only if `rounding` [adds one](Requantization::then_add).
        residual: &'a [u8],
    },
}

enum Kind<'a> {
    I32,
    F32(&'a [f32], RawEpilogue),
    Bytes(&'a Requantization, &'a [u8]),
}

/// An [`IntOutput`] that tasks fill block by block.
pub struct IntResults<'a> {
    kind: Kind<'a>,
    out: *mut u8,
    pub(super) size: [usize; 2],
    stride: usize,
    borrowed: PhantomData<&'a mut [u8]>,
}

// SAFETY: only `finish` writes, and its callers keep their blocks apart.
unsafe impl Sync for IntResults<'_> {}

impl<'a> IntResults<'a> {
    /// For `rows` rows of `cols` results, `stride` apart.
    ///
    /// # Panics
    /// If the output or one of its operands is too short.
    #[track_caller]
    pub fn new(output: IntOutput<'a>, [rows, cols]: [usize; 2], stride: usize) -> Self {
        let needed = Strides::row_major(stride).extent("the output", rows, cols).unwrap_or(usize::MAX);
        let (kind, out, len) = match output {
            IntOutput::I32(out) => (Kind::I32, out.as_mut_ptr().cast(), out.len()),
            IntOutput::F32 { out, scales, epilogue } => {
                check_len("the scales", scales.len(), if scales.len() == 1 { 1 } else { cols });
                (Kind::F32(scales, epilogue.checked(rows, cols)), out.as_mut_ptr().cast(), out.len())
            }
            IntOutput::Bytes { out, rounding, residual } => {
                check_len("the rounding", rounding.cols(), cols);
                check_len("the residual", residual.len(), if rounding.adds() { needed } else { 0 });
                (Kind::Bytes(rounding, residual), out.as_mut_ptr(), out.len())
            }
        };
        check_len("the output", len, needed);
        Self { kind, out, size: [rows, cols], stride, borrowed: PhantomData }
    }

    /// Turns rows of `sums`, which are `sums_stride` apart, into a block of the results.
    ///
    /// # Safety
    /// No other thread may be finishing any of the same results.
    ///
    /// # Panics
    /// If the block is not within the output, or `sums` is too short.
    pub unsafe fn finish(&self, isa: Isa, sums: &[i32], sums_stride: usize, rows: Range<usize>, cols: Range<usize>) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.finish_words(isa, bytemuck::cast_slice(sums), false, sums_stride, rows, cols) }
    }

    /// As [`finish`](Self::finish), for sums that floats hold exactly. It may overwrite them.
    ///
    /// # Safety
    /// As for `finish`.
    pub unsafe fn finish_floats(
        &self,
        isa: Isa,
        sums: &mut [f32],
        stride: usize,
        rows: Range<usize>,
        cols: Range<usize>,
    ) {
        let stays = matches!(self.kind, Kind::Bytes(rounding, _) if !rounding.adds());
        if !stays {
            isa.dispatch(ToIntegers(sums));
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.finish_words(isa, sums, stays, stride, rows, cols) }
    }

    unsafe fn finish_words(
        &self,
        isa: Isa,
        sums: &[f32],
        are_floats: bool,
        sums_stride: usize,
        rows: Range<usize>,
        cols: Range<usize>,
    ) {
        assert!(rows.end <= self.size[0] && cols.end <= self.size[1], "the block is outside the output");
        if rows.is_empty() || cols.is_empty() {
            return;
        }
        check_len("the sums", sums.len(), (rows.len() - 1).saturating_mul(sums_stride).saturating_add(cols.len()));
        isa.dispatch(Block { results: self, sums, are_floats, sums_stride, rows: rows.clone(), cols: cols.clone() });
        if let Kind::F32(_, epilogue) = &self.kind {
            // SAFETY: the block is within what `new` checked, and is the caller's.
            unsafe { epilogue.finish(isa, self.out.cast(), self.stride, rows, cols) };
        }
    }
}

struct ToIntegers<'a>(&'a mut [f32]);

impl SimdOp for ToIntegers<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for sums in self.0.chunks_mut(S::LANES) {
            simd.load_partial(sums).round_to_int().to_float_bits().store_partial(sums);
        }
    }
}

struct Block<'a> {
    results: &'a IntResults<'a>,
    /// The bits of `i32` values, unless they `are_floats`.
    sums: &'a [f32],
    are_floats: bool,
    sums_stride: usize,
    rows: Range<usize>,
    cols: Range<usize>,
}

impl SimdOp for Block<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { results: IntResults { kind, out, stride, .. }, sums, are_floats, sums_stride, rows, cols } = self;
        let (first, len, count, corner) = (cols.start, cols.len(), rows.len(), rows.start * stride + cols.start);
        let lines =
            rows.enumerate().map(|(index, row)| (row, row * stride + first, &sums[index * sums_stride..][..len]));
        // SAFETY: `finish` checked the block, which is its caller's, and `new` checked the operands.
        unsafe {
            match *kind {
                Kind::I32 => {
                    for (_, at, sums) in lines {
                        slice::from_raw_parts_mut(out.cast::<f32>().add(at), len).copy_from_slice(sums);
                    }
                }
                Kind::F32(scales, ref epilogue) => {
                    for (row, at, sums) in lines {
                        let out = slice::from_raw_parts_mut(out.cast::<f32>().add(at), len);
                        scale(simd, sums, scales, epilogue, [row, first], out);
                    }
                }
                Kind::Bytes(rounding, residual) => {
                    let rounder = rounding.for_columns(simd, cols);
                    let (sums, out) = ((sums.as_ptr(), sums_stride), (out.add(corner), *stride));
                    let residual = residual.as_ptr().wrapping_add(corner);
                    match (are_floats, rounding.adds()) {
                        (_, true) => rounder.round::<false, true>(count, sums, residual, out),
                        (true, _) => rounder.round::<true, false>(count, sums, residual, out),
                        _ => rounder.round::<false, false>(count, sums, residual, out),
                    }
                }
            }
        }
    }
}

/// The part of the epilogue that a float kernel does in registers.
///
/// # Safety
/// The epilogue's operands must cover this part of the row.
#[inline(always)]
unsafe fn scale<S: Simd>(
    simd: S,
    sums: &[f32],
    scales: &[f32],
    epilogue: &RawEpilogue,
    [row, first]: [usize; 2],
    out: &mut [f32],
) {
    let alpha = simd.splat(epilogue.alpha);
    for (vector, out) in out.chunks_mut(S::LANES).enumerate() {
        let at = vector * S::LANES;
        let scale = if let [scale] = scales { simd.splat(*scale) } else { simd.load_partial(&scales[first + at..]) };
        let mut value = simd.load_partial(&sums[at..]).to_bits().to_float() * (scale * alpha);
        for term in [epilogue.bias.at(0, first + at), epilogue.residual.at(row, first + at)] {
            if !term.is_null() {
                // SAFETY: the caller vouches for the operands.
                value += simd.load_partial(unsafe { slice::from_raw_parts(term, out.len()) });
            }
        }
        if let Some([low, high]) = epilogue.clamp {
            value = value.at_least(simd.splat(low)).at_most(simd.splat(high));
        }
        value.store_partial(out);
    }
}
