//! Copying strided matrices into contiguous rows and panels.

use axlane_simd::{Isa, Simd, SimdOp, Vector};

use crate::{
    Strides, WeightType,
    layout::{LINE, check_len, pieces},
    micro::Panels,
};

/// Rows that are copied before moving to the next panel: few enough for the hardware to prefetch them all.
const BAND: usize = 8;

/// A matrix to copy from, with no alignment.
#[derive(Clone, Copy)]
pub struct Source<T> {
    pub start: *const T,
    pub strides: Strides,
    pub rows: usize,
    pub cols: usize,
}

/// Panels to copy into, each `width` columns wide with its rows adjacent. The copy starts at column `first_col`.
#[derive(Clone, Copy)]
pub(crate) struct Target<T> {
    pub start: *mut T,
    pub width: usize,
    pub panel_stride: usize,
    pub first_col: usize,
}

impl<T> Target<T> {
    /// A plain matrix whose rows are `row_stride` apart.
    pub(crate) fn rows(start: *mut T, row_stride: usize) -> Self {
        Self { start, width: row_stride.max(1), panel_stride: 0, first_col: 0 }
    }
}

/// An element that can be packed: `f32`, or `u16` for either 16-bit type.
pub(crate) trait Element: Copy {
    /// The side of the squares that `transpose` takes.
    fn side<S: Simd>() -> usize;

    /// # Safety
    /// Both squares must be valid, and apart.
    unsafe fn transpose<S: Simd>(simd: S, source: *const Self, source_stride: usize, target: *mut Self, stride: usize);
}

impl Element for f32 {
    #[inline(always)]
    fn side<S: Simd>() -> usize {
        S::LANES.min(8)
    }

    #[inline(always)]
    unsafe fn transpose<S: Simd>(_: S, source: *const f32, source_stride: usize, target: *mut f32, stride: usize) {
        // SAFETY: the token proves the level, and the caller vouches for the squares.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if const { has_avx(S::LEVEL) } {
                return x86::transpose_f32(source, source_stride, target, stride);
            }
            gather(source, Strides::col_major(source_stride), target, stride, Self::side::<S>(), Self::side::<S>());
        }
    }
}

impl Element for u16 {
    #[inline(always)]
    fn side<S: Simd>() -> usize {
        8
    }

    #[inline(always)]
    unsafe fn transpose<S: Simd>(_: S, source: *const u16, source_stride: usize, target: *mut u16, stride: usize) {
        // SAFETY: the caller vouches for the squares.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            x86::transpose_u16(source, source_stride, target, stride);
            #[cfg(not(target_arch = "x86_64"))]
            gather(source, Strides::col_major(source_stride), target, stride, 8, 8);
        }
    }
}

/// Copies a matrix into panels. Columns of the panels that it does not reach are left alone.
///
/// # Safety
/// Every element of `source` must be readable, and its place in `target` writable and used by nothing else.
pub(crate) unsafe fn pack<T: Element>(isa: Isa, source: Source<T>, target: Target<T>) {
    isa.dispatch(Pack(source, target));
}

/// Packs a matrix into panels of `nr` columns at the start of `scratch`, padded with zeros.
///
/// # Safety
/// Every element of `source` must be readable.
pub unsafe fn panels(isa: Isa, source: Source<f32>, nr: usize, scratch: &mut [f32]) -> Panels {
    let (rows, whole) = (source.rows, source.cols & !(nr - 1));
    let panels = &mut scratch[..rows * ((source.cols + nr - 1) & !(nr - 1))];
    // Stale subnormals in the unused lanes would slow the multiplications.
    panels[rows * whole..].fill(0.0);
    // SAFETY: the caller vouches for the source, and the scratch was just sliced to hold it.
    unsafe {
        pack(isa, source, Target { start: panels.as_mut_ptr(), width: nr, panel_stride: rows * nr, first_col: 0 })
    };
    Panels::f32(panels.as_ptr(), rows * nr, nr)
}

/// Makes `cols` runs of little-endian `f32`, `stride` values apart, the first columns of a panel that is `width` wide.
///
/// Each run gives one value to each whole row of `panel`. The other columns are left alone.
///
/// # Panics
/// If there are more runs than columns, or `runs` is too short.
#[track_caller]
pub fn pack_columns(isa: Isa, runs: &[u8], [cols, stride]: [usize; 2], panel: &mut [f32], width: usize) {
    assert!(cols <= width, "{cols} runs do not fit a panel of {width} columns");
    let (rows, strides) = (panel.len() / width.max(1), Strides::col_major(stride));
    check_len("the runs", runs.len() / size_of::<f32>(), strides.extent("the runs", rows, cols).unwrap_or(usize::MAX));
    let source = Source { start: runs.as_ptr().cast::<f32>(), strides, rows, cols };
    // SAFETY: both extents were just checked.
    unsafe { pack(isa, source, Target::rows(panel.as_mut_ptr(), width)) };
}

struct Pack<T>(Source<T>, Target<T>);

impl<T: Element> SimdOp for Pack<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(source, target) = self;
        let (strides, width) = (source.strides, target.width);
        let first = target.first_col;
        let (first_panel, first_lane) = if first == 0 { (0, 0) } else { (first / width, first % width) };
        let band = if strides.col == 1 { BAND } else { source.rows };
        for rows in pieces(0..source.rows, band) {
            let (mut panel, mut lane, mut col) = (first_panel, first_lane, 0);
            while col < source.cols {
                let cols = (width - lane).min(source.cols - col);
                // SAFETY: these rows and columns lie in the source, and within one panel of the target.
                unsafe {
                    let from = source.start.add(strides.offset(rows.start, col));
                    let to = target.start.add(panel * target.panel_stride + rows.start * width + lane);
                    if strides.col == 1 && cols * size_of::<T>() == LINE * size_of::<f32>() {
                        // A length that the compiler knows makes a panel's row a few moves.
                        for row in 0..rows.len() {
                            let line = from.add(row * strides.row).cast::<[f32; LINE]>().read_unaligned();
                            to.add(row * width).cast::<[f32; LINE]>().write_unaligned(line);
                        }
                    } else if strides.col == 1 {
                        for row in 0..rows.len() {
                            copy_run(simd, from.add(row * strides.row), to.add(row * width), cols);
                        }
                    } else {
                        transpose(simd, from, strides, to, width, rows.len(), cols);
                    }
                }
                (panel, lane, col) = (panel + 1, 0, col + cols);
            }
        }
    }
}

/// Copies adjacent elements. A call to `memcpy` would cost more than a panel's row does.
#[inline(always)]
unsafe fn copy_run<S: Simd, T: Copy>(simd: S, source: *const T, target: *mut T, len: usize) {
    let per_vector = size_of::<S::F32>() / size_of::<T>();
    // SAFETY: every vector and element lies within `len`.
    unsafe {
        if len < per_vector || S::LANES == 1 {
            return std::ptr::copy_nonoverlapping(source.cast::<u8>(), target.cast(), len * size_of::<T>());
        }
        let mut at = 0;
        while at < len {
            // The last vector overlaps the one before it.
            let start = at.min(len - per_vector);
            simd.load_ptr(source.add(start).cast()).store_ptr(target.add(start).cast());
            at += per_vector;
        }
    }
}

/// Copies a matrix whose rows are not contiguous: by squares if its columns are, and otherwise by elements.
#[inline(always)]
unsafe fn transpose<S: Simd, T: Element>(
    simd: S,
    source: *const T,
    strides: Strides,
    target: *mut T,
    stride: usize,
    rows: usize,
    cols: usize,
) {
    let side = T::side::<S>();
    // SAFETY: every square lies within `rows` by `cols`.
    unsafe {
        if strides.row != 1 || rows < side || cols < side || side == 1 {
            return gather(source, strides, target, stride, rows, cols);
        }
        // The last square in each direction overlaps the one before it.
        for col in (0..cols).step_by(side).map(|col| col.min(cols - side)) {
            for row in (0..rows).step_by(side).map(|row| row.min(rows - side)) {
                let from = source.add(strides.offset(row, col));
                T::transpose(simd, from, strides.col, target.add(row * stride + col), stride);
            }
        }
    }
}

#[inline(always)]
unsafe fn gather<T>(source: *const T, strides: Strides, target: *mut T, stride: usize, rows: usize, cols: usize) {
    for row in 0..rows {
        for col in 0..cols {
            // SAFETY: the caller vouches for both matrices.
            unsafe { target.add(row * stride + col).write(source.add(strides.offset(row, col)).read_unaligned()) };
        }
    }
}

/// Widens 16-bit weights. Both lengths are the same whole number of vectors.
pub fn widen(isa: Isa, element: WeightType, source: &[u16], target: &mut [f32]) {
    isa.dispatch(Widen(element, source, target));
}

struct Widen<'a>(WeightType, &'a [u16], &'a mut [f32]);

impl SimdOp for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (source, target) in self.1.chunks_exact(S::LANES).zip(self.2.chunks_exact_mut(S::LANES)) {
            let source = source.as_ptr();
            // SAFETY: the chunk holds one vector's lanes.
            unsafe { if self.0 == WeightType::F16 { simd.load_f16_ptr(source) } else { simd.load_bf16_ptr(source) } }
                .store(target);
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) const fn has_avx(level: axlane_simd::Level) -> bool {
    use axlane_simd::Level::{Avx, Avx2, Avx512};
    matches!(level, Avx | Avx2 | Avx512)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// Transposes 8 by 8 values. Needs AVX.
    #[inline(always)]
    pub(super) unsafe fn transpose_f32(source: *const f32, source_stride: usize, target: *mut f32, stride: usize) {
        // SAFETY: the caller vouches for the level and the squares.
        unsafe {
            // Loading halves from rows four apart leaves only shuffles within 128 bits, which are cheap everywhere.
            for half in [0, 4] {
                let mut rows = [_mm256_setzero_ps(); 4];
                for (index, row) in rows.iter_mut().enumerate() {
                    let low = source.add(index * source_stride + half);
                    *row = _mm256_set_m128(_mm_loadu_ps(low.add(4 * source_stride)), _mm_loadu_ps(low));
                }
                let (low_01, high_01) = (_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[0], rows[1]));
                let (low_23, high_23) = (_mm256_unpacklo_ps(rows[2], rows[3]), _mm256_unpackhi_ps(rows[2], rows[3]));
                _mm256_storeu_ps(target.add(half * stride), _mm256_shuffle_ps::<0x44>(low_01, low_23));
                _mm256_storeu_ps(target.add((half + 1) * stride), _mm256_shuffle_ps::<0xee>(low_01, low_23));
                _mm256_storeu_ps(target.add((half + 2) * stride), _mm256_shuffle_ps::<0x44>(high_01, high_23));
                _mm256_storeu_ps(target.add((half + 3) * stride), _mm256_shuffle_ps::<0xee>(high_01, high_23));
            }
        }
    }

    /// Transposes 8 by 8 values: interleaving the upper and lower rows three times over does it.
    #[inline(always)]
    pub(super) unsafe fn transpose_u16(source: *const u16, source_stride: usize, target: *mut u16, stride: usize) {
        // SAFETY: SSE2 is part of x86-64, and the caller vouches for the squares.
        unsafe {
            let mut rows = [_mm_setzero_si128(); 8];
            for (index, row) in rows.iter_mut().enumerate() {
                *row = _mm_loadu_si128(source.add(index * source_stride).cast());
            }
            for _ in 0..3 {
                let old = rows;
                for index in 0..4 {
                    rows[2 * index] = _mm_unpacklo_epi16(old[index], old[index + 4]);
                    rows[2 * index + 1] = _mm_unpackhi_epi16(old[index], old[index + 4]);
                }
            }
            for (index, row) in rows.into_iter().enumerate() {
                _mm_storeu_si128(target.add(index * stride).cast(), row);
            }
        }
    }
}
