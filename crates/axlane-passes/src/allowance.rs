//! Bounds constant folding, so that a small program cannot take much memory or time before it runs.
//!
//! What is not folded is computed by the run, which has limits of its own.

use std::cell::Cell;

use axlane_ir::{Constant, Op, Program};

const BASE: usize = 4 << 20;

/// Enough to unpack 4-bit weights to `f32` in several steps.
const PER_STORED_BYTE: usize = 64;

const PER_INSTRUCTION: usize = 8 << 10;
const MOST_FOR_INSTRUCTIONS: usize = 256 << 20;

/// Scalars and lists of sizes cost less than the instructions that they replace.
const FREE: usize = 256;

const MULTIPLICATIONS_PER_BYTE: usize = 4;

/// How many more bytes folding may compute.
pub(crate) struct Allowance(Cell<usize>);

impl Allowance {
    pub(crate) fn of(program: &Program) -> Self {
        let (stored, instructions) = extent(program);
        let for_instructions = instructions.saturating_mul(PER_INSTRUCTION).min(MOST_FOR_INSTRUCTIONS);
        Self(Cell::new(stored.saturating_mul(PER_STORED_BYTE).saturating_add(BASE + for_instructions)))
    }

    /// Whether there is enough left for `op`, whose first result has this shape. If so, that much is spent.
    pub(crate) fn spend(&self, op: &Op, operands: &[&Constant], shape: &[usize], result_bytes: usize) -> bool {
        let cost = result_bytes.saturating_add(multiplications(op, operands, shape) / MULTIPLICATIONS_PER_BYTE);
        cost <= FREE || self.0.get().checked_sub(cost).map(|left| self.0.set(left)).is_some()
    }
}

/// The stored bytes and the instructions of a program, with those of the composites that will be inlined.
fn extent(program: &Program) -> (usize, usize) {
    let banks =
        program.bindings().iter().filter_map(|binding| binding.stored()).map(|bank| (bank.stored_bytes().len(), 0));
    let steps = program.instructions().iter().map(|instruction| match &instruction.op {
        Op::Constant(literal) => (literal.stored_bytes().len(), 1),
        Op::Composite(composite) => extent(&composite.body),
        _ => (0, 1),
    });
    banks.chain(steps).fold((0, 0), |sum, next| (next.0.saturating_add(sum.0), sum.1 + next.1))
}

/// At least the arithmetic of one evaluation.
fn multiplications(op: &Op, operands: &[&Constant], shape: &[usize]) -> usize {
    let product = |sizes: &[usize]| sizes.iter().copied().fold(1, usize::saturating_mul);
    let largest = operands.iter().map(|operand| operand.element_count()).max().unwrap_or(0);
    match op {
        Op::Contract(labels) | Op::IntegerContract(labels) => {
            let summed = labels.lhs.iter().zip(operands[0].shape()).filter(|(label, _)| !labels.out.contains(label));
            summed.fold(product(shape), |count, (_, &size)| count.saturating_mul(size))
        }
        Op::Conv { .. } => product(shape).saturating_mul(product(&operands[1].shape()[1..])),
        Op::Pool { .. } => product(shape).saturating_mul(product(&operands[0].shape()[2..])),
        // The scores are held in memory, and each takes several passes.
        Op::Attention { .. } => {
            product(&[product(&shape[..3]), operands[1].shape()[2], 64 + shape[3] + operands[0].shape()[3]])
        }
        Op::Recurrent { .. } | Op::SuppressOverlaps => largest.saturating_mul(largest),
        Op::Forest { .. } => shape[0].saturating_mul(largest),
        _ => largest,
    }
}
