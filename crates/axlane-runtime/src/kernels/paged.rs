//! Attention whose keys and values are gathered from pages. The kernel reads them where they lie.

use axlane_attention::{Paged, PagedAttention, PagedSpec};
use axlane_ir::{DType, EmptyRows, Op, Value};
use axlane_profile::flops;

use super::attention::has_masks_for_every_key;
use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, elements, elements_mut},
};

/// The queries, the pages of keys and of values, the table, the lengths and any bias, in what
/// [`axlane_ir::Assembler::attend_to_pages`] writes. The gathers are dropped once nothing reads them.
pub(crate) fn operands(graph: &Graph<'_>, index: usize) -> Option<Vec<Value>> {
    let (instruction, program) = (graph.instruction(index), graph.program);
    let (&Op::Attention { causal: false, empty_rows, .. }, &[q, k, v, bias, lengths]) =
        (&instruction.op, &instruction.operands[..])
    else {
        return None;
    };
    let before = |value: Value, is_op: &dyn Fn(&Op) -> bool| program.producer(value).filter(|step| is_op(&step.op));
    let pages_of = |listed: Value, order: [usize; 5]| {
        let stored = before(listed, &|op| *op == Op::Cast(DType::F32)).map_or(listed, |cast| cast.operands[0]);
        let permuted = before(stored, &|op| matches!(op, Op::Reshape(_)))?.operands[0];
        let gathered = before(permuted, &|op| *op == Op::Permute(order.into()))?.operands[0];
        let &[pages, table] = &before(gathered, &|op| *op == Op::Gather(0))?.operands[..] else { return None };
        let ([own, merged], table_type) = ([permuted, listed].map(|value| graph.type_of(value)), graph.type_of(table));
        let keeps_axes = [(0, 0), (1, 1), (4, 3)].iter().all(|&(from, to)| own.size(from) == merged.size(to));
        let fits =
            own.size(3).is(PagedAttention::PAGE as i64) && table_type.rank() == 2 && table_type.dtype == DType::I64;
        (keeps_axes && fits).then_some((pages, table))
    };
    let ((keys, table), (values, same_table)) = (pages_of(k, [0, 2, 1, 4, 3])?, pages_of(v, [0, 2, 1, 3, 4])?);
    let [q_type, key_type, value_type, length_type] = [q, keys, values, lengths].map(|value| graph.type_of(value));
    let suits = table == same_table
        && q_type.dtype == DType::F32
        && q_type.size(2).is(1)
        && key_type.size(2).as_size().is_some_and(|depth| depth > 0)
        && (key_type.dtype, key_type.size(0)) == (value_type.dtype, value_type.size(0))
        && matches!(key_type.dtype, DType::F32 | DType::F16)
        && length_type.dtype == DType::I64
        && length_type.element_count() == *q_type.size(0)
        && empty_rows != EmptyRows::ZeroIfUndefined;
    if !suits || !has_masks_for_every_key(graph, index, 3) {
        return None;
    }
    let fill = before(bias, &|op| matches!(op, Op::Broadcast(_)))
        .and_then(|broadcast| program.constant(broadcast.operands[0]));
    let has_bias = fill.is_none_or(|fill| fill.element_count() != 1 || fill.bytes().iter().any(|&byte| byte != 0));
    Some([q, keys, values, table, lengths].into_iter().chain(has_bias.then_some(bias)).collect())
}

pub(super) fn attention(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Attention { scale, empty_rows, .. } = graph.instruction(index).op else { return None };
    let inputs = operands(graph, index)?;
    let has_bias = inputs.len() > 5;
    Some(graph.fused(vec![index], inputs, move |planning| {
        for input in 0..5 + usize::from(has_bias) {
            if (1..5).contains(&input) || planning.input(input).merged_stride(&[3]) != Some(1) {
                planning.require_row_major(input)?;
            }
        }
        let leading = |input: usize| [0, 1].map(|axis| planning.input(input).broadcast_strides(4)[axis]);
        let [q, keys, values, table] = [0, 1, 2, 3].map(|input| &planning.input(input).shape);
        let spec = PagedSpec {
            tokens: q[0],
            heads: [q[1], keys[1]],
            depths: [q[3], values[3]],
            pages: [keys[0], table[1]],
            q: leading(0),
            bias: has_bias.then(|| leading(5)),
            scale: scale.0 as f32,
            zeroes_masked_rows: empty_rows == EmptyRows::Zero,
            has_halves: planning.input(1).dtype == DType::F16,
        };
        if table[1] == 0 {
            return Ok(Call::infallible("no_keys_f32", |io| io.outputs[0].fill(0)));
        }
        let flops = flops::attention(q[1], q[0], table[1] * PagedAttention::PAGE, q[3], values[3]);
        let plan = PagedAttention::new(planning.isa(), spec, planning.threads()).explain()?;
        let scratch_len = plan.scratch_len();
        let call = Call::new(&plan.kernel_name(), move |io| {
            let (q, bias) = (io.floats(0), if has_bias { io.floats(5) } else { &[] });
            let [_, keys, values, table, lengths] = io.operands();
            let [table, lengths] = [table, lengths].map(elements);
            let given = Paged { q, keys, values, table, lengths, bias };
            plan.run(io.pool, given, elements_mut(io.outputs[0]), io.scratch).explain()
        });
        Ok(call.scratch(scratch_len).flops(flops))
    }))
}
