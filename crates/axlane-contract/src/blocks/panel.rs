//! Reading a packed panel's groups in turn.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the vectors in registers")]

use axlane_simd::{Bits, Simd, Vector, prefetch};
use axlane_tensor::Levels;

use super::form::{FACTORED_GROUPS, Form, VECTORS, pieces};
use crate::bytes::{Words, look_up};

/// How far ahead weights are fetched. The hardware's own prefetching stops at the end of each page.
const PREFETCH_BYTES: usize = 1024;

/// # Safety
/// The panel must have a group for every call to `advance`, which comes before the other methods.
pub(super) trait Panel<S: Simd>: Copy {
    /// Moves to the next group.
    unsafe fn advance(&mut self, simd: S);

    /// The codes, or the signed levels, of one step.
    unsafe fn step<const STEP: usize>(&self, simd: S, vector: usize) -> Words<S>;

    /// For `kind` 0, the scales. For 1, the offsets, the zero points or the second half's scales.
    unsafe fn scales(&self, simd: S, kind: usize, vector: usize) -> S::F32;
}

#[derive(Clone, Copy)]
pub(super) struct Packed<S: Simd, const BITS: usize, const SIGNED: bool> {
    form: Form,
    /// Whether the codes will be [centred](Form::centre), and so want offsets that make up for that.
    is_centred: bool,
    next: *const u8,
    codes: *const f32,
    index: usize,
    shared: [[S::F32; VECTORS]; 2],
    scales: [[S::F32; VECTORS]; 2],
}

impl<S: Simd, const BITS: usize, const SIGNED: bool> Packed<S, BITS, SIGNED> {
    #[inline(always)]
    pub(super) fn new(simd: S, form: Form, start: *const u8, is_centred: bool) -> Self {
        let zeros = [[simd.zero(); VECTORS]; 2];
        Self { form, is_centred, next: start, codes: start.cast(), index: 0, shared: zeros, scales: zeros }
    }

    /// Takes 16 bits for each column.
    #[inline(always)]
    fn take(&mut self) -> [*const u16; VECTORS] {
        let start = self.next.cast::<u16>();
        self.next = start.wrapping_add(VECTORS * S::LANES).cast();
        [start, start.wrapping_add(S::LANES)]
    }

    /// Takes a float for each column.
    #[inline(always)]
    unsafe fn take_floats(&mut self, simd: S) -> [S::F32; VECTORS] {
        let [left, right] = self.take();
        // SAFETY: the caller vouches for them.
        unsafe {
            match self.form.is_wide {
                true => [simd.load_ptr(left.cast()), simd.load_ptr(self.take()[0].cast())],
                false => [simd.load_f16_ptr(left), simd.load_f16_ptr(right)],
            }
        }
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
                self.shared = [self.take_floats(simd); 2];
                if form.has_offset {
                    self.shared[1] = self.take_floats(simd);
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
        for vector in 0..if form.has_offset && self.is_centred { VECTORS } else { 0 } {
            let (scale, second) = (self.scales[0][vector], self.scales[1][vector]);
            if BITS == 5 {
                self.scales[1][vector] = second + scale * simd.splat(16.0);
            } else if form.is_wide {
                self.scales[1][vector] = (simd.splat(form.middle().into()) - second) * scale;
            }
        }
        (self.codes, self.next, self.index) = (self.next.cast(), self.next.wrapping_add(group_bytes), self.index + 1);
    }

    #[inline(always)]
    unsafe fn step<const STEP: usize>(&self, simd: S, vector: usize) -> Words<S> {
        let (pieces, mut codes) = (const { pieces(BITS, STEP) }, simd.splat_bits(0));
        for index in 0..pieces.len() {
            let piece = pieces[index];
            // SAFETY: the group has `BITS` words for each column.
            let word = unsafe { simd.load_ptr(self.codes.add((piece.word * VECTORS + vector) * S::LANES)) };
            codes = codes | word.to_bits().shift_right(piece.shift) & simd.splat_bits(piece.mask);
        }
        if SIGNED && BITS == 4 { look_up::<S>(Levels::UNEVEN, codes) } else { codes }
    }

    #[inline(always)]
    unsafe fn scales(&self, _: S, kind: usize, vector: usize) -> S::F32 {
        self.scales[kind][vector]
    }
}
