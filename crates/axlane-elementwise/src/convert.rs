//! Conversion between `f32` and the 16-bit floats.

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_tensor::DType;
use axlane_threads::Pool;

use crate::Error;
use crate::lanes::MAX_LANES;
use crate::stream::LINE;
use crate::tasks::{BYTE_NANOS, for_each_piece, task_len};
use crate::walk::element_count;

/// Converts dense `f16` or `bf16` values, given as their bits, to `f32` and back.
#[derive(Clone, Debug)]
pub struct HalfConversion {
    dtype: DType,
    len: usize,
    task_len: usize,
    isa: Isa,
}

impl HalfConversion {
    /// Plans for `len` elements.
    ///
    /// # Errors
    /// If `dtype` is neither `f16` nor `bf16`.
    pub fn new(dtype: DType, len: usize, isa: Isa) -> Result<Self, Error> {
        if !matches!(dtype, DType::F16 | DType::BF16) {
            return Err(Error::ElementType { kernel: "a 16-bit conversion", expected: "f16 and bf16", dtype });
        }
        Ok(Self { dtype, len: element_count(&[len])?, task_len: task_len(len, 6.0 * BYTE_NANOS, LINE), isa })
    }

    /// The operation, type and level, such as `convert_f16_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("convert_{}_{}", self.dtype, self.isa)
    }

    /// Converts to `f32`, exactly.
    ///
    /// # Panics
    /// If either slice is not of the planned length.
    pub fn widen(&self, input: &[u16], output: &mut [f32], pool: &Pool) {
        self.check(input.len(), output.len());
        for_each_piece(pool, output, self.task_len, |start, output| {
            self.isa.dispatch(Widen { dtype: self.dtype, input: &input[start..start + output.len()], output });
        });
    }

    /// Converts from `f32` to the nearest value, ties to even. NaN stays NaN.
    ///
    /// # Panics
    /// If either slice is not of the planned length.
    pub fn narrow(&self, input: &[f32], output: &mut [u16], pool: &Pool) {
        self.check(input.len(), output.len());
        for_each_piece(pool, output, self.task_len, |start, output| {
            self.isa.dispatch(Narrow { dtype: self.dtype, input: &input[start..start + output.len()], output });
        });
    }

    fn check(&self, input: usize, output: usize) {
        assert!(input == self.len && output == self.len, "the conversion was planned for {} elements", self.len);
    }
}

struct Widen<'a> {
    dtype: DType,
    input: &'a [u16],
    output: &'a mut [f32],
}

impl SimdOp for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if self.dtype == DType::BF16 {
            for (output, &input) in self.output.iter_mut().zip(self.input) {
                *output = f32::from_bits(u32::from(input) << 16);
            }
            return;
        }
        let (inputs, mut outputs) = (self.input.chunks_exact(S::LANES), self.output.chunks_exact_mut(S::LANES));
        let rest = inputs.remainder();
        for (output, input) in (&mut outputs).zip(inputs) {
            // SAFETY: the chunk holds `LANES` values.
            unsafe { simd.load_f16_ptr(input.as_ptr()) }.store(output);
        }
        if !rest.is_empty() {
            let mut padded = [0; MAX_LANES];
            padded[..rest.len()].copy_from_slice(rest);
            // SAFETY: the array holds at least `LANES` values.
            unsafe { simd.load_f16_ptr(padded.as_ptr()) }.store_partial(outputs.into_remainder());
        }
    }
}

struct Narrow<'a> {
    dtype: DType,
    input: &'a [f32],
    output: &'a mut [u16],
}

impl SimdOp for Narrow<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { dtype, input, output } = self;
        if dtype == DType::BF16 {
            for (output, &input) in output.iter_mut().zip(input) {
                *output = to_bf16(input);
            }
        } else {
            let done = narrow_with_f16c::<S>(input, output);
            for (output, &input) in output[done..].iter_mut().zip(&input[done..]) {
                *output = to_f16(input);
            }
        }
    }
}

/// Converts whole groups of eight if the level has the instruction, and says how many values that was.
#[inline(always)]
fn narrow_with_f16c<S: Simd>(input: &[f32], output: &mut [u16]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if matches!(S::LEVEL, axlane_simd::Level::Avx2 | axlane_simd::Level::Avx512) {
        use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtps_ph};
        for (output, &input) in output.as_chunks_mut::<8>().0.iter_mut().zip(input.as_chunks::<8>().0) {
            // SAFETY: both levels include F16C.
            *output = bytemuck::cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(input)) });
        }
        return input.len() / 8 * 8;
    }
    let _ = (input, output);
    0
}

/// Drops the low `count` bits, rounding to even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

#[inline(always)]
fn to_bf16(value: f32) -> u16 {
    const QUIET: u32 = 0x40;
    (if value.is_nan() { value.to_bits() >> 16 | QUIET } else { round_off(value.to_bits(), 16) }) as u16
}

#[inline(always)]
fn to_f16(value: f32) -> u16 {
    const SMALLEST_NORMAL: f32 = 1.0 / 16384.0;
    const INFINITY: u32 = 0x7c00;
    const QUIET_NAN: u32 = 0x7e00;
    let magnitude = value.abs();
    let bits = if magnitude.is_nan() {
        QUIET_NAN | magnitude.to_bits() >> 13 & 0x3ff
    } else if magnitude < SMALLEST_NORMAL {
        // Above a half, `f32` values are spaced as `f16`'s subnormals are, so the addition rounds.
        (magnitude + 0.5).to_bits().wrapping_sub(0.5f32.to_bits())
    } else {
        round_off(magnitude.to_bits().wrapping_sub((127 - 15) << 23), 13).min(INFINITY)
    };
    (value.to_bits() >> 16 & 0x8000 | bits) as u16
}
