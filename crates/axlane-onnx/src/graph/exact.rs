//! One element of a tensor as a function of sizes.

use axlane_ir::{BinaryFn, DType, Dim, Op, UnaryFn};

/// Floats are tracked in steps of one over this. Sizes times such fractions are exact in `f32`.
const FINEST_STEP: i64 = 256;

/// An integer, or a quotient on its way through floats back to one, as in `floor(float(size) * 0.5)`.
///
/// Sizes that pass through a float or an `i32` are taken to be small enough for it to hold.
#[derive(Clone, PartialEq)]
pub(super) struct Exact {
    numerator: Dim,
    /// Positive.
    denominator: i64,
}

impl From<Dim> for Exact {
    fn from(numerator: Dim) -> Self {
        Self { numerator, denominator: 1 }
    }
}

impl Exact {
    fn quotient(numerator: Dim, denominator: i64) -> Option<Self> {
        let divided = numerator.exact_div(&denominator.into()).map(Self::from);
        (denominator > 0).then(|| divided.unwrap_or(Self { numerator, denominator }))
    }

    pub(super) fn from_float(value: f64) -> Option<Self> {
        let mut denominators = (0..=FINEST_STEP.ilog2()).map(|power| 1 << power);
        let denominator: i64 = denominators.find(|&denominator| (value * denominator as f64).fract() == 0.0)?;
        let numerator = value * denominator as f64;
        (numerator.abs() <= 65536.0).then(|| Self { numerator: Dim::fixed(numerator as i64), denominator })
    }

    pub(super) fn is_valid(&self) -> bool {
        self.numerator.is_valid()
    }

    pub(super) fn whole(&self) -> Option<Dim> {
        (self.denominator == 1).then(|| self.numerator.clone())
    }

    /// Whether a float holds it without rounding. Any other quotient can still be rounded to the right integer.
    fn is_representable(&self) -> bool {
        FINEST_STEP % self.denominator == 0
    }

    /// The result of an elementwise operation, of type `dtype`.
    pub(super) fn apply(op: &Op, operands: &[&Self], dtype: DType) -> Option<Self> {
        let whole = match (op, operands) {
            (Op::Cast(DType::Bool), [x]) => x.numerator.if_zero(0, 1),
            (Op::Cast(to), [x]) if to.is_float() => return Some((*x).clone()),
            (Op::Cast(DType::I32), [x]) if x.numerator.as_fixed().is_some_and(|x| i32::try_from(x).is_err()) => {
                return None;
            }
            (Op::Cast(_), [x]) => truncated(&x.numerator, &x.denominator.into()),
            (Op::Unary(UnaryFn::Floor), [x]) => x.numerator.floor_div(x.denominator),
            (Op::Unary(UnaryFn::Ceil), [x]) => x.numerator.ceil_div(x.denominator),
            (Op::Unary(UnaryFn::Neg), [x]) => return Self::quotient(-&x.numerator, x.denominator),
            (Op::Unary(UnaryFn::Abs), [x]) => x.whole()?.if_negative(-&x.numerator, &x.numerator),
            (Op::Unary(UnaryFn::Relu), [x]) => x.whole()?.at_least(0),
            (Op::Unary(UnaryFn::Not), [x]) if dtype == DType::Bool => Dim::fixed(1) - &x.numerator,
            (Op::Select, [condition, a, b]) => condition.numerator.if_zero(b.whole()?, a.whole()?),
            (Op::Binary(function), [a, b]) if a.is_representable() && b.is_representable() => {
                return Self::binary(*function, a, b, dtype);
            }
            _ => return None,
        };
        Some(whole.into())
    }

    fn binary(function: BinaryFn, lhs: &Self, rhs: &Self, dtype: DType) -> Option<Self> {
        let denominator = lhs.denominator * rhs.denominator;
        let (a, b) = (&lhs.numerator * rhs.denominator, &rhs.numerator * lhs.denominator);
        let numerator = match function {
            BinaryFn::Add => a + b,
            BinaryFn::Sub => a - b,
            BinaryFn::Min => a.at_most(b),
            BinaryFn::Max => a.at_least(b),
            BinaryFn::Mul => return Self::quotient(&lhs.numerator * &rhs.numerator, denominator),
            BinaryFn::Div if dtype.is_float() => return Self::quotient(a, b.as_fixed()?),
            BinaryFn::Div => truncated(&a, &b),
            BinaryFn::Rem if dtype.is_integer() => &a - truncated(&a, &b) * &b,
            BinaryFn::Mod if dtype.is_integer() => &a - a.floor_div(&b) * &b,
            BinaryFn::Pow if rhs.whole()?.is(2) => lhs.whole()? * lhs.whole()?,
            BinaryFn::And if dtype == DType::Bool => a.at_most(b),
            BinaryFn::Or if dtype == DType::Bool => a.at_least(b),
            BinaryFn::Equal => return Some((a - b).if_zero(1, 0).into()),
            BinaryFn::Less => return Some((a - b).if_negative(1, 0).into()),
            BinaryFn::LessEqual => return Some((b - a).if_negative(0, 1).into()),
            _ => return None,
        };
        Self::quotient(numerator, denominator)
    }
}

/// The quotient, rounded towards zero.
fn truncated(a: &Dim, b: &Dim) -> Dim {
    let by_positive = |a: &Dim, b: &Dim| a.if_negative(-&(-a).floor_div(b), a.floor_div(b));
    a.exact_div(b).unwrap_or_else(|| b.if_negative(by_positive(&-a, &-b), by_positive(a, b)))
}
