//! Convolution and pooling in one or two dimensions. Both read and write channels last.

use axlane_conv::{self as kernel, ConvPlan, Filter, FilterKey, Geometry, PackedFilter, PoolingGeometry, PoolingPlan};
use axlane_ir::{Constant, Op, PoolKind, Value, Window};
use axlane_profile::flops;

use super::packing::Weights;
use crate::{
    compile::{Chain, ChainRules, Graph, Node},
    error::{Explain, Result},
    plan::{Call, Dims, Layout, Planning, elements_mut},
};

/// Asks for the first input and the output channels-last, and gives that order.
fn channels_last(planning: &mut Planning<'_, '_>) -> Result<Dims> {
    let order: Dims = [0].into_iter().chain(2..planning.output().rank()).chain([1]).collect();
    planning.write_in(&order);
    planning.require(0, &order).map(|()| order)
}

fn height_and_width(x: &Layout) -> [usize; 2] {
    [if x.rank() == 4 { x.shape[2] } else { 1 }, x.shape[x.rank() - 1]]
}

fn two_windows(windows: &[Window]) -> [kernel::Window; 2] {
    let convert = |window: &Window| kernel::Window {
        size: window.size.as_size().unwrap_or(0),
        stride: window.stride,
        dilation: window.dilation,
        pads: window.padding.each_ref().map(|pad| pad.as_size().unwrap_or(0)),
    };
    [if windows.len() == 2 { convert(&windows[0]) } else { kernel::Window::UNIT }, convert(&windows[windows.len() - 1])]
}

pub(super) fn convolution(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (Op::Conv { windows, groups }, &[x, filters]) = (&instruction.op, &instruction.operands[..]) else {
        return None;
    };
    let filter_shape = graph.type_of(filters).shape().filter(|shape| !shape.contains(&0))?;
    if !graph.takes_f32(index) || !matches!(windows.len(), 1 | 2) || windows.iter().any(|window| window.round_up) {
        return None;
    }
    let stored = graph.program.constant(filters);
    let accepts_scale = |scale: Value| {
        let per_channel = graph.type_of(scale).rank() == 0 || graph.varies_along(scale, instruction.results[0], &[1]);
        stored.is_some() && per_channel && graph.program.constant(scale).is_some()
    };
    let chain = Chain::follow(
        graph,
        vec![index],
        &ChainRules { channels: &[1], accepts_scale: &accepts_scale, accepts_multiplier: false },
    );
    let scale = chain.scale.and_then(|scale| graph.program.constant(scale).cloned());
    let weights = stored.map(|stored| Weights::new(vec![stored.clone()]));

    let mut inputs = vec![x];
    let [bias, residual, given_filters] =
        [chain.bias, chain.residual, weights.is_none().then_some(filters)].map(|value| {
            inputs.push(value?);
            Some(inputs.len() - 1)
        });
    let (groups, activation) = (*groups, chain.activation);
    let node = instruction.origin.as_ref().map(|origin| origin.name.clone()).unwrap_or_default();
    Some(graph.fused(chain.instructions, inputs, move |planning| {
        let order = channels_last(planning)?;
        [bias, residual].into_iter().flatten().try_for_each(|input| planning.require(input, &order))?;
        given_filters.into_iter().try_for_each(|input| planning.require_row_major(input))?;
        let plan = plan_convolution(planning, &node, filter_shape[0], groups, weights.is_some())?;
        let context = planning.context();
        let pack = |sources: &[Constant], (key, scale): &(FilterKey, Option<Constant>)| {
            let factors = scale.as_ref().map(|scale| per_channel(scale, filter_shape[0])).transpose()?;
            let filter = Filter::from_le_bytes(sources[0].bytes());
            PackedFilter::new(*key, factors.as_ref().map_or(filter, |factors| filter.scaled(factors)), &context.pool)
                .explain()
        };
        let packed =
            weights.as_ref().map(|weights| weights.packed(&context.packings, (plan.filter_key(), scale.clone()), pack));
        let packed = packed.transpose()?;

        let (name, scratch_len) = (plan.kernel_name().to_owned(), plan.scratch_len());
        let packed_bytes = packed.as_ref().map_or(0, |packed| packed.weights.size_in_bytes());
        let call = Call::new(&name, move |io| {
            let epilogue =
                kernel::Epilogue::new(bias.map(|i| io.floats(i)), residual.map(|i| io.floats(i)), activation);
            let filter = match &packed {
                Some(packed) => &packed.weights,
                None => &PackedFilter::new(plan.filter_key(), Filter::new(io.floats(io.inputs.len() - 1)), io.pool)
                    .explain()?,
            };
            plan.run(io.pool, io.floats(0), filter, epilogue, elements_mut(io.outputs[0]), io.scratch).explain()
        });
        Ok(call.scratch(scratch_len).packed(packed_bytes).flops(flops::conv(&planning.output().shape, &filter_shape)))
    }))
}

fn plan_convolution(
    planning: &Planning<'_, '_>,
    node: &str,
    out_channels: usize,
    groups: usize,
    packs_once: bool,
) -> Result<ConvPlan> {
    let (Op::Conv { windows, .. }, x) = (planning.op, planning.input(0)) else { unreachable!() };
    let (batch, in_channels) = (x.shape[0], x.shape[1]);
    let geometry =
        Geometry { batch, input: height_and_width(x), in_channels, out_channels, groups, window: two_windows(windows) };
    crate::tuning::plan(planning.context(), node, &geometry, packs_once)
}

fn per_channel(scale: &Constant, channels: usize) -> Result<Vec<f32>> {
    Ok(scale.to_tensor()?.as_slice::<f32>()?.iter().copied().cycle().take(channels).collect())
}

pub(super) fn pooling(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Pool { kind, windows } = &graph.instruction(index).op else { return None };
    let reduction = match kind {
        PoolKind::Max => kernel::Reduction::Max,
        PoolKind::Average => kernel::Reduction::Average,
        PoolKind::AverageWithPadding => kernel::Reduction::AverageWithPadding,
        _ => return None,
    };
    (graph.takes_f32(index) && matches!(windows.len(), 1 | 2)).then(|| {
        graph.single(index, move |planning| {
            channels_last(planning)?;
            let (Op::Pool { windows, .. }, x, out) = (planning.op, planning.input(0), planning.output()) else {
                unreachable!()
            };
            let (input, output, window) = (height_and_width(x), height_and_width(out), two_windows(windows));
            let geometry = PoolingGeometry { batch: x.shape[0], input, output, channels: x.shape[1], window };
            let plan = PoolingPlan::new(&geometry, reduction, planning.isa()).explain()?;
            let name = plan.kernel_name().to_owned();
            let call =
                Call::new(&name, move |io| plan.run(io.pool, io.floats(0), elements_mut(io.outputs[0])).explain());
            Ok(call.flops((out.count() as u64).saturating_mul((window[0].size * window[1].size) as u64)))
        })
    })
}
