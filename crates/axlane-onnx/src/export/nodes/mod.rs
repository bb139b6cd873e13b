//! Operations as ONNX nodes. Formulas have already restated the cases that the nodes do not cover.

mod control;
mod elementwise;
mod layers;
mod movement;
mod sequential;

use axlane_ir::{Combine, DType, Op, Reduction, Type};
use axlane_tensor::Tensor;
pub(super) use movement::reshape;

use super::{
    sizes::SymbolSource,
    writer::{Wire, Writer, int, ints, word},
};
use crate::error::Result;

/// The result of an operation that is known to have no elements, which many of onnxruntime's kernels refuse to give.
pub(super) fn without_elements(w: &Writer, op: &Op, results: &[&Type]) -> Result<Option<Vec<String>>> {
    let is_opaque = op.is_dynamic() || matches!(op, Op::Custom(_) | Op::Composite(_) | Op::Constant(_));
    let ([ty], false) = (results, is_opaque) else { return Ok(None) };
    if !ty.sizes().any(|size| size.is(0)) {
        return Ok(None);
    }
    let nothing = w.literal(&Tensor::zeros(ty.dtype, &[0])?.into())?;
    Ok(Some(vec![movement::reshape_to(w, &nothing, ty)?]))
}

/// The names of the results; `None` if no node means this operation.
pub(super) fn write(w: &Writer, op: &Op, operands: &[Wire], results: &[&Type]) -> Result<Option<Vec<String>>> {
    let names: Vec<_> = operands.iter().map(|wire| wire.name.as_str()).collect();
    let along = |axis: usize| vec![int("axis", axis as i64)];
    let result = match op {
        Op::Constant(constant) => w.literal(constant)?,
        Op::Sizes(dims) => w.own_sizes(dims)?,
        Op::Iota(axis) => {
            let [start, step] = [0, 1].map(|value| w.size_scalar(&value.into()));
            w.node("Range", &[&start?, &w.size_scalar(&axis.size)?, &step?])
        }
        Op::Unary(function) => elementwise::unary(w, *function, &operands[0])?,
        Op::Binary(function) => elementwise::binary(w, *function, &operands[0], &operands[1])?,
        Op::Select => w.node("Where", &names),
        Op::Cast(dtype) => elementwise::cast(w, &operands[0], *dtype)?,
        Op::BitCast(dtype) => elementwise::bit_cast(w, &operands[0], *dtype)?,
        Op::Reduce { reduction, axes, keep } => reduce(w, names[0], *reduction, axes, *keep)?,
        Op::CumulativeSum(axis) => w.node("CumSum", &[names[0], &w.size_scalar(&(*axis).into())?]),
        Op::ArgSort { axis, descending } => {
            let settings = vec![int("axis", *axis as i64), int("largest", (*descending).into())];
            w.node_giving(2, "TopK", &[names[0], &w.size(results[0].size(*axis))?], settings).remove(1)
        }
        Op::Contract(_) => w.node("MatMul", &names),
        Op::Conv { windows, groups } => layers::conv(w, &names, windows, *groups),
        Op::Pool { kind, windows } => layers::pool(w, names[0], *kind, windows),
        Op::Reshape(_) => movement::reshape(w, &operands[0], results[0])?,
        Op::Permute(order) if order.is_sorted() => names[0].to_owned(),
        Op::Permute(order) => {
            let order: Vec<_> = order.iter().map(|&axis| axis as i64).collect();
            w.node_with("Transpose", &names, vec![ints("perm", &order)])
        }
        Op::Broadcast(_) => movement::broadcast(w, &operands[0], results[0])?,
        Op::Slice { axis, start, length, step } => movement::slice(w, &operands[0], *axis, start, length, *step)?,
        Op::Concat(axis) => w.node_with("Concat", &names, along(*axis)),
        Op::Pad(padding) if padding.is_empty() => names[0].to_owned(),
        Op::Pad(padding) => {
            let amounts: Vec<_> = (0..2).flat_map(|side| padding.iter().map(move |pair| pair[side].clone())).collect();
            w.node("Pad", &[names[0], &w.sizes(&amounts)?, names[1]])
        }
        Op::Gather(axis) => w.node_with("Gather", &names, along(*axis)),
        Op::Scatter { axis, combine } => scatter(w, operands, *axis, *combine)?,
        Op::Recurrent { .. } => sequential::recurrent(w, op, operands, results[0])?,
        Op::SuppressOverlaps => sequential::suppress_overlaps(w, operands)?,
        Op::Decode { .. } => return Ok(w.decode(op, operands, results[0])?.map(|result| vec![result])),
        Op::Softmax { axis, .. } => w.node_with("Softmax", &names, along(*axis)),
        Op::LogSoftmax(axis) => w.node_with("LogSoftmax", &names, along(*axis)),
        Op::DynamicQuantize => return Ok(Some(w.node_giving(3, "DynamicQuantizeLinear", &names, Vec::new()))),
        Op::Composite(composite) => {
            return Ok(Some(w.inline(&composite.body, operands)?.into_iter().map(|wire| wire.name).collect()));
        }
        Op::Custom(custom) => return control::custom(w, custom, &names).map(Some),
        Op::ReadSizes(symbols) => {
            let vector = w.node("Reshape", &[&w.cast(names[0], DType::I64)?, &w.numbers(&[-1])?]);
            for (position, symbol) in symbols.iter().enumerate() {
                w.define(symbol, SymbolSource::Element(vector.clone(), position));
            }
            return Ok(Some(Vec::new()));
        }
        Op::NonZero(_) => non_zero(w, &operands[0])?,
        Op::If { branches, .. } => return control::branch(w, branches, operands, results.len()).map(Some),
        Op::Loop { .. } => return control::repeat(w, op, operands).map(Some),
        Op::Forest { .. } | axlane_ir::composites!() => {
            return Ok(layers::composite(w, op, operands, results)?.map(|result| vec![result]));
        }
    };
    Ok(Some(vec![result]))
}

fn reduce(w: &Writer, x: &str, reduction: Reduction, axes: &[usize], keep: bool) -> Result<String> {
    let keep = int("keepdims", keep.into());
    let position = |operator| Ok(w.node_with(operator, &[x], vec![int("axis", axes[0] as i64), keep.clone()]));
    let operator = match reduction {
        Reduction::Sum => "ReduceSum",
        Reduction::Mean => "ReduceMean",
        Reduction::Product => "ReduceProd",
        Reduction::Max => "ReduceMax",
        Reduction::Min => "ReduceMin",
        Reduction::ArgMax => return position("ArgMax"),
        Reduction::ArgMin => return position("ArgMin"),
        other => bail!("{} has no counterpart in ONNX", other.name()),
    };
    Ok(w.node_with(operator, &[x, &w.axes(axes)?], vec![keep]))
}

/// For one vector of indices. onnxruntime's ScatterND would race on those that repeat.
fn scatter(w: &Writer, operands: &[Wire], axis: usize, combine: Combine) -> Result<String> {
    let reduction = match combine {
        Combine::Replace => "none",
        Combine::Add => "add",
        Combine::Mul => "mul",
        Combine::Max => "max",
        Combine::Min => "min",
        other => bail!("a scatter with {other:?} has no counterpart in ONNX"),
    };
    let [x, updates, indices] = [0, 1, 2].map(|index| operands[index].name.as_str());
    let upright: Vec<_> = (0..operands[0].ty.rank()).map(|other| if other == axis { -1 } else { 1 }).collect();
    let spread =
        w.node("Expand", &[&w.node("Reshape", &[indices, &w.numbers(&upright)?]), &w.node("Shape", &[updates])]);
    let settings = vec![int("axis", axis as i64), word("reduction", reduction)];
    Ok(w.node_with("ScatterElements", &[x, &spread, updates], settings))
}

fn non_zero(w: &Writer, x: &Wire) -> Result<String> {
    let flags = if x.ty.dtype == DType::Bool { x.name.clone() } else { w.cast(&x.name, DType::Bool)? };
    if x.ty.rank() > 0 {
        return Ok(w.node("NonZero", &[&flags]));
    }
    // Runtimes disagree on the number of rows for a scalar, which has no coordinates.
    let zero = w.axes(&[0])?;
    Ok(w.node("Slice", &[&w.node("NonZero", &[&w.node("Unsqueeze", &[&flags, &zero])]), &zero, &zero, &zero]))
}
