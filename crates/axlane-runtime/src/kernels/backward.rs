//! The backward forms of softmax, the norms and attention.

use axlane_attention::AttentionBackward;
use axlane_elementwise::{NormBackward, SoftmaxBackward};
use axlane_ir::{NormKind, Op};
use axlane_profile::flops;

use super::{attention, rows::with_innermost};
use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, Layout, elements_mut},
};

pub(super) fn softmax(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let (axis, plan): (_, fn(_, _, _) -> _) = match graph.instruction(index).op {
        Op::SoftmaxBackward(axis) => (axis, SoftmaxBackward::new),
        Op::LogSoftmaxBackward(axis) => (axis, SoftmaxBackward::log),
        _ => return None,
    };
    graph.takes_f32(index).then(|| {
        graph.single(index, move |planning| {
            let order = with_innermost(planning.input(0), axis);
            (0..2).try_for_each(|input| planning.require(input, &order))?;
            planning.write_in(&order);
            let (count, len) = (planning.output().count(), planning.output().shape[axis]);
            let softmax = plan(count / len, len, planning.isa()).explain()?;
            let call = Call::infallible(&softmax.kernel_name(), move |io| {
                let [y, cotangent] = io.float_operands();
                softmax.run(y, cotangent, elements_mut(io.outputs[0]), io.pool);
            });
            Ok(call.flops(4 * count as u64))
        })
    })
}

pub(super) fn norm(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::NormBackward { kind, axis, epsilon } = graph.instruction(index).op else { return None };
    let plan = match kind {
        NormKind::Layer => NormBackward::layer,
        NormKind::Rms => NormBackward::rms,
        _ => return None,
    };
    graph.takes_f32(index).then(|| {
        graph.single(index, move |planning| {
            planning.require_all_row_major()?;
            let (count, len) = (planning.output().count(), planning.output().shape[axis..].iter().product::<usize>());
            let norm = plan(count / len, len, epsilon.0 as f32, planning.isa()).explain()?;
            let call = Call::infallible(&norm.kernel_name(), move |io| {
                let scale = (io.inputs.len() > 2).then(|| io.floats(2));
                let [x, cotangent] = io.float_operands();
                norm.run(x, cotangent, scale, elements_mut(io.outputs[0]), io.pool);
            });
            Ok(call.flops(if kind == NormKind::Layer { 12 } else { 8 } * count as u64))
        })
    })
}

pub(super) fn attention(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let Op::AttentionBackward { scale, causal, empty_rows } = instruction.op else { return None };
    if !graph.takes_f32(index) || !attention::has_masks_for_every_key(graph, index, 4) {
        return None;
    }
    let orders: Vec<_> = instruction.results.iter().map(|&result| attention::wanted_order(graph, result)).collect();
    Some(graph.single(index, move |planning| {
        let mut spec = attention::spec(planning, 4, (scale, causal, empty_rows))?;
        spec.out = attention::head_strides(planning.input(3));
        let results = [0, 1, 2].map(|result| {
            // A cotangent goes back the way that its value came, so the value's own order suits it.
            let order = orders[result].clone().unwrap_or_else(|| with_innermost(planning.input(result), 3));
            let out = &mut planning.outputs[result];
            *out = Layout::dense(out.dtype, &out.shape, &order);
            attention::head_strides(out)
        });
        let backward = AttentionBackward::new(planning.isa(), &spec, results, planning.threads()).explain()?;
        let scratch_len = backward.scratch_len();
        let call = Call::infallible(&backward.kernel_name(), move |io| {
            let (inputs, masks) = ([0, 1, 2, 3].map(|input| io.floats(input)), attention::masks(&io, 4, &spec));
            let [dq, dk, dv] = io.outputs else { unreachable!("the operation has three results") };
            backward.run_masked(io.pool, inputs, masks, [dq, dk, dv].map(|result| elements_mut(result)), io.scratch);
        });
        let forward = flops::attention(spec.batch * spec.heads, spec.queries, spec.keys, spec.depth, spec.value_depth);
        Ok(call.scratch(scratch_len).flops(2 * forward))
    }))
}
