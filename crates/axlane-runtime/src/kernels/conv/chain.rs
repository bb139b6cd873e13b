//! A depthwise convolution with its neighbours, passed along in bands of rows that stay in cache.

use std::sync::Arc;

use axlane_conv::{ChainPlan, ConvPlan};
use axlane_ir::Op;
use smallvec::SmallVec;

use super::{
    channels_last, height_and_width,
    layer::{Finish, Layer},
};
use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, Planning, elements_mut},
};

pub(crate) fn chain(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let find =
        |index| Layer::find(graph, index).filter(|layer| layer.weights.is_some() && layer.filter_shape.len() == 4);
    let after = |layer: &Layer| {
        let next = find(graph.uses.only_reader(layer.result).filter(|_| layer.chain.residual.is_none())?)?;
        (next.input == layer.result).then_some(next)
    };
    let mut layers = vec![find(index)?];
    if layers[0].groups == 1 {
        layers.push(after(&layers[0]).filter(|next| next.groups > 1)?);
    }
    layers.extend(after(layers.last()?).filter(|next| next.groups == 1 && next.filter_shape[2..] == [1, 1]));
    if layers.len() == 1 {
        return None;
    }
    let mut inputs = vec![layers[0].input];
    let finishes: Vec<_> = layers.iter().map(|layer| layer.finish(&mut inputs)).collect();
    let instructions = layers.iter().flat_map(|layer| &layer.chain.instructions).copied().collect();
    let parts = layers.iter().map(|layer| layer.node(graph)).collect();
    Some(graph.fused_or(parts, instructions, inputs, move |planning| plan(planning, &layers, &finishes)))
}

fn plan(planning: &mut Planning<'_, '_>, layers: &[Arc<Layer>], finishes: &[Finish]) -> Result<Option<Call>> {
    let (context, batch) = (planning.context(), planning.input(0).shape[0]);
    if layers.iter().any(|layer| context.options.has_pin(&layer.name)) {
        return Ok(None);
    }
    let (mut size, mut plans) = (height_and_width(planning.input(0)), Vec::<ConvPlan>::new());
    for (layer, op) in layers.iter().zip(planning.ops.iter().filter(|op| matches!(op, Op::Conv { .. }))) {
        let plan = layer.plan(context, op, batch, size)?;
        size = plan.geometry().output().explain()?;
        plans.push(plan);
    }
    let Some(chain) = ChainPlan::new(&plans.iter().collect::<Vec<_>>()).ok().filter(ChainPlan::is_worthwhile) else {
        return Ok(None);
    };

    let order = channels_last(planning)?;
    let (mut stages, mut flops) = (Vec::new(), 0);
    for ((layer, plan), finish) in layers.iter().zip(&plans).zip(finishes) {
        finish.arrange(planning, &order)?;
        stages.extend(layer.packed(context, plan)?.map(|filter| (filter, *finish)));
        flops += layer.flops(plan)?;
    }
    let (name, scratch_len) = (chain.kernel_name().to_owned(), chain.scratch_len());
    let packed_bytes = stages.iter().map(|(filter, _)| filter.weights.size_in_bytes()).sum();
    let call = Call::new(&name, move |io| {
        let stages: SmallVec<[_; 3]> =
            stages.iter().map(|(filter, finish)| (&filter.weights, finish.epilogue(&io))).collect();
        chain.run(io.pool, io.floats(0), &stages, elements_mut(io.outputs[0]), io.scratch).explain()
    });
    Ok(Some(call.scratch(scratch_len).packed(packed_bytes).flops(flops)))
}
