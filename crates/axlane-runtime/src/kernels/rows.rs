//! Softmax, norms, rotary embedding and reductions.

use axlane_elementwise::{self as kernel, MaskedRow};
use axlane_ir::{EmptyRows, NormKind, Op, Reduction};
use axlane_profile::flops;

use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, Dims, Layout, elements_mut, pick},
};

/// The order of `x`, with `axis` moved innermost.
pub(super) fn with_innermost(x: &Layout, axis: usize) -> Dims {
    x.order().into_iter().filter(|&other| other != axis).chain([axis]).collect()
}

pub(super) fn softmax(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let (axis, masked) = match graph.instruction(index).op {
        Op::Softmax { axis, empty_rows: EmptyRows::Nan } => (axis, Some(MaskedRow::Nan)),
        Op::Softmax { axis, empty_rows: EmptyRows::Zero } => (axis, Some(MaskedRow::Zeros)),
        Op::Softmax { axis, empty_rows: EmptyRows::ZeroIfUndefined } => (axis, Some(MaskedRow::ZerosIfUndefined)),
        Op::LogSoftmax(axis) => (axis, None),
        _ => return None,
    };
    graph.takes_f32(index).then(|| {
        graph.single(index, move |planning| {
            let order = with_innermost(planning.input(0), axis);
            planning.require(0, &order)?;
            planning.write_in(&order);
            let (count, len) = (planning.output().count(), planning.output().shape[axis]);
            let softmax = match masked {
                Some(masked) => kernel::Softmax::new(count / len, len, masked, planning.isa()).explain()?,
                None => kernel::Softmax::log(count / len, len, planning.isa()).explain()?,
            };
            let name = softmax.kernel_name();
            Ok(Call::infallible(&name, move |io| softmax.run(io.floats(0), elements_mut(io.outputs[0]), io.pool))
                .flops(5 * count as u64))
        })
    })
}

pub(super) fn norm(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Norm { kind, axis, epsilon } = graph.instruction(index).op else { return None };
    let plan = match kind {
        NormKind::Layer => kernel::Norm::layer,
        NormKind::Rms => kernel::Norm::rms,
        _ => return None,
    };
    graph.takes_f32(index).then(|| {
        graph.single(index, move |planning| {
            planning.require_all_row_major()?;
            let (outer, inner) = planning.output().shape.split_at(axis);
            let (rows, len) = (outer.iter().product(), inner.iter().product());
            let norm = plan(rows, len, epsilon.0 as f32, planning.isa()).explain()?;
            let call = Call::infallible(&norm.kernel_name(), move |io| {
                let [scale, bias] = [1, 2].map(|input| (input < io.inputs.len()).then(|| io.floats(input)));
                norm.run(io.floats(0), scale, bias, elements_mut(io.outputs[0]), io.pool);
            });
            let centring = if kind == NormKind::Layer { 3 * (rows * len) as u64 } else { 0 };
            Ok(call.flops(flops::rms_norm(rows, len) + centring))
        })
    })
}

pub(super) fn rotary(graph: &Graph<'_>, index: usize) -> Option<Node> {
    (graph.instruction(index).op == Op::Rotary && graph.takes_f32(index)).then(|| {
        graph.single(index, |planning| {
            let rank = planning.output().rank();
            let order = with_innermost(planning.input(0), rank - 1);
            planning.write_in(&order);
            let [x, cos, sin] = [0, 1, 2].map(|input| pick(&planning.input(input).broadcast_strides(rank), &order));
            let rotary = kernel::Rotary::new(&pick(&planning.output().shape, &order), &x, &cos, &sin, planning.isa())
                .explain()?;
            let call = Call::infallible(&rotary.kernel_name(), move |io| {
                let [x, cos, sin] = io.float_operands();
                rotary.run(x, cos, sin, elements_mut(io.outputs[0]), io.pool);
            });
            Ok(call.flops(3 * planning.output().count() as u64))
        })
    })
}

pub(super) fn reduce(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Reduce { reduction, axes, .. } = &graph.instruction(index).op else { return None };
    let reduction = match reduction {
        Reduction::Sum => kernel::Reduction::Sum,
        Reduction::Mean => kernel::Reduction::Mean,
        Reduction::Max => kernel::Reduction::Max,
        Reduction::Min => kernel::Reduction::Min,
        Reduction::Product => kernel::Reduction::Product,
        _ => return None,
    };
    let axes = graph.takes_f32(index).then(|| axes.clone())?;
    Some(graph.single(index, move |planning| {
        let x = planning.input(0);
        let reduce = kernel::Reduce::new(reduction, &x.shape, &x.strides, &axes, planning.isa()).explain()?;
        let name = reduce.kernel_name();
        Ok(Call::infallible(&name, move |io| reduce.run(io.floats(0), elements_mut(io.outputs[0]), io.pool))
            .flops(x.count() as u64))
    }))
}
