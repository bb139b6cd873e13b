//! Positions and sizes as tensors, and integers as floats: rotary tables and means start from them.

use axlane_ir::{DType, Op, Sizes};

use crate::{
    compile::{Graph, Node},
    error::Result,
    plan::{Call, elements, elements_mut},
};

pub(super) fn generate(graph: &Graph<'_>, index: usize) -> Option<Node> {
    matches!(graph.instruction(index).op, Op::Iota(_) | Op::Sizes(_)).then(|| {
        graph.single(index, |planning| {
            let name = format!("{}_i64_{}", planning.op.name(), planning.isa());
            let Op::Sizes(dims) = planning.op else {
                return Ok(Call::infallible(&name, |io| {
                    elements_mut(io.outputs[0]).iter_mut().zip(0i64..).for_each(|(slot, position)| *slot = position);
                }));
            };
            let sizes = dims.iter().map(|dim| Sizes::default().evaluate(dim)).collect::<Result<Vec<i64>>>()?;
            Ok(Call::infallible(&name, move |io| elements_mut(io.outputs[0]).copy_from_slice(&sizes)))
        })
    })
}

pub(super) fn to_floats(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    (instruction.op == Op::Cast(DType::F32) && graph.type_of(instruction.operands[0]).dtype == DType::I64).then(|| {
        graph.single(index, |planning| {
            planning.require_row_major(0)?;
            Ok(Call::infallible(&format!("cast_i64_{}", planning.isa()), |io| {
                let pairs = elements_mut::<f32>(io.outputs[0]).iter_mut().zip(elements::<i64>(io.inputs[0]));
                pairs.for_each(|(float, &integer)| *float = integer as f32);
            }))
        })
    })
}
