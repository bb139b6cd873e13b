//! The left operand of an integer product, and its rows in the form that the kernels read.

use std::{fmt, ops::Range};

use axlane_simd::{Bits, Simd, SimdOp, Vector};

use super::{ByteType, weights::STEP_DEPTH};
use crate::{Strides, layout::LINE};

pub(super) const EVEN_BYTES: u32 = 0x00ff_00ff;

/// Writes the given rows of A, in order and this many bytes apart. It may leave anything between and after them.
pub type GatherRows<'a> = &'a (dyn Fn(Range<usize>, &mut [u8], usize) + Sync);

/// Copies the first `len` bytes, and perhaps some more. A short run then needs no call.
#[inline(always)]
pub fn copy_run(source: &[u8], out: &mut [u8], len: usize) {
    const SHORT: usize = 32;
    match (source.first_chunk::<SHORT>(), out.first_chunk_mut::<SHORT>()) {
        (Some(source), Some(out)) if len <= SHORT => *out = *source,
        _ => out[..len].copy_from_slice(&source[..len]),
    }
}

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Stored(&'a [u8]),
    Gathered(GatherRows<'a>),
}

/// The left operand of an [`IntGemm`](super::IntGemm).
#[derive(Clone, Copy)]
pub struct IntActivations<'a> {
    pub(super) source: Source<'a>,
    element: ByteType,
    zero_point: u8,
}

impl<'a> IntActivations<'a> {
    /// Unsigned values, and the one that stands for zero.
    pub fn u8(values: &'a [u8], zero_point: u8) -> Self {
        Self::stored(values, ByteType::U8, zero_point)
    }

    /// Signed values, and the one that stands for zero.
    pub fn i8(values: &'a [i8], zero_point: i8) -> Self {
        Self::stored(bytemuck::cast_slice(values), ByteType::I8, zero_point as u8)
    }

    /// Values of either type, as their bytes.
    pub fn stored(bytes: &'a [u8], element: ByteType, zero_point: u8) -> Self {
        Self { source: Source::Stored(bytes), element, zero_point }
    }

    /// Rows that are made as they are needed, such as a convolution's patches.
    pub fn gathered(gather: GatherRows<'a>, element: ByteType, zero_point: u8) -> Self {
        Self { source: Source::Gathered(gather), element, zero_point }
    }

    pub(super) fn unsigned_zero(&self) -> i32 {
        i32::from(self.zero_point ^ self.element.flip())
    }

    pub(super) fn copy_rows(&self, rows: Range<usize>, strides: Strides, depth: usize, out: &mut [u8], stride: usize) {
        let bytes = match self.source {
            Source::Gathered(gather) => return gather(rows, out, stride),
            Source::Stored(bytes) => bytes,
        };
        for (index, row) in rows.enumerate().filter(|_| depth > 0) {
            let (source, out) = (&bytes[strides.offset(row, 0)..], &mut out[index * stride..]);
            if strides.col == 1 {
                copy_run(source, out, depth);
            } else {
                out[..depth].iter_mut().enumerate().for_each(|(k, byte)| *byte = source[k * strides.col]);
            }
        }
    }
}

impl fmt::Debug for IntActivations<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IntActivations({:?}, zero point {})", self.element, self.zero_point)
    }
}

/// Makes copied rows unsigned and pads them to whole steps. For a crossed product, it also widens each into the plane
/// of its even bytes and that of its odd ones.
pub(super) struct PrepareRows<'a> {
    pub a: &'a IntActivations<'a>,
    pub depth: usize,
    pub crossed: bool,
    /// What the kernel's weights exceed the true ones by, if that is the same in every column.
    pub shared_point: Option<i32>,
    pub words: &'a mut [u32],
    /// What each row's sums start from.
    pub starts: &'a mut [i32],
    /// Each row's sum. With a shared point, it may be left unwritten.
    pub totals: &'a mut [i32],
}

impl SimdOp for PrepareRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { a, depth, crossed, shared_point, words, starts, totals } = self;
        let (quads, flip) = (2 * depth.div_ceil(STEP_DEPTH), u32::from(a.element.flip()) * 0x0101_0101);
        if depth == 0 {
            starts.fill(0);
            return totals.fill(0);
        }
        let kept = u64::MAX >> (8 * (4 * quads - depth));
        let rows = words.chunks_exact_mut(if crossed { 2 * quads } else { quads });
        for ((row, start), total) in rows.zip(starts).zip(totals) {
            let (row, odds) = row.split_at_mut(quads);
            if kept != u64::MAX {
                for (word, kept) in row[quads - 2..].iter_mut().zip([kept as u32, (kept >> 32) as u32]) {
                    *word = *word & kept | flip & !kept;
                }
            }
            let point = shared_point.unwrap_or(0);
            if shared_point.is_none() || (point != 0 && !crossed) {
                *total = row.iter().fold(0i32, |total, word| {
                    let pairs = ((word ^ flip) & EVEN_BYTES) + ((word ^ flip) >> 8 & EVEN_BYTES);
                    total.wrapping_add(((pairs & 0xffff) + (pairs >> 16)) as i32)
                });
            }
            *start = if crossed {
                widen(simd, row, odds, flip, point as u32).wrapping_neg()
            } else {
                row.iter_mut().for_each(|word| *word ^= flip);
                total.wrapping_mul(-point)
            };
        }
    }
}

/// Gives the products of the row's values with each other, plus `point` times their sum.
#[inline(always)]
fn widen<S: Simd>(simd: S, evens: &mut [u32], odds: &mut [u32], flip: u32, point: u32) -> i32 {
    // Both come from one product: `(e + p)(o + p) = e o + p (e + o) + p p`.
    let (points, whole) = (point * 0x0001_0001, evens.len() / S::LANES * S::LANES);
    let mut total = (2 * evens.len() as u32).wrapping_mul(point * point).wrapping_neg();
    for (even, odd) in evens[whole..].iter_mut().zip(&mut odds[whole..]) {
        (*even, *odd) = ((*even ^ flip) & EVEN_BYTES, (*even ^ flip) >> 8 & EVEN_BYTES);
        let [even, odd] = [*even + points, *odd + points];
        total = total.wrapping_add((even & 0xffff) * (odd & 0xffff) + (even >> 16) * (odd >> 16));
    }
    let (mut products, mask, points) = (simd.splat_bits(0), simd.splat_bits(EVEN_BYTES), simd.splat_bits(points));
    let (evens, odds): (&mut [f32], &mut [f32]) = (bytemuck::cast_slice_mut(evens), bytemuck::cast_slice_mut(odds));
    for (evens, odds) in evens.chunks_exact_mut(S::LANES).zip(odds.chunks_exact_mut(S::LANES)) {
        let bytes = simd.load(evens).to_bits() ^ simd.splat_bits(flip);
        let (even, odd) = (bytes & mask, bytes.shift_right(8) & mask);
        even.to_float_bits().store(evens);
        odd.to_float_bits().store(odds);
        products = products + (even + points).dot_i16_pairs(odd + points);
    }
    let mut lanes = [0.0; LINE];
    products.to_float_bits().store(&mut lanes);
    lanes[..S::LANES].iter().fold(total, |total, lane| total.wrapping_add(lane.to_bits())) as i32
}
