//! Looking rows up in a stored table.

use axlane_ir::{DType, Op};

use super::picks::position;
use crate::{
    compile::{Graph, Node},
    plan::{Call, elements},
};

/// Rows of a stored table, such as token embeddings. The table stays where it is, even in a mapped file: copying it
/// would take longer than a short run, and hold rows that are never read.
pub(super) fn rows(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (Op::Gather(0), &[table, indices]) = (&instruction.op, &instruction.operands[..]) else { return None };
    let table = graph.program.constant(table).filter(|table| table.element_count() > 0)?.clone();
    let (rows, row_bytes) = (table.shape()[0], table.bytes().len() / table.shape()[0]);
    // For a few bytes, a call to memcpy costs more than the portable kernel's loop.
    if graph.type_of(indices).dtype != DType::I64 || row_bytes < 32 {
        return None;
    }
    Some(graph.fused(vec![index], vec![indices], move |planning| {
        planning.require_row_major(0)?;
        let table = table.clone();
        let mut call = Call::new(&format!("lookup_{}_{}", table.dtype(), planning.isa()), move |io| {
            for (&index, target) in elements::<i64>(io.inputs[0]).iter().zip(io.outputs[0].chunks_exact_mut(row_bytes))
            {
                target.copy_from_slice(&table.bytes()[position(index, 0, rows)? * row_bytes..][..row_bytes]);
            }
            Ok(())
        });
        call.moved_bytes = Some(2 * planning.output().span_bytes());
        Ok(call)
    }))
}
