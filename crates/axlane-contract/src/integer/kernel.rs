//! Integer microkernels: three exact ways to sum products of bytes, sharing one loop.
//!
//! Each works in steps. A step takes two 32-bit words from each row of A and from each column of a panel.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the sums in registers")]

use axlane_simd::{Bits, Isa, Level, Simd, SimdOp, Vector};

use crate::{
    bytes::{Unit, Words, opaque},
    micro::panel_width,
};

/// No panel has more vectors than this.
const MAX_VECTORS: usize = 4;

/// How products are summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    /// Words hold four bytes, and one instruction adds their products to a 32-bit sum.
    Vnni,
    /// Words hold four bytes. AVX2 multiplies bytes into 16-bit sums, and a step adds two of those before widening.
    /// Packing moves the part of a weight that could overflow them into an extra step.
    Bytes,
    /// Words hold two unsigned 16-bit values. By Winograd's identity, `a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 -
    /// b0 b1`, and the last two terms belong to a row and a column, so a step needs only one multiplication.
    Crossed,
}

impl Scheme {
    /// The fastest scheme of a level, if the weights suit it.
    pub(super) fn preferred(isa: Isa) -> Self {
        match Unit::of(isa) {
            Some(Unit::Vnni) => Self::Vnni,
            Some(Unit::Pairs) => Self::Bytes,
            _ if isa.level() == Level::StandIn16 => Self::Vnni,
            _ => Self::Crossed,
        }
    }
}

/// Steps that only some panels have.
#[derive(Clone, Copy, Default)]
pub(super) struct ExtraSteps<'a> {
    /// Where each panel's steps start, and the last one's end. Empty if there are none at all.
    pub starts: &'a [usize],
    /// The step of A that each one takes.
    pub steps: &'a [usize],
    pub words: &'a [u32],
}

/// Rows of A by whole panels of B, each `nr` columns wide.
#[derive(Debug)]
pub struct IntStrip<'a> {
    /// The rows' words.
    pub a: &'a [u32],
    /// The distance between rows.
    pub row_stride: usize,
    /// The distance from the first word of a step to its second.
    pub second: usize,
    /// Panels of `2 * steps` rows.
    pub b: &'a [u32],
    /// The steps in a sum.
    pub steps: usize,
    /// For each row, what its sums start from.
    pub row_starts: &'a [i32],
    /// The same for each column of the panels.
    pub col_starts: &'a [i32],
    /// Dense rows of sums, which wrap.
    pub sums: &'a mut [i32],
}

impl IntStrip<'_> {
    /// Whether a level multiplies bytes so much faster than 16-bit values that halving their count does not pay.
    pub fn prefers_bytes(isa: Isa) -> bool {
        Scheme::preferred(isa) == Scheme::Vnni
    }

    /// Adds `(a0 + b1) . (a1 + b0)` for each step, where the words are added whole and then taken as two signed 16-bit
    /// values. A row's steps are adjacent.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn cross(self, isa: Isa) {
        isa.dispatch(Multiply(self, Scheme::Crossed, ExtraSteps::default()));
    }

    /// # Safety
    /// `scheme` must be [`Scheme::Crossed`] or the level's preferred one.
    pub(super) unsafe fn multiply(self, isa: Isa, scheme: Scheme, extra: ExtraSteps<'_>) {
        isa.dispatch(Multiply(self, scheme, extra));
    }
}

struct Multiply<'a>(IntStrip<'a>, Scheme, ExtraSteps<'a>);

impl SimdOp for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(strip, scheme, extra) = self;
        #[cfg(target_arch = "x86_64")]
        if const { matches!(S::LEVEL, Level::Avx2 | Level::Avx512) } {
            match scheme {
                // SAFETY: the scheme is the preferred one, so the extension was detected.
                Scheme::Vnni => return unsafe { x86::vnni(simd, strip, extra) },
                Scheme::Bytes => return tiles::<S, x86::Bytes>(simd, strip, extra),
                Scheme::Crossed => {}
            }
        }
        if const { matches!(S::LEVEL, Level::StandIn16) } && scheme == Scheme::Vnni {
            return tiles::<S, PlainVnni>(simd, strip, extra);
        }
        tiles::<S, Crossed>(simd, strip, extra);
    }
}

trait Step {
    /// Whether a step needs no temporaries, which leaves room for five rows of sums in sixteen registers.
    const IN_PLACE: bool = false;
    /// The words from one step of a row to the next.
    const ADVANCE: usize = 2;

    fn add<S: Simd>(simd: S, sum: Words<S>, a: [Words<S>; 2], b: [Words<S>; 2]) -> Words<S>;
}

struct Crossed;

impl Step for Crossed {
    const ADVANCE: usize = 1;

    #[inline(always)]
    fn add<S: Simd>(_: S, sum: Words<S>, a: [Words<S>; 2], b: [Words<S>; 2]) -> Words<S> {
        // The sums of the halves are not negative, so adding whole words carries nothing between them.
        sum + (a[0] + b[1]).dot_i16_pairs(a[1] + b[0])
    }
}

/// What the VNNI instruction computes, so that the stand-in tests that scheme on any CPU.
struct PlainVnni;

impl Step for PlainVnni {
    #[inline(never)]
    fn add<S: Simd>(simd: S, mut sum: Words<S>, a: [Words<S>; 2], b: [Words<S>; 2]) -> Words<S> {
        for byte in 0..8 {
            let shift = 8 * (byte % 4) as u32;
            let unsigned = a[byte / 4].shift_right(shift) & simd.splat_bits(0xff);
            sum = sum + unsigned.dot_i16_pairs(b[byte / 4].shift_left(24 - shift).shift_right(24));
        }
        sum
    }
}

#[inline(always)]
fn tiles<S: Simd, T: Step>(simd: S, mut strip: IntStrip<'_>, extra: ExtraSteps<'_>) {
    let nr = const { panel_width(S::LEVEL) };
    let (rows, panels) = (strip.row_starts.len(), strip.col_starts.len() / nr);
    if rows > 0 && strip.steps > 0 {
        let last_step = (strip.steps - 1).saturating_mul(T::ADVANCE).saturating_add(strip.second);
        assert!((rows - 1).saturating_mul(strip.row_stride).saturating_add(last_step) < strip.a.len());
    }
    assert!(strip.b.len() >= (2 * panels * nr).saturating_mul(strip.steps));
    assert!(strip.sums.len() >= rows.saturating_mul(panels * nr));
    for panel in 0..panels {
        let mut row = 0;
        while row < rows {
            let left = rows - row;
            row += if const { S::HAS_FMA && (S::REGISTERS > 16 || T::IN_PLACE) } && left >= 5 {
                tile::<S, T, 5>(simd, &mut strip, extra, row, panel)
            } else if left >= 4 {
                tile::<S, T, 4>(simd, &mut strip, extra, row, panel)
            } else if left >= 2 {
                tile::<S, T, 2>(simd, &mut strip, extra, row, panel)
            } else {
                tile::<S, T, 1>(simd, &mut strip, extra, row, panel)
            };
        }
    }
}

/// Returns `ROWS`. The strip's lengths have been checked.
#[inline(always)]
fn tile<S: Simd, T: Step, const ROWS: usize>(
    simd: S,
    strip: &mut IntStrip<'_>,
    extra: ExtraSteps<'_>,
    first_row: usize,
    panel: usize,
) -> usize {
    let nr = const { panel_width(S::LEVEL) };
    let (vectors, width) = (nr / S::LANES, strip.col_starts.len() / nr * nr);
    let (row_stride, second) = (strip.row_stride, strip.second);
    let a = strip.a.as_ptr().wrapping_add(first_row.wrapping_mul(row_stride));
    let mut sums = [[simd.splat_bits(0); MAX_VECTORS]; ROWS];
    for row in 0..ROWS {
        for vector in 0..vectors {
            // SAFETY: the tile's rows and columns are the strip's.
            sums[row][vector] = unsafe {
                simd.splat_bits(*strip.row_starts.as_ptr().add(first_row + row) as u32)
                    + simd.load_ptr(strip.col_starts.as_ptr().add(panel * nr + vector * S::LANES).cast()).to_bits()
            };
        }
    }
    macro_rules! step {
        ($step:expr, $b:expr) => {{
            let (step, b): (usize, *const u32) = ($step, $b);
            let mut weights = [[simd.splat_bits(0); 2]; MAX_VECTORS];
            // SAFETY: `step` is below `strip.steps`, and `b` has two rows of a panel.
            unsafe {
                for vector in 0..vectors {
                    let b = b.add(vector * S::LANES).cast::<f32>();
                    weights[vector] = [simd.load_ptr(b).to_bits(), simd.load_ptr(b.add(nr)).to_bits()];
                }
                for row in 0..ROWS {
                    let a = a.add(row * row_stride + T::ADVANCE * step);
                    let a = [simd.splat_bits(*a), simd.splat_bits(*a.add(second))];
                    for vector in 0..vectors {
                        sums[row][vector] = opaque::<S>(T::add(simd, sums[row][vector], a, weights[vector]));
                    }
                }
            }
        }};
    }
    let b = strip.b.as_ptr().wrapping_add(panel * 2 * strip.steps * nr);
    for step in 0..strip.steps {
        step!(step, b.wrapping_add(2 * step * nr));
    }
    if let Some(&[start, end]) = extra.starts.get(panel..panel + 2) {
        let words = extra.words[start * 2 * nr..end * 2 * nr].chunks_exact(2 * nr);
        for (&step, words) in extra.steps[start..end].iter().zip(words) {
            assert!(step < strip.steps);
            step!(step, words.as_ptr());
        }
    }
    for row in 0..ROWS {
        for vector in 0..vectors {
            let at = (first_row + row) * width + panel * nr + vector * S::LANES;
            // SAFETY: the sums have this row of this panel.
            unsafe { sums[row][vector].to_float_bits().store_ptr(strip.sums.as_mut_ptr().add(at).cast()) };
        }
    }
    ROWS
}

/// Only for the AVX2 and AVX-512 levels.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, mem::transmute_copy};

    use super::{ExtraSteps, IntStrip, Simd, Step, Words, tiles};
    use crate::bytes::native;

    pub(super) struct Bytes;

    impl Step for Bytes {
        #[inline(always)]
        fn add<S: Simd>(simd: S, sum: Words<S>, a: [Words<S>; 2], b: [Words<S>; 2]) -> Words<S> {
            // SAFETY: the token proves the level.
            let narrow = unsafe {
                let first = native!(_mm256_maddubs_epi16 | _mm512_maddubs_epi16(a[0], b[0]));
                let second = native!(_mm256_maddubs_epi16 | _mm512_maddubs_epi16(a[1], b[1]));
                native!(_mm256_add_epi16 | _mm512_add_epi16(first, second))
            };
            sum + axlane_simd::Bits::dot_i16_pairs(narrow, simd.splat_bits(0x0001_0001))
        }
    }

    struct Vnni;

    impl Step for Vnni {
        const IN_PLACE: bool = true;

        #[inline(always)]
        fn add<S: Simd>(_: S, sum: Words<S>, a: [Words<S>; 2], b: [Words<S>; 2]) -> Words<S> {
            // SAFETY: only `vnni` uses this step.
            unsafe {
                let sum = native!(_mm256_dpbusd_avx_epi32 | _mm512_dpbusd_epi32(sum, a[0], b[0]));
                native!(_mm256_dpbusd_avx_epi32 | _mm512_dpbusd_epi32(sum, a[1], b[1]))
            }
        }
    }

    /// # Safety
    /// The CPU must have VNNI at the level's width.
    #[inline(always)]
    pub(super) unsafe fn vnni<S: Simd>(simd: S, strip: IntStrip<'_>, extra: ExtraSteps<'_>) {
        #[target_feature(enable = "avx2,avxvnni")]
        fn narrow<S: Simd>(simd: S, strip: IntStrip<'_>, extra: ExtraSteps<'_>) {
            tiles::<S, Vnni>(simd, strip, extra);
        }

        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn wide<S: Simd>(simd: S, strip: IntStrip<'_>, extra: ExtraSteps<'_>) {
            tiles::<S, Vnni>(simd, strip, extra);
        }

        // SAFETY: the token proves the level, and the caller vouches for the extension.
        unsafe { if const { S::LANES == 16 } { wide(simd, strip, extra) } else { narrow(simd, strip, extra) } }
    }
}
