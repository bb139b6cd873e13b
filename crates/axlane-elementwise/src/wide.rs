//! The steps of a [`Pipeline`](crate::Pipeline) on `i32`, `i64`, `u64` and `f64`.
//!
//! The loops are plain, and the compiler turns them into vector code at each level.

use std::ops::BitOr;

use axlane_simd::{Isa, Simd, SimdOp};
use axlane_tensor::DType;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::StepFn;

/// An elementwise operation. Integers wrap, comparisons give bytes, and a division of integers fails on a zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum WideOp {
    Neg,
    Not,
    Sqrt,
    Floor,
    Ceil,
    Add,
    Sub,
    Mul,
    Div,
    /// With the sign of the dividend.
    Rem,
    /// With the sign of the divisor.
    Mod,
    Min,
    Max,
    And,
    Or,
    Xor,
    Equal,
    Less,
    LessEqual,
    ShiftRight,
    /// By a condition of bytes.
    Select,
    Cast(DType),
}

struct Each<'a, A, B, C, O, F>(&'a [A], &'a [B], &'a [C], &'a mut [O], F);

impl<A: Copy, B: Copy, C: Copy, O, F: Fn(A, B, C) -> O> SimdOp for Each<'_, A, B, C, O, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self(a, b, c, out, function) = self;
        out.iter_mut().zip(a).zip(b).zip(c).for_each(|(((out, &a), &b), &c)| *out = function(a, b, c));
    }
}

fn each<A: Pod, B: Pod, C: Pod, O: Pod>(
    isa: Isa,
    [a, b, c]: [&[u8]; 3],
    out: &mut [u8],
    function: impl Fn(A, B, C) -> O,
) -> bool {
    isa.dispatch(Each(cast_slice(a), cast_slice(b), cast_slice(c), cast_slice_mut(out), function));
    true
}

/// No level divides integers in vectors, but a quotient of small ones as floats truncates to the right one.
struct Divide<'a, T, Q, F> {
    operands: [&'a [T]; 2],
    out: &'a mut [T],
    quotient: Q,
    /// Gives the result from the operands and their quotient.
    finish: F,
}

impl<T: Integer, Q: Fn(T, T) -> T, F: Fn(T, T, T) -> T> SimdOp for Divide<'_, T, Q, F> {
    /// False for a divisor of zero.
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> bool {
        let Self { operands: [a, b], out, quotient, finish } = self;
        let (mut bits, mut has_zero) = (T::zeroed(), false);
        for (&a, &b) in a.iter().zip(b) {
            (bits, has_zero) = (bits | a.magnitude() | b.magnitude(), has_zero | (b == T::zeroed()));
        }
        macro_rules! each {
            (|$a:ident, $b:ident| $quotient:expr) => {
                out.iter_mut().zip(a).zip(b).for_each(|((out, &$a), &$b)| *out = finish($a, $b, $quotient))
            };
        }
        match bits.significant_bits() {
            _ if has_zero => return false,
            // SAFETY: no divisor is zero, and no quotient is larger than its dividend.
            ..=23 => each!(|a, b| T::wide(unsafe { (a.narrow() as f32 / b.narrow() as f32).to_int_unchecked() })),
            // SAFETY: as above.
            24..=30 => each!(|a, b| T::wide(unsafe { (a.narrow() as f64 / b.narrow() as f64).to_int_unchecked() })),
            _ => each!(|a, b| quotient(a, b)),
        }
        true
    }
}

trait Integer: Pod + PartialEq + BitOr<Output = Self> {
    /// One less than the magnitude, for a negative number.
    fn magnitude(self) -> Self;
    fn significant_bits(self) -> u32;
    fn narrow(self) -> i32;
    fn wide(value: i32) -> Self;
}

macro_rules! integer {
    ($($t:ty),*) => {$(
        impl Integer for $t {
            #[inline(always)]
            fn magnitude(self) -> Self {
                if Self::MIN == 0 { self } else { self ^ self >> (Self::BITS - 1) }
            }
            fn significant_bits(self) -> u32 {
                Self::BITS - self.leading_zeros()
            }
            #[inline(always)]
            fn narrow(self) -> i32 {
                self as i32
            }
            #[inline(always)]
            fn wide(value: i32) -> Self {
                value as Self
            }
        }
    )*};
}
integer!(i32, i64, u64);

macro_rules! divide {
    ($t:ty, |$a:pat_param, $b:pat_param, $quotient:ident| $result:expr) => {
        |isa, [a, b, _], out| {
            let (operands, finish) = ([a, b].map(cast_slice), |$a: $t, $b: $t, $quotient: $t| $result);
            isa.dispatch(Divide { operands, out: cast_slice_mut(out), quotient: <$t>::wrapping_div, finish })
        }
    };
}

macro_rules! step {
    ($t:ty, |$a:ident, $b:pat_param| $result:expr) => {
        |isa, operands, out| each(isa, operands, out, |$a: $t, $b: $t, _: $t| $result)
    };
}

macro_rules! integer_steps {
    ($t:ty, $op:expr) => {
        Some(match $op {
            WideOp::Neg => step!($t, |a, _| a.wrapping_neg()),
            WideOp::Not => step!($t, |a, _| !a),
            WideOp::Add => step!($t, |a, b| a.wrapping_add(b)),
            WideOp::Sub => step!($t, |a, b| a.wrapping_sub(b)),
            WideOp::Mul => step!($t, |a, b| a.wrapping_mul(b)),
            WideOp::Min => step!($t, |a, b| a.min(b)),
            WideOp::Max => step!($t, |a, b| a.max(b)),
            WideOp::And => step!($t, |a, b| a & b),
            WideOp::Or => step!($t, |a, b| a | b),
            WideOp::Xor => step!($t, |a, b| a ^ b),
            WideOp::Equal => step!($t, |a, b| u8::from(a == b)),
            WideOp::Less => step!($t, |a, b| u8::from(a < b)),
            WideOp::LessEqual => step!($t, |a, b| u8::from(a <= b)),
            WideOp::ShiftRight => step!($t, |a, b| a.unbounded_shr((b as u64).min(64) as u32)),
            WideOp::Div => divide!($t, |_, _, quotient| quotient),
            WideOp::Rem => divide!($t, |a, b, quotient| a.wrapping_sub(quotient.wrapping_mul(b))),
            WideOp::Mod => divide!($t, |a, b, quotient| {
                let rest = a.wrapping_sub(quotient.wrapping_mul(b));
                if rest != 0 && (rest > 0) != (b > 0) { rest.wrapping_add(b) } else { rest }
            }),
            _ => return None,
        })
    };
}

fn float_step(op: WideOp) -> Option<StepFn> {
    Some(match op {
        WideOp::Neg => step!(f64, |a, _| -a),
        WideOp::Sqrt => step!(f64, |a, _| a.sqrt()),
        WideOp::Floor => step!(f64, |a, _| a.floor()),
        WideOp::Ceil => step!(f64, |a, _| a.ceil()),
        WideOp::Add => step!(f64, |a, b| a + b),
        WideOp::Sub => step!(f64, |a, b| a - b),
        WideOp::Mul => step!(f64, |a, b| a * b),
        WideOp::Div => step!(f64, |a, b| a / b),
        WideOp::Min => step!(f64, |a, b| if b < a || b.is_nan() { b } else { a }),
        WideOp::Max => step!(f64, |a, b| if b > a || b.is_nan() { b } else { a }),
        WideOp::Equal => step!(f64, |a, b| u8::from(a == b)),
        WideOp::Less => step!(f64, |a, b| u8::from(a < b)),
        WideOp::LessEqual => step!(f64, |a, b| u8::from(a <= b)),
        _ => return None,
    })
}

fn cast_step(from: DType, to: DType) -> Option<StepFn> {
    use DType::{Bool, F32, F64, I32, I64, U64};
    Some(match (from, to) {
        (I32, I64 | U64) => step!(i32, |a, _| i64::from(a)),
        (I32, F64) => step!(i32, |a, _| f64::from(a)),
        (I32, Bool) => step!(i32, |a, _| u8::from(a != 0)),
        (I64 | U64, I32) => step!(i64, |a, _| a as i32),
        (I64 | U64, I64 | U64) => step!(i64, |a, _| a),
        (I64 | U64, Bool) => step!(i64, |a, _| u8::from(a != 0)),
        (I64, F64) => step!(i64, |a, _| a as f64),
        (F64, F32) => step!(f64, |a, _| a as f32),
        (F64, I32) => step!(f64, |a, _| a as i32),
        (F64, I64) => step!(f64, |a, _| a as i64),
        (F32, F64) => step!(f32, |a, _| f64::from(a)),
        (Bool, I32) => step!(u8, |a, _| i32::from(a != 0)),
        (Bool, I64 | U64) => step!(u8, |a, _| i64::from(a != 0)),
        _ => return None,
    })
}

fn select<T: Pod>(isa: Isa, operands: [&[u8]; 3], out: &mut [u8]) -> bool {
    each(isa, operands, out, |holds: u8, a: T, b: T| if holds != 0 { a } else { b })
}

impl WideOp {
    /// The step for operands of `dtype`, if there is one.
    pub fn step(self, dtype: DType) -> Option<StepFn> {
        match (self, dtype) {
            (Self::Cast(to), _) => cast_step(dtype, to),
            (Self::Select, DType::I32) => Some(select::<u32>),
            (Self::Select, DType::I64 | DType::U64 | DType::F64) => Some(select::<u64>),
            (Self::Equal, DType::F32) => Some(step!(f32, |a, b| u8::from(a == b))),
            (Self::Less, DType::F32) => Some(step!(f32, |a, b| u8::from(a < b))),
            (Self::LessEqual, DType::F32) => Some(step!(f32, |a, b| u8::from(a <= b))),
            (_, DType::I32) => integer_steps!(i32, self),
            (_, DType::I64) => integer_steps!(i64, self),
            (_, DType::U64) => integer_steps!(u64, self),
            (_, DType::F64) => float_step(self),
            _ => None,
        }
    }
}
