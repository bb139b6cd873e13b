//! Canonical forms of contractions and convolutions: `product(x, weights) * scale + bias`.

use axlane_ir::{
    BinaryFn::{Add, Mul},
    Contraction, DType, Op, Value,
};

use crate::rewriter::Rewriter;

pub(super) fn absorb_permutes(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Contract(labels) = op else { return None };
    let (side, order, source) = (0..2).find_map(|side| match rw.made_by(operands[side])? {
        (Op::Permute(order), &[source]) => Some((side, order, source)),
        _ => None,
    })?;
    let (mut labels, mut operands) = (labels.clone(), operands.to_vec());
    let list = if side == 0 { &mut labels.lhs } else { &mut labels.rhs };
    list.clone().into_iter().zip(order).for_each(|(label, &axis)| list[axis] = label);
    operands[side] = source;
    rw.emit(Op::Contract(labels), &operands)
}

pub(super) fn weights_on_the_right(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Contract(Contraction { lhs, rhs, out }), &[a, b]) = (op, operands) else { return None };
    let swapped = Contraction { lhs: rhs.clone(), rhs: lhs.clone(), out: out.clone() };
    let is_weight = |x: Value| rw.constant(x).is_some() || matches!(rw.made_by(x), Some((Op::Decode { .. }, _)));
    (is_weight(a) && !is_weight(b)).then(|| rw.emit(Op::Contract(swapped), &[b, a]))?
}

/// Undoes the flattening around a two-dimensional product, so that what follows it can become its epilogue.
pub(super) fn restore_row_axes(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Reshape(target) = op else { return None };
    let (product, bias) = match rw.operands_of(&Op::Binary(Add), operands[0]) {
        Some([product, bias]) => (product, Some(bias)),
        None => (operands[0], None),
    };
    let (Op::Contract(labels), &[flat, weights]) = rw.made_by(product)? else { return None };

    let (Op::Reshape(_), _) = rw.made_by(flat)? else { return None };
    let (&[row, depth], &[out_row, column]) = (&labels.lhs[..], &labels.out[..]) else { return None };
    let (columns, rows) = target.split_last()?;
    let bias_shape = [1, columns.size.as_size().filter(|&count| count > 0)?];
    let fits = row == out_row
        && !labels.rhs.contains(&row)
        && labels.rhs.contains(&column)
        && column != depth
        && columns.size == *rw.type_of(product).size(1)
        && bias.is_none_or(|bias| rw.type_of(bias).shape().is_some_and(|shape| shape == bias_shape));
    if !fits || rows.len() < 2 {
        return None;
    }
    let row_labels = (0..).filter(|label| ![depth, column].contains(label)).take(rows.len());
    let [lhs, out] = [depth, column].map(|last| row_labels.clone().chain([last]).collect());
    let (contract, x_depth) =
        (Op::Contract(Contraction { lhs, rhs: labels.rhs.clone(), out }), rw.type_of(flat).axes[1].clone());
    let x = rw.reshape(flat, rows.iter().cloned().chain([x_depth]))?;
    let product = rw.emit(contract, &[x, weights])?;
    let Some(bias) = bias else { return Some(product) };
    let bias = rw.reshape(bias, [vec![1; rows.len()], vec![bias_shape[1]]].concat())?;
    rw.binary(Add, product, bias)
}

/// Moves constant factors before constant terms and merges them, which folds a batch norm into its convolution.
pub(super) fn collect_scale_and_bias(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (&Op::Binary(outer @ (Add | Mul)), &[affine, second]) = (op, operands) else { return None };
    let (&Op::Binary(inner @ (Add | Mul)), &[x, first]) = rw.made_by(affine)? else { return None };
    let scaled = rw.operands_of(&Op::Binary(Mul), x).filter(|&[_, scale]| rw.constant(scale).is_some());
    let per_channel = match rw.made_by(scaled.map_or(x, |[product, _]| product))?.0 {
        Op::Conv { .. } => true,
        Op::Contract(_) => false,
        _ => return None,
    };
    // Huge constants are masks, for which the order of operations matters.
    let is_moderate = |value: Value| {
        let constant =
            rw.constant(value).filter(|constant| constant.shape().iter().filter(|&&size| size != 1).count() <= 1);
        let elements = constant.and_then(|constant| constant.to_tensor().ok()).map(|tensor| tensor.view().to_f64_vec());
        elements.is_some_and(|elements| elements.iter().all(|element| element.abs() < 1e4))
    };
    let keeps_axes = rw.type_of(second).rank() == 0 || (rw.same_sizes(first, second) && (per_channel || outer == Add));
    if rw.type_of(x).dtype != DType::F32
        || !keeps_axes
        || (inner, outer) == (Mul, Add)
        || !is_moderate(first)
        || !is_moderate(second)
    {
        return None;
    }
    let merged = rw.binary(outer, first, second)?;
    let x = if inner == outer { x } else { rw.binary(Mul, x, second)? };
    rw.binary(inner, x, merged)
}
