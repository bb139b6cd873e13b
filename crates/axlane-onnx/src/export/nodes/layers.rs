//! Windows, and the composites that ONNX has operators for.

use axlane_ir::{DType, Dim, EmptyRows, NormKind, Op, PoolKind, Type, Window};

use super::movement::{broadcast, reshape};
use crate::{
    error::Result,
    export::{
        formulas::is_matmul,
        writer::{Wire, Writer, float, int, ints},
    },
    file::proto,
};

/// For windows whose padding is fixed.
fn window_settings(windows: &[Window]) -> Vec<proto::Attribute> {
    let each = |field: &dyn Fn(&Window) -> Option<i64>| windows.iter().map(field).collect::<Option<Vec<_>>>();
    let pads = each(&|window| window.padding[0].as_fixed()).zip(each(&|window| window.padding[1].as_fixed()));
    let lists = [
        ("kernel_shape", each(&|window| window.size.as_fixed())),
        ("strides", each(&|window| Some(window.stride as i64))),
        ("dilations", each(&|window| Some(window.dilation as i64)).filter(|all| all.iter().any(|&step| step != 1))),
        ("pads", pads.map(|(before, after)| [before, after].concat())),
    ];
    lists.into_iter().filter_map(|(name, values)| Some(ints(name, &values?))).collect()
}

pub(super) fn conv(w: &Writer, operands: &[&str], windows: &[Window], groups: usize) -> String {
    w.node_with("Conv", operands, [window_settings(windows), vec![int("group", groups as i64)]].concat())
}

pub(super) fn pool(w: &Writer, x: &str, kind: PoolKind, windows: &[Window]) -> String {
    let mut settings = window_settings(windows);
    settings.extend(windows[0].round_up.then(|| int("ceil_mode", 1)));
    settings.extend((kind == PoolKind::AverageWithPadding).then(|| int("count_include_pad", 1)));
    w.node_with(if kind == PoolKind::Max { "MaxPool" } else { "AveragePool" }, &[x], settings)
}

/// The standard operator for a composite, if one means exactly the same.
pub(super) fn composite(w: &Writer, op: &Op, operands: &[Wire], results: &[&Type]) -> Result<Option<String>> {
    // The operators' settings and statistics are `f32`, and onnxruntime refuses empty operands.
    let is_usual =
        operands.iter().all(|x| matches!(x.ty.dtype, DType::F32 | DType::F16) && x.ty.sizes().all(|size| !size.is(0)));
    match *op {
        Op::Norm { kind: NormKind::Layer, axis, epsilon } if is_usual => {
            norm(w, "LayerNormalization", operands, axis, epsilon.0).map(Some)
        }
        Op::Norm { kind: NormKind::Rms, axis, epsilon } if is_usual && w.opset >= 23 => {
            let scaled = norm(w, "RMSNormalization", &operands[..operands.len().min(2)], axis, epsilon.0)?;
            Ok(Some(operands.get(2).map_or_else(|| scaled.clone(), |bias| w.node("Add", &[&scaled, &bias.name]))))
        }
        Op::Attention { scale, causal, empty_rows } if is_usual && w.opset >= 23 && scale.0 as f32 > 0.0 => {
            attention(w, operands, scale.0, causal, empty_rows)
        }
        Op::Quantize => quantization(w, "QuantizeLinear", operands, results[0]),
        Op::Dequantize => quantization(w, "DequantizeLinear", operands, results[0]),
        Op::IntegerContract(ref labels) if is_matmul(labels) => integer_product(w, operands),
        _ => Ok(None),
    }
}

fn norm(w: &Writer, operator: &str, operands: &[Wire], axis: usize, epsilon: f64) -> Result<String> {
    let x = &operands[0].ty;
    let mut inputs: Vec<_> = operands.iter().map(|wire| wire.name.clone()).collect();
    if inputs.len() == 1 {
        let one = Wire::new(w.scalar(x.dtype, 1.0)?, &Type::fixed(x.dtype, &[]));
        inputs.push(broadcast(w, &one, &Type::new(x.dtype, x.axes[axis..].to_vec()))?);
    }
    let settings = vec![int("axis", axis as i64 - x.rank() as i64), float("epsilon", epsilon)];
    Ok(w.node_with(operator, &inputs.iter().map(String::as_str).collect::<Vec<_>>(), settings))
}

fn attention(w: &Writer, operands: &[Wire], scale: f64, causal: bool, empty_rows: EmptyRows) -> Result<Option<String>> {
    let (queries, keys, bias) = (operands[0].ty.size(2), operands[1].ty.size(2), operands.get(3));
    // ONNX aligns a causal mask with the first key, and gives zeros for a query that sees none.
    let is_alike = empty_rows == EmptyRows::Zero || (bias.is_none() && empty_rows == EmptyRows::Nan);
    if (causal && queries != keys) || !is_alike || operands.len() > 4 {
        return Ok(None);
    }
    let mut inputs: Vec<_> = operands[..3].iter().map(|wire| wire.name.clone()).collect();
    if let Some(bias) = bias {
        // It does not broadcast a mask along the last two axes.
        let leading = (0..2).map(|axis| bias.ty.axes.get(axis).map_or(1.into(), |axis| axis.size.clone()));
        inputs.push(broadcast(w, bias, &Type::new(bias.ty.dtype, leading.chain([queries.clone(), keys.clone()])))?);
    }
    let settings = vec![float("scale", scale), int("is_causal", causal.into())];
    Ok(Some(w.node_with("Attention", &inputs.iter().map(String::as_str).collect::<Vec<_>>(), settings)))
}

/// The axes along which a scale or a zero point may vary.
fn varying_axes(parameter: &Wire) -> impl Iterator<Item = usize> {
    (0..parameter.ty.rank()).filter(|&axis| !parameter.ty.size(axis).is(1))
}

/// A parameter as a vector of this length, or else as a scalar.
fn flat(w: &Writer, parameter: &Wire, length: Option<&Dim>) -> Result<String> {
    let with = |sizes: Option<Dim>| Type::new(parameter.ty.dtype, sizes);
    let own = with(varying_axes(parameter).next().map(|axis| parameter.ty.size(axis).clone()));
    broadcast(w, &Wire::new(reshape(w, parameter, &own)?, &own), &with(length.cloned()))
}

fn quantization(w: &Writer, operator: &str, operands: &[Wire], result: &Type) -> Result<Option<String>> {
    let [x, scale, zero] = operands else { return Ok(None) };
    let mut axes: Vec<_> = varying_axes(scale).chain(varying_axes(zero)).collect();
    axes.dedup();
    let is_usual = scale.ty.dtype == DType::F32 && matches!(zero.ty.dtype, DType::I8 | DType::U8);
    if !is_usual || axes.len() > 1 || !x.ty.same_sizes(result) {
        return Ok(None);
    }
    let length = axes.first().map(|&axis| result.size(axis));
    let settings = axes.iter().map(|&axis| int("axis", axis as i64)).collect();
    Ok(Some(w.node_with(operator, &[&x.name, &flat(w, scale, length)?, &flat(w, zero, length)?], settings)))
}

fn integer_product(w: &Writer, operands: &[Wire]) -> Result<Option<String>> {
    let [lhs, rhs, lhs_zero, rhs_zero] = operands else { return Ok(None) };
    let columns = match varying_axes(rhs_zero).collect::<Vec<_>>()[..] {
        _ if varying_axes(lhs_zero).next().is_some() => return Ok(None),
        [] => None,
        [1] if rhs.ty.rank() == 2 => Some(rhs.ty.size(1)),
        _ => return Ok(None),
    };
    Ok(Some(w.node("MatMulInteger", &[&lhs.name, &rhs.name, &flat(w, lhs_zero, None)?, &flat(w, rhs_zero, columns)?])))
}
