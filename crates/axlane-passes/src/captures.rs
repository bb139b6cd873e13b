//! Moves the constants that a branch or a loop captures into its bodies, where kernels can pack them.

use std::sync::Arc;

use axlane_ir::{Assembler, Constant, Op, Program};

use crate::{Options, Result, Uses, rewriter::Rewriter, select::Copies};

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
        let (mut op, operands) = (instruction.op.clone(), copies.all(&instruction.operands)?);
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
            *body = Arc::new(rebuilt(body, &fates)?);
        }
        let kept = operands[1..].iter().zip(&fates).filter(|(_, fate)| matches!(fate, Fate::Stays));
        rewriter.push(op, &[operands[0]].into_iter().chain(kept.map(|(&x, _)| x)).collect::<Vec<_>>())
    })
}

fn first_captured(op: &Op) -> Option<usize> {
    match op {
        Op::If { .. } => Some(1),
        Op::Loop { carried, .. } => Some(2 + carried),
        _ => None,
    }
}

fn rebuilt(body: &Program, fates: &[Fate]) -> Result<Program> {
    let (mut asm, mut copies, uses) = (Assembler::new(), Copies::new(body), Uses::new(body));
    for (input, fate) in body.inputs().zip(fates) {
        let copy = match fate {
            Fate::Stays => asm.input(&input.name, body.type_of(input.value).clone())?,
            Fate::Literal(constant) => asm.literal(constant.clone())?,
            Fate::Unread => continue,
        };
        copies.set(&[input.value], &[copy]);
    }
    for (binding, stored) in body.bindings().iter().filter_map(|binding| Some((binding, binding.stored()?))) {
        copies.set(&[binding.value], &[asm.literal(stored.clone())?]);
    }
    for (_, instruction) in body.instructions().iter().enumerate().filter(|&(index, _)| uses.is_needed(index)) {
        asm.set_origin(instruction.origin.clone());
        let results = asm.push(instruction.op.clone(), &copies.all(&instruction.operands)?)?;
        copies.set(&instruction.results, &results);
    }
    for output in body.outputs() {
        asm.output(&output.name, copies.get(output.value)?)?;
    }
    Ok(asm.finish())
}
