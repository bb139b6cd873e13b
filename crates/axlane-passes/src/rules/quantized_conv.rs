//! A convolution of dequantised operands, as an integer product of its unfolded input.

use axlane_ir::{BinaryFn, Contraction, DType, Op, Value, Window};

use super::precision::MAX_DEPTH;
use crate::rewriter::Rewriter;

/// Each tap is a copy; beyond 7x7 the float kernels are cheaper.
const MAX_TAPS: usize = 49;

pub(super) fn unfold_into_integer_product(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Conv { windows, groups: 1 } = op else { return None };
    let [x, x_scale, x_zero] = rw.operands_of(&Op::Dequantize, operands[0])?;
    let [w, w_scale, w_zero] = rw.operands_of(&Op::Dequantize, operands[1])?;
    let (filter_shape, result) = (rw.constant(w)?.shape().to_vec(), rw.result_type(op, operands)?);
    let (filters, depth) = (filter_shape[0], filter_shape[1..].iter().product::<usize>());
    let per_filter = |value: Value| rw.type_of(value).sizes().skip(1).all(|size| size.is(1));
    let fits = [x_scale, x_zero].iter().all(|&value| rw.type_of(value).rank() == 0)
        && [w_scale, w_zero].into_iter().all(per_filter)
        && rw.same_sizes(w, operands[1])
        && result.dtype == DType::F32
        && (1..=MAX_DEPTH as usize).contains(&depth)
        && filter_shape[2..].iter().product::<usize>() <= MAX_TAPS
        && windows.iter().all(|window| !window.round_up);
    if !fits {
        return None;
    }

    // The zero point stands for zero, so it is what the padding holds.
    let padding =
        [[0.into(), 0.into()], [0.into(), 0.into()]].into_iter().chain(windows.iter().map(|w| w.padding.clone()));
    let mut taps = vec![rw.emit(Op::Pad(padding.collect()), &[x, x_zero])?];
    for (axis, &Window { stride, dilation, .. }) in (2..).zip(windows) {
        let (length, step) = (result.size(axis), i64::try_from(stride).ok()?);
        let slice = |tap: usize| Op::Slice { axis, start: (tap * dilation).into(), length: length.clone(), step };
        let pairs = taps.iter().flat_map(|&so_far| (0..filter_shape[axis]).map(move |tap| (so_far, tap)));
        taps = pairs.map(|(so_far, tap)| rw.emit(slice(tap), &[so_far])).collect::<Option<_>>()?;
    }
    let unfolded = rw.emit(Op::Concat(1), &taps)?;

    let taps_first = [0].into_iter().chain(2..filter_shape.len()).chain([1]).collect();
    let matrix = rw.emit(Op::Permute(taps_first), &[w]).and_then(|w| rw.reshape(w, [filters, depth]))?;
    let w_zero = rw.reshape(w_zero, [rw.type_of(w_zero).element_count(), 1.into()])?;
    let (lhs, column): (Vec<u8>, u8) = ((0..result.rank() as u8).collect(), result.rank() as u8);
    let out = lhs.iter().map(|&label| if label == 1 { column } else { label }).collect();
    let labels = Contraction { lhs, rhs: vec![column, 1], out };
    let sums = rw.emit(Op::IntegerContract(labels), &[unfolded, matrix, x_zero, w_zero])?;

    let scales = rw.type_of(w_scale).element_count();
    let w_scale =
        rw.reshape(w_scale, (0..result.rank()).map(|axis| if axis == 1 { scales.clone() } else { 1.into() }))?;
    let (sums, scale) = (rw.emit(Op::Cast(DType::F32), &[sums])?, rw.binary(BinaryFn::Mul, w_scale, x_scale)?);
    rw.binary(BinaryFn::Mul, sums, scale)
}
