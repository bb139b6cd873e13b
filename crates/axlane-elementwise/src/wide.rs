//! The steps of a [`Pipeline`](crate::Pipeline) on `i32`, `i64`, `u64` and `f64`.
//!
//! The loops are plain, and the compiler turns them into vector code at each level.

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

impl WideOp {
    /// The step for operands of `dtype`, if there is one.
    pub fn step(self, dtype: DType) -> Option<StepFn> {
        step(self, dtype)
    }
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

/// Fails on a divisor of zero.
fn divide<T: Pod + Default + PartialEq>([a, b, _]: [&[u8]; 3], out: &mut [u8], function: impl Fn(T, T) -> T) -> bool {
    let pairs = cast_slice::<_, T>(a).iter().zip(cast_slice::<_, T>(b));
    cast_slice_mut(out)
        .iter_mut()
        .zip(pairs)
        .all(|(out, (&a, &b))| (b != T::default()).then(|| *out = function(a, b)).is_some())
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
            WideOp::Div => |_, operands, out| divide(operands, out, <$t>::wrapping_div),
            WideOp::Rem => |_, operands, out| divide(operands, out, <$t>::wrapping_rem),
            WideOp::Mod => |_, operands, out| {
                divide(operands, out, |a: $t, b| {
                    let rest = a.wrapping_rem(b);
                    if rest != 0 && (rest > 0) != (b > 0) { rest.wrapping_add(b) } else { rest }
                })
            },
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

/// No level divides integers in vectors, but a quotient in `f64` truncates to the right one.
fn divide_i32(isa: Isa, operands: [&[u8]; 3], out: &mut [u8]) -> bool {
    let quotient = |a: i32, b: i32, _: i32| {
        let quotient = f64::from(a) / f64::from(b);
        // SAFETY: no divisor is zero, so only the least value over -1 is out of range, and that wraps.
        unsafe { if quotient > f64::from(i32::MAX) { f64::from(i32::MIN) } else { quotient }.to_int_unchecked::<i32>() }
    };
    !cast_slice::<_, i32>(operands[1]).contains(&0) && each(isa, operands, out, quotient)
}

fn select<T: Pod>(isa: Isa, operands: [&[u8]; 3], out: &mut [u8]) -> bool {
    each(isa, operands, out, |holds: u8, a: T, b: T| if holds != 0 { a } else { b })
}

fn step(op: WideOp, dtype: DType) -> Option<StepFn> {
    match (op, dtype) {
        (WideOp::Cast(to), _) => cast_step(dtype, to),
        (WideOp::Select, DType::I32) => Some(select::<u32>),
        (WideOp::Select, DType::I64 | DType::U64 | DType::F64) => Some(select::<u64>),
        (WideOp::Div, DType::I32) => Some(divide_i32),
        (WideOp::Equal, DType::F32) => Some(step!(f32, |a, b| u8::from(a == b))),
        (WideOp::Less, DType::F32) => Some(step!(f32, |a, b| u8::from(a < b))),
        (WideOp::LessEqual, DType::F32) => Some(step!(f32, |a, b| u8::from(a <= b))),
        (_, DType::I32) => integer_steps!(i32, op),
        (_, DType::I64) => integer_steps!(i64, op),
        (_, DType::U64) => integer_steps!(u64, op),
        (_, DType::F64) => float_step(op),
        _ => None,
    }
}
