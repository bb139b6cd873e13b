//! Conversion between `f32` and integers.

use axlane_simd::{Isa, Simd, SimdOp, math::ROUNDER};
use axlane_tensor::DType;
use axlane_threads::Pool;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Error;
use crate::stream::LINE;
use crate::tasks::{BYTE_NANOS, for_each_piece, task_len};
use crate::walk::element_count;

/// Converts dense `u8`, `i8`, `i32` or `i64` values, given as their bytes, to `f32` and back.
#[derive(Clone, Debug)]
pub struct IntegerConversion {
    dtype: DType,
    len: usize,
    task_len: usize,
    isa: Isa,
}

impl IntegerConversion {
    /// The integer types that it converts.
    pub const TYPES: &[DType] = &[DType::U8, DType::I8, DType::I32, DType::I64];

    /// Plans for `len` elements.
    ///
    /// # Errors
    /// If `dtype` is not one of [`TYPES`](Self::TYPES).
    pub fn new(dtype: DType, len: usize, isa: Isa) -> Result<Self, Error> {
        if !Self::TYPES.contains(&dtype) {
            return Err(Error::ElementType { kernel: "an integer conversion", expected: "u8, i8, i32 and i64", dtype });
        }
        Ok(Self { dtype, len: element_count(&[len])?, task_len: task_len(len, 8.0 * BYTE_NANOS, LINE), isa })
    }

    /// The operation, type and level, such as `convert_u8_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("convert_{}_{}", self.dtype, self.isa)
    }

    /// Converts to the nearest `f32`.
    ///
    /// # Panics
    /// If either slice is not of the planned length, or `input` is not aligned for its type.
    pub fn to_floats(&self, input: &[u8], output: &mut [f32], pool: &Pool) {
        match self.dtype {
            _ if self.is_empty(input, output) => {}
            DType::U8 => self.run(input, output, pool, f32::from),
            DType::I8 => self.run(cast_slice(input), output, pool, |x: i8| f32::from(x)),
            DType::I32 => self.run(cast_slice(input), output, pool, |x: i32| x as f32),
            _ => self.run(cast_slice(input), output, pool, |x: i64| x as f32),
        }
    }

    /// Converts from `f32` by truncating and saturating. NaN becomes 0.
    ///
    /// # Panics
    /// If either slice is not of the planned length, or `output` is not aligned for its type.
    pub fn to_integers(&self, input: &[f32], output: &mut [u8], pool: &Pool) {
        match self.dtype {
            _ if self.is_empty(output, input) => {}
            DType::U8 => self.run(input, output, pool, to_byte::<0, 255>),
            DType::I8 => self.run(input, output, pool, to_byte::<-128, 127>),
            DType::I32 => self.truncate(input, cast_slice_mut(output), pool, |x| x as i32),
            _ => self.truncate(input, cast_slice_mut(output), pool, |x| x as i64),
        }
    }

    /// Rounds `x / scale` to even, adds `zero_point`, and saturates. NaN becomes 0.
    ///
    /// # Panics
    /// If either slice is not of the planned length, or the integers are not bytes.
    pub fn quantize(&self, input: &[f32], [scale, zero_point]: [f32; 2], output: &mut [u8], pool: &Pool) {
        let code = move |x: f32, low: f32| {
            let steps = x / scale;
            let steps = if steps > low - zero_point { steps } else { low - zero_point };
            let steps = if steps < low + 255.0 - zero_point { steps } else { low + 255.0 - zero_point };
            ((steps + ROUNDER).to_bits() as u8).wrapping_add(zero_point as i32 as u8)
        };
        match self.dtype {
            _ if self.is_empty(output, input) => {}
            DType::U8 => self.run(input, output, pool, move |x| code(x, 0.0)),
            DType::I8 => self.run(input, output, pool, move |x| if (x / scale).is_nan() { 0 } else { code(x, -128.0) }),
            dtype => panic!("{dtype} is not quantised"),
        }
    }

    /// Gives `(code - zero_point) * scale`.
    ///
    /// # Panics
    /// As [`quantize`](Self::quantize) does.
    pub fn dequantize(&self, input: &[u8], [scale, zero_point]: [f32; 2], output: &mut [f32], pool: &Pool) {
        match self.dtype {
            _ if self.is_empty(input, output) => {}
            DType::U8 => self.run(input, output, pool, move |x| (f32::from(x) - zero_point) * scale),
            DType::I8 => self.run(input, output, pool, move |x| (f32::from(x as i8) - zero_point) * scale),
            dtype => panic!("{dtype} is not quantised"),
        }
    }

    /// Checks the lengths. An empty slice of bytes may be misaligned, so it cannot be cast.
    fn is_empty(&self, integers: &[u8], floats: &[f32]) -> bool {
        let is_planned = floats.len() == self.len && integers.len() == self.len * self.dtype.size();
        assert!(is_planned, "the conversion was planned for {} elements", self.len);
        self.len == 0
    }

    fn truncate<T: From<i32> + Send>(&self, input: &[f32], output: &mut [T], pool: &Pool, saturate: fn(f32) -> T) {
        for_each_piece(pool, output, self.task_len, |start, output| {
            self.isa.dispatch(Truncate(Each { input: &input[start..], output, convert: saturate }));
        });
    }

    fn run<A: Pod + Sync, B: Send>(
        &self,
        input: &[A],
        output: &mut [B],
        pool: &Pool,
        convert: impl Fn(A) -> B + Copy + Sync,
    ) {
        for_each_piece(pool, output, self.task_len, |start, output| {
            self.isa.dispatch(Each { input: &input[start..], output, convert });
        });
    }
}

/// Replaces each byte by its entry in `table`.
///
/// # Panics
/// If `input` is shorter than `output`.
pub fn look_up(table: &[u8; 256], input: &[u8], output: &mut [u8], pool: &Pool) {
    for_each_piece(pool, output, task_len(output.len(), 0.5, LINE), |start, output| {
        let input = &input[start..][..output.len()];
        output.iter_mut().zip(input).for_each(|(output, &byte)| *output = table[usize::from(byte)]);
    });
}

/// The compiler turns this into vector code, which it cannot do with a saturating cast.
#[inline(always)]
pub(crate) fn to_byte<const LOW: i16, const HIGH: i16>(x: f32) -> u8 {
    let x = if x.is_nan() { 0.0 } else { x };
    let x = if x > f32::from(LOW) { x } else { f32::from(LOW) };
    let x = if x < f32::from(HIGH) { x } else { f32::from(HIGH) };
    // SAFETY: `x` is a number between two 16-bit integers.
    (unsafe { x.to_int_unchecked::<i32>() }) as u8
}

struct Each<'a, A, B, F> {
    input: &'a [A],
    output: &'a mut [B],
    convert: F,
}

impl<A: Copy, B, F: Fn(A) -> B> SimdOp for Each<'_, A, B, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (output, &input) in self.output.iter_mut().zip(self.input) {
            *output = (self.convert)(input);
        }
    }
}

/// No level has a saturating conversion, so only runs that need none are converted in vectors.
struct Truncate<'a, T>(Each<'a, f32, T, fn(f32) -> T>);

impl<T: From<i32>> SimdOp for Truncate<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        const RUN: usize = 128;
        for (output, input) in self.0.output.chunks_mut(RUN).zip(self.0.input.chunks(RUN)) {
            let is_small = input.iter().fold(true, |is_small, x| is_small & (x.abs() < 2f32.powi(31)));
            let pairs = output.iter_mut().zip(input);
            if is_small {
                // SAFETY: each is within the range of `i32`.
                pairs.for_each(|(output, x)| *output = unsafe { x.to_int_unchecked::<i32>() }.into());
            } else {
                pairs.for_each(|(output, &x)| *output = (self.0.convert)(x));
            }
        }
    }
}
