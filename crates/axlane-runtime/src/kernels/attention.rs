//! Fused attention.

use axlane_contract::{Attention, AttentionSpec, HeadStrides, MaskedRows};
use axlane_ir::{EmptyRows, Op};
use axlane_profile::flops;

use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, Layout, elements_mut, row_major},
};

fn head_strides(x: &Layout) -> HeadStrides {
    let strides = x.broadcast_strides(4);
    HeadStrides { batch: strides[0], head: strides[1], row: strides[2] }
}

pub(super) fn fused(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let Op::Attention { scale, causal, empty_rows } = instruction.op else { return None };
    // The kernel reads a bias for every key.
    let keys = graph.type_of(instruction.operands[1]).size(2);
    let bias_fits = instruction
        .operands
        .get(3)
        .is_none_or(|&bias| graph.type_of(bias).axes.get(3).is_some_and(|axis| axis.size == *keys));
    if !graph.takes_f32(index) || !bias_fits {
        return None;
    }
    // Writing in the order that a following permute wants makes merging the heads free.
    let order = match graph.uses.only_reader(instruction.results[0]).map(|reader| &graph.instruction(reader).op) {
        Some(Op::Permute(order)) if order[3] == 3 => order[..].into(),
        _ => row_major(4),
    };
    let operand_count = instruction.operands.len();
    Some(graph.single(index, move |planning| {
        planning.write_in(&order);
        for input in 0..operand_count {
            if planning.input(input).merged_stride(&[3]) != Some(1) {
                planning.require_row_major(input)?;
            }
        }
        let [q, k, v] = [0, 1, 2].map(|input| planning.input(input));
        let mut spec = AttentionSpec::dense(
            std::array::from_fn(|axis| q.shape[axis]),
            std::array::from_fn(|axis| v.shape[axis + 1]),
        );
        [spec.q, spec.k, spec.v, spec.out] = [q, k, v, planning.output()].map(head_strides);
        spec.scale = scale.0 as f32;
        spec.bias = planning.inputs().nth(3).map(head_strides);
        spec.causal = causal.then(|| spec.keys as isize - spec.queries as isize);
        spec.masked_rows = if empty_rows == EmptyRows::Zero { MaskedRows::Zero } else { MaskedRows::Nan };
        let attention = Attention::new(planning.isa(), &spec, planning.threads()).explain()?;
        let scratch_len = attention.scratch_len();
        let call = Call::infallible(&attention.kernel_name(), move |io| {
            let (operands, bias) =
                ([0, 1, 2].map(|input| io.floats(input)), (io.inputs.len() > 3).then(|| io.floats(3)));
            attention.run(io.pool, operands, bias, elements_mut(io.outputs[0]), io.scratch);
        });
        let flops = flops::attention(spec.batch * spec.heads, spec.queries, spec.keys, spec.depth, spec.value_depth);
        Ok(call.scratch(scratch_len).flops(flops))
    }))
}
