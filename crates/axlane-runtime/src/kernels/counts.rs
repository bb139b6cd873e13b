//! Positions and sizes as tensors: rotary tables and means start from them.

use axlane_ir::{Op, Sizes};

use crate::{
    compile::{Graph, Node},
    error::Result,
    plan::{Call, elements_mut},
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
