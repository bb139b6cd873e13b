//! Replacing rows along one axis, as a key-value cache does.

use axlane_ir::{Combine, DType, Error, Op};

use crate::{
    compile::{Graph, Node},
    error::Result,
    plan::{Call, elements},
};

/// The position that an index names, counting a negative one from the end.
pub(super) fn position(index: i64, axis: usize, size: usize) -> Result<usize> {
    let position = usize::try_from(if index < 0 { index + size as i64 } else { index }).ok();
    position
        .filter(|&position| position < size)
        .ok_or_else(|| Error::new(format_args!("index {index} is out of range for axis {axis} of size {size}")))
}

pub(super) fn replace_rows(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (&Op::Scatter { axis, combine: Combine::Replace }, &[_, _, indices]) =
        (&instruction.op, &instruction.operands[..])
    else {
        return None;
    };
    if graph.type_of(indices).dtype != DType::I64 {
        return None;
    }
    Some(graph.single(index, move |planning| {
        planning.require_all_row_major()?;
        let in_place = planning.overwrite(0);
        let out = planning.output();
        let (size, row_bytes) = (out.shape[axis], out.shape[axis + 1..].iter().product::<usize>() * out.dtype.size());
        let mut call = Call::new(&format!("scatter_{}_{}", out.dtype, planning.isa()), move |io| {
            let indices = elements::<i64>(io.inputs[2]);
            // A bad index must leave a donated tensor as it was.
            indices.iter().try_for_each(|&index| position(index, axis, size).map(drop))?;
            if !in_place {
                io.outputs[0].copy_from_slice(io.inputs[0]);
            }
            let mut updates = io.inputs[1].chunks_exact(row_bytes);
            for rows in io.outputs[0].chunks_exact_mut(size * row_bytes) {
                for (&index, update) in indices.iter().zip(&mut updates) {
                    rows[position(index, axis, size)? * row_bytes..][..row_bytes].copy_from_slice(update);
                }
            }
            Ok(())
        });
        call.moved_bytes = in_place.then(|| 2 * planning.input(1).span_bytes());
        Ok(call)
    }))
}
