//! Restating operations, and element types, that ONNX has no operator for or onnxruntime no kernel.

mod carriers;
mod codes;
mod indexing;
mod products;
mod scalar;
mod windows;

use axlane_ir::{DType, Dim, EmptyRows, Op, Reduction, Type, UnaryFn};
pub(super) use codes::gguf_decoder;
pub(super) use products::is_matmul;

use super::writer::Wire;
use crate::{error::Result, graph::Val};

/// The result of `op` by way of other operations; `None` if it needs no restating. `x` stands for `operands`.
pub(super) fn restate<'a>(
    opset: i64,
    op: &Op,
    x: &[Val<'a>],
    operands: &[Wire],
    results: &[&Type],
) -> Result<Option<Val<'a>>> {
    let restated = match op {
        Op::Unary(function) => scalar::unary(opset, *function, x[0])?,
        Op::Binary(function) => scalar::binary(*function, x[0], x[1], operands[1].constant.as_ref())?,
        Op::Reduce { reduction, axes, .. } => {
            reduce(*reduction, x[0], axes)?.map(|y| y.reshape(results[0].sizes())).transpose()?
        }
        Op::Cast(dtype) => carriers::narrow_cast(x[0], *dtype)?,
        &Op::Decode { encoding, len, block: 0, .. } if encoding.is_bare() => Some(codes::bare(x[0], encoding, len)?),
        Op::Decode { .. } => return Ok(None),
        Op::Contract(labels) => products::contract(labels, x[0], x[1])?,
        Op::IntegerContract(labels) => products::integer_contract(labels, x)?,
        Op::Conv { windows, groups } => windows::conv(x[0], x[1], windows, *groups)?,
        Op::Pool { kind, windows } => windows::pool(opset, x[0], *kind, windows)?,
        Op::Gather(axis) => indexing::gather(x[0], *axis, &x[1..])?,
        Op::Scatter { axis, combine } => indexing::scatter(x[0], x[1], *axis, &x[2..], *combine)?,
        Op::Softmax { axis, empty_rows: EmptyRows::Zero } => {
            let weights = x[0].apply(Op::Softmax { axis: *axis, empty_rows: EmptyRows::Nan })?;
            let peak = x[0].reduce(Reduction::Max, &[*axis], true)?;
            Some(weights.replace(peak.equal(f64::NEG_INFINITY)?, 0.0)?)
        }
        Op::Softmax { axis, empty_rows: EmptyRows::ZeroIfUndefined } => {
            let weights = x[0].apply(Op::Softmax { axis: *axis, empty_rows: EmptyRows::Nan })?;
            Some(weights.replace(weights.unary(UnaryFn::IsNan)?, 0.0)?)
        }
        // ONNX has no assertion, but an index that is out of range fails the run.
        Op::Require(_) => {
            let failed = x[1].inverted()?.flattened()?.reduce(Reduction::Max, &[0], false)?;
            Some(x[0].unsqueeze(0)?.gather(0, &[failed.cast(DType::I64)?])?)
        }
        _ => None,
    };
    match restated {
        None => carriers::carried(op, x, results),
        some => Ok(some),
    }
}

/// The result's elements, in any shape.
fn reduce<'a>(reduction: Reduction, x: Val<'a>, axes: &[usize]) -> Result<Option<Val<'a>>> {
    let (dims, dtype) = (x.dims(), x.dtype());
    let count: Dim = axes.iter().map(|&axis| &dims[axis]).product();
    let sum = |x: Val<'a>| x.reduce(Reduction::Sum, axes, false);
    Ok(Some(match reduction {
        _ if axes.is_empty() => x,
        Reduction::Mean if dtype.is_integer() => {
            let wide = if dtype == DType::U64 { dtype } else { DType::I64 };
            (sum(x.cast(wide)?)? / &count.at_least(1))?.cast(dtype)?
        }
        Reduction::Mean if count.is(0) => (sum(x)? / 0.0)?,
        // onnxruntime reduces integers in `f64`, but multiplies matrices exactly.
        Reduction::Sum if matches!(dtype, DType::I64 | DType::U64) => {
            let order: Vec<_> =
                (0..dims.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
            let kept = dims.len() - axes.len();
            let rows = x.permute(&order)?.merge(kept..dims.len())?.merge(0..kept)?;
            rows.contract(x.graph.scalar(dtype, 1.0)?.broadcast(&[count, 1.into()])?, ["mk", "kn", "mn"])?
        }
        _ => return Ok(None),
    }))
}
