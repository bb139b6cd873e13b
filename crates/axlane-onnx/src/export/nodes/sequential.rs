//! Operations in which each step depends on those before it.

use axlane_ir::{Cell, DType, Op, Program, Type, UnaryFn};

use super::movement::reshape_to;
use crate::{
    error::Result,
    export::{
        walk::declare,
        writer::{Wire, Writer, ints},
    },
    graph::Graph,
    ops::recurrent_step,
};

/// As a Loop: ONNX's own layers give only the last of an LSTM's cell states, and in onnxruntime take only `f32`.
pub(super) fn recurrent(w: &Writer, op: &Op, operands: &[Wire], result: &Type) -> Result<String> {
    let Op::Recurrent { cell, activations, clip } = op else { bail!("expected a recurrence") };
    let input = |hint, ty: &Type| Wire::new(w.fresh_value(hint), ty);
    let [time, going] =
        [("time", DType::I64), ("going", DType::Bool)].map(|(hint, dtype)| input(hint, &Type::fixed(dtype, &[])));
    let state = input("state", &operands[3].ty);
    let mut arguments = [std::slice::from_ref(&time), operands].concat();
    arguments[4] = state.clone();
    let step = step_program(*cell, activations, clip.0, &arguments)?;
    let fill = || {
        let next = w.inline(&step, &arguments)?.remove(0);
        Ok(vec![going.clone(), next.clone(), next])
    };
    let body = w.subgraph("body", &[time.clone(), going.clone(), state.clone()], &fill)?;
    let inputs = [&w.size_scalar(result.size(1))?, &w.scalar(DType::Bool, 1.0)?, operands[3].name.as_str()];
    let states = w.node_giving(2, "Loop", &inputs, vec![body]).remove(1);
    // A loop of no steps cannot know the sizes of what it did not compute.
    let by_time = Type::new(result.dtype, [1, 0, 2, 3].map(|axis| result.axes[axis].clone()));
    Ok(w.node_with("Transpose", &[&reshape_to(w, &states, &by_time)?], vec![ints("perm", &[1, 0, 2, 3])]))
}

/// The next state, from the time and the operands of a recurrence.
fn step_program(cell: Cell, activations: &[UnaryFn], clip: f64, arguments: &[Wire]) -> Result<Program> {
    let graph = Graph::default();
    let inputs: Vec<_> = graph.edit(|asm| declare(asm, arguments))?.into_iter().map(|x| graph.val(x)).collect();
    graph.finish(
        &[("state", recurrent_step(cell, &|function, x| x.unary(activations[function]), clip, &inputs)?.value)],
        &[],
    )
}

/// As NonMaxSuppression, with scores that keep the boxes in their order.
pub(super) fn suppress_overlaps(w: &Writer, operands: &[Wire]) -> Result<String> {
    let [boxes, eligible, threshold, limit] = [0, 1, 2, 3].map(|index| operands[index].name.as_str());
    let (count, class_axis) = (w.size_scalar(operands[1].ty.size(1))?, w.axes(&[1])?);
    let countdown = w.node("Range", &[&count, &w.size_scalar(&0.into())?, &w.size_scalar(&(-1).into())?]);
    let flags = w.cast(&w.node("Unsqueeze", &[eligible, &class_axis]), DType::F32)?;
    let (scores, zero) = (w.node("Mul", &[&flags, &w.cast(&countdown, DType::F32)?]), w.scalar(DType::F32, 0.0)?);
    let kept = w.node("NonMaxSuppression", &[boxes, &scores, limit, threshold, &w.scalar(DType::F32, 0.5)?]);
    let marks =
        w.node("ScatterND", &[&w.node("Mul", &[&scores, &zero]), &kept, &w.node("GatherND", &[&scores, &kept])]);
    w.cast(&w.node("Squeeze", &[&marks, &class_axis]), DType::Bool)
}
