//! An exact convolution of bytes that no kernel takes whole, as an integer product of its unfolded input.

use axlane_ir::{BinaryFn, Contraction, DType, Dim, Op, Type, Value, Window};

use super::volumes;
use crate::{QuantizedConv, rewriter::Rewriter};

/// Each tap is a copy. `f64` has no kernel to compete with, so this only bounds the number of instructions.
const MAX_TAPS: usize = 1024;

pub(super) fn convolve_as_integers(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Conv { windows, groups } = op else { return None };
    let QuantizedConv { images: [x, x_scale, x_zero], filters: [w, w_scale, w_zero] } =
        QuantizedConv::of_any_filters(rw, op, operands).filter(|_| !rw.is_pinned(&Op::Dequantize))?;
    let (taps, result) = (rw.type_of(w).shape()?[2..].iter().product::<usize>(), rw.result_type(op, operands)?);
    if result.dtype != DType::F64 || taps > MAX_TAPS || QuantizedConv::find(rw, op, operands).is_some() {
        return None;
    }
    let sums = unfolded_product(rw, [x, x_zero], [w, w_zero], windows, *groups, &result)?;
    let scales = rw.type_of(w_scale).element_count();
    let w_scale =
        rw.reshape(w_scale, (0..result.rank()).map(|axis| if axis == 1 { scales.clone() } else { 1.into() }))?;
    let (sums, scale) = (rw.emit(Op::Cast(result.dtype), &[sums])?, rw.binary(BinaryFn::Mul, w_scale, x_scale)?);
    rw.binary(BinaryFn::Mul, sums, scale)
}

/// The `i32` sums, from bytes with their zero points.
fn unfolded_product(
    rw: &mut Rewriter<'_>,
    [x, x_zero]: [Value; 2],
    [w, w_zero]: [Value; 2],
    windows: &[Window],
    groups: usize,
    result: &Type,
) -> Option<Value> {
    // One group gets no axis, so that its filters are a plain matrix, which is packed once.
    let grouping: &[Dim] = if groups > 1 { &[groups.into()] } else { &[] };
    let (filter_shape, channel) = (rw.type_of(w).shape()?, 1 + grouping.len());
    let (filters, depth) = (filter_shape[0] / groups, filter_shape[1..].iter().product::<usize>());

    // The zero point stands for zero, so it is what the padding holds.
    let padding =
        [[0.into(), 0.into()], [0.into(), 0.into()]].into_iter().chain(windows.iter().map(|w| w.padding.clone()));
    let padded = rw.emit(Op::Pad(padding.collect()), &[x, x_zero])?;
    let sizes: Vec<_> = rw.type_of(padded).sizes().cloned().collect();
    let mut taps = vec![rw.reshape(padded, [&sizes[..1], grouping, &[filter_shape[1].into()], &sizes[2..]].concat())?];
    for (axis, (window, positions)) in (channel + 1..).zip(windows.iter().zip(result.sizes().skip(2))) {
        let finer = taps.iter().map(|&so_far| volumes::taps(rw, so_far, axis, window, positions));
        taps = finer.collect::<Option<Vec<_>>>()?.concat();
    }
    let unfolded = rw.emit(Op::Concat(channel), &taps)?;

    let taps_first = rw.emit(Op::Permute([0].into_iter().chain(2..filter_shape.len()).chain([1]).collect()), &[w])?;
    let matrix = rw.reshape(taps_first, [grouping, &[filters.into(), depth.into()]].concat())?;
    let w_zero = match rw.type_of(w_zero).element_count().is(1) {
        true => rw.reshape(w_zero, [0usize; 0])?,
        false => rw.reshape(w_zero, [grouping, &[filters.into(), 1.into()]].concat())?,
    };
    let (summed, column) = (channel as u8, rw.type_of(unfolded).rank() as u8);
    let out = (0..column).map(|label| if label == summed { column } else { label }).collect();
    let labels = Contraction { lhs: (0..column).collect(), rhs: (1..summed).chain([column, summed]).collect(), out };
    let sums = rw.emit(Op::IntegerContract(labels), &[unfolded, matrix, x_zero, w_zero])?;
    rw.reshape(sums, result.axes.clone())
}
