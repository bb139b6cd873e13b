//! Reading a panel's groups in turn: as they are packed, or once they have been spread out to bytes.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the vectors in registers")]

use axlane_simd::{Bits, Simd, Vector, prefetch};
use axlane_tensor::Levels;

use super::{
    dot::{Dot, Words},
    form::{FACTORED_GROUPS, Form, STEPS, VECTORS, pieces},
};

/// How far ahead weights are fetched. The hardware's own prefetching stops at the end of each page.
const PREFETCH_BYTES: usize = 1024;

/// The vectors in a group that has been spread out: its steps, then its two kinds of scales.
pub(super) const SPREAD_VECTORS: usize = (STEPS + 2) * VECTORS;

/// # Safety
/// The panel must have a group for every call to `advance`, which comes before the other methods.
pub(super) trait Panel<S: Simd>: Copy {
    /// Moves to the next group.
    unsafe fn advance(&mut self, simd: S);

    /// The codes, or the signed levels, of one step.
    unsafe fn step<D: Dot, const STEP: usize>(&self, simd: S, vector: usize) -> Words<S>;

    /// For `kind` 0, the scales. For 1, the offsets or the second half's scales.
    unsafe fn scales(&self, simd: S, kind: usize, vector: usize) -> S::F32;
}

#[derive(Clone, Copy)]
pub(super) struct Packed<S: Simd, const BITS: usize, const SIGNED: bool> {
    form: Form,
    next: *const u8,
    codes: *const f32,
    index: usize,
    shared: [[S::F32; VECTORS]; 2],
    scales: [[S::F32; VECTORS]; 2],
}

impl<S: Simd, const BITS: usize, const SIGNED: bool> Packed<S, BITS, SIGNED> {
    #[inline(always)]
    pub(super) fn new(simd: S, form: Form, start: *const u8) -> Self {
        let zeros = [[simd.zero(); VECTORS]; 2];
        Self { form, next: start, codes: start.cast(), index: 0, shared: zeros, scales: zeros }
    }

    /// Takes 16 bits for each column.
    #[inline(always)]
    fn take(&mut self) -> [*const u16; VECTORS] {
        let start = self.next.cast::<u16>();
        self.next = start.wrapping_add(VECTORS * S::LANES).cast();
        [start, start.wrapping_add(S::LANES)]
    }
}

impl<S: Simd, const BITS: usize, const SIGNED: bool> Panel<S> for Packed<S, BITS, SIGNED> {
    #[inline(always)]
    unsafe fn advance(&mut self, simd: S) {
        let (form, group_bytes) = (self.form, BITS * VECTORS * S::LANES * 4);
        for line in 0..group_bytes.div_ceil(64) + 1 {
            prefetch(self.next.wrapping_add(PREFETCH_BYTES + 64 * line));
        }
        // SAFETY: the group exists, and these are its parts in the order that they were packed.
        unsafe {
            if !form.is_factored || self.index.is_multiple_of(FACTORED_GROUPS) {
                let [left, right] = self.take();
                self.shared = [[simd.load_f16_ptr(left), simd.load_f16_ptr(right)]; 2];
                if form.has_offset {
                    let [left, right] = self.take();
                    self.shared[1] = [simd.load_f16_ptr(left), simd.load_f16_ptr(right)];
                }
            }
            self.scales = self.shared;
            if form.is_factored {
                let factors = self.take();
                for vector in 0..VECTORS {
                    let both = simd.load_u16_ptr(factors[vector]);
                    self.scales[0][vector] = self.shared[0][vector] * both.shift_left(24).shift_right(24).to_float();
                    self.scales[1][vector] = self.shared[1][vector] * both.shift_left(16).shift_right(24).to_float();
                }
            }
        }
        if BITS == 5 && form.has_offset {
            for vector in 0..VECTORS {
                self.scales[1][vector] = self.scales[1][vector] + self.scales[0][vector] * simd.splat(16.0);
            }
        }
        (self.codes, self.next, self.index) = (self.next.cast(), self.next.wrapping_add(group_bytes), self.index + 1);
    }

    #[inline(always)]
    unsafe fn step<D: Dot, const STEP: usize>(&self, simd: S, vector: usize) -> Words<S> {
        let (pieces, mut codes) = (const { pieces(BITS, STEP) }, simd.splat_bits(0));
        for index in 0..pieces.len() {
            let piece = pieces[index];
            // SAFETY: the group has `BITS` words for each column.
            let word = unsafe { simd.load_ptr(self.codes.add((piece.word * VECTORS + vector) * S::LANES)) };
            codes = codes | word.to_bits().shift_right(piece.shift) & simd.splat_bits(piece.mask);
        }
        // SAFETY: the caller vouches for the unit.
        if SIGNED && BITS == 4 { unsafe { D::look_up::<S>(Levels::UNEVEN, codes) } } else { codes }
    }

    #[inline(always)]
    unsafe fn scales(&self, _: S, kind: usize, vector: usize) -> S::F32 {
        self.scales[kind][vector]
    }
}

/// Points one group before the one that is next.
#[derive(Clone, Copy)]
pub(super) struct Spread(*const f32);

impl Spread {
    #[inline(always)]
    pub(super) fn new<S: Simd>(start: *const f32) -> Self {
        Self(start.wrapping_sub(SPREAD_VECTORS * S::LANES))
    }
}

impl<S: Simd> Panel<S> for Spread {
    #[inline(always)]
    unsafe fn advance(&mut self, _: S) {
        self.0 = self.0.wrapping_add(SPREAD_VECTORS * S::LANES);
    }

    #[inline(always)]
    unsafe fn step<D: Dot, const STEP: usize>(&self, simd: S, vector: usize) -> Words<S> {
        // SAFETY: the group exists.
        unsafe { simd.load_ptr(self.0.add((STEP * VECTORS + vector) * S::LANES)) }.to_bits()
    }

    #[inline(always)]
    unsafe fn scales(&self, simd: S, kind: usize, vector: usize) -> S::F32 {
        // SAFETY: the group exists.
        unsafe { simd.load_ptr(self.0.add(((STEPS + kind) * VECTORS + vector) * S::LANES)) }
    }
}
