//! Chains of elementwise steps on `i32`, `i64`, `u64` and `f64`, which no `f32` map can hold.

use axlane_elementwise::{Pipeline, Step, StepFn, WideOp};
use axlane_ir::{BinaryFn, Error, Op, UnaryFn, Value};

use super::map::gather_chain;
use crate::{
    compile::{Graph, Node},
    error::Explain,
    plan::{Call, Dims, pick},
};

pub(crate) fn wide_chain(graph: &Graph<'_>, root: usize) -> Option<Node> {
    step_of(graph, root)?;
    let instructions = gather_chain(graph, root, &|index| step_of(graph, index).is_some());
    let results: Vec<_> = instructions.iter().map(|&index| graph.instruction(index).results[0]).collect();
    let operands = instructions.iter().flat_map(|&index| &graph.instruction(index).operands);
    let mut inputs: Vec<Value> = operands.copied().filter(|operand| !results.contains(operand)).collect();
    inputs.sort_unstable();
    inputs.dedup();
    let step = |&index: &usize| {
        let instruction = graph.instruction(index);
        let slot = |at: usize| {
            inputs.iter().chain(&results).position(|&x| x == instruction.operands[at % instruction.operands.len()])
        };
        let size = graph.type_of(instruction.results[0]).dtype.size();
        Some(Step { run: step_of(graph, index)?, operands: [slot(0)?, slot(1)?, slot(2)?], size })
    };
    let steps: Vec<_> = instructions.iter().map(step).collect::<Option<_>>()?;
    let divides = |op: &&Op| matches!(op, Op::Binary(BinaryFn::Div | BinaryFn::Rem | BinaryFn::Mod));
    let division = instructions.iter().map(|&index| &graph.instruction(index).op).find(divides).map_or("", Op::name);
    let name = if steps.len() == 1 { graph.instruction(root).op.name() } else { "chain" };
    let name = format!("{name}_{}", graph.type_of(*graph.instruction(root).operands.last()?).dtype);
    let division = division.to_owned();
    Some(graph.fused(instructions, inputs, move |planning| {
        let order = planning.write_like_inputs();
        let strides: Vec<Dims> = planning.inputs().map(|x| pick(&x.broadcast_strides(order.len()), &order)).collect();
        let inputs: Vec<_> =
            planning.inputs().map(|x| x.dtype.size()).zip(strides.iter().map(Dims::as_slice)).collect();
        let pipeline =
            Pipeline::new(&pick(&planning.output().shape, &order), &inputs, &steps, planning.isa()).explain()?;
        let (scratch_len, division) = (planning.threads() * pipeline.scratch_len(), division.clone());
        let call = Call::new(&format!("{name}_{}", planning.isa()), move |io| {
            match pipeline.run(io.inputs, io.outputs[0], io.scratch, io.pool) {
                true => Ok(()),
                false => Err(Error::new(format_args!("integer division by zero in {division}"))),
            }
        });
        Ok(call.scratch(scratch_len).flops((steps.len() * planning.output().count()) as u64))
    }))
}

fn step_of(graph: &Graph<'_>, index: usize) -> Option<StepFn> {
    let instruction = graph.instruction(index);
    let dtype = graph.type_of(*instruction.operands.last().filter(|_| graph.is_free(index))?).dtype;
    macro_rules! translated {
        (unary: $($unary:ident)*; binary: $($binary:ident)*) => {
            match instruction.op {
                $(Op::Unary(UnaryFn::$unary) => WideOp::$unary,)*
                $(Op::Binary(BinaryFn::$binary) => WideOp::$binary,)*
                Op::Select => WideOp::Select,
                Op::Cast(to) => WideOp::Cast(to),
                _ => return None,
            }
        };
    }
    let op = translated! {
        unary: Neg Not Sqrt Floor Ceil;
        binary: Add Sub Mul Div Rem Mod Min Max And Or Xor Equal Less LessEqual ShiftRight
    };
    op.step(dtype)
}
