//! Rounding sums to bytes, and adding a residual of bytes on the way.

use std::ops::Range;

use axlane_simd::{Bits, Simd, Vector, math::ROUNDER};

use super::ByteType;

/// Results that are narrowed together.
const RUN: usize = 16;
/// More steps than any byte is from its zero point.
const FAR: f32 = 256.0;

/// What bytes stand for: `(byte - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coding {
    /// How the bytes and the zero point are read.
    pub element: ByteType,
    /// The step from one byte to the next.
    pub scale: f32,
    /// The byte that stands for zero.
    pub zero_point: u8,
}

impl Coding {
    fn unsigned_zero(self) -> f32 {
        f32::from(self.zero_point ^ self.element.flip())
    }

    /// The steps from the zero point that are within both `clamp` and a byte's range.
    fn limits(self, clamp: [f32; 2]) -> Option<[f32; 2]> {
        let zero = self.unsigned_zero();
        (self.scale > 0.0 && clamp[0] <= clamp[1])
            .then(|| clamp.map(|end| (end / self.scale).clamp(-zero, 255.0 - zero)))
    }

    /// `value` in steps, unless that is so large that a sum times it could overflow.
    fn steps(self, value: f32) -> Option<f32> {
        Some(value / self.scale).filter(|steps| steps.abs() < 1e28 && self.scale.is_normal())
    }
}

#[derive(Clone, Copy, Debug)]
struct Addition {
    /// From the first rounding's steps, and from the residual's, to the second's.
    factors: [f32; 2],
    residual: Coding,
    limits: [f32; 2],
}

/// How each column's sums become bytes. Results are within one code of exact arithmetic, and ties go to even steps.
#[derive(Clone, Debug)]
pub struct Requantization {
    /// Each column's factor and term, in steps, and then a run of zeros.
    factors: Vec<f32>,
    terms: Vec<f32>,
    limits: [f32; 2],
    addition: Option<Addition>,
    to: Coding,
}

impl Requantization {
    /// Rounds `sum * scale + bias`, held within `clamp`. `columns` gives each column's scale and bias.
    ///
    /// `None` if a number is not finite or is huge, or the coding's scale is not positive.
    pub fn new(columns: impl Iterator<Item = [f32; 2]>, clamp: [f32; 2], to: Coding) -> Option<Self> {
        let padded = columns.chain([[0.0; 2]; RUN]).map(|[scale, bias]| Some((to.steps(scale)?, to.steps(bias)?)));
        let (factors, terms) = padded.collect::<Option<_>>()?;
        Some(Self { factors, terms, limits: to.limits(clamp)?, addition: None, to })
    }

    /// Then adds a residual to what the rounded bytes stand for, and rounds that, held within `clamp`.
    ///
    /// `None` as for `new`, and if it adds one already.
    pub fn then_add(&self, residual: Coding, clamp: [f32; 2], to: Coding) -> Option<Self> {
        let factors = [to.steps(self.to.scale)?, to.steps(residual.scale)?];
        let addition = Some(Addition { factors, residual, limits: to.limits(clamp)? });
        self.addition.is_none().then(|| Self { addition, to, ..self.clone() })
    }

    pub(super) fn cols(&self) -> usize {
        self.factors.len() - RUN
    }

    pub(super) fn adds(&self) -> bool {
        self.addition.is_some()
    }

    #[inline(always)]
    pub(super) fn for_columns<S: Simd>(&self, simd: S, cols: Range<usize>) -> Rounder<'_, S> {
        let Addition { factors, residual, limits } =
            self.addition.unwrap_or(Addition { factors: [0.0; 2], residual: self.to, limits: self.limits });
        Rounder {
            simd,
            factors: &self.factors[cols.start..cols.end + RUN],
            terms: &self.terms[cols.start..cols.end + RUN],
            limits: [simd.splat(self.limits[0]), simd.splat(self.limits[1])],
            second_factors: [simd.splat(factors[0]), simd.splat(factors[1])],
            residual_zero: simd.splat(residual.unsigned_zero()),
            residual_flip: residual.element.flip(),
            narrowing: Narrowing {
                zero: self.to.unsigned_zero() as i16,
                limits: [0, 1].map(|end| (limits[end].round_ties_even() + self.to.unsigned_zero()) as u8),
                flip: self.to.element.flip(),
            },
        }
    }
}

/// A [`Requantization`] of some columns, with its constants in vectors.
pub(super) struct Rounder<'a, S: Simd> {
    simd: S,
    factors: &'a [f32],
    terms: &'a [f32],
    limits: [S::F32; 2],
    second_factors: [S::F32; 2],
    residual_zero: S::F32,
    residual_flip: u8,
    narrowing: Narrowing,
}

impl<S: Simd> Rounder<'_, S> {
    /// Rounds rows of `sums`, whose words are floats if `FLOATS`. It goes down a run of columns at a time, which keeps
    /// their factors in registers.
    ///
    /// # Safety
    /// Each pointer must be valid for the columns of that many rows, at its stride. The residual, which is read if
    /// `ADDS`, has the stride of `out`.
    #[inline(always)]
    pub(super) unsafe fn round<const FLOATS: bool, const ADDS: bool>(
        &self,
        rows: usize,
        (sums, sums_stride): (*const f32, usize),
        residual: *const u8,
        (out, stride): (*mut u8, usize),
    ) {
        let len = self.factors.len() - RUN;
        // The last run may overlap the one before.
        for at in (0..len.div_ceil(RUN)).map(|run| (run * RUN).min(len.saturating_sub(RUN))) {
            let columns =
                [self.factors, self.terms].map(|all| *all[at..].first_chunk().expect("a run of zeros follows"));
            let (mut sums, mut place) = (sums.wrapping_add(at), at);
            // SAFETY: the caller vouches for these columns of each row.
            unsafe {
                if len < RUN {
                    let (mut padded, mut others) = ([0.0; RUN], [0; RUN]);
                    for _ in 0..rows {
                        padded.as_mut_ptr().copy_from(sums, len);
                        others.as_mut_ptr().copy_from(residual.wrapping_add(place), if ADDS { len } else { 0 });
                        out.add(place).copy_from(self.run::<FLOATS, ADDS>(&columns, &padded, &others).as_ptr(), len);
                        (sums, place) = (sums.wrapping_add(sums_stride), place + stride);
                    }
                    return;
                }
                for _ in 0..rows {
                    let others = if ADDS { &*residual.add(place).cast() } else { &[0; RUN] };
                    *out.add(place).cast() = self.run::<FLOATS, ADDS>(&columns, &*sums.cast(), others);
                    (sums, place) = (sums.wrapping_add(sums_stride), place + stride);
                }
            }
        }
    }

    #[inline(always)]
    fn run<const FLOATS: bool, const ADDS: bool>(
        &self,
        [factors, terms]: &[[f32; RUN]; 2],
        sums: &[f32; RUN],
        residual: &[u8; RUN],
    ) -> [u8; RUN] {
        let simd = self.simd;
        let (mut others, mut codes) = ([0.0; RUN], [0.0; RUN]);
        if ADDS {
            for (other, &byte) in others.iter_mut().zip(residual) {
                *other = f32::from(byte ^ self.residual_flip);
            }
        }
        for vector in 0..RUN / S::LANES {
            let lane = vector * S::LANES;
            let sum = simd.load(&sums[lane..]);
            let sum = if FLOATS { sum } else { sum.to_bits().to_float() };
            let mut steps = sum.mul_add(simd.load(&factors[lane..]), simd.load(&terms[lane..]));
            if ADDS {
                let held = steps.at_least(self.limits[0]).at_most(self.limits[1]);
                let own = ((held + simd.splat(ROUNDER)) - simd.splat(ROUNDER)) * self.second_factors[0];
                steps = (simd.load(&others[lane..]) - self.residual_zero).mul_add(self.second_factors[1], own);
            }
            steps.at_most(simd.splat(FAR)).round_to_int().to_float_bits().store(&mut codes[lane..]);
        }
        self.narrowing.apply(bytemuck::cast(codes))
    }
}

/// From whole steps to codes. Clamping bytes takes a quarter of the instructions that clamping floats would.
struct Narrowing {
    zero: i16,
    limits: [u8; 2],
    flip: u8,
}

impl Narrowing {
    #[inline(always)]
    fn apply(&self, steps: [i32; RUN]) -> [u8; RUN] {
        let &Self { zero, limits: [low, high], flip } = self;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE2 is part of x86-64.
        return unsafe {
            use std::arch::x86_64::*;
            let ([a, b, c, d], zero): ([__m128i; 4], _) = (bytemuck::cast(steps), _mm_set1_epi16(zero));
            let codes = _mm_packus_epi16(
                _mm_adds_epi16(_mm_packs_epi32(a, b), zero),
                _mm_adds_epi16(_mm_packs_epi32(c, d), zero),
            );
            let codes = _mm_min_epu8(_mm_max_epu8(codes, _mm_set1_epi8(low as i8)), _mm_set1_epi8(high as i8));
            bytemuck::cast(_mm_xor_si128(codes, _mm_set1_epi8(flip as i8)))
        };
        #[cfg(not(target_arch = "x86_64"))]
        steps.map(|steps| (steps + i32::from(zero)).max(low.into()).min(high.into()) as u8 ^ flip)
    }
}
