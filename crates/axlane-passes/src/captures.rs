//! Moves the constants that a branch or a loop captures into its bodies, where kernels can pack them.
//!
//! A loop first captures what it would carry unchanged. TensorFlow's exporter passes weights that way.

use std::sync::Arc;

use axlane_ir::{Assembler, Constant, Copies, Op, Program, Value};

use crate::{Options, Result, Uses, rewriter::Rewriter};

/// What becomes of one input of a body.
enum Fate {
    Stays,
    Literal(Constant),
    Unread,
}

/// Also drops the captured values that no body reads. The next sweep drops whatever computed those.
pub(crate) fn sink_constants(program: Program, options: &Options<'_>) -> Result<Program> {
    if program.instructions().iter().all(|instruction| first_captured(&instruction.op).is_none()) {
        return Ok(program);
    }
    Rewriter::sweep_with(&program, &Uses::new(&program), options, &[], |rewriter, _, instruction, copies| {
        let (mut op, mut operands) = (instruction.op.clone(), copies.all(&instruction.operands));
        let unchanged = capture_unchanged(rewriter, &mut op, &mut operands)?;
        let Some(first) = first_captured(&op) else { return rewriter.push(op, &operands) };
        // A body has one input fewer than the operation has operands: it lacks the condition.
        let mut is_read = vec![false; operands.len() - 1];
        for body in op.bodies() {
            let uses = Uses::new(body);
            for (read, input) in is_read.iter_mut().zip(body.inputs()) {
                *read |= uses.is_returned(input.value) || !uses.readers(input.value).is_empty();
            }
        }
        let fate = |(position, is_read): (usize, bool)| match rewriter.constant(operands[position + 1]) {
            _ if position + 1 < first => Fate::Stays,
            Some(constant) if is_read => Fate::Literal(constant.clone()),
            _ if is_read => Fate::Stays,
            _ => Fate::Unread,
        };
        let fates: Vec<_> = is_read.into_iter().enumerate().map(fate).collect();
        let bodies = match &mut op {
            Op::If { branches, .. } => &mut branches[..],
            Op::Loop { body, .. } => std::slice::from_mut(body),
            _ => &mut [],
        };
        for body in bodies {
            *body = Arc::new(rebuilt(body, fates.iter().enumerate(), &[])?);
        }
        let kept = operands[1..].iter().zip(&fates).filter(|(_, fate)| matches!(fate, Fate::Stays));
        let mut results =
            rewriter.push(op, &[operands[0]].into_iter().chain(kept.map(|(&x, _)| x)).collect::<Vec<_>>())?;
        unchanged.into_iter().for_each(|(position, x)| results.insert(position, x));
        Ok(results)
    })
}

/// Gives the results that a loop no longer has, each with its former position.
fn capture_unchanged(program: &Program, op: &mut Op, operands: &mut Vec<Value>) -> Result<Vec<(usize, Value)>> {
    let Op::Loop { body, carried, results, .. } = op else { return Ok(Vec::new()) };
    let inputs: Vec<_> = body.inputs().map(|input| input.value).collect();
    // Positions are among the body's inputs and outputs alike. Its first are the counter and the condition.
    let is_unchanged = |&at: &usize| {
        body.outputs()[at].value == inputs[at] && program.type_of(operands[at + 1]).same_sizes(&results[at - 1])
    };
    let moved: Vec<_> = (1..=*carried).filter(is_unchanged).collect();
    if moved.is_empty() {
        return Ok(Vec::new());
    }
    let unchanged = moved.iter().map(|&at| (at - 1, operands[at + 1])).collect();
    let order: Vec<_> = (0..inputs.len()).filter(|at| !moved.contains(at)).chain(moved.iter().copied()).collect();
    *body = Arc::new(rebuilt(body, order.iter().map(|&at| (at, &Fate::Stays)), &moved)?);
    *operands = [operands[0]].into_iter().chain(order.iter().map(|&at| operands[at + 1])).collect();
    moved.iter().rev().for_each(|&at| drop(results.remove(at - 1)));
    *carried -= moved.len();
    Ok(unchanged)
}

fn first_captured(op: &Op) -> Option<usize> {
    match op {
        Op::If { .. } => Some(1),
        Op::Loop { carried, .. } => Some(2 + carried),
        _ => None,
    }
}

/// `fates` has each input's position, in their new order.
fn rebuilt<'a>(
    body: &Program,
    fates: impl Iterator<Item = (usize, &'a Fate)>,
    dropped_outputs: &[usize],
) -> Result<Program> {
    let inputs: Vec<_> = body.inputs().collect();
    let mut asm = Assembler::new();
    let mut copies = Copies::of_arguments(&mut asm, body, &[])?;
    for (input, fate) in fates.map(|(position, fate)| (inputs[position], fate)) {
        let copy = match fate {
            Fate::Stays => asm.input(&input.name, body.type_of(input.value).clone())?,
            Fate::Literal(constant) => asm.literal(constant.clone())?,
            Fate::Unread => continue,
        };
        copies.set(input.value, copy);
    }
    copies.needed_for(&mut asm, &body.output_values())?;
    for (_, output) in body.outputs().iter().enumerate().filter(|(at, _)| !dropped_outputs.contains(at)) {
        asm.output(&output.name, copies.of(output.value))?;
    }
    Ok(asm.finish())
}
