//! A convolution of dequantised operands, as an integer product of its unfolded input.

use axlane_ir::{BinaryFn, Contraction, DType, Dim, Op, Type, Value, Window};

use super::{precision::MAX_DEPTH, volumes};
use crate::rewriter::Rewriter;

/// Each tap is a copy; beyond 7x7 the `f32` kernels are cheaper.
const MAX_TAPS_FOR_F32: usize = 49;

/// `f64` has no kernel to compete with, so this only bounds the number of instructions.
const MAX_TAPS: usize = 1024;

/// Sums of this many products of differences of bytes are exact in `f32`.
const EXACT_TERMS: usize = (1 << 24) / (255 * 255);

pub(super) fn convolve_as_integers(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Conv { windows, groups } = op else { return None };
    let [x, x_scale, x_zero] = rw.operands_of(&Op::Dequantize, operands[0])?;
    let [w, w_scale, w_zero] = rw.operands_of(&Op::Dequantize, operands[1])?;
    let (filter_shape, result) = (rw.type_of(w).shape()?, rw.result_type(op, operands)?);
    let taps = filter_shape[2..].iter().copied().try_fold(1, usize::checked_mul)?;
    let per_filter = |value: Value| rw.type_of(value).sizes().skip(1).all(|size| size.is(1));
    let gains = match result.dtype {
        DType::F32 => *groups == 1 && taps <= MAX_TAPS_FOR_F32 && rw.constant(w).is_some(),
        dtype => dtype == DType::F64 && taps <= MAX_TAPS,
    };
    let fits = [x_scale, x_zero].iter().all(|&value| rw.type_of(value).rank() == 0)
        && [x, w].iter().all(|&value| matches!(rw.type_of(value).dtype, DType::U8 | DType::I8))
        && [w_scale, w_zero].into_iter().all(per_filter)
        && rw.same_sizes(w, operands[1])
        && (1..=MAX_DEPTH as usize).contains(&taps.saturating_mul(filter_shape[1]))
        && windows.iter().all(|window| !window.round_up);
    if !(gains && fits) {
        return None;
    }

    // With one channel in a group, no kernel uses Winograd's algorithms, which would round.
    let sums = if *groups > 1 && filter_shape[1] == 1 && taps <= EXACT_TERMS && windows.len() <= 2 {
        let one = rw.number(DType::F32, 1.0)?;
        let centred = [rw.emit(Op::Dequantize, &[x, one, x_zero])?, rw.emit(Op::Dequantize, &[w, one, w_zero])?];
        rw.emit(op.clone(), &centred)?
    } else {
        unfolded_product(rw, [x, x_zero], [w, w_zero], windows, *groups, &result)?
    };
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
