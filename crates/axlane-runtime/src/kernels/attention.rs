//! Fused attention.

use axlane_attention::{Attention, AttentionSpec, HeadStrides, MaskedRows, Masks};
use axlane_ir::{DType, EmptyRows, Op, Real, Source, Value};
use axlane_profile::flops;

use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, Dims, Io, Layout, Planning, elements, elements_mut, row_major},
};

pub(super) fn head_strides(x: &Layout) -> HeadStrides {
    let strides = x.broadcast_strides(4);
    HeadStrides { batch: strides[0], head: strides[1], row: strides[2] }
}

/// Whether the bias, which is the operand at `first`, and the mask are absent or have the axis of the keys, as the
/// kernels need.
pub(super) fn has_masks_for_every_key(graph: &Graph<'_>, index: usize, first: usize) -> bool {
    let operands = &graph.instruction(index).operands;
    let (keys, masks) = (graph.type_of(operands[1]).size(2), operands[first..].iter().map(|&mask| graph.type_of(mask)));
    masks.filter(|ty| ty.dtype != DType::I64).all(|ty| ty.axes.get(3).is_some_and(|axis| axis.size == *keys))
}

/// The inputs from `bias` on.
pub(super) fn masks<'b>(io: &Io<'_, 'b>, bias: usize, spec: &AttentionSpec) -> Masks<'b> {
    let (mut masks, last) = (Masks::default(), io.inputs.get(bias + 1).copied());
    masks.bias = spec.bias.map(|_| io.floats(bias));
    if spec.shown.is_some() {
        masks.shown = last
    } else {
        masks.lengths = last.map(elements)
    }
    masks
}

/// Writing in the order that a following permute wants makes merging the heads free.
pub(crate) fn wanted_order(graph: &Graph<'_>, result: Value) -> Option<Dims> {
    match &graph.instruction(graph.uses.only_reader(result)?).op {
        Op::Permute(order) if order[3] == 3 => Some(order[..].into()),
        _ => None,
    }
}

/// Makes the last axis of every input contiguous, and describes all but the output. A bias is the input `bias`.
pub(super) fn spec(
    planning: &mut Planning<'_, '_>,
    bias: usize,
    (scale, causal, empty_rows): (Real, bool, EmptyRows),
) -> Result<AttentionSpec> {
    let inputs = planning.inputs().len();
    for input in 0..inputs {
        let x = planning.input(input);
        if x.dtype == DType::I64 || x.merged_stride(&[3]) != Some(1) {
            planning.require_row_major(input)?;
        }
    }
    let [q, k, v] = [0, 1, 2].map(|input| planning.input(input));
    let mut spec =
        AttentionSpec::dense(std::array::from_fn(|axis| q.shape[axis]), std::array::from_fn(|axis| v.shape[axis + 1]));
    [spec.q, spec.k, spec.v] = [q, k, v].map(head_strides);
    spec.scale = scale.0 as f32;
    spec.bias = planning.inputs().nth(bias).map(head_strides);
    spec.shown = planning.inputs().nth(bias + 1).filter(|last| last.dtype == DType::Bool).map(head_strides);
    spec.causal = causal.then(|| spec.keys as isize - spec.queries as isize);
    spec.masked_rows = match empty_rows {
        EmptyRows::Nan => MaskedRows::Nan,
        EmptyRows::Zero => MaskedRows::Zero,
        EmptyRows::ZeroIfUndefined => MaskedRows::ZeroIfUndefined,
    };
    Ok(spec)
}

pub(super) fn fused(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let Op::Attention { scale, causal, empty_rows } = instruction.op else { return None };
    if !graph.takes_f32(index) || !has_masks_for_every_key(graph, index, 3) {
        return None;
    }
    let order = wanted_order(graph, instruction.results[0]).unwrap_or_else(|| row_major(4));
    let (mut instructions, mut inputs) = (vec![index], instruction.operands.clone());
    let halves = |wide: Value| {
        let cast = graph.program.producer(wide).filter(|cast| cast.op == Op::Cast(DType::F32))?;
        let Source::Instruction(at) = graph.program.source(wide) else { return None };
        let is_own = graph.uses.only_reader(wide) == Some(index) && graph.program.constant(cast.operands[0]).is_none();
        (is_own && graph.type_of(cast.operands[0]).dtype == DType::F16).then_some((at, cast.operands[0]))
    };
    // A cache of `f16` is read as it is. The nodes of its casts are dropped, since nothing reads them.
    if let Some((keys, values)) = halves(inputs[1]).zip(halves(inputs[2])) {
        instructions = vec![keys.0.min(values.0), keys.0.max(values.0), index];
        (inputs[1], inputs[2]) = (keys.1, values.1);
    }
    Some(graph.fused(instructions, inputs, move |planning| {
        planning.write_in(&order);
        let mut spec = spec(planning, 3, (scale, causal, empty_rows))?;
        (spec.out, spec.has_halves) = (head_strides(planning.output()), planning.input(1).dtype == DType::F16);
        let attention = Attention::new(planning.isa(), &spec, planning.threads()).explain()?;
        let scratch_len = attention.scratch_len();
        let call = Call::infallible(&attention.kernel_name(), move |io| {
            let (masks, keys_and_values) = (masks(&io, 3, &spec), [1, 2].map(|input| io.inputs[input]));
            let (q, out) = (elements(io.inputs[0]), elements_mut(io.outputs[0]));
            if spec.has_halves {
                return attention.run_on_halves(io.pool, q, keys_and_values.map(elements), masks, out, io.scratch);
            }
            let [k, v] = keys_and_values.map(elements);
            attention.run_masked(io.pool, [q, k, v], masks, out, io.scratch);
        });
        let flops = flops::attention(spec.batch * spec.heads, spec.queries, spec.keys, spec.depth, spec.value_depth);
        Ok(call.scratch(scratch_len).flops(flops))
    }))
}
