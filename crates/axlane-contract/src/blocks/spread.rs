//! Spreads a panel out to a byte for each weight, once for all the rows that then meet it.

use axlane_simd::{Bits, Simd, SimdOp, Vector};

use super::{
    form::{STEPS, VECTORS},
    panel::{Packed, Panel},
    strip::{Method, Strip},
};
use crate::bytes::Words;

/// The vectors in a group that has been spread out: its steps, then its two kinds of scales.
pub(super) const SPREAD_VECTORS: usize = (STEPS + 2) * VECTORS;

/// Its strip must have room for the panel.
pub(super) struct Spreading<'a, const BITS: usize, const SIGNED: bool>(pub &'a Strip);

impl<const BITS: usize, const SIGNED: bool> SimdOp for Spreading<'_, BITS, SIGNED> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let strip = self.0;
        let mut panel = Packed::<S, BITS, SIGNED>::new(simd, strip.form, strip.panel, strip.method != Method::Floats);
        let group_len = strip.method.spread_vectors() * S::LANES;
        for group in 0..strip.groups {
            // SAFETY: the strip's maker vouches for its pointers.
            unsafe {
                panel.advance(simd);
                for vector in 0..VECTORS {
                    let first = strip.spread.add(group * group_len + vector * S::LANES);
                    macro_rules! store {
                        ($($step:literal)*) => {$(
                            panel.step::<$step>(simd, vector).to_float_bits().store_ptr(first.add($step * VECTORS * S::LANES));
                        )*};
                    }
                    store!(0 1 2 3 4 5 6 7);
                    for kind in 0..2 {
                        panel.scales(simd, kind, vector).store_ptr(first.add((STEPS + kind) * VECTORS * S::LANES));
                    }
                }
            }
        }
    }
}

/// A panel that has been spread out. It points one group before the one that is next.
#[derive(Clone, Copy)]
pub(super) struct Spread<const GROUP_VECTORS: usize = SPREAD_VECTORS>(*const f32);

impl<const GROUP_VECTORS: usize> Spread<GROUP_VECTORS> {
    #[inline(always)]
    pub(super) fn new<S: Simd>(start: *const f32) -> Self {
        Self(start.wrapping_sub(GROUP_VECTORS * S::LANES))
    }

    /// Where one vector of the group's row `index` lies.
    #[inline(always)]
    pub(super) fn at<S: Simd>(self, index: usize, vector: usize) -> *const f32 {
        self.0.wrapping_add((index * VECTORS + vector) * S::LANES)
    }
}

impl<S: Simd, const GROUP_VECTORS: usize> Panel<S> for Spread<GROUP_VECTORS> {
    #[inline(always)]
    unsafe fn advance(&mut self, _: S) {
        self.0 = self.0.wrapping_add(GROUP_VECTORS * S::LANES);
    }

    #[inline(always)]
    unsafe fn step<const STEP: usize>(&self, simd: S, vector: usize) -> Words<S> {
        // SAFETY: the group exists.
        unsafe { simd.load_ptr(self.at::<S>(STEP, vector)) }.to_bits()
    }

    #[inline(always)]
    unsafe fn scales(&self, simd: S, kind: usize, vector: usize) -> S::F32 {
        // SAFETY: the group exists.
        unsafe { simd.load_ptr(self.at::<S>(STEPS + kind, vector)) }
    }
}
