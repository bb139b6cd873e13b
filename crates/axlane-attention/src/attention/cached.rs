//! Keys and values, which a cache may hold in 16 bits.

use std::{ops::Range, slice};

use axlane_simd::{Isa, Simd, SimdOp, Vector, prefetch};
use axlane_tensor::f16;

use super::masks::IsTame;
use axlane_contract::{WeightType, micro::Panels};

/// Rows of `f32` or of `f16`. Whoever uses some of them vouches that those are readable.
#[derive(Clone, Copy)]
pub(super) struct Cached {
    pub start: *const u8,
    pub element: WeightType,
    pub stride: usize,
    pub width: usize,
}

impl Cached {
    /// The same rows, this many elements further on.
    #[inline]
    pub(super) fn at(self, offset: usize) -> Self {
        Self { start: self.start.wrapping_add(offset.wrapping_mul(self.element.size())), ..self }
    }

    #[inline]
    pub(super) fn starting_at_row(self, row: usize) -> Self {
        self.at(row.wrapping_mul(self.stride))
    }

    pub(super) fn as_panels(self, nr: usize) -> Panels {
        Panels { start: self.start, element: self.element, panel_stride: nr, depth_stride: self.stride }
    }

    #[inline]
    pub(super) fn prefetch_row(self, row: usize) {
        let start = self.starting_at_row(row).start;
        (0..self.width * self.element.size()).step_by(64).for_each(|byte| prefetch(start.wrapping_add(byte)));
    }

    pub(super) unsafe fn value(self, row: usize, col: usize) -> f32 {
        let place = self.starting_at_row(row).at(col).start;
        // SAFETY: the caller vouches for the element.
        unsafe { if self.element == WeightType::F32 { *place.cast() } else { (*place.cast::<f16>()).to_f32() } }
    }

    /// The first `rows` in `f32`, in `scratch` unless they are that already.
    pub(super) unsafe fn widened(self, isa: Isa, rows: usize, scratch: &mut [f32]) -> Self {
        if self.element == WeightType::F32 || self.width == 0 {
            return Self { element: WeightType::F32, ..self };
        }
        isa.dispatch(Widen(self, &mut scratch[..rows * self.width]));
        Self { start: scratch.as_ptr().cast(), element: WeightType::F32, stride: self.width, ..self }
    }

    pub(super) unsafe fn is_tame(self, isa: Isa, rows: Range<usize>) -> bool {
        match self.element {
            WeightType::F32 => {
                isa.dispatch(IsTame { start: self.start.cast(), stride: self.stride, rows, width: self.width })
            }
            _ => isa.dispatch(IsFinite(self, rows)),
        }
    }

    #[inline(always)]
    unsafe fn halves<'a>(self, row: usize) -> &'a [u16] {
        // SAFETY: the caller vouches for the row, which is not empty.
        unsafe { slice::from_raw_parts(self.starting_at_row(row).start.cast(), self.width) }
    }
}

struct Widen<'a>(Cached, &'a mut [f32]);

impl SimdOp for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (row, target) in self.1.chunks_exact_mut(self.0.width).enumerate() {
            // SAFETY: the caller of `widened` vouches for the row.
            let mut source = unsafe { self.0.halves(row) }.chunks_exact(S::LANES);
            let mut target = target.chunks_exact_mut(S::LANES);
            for (source, target) in (&mut source).zip(&mut target) {
                // SAFETY: the chunk holds one vector's lanes.
                unsafe { simd.load_f16_ptr(source.as_ptr()) }.store(target);
            }
            target
                .into_remainder()
                .iter_mut()
                .zip(source.remainder())
                .for_each(|(x, &bits)| *x = f16::from_bits(bits).into());
        }
    }
}

/// No finite `f16` is large enough to be anything but tame.
struct IsFinite(Cached, Range<usize>);

impl SimdOp for IsFinite {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> bool {
        let mut carries = 0;
        for row in self.1.filter(|_| self.0.width > 0) {
            // Only the highest exponent carries into the sign's place.
            // SAFETY: the caller of `is_tame` vouches for the row.
            carries |= unsafe { self.0.halves(row) }.iter().fold(0, |all, bits| all | ((bits & 0x7c00) + 0x0400));
        }
        carries < 0x8000
    }
}
