//! Looking rows up in a stored table.

use axlane_elementwise::Picks;
use axlane_ir::{DType, Op};
use axlane_tensor::Encoding;

use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, elements, elements_mut},
};

/// Enough to be worth handing to another thread.
const TASK_BYTES: usize = 64 << 10;

/// Rows of a stored table, such as token embeddings. The table stays where it is, even in a mapped file: copying it
/// would take longer than a short run, and hold rows that are never read.
pub(super) fn rows(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (Op::Gather(0), &[table, indices]) = (&instruction.op, &instruction.operands[..]) else { return None };
    let table = graph.program.constant(table).filter(|table| table.element_count() > 0)?.clone();
    let (rows, row_bytes) = (table.shape()[0], table.element_count() / table.shape()[0] * table.dtype().size());
    let encoding = table.encoding().filter(|&encoding| encoding != Encoding::F32 && table.shape().len() == 2);
    // For a few bytes, a call to memcpy costs more than the portable kernel's loop.
    if graph.type_of(indices).dtype != DType::I64 || row_bytes < 32 {
        return None;
    }
    Some(graph.fused(vec![index], vec![indices], move |planning| {
        planning.require_row_major(0)?;
        let stored = encoding.map_or_else(|| table.dtype().to_string(), |encoding| encoding.to_string());
        let (name, table) = (format!("lookup_{stored}_{}", planning.isa()), table.clone());
        let mut call = Call::new(&name, move |io| {
            let indices = elements::<i64>(io.inputs[0]);
            let row = |index: i64| Picks::position(index, 0, rows);
            indices.iter().try_for_each(|&index| row(index).map(drop)).explain()?;
            let task_rows = TASK_BYTES.div_ceil(row_bytes);
            io.pool.for_each_chunk(io.outputs[0], task_rows * row_bytes, |task, targets| {
                let picked = indices[task * task_rows..].iter().flat_map(|&index| row(index));
                for (row, target) in picked.zip(targets.chunks_exact_mut(row_bytes)) {
                    match encoding {
                        Some(_) => table.decode_row(row, 0, elements_mut(target)),
                        None => target.copy_from_slice(&table.bytes()[row * row_bytes..][..row_bytes]),
                    }
                }
            });
            Ok(())
        });
        call.moved_bytes = Some(2 * planning.output().span_bytes());
        Ok(call)
    }))
}
