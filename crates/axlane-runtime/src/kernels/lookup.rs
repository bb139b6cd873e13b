//! Gathers along one axis.

use axlane_ir::{DType, Op};

use super::scatter::position;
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
            table.bytes().verify()?;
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

/// A gather along one axis of a computed tensor.
pub(super) fn along_axis(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (&Op::Gather(axis), &[_, indices]) = (&instruction.op, &instruction.operands[..]) else { return None };
    if graph.type_of(indices).dtype != DType::I64 {
        return None;
    }
    Some(graph.single(index, move |planning| {
        planning.require_all_row_major()?;
        let x = planning.input(0);
        let (size, row_bytes) = (x.shape[axis], x.shape[axis + 1..].iter().product::<usize>() * x.dtype.size());
        let mut call = Call::new(&format!("gather_{}_{}", x.dtype, planning.isa()), move |io| {
            let (source, indices) = (io.inputs[0], elements::<i64>(io.inputs[1]));
            indices.iter().try_for_each(|&index| position(index, axis, size).map(drop))?;
            // With its length known, a copy of one element is one move.
            match row_bytes {
                4 => pick_rows(source, indices, size, 4, io.outputs[0]),
                8 => pick_rows(source, indices, size, 8, io.outputs[0]),
                _ => pick_rows(source, indices, size, row_bytes, io.outputs[0]),
            }
            Ok(())
        });
        call.moved_bytes = Some(2 * planning.output().span_bytes());
        Ok(call)
    }))
}

#[inline(always)]
fn pick_rows(source: &[u8], indices: &[i64], size: usize, row_bytes: usize, target: &mut [u8]) {
    for (rows, picked) in source.chunks_exact(size * row_bytes).zip(target.chunks_exact_mut(indices.len() * row_bytes))
    {
        for (&index, picked) in indices.iter().zip(picked.chunks_exact_mut(row_bytes)) {
            let row = if index < 0 { index + size as i64 } else { index } as usize;
            picked.copy_from_slice(&rows[row * row_bytes..][..row_bytes]);
        }
    }
}
