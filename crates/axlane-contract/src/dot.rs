//! Products whose operands are both contiguous along the sum: each result is a dot product, and nothing is packed.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the sums in registers")]

use std::{marker::PhantomData, slice};

use axlane_simd::{Isa, Simd, SimdOp, Vector};

use crate::{
    Strides,
    layout::pieces,
    micro::{F16, Weight},
};

/// Columns in a tile. Their sums are reduced together.
pub const DOT_COLS: usize = 4;
/// Rows in a tile: twelve sums, three rows and one column fill sixteen registers.
const DOT_ROWS: usize = 3;

/// `out[row, col] = dot(a + row * a_stride, b + col * b_stride)`. B is read once, so it should be the larger operand.
#[derive(Clone, Copy)]
pub struct Dots {
    pub a: *const f32,
    pub a_stride: usize,
    pub b: *const f32,
    pub b_stride: usize,
    pub out: *mut f32,
    pub out_strides: Strides,
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
}

impl Dots {
    /// # Safety
    /// The vectors must be readable, and the results writable and used by nothing else.
    pub unsafe fn all_pairs(&self, isa: Isa) {
        isa.dispatch(AllPairs::<f32>(self, PhantomData));
    }

    /// The same where `b` points to `f16`.
    ///
    /// # Safety
    /// As for `all_pairs`, and the depth must be whole vectors.
    pub unsafe fn all_pairs_by_halves(&self, isa: Isa) {
        isa.dispatch(AllPairs::<F16>(self, PhantomData));
    }

    /// Computes `out[0, col] = dot(a + col * a_stride, b + col * b_stride)` instead.
    ///
    /// # Safety
    /// As for `all_pairs`.
    pub unsafe fn side_by_side(&self, isa: Isa) {
        isa.dispatch(SideBySide(self));
    }
}

struct AllPairs<'a, B>(&'a Dots, PhantomData<B>);

impl<B: Weight> SimdOp for AllPairs<'_, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let dots = self.0;
        for cols in pieces(0..dots.cols, DOT_COLS) {
            // A short last tile repeats its last column.
            let b = std::array::from_fn(|col| {
                dots.b.cast::<B>().wrapping_add((cols.start + col).min(cols.end - 1) * dots.b_stride)
            });
            let mut row = 0;
            while row < dots.rows {
                let out = dots.out.wrapping_add(dots.out_strides.offset(row, cols.start));
                // SAFETY: the tile lies within the rows and columns that the caller vouches for.
                row += unsafe {
                    match dots.rows - row {
                        1 => tile::<S, B, 1>(simd, dots, row, b, out, cols.len()),
                        2 | 4 => tile::<S, B, 2>(simd, dots, row, b, out, cols.len()),
                        _ => tile::<S, B, DOT_ROWS>(simd, dots, row, b, out, cols.len()),
                    }
                };
            }
        }
    }
}

/// Returns `ROWS`.
#[inline(always)]
unsafe fn tile<S: Simd, B: Weight, const ROWS: usize>(
    simd: S,
    dots: &Dots,
    first_row: usize,
    b: [*const B; DOT_COLS],
    out: *mut f32,
    cols: usize,
) -> usize {
    let mut sums = [[simd.zero(); DOT_COLS]; ROWS];
    macro_rules! step {
        (|$source:ident| $load:expr, $load_b:expr) => {
            let mut a = [simd.zero(); ROWS];
            for row in 0..ROWS {
                let $source = dots.a.add((first_row + row) * dots.a_stride);
                a[row] = $load;
            }
            for col in 0..DOT_COLS {
                let $source = b[col];
                let b = $load_b;
                for row in 0..ROWS {
                    sums[row][col] = a[row].mul_add(b, sums[row][col]);
                }
            }
        };
    }
    // SAFETY: every load ends within `depth`, and only `cols` results of each row are written.
    unsafe {
        let mut k = 0;
        while k + S::LANES <= dots.depth {
            step!(|source| simd.load_ptr(source.add(k)), B::load(simd, source.add(k)));
            k += S::LANES;
        }
        if k < dots.depth && size_of::<B>() == size_of::<f32>() {
            let rest = |source: *const f32| slice::from_raw_parts(source.add(k), (dots.depth - k) % S::LANES);
            step!(|source| simd.load_partial(rest(source)), simd.load_partial(rest(source.cast())));
        }
        for row in 0..ROWS {
            let (out, totals) = (out.add(row * dots.out_strides.row), totals::<S>(sums[row]));
            if cols == DOT_COLS && dots.out_strides.col == 1 {
                out.cast::<[f32; DOT_COLS]>().write(totals);
            } else {
                for col in 0..cols.min(DOT_COLS) {
                    out.add(col * dots.out_strides.col).write(totals[col]);
                }
            }
        }
    }
    ROWS
}

/// The sum of each vector's lanes.
#[inline(always)]
fn totals<S: Simd>(sums: [S::F32; DOT_COLS]) -> [f32; DOT_COLS] {
    #[cfg(target_arch = "x86_64")]
    if const { crate::pack::has_avx(S::LEVEL) } {
        use std::arch::x86_64::*;
        // SAFETY: the vectors prove AVX, and each has the layout of one or two `__m256`.
        return unsafe {
            let mut eights = [_mm256_setzero_ps(); DOT_COLS];
            for col in 0..DOT_COLS {
                let halves = (&raw const sums[col]).cast::<__m256>();
                eights[col] = if S::LANES == 16 { _mm256_add_ps(*halves, *halves.add(1)) } else { *halves };
            }
            let [a, b, c, d] = eights;
            let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let all = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xee>(ab, cd));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
        };
    }
    [sums[0].sum(), sums[1].sum(), sums[2].sum(), sums[3].sum()]
}

struct SideBySide<'a>(&'a Dots);

impl SimdOp for SideBySide<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        const CHAINS: usize = 4;
        let dots = self.0;
        for col in 0..dots.cols {
            // SAFETY: the caller vouches for both vectors.
            let [a, b] = unsafe {
                [(dots.a, dots.a_stride), (dots.b, dots.b_stride)]
                    .map(|(start, stride)| slice::from_raw_parts(start.add(col * stride), dots.depth))
            };
            let (a, b) = (a.chunks_exact(CHAINS * S::LANES), b.chunks_exact(CHAINS * S::LANES));
            let rest = a.remainder().chunks(S::LANES).zip(b.remainder().chunks(S::LANES));
            let mut sums = [simd.zero(); CHAINS];
            for (a, b) in a.zip(b) {
                for chain in 0..CHAINS {
                    let at = chain * S::LANES;
                    sums[chain] = simd.load(&a[at..]).mul_add(simd.load(&b[at..]), sums[chain]);
                }
            }
            let mut sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
            for (a, b) in rest {
                sum = simd.load_partial(a).mul_add(simd.load_partial(b), sum);
            }
            // SAFETY: the caller vouches for the result.
            unsafe { dots.out.add(col * dots.out_strides.col).write(sum.sum()) };
        }
    }
}
