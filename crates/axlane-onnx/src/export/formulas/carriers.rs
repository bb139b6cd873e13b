//! Computing in another element type where onnxruntime's CPU kernels lack one.
//!
//! `f16` counts as present wherever `f32` is: onnxruntime adds those casts itself, and other runtimes need none.

use axlane_ir::{
    BinaryFn, Combine,
    DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64},
    Op, Reduction, Type, UnaryFn,
};
use axlane_tensor::Tensor;

use crate::{error::Result, graph::Val};

/// A type with arithmetic that holds every value of a narrow one.
fn holding(narrow: DType) -> DType {
    if narrow.is_float() { F32 } else { I8 }
}

/// A cast from or to a narrow type, by way of the type that holds it.
pub(super) fn narrow_cast(x: Val, to: DType) -> Result<Option<Val>> {
    let from = x.dtype();
    let between = match (from.is_narrow(), to.is_narrow()) {
        (true, _) if to != holding(from) => x.cast(holding(from))?,
        (false, true) if to.is_integer() && from.is_float() => {
            let values = f64::from(1 << to.bits());
            let least = if to.is_signed() { -values / 2.0 } else { 0.0 };
            x.clamp(least, least + values - 1.0)?.cast(I8)?
        }
        (false, true) if from != holding(to) => x.cast(holding(to))?,
        _ => return Ok(None),
    };
    between.cast(to).map(Some)
}

/// The type to compute in, if it is not `dtype`.
fn carrier(op: &Op, dtype: DType) -> Option<DType> {
    if dtype.is_narrow() {
        return (op.is_view()
            || matches!(op, Op::Concat(_) | Op::Pad(_) | Op::Gather(_) | Op::Scatter { .. } | Op::Select))
        .then(|| holding(dtype));
    }
    let lacking: &[DType] = match op {
        Op::Binary(BinaryFn::Min | BinaryFn::Max) => &[BF16, I16, U16],
        Op::Binary(BinaryFn::Less | BinaryFn::LessEqual) => &[BF16, Bool],
        Op::Select => &[BF16, Bool, I8, I16, U16, U32, U64],
        // The wide types' identities would wrap to other values.
        Op::Reduce { reduction: Reduction::Max | Reduction::Min, .. } if dtype == I16 => return Some(F32),
        // Those of `i32` saturate.
        Op::Reduce { reduction: Reduction::Sum | Reduction::Product, .. } if dtype.is_integer() => {
            return (dtype != I64).then_some(I64);
        }
        Op::Reduce { .. } | Op::ArgSort { .. } => &[BF16, Bool, I16, U16, U32, U64],
        Op::CumulativeSum(_) | Op::Contract(_) => &[BF16, I8, U8, I16, U16, U32, U64],
        Op::Pad(_) => &[BF16, I16, U16],
        // This kernel loses NaN.
        Op::Unary(UnaryFn::Sign) => &[F16, BF16],
        Op::Scatter { combine: Combine::Replace, .. } => &[],
        Op::Scatter { .. } | Op::Recurrent { .. } => &[F16, BF16],
        Op::Unary(_) | Op::Binary(_) | Op::Broadcast(_) | Op::Conv { .. } | Op::Pool { .. } => &[BF16],
        Op::Softmax { .. } | Op::LogSoftmax(_) | Op::Norm { .. } | Op::Attention { .. } => &[BF16],
        _ => &[],
    };
    lacking.contains(&dtype).then_some(match dtype {
        F16 | BF16 => F32,
        F32 | F64 => F64,
        Bool => U8,
        I32 | U32 | I64 | U64 => I64,
        _ => I32,
    })
}

/// `op` in a type that has a kernel; `None` if its own has.
pub(super) fn carried<'a>(op: &Op, operands: &[Val<'a>], results: &[&Type]) -> Result<Option<Val<'a>>> {
    let data = match op {
        Op::Select => 1..3,
        Op::Scatter { .. } => 0..2,
        Op::Gather(_) => 0..1,
        Op::Attention { .. } => 0..operands.len().min(4),
        _ => 0..operands.len(),
    };
    let Some(first) = operands.get(data.start) else { return Ok(None) };
    let (graph, dtype) = (first.graph, first.dtype());
    let Some(wide) = carrier(op, dtype) else { return Ok(None) };
    let finds_positions =
        matches!(op, Op::ArgSort { .. } | Op::Reduce { reduction: Reduction::ArgMax | Reduction::ArgMin, .. });
    let compares = finds_positions || matches!(op, Op::Reduce { reduction: Reduction::Max | Reduction::Min, .. });
    // With its top bit flipped, a `u64` keeps its order as an `i64`.
    let ordered = |x: Val<'a>| match compares && dtype == U64 {
        true => x.binary(BinaryFn::Xor, graph.literal(Tensor::from_slice(&[], &[i64::MIN])?)),
        false => Ok(x),
    };
    let convert =
        |(position, &x): (usize, &Val<'a>)| if data.contains(&position) { ordered(x.cast(wide)?) } else { Ok(x) };
    let result = graph.apply(op.clone(), &operands.iter().enumerate().map(convert).collect::<Result<Vec<_>>>()?)?;
    if finds_positions { Ok(result) } else { ordered(result)?.cast(results[0].dtype) }.map(Some)
}
